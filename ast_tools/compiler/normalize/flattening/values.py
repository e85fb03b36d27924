"""These are the values of partial evaluation. A real number is simply the expression for it."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ast_tools.compiler import ir
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL, INT64, Type
from ast_tools.host.frozen import is_copied


@dataclass(frozen=True, eq=False)
class Storage:
    """The memory of one array. A private one is allocated by the iteration, and dies with it."""

    node: ast.expr
    element: Type
    shape: tuple[ast.expr, ...]
    is_private: bool = False
    is_fixed: bool = True  # Its shape is the same throughout the loop.
    stem: str = ""  # the name of the user's variable, from which those of its elements are made

    @property
    def size(self) -> int | None:
        """The number of elements, if that is a constant."""
        lengths = [n for length in self.shape if (n := syntax.integer_of(length)) is not None]
        return math.prod(lengths) if len(lengths) == len(self.shape) else None

    @property
    def table(self) -> Any:
        """The contents of a global array, which Numba freezes, or None for any other."""
        return value if is_copied(value := syntax.bound_to(self.node)) else None


@dataclass(frozen=True)
class Axis:
    """The position along one axis of a storage: `start + step * index[source]`."""

    start: ast.expr
    step: int = 0  # 0 if the view fixes this position
    source: int = -1
    is_whole: bool = False  # The view spans the axis, so a negative index wraps alike in both.


@dataclass(frozen=True, eq=False)
class View:
    storage: Storage
    axes: tuple[Axis, ...]
    shape: tuple[ast.expr, ...]

    @staticmethod
    def of(storage: Storage) -> View:
        axes = (
            Axis(syntax.literal(0), 1, at, storage.is_fixed) for at in range(len(storage.shape))
        )
        return View(storage, tuple(axes), storage.shape)

    @property
    def is_whole(self) -> bool:
        return all(axis.is_whole and axis.source == at for at, axis in enumerate(self.axes))

    def transpose(self) -> View:
        last = len(self.shape) - 1
        axes = (replace(x, source=last - x.source) if x.step else x for x in self.axes)
        return View(self.storage, tuple(axes), self.shape[::-1])


@dataclass(frozen=True, eq=False)
class Parts:
    """A tuple, or the two parts of a complex number."""

    type: Type
    items: tuple[Value, ...]
    node: ast.expr | None = None  # an expression for the whole, if it exists outside the iteration

    @property
    def numbers(self) -> tuple[ast.expr, ...]:
        """The items that are real numbers, as all those of a complex number or a shape are."""
        return tuple(item for item in self.items if isinstance(item, ast.expr))


Value = ast.expr | Parts | View


@dataclass(frozen=True)
class FlatBody:
    block: ir.Block
    guards: tuple[ast.expr, ...]  # If one of these holds, the block must not run.
    is_loose: bool = False  # It has code from a helper with more `fastmath` than the kernel.
    # Helpers allocated arrays or ran loops, and all that is left of those is of a small fixed size.
    is_specialized: bool = False

    def with_code(self, block: ir.Block, guards: Iterable[ast.expr]) -> FlatBody:
        """Return this with another block, and with more guards."""
        distinct = {syntax.key(test): test for test in (*self.guards, *guards)}
        tests = tuple(map(syntax.clone, distinct.values()))
        return replace(self, block=ir.clone(block), guards=tests)


def type_of_value(value: Value) -> Type | None:
    if isinstance(value, View):
        return None
    return value.type if isinstance(value, Parts) else syntax.type_of(value)


def map_numbers(value: Value, change: Callable[[ast.expr], ast.expr]) -> Value:
    if isinstance(value, Parts) and value.node is None:
        return replace(value, items=tuple(map_numbers(item, change) for item in value.items))
    return change(value) if isinstance(value, ast.expr) else value


def views_in(value: Value) -> Iterator[View]:
    if isinstance(value, View):
        yield value
    for item in value.items if isinstance(value, Parts) else ():
        yield from views_in(item)


def constant_of(node: ast.expr) -> int | None:
    """Return the value of a constant int64 or bool."""
    value = syntax.value_of(node)
    is_constant = type(value) in (int, bool) and syntax.type_of(node) in (INT64, BOOL)
    return value if is_constant else None


@dataclass
class State:
    """What is known at one point of the iteration.

    An array variable whose value depends on the path taken has a storage of its own, and assigning
    the variable copies into that. The original and the copy are then "twins", which stand for one
    array. A store to either makes the other stale, and using a stale array ends the flattening.
    """

    # Integer variables, in terms of constants, loop indices and values from outside the loop.
    formulas: dict[str, ast.expr] = field(default_factory=dict)
    bound: dict[str, Value] = field(default_factory=dict)  # variables that emit no assignment
    twins: frozenset[frozenset[Storage]] = frozenset()
    stale: frozenset[Storage] = frozenset()
    lows: dict[str, int] = field(default_factory=dict)  # lower bounds of integer variables

    def copy(self) -> State:
        return replace(
            self, formulas=dict(self.formulas), bound=dict(self.bound), lows=dict(self.lows)
        )

    def merge(self, other: State) -> State:
        """Return what holds where control flow from the two points meets."""
        formulas = {
            name: value
            for name, value in self.formulas.items()
            if name in other.formulas and syntax.is_same(value, other.formulas[name])
        }
        bound = {name: x for name, x in self.bound.items() if other.bound.get(name) is x}
        lows = {
            name: min(low, other.lows[name])
            for name, low in self.lows.items()
            if name in other.lows
        }
        return State(formulas, bound, self.twins | other.twins, self.stale | other.stale, lows)

    def restrict(self, storages: set[Storage]) -> State:
        """Forget the other storages."""
        twins = frozenset(pair for pair in self.twins if pair <= storages)
        return replace(self.copy(), twins=twins, stale=self.stale & storages)

    def knows_less(self, other: State, variables: set[str]) -> bool:
        """Whether a merge with `other` lost something, about arrays or about these variables."""
        if any(self.lows.get(name) != other.lows.get(name) for name in variables):
            return True
        same_arrays = self.twins == other.twins and self.stale == other.stale
        return not same_arrays or self.bound.keys() != other.bound.keys()
