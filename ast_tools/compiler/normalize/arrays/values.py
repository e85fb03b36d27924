"""A `Value` is a symbolic array: a shape, and a function that builds the element at an index."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import is_array
from ast_tools.compiler.ir.types import INT64, Type

Index = tuple[Affine, ...]
ZERO, ONE = Affine.of(0), Affine.of(1)
CHEAP = 4  # Up to this `Value.cost`, an element is recomputed rather than kept in memory.


class MustHoist(Exception):
    """`node` cannot be scalarized, and must be computed as written, into a variable."""

    def __init__(self, node: ast.expr) -> None:
        self.node = node


class Unconvertible(Exception):
    """The statement stays as it is written."""


@dataclass
class Body:
    """The statements of an innermost loop. Analyses omit `names`, so that `let` adds nothing."""

    names: Names | None = None
    statements: list[ir.Statement] = field(default_factory=list)
    known: dict[str, ast.expr] = field(default_factory=dict)

    def let(self, wanted: str, value: ast.expr) -> ast.expr:
        """Return a variable that holds the value, so that it is computed once."""
        if self.names is None or isinstance(value, ast.Name):
            return value
        if (key := syntax.key(value)) not in self.known:
            self.known[key] = syntax.name(self.names.new(wanted), syntax.type_of(value))
            self.statements.append(ir.assign(self.known[key], value))
        return self.known[key]

    def finish(self, last: ir.Statement | ir.Block) -> ir.Block:
        return (*self.statements, *(last if isinstance(last, tuple) else [last]))

    def inner(self) -> Body:
        return Body(self.names, [], dict(self.known))


Element = Callable[[Index, Body], ast.expr]


@dataclass(frozen=True)
class Value:
    """A symbolic array. A negative length, as that of `a[1:-1]` for a short `a`, means zero."""

    shape: Index
    dtype: Type
    # This builds an element. It may be wider than `dtype`, as in Numba's fused expressions.
    at: Element
    starts: tuple[Affine | None, ...]  # where each axis starts in its array; None if it is unsliced
    base: ast.expr | None = None  # the array whose elements these are, if they can be stored to
    is_view: bool = False
    mask: Element | None = None  # which of the elements belong to it, as in `a[a > 0]`

    def item(self, index: Index, body: Body) -> ast.expr:
        """Return the element converted to `dtype`, as a real array would hold it."""
        return syntax.convert(self.at(index, body), self.dtype)

    def sample(self) -> list[ast.expr]:
        """Return the expressions that an arbitrary element evaluates, its mask included."""
        return self._sample

    @cached_property
    def _sample(self) -> list[ast.expr]:
        index = tuple(position(f"<{axis}>") for axis in range(len(self.shape)))
        return [part(index, Body()) for part in (self.mask, self.at) if part]

    @property
    def cost(self) -> int:
        """The rough cost of computing one element, in additions."""
        nodes = [node for root in self.sample() for node in syntax.walk(root)]
        floats = [n for n in nodes if getattr(syntax.type_of(n), "kind", "int") != "int"]
        quick = sum(isinstance(node, ast.BinOp | ast.IfExp | ast.Compare) for node in floats)
        return quick + (CHEAP + 1) * sum(map(_is_slow, nodes))

    @property
    def rank(self) -> int:
        """The number of loops needed, as an axis of length one has none."""
        return sum(length != ONE for length in self.shape)

    @property
    def variables(self) -> set[str]:
        sizes = (*self.shape, *filter(None, self.starts))
        return syntax.names_read(*self.sample()).union(*(size.variables for size in sizes))


def position(variable: str) -> Affine:
    return integers.parameter(syntax.name(variable, INT64))


def is_numeric_array(type_: Type | None) -> bool:
    """Whether it is an ordinary array of numbers, on which NumPy's functions act as usual."""
    if type_ is None or type_.kind != "array" or type_.packed or not type_.ndim:
        return False
    usual = type_.name.startswith(("array(", "readonly array("))
    return usual and type_.element.is_number and type_.element.name != "float16"


def elements_in(nodes: Iterable[ast.AST]) -> Iterator[ast.Subscript]:
    """Yield each subscript of an array in these nodes."""
    for node in (part for root in nodes for part in syntax.walk(root)):
        if isinstance(node, ast.Subscript) and is_array(node.value):
            yield node


def _is_slow(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        callee = syntax.bound_to(node.func)
        if callee is np.absolute:  # Of a complex number, it is a `hypot`.
            return getattr(syntax.type_of(node.args[0]), "kind", "") == "complex"
        quick = (len, min, max, np.minimum, np.maximum)
        return not isinstance(callee, type) and callee not in quick
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
        return syntax.integer_of(node.right) is None
    return isinstance(getattr(node, "op", None), ast.Div | ast.FloorDiv | ast.Mod)
