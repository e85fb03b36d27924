"""Reading a loop's body as branches, assignments and ways out, which is what words can do."""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.edits import copies
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import INT64
from ast_tools.compiler.lowering.words.values import Unfit, is_one_bit, is_whole


def simplified(body: ir.Block) -> ir.Block:
    """What the iterations that stay in the loop do. Each way out becomes a bare `break`."""
    plain = copies.eliminate_continue(body)
    if plain is None:
        raise Unfit("its `continue` cannot be written as a branch")
    return tuple(map(_simplified, plain))


def _simplified(statement: ir.Statement) -> ir.Statement:
    leave = (ir.Simple(ast.Break()),)
    if isinstance(statement, ir.Simple) and isinstance(statement.node, ast.Assert):
        return ir.If(syntax.negation(statement.node.test), leave, line=statement.line)
    if not isinstance(statement, ir.If):
        return statement
    body, orelse = (
        leave if flow.always_exits(arm) else tuple(map(_simplified, arm))
        for arm in statement.blocks
    )
    arms = [assignments(arm[0]) if len(arm) == 1 else [] for arm in (body, orelse)]
    if len(arms[0]) == len(arms[1]) == 1:
        # A store that every iteration makes needs no mask, and so nothing atomic.
        (target, first), (other, second) = arms[0][0], arms[1][0]
        type_ = type_of(first) if type_of(first) == type_of(second) else None
        if not type_ and is_one_bit(target) and is_whole(first) and is_whole(second):
            type_ = INT64
        updates = any(isinstance(node, ast.AugAssign) for node in ir.nodes(body + orelse))
        own = isinstance(target, ast.Name) and target.id in syntax.names_read(first, second)
        if type_ and syntax.same(target, other) and not (updates or own):
            value = syntax.noted(ast.IfExp(statement.test, first, second), type=type_)
            return replace(ir.assign(target, value), line=statement.line)
    return replace(statement, body=body, orelse=orelse)


def assignments(statement: ir.Statement) -> list[tuple[ast.expr, ast.expr]]:
    """Each target with its value, if the statement is an assignment."""
    node = statement.node if isinstance(statement, ir.Simple) else None
    if isinstance(node, ast.AugAssign):
        value = ast.BinOp(syntax.loaded(node.target), node.op, node.value)
        return [(node.target, syntax.noted(value, type=type_of(node)))]
    if not isinstance(node, ast.Assign) or len(node.targets) > 1:
        return []
    target = node.targets[0]
    if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
        simple = not any(isinstance(part, ast.Starred) for part in ast.walk(node))
        return list(zip(target.elts, node.value.elts, strict=True)) if simple else []
    return [(target, node.value)]


def exits(body: ir.Block) -> int:
    return len(list(flow.jumps(body)))


def flags(loop: ir.Loop) -> set[str]:
    """The variables that the body never reads, and only ever sets to one fixed value."""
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
