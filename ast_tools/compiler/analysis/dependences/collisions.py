"""This module is the subscript test: it gives the condition for two accesses to touch one element.

It allows for negative indices, which wrap around, and delinearizes an index such as `i * n + j`.
"""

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

# These are the signatures of two methods of `Nest`, which imports this module.
IsNonnegative = Callable[[Access, Affine], bool]
CanGuarantee = Callable[[Access, Condition], bool]

_Product = tuple[int, tuple[Affine, ...]]  # a coefficient, and the factors that it multiplies


@dataclass(frozen=True)
class Collision:
    """The conditions for two accesses to touch one element. The second's symbols are primed."""

    as_written: Condition  # the indices are equal, as written
    with_wrapping: Condition  # also if an index wraps or leaves its row; FALSE if none can
    guardable: bool  # `as_written` depends on a row's width or number, which a guard can test


def are_plainly_disjoint(first: Access, second: Access) -> bool:
    """Return whether different fields or constant indices keep two accesses apart."""
    if first.field and second.field:
        if first.field[1] <= second.field[0] or second.field[1] <= first.field[0]:
            return True
    return any(
        mine.value.constant != theirs.value.constant
        and not (mine.value.terms or theirs.value.terms or mine.needs or theirs.needs)
        and (mine.value.constant < 0) == (theirs.value.constant < 0)
        for mine, theirs in zip(first.index, second.index, strict=False)
    )


def find_collision(
    first: Access, second: Access, is_nonnegative: IsNonnegative, can_guarantee: CanGuarantee
) -> Collision:
    if are_plainly_disjoint(first, second):
        return Collision(FALSE, FALSE, False)
    plain, general, may_wrap = [], [], False
    for axis, (one, other) in enumerate(zip(first.index, second.index, strict=False)):
        for mine, theirs in _delinearize((first, one), (second, other), can_guarantee):
            unproved = [x for x in _preconditions(mine) if not is_nonnegative(first, x)]
            unproved += [x.primed for x in _preconditions(theirs) if not is_nonnegative(second, x)]
            needs = [less(value, 0) for value in unproved]
            here, there = mine.value, theirs.value.primed
            inside = mine.within & theirs.within.primed
            size = first.base.extent(axis)
            wrapped = []
            if mine.wraps and not is_nonnegative(first, here):
                wrapped.append(less(here, 0) & at_most(0, there) & equal(here + size, there))
            if theirs.wraps and not is_nonnegative(second, theirs.value):
                wrapped.append(less(there, 0) & at_most(0, here) & equal(there + size, here))
            plain.append(~some(needs) & inside & equal(here, there))
            general.append(inside & some([equal(here, there), *wrapped]) | some(needs))
            may_wrap = may_wrap or bool(needs or wrapped)
    symbols = [s for access in (first, second) for c in access.index for s in c.value.symbols()]
    guardable = any(symbol.factors and not symbol.varies for symbol in symbols)
    for one, other in zip(first.index, second.index, strict=False):
        gap = one.value - other.value  # as between the rows `old` and `new` of one array
        guardable |= bool(gap.terms) and not (one.value.varies or other.value.varies)
    return Collision(every(plain), every(general) if may_wrap else FALSE, guardable)


def _preconditions(place: Coordinate) -> list[Affine]:
    """Return the values that must be nonnegative for an index's formula to hold."""
    needs, pending = list(place.needs), [place.value]
    while pending:
        for symbol in pending.pop().symbols():
            if symbol.division:
                needs.append(symbol.division.divisor - 1)  # The solver needs `divisor >= 1`.
                pending.append(symbol.division.dividend)
    return needs


def _delinearize(
    first: tuple[Access, Coordinate], second: tuple[Access, Coordinate], can_guarantee: CanGuarantee
) -> list[tuple[Coordinate, Coordinate]]:
    """Read `i * n + j` as row `i` and column `j`, which needs `0 <= j < n`."""
    width = _row_width([first[1].value, second[1].value])
    if width is None:
        return [(first[1], second[1])]
    halves = [_split_index(*side, width, can_guarantee) for side in (first, second)]
    return [
        pair
        for mine, theirs in zip(*halves, strict=True)
        for pair in _delinearize((first[0], mine), (second[0], theirs), can_guarantee)
    ]


def _row_width(values: list[Affine]) -> _Product | None:
    terms = [term for value in values for term in value.terms]
    products = [(a, f) for a, f in terms if isinstance(a, Symbol) and a.factors and a.varies]
    common: Counter[Affine] | None = None
    for symbol, _ in products:
        fixed = Counter(factor for factor in symbol.factors if not factor.varies)
        common = fixed if common is None else common & fixed
    return (math.gcd(*(f for _, f in products)), tuple(common.elements())) if common else None


def _split_index(
    access: Access, place: Coordinate, row_width: _Product, can_guarantee: CanGuarantee
) -> tuple[Coordinate, Coordinate]:
    scale, factors = row_width
    width, row, column = integers.product_symbol(factors) * scale, Affine(), place.value
    for atom, coefficient in place.value.terms:
        own = Counter(integers.factors_of(atom))
        if coefficient % scale == 0 and not Counter(factors) - own:
            rest = integers.product_symbol(tuple((own - Counter(factors)).elements()))
            row += rest * (coefficient // scale)
            column -= Affine.of(atom) * coefficient
    for shift in (0, -1, 1, -2, 2):  # A column such as `j - n` belongs to a neighbouring row.
        moved = column - width * shift
        if can_guarantee(access, at_most(0, moved) & less(moved, width)):
            row, column = row + shift, moved
            break
    needs = (*place.needs, row, column, width - 1 - column)
    return Coordinate(row, needs=needs), replace(place, value=column, wraps=False, needs=needs)
