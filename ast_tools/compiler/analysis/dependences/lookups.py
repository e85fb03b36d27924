"""This module turns lookups into expressions that an inspector can compute before the nest runs.

A lookup is an integer that the nest reads from an index array, such as `order[i]`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base, Coordinate
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import (
    Affine,
    Condition,
    Symbol,
    at_most,
    every,
    less,
    some,
)
from ast_tools.compiler.analysis.ranges.integers import Level
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import INT64

_SLICE_DEPTH = 1000  # A slice counts as a loop that is deeper than any real one.


class NotComputable(Exception):
    """A value cannot be computed before the nest runs."""


class Lookups:
    """A translation of the access analysis's symbols into canonical ones.

    That analysis makes a new symbol for each read and each loop. After translation, reads of the
    same element share a symbol, as do the indices of loops with the same range.
    """

    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.index_arrays: dict[Base, None] = {}  # an ordered set
        self._loops: dict[Symbol, tuple[Level, int]] = {}  # each with its depth
        self._slices: set[Level] = set()
        self._levels: dict[object, Level] = {}
        self._elements: dict[Symbol, tuple[Base, tuple[Affine, ...]]] = {}
        for access in nest.effects.accesses:
            self._loops.update({x.symbol: (x, depth) for depth, x in enumerate(access.levels)})

    # Queries on the symbols of the access analysis

    def has_lookup(self, value: Affine) -> bool:
        return any(symbol in self.nest.effects.lookups for symbol in _atoms([value]))

    def levels_of(self, values: Iterable[Affine]) -> list[Level]:
        """Return the loops on which these values depend, outermost first."""
        found: dict[Level, int] = {}
        for symbol in _atoms(values):
            if symbol in self._loops:
                level, depth = self._loops[symbol]
                if depth and not level.step.value:  # A step of 0 raises, if the loop is reached.
                    raise NotComputable
                inputs, found[level] = [level.start, level.stop, level.step], depth
            elif symbol.varies or symbol.node is None:
                access = self.access_of(symbol)
                inputs = [self.position(place, access) for place in access.index]
            else:
                continue
            found.update({x: self._loops[x.symbol][1] for x in self.levels_of(inputs)})
        if len({*found.values()}) < len(found):  # Two slices of one depth could be confused.
            raise NotComputable
        return sorted(found, key=found.__getitem__)

    def levels_of_lookups(self, values: Iterable[Affine]) -> list[Level]:
        """Return the loops in which a lookup within these values changes."""
        reads = [self.access_of(s) for s in _atoms(values) if s in self.nest.effects.lookups]
        return self.levels_of([self.position(x, read) for read in reads for x in read.index])

    def access_of(self, symbol: Symbol) -> Access:
        access = self.nest.effects.lookups.get(symbol)
        base = access.base if access else None
        if access is None or base is None or base.node is None or base.is_optional:
            raise NotComputable
        if not base.type or base.type.kind != "array" or base.type.packed:
            raise NotComputable
        if any(other.writes for other in self.nest.by_base[base]):
            raise NotComputable
        return access

    def position(self, place: Coordinate, access: Access) -> Affine:
        """Return an index. A slice whose ends are lookups becomes a loop over its positions."""
        if place.inside:
            symbol = next(place.value.symbols())
            if symbol not in self._loops:
                level = Level(ir.Statement(), symbol, *place.inside, Affine.of(1))
                self._slices.add(level)
                around = [self._loops[x.symbol][1] for x in self.levels_of(place.inside)]
                self._loops[symbol] = level, max([*around, _SLICE_DEPTH]) + 1
        elif not all(self.nest.is_nonnegative(access, need) for need in place.needs):
            raise NotComputable
        return place.value

    def slice_ends(self, level: Level) -> tuple[Affine, ...]:
        """Return the values that must be nonnegative for a loop to stand for a slice."""
        return (level.start, level.stop) if level in self._slices else ()

    # Canonical symbols

    def canonical_level(self, level: Level) -> Level:
        bounds = tuple(map(self.canonical, (level.start, level.stop, level.step)))
        key = self._loops[level.symbol][1], bounds
        if key not in self._levels:
            name = level.loop.variable if isinstance(level.loop, ir.Loop) else "at"
            self._levels[key] = Level(
                level.loop, integers.fresh_index(self.fresh_name(name)), *bounds
            )
        return self._levels[key]

    def fresh_name(self, wanted: str) -> ast.expr:
        used = {syntax.key(x.symbol.node) for x in self._levels.values() if x.symbol.node}
        used |= {
            name for base in self.nest.by_base if base.node for name in syntax.names_read(base.node)
        }
        used |= flow.upward_exposed(self.nest.block)
        while wanted in used:
            wanted += "_"
        return syntax.name(wanted, INT64)

    def canonical(self, value: Affine) -> Affine:
        return value.substitute(self.canonical_symbol)

    def canonical_symbol(self, symbol: Symbol) -> Affine:
        if symbol.factors:
            return integers.product_symbol(tuple(map(self.canonical, symbol.factors)))
        if symbol in self._loops:
            return self.canonical_level(self._loops[symbol][0]).index
        if symbol.node is not None and not symbol.varies:
            return Affine.of(symbol)
        access = self.access_of(symbol)
        return self.element(
            access.base, [self.canonical(self.position(x, access)) for x in access.index]
        )

    def element(self, base: Base, index: Sequence[Affine]) -> Affine:
        assert base.node is not None and base.type is not None
        self.index_arrays[base] = None
        parts = [place.node() for place in index]
        # An inspector may read what the loop skips, so `claims.entry` gives 0 out of bounds.
        node: ast.expr = syntax.call(syntax.runtime("claims.entry"), base.node, *parts, type=INT64)
        if self.is_in_bounds(base, index):
            node = syntax.element(base.node, *parts)
            node = node if base.type.element == INT64 else syntax.cast(node, INT64)
        key = f"{base.name}{[integers.key_of(place) for place in index]}"
        symbol = Symbol(key, True, node)
        self._elements[symbol] = base, tuple(index)
        return Affine.of(symbol)

    def is_in_bounds(self, base: Base, index: Sequence[Affine]) -> bool:
        domain = every(level.domain for level in self.depends_on(index))
        sizes = map(base.extent, range(len(index)))
        outside = some(less(x, -n) | at_most(n, x) for x, n in zip(index, sizes, strict=True))
        return not self.nest.is_possible(domain & outside)

    def depends_on(self, values: Iterable[Affine]) -> set[Level]:
        """Return the canonical loops on which these canonical values depend."""
        found: set[Level] = set()
        for symbol in _atoms(values):
            for level in (x for x in self._levels.values() if x.symbol == symbol):
                found |= {level, *self.depends_on([level.start, level.stop, level.step])}
            if symbol in self._elements:
                found |= self.depends_on(self._elements[symbol][1])
        return found

    def shift(self, value: Affine, level: Level, amount: int) -> Affine:
        """Return a canonical value with `amount` added to a loop's index, for comparison only."""

        def shift_symbol(symbol: Symbol) -> Affine:
            if symbol.factors:
                return integers.product_symbol(
                    tuple(x.substitute(shift_symbol) for x in symbol.factors)
                )
            if symbol not in self._elements:
                return Affine.of(symbol) + (amount if symbol == level.symbol else 0)
            base, index = self._elements[symbol]
            return self.element(base, [place.substitute(shift_symbol) for place in index])

        return value.substitute(shift_symbol)

    def tests(self, access: Access, levels: Sequence[Level]) -> Iterator[Condition]:
        """Yield the conditions on an access that can be computed in these loops."""
        whole = every([access.reached, *access.tests])
        for test in whole.parts if whole.kind == "and" else (whole,):
            values = [Affine.of(symbol) for symbol in test.symbols()]
            try:
                is_in_scope = {*self.levels_of(values)} <= {*levels}
                if is_in_scope and not any(map(self.may_overflow, _atoms(values))):
                    yield test.substitute(self.canonical_symbol)
            except NotComputable:
                continue

    def may_overflow(self, symbol: Symbol) -> bool:
        """Return whether a looked-up value may be too large for an int64."""
        access = self.nest.effects.lookups.get(symbol)
        return bool(access and access.base.type and access.base.type.element.name == "uint64")


def _atoms(values: Iterable[Affine]) -> Iterator[Symbol]:
    for value in values:
        for symbol in value.symbols():
            yield from _atoms(symbol.factors) if symbol.factors else [symbol]
