"""When two accesses to one array touch the same element."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Coordinate
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import (
    FALSE,
    Affine,
    Condition,
    Symbol,
    at_most,
    equal,
    every,
    less,
    some,
)

Always = Callable[[Access, Affine], bool]  # is this value never negative where the access runs?
Sometimes = Callable[[Access, Condition], bool]  # do some arguments make this hold throughout?


@dataclass(frozen=True)
class Meeting:
    """Conditions on two iterations, the second's symbols primed."""

    plainly: Condition  # the indices are equal, as written
    oddly: Condition  # one wraps or leaves its row, which a guard can rule out
    guardable: bool  # whether they meet depends on a row's width or number, known at the call


def are_apart(first: Access, second: Access) -> bool:
    """Is it plain at a glance that they never meet?"""
    if first.field and second.field:
        if first.field[1] <= second.field[0] or second.field[1] <= first.field[0]:
            return True
    return any(
        mine.value.constant != theirs.value.constant
        and not (mine.value.terms or theirs.value.terms or mine.needs or theirs.needs)
        and (mine.value.constant < 0) == (theirs.value.constant < 0)
        for mine, theirs in zip(first.index, second.index, strict=False)
    )


def meeting(first: Access, second: Access, always: Always, sometimes: Sometimes) -> Meeting:
    if are_apart(first, second):
        return Meeting(FALSE, FALSE, False)
    plain, anyhow, odd = [], [], False
    for axis, (one, other) in enumerate(zip(first.index, second.index, strict=False)):
        for mine, theirs in _rows_and_columns((first, one), (second, other), sometimes):
            needs = [less(need, 0) for need in _needs(mine) if not always(first, need)]
            needs += [less(need.primed, 0) for need in _needs(theirs) if not always(second, need)]
            here, there = mine.value, theirs.value.primed
            inside = mine.within & theirs.within.primed
            size = first.base.extent(axis)
            wrapped = []
            if mine.wraps and not always(first, here):
                wrapped.append(less(here, 0) & at_most(0, there) & equal(here + size, there))
            if theirs.wraps and not always(second, theirs.value):
                wrapped.append(less(there, 0) & at_most(0, here) & equal(there + size, here))
            plain.append(~some(needs) & inside & equal(here, there))
            anyhow.append(inside & some([equal(here, there), *wrapped]) | some(needs))
            odd = odd or bool(needs or wrapped)
    symbols = [s for access in (first, second) for c in access.index for s in c.value.symbols()]
    guardable = any(symbol.factors and not symbol.varies for symbol in symbols)
    for one, other in zip(first.index, second.index, strict=False):
        gap = one.value - other.value  # as between the rows `old` and `new` of one array
        guardable |= bool(gap.terms) and not (one.value.varies or other.value.varies)
    return Meeting(every(plain), every(anyhow) if odd else FALSE, guardable)


def _needs(place: Coordinate) -> list[Affine]:
    """What may not be negative. Nothing is known of a division unless its divisor is positive."""
    needs, pending = list(place.needs), [place.value]
    while pending:
        for symbol in pending.pop().symbols():
            if symbol.division:
                needs.append(symbol.division.divisor - 1)
                pending.append(symbol.division.dividend)
    return needs


def _rows_and_columns(
    first: tuple[Access, Coordinate], second: tuple[Access, Coordinate], sometimes: Sometimes
) -> list[tuple[Coordinate, Coordinate]]:
    """Read `i * n + j` as row `i` and column `j`, which needs `0 <= j < n`."""
    width = _row_width([first[1].value, second[1].value])
    if width is None:
        return [(first[1], second[1])]
    halves = [_divided(access, place, *width, sometimes) for access, place in (first, second)]
    return [
        pair
        for mine, theirs in zip(*halves, strict=True)
        for pair in _rows_and_columns((first[0], mine), (second[0], theirs), sometimes)
    ]


def _row_width(values: list[Affine]) -> tuple[int, tuple[Affine, ...]] | None:
    terms = [term for value in values for term in value.terms]
    products = [(a, f) for a, f in terms if isinstance(a, Symbol) and a.factors and a.varies]
    common: Counter[Affine] | None = None
    for symbol, _ in products:
        fixed = Counter(factor for factor in symbol.factors if not factor.varies)
        common = fixed if common is None else common & fixed
    return (math.gcd(*(f for _, f in products)), tuple(common.elements())) if common else None


def _divided(
    access: Access, place: Coordinate, scale: int, factors: tuple[Affine, ...], sometimes: Sometimes
) -> tuple[Coordinate, Coordinate]:
    width, row, column = integers.multiple(factors) * scale, Affine(), place.value
    for atom, factor in place.value.terms:
        own = Counter(isinstance(atom, Symbol) and atom.factors or (Affine.of(atom),))
        if factor % scale == 0 and not Counter(factors) - own:
            row += integers.multiple(tuple((own - Counter(factors)).elements())) * (factor // scale)
            column -= Affine.of(atom) * factor
    for shift in (0, -1, 1, -2, 2):
        moved = column - width * shift
        if sometimes(access, at_most(0, moved) & less(moved, width)):
            row, column = row + shift, moved
            break
    needs = (*place.needs, row, column, width - 1 - column)
    return Coordinate(row, needs=needs), replace(place, value=column, wraps=False, needs=needs)
