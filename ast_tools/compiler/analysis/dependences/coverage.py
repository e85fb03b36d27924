"""This module tests whether must-writes cover other accesses, as array privatization needs.

A `band` is the outer loops whose iterations would each get a private copy of the array.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ast_tools.compiler.analysis.accesses.records import Access, Fill
from ast_tools.compiler.analysis.dependences.nest import Nest, runs_before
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
    """Return the parameters for which an iteration reads an element that it has not yet written.

    The result is None if that happens for all arguments, so that no guard can exclude it.
    """

    def precedes(read: Access, write: Access) -> Condition:
        inner = read.shared_levels(write)[len(band) :]
        order = runs_before(inner, tie=write.order < read.order, sign=-1)
        # A length that is loaded from an array has one value throughout an iteration.
        lengths = {s for level in write.levels[len(band) :][:1] for s in _opaque_bounds(level)}
        if not lengths <= set(read.domain.symbols()):
            return FALSE
        same = (equal(Affine.of(s), Affine.of(s).primed) for s in lengths)
        return every([order, *(level.same() for level in band), *same])

    def is_usable(write: Access) -> bool:
        inner = write.levels[len(band) :]
        counted = all(x.step.value for x in inner) and all(x.is_exact for x in inner[1:])
        return write.writes and counted and _writes_exactly(nest, write)

    writes = list(filter(is_usable, accesses))
    fills = nest.effects.fills
    reads = [a for a in accesses if not a.writes and not any(_is_filled(nest, a, x) for x in fills)]
    return _uncovered(nest, reads, writes, precedes)


def _is_filled(nest: Nest, read: Access, fill: Fill) -> bool:
    """Return whether a read is within a `Fill`. Only a later read can be bounded by its `stop`."""
    if read.base != fill.base or read.index[:-1] != fill.index[:-1] or read.field:
        return False
    place, start = read.index[-1], fill.index[-1].value
    low, stop = place.inside or (place.value, place.value + 1)
    known = every([read.domain, *read.tests, at_most(start, fill.stop)])
    outside = some([less(low, start), less(stop, 0), less(fill.stop, stop)])
    outside |= some(less(need, 0) for need in place.needs)
    return start.constant >= 0 and not nest.is_possible(known & outside)


def not_always_written(
    nest: Nest, writes: Sequence[Access], band: Sequence[Level]
) -> Condition | None:
    """Return the parameters for which iterations write different elements. None means always."""

    def is_invariant(access: Access) -> bool:
        inner = every(level.domain for level in access.levels[len(band) :])
        parts = [inner, access.reached, *(c.within & equal(c.value, 0) for c in access.index)]
        symbols = [symbol for part in parts for symbol in part.symbols()]
        return not any(s == x.symbol or s.factors and s.varies for s in symbols for x in band)

    if any(level.start.varies or level.stop.varies for level in band):
        return None
    invariant = [
        write
        for write in writes
        if is_invariant(write)
        and _writes_exactly(nest, write)
        and all(level.is_exact for level in write.levels[len(band) :])
    ]
    return _uncovered(nest, writes, invariant, lambda wanted, write: TRUE)


def _uncovered(
    nest: Nest,
    wanted: Sequence[Access],
    writes: Sequence[Access],
    order: Callable[[Access, Access], Condition],
) -> Condition | None:
    uncovered = FALSE
    for access in wanted:
        if any(
            not nest.is_nonnegative(access, need) for place in access.index for need in place.needs
        ):
            return None
        points = every(
            [access.domain, *(place.within for place in access.index), _in_bounds(access)]
        )
        own = set(points.symbols()) | {s for place in access.index for s in place.value.symbols()}
        provided = some(
            solver.project(
                every([write.domain.primed, order(access, write), _same_element(access, write)]),
                keep=partial(_is_kept, own),
            )
            for write in writes
        )
        uncovered |= nest.parameters_for(points & ~provided)
        if not nest.is_avoidable(uncovered, access, access):
            return None
        if not nest.is_possible(points & ~uncovered) and uncovered != FALSE:
            return None
    return uncovered


def _is_kept(own: set[Symbol], symbol: Symbol) -> bool:
    return not symbol.varies or symbol in own


def is_must_write(nest: Nest, write: Access) -> bool:
    return write.certain and _writes_exactly(nest, write)


def _writes_exactly(nest: Nest, write: Access) -> bool:
    """Return whether a write sets exactly what its index says, in each iteration of its loops."""
    places = write.index
    unsure = [s for c in places for s in c.value.symbols() if s.opaque or s.factors and s.varies]
    needs = (need for place in places for need in place.needs)
    return write.unconditional and not unsure and all(nest.is_nonnegative(write, n) for n in needs)


def _opaque_bounds(level: Level) -> set[Symbol]:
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
