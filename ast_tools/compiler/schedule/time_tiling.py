"""This pattern does time tiling (time skewing) of an iterated stencil.

It matches a time loop around one to four sweeps, each a nest over the rows of the same arrays. The
sweeps are fused, skewed by the stencil's radius, and tiled in time and rows, so that a band of rows
is updated again while it is in cache. Tiles on one diagonal are independent, so they run on threads
as a wavefront. A loop that swaps its buffers is first unrolled by `unswap`.
"""

from __future__ import annotations

import ast
import os

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.schedule.cost.model import MAX_L3_BYTES
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule, outer
from ast_tools.compiler.transforms.fuse import Fuse
from ast_tools.compiler.transforms.reorder import Reorder
from ast_tools.compiler.transforms.skew import Skew
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.compiler.transforms.unswap import Unswap, find_swap
from ast_tools.host.target import host

STEPS_IN_A_TILE = 2
_MAX_CORES = 8  # A diagonal has few tiles, so more cores than this do better on whole sweeps.


def tile_time_loop(schedule: PartialSchedule, time: ir.Loop) -> PartialSchedule | None:
    if not find_swap(schedule.function, time)[1]:
        return _skew_and_tile(schedule, time)
    # Arrays that fit in cache do better on whole sweeps, so `unswap` leaves them to its remainder.
    name, room = schedule.name(time), min(host().l3_bytes, MAX_L3_BYTES) * 3 // 4
    stored = (syntax.type_of(node) for node in ir.nodes([time]) if isinstance(node, ast.Subscript))
    if not any(type_ and type_.kind == "float" for type_ in stored):
        return None
    unswapped, done = schedule.attempt(time, Unswap(name, room), whole=False)
    cycles = unswapped.loop(name)
    skewed = _skew_and_tile(unswapped, cycles) if done and isinstance(cycles, ir.Loop) else None
    return skewed if skewed and skewed.steps != unswapped.steps else None


def _skew_and_tile(schedule: PartialSchedule, time: ir.Loop) -> PartialSchedule | None:
    sweeps = [statement for statement in time.body if isinstance(statement, ir.Loop)]
    if not 0 < len(sweeps) == len(time.body) <= 4 or time.stride != 1:
        return None
    radius = _stencil_radius(schedule.function, time, sweeps)
    if not radius or len(sweeps) > 1 and (os.cpu_count() or 1) > _MAX_CORES:
        return None
    time_name, rows = schedule.name(time), schedule.name(sweeps[0])
    depth = max(len(schedule.function.ancestors(x)) for x in ir.loops([time]))
    height = 32 if depth - len(schedule.function.ancestors(time)) == 2 else 8
    fused = [Fuse(tuple(map(schedule.name, sweeps)), radius)] if len(sweeps) > 1 else []
    schedule, _ = schedule.attempt(
        time,
        *fused,
        Skew(rows, time_name, radius * len(sweeps)),
        Tile(((time_name, STEPS_IN_A_TILE), (rows, height))),
        Skew(outer(rows), outer(time_name), height),
        Reorder((outer(rows), outer(time_name))),
        TileMap(((outer(time_name), 1),), exact=True),
    )
    return schedule


def _stencil_radius(function: ir.Function, time: ir.Loop, sweeps: list[ir.Loop]) -> int | None:
    """Return the radius in rows, if it is small and all time steps write the same elements."""
    if flow.loop_carried(time) or not all(
        ir.loops(sweep.body) and sweep.stride == 1 for sweep in sweeps
    ):
        return None
    effects = Nest(function, [time]).effects
    written = {access.base for access in effects.accesses if access.writes}
    step, offsets = effects.levels[time].symbol, [0]
    for access in effects.accesses:
        if access.base not in written:
            continue
        if len(access.levels) < 2 or any(
            step in level.domain.symbols() for level in access.levels[1:]
        ):
            return None
        row = access.levels[1]
        moving = [place.value for place in access.index if place.value.depends_on(row.symbol)]
        offset = (moving[0] - row.index).value if len(moving) == 1 else None
        if offset is None or any(place.value.depends_on(step) for place in access.index):
            return None
        offsets.append(abs(offset))
    return max(offsets) if max(offsets) <= 4 else None
