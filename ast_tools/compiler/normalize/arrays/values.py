"""A `Value` is a symbolic array: a shape, and a function that builds the element at an index."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.cost import prices
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine
from ast_tools.compiler.analysis.strides import memory_order
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import is_array
from ast_tools.compiler.ir.types import INT64, Type
from ast_tools.compiler.options import Options

Index = tuple[Affine, ...]
ZERO, ONE = Affine.of(0), Affine.of(1)
_AXES = frozenset(map(str, range(64)))
# An element that takes at most this many cycles is computed again, rather than kept in memory.
_CHEAP = prices.STORE.scalar + prices.LOAD.register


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
    known: dict[object, ast.expr] = field(default_factory=dict)
    shared: list[ast.expr] = field(default_factory=list)  # without `names`: what `share` has built

    def let(self, wanted: str, value: ast.expr) -> ast.expr:
        """Return a variable that holds the value, so that it is computed once."""
        if self.names is None or isinstance(value, ast.Name):
            return value
        if (key := syntax.key(value)) not in self.known:
            self.known[key] = syntax.name(self.names.new(wanted), syntax.type_of(value))
            self.statements.append(ir.assign(self.known[key], value))
        return self.known[key]

    def share(self, key: object, wanted: str, build: Callable[[], ast.expr]) -> ast.expr:
        """Return a variable for a deferred array's element, which is built once for each key.

        An array with several readers would otherwise double the work at each statement of a chain.
        """
        if key not in self.known:
            value = self.known[key] = self.let(wanted, build())
            if self.names is None and not isinstance(value, ast.Name):
                self.shared.append(value)
                self.known[key] = syntax.name(f"<{hash(syntax.key(value))}>", syntax.type_of(value))
        return syntax.clone(self.known[key])

    def finish(self, last: ir.Statement | ir.Block) -> ir.Block:
        return (*self.statements, *(last if isinstance(last, tuple) else [last]))

    def inner(self) -> Body:
        return Body(self.names, [], dict(self.known), self.shared)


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
        index, body = tuple(position(f"<{axis}>") for axis in range(len(self.shape))), Body()
        *mask, element = (part(index, body) for part in (self.mask, self.at) if part)
        return [*mask, *body.shared, element]

    @cached_property
    def is_costly(self) -> bool:
        """Whether computing an element takes longer than storing it and loading it again."""
        last = max((axis for axis, length in enumerate(self.shape) if length != ONE), default=0)
        nodes = (node for root in self.sample() for node in syntax.walk(root))
        return sum(_cycles(node, f"<{last}>") for node in nodes) > _CHEAP

    @property
    def rank(self) -> int:
        """The number of loops needed, as an axis of length one has none."""
        return sum(length != ONE for length in self.shape)

    @property
    def variables(self) -> set[str]:
        sizes = (*self.shape, *filter(None, self.starts))
        read = {name for name in syntax.names_read(*self.sample()) if not name.startswith("<")}
        return read.union(*(size.variables for size in sizes))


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


def _cycles(node: ast.AST, innermost: str) -> float:
    """Return what a node adds to the cost of reading a contiguous array along `innermost`."""
    if syntax.is_array_access(node):
        *rows, last = memory_order(node)
        is_loaded = any(name.strip("<>") not in _AXES for name in _placeholders(node.slice))
        is_indirect = is_loaded or any(elements_in([node.slice]))
        is_strided = innermost in _placeholders(*rows) and not _placeholders(last)
        return _CHEAP + prices.GATHER.scalar if is_indirect or is_strided else 0.0
    price = prices.price_operation(node, Options())
    is_index = price is prices.INTEGER and syntax.kind_of(node) == "int"
    return 0.0 if is_index else price.scalar


def _placeholders(*nodes: ast.AST) -> set[str]:
    return {name for name in syntax.names_read(*nodes) if name.startswith("<")}
