"""This module reduces a body to what bit-slicing handles: branches, assignments and `break`."""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.edits import copies
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import INT64
from ast_tools.compiler.lowering.bits.values import Unfit, is_integral, is_one_bit
from ast_tools.compiler.lowering.masks import expand_update


def simplify_body(body: ir.Block) -> ir.Block:
    """Return the body without `continue`, and with a bare `break` for each arm that exits."""
    plain = copies.eliminate_continue(body)
    if plain is None:
        raise Unfit("its `continue` cannot be written as a branch")
    return tuple(map(_simplify_statement, plain))


def _simplify_statement(statement: ir.Statement) -> ir.Statement:
    leave = (ir.Simple(ast.Break()),)
    if isinstance(statement, ir.Simple) and isinstance(statement.node, ast.Assert):
        return ir.If(syntax.negate(statement.node.test), leave, line=statement.line)
    if not isinstance(statement, ir.If):
        return statement
    body, orelse = (
        leave if flow.always_exits(arm) else tuple(map(_simplify_statement, arm))
        for arm in statement.blocks
    )
    arms = [assignments(arm[0]) if len(arm) == 1 else [] for arm in (body, orelse)]
    if len(arms[0]) == len(arms[1]) == 1:
        # Merge the arms into `a = x if test else y`. A store with no mask need not be atomic.
        (target, first), (other, second) = arms[0][0], arms[1][0]
        type_ = type_of(first) if type_of(first) == type_of(second) else None
        if not type_ and is_one_bit(target) and is_integral(first) and is_integral(second):
            type_ = INT64
        updates = any(isinstance(node, ast.AugAssign) for node in ir.nodes(body + orelse))
        own = isinstance(target, ast.Name) and target.id in syntax.names_read(first, second)
        if type_ and syntax.is_same(target, other) and not (updates or own):
            value = syntax.copy_with(ast.IfExp(statement.test, first, second), type=type_)
            return replace(ir.assign(target, value), line=statement.line)
    return replace(statement, body=body, orelse=orelse)


def assignments(statement: ir.Statement) -> list[tuple[ast.expr, ast.expr]]:
    """Return each target with its value, or nothing if the statement is no plain assignment."""
    node = statement.node if isinstance(statement, ir.Simple) else None
    if isinstance(node, ast.AugAssign):
        return [(node.target, expand_update(node))]
    if not isinstance(node, ast.Assign) or len(node.targets) > 1:
        return []
    target = node.targets[0]
    if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
        simple = not any(isinstance(part, ast.Starred) for part in ast.walk(node))
        return list(zip(target.elts, node.value.elts, strict=True)) if simple else []
    return [(target, node.value)]


def count_exits(body: ir.Block) -> int:
    return len(list(flow.jumps(body)))


def find_flags(loop: ir.Loop) -> set[str]:
    """Return the variables that the body never reads, and only ever sets to one fixed value."""
    changed, values = flow.assigned([loop]), dict[str, list[ast.expr]]()
    for statement in ir.walk(loop.body):
        for target, value in assignments(statement):
            values.setdefault(syntax.key(target), []).append(value)
    return {
        name
        for name in flow.assigned(loop.body) - flow.read(loop.body)
        if len({syntax.key(value) for value in values.get(name, ())}) == 1
        and flow.is_invariant(values[name][0], changed)
    }
