"""This module parallelizes a nest: it applies `tile_map` to the outermost loops that it can."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.combinators import kinds
from ast_tools.compiler.analysis.ranges.affine import alternatives
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import searches
from ast_tools.compiler.ir import decisions
from ast_tools.compiler.ir.combinators import Overhead
from ast_tools.compiler.schedule import recurrences
from ast_tools.compiler.schedule.nests import ignores_index, outermost_loops
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule
from ast_tools.compiler.transforms.tile_map import TileMap

_ENOUGH_TILES = 32


def map_to_threads(
    schedule: PartialSchedule, roots: list[ir.For], reassociate: bool
) -> PartialSchedule:
    """Map the outermost loops. Allow partial arrays only if no outer loop maps without them."""
    for root in roots:
        if ir.maps([root]):
            continue
        before = schedule
        schedule = _map_outermost(schedule, root, reassociate, Overhead.LOW)
        deep = len(schedule.steps) > len(before.steps) and not ignores_index(root)
        if schedule.steps == before.steps or deep and _is_shallow_choice(schedule, root):
            other = _map_outermost(before, root, reassociate, Overhead.PARTIAL_ARRAYS)
            schedule = other if other.steps != before.steps else schedule
    return schedule


def _is_shallow_choice(schedule: PartialSchedule, root: ir.For) -> bool:
    """Whether only innermost loops got threads, so that each outer iteration pays a launch."""
    mapped = ir.maps(schedule.function.body)
    ours = [x for x in mapped if root.line < x.line <= ir.loops([root])[-1].line]
    return bool(ours) and all(len(ir.loops([loop])) <= 2 for loop in ours)


def _map_outermost(
    schedule: PartialSchedule, loop: ir.For, reassociate: bool, limit: Overhead
) -> PartialSchedule:
    """Map this loop or else its inner loops, with no combinator's overhead above `limit`."""
    if loop.role == "edge":
        return schedule
    name = schedule.name(loop)
    serial = decisions.select(schedule.function.decisions, decisions.KeptSerial)
    kept_serial = any(decision.place.line == loop.line for decision in serial)
    is_short_search = searches.find_exits(loop) and (
        schedule.is_helper or recurrences.is_entered_often(schedule.function, loop)
    )
    counts_time = ignores_index(loop) and loop.role != "tiles" and ir.loops(loop.body)
    stays_serial = kept_serial or is_short_search or counts_time
    if isinstance(loop, ir.Loop) and schedule.loop(name) and not (stays_serial or _is_short(loop)):
        for sizes in _tile_sizes(schedule, loop):
            step = TileMap(sizes, exact=not reassociate, has_cost_threshold=True)
            trial, done = schedule.attempt(loop, step, whole=False)
            if not done:
                schedule = trial
            elif (overhead := _added_overhead(trial, schedule)) <= limit:
                return trial
            elif overhead == Overhead.ORDERING:
                why = "It may not repay putting the tiles' results back in order; try it yourself."
                schedule = schedule.record_refusal(loop, trial.steps[-1:], why)
    if isinstance(loop, ir.Loop) and (loop.vectorized or loop.staged or loop.unrolled):
        return schedule
    for child in outermost_loops(loop.body):
        schedule = _map_outermost(schedule, child, reassociate, limit)
    return schedule


def _is_short(loop: ir.Loop) -> bool:
    spans = alternatives(evaluate(loop.stop) - evaluate(loop.start), "min")
    few = 5 if ir.loops(loop.body) else 1024
    return loop.role != "tile" and any(x.value is not None and abs(x.value) < few for x in spans)


def _tile_sizes(
    schedule: PartialSchedule, loop: ir.Loop
) -> Iterator[tuple[tuple[str, int | None], ...]]:
    """Yield the tile sizes to try, as `TileMap` takes them. None asks for the default size."""
    if len(chain := _loops_to_map(schedule, loop)) > 1:
        yield tuple((schedule.name(x), _batch_size(x)) for x in chain)
    if loop.role != "tiles":
        yield ((schedule.name(loop), None),)
        return
    below = next(iter(loop.body), None)
    if len(loop.body) == 1 and isinstance(below, ir.Loop) and below.role == "tiles":
        yield (schedule.name(loop), 1), (schedule.name(below), 1)
    yield ((schedule.name(loop), 1),)


def _loops_to_map(schedule: PartialSchedule, loop: ir.Loop) -> list[ir.Loop]:
    """Return the loop and, if it is expected to be short, enough inner loops to fill threads."""
    lengths, chain, tiles = dict(schedule.lengths), [loop], 1.0
    while True:
        last = chain[-1]
        trips = lengths.get(last.origins[0] if last.role == "tiles" else schedule.name(last))
        tiles *= math.ceil(trips / abs(last.stride or 1) / _batch_size(last)) if trips else math.inf
        below = next(iter(last.body), None)
        if tiles >= _ENOUGH_TILES or last.body[1:] or not isinstance(below, ir.Loop):
            return chain
        if last.staged or below.vectorized or not ir.loops(below.body):
            return chain
        chain.append(below)


def _batch_size(loop: ir.Loop) -> int:
    return loop.unrolled.factor if loop.unrolled else 1


def _added_overhead(after: PartialSchedule, before: PartialSchedule) -> Overhead:
    """Return the highest overhead among the new maps' combinators, apart from profitable scans."""
    old = ir.maps(before.function.body).values()
    new = {loop: mark for loop, mark in ir.maps(after.function.body).items() if mark not in old}
    combinators = [item for mark in new.values() for item in mark.combinators.values()]
    others = [item for item in combinators if not isinstance(item, kinds.PrefixScan)]
    if others != combinators and recurrences.is_scan_profitable(after.function, [*new]):
        combinators = others
    return max((item.OVERHEAD for item in combinators), default=Overhead.LOW)
