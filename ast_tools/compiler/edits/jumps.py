"""This module replaces `continue`, `break` and `return` by branches, with flags where it must.

if a:                           skipped = False
    if b:                       if a:
        continue        ->          if b:
    x = 1                               skipped = True
y = 2                               else:
                                        x = 1
                                if not skipped:
                                    y = 2
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.edits import copies
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL


def remove_continues(block: ir.Block, names: Names) -> ir.Block:
    """Return a loop's body without `continue`, and with no statement repeated."""
    at = next((at for at, s in enumerate(block) if _jumps([s], ast.Continue)), None)
    if at is None:
        return block
    statement, rest = block[at], block[at + 1 :]
    if isinstance(statement, ir.Simple):
        return block[:at]
    ends = [flow.always_exits(arm) for arm in statement.blocks]
    # The arms keep their order, since vector code runs one after the other.
    if isinstance(statement, ir.If) and (ends[0] or ends[1] and not statement.orelse[1:]):
        body, orelse = (
            remove_continues(arm if end else arm + rest, names)
            for arm, end in zip(statement.blocks, ends, strict=True)
        )
        if not body and orelse:
            statement, body, orelse = (
                replace(statement, test=syntax.negate(statement.test)),
                orelse,
                (),
            )
        return (*block[:at], replace(statement, body=body, orelse=orelse))
    before: ir.Block = ()
    if rest:
        flag = syntax.name(names.new("skipped"), BOOL)
        before = (ir.assign(flag, syntax.literal(False)),)
        (statement,) = _flag_jumps((statement,), ast.Continue, flag, True)
        rest = (ir.If(syntax.negate(flag), remove_continues(rest, names)),)
    plain = ir.map_blocks(statement, lambda arm: remove_continues(arm, names))
    return (*block[:at], *before, plain, *rest)


def remove_breaks(block: ir.Block, going: ast.expr | None, names: Names) -> ir.Block:
    """Return a loop's body without jumps. In place of a `break`, it clears the flag `going`."""
    return remove_continues(_flag_jumps(block, ast.Break, going, False) if going else block, names)


def remove_returns(body: ir.Block, result: ast.Name, names: Names) -> ir.Block:
    """Return a function's body with each `return` replaced by an assignment to `result`.

    Its loops must have no `else`.
    """
    flag = syntax.name(names.new("returned"), BOOL)

    def convert(block: ir.Block, leave: Callable[[], ast.stmt]) -> ir.Block:
        new: list[ir.Statement] = []
        for statement in block:
            if isinstance(statement, ir.Simple) and isinstance(statement.node, ast.Return):
                value = statement.node.value
                steps = [ir.assign(result, value)] if value else []
                steps += [ir.assign(flag, syntax.literal(True))] if leave is ast.Break else []
                new += ir.inherit_comments(statement, [*steps, ir.Simple(leave())])
            elif isinstance(statement, ir.For | ir.While) and _jumps([statement], ast.Return):
                new.append(replace(statement, body=convert(statement.body, ast.Break)))
                new.append(ir.If(flag, (ir.Simple(leave()),)))
            else:
                new.append(ir.map_blocks(statement, lambda inner: convert(inner, leave)))
        return tuple(new)

    plain = remove_continues(convert(body, ast.Continue), names)
    uses_flag = flag.id in flow.read(plain)
    return (ir.assign(flag, syntax.literal(False)), *plain) if uses_flag else plain


def remove_loop_else(block: ir.Block, names: Names) -> ir.Block:
    """Move the `else` of each loop below that loop, under a flag if the loop can break."""

    def convert(loop: ir.Statement) -> ir.Block:
        if not isinstance(loop, ir.For | ir.While) or not loop.orelse:
            return (loop,)
        if not copies.has_break(loop.body):
            return (replace(loop, orelse=()), *loop.orelse)
        flag = syntax.name(names.new("finished"), BOOL)
        body = _flag_jumps(loop.body, ast.Break, flag, False, ast.Break)
        start = ir.assign(flag, syntax.literal(True))
        return start, replace(loop, body=body, orelse=()), ir.If(flag, loop.orelse)

    return ir.transform(block, convert)


def _jumps(block: list[ir.Statement], kind: type) -> bool:
    return any(isinstance(jump, kind) for jump in flow.jumps(block))


def _flag_jumps(
    block: ir.Block, kind: type, flag: ast.expr, value: bool, new: type = ast.Continue
) -> ir.Block:
    """Replace each of the loop's own jumps of one kind by `flag = value` and a `new` jump."""
    result: list[ir.Statement] = []
    for old in block:
        if isinstance(old, ir.Simple) and isinstance(old.node, kind):
            result += [ir.assign(flag, syntax.literal(value)), ir.Simple(new())]
        elif isinstance(old, ir.For | ir.While):
            result.append(old)
        else:
            result.append(ir.map_blocks(old, lambda arm: _flag_jumps(arm, kind, flag, value, new)))
    return tuple(result)
