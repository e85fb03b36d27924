"""Footprint analysis finds the boxes of an array that accesses can touch, once sizes are known.

This is interval arithmetic on the indices that the dependence analysis found. It may give too
much, never too little: an index that is not understood reaches its whole axis.
"""

from __future__ import annotations

import ast
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf, isfinite

from ast_tools.compiler.analysis.accesses.records import Access, Effects
from ast_tools.compiler.analysis.accesses.views import Base, Coordinate
from ast_tools.compiler.analysis.ranges.affine import Affine, Atom, Symbol
from ast_tools.compiler.analysis.ranges.integers import Level
from ast_tools.compiler.ir import syntax
from ast_tools.distributed import boxes
from ast_tools.distributed.boxes import Box, Shape

Interval = tuple[float, float]  # both ends included; each an integer or infinite
Intervals = Mapping[Symbol, Interval]
_ANY: Interval = (-inf, inf)


@dataclass(frozen=True)
class ArrayUse:
    """A variable that holds arrays. If `accesses` is empty, any element may be read or written."""

    node: ast.expr
    accesses: tuple[Access, ...] = ()

    @property
    def writes(self) -> bool:
        return not self.accesses or any(access.writes for access in self.accesses)

    def footprint(self, shape: Shape, known: Intervals, only_written: bool = False) -> list[Box]:
        if not self.accesses or len(self.accesses[0].index) != len(shape):
            return boxes.coalesce([boxes.whole(shape)]) if self.writes or not only_written else []
        chosen = (access for access in self.accesses if access.writes or not only_written)
        return boxes.coalesce(box for access in chosen for box in _boxes(access, shape, known))


def point_intervals(symbols: Iterable[Symbol], values: Sequence[int]) -> Intervals:
    return {symbol: (value, value) for symbol, value in zip(symbols, values, strict=True)}


def outer_accesses(effects: Effects) -> dict[Base, tuple[Access, ...]]:
    """Group the accesses by array, leaving out globals and the statements' own arrays."""
    found: dict[Base, list[Access]] = defaultdict(list)
    for access in effects.accesses:
        if access.base.node is not None and syntax.names_read(access.base.node):
            found[access.base].append(access)
    return {base: tuple(accesses) for base, accesses in found.items()}


def parameters(uses: Iterable[ArrayUse]) -> dict[Symbol, ast.expr]:
    """Return the invariant symbols in the indices and bounds, each with the code for its value."""
    values: list[Affine] = []
    for access in (access for use in uses for access in use.accesses):
        values += [bound for at in access.levels for bound in (at.start, at.stop, at.step)]
        for place in access.index:
            values += [place.value, *place.needs, *map(Affine.of, place.within.symbols())]
    return {s: s.node for s in _symbols(values) if s.node is not None and not s.varies}


def _symbols(values: Iterable[Affine]) -> Iterator[Symbol]:
    for symbol in (symbol for value in values for symbol in value.symbols()):
        yield from _symbols(symbol.factors) if symbol.factors else (symbol,)


def _boxes(access: Access, shape: Sequence[int], given: Intervals) -> Iterable[Box]:
    known = dict(given)
    for level in access.levels:
        low, high = known[level.symbol] = given.get(level.symbol) or _loop_interval(level, known)
        if low > high:
            return ()
    places = zip(access.index, shape, strict=True)
    return itertools.product(*(_axis_ranges(place, size, known) for place, size in places))


def _loop_interval(level: Level, known: Intervals) -> Interval:
    start, stop, step = (_evaluate(bound, known) for bound in (level.start, level.stop, level.step))
    return (
        start[0] if step[0] > 0 else stop[0] + 1 if step[1] < 0 else min(start[0], stop[0]),
        start[1] if step[1] < 0 else stop[1] - 1 if step[0] > 0 else max(start[1], stop[1]),
    )


def _axis_ranges(place: Coordinate, size: int, known: Intervals) -> list[range]:
    """Return the ranges that an index touches on one axis, directly and by wrapping round."""
    if any(_evaluate(need, known)[0] < 0 for need in place.needs):
        return [range(size)]
    low, high = _evaluate(place.value, known)
    for clause in place.within.parts if place.within.kind == "and" else (place.within,):
        if clause.kind == ">=":  # `value + rest >= 0` bounds a slice below, `rest - value` above
            low = max(low, -_evaluate(clause.value - place.value, known)[1])
            high = min(high, _evaluate(clause.value + place.value, known)[1])
    spans = (max(low, 0), min(high + 1, size)), (max(low + size, 0), min(high + 1, 0) + size)
    return [range(int(start), int(stop)) for start, stop in spans if start < stop]


def _evaluate(value: Affine, known: Intervals) -> Interval:
    low: float = value.constant
    high: float = value.constant
    for atom, factor in value.terms:
        term = _multiply(_evaluate_atom(atom, known), (factor, factor))
        low, high = low + term[0], high + term[1]
    return low, high


def _multiply(one: Interval, other: Interval) -> Interval:
    corners = [a * b if a and b else 0 for a in one for b in other]
    return min(corners), max(corners)


def _evaluate_atom(atom: Atom, known: Intervals) -> Interval:
    if isinstance(atom, Symbol):
        result = (1, 1) if atom.factors else known.get(atom, _ANY)
        for factor in atom.factors:
            result = _multiply(result, _evaluate(factor, known))
        return result
    lows, highs = zip(*(_evaluate(argument, known) for argument in atom.arguments), strict=True)
    if atom.function in ("min", "max"):
        choose = min if atom.function == "min" else max
        return choose(lows), choose(highs)
    divisor = lows[1]
    first, last = (end // divisor if isfinite(end) else end for end in (lows[0], highs[0]))
    if atom.function == "//":
        return first, last
    return (lows[0] % divisor, highs[0] % divisor) if first == last else (0, divisor - 1)
