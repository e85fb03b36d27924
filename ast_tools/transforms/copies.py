"""Writing out a loop's body several times. Every kind of unrolling goes through here."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from ast_tools import ir, limits, syntax
from ast_tools.analysis import flow
from ast_tools.errors import UnsupportedError
from ast_tools.transforms.names import Names


def check_size(loop: ir.For, count: int, summary: str) -> None:
    size = count * sum(1 for _ in ir.walk(loop.body))
    if size > limits.MAX_UNROLLED_STATEMENTS:
        raise UnsupportedError(
            summary,
            loop.span,
            f"That makes {size:,} statements or more; the limit is {limits.MAX_UNROLLED_STATEMENTS:,}.",
            "Unroll by a smaller factor: past 8 or 16, it seldom helps.",
        )


def copies(
    body: ir.Block, target: ast.expr, values: Sequence[ast.expr], names: Names, assign: bool
) -> list[ir.Block]:
    """The body for each value of `target`, which is put in its place unless `assign` is set.

    A `continue` ends only its own copy. A `break` is left for the loop round the copies.
    """
    plain = without_continue(body)
    body = _in_one_trip_loop(body, names) if plain is None else plain
    made = []
    for at, value in enumerate(values):
        if assign or not isinstance(target, ast.Name):
            copy = (ir.assign(target, value), *ir.substitute(body, {}))
        else:
            copy = ir.substitute(body, {target.id: value})
        made.append(ir.without_comments(copy) if at else copy)
    return made


def needs_assignment(loop: ir.For, target: ast.expr, live: set[str]) -> bool:
    """Must the index be a real variable in each copy?"""
    variables = set(syntax.binds(target))
    opaque = [
        node for node in ir.nodes(loop.body) if isinstance(node, ast.ClassDef | ast.JoinedStr)
    ]
    watched = (
        flow.assigned(loop.body) | live | flow.exposed(loop.orelse) | syntax.variables(*opaque)
    )
    return bool(variables & watched)


def _continues(block: Sequence[ir.Statement]) -> bool:
    return any(isinstance(jump, ast.Continue) for jump in flow.jumps(block))


def without_continue(block: ir.Block) -> ir.Block | None:
    """The same body with branches in place of `continue`, if that repeats no statement."""
    for at, statement in enumerate(block):
        if not _continues([statement]):
            continue
        if isinstance(statement, ir.Simple) and isinstance(statement.node, ast.Continue):
            return block[:at]
        if not isinstance(statement, ir.If):
            return None
        rest = block[at + 1 :]
        ends = [flow.leaves_early(arm) for arm in statement.blocks]
        if rest and not any(ends):
            return None
        body, orelse = (
            without_continue(arm if end else arm + rest)
            for arm, end in zip(statement.blocks, ends, strict=True)
        )
        if body is None or orelse is None:
            return None
        if not body and orelse:
            statement, body, orelse = (
                replace(statement, test=syntax.negation(statement.test)),
                orelse,
                (),
            )
        return (*block[:at], replace(statement, body=body, orelse=orelse))
    return block


def _in_one_trip_loop(body: ir.Block, names: Names) -> ir.Block:
    once = ir.counting(names.new("once"), 0, 1, body)
    if not any(isinstance(jump, ast.Break) for jump in flow.jumps(body)):
        return (once,)
    flag = names.new("stopped")
    return (
        ir.assign(flag, syntax.literal(True)),
        replace(once, orelse=(ir.assign(flag, syntax.literal(False)),)),
        ir.If(syntax.name(flag), (ir.Simple(ast.Break()),)),
    )


def whole(loop: ir.For, bodies: Sequence[ir.Block], names: Names) -> ir.Block:
    """These copies in place of the whole loop."""
    flat = tuple(statement for body in bodies for statement in body)
    if not any(isinstance(jump, ast.Break) for jump in flow.jumps(flat)):
        return flat + loop.orelse
    return (replace(ir.counting(names.new("once"), 0, 1, flat), orelse=loop.orelse),)


def batch_end(loop: ir.Loop, factor: int) -> ast.expr:
    """The index at which whole batches of `factor` iterations end."""
    start, stop = syntax.integer_of(loop.start), syntax.integer_of(loop.stop)
    if start is not None and stop is not None and loop.stride:
        trips = max(-((start - stop) // loop.stride), 0)
        return syntax.literal(start + trips // factor * factor * loop.stride)
    batches = syntax.expression("trips // factor", trips=trip_count(loop), factor=factor)
    return syntax.add(loop.start, syntax.times(batches, syntax.times(factor, loop.step)))


def trip_count(loop: ir.Loop) -> ast.expr:
    if loop.stride != 1:
        return syntax.expression("len(range(a, b, c))", a=loop.start, b=loop.stop, c=loop.step)
    length = syntax.subtract(loop.stop, loop.start)
    if (constant := syntax.integer_of(length)) is not None:
        return syntax.literal(max(constant, 0))
    shape = isinstance(length, ast.Subscript) and getattr(length.value, "attr", "") == "shape"
    return (
        length if shape or syntax.calls(length, len) else syntax.expression("max(n, 0)", n=length)
    )


def split(loop: ir.Loop, factor: int, names: Names) -> tuple[ir.Block, ir.Loop, ir.Loop | None]:
    """What must come first, a loop over whole batches, and the remainder if there can be one."""
    end = batch_end(loop, factor)
    before: ir.Block = ()
    if (constant := syntax.integer_of(end)) is None:
        variable = names.new(f"{loop.variable}_split")
        before, end = (ir.assign(variable, end),), syntax.name(variable, syntax.INT64)
    bare = replace(loop, unrolled=None, vectorized=None, comments=())
    batches = replace(bare, stop=end, step=syntax.times(factor, loop.step), orelse=())
    stop = syntax.integer_of(loop.stop)
    if constant is not None and stop is not None and (stop - constant) * (loop.stride or 1) <= 0:
        return before, batches, None
    return (
        before,
        batches,
        replace(bare, start=end, body=ir.without_comments(loop.body), trailing=""),
    )
