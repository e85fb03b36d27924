"""Choosing the loops that go to threads."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import kinds
from ast_tools.compiler.analysis.ranges.affine import alternatives
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import searches
from ast_tools.compiler.ir import decisions
from ast_tools.compiler.ir.combinators import Overhead
from ast_tools.compiler.schedule import recurrences
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule
from ast_tools.compiler.transforms.tile_map import TileMap

_ENOUGH_TILES = 32


def threaded(draft: PartialSchedule, roots: list[ir.For], reassociate: bool) -> PartialSchedule:
    """Map the outermost loops that need no partial arrays or, failing that, those that do."""
    for root in roots:
        if ir.maps([root]):
            continue
        before = draft
        draft = _descend(draft, root, reassociate, Overhead.LOW)
        deep = len(draft.steps) > len(before.steps) and not repeats(root)
        if draft.steps == before.steps or deep and _is_shallow_choice(draft, root):
            other = _descend(before, root, reassociate, Overhead.PARTIAL_ARRAYS)
            draft = other if other.steps != before.steps else draft
    return draft


def repeats(loop: ir.For) -> bool:
    """Is it a time loop, whose body does not depend on its index?"""
    return isinstance(loop, ir.Loop) and loop.variable not in flow.read(loop.body)


def _is_shallow_choice(draft: PartialSchedule, root: ir.For) -> bool:
    """Did only innermost loops get threads, which then start once for each outer iteration?"""
    mapped = ir.maps(draft.function.body)
    ours = [x for x in mapped if root.line < x.line <= ir.loops([root])[-1].line]
    return bool(ours) and all(len(ir.loops([loop])) <= 2 for loop in ours)


def _descend(
    draft: PartialSchedule, loop: ir.For, reassociate: bool, limit: Overhead
) -> PartialSchedule:
    if loop.role == "edge":
        return draft
    name = draft.name(loop)
    serial = decisions.select(draft.function.decisions, decisions.KeptSerial)
    raced = any(decision.place.line == loop.line for decision in serial)
    idle = searches.exits(loop) and (
        draft.is_helper or recurrences.is_entered_often(draft.function, loop)
    )
    idle = idle or repeats(loop) and loop.role != "tiles" and bool(ir.loops(loop.body))
    if isinstance(loop, ir.Loop) and draft.loop(name) and not (_is_short(loop) or idle or raced):
        for split in _splits(draft, loop):
            step = TileMap(split, exact=not reassociate, has_cost_threshold=True)
            trial, done = draft.attempt(loop, step, whole=False)
            if not done:
                draft = trial
            elif (overhead := _added_overhead(trial, draft)) <= limit:
                return trial
            elif overhead == Overhead.ORDERING:
                why = "It may not repay putting the tiles' results back in order; try it yourself."
                draft = draft.record_skipped(loop, f"{trial.steps[-1]}. {why}")
    if isinstance(loop, ir.Loop) and (loop.vectorized or loop.staged or loop.unrolled):
        return draft
    for child in _children(loop.body):
        draft = _descend(draft, child, reassociate, limit)
    return draft


def _is_short(loop: ir.Loop) -> bool:
    spans = alternatives(evaluate(loop.stop) - evaluate(loop.start), "min")
    few = 5 if ir.loops(loop.body) else 1024
    return (
        any(span.value is not None and abs(span.value) < few for span in spans)
        and loop.role != "tile"
    )


def _splits(draft: PartialSchedule, loop: ir.Loop) -> Iterator[tuple[tuple[str, int | None], ...]]:
    if (chain := _chain(draft, loop))[1:]:
        yield tuple((draft.name(x), _copies(x)) for x in chain)
    if loop.role != "tiles":
        yield ((draft.name(loop), None),)
        return
    below = next(iter(loop.body), None)
    if len(loop.body) == 1 and isinstance(below, ir.Loop) and below.role == "tiles":
        yield (draft.name(loop), 1), (draft.name(below), 1)
    yield ((draft.name(loop), 1),)


def _chain(draft: PartialSchedule, loop: ir.Loop) -> list[ir.Loop]:
    """Where it is expected to be short, the loops inside join it until there are enough tiles."""
    lengths, chain, tiles = dict(draft.lengths), [loop], 1.0
    while True:
        last = chain[-1]
        trips = lengths.get(last.origins[0] if last.role == "tiles" else draft.name(last))
        tiles *= math.ceil(trips / abs(last.stride or 1) / _copies(last)) if trips else math.inf
        below = next(iter(last.body), None)
        if tiles >= _ENOUGH_TILES or last.body[1:] or not isinstance(below, ir.Loop):
            return chain
        if last.staged or below.vectorized or not ir.loops(below.body):
            return chain
        chain.append(below)


def _copies(loop: ir.Loop) -> int:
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


def _children(block: ir.Block) -> list[ir.For]:
    every = ir.loops(block)
    nested = {inner for loop in every for inner in ir.loops(loop.body)}
    return [loop for loop in every if loop not in nested]


def roots(function: ir.Function) -> list[ir.For]:
    return _children(function.body)
