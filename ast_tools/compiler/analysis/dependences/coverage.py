"""Whether the writes that certainly happen cover the elements that other accesses touch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ast_tools.compiler.analysis.accesses.records import Access, Fill
from ast_tools.compiler.analysis.dependences.nest import Nest, earlier
from ast_tools.compiler.analysis.ranges import solver
from ast_tools.compiler.analysis.ranges.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    Symbol,
    at_most,
    equal,
    every,
    less,
    some,
)
from ast_tools.compiler.analysis.ranges.integers import Level


def read_before_written(
    nest: Nest, accesses: Sequence[Access], band: Sequence[Level]
) -> Condition | None:
    """The parameters for which an iteration reads an element that it has not yet written.

    None if no arguments avoid that.
    """

    def precedes(read: Access, write: Access) -> Condition:
        inner = read.shared_levels(write)[len(band) :]
        order = earlier(inner, tie=write.order < read.order, sign=-1)
        # A length that data gives is one number throughout the iteration.
        lengths = {s for level in write.levels[len(band) :][:1] for s in _unknowns(level)}
        if not lengths <= set(read.domain.symbols()):
            return FALSE
        same = (equal(Affine.of(s), Affine.of(s).primed) for s in lengths)
        return every([order, *(level.same() for level in band), *same])

    def is_usable(write: Access) -> bool:
        inner = write.levels[len(band) :]
        counted = all(x.step.value for x in inner) and all(x.is_exact for x in inner[1:])
        return write.writes and counted and _is_thorough(nest, write)

    writes = list(filter(is_usable, accesses))
    fills = nest.effects.fills
    reads = [a for a in accesses if not a.writes and not any(_is_filled(nest, a, x) for x in fills)]
    return _missed(nest, reads, writes, precedes)


def _is_filled(nest: Nest, read: Access, fill: Fill) -> bool:
    """Only a read that comes after the fill, in its iteration, can know where that stops."""
    if read.base != fill.base or read.index[:-1] != fill.index[:-1] or read.field:
        return False
    place, start = read.index[-1], fill.index[-1].value
    low, stop = place.inside or (place.value, place.value + 1)
    known = every([read.domain, *read.tests, at_most(start, fill.stop)])
    outside = some([less(low, start), less(stop, 0), less(fill.stop, stop)])
    outside |= some(less(need, 0) for need in place.needs)
    return start.constant >= 0 and not nest.possible(known & outside)


def not_always_written(
    nest: Nest, writes: Sequence[Access], band: Sequence[Level]
) -> Condition | None:
    """The parameters for which some iteration writes an element that another does not."""

    def is_steady(access: Access) -> bool:
        inner = every(level.domain for level in access.levels[len(band) :])
        parts = [inner, access.reached, *(c.within & equal(c.value, 0) for c in access.index)]
        symbols = [symbol for part in parts for symbol in part.symbols()]
        return not any(s == x.symbol or s.factors and s.varies for s in symbols for x in band)

    if any(level.start.varies or level.stop.varies for level in band):
        return None
    steady = [
        write
        for write in writes
        if is_steady(write)
        and _is_thorough(nest, write)
        and all(level.is_exact for level in write.levels[len(band) :])
    ]
    return _missed(nest, writes, steady, lambda wanted, write: TRUE)


def _missed(
    nest: Nest,
    wanted: Sequence[Access],
    writes: Sequence[Access],
    order: Callable[[Access, Access], Condition],
) -> Condition | None:
    missed = FALSE
    for access in wanted:
        if any(not nest.always(access, need) for place in access.index for need in place.needs):
            return None
        points = every(
            [access.domain, *(place.within for place in access.index), _in_bounds(access)]
        )
        own = set(points.symbols()) | {s for place in access.index for s in place.value.symbols()}
        provided = some(
            solver.projected(
                every([write.domain.primed, order(access, write), _same_element(access, write)]),
                keep=partial(_is_kept, own),
            )
            for write in writes
        )
        missed |= nest.when(points & ~provided)
        if (
            not nest.avoidable(missed, access, access)
            or not nest.possible(points & ~missed)
            and missed != FALSE
        ):
            return None
    return missed


def _is_kept(own: set[Symbol], symbol: Symbol) -> bool:
    return not symbol.varies or symbol in own


def is_certain(nest: Nest, write: Access) -> bool:
    return write.certain and _is_thorough(nest, write)


def _is_thorough(nest: Nest, write: Access) -> bool:
    """Does it write exactly what its index says, in each iteration of its loops?"""
    places = write.index
    unsure = [s for c in places for s in c.value.symbols() if s.opaque or s.factors and s.varies]
    needs = (need for place in places for need in place.needs)
    return write.unconditional and not unsure and all(nest.always(write, n) for n in needs)


def _unknowns(level: Level) -> set[Symbol]:
    return {s for bound in (level.start, level.stop) for s in bound.symbols() if s.opaque}


def _in_bounds(access: Access) -> Condition:
    sizes = map(access.base.extent, range(len(access.index)))
    return every(
        at_most(-size, c.value) & less(c.value, size)
        for c, size in zip(access.index, sizes, strict=True)
    )


def _same_element(access: Access, write: Access) -> Condition:
    parts = []
    for axis, (mine, theirs) in enumerate(zip(access.index, write.index, strict=True)):
        wrapped = less(mine.value, 0) & equal(
            mine.value + access.base.extent(axis), theirs.value.primed
        )
        parts.append(theirs.within.primed & (equal(mine.value, theirs.value.primed) | wrapped))
    return every(parts)
