"""Scalarization: array statements become loops, with the original code behind their guards.

t = a * 2                   for i in range(len(a)):
out[:] = t + b      ->          t_item = a[i] * 2
                                out[i] = t_item + b[i]

The guards check that lengths agree and that arrays do not overlap. `blocks.py` walks the function,
`statements.py` converts one statement, and `expressions.py` evaluates its operands.
"""

from __future__ import annotations

import ast
from collections.abc import Collection
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.ir import decisions
from ast_tools.compiler.ir.syntax import is_array
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.normalize.arrays import scratch
from ast_tools.compiler.normalize.arrays.blocks import ArrayId, Converter
from ast_tools.compiler.normalize.arrays.renaming import rename_rebound_arrays
from ast_tools.compiler.normalize.arrays.scope import Scope
from ast_tools.compiler.normalize.arrays.site import MustMaterialize


def scalarize(
    function: ir.Function, reassociate: bool, threaded: Collection[str], outside_loops: bool
) -> ir.Function:
    """Convert the function's array code. Return `function` itself if nothing changes.

    With `reassociate`, float sums may change their order. No guard is hoisted out of a loop named
    in `threaded`. Without `outside_loops`, only statements inside loops are converted.
    """
    nodes = list(ir.nodes(function.body))
    # With `boundscheck`, a view is checked even if no element of it is read.
    if function.options.boundscheck or not any(map(is_array, nodes)):
        return function
    if any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Nonlocal) for node in nodes):
        return function
    materialize: set[ArrayId] = set()
    renamed = ir.run_stage(rename_rebound_arrays, function)
    while True:
        converter = Converter(renamed, reassociate, threaded, outside_loops, materialize)
        try:
            body = _convert_body(converter)
            break
        except MustMaterialize as wanted:
            assert wanted.array_id is not None and wanted.array_id not in materialize
            materialize.add(wanted.array_id)
    result = function
    if converter.lines:
        lines = ", ".join(map(str, sorted(converter.lines)))
        result = replace(renamed, body=body, types=_types(renamed, body))
        result = _remove_dead(result, converter.removable)
        result = result.record(
            decisions.Scalarized(function.place, f"array code runs as loops (line {lines})")
        )
    stacked = scratch.allocate_on_stack(result)
    if stacked is result:
        return result
    text = "arrays that last for one iteration are kept on the stack while they are small"
    return stacked.record(decisions.Scalarized(function.place, text))


def _convert_body(converter: Converter) -> ir.Block:
    function, body = converter.function, list[ir.Statement]()
    for piece in converter.convert_block(function.body, Scope()):
        if piece.needs or piece.is_changed and ir.loops(piece.new):
            written = tuple(function.original_nests.get(old, old) for old in piece.old)
            body += converter.add_guards(piece, written)
        else:
            body += piece.new
    return tuple(body)


def _remove_dead(function: ir.Function, removable: set[ast.AST]) -> ir.Function:
    """Remove the removable statements whose variables are dead. Their comments move down."""
    for statement in reversed(list(ir.walk_rewritable(function.body))):
        if getattr(statement, "node", None) not in removable:
            continue
        names = flow.assigned([statement])
        if names and names & flow.live_after(function, statement):
            continue
        block = ir.path_to(function.body, statement)[-1][1]
        for after in block[block.index(statement) + 1 :][:1]:
            comments = (*statement.comments, *filter(None, [statement.trailing]), *after.comments)
            kept = replace(after, comments=comments) if comments != after.comments else after
            function = function.replace_statements([statement, after], [kept])
    return function


def _types(function: ir.Function, body: ir.Block) -> dict[str, frozenset[Type]]:
    new = {name: frozenset([type_]) for name, type_ in ir.variable_types(body).items()}
    return new | dict(function.types or {})
