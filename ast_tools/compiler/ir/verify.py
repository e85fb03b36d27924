"""The verifier checks the IR's invariants. Tests and the fuzzer run it after each stage."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from weakref import WeakSet

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.blocks import cache_per_statement, nodes, walk
from ast_tools.compiler.ir.function import Function
from ast_tools.compiler.ir.info import is_token
from ast_tools.compiler.ir.statements import Block, ForEach, If, Loop, Partial, Statement, While

# No analysis looks inside these nodes, or asks for their types.
_OPAQUE = (
    *syntax.COMPREHENSIONS, *syntax.FUNCTIONS, ast.JoinedStr, ast.Yield, ast.YieldFrom, ast.Await,
    ast.ClassDef, ast.Try, ast.With, ast.Match, ast.For, ast.While, ast.If, ast.Raise, ast.Delete,
)  # fmt: skip
_NO_VALUE = (ast.Slice, ast.Starred, ast.List, ast.Dict, ast.Set)
_VERIFIED: WeakSet[Statement] = WeakSet()  # statements are frozen, so one check is enough


class InvalidIR(AssertionError):
    """A fault in a rewrite, and never in the user's code."""


def verify(function: Function, stage: object = "") -> None:
    """Raise `InvalidIR` if a statement or node occurs twice, is malformed, or lacks a type."""
    seen: set[object] = set()
    for statement in walk(top_level_statements(function)):
        own = [statement, *own_nodes(statement)]
        if not seen.isdisjoint(own) or len({*own}) < len(own):
            _fail(stage, statement, "occurs in two places, in whole or in part")
        seen.update(own)
        if statement not in _VERIFIED:
            _check_shape(stage, statement)
            for node in find_untyped(statement) if function.types is not None else ():
                _fail(stage, statement, f"has no type for `{syntax.key(node)}`")
            if function.types is not None:
                _VERIFIED.add(statement)


def verify_elements(block: Iterable[Statement]) -> None:
    """Raise if a subscript node occurs twice, since the analysis identifies accesses by node."""
    subscripts = (node for node in nodes(block) if isinstance(node, ast.Subscript))
    seen: set[ast.AST] = set()
    for node in subscripts:
        owner = syntax.type_of(node.value)
        if node in seen and owner and owner.kind != "tuple":
            raise InvalidIR(f"`{syntax.key(node)}` occurs in two places")
        seen.add(node)


def top_level_statements(function: Function) -> Block:
    return (*function.body, *(s for definition in function.definitions for s in definition.body))


@cache_per_statement
def own_nodes(statement: Statement) -> list[ast.AST]:
    roots = [*statement.leaves, *statement.mark_leaves]
    return [node for root in roots for node in ast.walk(root) if not is_token(node)]


def find_untyped(statement: Statement) -> Iterator[ast.expr]:
    """Yield the expressions in a statement's own nodes that lack a type, operands first."""
    for root in (*statement.leaves, *statement.mark_leaves):
        is_test = isinstance(statement, If | While)
        # Numba types the items of `reversed` and the like, and not the iterator.
        if not (isinstance(statement, ForEach) and root is statement.iterable):
            yield from (node for node in _typed_parts(root, is_test) if not syntax.type_of(node))


def _typed_parts(node: ast.AST, is_test: bool = False) -> Iterator[ast.expr]:
    """Yield the expressions that need a type, operands first. `a and b` as a test needs none."""
    if isinstance(node, _OPAQUE):
        return
    if isinstance(node, ast.Expr):  # Nothing reads its value.
        yield from (part for part in _typed_parts(node.value) if part is not node.value)
        return
    only_truth = is_test and isinstance(node, ast.BoolOp)
    is_not = isinstance(getattr(node, "op", None), ast.Not)
    for child in () if syntax.is_bound(node) else ast.iter_child_nodes(node):
        if isinstance(node, ast.Call) and child is node.func:
            if isinstance(child, ast.Attribute) and not syntax.is_bound(child):
                yield from _typed_parts(child.value)
        elif child is not getattr(node, "msg", None) and not is_token(child):
            is_condition = only_truth or is_not or child is getattr(node, "test", None)
            yield from _typed_parts(child, is_condition)
    stored = isinstance(getattr(node, "ctx", None), ast.Store)
    holds_no_value = isinstance(node, ast.Tuple) and not all(map(syntax.type_of, node.elts))
    if isinstance(node, ast.expr) and not isinstance(node, _NO_VALUE):
        if not (stored or only_truth or holds_no_value):
            yield node


def _check_shape(stage: object, statement: Statement) -> None:
    for node in own_nodes(statement):
        if loose := vars(node).keys() - {"info", "ctx", *node._fields, *ast.expr._attributes}:
            _fail(stage, statement, f"has the undeclared attribute `{min(loose)}`")
        for mark in syntax.info(node).marks:
            if not isinstance(mark, syntax.Mark) or not isinstance(node, mark.NODE):
                _fail(stage, statement, f"has the misplaced mark `{type(mark).__name__}`")
    if any(isinstance(inner, Partial) for block in statement.blocks for inner in block):
        _fail(stage, statement, "holds a partial result outside its mark")
    if isinstance(statement, Loop):
        types = filter(None, map(syntax.type_of, statement.leaves))
        if not all(type_.is_number for type_ in types):
            _fail(stage, statement, "has an index or a bound that is not a number")
        inner: Statement = statement
        for _ in range(statement.mapped.depth - 1 if statement.mapped else 0):
            inner = next((s for s in walk(inner.blocks[0]) if isinstance(s, Loop)), statement)
            if inner is statement:
                _fail(stage, statement, "maps more loops than it contains")


def _fail(stage: object, statement: Statement, fault: str) -> None:
    text = "; ".join(syntax.key(leaf) for leaf in statement.leaves)
    raise InvalidIR(f"after {stage or 'a stage'}, {type(statement).__name__} `{text}` {fault}")
