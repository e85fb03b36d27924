"""Outlining moves a mapped loop into a function that runs one part, and launches that function.

for i_outer in range(0, n, 64):         def scale_part(part, n, x, parts, tiles):
    ...                          ->         for tile in share(part, parts, tiles):
                                                i_outer = tile * 64
                                                ...
                                        run_may(scale_part, parts, (n, x, parts, tiles), n)
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import constants, flow
from ast_tools.compiler.edits import copies
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression
from ast_tools.compiler.ir.types import FUNCTION, INT64, NONE, RANGE


def outline_block(
    function: ir.Function,
    role: str,
    leading: Sequence[str],
    body: ir.Block,
    at: ir.Statement,
    line: int = 0,
) -> tuple[ir.Function, ast.expr, list[str]]:
    """Outline `body` as a new function, to be called from the statement `at`.

    Return the updated `function`, the new one's name, and the free variables that follow `leading`
    among its parameters. `role` ends the name, as in `scale_part`.
    """
    stem = function.node.name if function.node.name.isidentifier() else "anonymous"
    name = Names.anywhere(function).new(f"{stem}_{role}")
    order = {parameter: at for at, parameter in enumerate(function.parameters)}
    callees = {definition.name for definition in function.definitions}
    # Constants are copied in, since LLVM cannot exploit `n = 0.5` in `x ** n` through a parameter.
    known = constants.kill(constants.constants_at(function, at), {*leading, *callees})
    fixed = (
        flow.upward_exposed(body) & known.keys() & set(function.types or ()) - flow.assigned(body)
    )
    body = (*constants.clone_definitions(known, fixed), *body)
    free = sorted(
        flow.upward_exposed(body) - {*leading} - callees,
        key=lambda v: (order.get(v, len(order)), v),
    )
    definition = ir.Definition(name, (*leading, *free), body, line or at.line or function.span.line)
    function = replace(function, definitions=(*function.definitions, definition))
    return function, syntax.name(name, FUNCTION), free


def outline_map(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """Replace a mapped loop by a launch of its outlined part, and of a merge if it has results."""
    mark = loop.mapped
    assert mark is not None
    names = Names.anywhere(function)
    results = [pair for partial in mark.partials for pair in partial.results]
    own, other = ([pair[side] for pair in results] for side in (0, 1))
    names.taken |= {*own, *other}
    types = ir.variable_types([loop])
    own_results, other_results = (
        syntax.group(*map(syntax.name, side, map(types.get, own))) for side in (own, other)
    )
    returned = syntax.type_of(own_results) if results else NONE
    returns = (ir.Simple(ast.Return(own_results)),) if results else ()
    setup = [statement for partial in mark.partials for statement in partial.setup]
    closing = [statement for partial in mark.partials for statement in partial.closing]
    body = (*setup, _build_tile_loop(loop, mark, names.new("tile")), *closing, *returns)
    function, part, free = outline_block(function, "part", [mark.part], body, loop)
    arguments: list[syntax.Piece] = [part, mark.parts, syntax.tuple_of(*free)]
    if mark.run == "may":
        arguments.append(mark.work)
    if results:
        left, right = names.new("left"), names.new("right")
        unpack = (
            ir.assign(own_results, syntax.name(left, returned)),
            ir.assign(other_results, syntax.name(right, returned)),
        )
        merge: ir.Block = (*unpack, *(s for partial in mark.partials for s in partial.merge))
        merge += ir.clone(returns)
        function, merger, _ = outline_block(function, "merge", [left, right], merge, loop)
        arguments.append(merger)
    launch = syntax.call(syntax.runtime(f"threads.run_{mark.run}"), *arguments, type=returned)
    finish = [statement for partial in mark.partials for statement in partial.finish]
    needed = flow.read(finish) & {*other}
    call = ir.assign(other_results, launch) if needed else ir.Simple(ast.Expr(launch))
    return function.replace_statements([loop], ir.inherit_comments(loop, [call, *finish]))


def _build_tile_loop(loop: ir.Loop, mark: ir.Mapped, tile: str) -> ir.Statement:
    """Build the loop over one part's tiles, which recovers each index from the tile's number."""
    band = [inner for inner in ir.loops([loop])[: mark.depth] if isinstance(inner, ir.Loop)]
    number: ast.expr = syntax.name(tile, INT64)
    indices: list[ir.Statement] = []
    for inner in reversed(band):
        count, position = copies.trip_count(inner), number
        if inner is not loop:
            position = expression("a % b", a=number, b=count)
            number = expression("a // b", a=number, b=count)
        index = syntax.add(inner.start, syntax.times(position, inner.step))
        indices.insert(0, ir.assign(inner.target, index))
    checkpoint = syntax.call(syntax.runtime("threads.checkpoint"), type=NONE)
    check: ir.Statement = ir.Simple(ast.Expr(checkpoint))
    if mark.has_tiny_tiles:
        check = ir.If(expression("tile % 256 == 0", tile=syntax.name(tile, INT64)), (check,))
    counts = (syntax.name(name, INT64) for name in (mark.part, mark.parts, mark.tiles))
    tiles = syntax.call(syntax.runtime("threads.share"), *counts, type=RANGE)
    body = (check, *indices, *band[-1].body)
    return ir.ForEach(ir.index_target(tile), tiles, body=body, line=loop.line)
