"""This pass enables privatization of temporaries that are assigned and read under the same test.

for i in range(n):                  for i in range(n):
    if scaled:                          factor = 0.0
        factor = 1 / x[i]    ->         if scaled:
    ...                                     factor = 1 / x[i]
    if scaled:                          ...
        y[i] *= factor                  if scaled:
                                            y[i] *= factor

The zero is never read. It only shows the analyses that no value is carried between iterations.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.ir import syntax


def initialize_temporaries(function: ir.Function) -> ir.Function:
    """Visit inner loops first, because a variable that they carry is carried by outer ones too."""
    if any(isinstance(node, ast.Nonlocal) for node in ir.nodes(function.body)):
        return function
    for at in reversed(range(len(ir.loops(function.body)))):
        loop = ir.loops(function.body)[at]
        if any(isinstance(statement, ir.If) for statement in ir.walk(loop.body)):
            if zeros := tuple(_initializers(function, loop)):
                function = function.replace_statements(
                    [loop], [replace(loop, body=zeros + loop.body)]
                )
    return function


def _initializers(function: ir.Function, loop: ir.For) -> Iterator[ir.Statement]:
    for name in sorted(flow.loop_carried(loop)):
        types = (function.types or {}).get(name, frozenset())
        if len(types) != 1 or not (type_ := next(iter(types))).is_number:
            continue
        if any(_is_private_under(loop, name, test) for test in _guarding_tests(loop, name)):
            if name not in flow.live_outside(function, loop):
                yield ir.assign(syntax.name(name, type_), syntax.typed_literal(0, type_))


def _guarding_tests(loop: ir.For, name: str) -> Iterator[ast.expr]:
    """Yield the tests under which the variable is assigned, if they are fixed in an iteration."""
    for branch in ir.walk(loop.body):
        if isinstance(branch, ir.If) and name in flow.assigned([branch]):
            test = branch.test
            while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
                test = test.operand
            if _is_fixed_in_iteration(test, loop.body):
                yield test


def _is_fixed_in_iteration(test: ast.expr, body: ir.Block) -> bool:
    """Whether the test reads no memory, and no variable that is assigned after its first use."""
    if not _reads_no_memory(test):
        return False
    text = syntax.key(test)

    def is_the_test(node: ast.AST) -> bool:
        stored = isinstance(getattr(node, "ctx", None), ast.Store)
        return type(node) is type(test) and not stored and syntax.key(node) == text

    first = next(
        at for at, statement in enumerate(body) if any(map(is_the_test, ir.nodes([statement])))
    )
    return not syntax.names_read(test) & flow.assigned(body[first:])


def _reads_no_memory(node: ast.expr) -> bool:
    if isinstance(node, ast.Compare) and all(type(op) in (ast.Is, ast.IsNot) for op in node.ops):
        return all(flow.is_invariant(side, ()) for side in (node.left, *node.comparators))
    if isinstance(node, ast.Compare | ast.BinOp | ast.UnaryOp | ast.BoolOp):
        return all(map(_reads_no_memory, integers.operands(node)))
    type_ = syntax.type_of(node)
    return type_ is not None and type_.is_immutable and flow.is_invariant(node, ())


def _is_private_under(loop: ir.For, name: str, test: ast.expr) -> bool:
    return not any(
        name in flow.upward_exposed(_specialize(loop.body, test, x)) for x in (True, False)
    )


def _specialize(block: ir.Block, test: ast.expr, holds: bool) -> ir.Block:
    """Return the statements that can run if the test's outcome is `holds`."""
    text = syntax.key(test)

    def outcome(node: ast.expr) -> bool | None:
        if syntax.key(node) == text:
            return holds
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return None if (inner := outcome(node.operand)) is None else not inner
        if isinstance(node, ast.BoolOp):  # Its later operands may then go unread.
            decisive = isinstance(node.op, ast.Or)
            return decisive if outcome(node.values[0]) is decisive else None
        return None

    def fold_expression(node: ast.AST) -> ast.AST | None:
        if isinstance(node, syntax.COMPREHENSIONS + syntax.FUNCTIONS):
            return node
        if isinstance(node, ast.IfExp) and (known := outcome(node.test)) is not None:
            return syntax.rewrite(node.body if known else node.orelse, fold_expression)
        return None

    def fold_statement(statement: ir.Statement) -> ir.Block:
        if isinstance(statement, ir.If) and (known := outcome(statement.test)) is not None:
            return statement.body if known else statement.orelse
        return (statement,)

    return ir.rewrite(ir.transform(block, fold_statement), fold_expression)
