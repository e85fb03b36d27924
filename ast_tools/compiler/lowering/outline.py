"""Cutting a mapped loop out into a function that runs one part, and launching that function.

for i_outer in range(0, n, 64):         def scale_part(part, parts, tiles, n, x):
    ...                          ->         for tile in share(part, parts, tiles):
                                                i_outer = tile * 64
                                                ...
                                        run_may(scale_part, parts, (parts, tiles, n, x), n)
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


def defined(
    function: ir.Function,
    role: str,
    leading: Sequence[str],
    body: ir.Block,
    at: ir.Statement,
    line: int = 0,
) -> tuple[ir.Function, ast.expr, list[str]]:
    """Add a function to call from `at`. Gives its name, and what it takes after `leading`."""
    stem = function.node.name if function.node.name.isidentifier() else "anonymous"
    name = Names.anywhere(function).new(f"{stem}_{role}")
    order = {parameter: at for at, parameter in enumerate(function.parameters)}
    made = {definition.name for definition in function.definitions}
    # The compiler makes use of a constant, as of `n = 0.5` in `x ** n`, only where it sees it.
    known = constants.kill(constants.constants_at(function, at), {*leading, *made})
    fixed = (
        flow.upward_exposed(body) & known.keys() & set(function.types or ()) - flow.assigned(body)
    )
    body = (*constants.clone_definitions(known, fixed), *body)
    free = sorted(
        flow.upward_exposed(body) - {*leading} - made, key=lambda v: (order.get(v, len(order)), v)
    )
    definition = ir.Definition(name, (*leading, *free), body, line or at.line or function.span.line)
    return (
        replace(function, definitions=(*function.definitions, definition)),
        syntax.name(name, FUNCTION),
        free,
    )


def outlined(function: ir.Function, loop: ir.Loop) -> ir.Function:
    mark = loop.mapped
    assert mark is not None
    names = Names.anywhere(function)
    names.taken |= {name for partial in mark.partials for pair in partial.results for name in pair}
    results = [pair for partial in mark.partials for pair in partial.results]
    own, other = ([pair[side] for pair in results] for side in (0, 1))
    known = ir.variable_types([loop])
    kept, joined = (
        syntax.group(
            *(syntax.name(name, known.get(first)) for name, first in zip(side, own, strict=True))
        )
        for side in (own, other)
    )
    returned = syntax.type_of(kept) if results else NONE
    give = (ir.Simple(ast.Return(kept)),) if results else ()
    setup = [statement for partial in mark.partials for statement in partial.setup]
    closing = [statement for partial in mark.partials for statement in partial.closing]
    body = (*setup, _over_tiles(loop, mark, names.new("tile")), *closing, *give)
    function, part, free = defined(function, "part", [mark.part], body, loop)
    arguments: list[syntax.Piece] = [
        part,
        mark.parts,
        syntax.tuple_of(*free),
        *([mark.work] if mark.run == "may" else []),
    ]
    if results:
        left, right = names.new("left"), names.new("right")
        unpack = (
            ir.assign(kept, syntax.name(left, returned)),
            ir.assign(joined, syntax.name(right, returned)),
        )
        merge = (*unpack, *(s for partial in mark.partials for s in partial.merge), *ir.clone(give))
        function, merger, _ = defined(function, "merge", [left, right], merge, loop)
        arguments.append(merger)
    launch = syntax.call(syntax.runtime(f"threads.run_{mark.run}"), *arguments, type=returned)
    finish = [statement for partial in mark.partials for statement in partial.finish]
    needed = flow.read(finish) & {*other}
    call = ir.assign(joined, launch) if needed else ir.Simple(ast.Expr(launch))
    return function.replace_statements([loop], ir.inherit_comments(loop, [call, *finish]))


def _over_tiles(loop: ir.Loop, mark: ir.Mapped, tile: str) -> ir.Statement:
    band = [inner for inner in ir.loops([loop])[: mark.depth] if isinstance(inner, ir.Loop)]
    number: ast.expr = syntax.name(tile, INT64)
    indices: list[ir.Statement] = []
    for inner in reversed(band):
        count, position = copies.trip_count(inner), number
        if inner is not loop:
            position, number = (
                expression(f"a {sign} b", a=number, b=count) for sign in ("%", "//")
            )
        indices.insert(
            0, ir.assign(inner.target, syntax.add(inner.start, syntax.times(position, inner.step)))
        )
    check: ir.Statement = ir.Simple(
        ast.Expr(syntax.call(syntax.runtime("threads.checkpoint"), type=NONE))
    )
    if mark.tiny:
        check = ir.If(expression("tile % 256 == 0", tile=syntax.name(tile, INT64)), (check,))
    counts = (syntax.name(name, INT64) for name in (mark.part, mark.parts, mark.tiles))
    tiles = syntax.call(syntax.runtime("threads.share"), *counts, type=RANGE)
    return ir.Each(
        ir.index_target(tile), tiles, body=(check, *indices, *band[-1].body), line=loop.line
    )
