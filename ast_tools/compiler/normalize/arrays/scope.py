"""What is known of the variables at one place in the function."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import context, integers, solver
from ast_tools.compiler.analysis.ranges.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    Symbol,
    at_most,
)
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.normalize.arrays.needs import Gap, Need
from ast_tools.compiler.normalize.arrays.values import ONE, Index, Value, is_array

_CLOCK = itertools.count(1)


@dataclass(frozen=True, eq=False)
class Named:
    """A variable that stands for a view, or for an array that is not made."""

    value: Value
    variables: frozenset[str]  # on which it depends
    needs: tuple[Need, ...] = ()  # for each use to ask for
    place: tuple[int, str] | None = None  # of an array: the line that assigns it, and its name
    is_stale: bool = False  # what it is computed from has changed since


@dataclass(frozen=True)
class Shape:
    lengths: Index
    given: tuple[Gap, ...] = ()  # If one of these fails, Numba's code made the array instead.

    @property
    def variables(self) -> set[str]:
        own = syntax.variables(*(length.node() for length in self.lengths))
        return own.union(*(gap.variables for gap in self.given))


@dataclass(frozen=True)
class Birth:
    """When a variable got its array."""

    time: int = 0
    is_new: bool = False  # the array was allocated then
    sources: frozenset[str] = frozenset()  # the variables of which it may be a view


@dataclass
class Scope:
    integers: dict[str, Affine] = field(default_factory=dict)  # by the key of their symbols
    shapes: dict[str, Shape] = field(default_factory=dict)
    named: dict[str, Named] = field(default_factory=dict)
    births: dict[str, Birth] = field(default_factory=dict)
    facts: list[Condition] = field(default_factory=list)  # in resolved terms
    indices: tuple[str, ...] = ()  # the variables of the loops round here
    depth: int = 0

    def copy(self) -> Scope:
        tables = {k: v.copy() for k, v in vars(self).items() if isinstance(v, dict | list)}
        return replace(self, **tables)  # type: ignore[arg-type]

    def resolved(self, value: Affine) -> Affine:
        """In terms of arguments and loop indices, as far as that is known."""
        return value.replacing(self._resolved)

    def _resolved(self, symbol: Symbol) -> Affine:
        if symbol.factors:
            return reduce(integers.product, map(self.resolved, symbol.factors))
        return self.integers.get(symbol.key, Affine.of(symbol))

    def implies(self, wanted: Condition) -> bool:
        return wanted == TRUE or not self.allows(~wanted)

    def allows(self, doubt: Condition) -> bool:
        return doubt != FALSE and solver.possible(doubt & context.relevant(self.facts, doubt))

    def assume(self, condition: Condition) -> None:
        parts = condition.parts if condition.kind == "and" else (condition,)
        known = (part for part in parts if not any(symbol.opaque for symbol in part.symbols()))
        self.facts += [part.replacing(self._resolved) for part in known]

    def shape(self, array: ast.expr) -> Shape:
        type_ = syntax.type_of(array)
        assert type_ is not None
        own = tuple(integers.extent(array, axis) for axis in range(type_.ndim))
        return self.shapes.get(syntax.key(array), Shape(own))

    def forget(self, names: set[str]) -> None:
        """These variables are assigned."""

        def lasts(name: str, values: Iterable[Affine | Condition]) -> bool:
            nodes = [symbol.node for value in values for symbol in value.symbols() if symbol.node]
            return re.split(r"[.[]", name)[0] not in names and not syntax.variables(*nodes) & names

        self.integers = {key: x for key, x in self.integers.items() if lasts(key, [x])}
        self.shapes = {k: x for k, x in self.shapes.items() if not ({k} | x.variables) & names}
        self.facts = [fact for fact in self.facts if lasts("", [fact])]
        for name, named in list(self.named.items()):
            if name in names or named.variables & names and not named.place:
                del self.named[name]
            elif named.variables & names:
                self.named[name] = replace(named, is_stale=True)
        self.births.update({name: Birth(next(_CLOCK)) for name in names})

    def passed(self, statement: ir.Statement) -> None:
        self.forget(flow.assigned([statement]))

    def sized(self, array: ast.Name, shape: Shape, changed: set[str]) -> None:
        """The variable has got an array of this shape, from a statement that assigns `changed`."""
        if any(gap.variables & changed for gap in shape.given):
            return
        lengths = []
        for axis, size in enumerate(shape.lengths):
            if size.is_opaque or syntax.variables(size.node()) & changed:
                size = integers.extent(array, axis)
            elif not shape.given:
                self.integers[f"{array.id}.shape[{axis}]"] = self.resolved(size)
                self.assume(at_most(0, size))
            lengths.append(ONE if self.resolved(size) == ONE else size)
        self.shapes[array.id] = Shape(tuple(lengths), shape.given)

    def born(self, name: str, is_new: bool, sources: Iterable[str] = ()) -> None:
        self.births[name] = Birth(next(_CLOCK), is_new, frozenset(sources))

    def sources(self, node: ast.AST) -> set[str]:
        names = syntax.variables(node)
        return names.union(*(self.births.get(name, Birth()).sources for name in names))

    def are_apart(self, one: ast.expr, other: ast.expr) -> bool:
        """A new array shares nothing with an array that a variable held before it.

        An object or a list may have been given the new array since, however old it is itself.
        """
        if not all(is_array(array) and flow.is_invariant(array, ()) for array in (one, other)):
            return False
        births = [
            max(
                (self.births.get(name, Birth()) for name in syntax.variables(array)),
                key=lambda birth: birth.time,
                default=Birth(),
            )
            for array in (one, other)
        ]
        first, last = sorted(births, key=lambda birth: birth.time)
        return last.is_new and first.time < last.time

    def are_related(self, one: ast.expr, other: ast.expr) -> bool:
        """Is one likely a view of the other? A guard on their overlap would then always fail."""
        views = [x for x in (one, other) if self.sources(x) != syntax.variables(x)]
        return bool(views and self.sources(one) & self.sources(other))
