"""This module reads, builds and rewrites the `ast` nodes that are the IR's leaves.

Only `annotate` mutates a node, and a new node gets a type wherever its operands imply one.
`expression("max(n, 0) // m", n=count, m=8)` is the usual way to build anything but a single node.
"""

from __future__ import annotations

import ast
import builtins
import importlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any, TypeGuard

from ast_tools.compiler.ir import simplify
from ast_tools.compiler.ir.constants import integer_of as integer_of
from ast_tools.compiler.ir.constants import literal_integer
from ast_tools.compiler.ir.constants import value_of as value_of
from ast_tools.compiler.ir.info import UNBOUND as UNBOUND
from ast_tools.compiler.ir.info import Mark as Mark
from ast_tools.compiler.ir.info import Node
from ast_tools.compiler.ir.info import SourceText as SourceText
from ast_tools.compiler.ir.info import annotate as annotate
from ast_tools.compiler.ir.info import bound_to as bound_to
from ast_tools.compiler.ir.info import cache_per_tree as cache_per_tree
from ast_tools.compiler.ir.info import children as children
from ast_tools.compiler.ir.info import clone as clone
from ast_tools.compiler.ir.info import copy_with as copy_with
from ast_tools.compiler.ir.info import info as info
from ast_tools.compiler.ir.info import is_bound as is_bound
from ast_tools.compiler.ir.info import map_children as map_children
from ast_tools.compiler.ir.info import mark_of as mark_of
from ast_tools.compiler.ir.info import rewrite as rewrite
from ast_tools.compiler.ir.info import type_of as type_of
from ast_tools.compiler.ir.info import walk as walk
from ast_tools.compiler.ir.info import with_mark as with_mark
from ast_tools.compiler.ir.scoping import COMPREHENSIONS as COMPREHENSIONS
from ast_tools.compiler.ir.scoping import FUNCTIONS as FUNCTIONS
from ast_tools.compiler.ir.scoping import assigned_names as assigned_names
from ast_tools.compiler.ir.scoping import is_local as is_local
from ast_tools.compiler.ir.scoping import names_read as names_read
from ast_tools.compiler.ir.scoping import outer_parts as outer_parts
from ast_tools.compiler.ir.scoping import reads as reads
from ast_tools.compiler.ir.scoping import scope_names as scope_names
from ast_tools.compiler.ir.types import BOOL, FLOAT64, FUNCTION, INT64, Type
from ast_tools.compiler.ir.typing import infer_type
from ast_tools.errors import Span

Piece = ast.expr | str | int  # a string names a local, to which `ir.run_stage` gives a type


@dataclass(frozen=True)
class Import:
    """An object that emitted code imports. Rewrites refer to it by name, without loading it."""

    module: str
    name: str = ""

    def load(self) -> object:
        module = importlib.import_module(self.module)
        return getattr(module, self.name) if self.name else module


def is_call_to(node: ast.AST, *functions: object) -> TypeGuard[ast.Call]:
    """Whether the node calls one of these objects, with plain positional arguments only."""
    if not isinstance(node, ast.Call) or node.keywords:
        return False
    is_listed = id(bound_to(node.func)) in map(id, functions)
    return is_listed and ast.Starred not in map(type, node.args)


def calls_runtime(node: ast.AST | None, *names: str) -> TypeGuard[ast.Call]:
    """Whether the node calls a function of `ast_tools.runtime` that has one of these names."""
    callee = bound_to(node.func) if isinstance(node, ast.Call) else None
    return isinstance(callee, Import) and callee.name in names


def kind_of(node: ast.AST) -> str:
    """Return the kind of the node's type, such as "float" or "array", or "" if it has no type."""
    return type_.kind if (type_ := type_of(node)) else ""


def is_array(node: ast.AST) -> bool:
    return kind_of(node) == "array"


def is_array_access(node: ast.AST) -> TypeGuard[ast.Subscript]:
    return isinstance(node, ast.Subscript) and is_array(node.value)


