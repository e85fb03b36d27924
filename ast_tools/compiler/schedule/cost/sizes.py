"""This module guesses the trip counts that the cost model assumes for a nest's loops."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ast_tools.compiler.analysis.accesses.records import Effects
from ast_tools.compiler.analysis.ranges import extremes
from ast_tools.compiler.analysis.ranges.affine import Affine, Symbol
from ast_tools.compiler.analysis.ranges.integers import Level
from ast_tools.compiler.ir import syntax

# By the depth of the nest: a trip count at which its arrays outgrow L2, but not by far.
_LONG = {1: 200_000, 2: 1500, 3: 700}
_LONG_IN_A_DEEP_NEST = 64
_WINDOW = 7  # for a loop that slides along another, as the taps of a filter do
_TIME_STEPS = 16  # for a loop whose index selects no element, such as a time loop
_COLOURS = 3
_DATA_DEPENDENT = 20  # for a loop whose bounds are read from an array, as a sparse row's are


@dataclass(frozen=True)
class Sizes:
    """A value for each symbol in the loops' bounds. Symbols not in `values` are `long`."""

    long: int
    values: Mapping[str, int] = field(default_factory=dict)

    def trips(self, count: Affine | None) -> int:
        if count is None:
            return _DATA_DEPENDENT
        return max(count.substitute(self._number).constant, 1)

    def _number(self, symbol: Symbol) -> Affine:
        if symbol.factors:
            # A collapsed loop over several axes is long, but shorter than a nest of long loops.
            product = math.prod(
                factor.substitute(self._number).constant for factor in symbol.factors
            )
            return Affine.of(min(product, _COLOURS * max([self.long, *self.values.values()])))
        return Affine.of(self.values.get(symbol.key, self.long))

    def with_values(self, values: Mapping[str, int]) -> Sizes:
        return Sizes(self.long, {**self.values, **values})


def trip_bounds(effects: Effects) -> dict[Level, Affine | None]:
    """Return a bound on the trip count of each loop, outermost first."""
    around: dict[Level, Sequence[Level]] = dict.fromkeys(effects.levels.values(), ())
    for access in effects.accesses:
        around.update({level: access.levels[:at] for at, level in enumerate(access.levels)})
    return {level: extremes.max_trips(level, outer) for level, outer in around.items()}


def length_symbol(count: Affine | None) -> tuple[str, int] | None:
    """Return the one symbol that a trip count grows with, and its coefficient."""
    rising = [(atom, factor) for atom, factor in count.terms if factor > 0] if count else []
    if len(rising) != 1 or not isinstance(symbol := rising[0][0], Symbol) or symbol.factors:
        return None
    return symbol.key, rising[0][1]


def guess_sizes(effects: Effects) -> Sizes:
    """Guess sizes from how each index is used. The guess affects speed, but never an answer."""
    used: set[Level] = set()
    windows: set[Level] = set()
    depth, lengths = 1, trip_bounds(effects)
    fixed = {level for level, count in lengths.items() if count and count.value is not None}
    for access in effects.accesses:
        named = syntax.names_read(access.node)  # The analysis loses the indices of swapped arrays.
        used.update(x for x in access.levels if getattr(x.loop, "variable", None) in named)
        for place in access.index:
            moving = [level for level in access.levels if place.value.slope(level.symbol) != 0]
            sliding = [level for level in moving if abs(place.value.slope(level.symbol) or 9) < 9]
            used.update(moving)
            windows.update(sliding[1:] if not place.value.is_opaque else ())
        depth = max(depth, sum(level in used - windows - fixed for level in access.levels))
    values: dict[str, int] = {}
    long: set[str] = set()
    for level, count in lengths.items():
        if found := length_symbol(count):
            if level in used - windows:
                long.add(found[0])
            elif effects.accesses and level.loop.blocks:
                values[found[0]] = (_WINDOW if level in windows else _TIME_STEPS) // found[1]
    # A symbol that is only subtracted from a length, such as a margin, is small.
    for count in lengths.values():
        for atom, factor in count.terms if count else ():
            if factor < 0 and isinstance(atom, Symbol):
                values.setdefault(atom.key, 2)
    small = {key: value for key, value in values.items() if key not in long}
    return Sizes(_LONG.get(depth, _LONG_IN_A_DEEP_NEST), small)
