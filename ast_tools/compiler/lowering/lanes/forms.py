"""Loops that can run in lanes once they have another form: searches, and some recurrences."""

from __future__ import annotations

import ast
from contextlib import suppress
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.edits import forwarding, guarding, pivots, searches
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.lowering.lanes import lane_loops, prefixes
from ast_tools.compiler.lowering.wavefronts import nests
from ast_tools.errors import DependenceError, TransformError, UnsupportedError


def checked(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """As `lane_loops.checked`. One loop has lanes afterwards, as before."""
    mark, summary = loop.vectorized, lane_loops.summary_of(loop)
    assert mark is not None
    if mark.origin or mark.copying or lane_loops.is_jammed(function, loop) or loop.unrolled:
        return lane_loops.checked(function, loop)
    if searches.exits(loop):
        return _checked_search(function, loop, summary)
    if loop.role == "wave":
        return _checked_wave(function, loop, summary)
    try:
        return lane_loops.checked(function, loop)
    except DependenceError:
        with suppress(TransformError):
            if scan := forwarding.forwarded(function, loop):
                found = prefixes.found_in(*scan[:2])
                if found and {*scan[2].values()} <= {x.name for x in found[1]}:
                    return lane_loops.checked(*scan[:2])
        with suppress(TransformError):
            if side := pivots.split(function, loop, summary):
                return lane_loops.checked(*side)
        with suppress(TransformError):
            if wave := nests.in_waves(function, loop, summary):
                return _lagging(*wave)
        raise


def _checked_search(function: ir.Function, old: ir.Loop, summary: str) -> ir.Function:
    """Whole vectors run until a lane of one would leave. The user's loop takes over from there."""
    search = searches.taken_apart(function, old, summary, "rest")
    loop, rest = search.loop, search.found
    if any(isinstance(jump, ast.Continue) for jump in flow.jumps(search.probe)):
        cause = "Its `continue` is nested too deeply."
        raise UnsupportedError(summary, loop.span, cause, "Use `if`.")
    assert loop.vectorized is not None
    count = lane_loops.lanes_of(function, old)
    mark = replace(loop.vectorized, lanes=count, resume=rest.id)
    end = syntax.name(search.names.new(f"{loop.variable}_split"), syntax.INT64)
    early = "min" if (loop.stride or 1) > 0 else "max"
    stop = syntax.expression(f"{early}(a, b)", a=end, b=loop.stop)
    whole = replace(loop, stop=stop, body=search.probe + search.work, orelse=(), vectorized=mark)
    new = [
        ir.assign(end, search.before_last(count)),
        ir.assign(rest, end),
        whole,
        *search.rest(rest),
    ]
    placed = ir.clone(ir.in_place_of(loop, new))
    assert isinstance(placed[2], ir.Loop)
    return lane_loops.checked(search.function.replacing([loop], placed), placed[2])


def _checked_wave(function: ir.Function, rows: ir.Loop, summary: str) -> ir.Function:
    """`tile_map` made the wave, and other steps may have changed it since."""
    inner = [statement for statement in rows.body if statement.blocks]
    cells = inner[0] if len(inner) == 1 else None
    if (
        not isinstance(cells, ir.Loop)
        or cells.stride != 1
        or cells.vectorized
        or cells.role != "tile"
    ):
        return lane_loops.checked(function, rows)
    if rows.variable in syntax.variables(*cells.bounds) or rows.stride != 1:
        return lane_loops.checked(function, rows)
    nest, late = Nest(function, [rows]), rows.body[rows.body.index(cells) + 1 :]
    guards = nest.require(nests.overlapping(nest, rows, cells, late), summary, "", atomic=False)
    return _lagging(guarding.guarded(function, [rows], guards), rows)


def _lagging(function: ir.Function, rows: ir.Loop) -> ir.Function:
    assert rows.vectorized is not None
    mark = replace(rows.vectorized, lagging=True, scalar_tail=True)
    return function.replacing([rows], [replace(rows, vectorized=mark)])
