"""This analysis finds updates that stay in a window sliding along an array: `out[i + k] += ...`.

Two parts of a map then share only the elements near their boundary, and need no whole copies.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.effects.raising import may_raise
from ast_tools.compiler.analysis.ranges import extremes, integers
from ast_tools.compiler.analysis.ranges.affine import (
    FALSE,
    Affine,
    Condition,
    Symbol,
    alternatives,
    apply_op,
    less,
    some,
)
from ast_tools.compiler.analysis.ranges.integers import Level
from ast_tools.compiler.analysis.ranges.typical_values import is_extent
from ast_tools.compiler.ir import syntax

_SLACK = 4096  # elements by which a window may reach past the array's length


@dataclass(frozen=True)
class Window:
    """Iteration `i` touches `slope * i + low` to `slope * i + high` along one axis."""

    axis: int
    slope: Affine
    advance: Affine  # how far the window moves from one iteration to the next
    low: Affine
    high: Affine
    sliced: bool  # some update is of a slice along that axis
    fails: Condition  # holds if an index wraps round, or the window does not slide forwards


def find_window(nest: Nest, accesses: Sequence[Access], level: Level) -> Window | None:
    """Return a window that contains all the accesses, on the first axis that has one."""
    if not all(access.is_explicit for access in accesses) or not extremes.is_computable(level.step):
        return None
    found = (_window_on_axis(nest, accesses, level, axis) for axis in range(accesses[0].base.rank))
    return next(filter(None, found), None)


def width_guards(found: Window, base: Base) -> list[ir.Guard]:
    """Guard against a window far wider than the array, since each part allocates its width.

    A radius that the loop clamps, as in `max(i - r, 0)`, may be any number.
    """
    room = base.extent(found.axis) + _SLACK
    ends = [
        end
        for end in (found.low, found.high)
        if abs(end.constant) > _SLACK or not all(map(is_extent, end.symbols()))
    ]
    tests = (syntax.expression("not -n < end < n", end=end.node(), n=room.node()) for end in ends)
    return [
        ir.Guard(test, f"its window is wider than `{base.name}`", silent=True) for test in tests
    ]


def _window_on_axis(
    nest: Nest, accesses: Sequence[Access], level: Level, axis: int
) -> Window | None:
    lows, highs, slopes, sliced = [], [], set(), False
    for access in accesses:
        assert isinstance(access.node, ast.Subscript)
        parts, place = syntax.indices(access.node)[: axis + 1], access.index[axis]
        plain = all(isinstance(part, ast.Slice) or integers.is_integer(part) for part in parts)
        if not plain or len(parts) <= axis or may_raise(parts[axis], nest.function.options):
            return None
        sliced |= isinstance(parts[axis], ast.Slice)
        low, high = (
            _bounding_line(end, access.levels[1:], level, highest)
            for end, highest in zip(place.ends or [place.value] * 2, (False, True), strict=True)
        )
        if low is None or high is None:
            return None
        slopes |= {low[0], high[0]}
        lows.append(low[1])
        highs.append(high[1])
    if len(slopes) > 1:
        return None
    slope = slopes.pop()
    backwards = some(
        nest.parameters_for(level.domain & less(value, 1)) for value in (slope, level.step)
    )
    fails = backwards
    for access in accesses:
        place = access.index[axis]
        for value in place.needs or [place.value]:
            if not nest.is_nonnegative(access, value):
                fails |= nest.parameters_for(access.domain & less(value, 0) & ~backwards)
    if fails != FALSE and not nest.is_avoidable(fails, accesses[0], accesses[0]):
        return None
    advance = integers.product(slope, level.step)
    return Window(
        axis, slope, advance, apply_op("min", lows), apply_op("max", highs), sliced, fails
    )


def _bounding_line(
    value: Affine, inner: Sequence[Level], level: Level, highest: bool
) -> tuple[Affine, Affine] | None:
    """Return the slope and offset of a line that bounds `value` in each iteration of `level`."""
    bound = extremes.extreme(value, inner, highest)
    # Any of several clamps is a bound, as `i - r` is for `max(i - r, 0)`.
    for option in alternatives(bound, "min" if highest else "max") if bound else ():
        slope = Affine.of(option.coefficient_of(level.symbol))
        for atom, factor in option.terms:
            if isinstance(atom, Symbol) and level.index in atom.factors:
                others = list(atom.factors)
                others.remove(level.index)
                slope += integers.product_symbol(tuple(others)) * factor
        offset = option - integers.product(level.index, slope)
        if slope != Affine() and extremes.is_computable(slope) and extremes.is_computable(offset):
            return slope, offset
    return None
