"""Time skewing: when a loop sweeps the same arrays again and again, redo each band while hot.

The sweeps are fused, and cut into tiles that lean back by a row for each sweep. Tiles on one
diagonal are independent, so they go to threads.
"""

from __future__ import annotations

import ast
import os

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.schedule.draft import Draft, outer
from ast_tools.compiler.transforms.fuse import Fuse
from ast_tools.compiler.transforms.reorder import Reorder
from ast_tools.compiler.transforms.skew import Skew
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.compiler.transforms.unswap import Unswap, round_of
from ast_tools.host.target import host

STEPS_IN_A_TILE = 2
_MOST_CACHE = 32 << 20  # A larger one is shared with other cores, and slow.
_MOST_CORES = 8  # A diagonal has few tiles, so more cores than this do better on whole sweeps.


def time_skewed(draft: Draft, time: ir.Loop) -> Draft | None:
    if not round_of(draft.function, time)[1]:
        return _skewed(draft, time)
    # Arrays that fit in cache do better on whole sweeps, which the loop that is left over runs.
    name, room = draft.name(time), min(host().l3_bytes, _MOST_CACHE) * 3 // 4
    stored = (syntax.type_of(node) for node in ir.nodes([time]) if isinstance(node, ast.Subscript))
    if not any(type_ and type_.kind == "float" for type_ in stored):
        return None
    plain, done = draft.attempt(time, Unswap(name, room), whole=False)
    rounds = plain.loop(name)
    skewed = _skewed(plain, rounds) if done and isinstance(rounds, ir.Loop) else None
    return skewed if skewed and skewed.steps != plain.steps else None


def _skewed(draft: Draft, time: ir.Loop) -> Draft | None:
    sweeps = [statement for statement in time.body if isinstance(statement, ir.Loop)]
    if not 0 < len(sweeps) == len(time.body) <= 4 or time.stride != 1:
        return None
    reach = _reach(draft.function, time, sweeps)
    if not reach or len(sweeps) > 1 and (os.cpu_count() or 1) > _MOST_CORES:
        return None
    steps, rows = draft.name(time), draft.name(sweeps[0])
    depth = max(len(draft.function.ancestors(x)) for x in ir.loops([time]))
    height = 32 if depth - len(draft.function.ancestors(time)) == 2 else 8
    fused: list[ir.Step] = [Fuse(tuple(map(draft.name, sweeps)), reach)] * (len(sweeps) > 1)
    draft, _ = draft.attempt(
        time,
        *fused,
        Skew(rows, steps, reach * len(sweeps)),
        Tile(((steps, STEPS_IN_A_TILE), (rows, height))),
        Skew(outer(rows), outer(steps), height),
        Reorder((outer(rows), outer(steps))),
        TileMap(((outer(steps), 1),), exact=True),
    )
    return draft


def _reach(function: ir.Function, time: ir.Loop, sweeps: list[ir.Loop]) -> int | None:
    """How many rows apart the accesses of one sweep lie, if every step makes the same ones."""
    if flow.carried(time) or not all(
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