def is_store(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def span_of(node: ast.AST) -> Span | None:
    """Return the node's place in the user's file, or else that of its first part that has one."""
    for part in walk(node):
        if written := info(part).source:
            at = written.node
            text = written.lines[at.lineno - 1]
            raw = text.encode()
            end = at.end_col_offset if at.end_lineno == at.lineno else len(raw)
            start, end = (len(raw[:n].decode(errors="ignore")) for n in (at.col_offset, end))
            return Span(written.file, at.lineno, text, start, end)
    return None


def is_same(first: ast.AST, second: ast.AST) -> bool:
    return key(first) == key(second)


def key(node: ast.AST) -> str:
    """Return the node's text, by which equal expressions are compared and looked up."""
    return node.id if type(node) is ast.Name else _unparse(node)


_unparse = cache_per_tree(ast.unparse)


def indices(node: ast.Subscript) -> list[ast.expr]:
    return list(node.slice.elts) if isinstance(node.slice, ast.Tuple) else [node.slice]


def pair_targets(target: ast.expr, value: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    """Pair each target of an assignment with its value, splitting `a, b = x, y` in two."""
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        if len(target.elts) == len(value.elts):
            return [pair for both in map(pair_targets, target.elts, value.elts) for pair in both]
    return [(target, value)]


# Building


def with_type(node: Node) -> Node:
    """Return the node with the type that follows from its operands, unless it has one already."""
    if isinstance(node, ast.expr) and not type_of(node) and (type_ := infer_type(node)):
        return copy_with(node, type=type_)
    return node


def name(identifier: str, type_: Type | None = None) -> ast.Name:
    return copy_with(ast.Name(identifier, ast.Load()), type=type_)


def global_name(value: object, preferred: str) -> ast.Name:
    """Build a global name for `value`. The emitter renames it if the user has taken the name."""
    node = copy_with(ast.Name(preferred, ast.Load()), bound=value, generated=True)
    return copy_with(node, type=FUNCTION) if isinstance(value, Import) else with_type(node)


def runtime(path: str) -> ast.Name:
    """Build the name of a function in `ast_tools.runtime`, such as "threads.run_may"."""
    module, _, function = path.partition(".")
    return global_name(Import(f"ast_tools.runtime.{module}", function), function)


def literal(value: Any) -> ast.expr:
    if isinstance(value, float) and not math.isfinite(value):
        text = "np.nan" if math.isnan(value) else "np.inf" if value > 0 else "-np.inf"
        return copy_with(expression(text), type=FLOAT64)
    type_ = {bool: BOOL, int: INT64, float: FLOAT64}.get(type(value))
    if type_ in (INT64, FLOAT64) and math.copysign(1, value) < 0:
        return copy_with(ast.UnaryOp(ast.USub(), literal(-value)), type=type_)
    return with_type(ast.Constant(value))


def to_node(piece: Piece) -> ast.expr:
    if isinstance(piece, ast.expr):
        return piece
    return name(piece) if isinstance(piece, str) else literal(piece)


def call(function: ast.expr, *arguments: Piece, type: Type | None = None) -> ast.Call:
    return with_type(copy_with(ast.Call(function, list(map(to_node, arguments)), []), type=type))


def group(*items: Piece) -> ast.expr:
    """Return a single item as it is, and several as a tuple."""
    return to_node(items[0]) if len(items) == 1 else tuple_of(*items)


def tuple_of(*items: Piece) -> ast.Tuple:
    return with_type(ast.Tuple([to_node(item) for item in items], ast.Load()))


def element(array: ast.expr, *index: Piece) -> ast.Subscript:
    return with_type(ast.Subscript(array, group(*index), ast.Load()))


def number_class(type_: Type) -> ast.expr:
    return expression("np.bool_" if type_ == BOOL else f"np.{type_.name}")


def cast(node: ast.expr, type_: Type) -> ast.expr:
    return call(number_class(type_), node, type=type_)


def convert(node: ast.expr, type_: Type) -> ast.expr:
    """Cast the node to the type, unless it has that type already."""
    if type_ == FLOAT64 and (whole := literal_integer(node)) is not None:
        return literal(float(whole))
    return node if type_of(node) == type_ else cast(node, type_)


def typed_literal(value: Any, type_: Type) -> ast.expr:
    """Build a constant that has exactly this type in compiled code."""
    if type_.kind == "tuple":
        return tuple_of(*map(typed_literal, value, type_.items))
    if type_.kind == "complex":
        parts = literal(float(value.real)), literal(float(value.imag))
        return cast(call(expression("complex"), *parts), type_)
    plain = literal({"bool": bool, "float": float}.get(type_.kind, int)(value))
    if type_ == INT64 and value == -(2**63):  # the literal 2**63 would be unsigned
        return copy_with(ast.BinOp(literal(1 - 2**63), ast.Sub(), literal(1)), type=type_)
    return plain if type_ in (BOOL, INT64, FLOAT64) else cast(plain, type_)


def as_store(target: ast.expr) -> ast.expr:
    if isinstance(target, ast.Tuple):
        return copy_with(target, elts=[as_store(item) for item in target.elts], ctx=ast.Store())
    return copy_with(target, ctx=ast.Store())


def as_load(target: Node) -> Node:
    return copy_with(target, ctx=ast.Load())


def plus(node: ast.expr, amount: int) -> ast.expr:
    return add(node, literal(amount)) if amount >= 0 else subtract(node, literal(-amount))


def add(first: ast.expr, second: ast.expr) -> ast.expr:
    if integer_of(first) is not None and integer_of(second) is None:
        first, second = second, first
    return _arithmetic(first, ast.Add(), second)


def subtract(first: ast.expr, second: ast.expr) -> ast.expr:
    return _arithmetic(first, ast.Sub(), second)


def times(first: Piece, second: Piece) -> ast.expr:
    return _arithmetic(to_node(first), ast.Mult(), to_node(second))


def _arithmetic(first: ast.expr, operator: ast.operator, second: ast.expr) -> ast.expr:
    """Build an int64 operation on two integers, and fold its constants."""
    return simplify.fold_node(copy_with(ast.BinOp(first, operator, second), type=INT64))


def negate(test: ast.expr) -> ast.expr:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return test.operand
    return copy_with(ast.UnaryOp(ast.Not(), test), type=BOOL)


def bool_op(operator: ast.boolop, tests: list[ast.expr]) -> ast.expr:
    return tests[0] if len(tests) == 1 else copy_with(ast.BoolOp(operator, tests), type=BOOL)


def expression(template: str, **pieces: Piece) -> ast.expr:
    """Fill in a template. Names other than the `pieces` must be builtins, `np` or `operator`."""
    node = statement(template, **pieces)
    assert isinstance(node, ast.Expr)
    return node.value


def statement(template: str, **pieces: Piece) -> ast.stmt:
    return _fill(_parse_template(template), pieces)  # type: ignore[return-value]


def _fill(node: ast.AST, pieces: Mapping[str, Piece]) -> ast.AST:
    if isinstance(node, ast.Name):
        if node.id in pieces:
            piece = to_node(pieces[node.id])
            return as_store(piece) if isinstance(node.ctx, ast.Store) else piece
        module = {"np": "numpy", "operator": "operator"}.get(node.id)
        return global_name(__import__(module) if module else getattr(builtins, node.id), node.id)
    node = map_children(node, lambda child: _fill(child, pieces))
    if (
        isinstance(node, ast.Attribute)
        and info(node.value).generated
        and isinstance(bound_to(node.value), ModuleType)
    ):
        node = copy_with(node, bound=getattr(bound_to(node.value), node.attr))
    return simplify.fold_node(with_type(node))


@cache
def _parse_template(template: str) -> ast.stmt:
    return ast.parse(template).body[0]


# Rewriting


def substitute(node: Node, values: Mapping[str, ast.expr]) -> Node:
    """Replace local variables by expressions, respecting inner scopes and folding `i + 1 - 1`."""
    if isinstance(node, ast.Name):
        if not is_local(node) or node.id not in values:
            return node
        value = values[node.id]
        return copy_with(clone(value), ctx=node.ctx, type=type_of(node) or type_of(value))  # type: ignore[return-value]
    if isinstance(node, COMPREHENSIONS + FUNCTIONS):
        return _substitute_in_scope(node, values)  # type: ignore[return-value]
    new = map_children(node, lambda child: substitute(child, values))
    # In code without types, only an operand that a rewrite put in is known to be an integer.
    if isinstance(new, ast.BinOp) and new is not node and not type_of(new):
        if type_of(new.left) == INT64 and type(value_of(new.right)) is int:
            new = copy_with(new, type=INT64) if isinstance(new.op, ast.Add | ast.Sub) else new
    return new if new is node else simplify.fold_node(new)


def _substitute_in_scope(node: Any, values: Mapping[str, ast.expr]) -> ast.AST:
    hidden = scope_names(node)
    inside = {variable: value for variable, value in values.items() if variable not in hidden}
    outside = {id(part) for part in outer_parts(node)}

    def change(child: ast.AST) -> ast.AST:
        if isinstance(child, ast.comprehension | ast.arguments):
            return map_children(child, change)
        return substitute(child, values if id(child) in outside else inside)

    return map_children(node, change)


def brief(node: ast.AST, most: int = 40) -> str:
    """Return a node's text for a message, cut short if it has more than `most` characters."""
    text = key(node)
    return text if len(text) <= most else f"{text[: most - 3]}..."
