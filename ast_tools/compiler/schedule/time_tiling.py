"""This pattern does time skewing of a sweep whose rows depend on each other, as in Gauss-Seidel.

The sweep is skewed by the stencil's radius, and tiled in time and rows, so that a band of rows is
updated again while it is in cache. Tiles on one diagonal are independent, so they run on threads as
a wavefront. Sweeps with independent rows never get here, since `time_tile` has taken them.
"""

from __future__ import annotations

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.dependences.stages import StageError, StatementGraph
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule, outer
from ast_tools.compiler.transforms.reorder import Reorder
from ast_tools.compiler.transforms.skew import Skew
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.tile_map import TileMap

_STEPS_IN_A_TILE, _MAX_RADIUS = 2, 4


def skew_time_loop(schedule: PartialSchedule, time: ir.Loop) -> PartialSchedule:
    sweep, *others = time.body
    if others or not isinstance(sweep, ir.Loop) or not ir.loops(sweep.body) or time.stride != 1:
        return schedule
    if flow.loop_carried(time) or time.variable in flow.read(time.body):
        return schedule
    try:
        graph = StatementGraph(schedule.function, time.body, "", {})
    except StageError:
        return schedule
    offsets = [end.value for x in graph.stages[0].footprints for end in (x.low, x.high)]
    radius = max((abs(offset) for offset in offsets if offset), default=0)
    if None in offsets or not 0 < radius <= _MAX_RADIUS:
        return schedule
    steps, rows = schedule.name(time), schedule.name(sweep)
    height = 8 if any(ir.loops(inner.body) for inner in ir.loops(sweep.body)) else 32
    return schedule.attempt(
        time,
        Skew(rows, steps, radius),
        Tile(((steps, _STEPS_IN_A_TILE), (rows, height))),
        Skew(outer(rows), outer(steps), height),
        Reorder((outer(rows), outer(steps))),
        TileMap(((outer(steps), 1),), exact=True),
    )[0]
