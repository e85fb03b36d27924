"""The verifier checks the IR's invariants. Tests and the fuzzer run it after each stage."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from weakref import WeakSet

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.blocks import cache_per_statement, nodes, walk
from ast_tools.compiler.ir.function import Function
from ast_tools.compiler.ir.info import ATTRIBUTES, is_token
from ast_tools.compiler.ir.statements import Block, ForEach, If, Loop, Partial, Statement, While

# No analysis looks inside these nodes, or asks for their types.
_OPAQUE = {
    *syntax.COMPREHENSIONS, *syntax.FUNCTIONS, ast.JoinedStr, ast.Yield, ast.YieldFrom, ast.Await,
    ast.ClassDef, ast.Try, ast.With, ast.Match, ast.For, ast.While, ast.If, ast.Raise, ast.Delete,
}  # fmt: skip
_NO_VALUE = (ast.Slice, ast.Starred, ast.List, ast.Dict, ast.Set)
_POSITIONS = ast.expr._attributes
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
    return [
        node for root in roots for node in syntax.walk(root) if node._fields or node._attributes
    ]


def find_untyped(statement: Statement) -> list[ast.expr]:
    """Return the expressions in a statement's own nodes that lack a type, operands first."""
    found: list[ast.expr] = []
    for root in (*statement.leaves, *statement.mark_leaves):
        # Numba types the items of `reversed` and the like, and not the iterator.
        if not (isinstance(statement, ForEach) and root is statement.iterable):
            _collect_untyped(root, isinstance(statement, If | While), found)
    return found


def _collect_untyped(node: ast.AST, is_test: bool, found: list[ast.expr]) -> None:
    """Add the expressions that need a type and have none. `a and b` as a test needs none."""
    facts, kind = syntax.info(node), type(node)
    if kind in _OPAQUE or facts.type and kind in (ast.Name, ast.Constant):
        return
    if isinstance(node, ast.Expr):  # Nothing reads its value.
        _collect_untyped(node.value, False, found)
        if found and found[-1] is node.value:
            found.pop()
        return
    only_truth = is_test and kind is ast.BoolOp
    is_not = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    for child in syntax.children(node) if facts.bound is syntax.UNBOUND else ():
        if isinstance(node, ast.Call) and child is node.func:
            if isinstance(child, ast.Attribute) and not syntax.is_bound(child):
                _collect_untyped(child.value, False, found)
        elif not is_token(child) and child is not getattr(node, "msg", None):
            is_condition = only_truth or is_not or child is getattr(node, "test", None)
            _collect_untyped(child, is_condition, found)
    if not facts.type and isinstance(node, ast.expr) and not isinstance(node, _NO_VALUE):
        stored = isinstance(getattr(node, "ctx", None), ast.Store)
        holds_no_value = isinstance(node, ast.Tuple) and not all(map(syntax.type_of, node.elts))
        if not (stored or only_truth or holds_no_value):
            found.append(node)


def _check_shape(stage: object, statement: Statement) -> None:
    for node in own_nodes(statement):
        if loose := vars(node).keys() - {*ATTRIBUTES, "ctx", *node._fields, *_POSITIONS}:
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
