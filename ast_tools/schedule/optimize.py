"""The `optimize` step: public steps, chosen for each nest from how it walks memory."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from ast_tools import ir
from ast_tools.analysis import flow, scalars
from ast_tools.analysis.solver import TooHard
from ast_tools.errors import TransformError
from ast_tools.schedule import edges, locality, registers, sweeps, threads
from ast_tools.schedule.draft import Draft
from ast_tools.schedule.patterns import Spot, Stride
from ast_tools.transforms.cutoff import Cutoff
from ast_tools.transforms.peel import is_edge
from ast_tools.transforms.spelling import spelt
from ast_tools.transforms.tile import Tile
from ast_tools.transforms.unroll import UnrollBy
from ast_tools.transforms.vectorize import Vectorize

MOST_SPOTS = 12  # innermost loops in one nest that get a schedule, the deepest first

# In operations. They decide whether a float sum is regrouped, so no cache size enters them.
LEAST_WORK = 8192
LEAST_WORK_FOR_BLOCKS = 2**20  # Until then the arrays are in cache anyway.


@dataclass(frozen=True)
class Optimize:
    reassociate: bool = False

    def __str__(self) -> str:
        return spelt("optimize", reassociate=self.reassociate)

    def apply(self, function: ir.Function) -> ir.Function:
        flags = function.options.fastmath
        reassociate = (
            self.reassociate or flags is True or bool(flags and {"fast", "reassoc"} & flags)
        )
        total = Draft(function)
        declined: list[tuple[ir.For, str]] = []
        # Each nest is planned on its own, so that checking one does not repeat the others' checks.
        for root in threads.roots(function):
            plan = Draft(function)
            with suppress(TransformError, TooHard):
                plan = _Planner(function, root, reassociate).plan()
            declined += plan.declined
            if plan.steps:
                cutoff = Cutoff(Draft(function).name(root), _least_work(plan.steps))
                total, _ = total.first_of(root, [cutoff, *plan.steps], [*plan.steps])
        result = total.function
        for loop, why in (*declined, *total.declined):
            result = result.noting(loop, "passed over", why)
        if not total.steps:
            result = result.noting(None, "step", "optimize found nothing that it could improve")
        return replace(result, schedule=(*map(str, reversed(total.steps)), *function.schedule))


class _Planner:
    def __init__(self, function: ir.Function, root: ir.For, reassociate: bool) -> None:
        self.draft, self.root, self.reassociate = Draft(function), root, reassociate
        self.others = {loop for loop in ir.loops(function.body) if loop not in ir.loops([root])}

    def ours(self) -> list[ir.For]:
        every = ir.loops(self.draft.function.body)
        return [loop for loop in every if loop not in self.others and not is_edge(loop)]

    def plan(self) -> Draft:
        if any(map(_is_scheduled, self.ours())):
            return self.draft.declining(self.root, "it has a schedule already")
        if isinstance(self.root, ir.Loop):
            self.draft = sweeps.time_skewed(self.draft, self.root) or self.draft
        names = [self.draft.name(loop) for loop in self.ours()]
        self.draft = edges.centred(edges.peeled(self.draft, names), names)
        function = self.draft.function
        leaves = [x for x in self.ours() if isinstance(x, ir.Loop) and not ir.loops(x.body)]
        leaves.sort(key=lambda leaf: -len(function.ancestors(leaf)))
        for name in [self.draft.name(leaf) for leaf in leaves[:MOST_SPOTS]]:
            leaf = self.draft.loop(name)
            if isinstance(leaf, ir.Loop) and self.is_open(leaf):
                self.draft = self.improved(Spot(self.draft.function, leaf))
        roots = [loop for loop in threads.roots(self.draft.function) if loop not in self.others]
        return threads.threaded(self.draft, roots, self.reassociate)

    def is_open(self, leaf: ir.Loop) -> bool:
        """Has no step for another innermost loop taken this one along?"""
        around = [leaf, *self.draft.function.ancestors(leaf)]
        return not any(isinstance(s, ir.Loop) and (s.vectorized or s.unrolled) for s in around)

    def improved(self, spot: Spot) -> Draft:
        draft = self.draft
        facts = [access.base.fact for access in spot.nest.effects.accesses]
        packed = any(fact and fact.packed for fact in facts)
        if spot.nest.effects.obstacles or packed:
            return draft
        for strategy in (
            self.summed,
            registers.blocked,
            locality.in_order,
            locality.in_lanes,
            locality.overlapped,
        ):
            draft = strategy(draft, spot) or draft
            if draft.steps != self.draft.steps:
                break
        return draft

    def summed(self, draft: Draft, spot: Spot) -> Draft | None:
        """A sum that may be regrouped, along rows that no other loop shares, is best in lanes."""
        leaf = spot.leaf
        folds = [scalars.folded(spot.function, leaf.body, name) for name in flow.carried(leaf)]
        folds += [access.fold for access in spot.accumulated(leaf)]
        moving = [access for access in spot.accesses if spot.stride(access, leaf)]
        along = all(spot.stride(access, leaf) == Stride.UNIT for access in moving)
        shared = sum(any(not spot.stride(a, loop) for a in moving) for loop in spot.outer) > 1
        regroups = any(fold and fold.regroups for fold in folds)
        if not (self.reassociate and regroups and along and spot.outer) or shared:
            return None
        if not spot.is_long(leaf) or not spot.has_known_range(leaf):
            return None
        draft, done = draft.first_of(leaf, [Vectorize(draft.name(leaf), reassociate=True)])
        return draft if done else None


def _least_work(steps: tuple[ir.Step, ...]) -> int:
    kinds = {type(step) for step in steps}
    for_cache = Tile in kinds and not kinds & {Vectorize, UnrollBy}
    return LEAST_WORK_FOR_BLOCKS if for_cache else LEAST_WORK


def _is_scheduled(loop: ir.For) -> bool:
    return isinstance(loop, ir.Loop) and bool(loop.mapped or loop.vectorized or loop.staged)
