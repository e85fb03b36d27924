"""An `Allocation` is a statement that makes an array, split into its memory and its contents.

t = np.zeros_like(u)      ->      t = np.empty((u.shape[0], u.shape[1]), np.float64)
                                  for t_0 in range(u.shape[0]):
                                      for t_1 in range(u.shape[1]):
                                          t[t_0, t_1] = 0.0

The loops are then a sweep like any other, and the memory can be hoisted or made smaller.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import context, integers
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import INT64, Type, is_real

_CONSTANTS = {"empty": None, "zeros": 0, "ones": 1}


@dataclass(frozen=True, eq=False)
class Allocation:
    statement: ir.Statement
    name: str
    type: Type
    shape: tuple[ast.expr, ...]
    contents: ast.expr | None  # the number that fills it, or the array that it copies

    @property
    def array(self) -> ast.Name:
        return syntax.name(self.name, self.type)

    @property
    def is_copy(self) -> bool:
        return self.contents is not None and syntax.is_array(self.contents)

    def reserve(self, rows: ast.expr | None = None, name: str = "") -> ir.Statement:
        """Return the allocation without its contents. With `rows`, it is a buffer of so many."""
        call = self.statement.leaves[0].value  # type: ignore[attr-defined]
        is_local = rows or not name and syntax.calls_runtime(call, "local_empty", "local_zeros")
        allocator = (
            syntax.runtime("scalars.local_empty") if is_local else syntax.expression("np.empty")
        )
        shape = syntax.group(rows or self.shape[0], *self.shape[1:])
        value = syntax.call(
            allocator, shape, syntax.number_class(self.type.element), type=self.type
        )
        return ir.inherit_comments(self.statement, [ir.assign(name or self.name, value)])[0]

    def fill(self, names: Names) -> ir.Block:
        """Return the nest that gives the array its contents, if it has any."""
        if self.contents is None:
            return ()
        index = [syntax.name(names.new(f"{self.name}_{x}"), INT64) for x in range(len(self.shape))]
        value = syntax.element(self.contents, *index) if self.is_copy else self.contents
        nest: ir.Statement = ir.assign(syntax.element(self.array, *index), value)
        for variable, length in reversed(list(zip(index, self.shape, strict=True))):
            loop = ir.range_loop(variable.id, 0, length, [replace(nest, line=self.statement.line)])
            nest = replace(loop, role="edge", span=syntax.span_of(self.statement.leaves[0]))
        return ir.clone((replace(nest, line=self.statement.line),))

    def guards(self, function: ir.Function, at: ir.Statement) -> list[ir.Guard]:
        """Return the guards under which it cannot raise, and so may move to the statement `at`."""
        doubtful = (
            length
            for length in self.shape
            if not context.is_plainly_nonnegative(function, at, integers.evaluate(length))
        )
        tests = (syntax.expression("n < 0", n=length) for length in doubtful)
        return [ir.Guard(test, "a length is negative", silent=True) for test in tests]


def match_allocation(statement: ir.Statement) -> Allocation | None:
    """Recognize the assignment of a new array in C order, whose shape is plain arithmetic."""
    node = statement.node if isinstance(statement, ir.Simple) else None
    if not isinstance(node, ast.Assign) or [type(x) for x in node.targets] != [ast.Name]:
        return None
    name, call, type_ = syntax.key(node.targets[0]), node.value, syntax.type_of(node.value)
    if not isinstance(call, ast.Call) or type_ is None or not _is_plain(type_):
        return None
    kind, arguments = _name_and_arguments(call)
    rest = [*arguments[1:], *(keyword.value for keyword in call.keywords)]
    if not arguments or not all(_is_dtype(x) or flow.is_invariant(x, [name]) for x in rest):
        return None
    source = arguments[0]
    contents: ast.expr | None = None
    is_like = kind == "copy" or kind.endswith("_like")
    kind = kind.removesuffix("_like")
    if kind == "copy" and isinstance(source, ast.Name) and not rest:
        contents = source
    elif kind == "full" and arguments[1:] and syntax.kind_of(arguments[1]) == type_.element.kind:
        contents = arguments[1]
    elif kind not in _CONSTANTS:
        return None
    elif _CONSTANTS[kind] is not None:
        contents = syntax.typed_literal(_CONSTANTS[kind], type_.element)
    if is_like and not _is_plain(syntax.type_of(source), any_layout=True):
        return None
    shape = _items(syntax.expression("a.shape", a=source) if is_like else source)
    is_known = all(syntax.type_of(x) == INT64 and flow.is_invariant(x, [name]) for x in shape)
    return Allocation(statement, name, type_, shape, contents) if is_known else None


def _is_plain(type_: Type | None, any_layout: bool = False) -> bool:
    if type_ is None or type_.kind != "array" or type_.packed or not type_.ndim:
        return False
    is_number = is_real(type_.element) or type_.element.kind == "complex"
    is_ordinary = type_.name.startswith(("array(", "readonly array("))
    return is_number and is_ordinary and (any_layout or type_.layout == "C")


def _is_dtype(node: ast.expr) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "dtype" and type(node.value) is ast.Name


def _name_and_arguments(call: ast.Call) -> tuple[str, list[ast.expr]]:
    callee = syntax.bound_to(call.func)
    if syntax.calls_runtime(call, "local_empty", "local_zeros"):
        return callee.name.removeprefix("local_"), call.args
    if isinstance(call.func, ast.Attribute) and syntax.is_array(call.func.value):
        is_copy = call.func.attr == "copy"
        return "copy" if is_copy else "", [call.func.value, *call.args]
    name = getattr(callee, "__name__", "")
    return name if vars(np).get(name) is callee else "", call.args


def _items(shape: ast.expr) -> tuple[ast.expr, ...]:
    type_ = syntax.type_of(shape)
    if isinstance(shape, ast.Tuple) or type_ is None or type_.kind != "tuple":
        return tuple(getattr(shape, "elts", [shape]))
    if flow.is_shape(shape) and flow.is_invariant(shape, ()):
        return tuple(integers.extent(shape.value, at).node() for at in range(len(type_.items)))  # type: ignore[attr-defined]
    return tuple(syntax.element(shape, at) for at in range(len(type_.items)))


def substitute_shapes(node: ast.AST, known: Mapping[str, Allocation]) -> ast.AST:
    """Put the lengths that arrays are allocated with in place of `len(t)`, `t.shape` and so on."""

    def shape_of(array: ast.AST) -> Sequence[ast.expr]:
        found = known.get(array.id) if isinstance(array, ast.Name) else None
        return [syntax.clone(length) for length in found.shape] if found else ()

    def change(part: ast.AST) -> ast.AST | None:
        extent = integers.match_extent(part) if isinstance(part, ast.expr) else None
        if extent and (shape := shape_of(extent[0])):
            return shape[extent[1]]
        if isinstance(part, ast.Attribute) and (shape := shape_of(part.value)):
            if part.attr == "shape":
                return syntax.tuple_of(*shape)
            return reduce(syntax.times, shape) if part.attr == "size" else None
        return None

    return syntax.rewrite(node, change) if syntax.names_read(node) & known.keys() else node


def with_known_shapes(statement: ir.Statement, known: Mapping[str, Allocation]) -> ir.Statement:
    """Apply `substitute_shapes` to a statement, which keeps its identity if nothing changes."""
    leaves = [leaf for inner in ir.walk([statement]) for leaf in inner.leaves]
    if all(substitute_shapes(leaf, known) is leaf for leaf in leaves):
        return statement
    return ir.map_leaves((statement,), lambda leaf: substitute_shapes(leaf, known))[0]


def resolve(allocation: Allocation, known: Mapping[str, Allocation]) -> Allocation:
    """Express the shape without the arrays that are `known`, as for `np.empty_like(t)`."""
    shape = (substitute_shapes(length, known) for length in allocation.shape)
    return replace(allocation, shape=tuple(shape))  # type: ignore[arg-type]


def is_only_indexed(block: ir.Block, name: str, ndim: int) -> bool:
    """Whether every mention of the array is an element, with an integer for each axis."""
    elements = {
        node.value
        for node in ir.nodes(block)
        if syntax.is_array_access(node) and len(parts := syntax.indices(node)) == ndim
        if all(map(integers.is_integer, parts))
    }
    mentions: Collection[ast.AST] = [x for x in ir.nodes(block) if getattr(x, "id", "") == name]
    return all(mention in elements for mention in mentions)
