"""A tiled wavefront runs on threads, since the tiles of one anti-diagonal are independent.

for i in range(n):              for i_wave in range(i_tiles + j_tiles - 1):
    for j in range(m):    ->        for i_outer in the tiles of that diagonal:  # on threads
        ...                             for i in the rows of tile i_outer:
                                            for j in the columns of tile i_wave - i_outer:
                                                ...
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from ast_tools.combinators import Blocks
from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.cost.work import UNKNOWN_TRIPS, WorkEstimator
from ast_tools.compiler.edits import bands
from ast_tools.compiler.edits.names import Names, split_labels
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.syntax import expression
from ast_tools.compiler.ir.types import INT64

HEIGHT, WIDTH = 128, 512  # the default size of a tile


def build_map(
    function: ir.Function, rows: ir.Loop, size_of: Callable[[ir.For], object], run: str
) -> ir.Function:
    """Tile the wavefront `rows`, as `nests.make_wavefront` returns it, and map each diagonal."""
    columns = next(loop for loop in rows.body if isinstance(loop, ir.Loop))
    names, before = Names.at(function, rows), list[ir.Statement]()

    def variable(wanted: str, value: ast.expr | None = None) -> ast.Name:
        name = syntax.name(names.new(wanted), INT64)
        if value:
            before.append(ir.assign(name, value))
        return name

    def size_tiles(loop: ir.Loop, default: str) -> tuple[ast.expr, ast.expr]:
        """Return the size of a tile along this loop, and the number of tiles."""
        size, length = size_of(loop), syntax.subtract(loop.stop, loop.start)
        if isinstance(size, Blocks):
            default = f"(n - 1) // {size.count} + 1"
        step = expression(str(size) if type(size) is int else default, n=length)
        step = step if isinstance(step, ast.Constant) else variable(f"{loop.variable}_size", step)
        count = expression("(n - 1) // s + 1", n=length, s=step)
        return step, variable(f"{loop.variable}_tiles", count)

    height, down = size_tiles(rows, str(HEIGHT))
    width, along = size_tiles(columns, f"(n - 1) // max(n // {WIDTH}, 1) + 1")  # all of one width
    wave, tile, part, parts, tiles = map(
        variable, (f"{rows.variable}_wave", f"{rows.variable}_outer", "part", "parts", "tiles")
    )
    bounds: list[ir.Statement] = []

    def restrict(loop: ir.Loop, number: ast.expr, size: ast.expr) -> ir.Loop:
        start, stop = (variable(f"{loop.variable}_{end}") for end in ("from", "to"))
        # The `max` changes nothing, but shows the analysis where the tile lies.
        offset = expression("max(a, 0)", a=syntax.times(number, size))
        bounds.append(ir.assign(start, syntax.add(loop.start, offset)))
        bounds.append(ir.from_template("t = min(a + n, b)", t=stop, a=start, n=size, b=loop.stop))
        return replace(bands.label_as_inner(loop), start=start, stop=stop, role=loop.role or "tile")

    tile_rows = restrict(rows, tile, height)
    tile_columns = restrict(columns, syntax.subtract(wave, tile), width)
    row = ir.replace_statements(rows.body, [columns], (tile_columns,))
    one_tile = (*bounds, replace(tile_rows, body=row))
    first = expression("max(wave - n + 1, 0)", wave=wave, n=along)
    last = expression("min(wave + 1, n)", wave=wave, n=down)
    effects = effects_of(function, columns.body)
    cell_cost = WorkEstimator(effects, UNKNOWN_TRIPS).count(columns.body, ()).value or UNKNOWN_TRIPS
    work = syntax.times(tiles, syntax.times(syntax.times(cell_cost, height), width))
    diagonal = replace(
        ir.range_loop(tile.id, first, last, one_tile),
        labels=split_labels(rows, "outer"),
        role="tiles",
        span=rows.span,
        line=rows.line,
        mapped=ir.Mapped(run, 1, part.id, parts.id, tiles.id, work, False, (), {}),
    )
    counts = ir.assign(tiles, syntax.subtract(last, first)), ir.assign(parts, tiles)
    waves = ir.range_loop(wave.id, 0, syntax.plus(syntax.add(down, along), -1), [*counts, diagonal])
    waves = replace(waves, labels=split_labels(rows, "wave"), role="edge")
    placed = ir.clone(ir.inherit_comments(rows, [*before, waves]))
    function = function.replace_statements([rows], placed)
    where = "on one thread" if run == "serial" else "on Numba's threads"
    text = f"split into tiles of `{rows.name}` and `{columns.name}`, a diagonal at a time {where}"
    return function.record(decisions.describe_map(rows.place, text, run))
