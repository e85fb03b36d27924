"""Constant propagation: each read of a local constant keeps its name, and is given the value.

r = 2
for k in range(-r, r + 1):      # has five iterations, for every analysis
"""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Any

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import constants
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import INT64


def propagate_constants(function: ir.Function) -> ir.Function:
    # A variable that `locals=` declares may not hold the value that is assigned to it.
    shared = constants.nonlocal_names(function) | (function.declared - function.converted)

    def visit(statements: ir.Block, known: constants.Constants) -> ir.Block:
        result = []
        for old in statements:
            inner = constants.constants_inside(old, known)
            # Only the header of a `while` is evaluated again, after the body.
            new = _annotate_reads(old, inner if isinstance(old, ir.While) else known)
            new = ir.map_blocks(new, lambda body, inner=inner: visit(body, inner))  # type: ignore[misc]
            known = constants.kill(constants.constants_after(new, known), shared)
            result.append(new)
        return tuple(result)

    return replace(function, body=visit(function.body, {}))


def _annotate_reads(statement: ir.Statement, known: constants.Constants) -> ir.Statement:
    wanted = syntax.names_read(*statement.leaves) & known.keys()
    values = {name: _assigned_value(name, known[name]) for name in wanted}
    if not values or any(
        isinstance(n, ast.NamedExpr) for x in statement.leaves for n in syntax.walk(x)
    ):
        return statement

    def mark(node: ast.AST) -> ast.AST | None:
        if isinstance(node, syntax.COMPREHENSIONS + syntax.FUNCTIONS) or "body" in node._fields:
            return None if isinstance(node, ast.IfExp) else node
        if isinstance(node, ast.Name) and syntax.is_local(node) and isinstance(node.ctx, ast.Load):
            return syntax.copy_with(node, constant=values[node.id]) if node.id in values else None
        return None

    return ir.map_own_leaves(statement, lambda leaf: syntax.rewrite(leaf, mark))


def _assigned_value(name: str, assignment: ir.Simple) -> Any:
    node = assignment.node
    assert isinstance(node, ast.Assign)
    pairs = (pair for target in node.targets for pair in syntax.pair_targets(target, node.value))
    *_, value = (value for target, value in pairs if syntax.key(target) == name)
    if syntax.type_of(value) == INT64 and (number := integers.evaluate(value).value) is not None:
        return number
    found = syntax.value_of(value)
    return found if type(found) in (bool, float, tuple) else syntax.UNBOUND
