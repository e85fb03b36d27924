"""This module replicates a loop's body, which is the core of every kind of loop unrolling.

for i in range(2):      ->      total += x[0]
    total += x[i]               total += x[1]
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ast_tools import limits, markers
from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.errors import Span, UnsupportedError

FULLY_UNROLLED = ir.Unrolled(0)  # the mark that `unroll` leaves on a loop


def count_statements(block: Sequence[ir.Statement]) -> int:
    """Count the statements of a block, including those inside `try` and the like."""
    nested = (node for node in ir.nodes(block) if isinstance(node, ast.stmt))
    return sum(1 for _ in nested) + sum(not isinstance(s, ir.Simple) for s in ir.walk(block))


def check_size(
    loop: ir.For, count: int, summary: str, limit: int = limits.MAX_UNROLLED_STATEMENTS
) -> None:
    require_room(count * count_statements(loop.body), limit, summary, loop.span)


def require_room(statements: int, limit: int, summary: str, span: Span | None) -> None:
    if statements > limit:
        raise UnsupportedError(
            summary,
            span,
            f"That makes {statements:,} statements or more; the limit is {limit:,}.",
            "Unroll by a smaller factor: past 8 or 16, it seldom helps.",
        )


def copy_body(
    body: ir.Block, target: ast.expr, values: Sequence[ast.expr], names: Names, assign: bool
) -> list[ir.Block]:
    """Return a copy of the body for each value of `target`.

    The value is substituted for the target or, with `assign`, assigned to it. A `continue` ends
    only its own copy. A `break` is left for the loop around the copies.
    """
    plain = eliminate_continue(body)
    body = _wrap_in_one_trip_loop(body, names) if plain is None else plain
    rebound = _rebound_variables(body)
    bodies = []
    for at, value in enumerate(values):
        known = _match_target(target, value)
        if assign or known is None:
            unchanged = {name: node for name, node in (known or {}).items() if name not in rebound}
            copy = (ir.assign(target, value), *_substitute_in_macros(body, unchanged))
        else:
            copy = ir.substitute(body, known)
        bodies.append(ir.clone_uncommented(copy) if at else copy)
    return bodies


def repeat_body(body: ir.Block, count: int, names: Names) -> list[ir.Block]:
    return copy_body(body, syntax.tuple_of(), [syntax.tuple_of()] * count, names, assign=False)


def _match_target(target: ast.expr, value: ast.expr) -> dict[str, ast.expr] | None:
    """Return the value that each variable of a target receives, if the syntax shows it."""
    if isinstance(target, ast.Name):
        return {target.id: value}
    if not isinstance(target, ast.Tuple | ast.List) or not isinstance(value, ast.Tuple):
        return None
    parts = list(map(_match_target, target.elts, value.elts))
    if len(target.elts) != len(value.elts) or None in parts:
        return None
    return {name: node for part in parts if part for name, node in part.items()}


def _substitute_in_macros(body: ir.Block, values: Mapping[str, ast.expr]) -> ir.Block:
    """Substitute the values only where a macro needs them before the function runs."""

    def change(node: ast.AST) -> ast.AST | None:
        if isinstance(node, (*syntax.FUNCTIONS, ast.ClassDef)):
            return node
        marker = (
            syntax.is_call_to(node, markers.unroll, markers.inline) or syntax.info(node).inlined
        )
        return syntax.substitute(node, values) if marker else None

    def substitute_in_header(statement: ir.Statement) -> ir.Block:
        if isinstance(statement, ir.For) and statement.unrolled == FULLY_UNROLLED:
            fields = statement.LEAVES[1:]
            new = {field: syntax.substitute(getattr(statement, field), values) for field in fields}
            return (replace(statement, **new),)
        return (statement,)

    return ir.transform(ir.rewrite(body, change), substitute_in_header)


def _rebound_variables(body: ir.Block) -> set[str]:
    """Return the variables that the body, or a function inside it, assigns or updates."""
    shared = (node for node in ir.nodes(body) if isinstance(node, ast.Nonlocal | ast.Global))
    own = {name for s in ir.walk(body) for leaf in s.leaves for name in syntax.assigned_names(leaf)}
    return own | {name for node in shared for name in node.names}


def _needs_variables(node: ast.AST) -> bool:
    """Whether the node reads its variables later, as a closure does, or cannot take a literal."""
    if isinstance(node, ast.Compare):
        return any(isinstance(operator, ast.Is | ast.IsNot) for operator in node.ops)
    kinds = (*syntax.FUNCTIONS, ast.GeneratorExp, ast.ClassDef, ast.JoinedStr, ast.pattern)
    return isinstance(node, kinds)


def needs_assignment(loop: ir.For, target: ast.expr, live: set[str]) -> bool:
    """Whether each copy of the body must assign the index, because substitution will not do."""
    opaque = syntax.names_read(*filter(_needs_variables, ir.nodes(loop.body)))
    watched = _rebound_variables(loop.body) | live | flow.upward_exposed(loop.orelse) | opaque
    return not watched.isdisjoint(syntax.assigned_names(target))


def has_break(block: Sequence[ir.Statement]) -> bool:
    return any(isinstance(jump, ast.Break) for jump in flow.jumps(block))


def is_inlined(branch: ir.If) -> bool:
    return syntax.info(branch.test).inlined or syntax.is_call_to(branch.test, markers.inline)


def _has_continue(block: Sequence[ir.Statement]) -> bool:
    return any(isinstance(jump, ast.Continue) for jump in flow.jumps(block))


def eliminate_continue(block: ir.Block) -> ir.Block | None:
    """Replace each `continue` by branches. Return None if that would duplicate a statement."""
    for at, statement in enumerate(block):
        if not _has_continue([statement]):
            continue
        if isinstance(statement, ir.Simple) and isinstance(statement.node, ast.Continue):
            comments = (*statement.comments, statement.trailing)
            passed = replace(statement, node=ast.Pass())
            return (*block[:at], passed) if any(comments) else block[:at]
        if not isinstance(statement, ir.If):
            return None
        rest = block[at + 1 :]
        ends = [flow.always_exits(arm) for arm in statement.blocks]
        if rest and not any(ends):
            return None
        body, orelse = (
            eliminate_continue(arm if end else arm + rest)
            for arm, end in zip(statement.blocks, ends, strict=True)
        )
        if body is None or orelse is None:
            return None
        if not body and orelse and not is_inlined(statement):
            statement, body, orelse = (
                replace(statement, test=syntax.negate(statement.test)),
                orelse,
                (),
            )
        return (*block[:at], replace(statement, body=body, orelse=orelse))
    return block


def _wrap_in_one_trip_loop(body: ir.Block, names: Names) -> ir.Block:
    """Wrap the body in a loop of one iteration, which a `continue` ends. Pass a `break` on."""
    once = ir.range_loop(names.new("once"), 0, 1, body)
    if not has_break(body):
        return (once,)
    flag = names.new("stopped")
    return (
        ir.assign(flag, syntax.literal(True)),
        replace(once, orelse=(ir.assign(flag, syntax.literal(False)),)),
        ir.If(syntax.name(flag), (ir.Simple(ast.Break()),)),
    )


def join_copies(loop: ir.For, bodies: Sequence[ir.Block], names: Names) -> ir.Block:
    """Return the statements that replace a fully unrolled loop, given the copies of its body."""
    flat = tuple(statement for body in bodies for statement in body)
    if not has_break(flat):
        return flat + loop.orelse
    return (replace(ir.range_loop(names.new("once"), 0, 1, flat), orelse=loop.orelse),)


def constant_trips(loop: ir.Loop) -> int | None:
    """Return the trip count if it is a constant, as that of `range(i, i + 8)` is."""
    length = (evaluate(loop.stop) - evaluate(loop.start)).value
    return None if length is None or not loop.stride else max(-(-length // loop.stride), 0)


def batch_end(loop: ir.Loop, factor: int) -> ast.expr:
    """Return the index at which the whole batches of `factor` iterations end."""
    if (trips := constant_trips(loop)) is not None and loop.stride:
        return syntax.plus(loop.start, trips // factor * factor * loop.stride)
    batches = syntax.expression("trips // factor", trips=trip_count(loop), factor=factor)
    return syntax.add(loop.start, syntax.times(batches, syntax.times(factor, loop.step)))


def trip_count(loop: ir.Loop) -> ast.expr:
    if loop.stride != 1:
        return syntax.expression("len(range(a, b, c))", a=loop.start, b=loop.stop, c=loop.step)
    length = syntax.subtract(loop.stop, loop.start)
    if (constant := syntax.integer_of(length)) is not None:
        return syntax.literal(max(constant, 0))
    return length if is_nonnegative(length) else syntax.expression("max(n, 0)", n=length)


def is_nonnegative(node: ast.expr) -> bool:
    """Whether the value is a length, or is otherwise known not to be negative."""
    shape = isinstance(node, ast.Subscript) and flow.is_shape(node.value)
    return shape or syntax.is_call_to(node, len) or syntax.info(node).nonnegative


def split_remainder(
    loop: ir.Loop, factor: int, names: Names
) -> tuple[ir.Block, ir.Loop, ir.Loop | None]:
    """Return setup statements, a loop over whole batches, and the remainder loop if any can run."""
    before: list[ir.Statement] = []

    def hoist(role: str, value: ast.expr) -> ast.expr:
        before.append(ir.assign(variable := names.new(f"{loop.variable}_{role}"), value))
        return syntax.name(variable, syntax.INT64)

    trips = constant_trips(loop)
    if trips is None and syntax.is_call_to(loop.stop, min) and not syntax.info(loop.stop).source:
        loop = replace(loop, stop=hoist("stop", loop.stop))  # This is the end of a tile.
    end = hoist("split", batch_end(loop, factor)) if trips is None else batch_end(loop, factor)
    bare = replace(loop, unrolled=None, vectorized=None, comments=())
    batches = replace(bare, stop=end, step=syntax.times(factor, loop.step), orelse=())
    if trips is not None and trips % factor == 0:
        return tuple(before), batches, None
    return (
        tuple(before),
        batches,
        replace(bare, start=end, body=ir.clone_uncommented(loop.body), trailing=""),
    )
