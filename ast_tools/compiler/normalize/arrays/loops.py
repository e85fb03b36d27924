"""The pass: a function's array code as loops, with the code as written behind their guards."""

from __future__ import annotations

import ast
from collections.abc import Collection
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.ir import decisions
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.normalize.arrays import scratch
from ast_tools.compiler.normalize.arrays.blocks import Converter, Place
from ast_tools.compiler.normalize.arrays.scope import Scope
from ast_tools.compiler.normalize.arrays.site import Wanted
from ast_tools.compiler.normalize.arrays.values import is_array


def in_loops(
    function: ir.Function, regroups: bool, threaded: Collection[str], outside_loops: bool
) -> ir.Function:
    """`regroups`: float sums may change their order. No guard leaves a loop named in `threaded`."""
    nodes = list(ir.nodes(function.body))
    # With `boundscheck`, a view is checked even if no element of it is read.
    if function.options.boundscheck or not any(map(is_array, nodes)):
        return function
    if any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Nonlocal) for node in nodes):
        return function
    made: set[Place] = set()
    while True:
        converter = Converter(function, regroups, threaded, outside_loops, made)
        try:
            body = _body(converter)
            break
        except Wanted as wanted:
            assert wanted.place is not None and wanted.place not in made
            made.add(wanted.place)
    result = function
    if converter.lines:
        lines = ", ".join(map(str, sorted(converter.lines)))
        result = replace(function, body=body, types=_types(function, body))
        result = _without_idle(result, converter.idle)
        result = result.record(
            decisions.Scalarized(function.place, f"array code runs as loops (line {lines})")
        )
    stacked = scratch.on_the_stack(result)
    if stacked is result:
        return result
    text = "arrays that last for one iteration are kept on the stack while they are small"
    return stacked.record(decisions.Scalarized(function.place, text))


def _body(converter: Converter) -> ir.Block:
    function, body = converter.function, list[ir.Statement]()
    for piece in converter.block(function.body, Scope()):
        if piece.needs or piece.is_changed and ir.loops(piece.new):
            written = tuple(function.original_nests.get(old, old) for old in piece.old)
            body += converter.guarded(piece, written)
        else:
            body += piece.new
    return tuple(body)


def _without_idle(function: ir.Function, idle: set[ast.AST]) -> ir.Function:
    """Less those of these statements that nothing reads. Their comments go to the next."""
    for statement in reversed(list(ir.rewritable(function.body))):
        if getattr(statement, "node", None) not in idle:
            continue
        names = flow.assigned([statement])
        if names and names & flow.live_after(function, statement):
            continue
        block = ir.route(function.body, statement)[-1][1]
        for after in block[block.index(statement) + 1 :][:1]:
            comments = (*statement.comments, *filter(None, [statement.trailing]), *after.comments)
            kept = replace(after, comments=comments) if comments != after.comments else after
            function = function.replacing([statement, after], [kept])
    return function


def _types(function: ir.Function, body: ir.Block) -> dict[str, frozenset[Type]]:
    new = {name: frozenset([type_]) for name, type_ in ir.variable_types(body).items()}
    return new | dict(function.types or {})
