"""A `Scope` holds what scalarization knows about the variables at one point of the function."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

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
from ast_tools.compiler.ir.syntax import is_array
from ast_tools.compiler.normalize.arrays.needs import Inequality, Need
from ast_tools.compiler.normalize.arrays.values import ONE, Index, Value

_CLOCK = itertools.count(1)


@dataclass(frozen=True, eq=False)
class Binding:
    """A variable that stands for a view, or for a deferred array, which is never allocated."""

    value: Value
    variables: frozenset[str]  # the variables on which the value depends
    needs: tuple[Need, ...] = ()  # each use of the variable requires these
    array_id: tuple[int, str] | None = None  # a deferred array's line and name; None for a view
    inputs: tuple[Binding, ...] = ()  # the deferred arrays that computing an element reads
    is_stale: bool = False  # an operand has changed since the assignment


@dataclass(frozen=True)
class Shape:
    lengths: Index
    needs: tuple[Inequality, ...] = ()  # The lengths are valid only if these hold.

    @cached_property
    def variables(self) -> frozenset[str]:
        values = (*self.lengths, *(need.value for need in self.needs))
        return frozenset().union(*(value.variables for value in values))


@dataclass(frozen=True)
class Assignment:
    """When and how a variable got its array."""

    time: int = 0
    is_new: bool = False  # the array was allocated then
    sources: frozenset[str] = frozenset()  # the variables of which it may be a view


@dataclass
class Scope:
    integers: dict[str, Affine] = field(default_factory=dict)  # by text, such as "a.shape[0]"
    shapes: dict[str, Shape] = field(default_factory=dict)
    bindings: dict[str, Binding] = field(default_factory=dict)
    assignments: dict[str, Assignment] = field(default_factory=dict)
    facts: list[Condition] = field(default_factory=list)  # stated in `resolve`'s terms
    indices: tuple[str, ...] = ()  # the variables of the enclosing loops
    depth: int = 0

    def copy(self) -> Scope:
        tables = {k: v.copy() for k, v in vars(self).items() if isinstance(v, dict | list)}
        return replace(self, **tables)  # type: ignore[arg-type]

    def resolve(self, value: Affine) -> Affine:
        """Express the value in terms of arguments and loop indices, as far as that is known."""
        return value.substitute(self._resolve_symbol)

    def _resolve_symbol(self, symbol: Symbol) -> Affine:
        if symbol.factors:
            return reduce(integers.product, map(self.resolve, symbol.factors))
        return self.integers.get(symbol.key, Affine.of(symbol))

    def implies(self, wanted: Condition) -> bool:
        return wanted == TRUE or not self.allows(~wanted)

    def allows(self, test: Condition) -> bool:
        return test != FALSE and solver.is_satisfiable(
            test & context.relevant_facts(self.facts, test)
        )

    def assume(self, condition: Condition) -> None:
        parts = condition.parts if condition.kind == "and" else (condition,)
        known = (part for part in parts if not any(symbol.opaque for symbol in part.symbols()))
        self.facts += [part.substitute(self._resolve_symbol) for part in known]

    def shape(self, array: ast.expr) -> Shape:
        type_ = syntax.type_of(array)
        assert type_ is not None
        own = tuple(integers.extent(array, axis) for axis in range(type_.ndim))
        return self.shapes.get(syntax.key(array), Shape(own))

    def forget(self, names: set[str]) -> None:
        """Drop all that depends on these variables, which are being assigned."""
        lasts = names.isdisjoint
        self.integers = {
            key: value
            for key, value in self.integers.items()
            if lasts(value.variables) and key.partition(".")[0].partition("[")[0] not in names
        }
        self.shapes = {
            k: x for k, x in self.shapes.items() if k not in names and lasts(x.variables)
        }
        self.facts = [fact for fact in self.facts if lasts(fact.variables)]
        for name, binding in list(self.bindings.items()):
            if name in names or binding.variables & names and not binding.array_id:
                del self.bindings[name]
            elif binding.variables & names:
                self.bindings[name] = replace(binding, is_stale=True)
        self.assignments.update({name: Assignment(next(_CLOCK)) for name in names})

    def forget_assigned(self, statement: ir.Statement) -> None:
        self.forget(flow.assigned([statement]))

    def record_shape(self, array: ast.Name, shape: Shape, changed: set[str]) -> None:
        """Record the shape that an array got from a statement that assigns `changed`."""
        if any(bound.variables & changed for bound in shape.needs):
            return
        lengths = []
        for axis, size in enumerate(shape.lengths):
            if size.is_opaque or size.variables & changed:
                size = integers.extent(array, axis)
            elif not shape.needs:
                self.integers[f"{array.id}.shape[{axis}]"] = self.resolve(size)
                self.assume(at_most(0, size))
            lengths.append(ONE if self.resolve(size) == ONE else size)
        self.shapes[array.id] = Shape(tuple(lengths), shape.needs)

    def record_array(self, name: str, is_new: bool, sources: Iterable[str] = ()) -> None:
        self.assignments[name] = Assignment(next(_CLOCK), is_new, frozenset(sources))

    def sources(self, node: ast.AST) -> set[str]:
        names = syntax.names_read(node)
        return names.union(*(self.assignments.get(name, Assignment()).sources for name in names))

    def are_disjoint(self, one: ast.expr, other: ast.expr) -> bool:
        """Whether they cannot overlap, as one was allocated after the other was assigned.

        Only variables count, since the new array may have been stored in an older object or list.
        """
        if not all(is_array(array) and flow.is_invariant(array, ()) for array in (one, other)):
            return False
        assignments = [
            max(
                (self.assignments.get(name, Assignment()) for name in syntax.names_read(array)),
                key=lambda assignment: assignment.time,
                default=Assignment(),
            )
            for array in (one, other)
        ]
        first, last = sorted(assignments, key=lambda assignment: assignment.time)
        return last.is_new and first.time < last.time

    def are_related(self, one: ast.expr, other: ast.expr) -> bool:
        """Whether one is likely a view of the other, so that an overlap guard would always fail."""
        views = [x for x in (one, other) if self.sources(x) != syntax.names_read(x)]
        return bool(views and self.sources(one) & self.sources(other))
