"""The search picks, for each innermost loop of a nest, the cheapest candidate that is legal."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ast_tools.compiler import ir
from ast_tools.compiler.schedule import (
    locality,
    memory_limit,
    recurrences,
    register_tiling,
    threads,
    time_tiling,
    triangular,
    vector_math,
    window_filters,
)
from ast_tools.compiler.schedule.candidates import CandidateContext, unroll_less
from ast_tools.compiler.schedule.code_size import code_size, growth_penalty
from ast_tools.compiler.schedule.cost.inner_loop import InnerLoop
from ast_tools.compiler.schedule.cost.model import Model
from ast_tools.compiler.schedule.cost.sizes import Sizes
from ast_tools.compiler.schedule.cost.summary import NestSummary
from ast_tools.compiler.schedule.iterations import is_whole
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule

# Each generator proposes lists of steps for an innermost loop. In a tie, the earlier one wins.
GENERATORS = (
    triangular.propose_panels,
    triangular.propose_strips,
    register_tiling.propose_register_tiles,
    locality.propose_streaming,
    locality.propose_interchange,
    register_tiling.propose_vectorize,
    register_tiling.propose_jam,
)

MAX_INNER_LOOPS = 12  # how many loops of one nest are scheduled, the deepest first
_MAX_TRIES = 6  # how many candidates are applied to one loop, in search of a legal one
_MIN_GAIN = 1.12  # the speed-up that the model must predict over the loop as it stands
_LARGE_GAIN = 10  # A candidate that is this many times faster is not charged for its code.
_PER_STEP = 1.01  # a penalty, since each step takes time to compile and to read


@dataclass(frozen=True)
class SearchOptions:
    model: Model
    sizes: Sizes
    reassociate: bool
    skip_best: int = 0  # how many of the best legal candidates to pass over


def _count_loops_around(function: ir.Function, loop: ir.For) -> int:
    return sum(isinstance(owner, ir.For) for owner in function.ancestors(loop))


class Search:
    def __init__(self, schedule: PartialSchedule, root: ir.For, options: SearchOptions) -> None:
        self.schedule, self.root, self.options = schedule, root, options
        self.others = {*ir.loops(schedule.function.body)} - {*ir.loops([root])}
        self.depth = _count_loops_around(schedule.function, root)
        self.known: dict[ir.Loop, InnerLoop] = {}
        self.plain: list[NestSummary] = []  # the innermost loops, before any candidate
        self.summaries: list[NestSummary] = []  # the same loops, under the schedule so far

    def own_loops(self) -> list[ir.For]:
        """Return the loops that now make up this nest. A step also replaces the loops around it."""
        function = self.schedule.function
        changed = (loop for loop in ir.loops(function.body) if loop not in self.others)
        return [loop for loop in changed if _count_loops_around(function, loop) >= self.depth]

    def nest_loops(self) -> list[ir.For]:
        """Return the nest's loops, except for peeled edges and whole vectorized iterations."""
        own = self.own_loops()
        settled = {x for loop in own if is_whole(loop) for x in ir.loops([loop])}
        return [loop for loop in own if loop not in settled and loop.role != "edge"]

    def leaves(self) -> list[ir.Loop]:
        """Return the innermost loops to schedule, the deepest first."""
        found = [x for x in self.nest_loops() if isinstance(x, ir.Loop) and not ir.loops(x.body)]
        found.sort(key=lambda leaf: -len(self.schedule.function.ancestors(leaf)))
        return found[:MAX_INNER_LOOPS]

    def inner_loop(self, leaf: ir.Loop) -> InnerLoop:
        known = self.known.get(leaf)
        if known is None or known.function.body != self.schedule.function.body:
            known = self.known[leaf] = InnerLoop(self.schedule.function, leaf)
        return known

    def summarize(self, within: ir.Loop | None = None) -> list[NestSummary]:
        leaves = (x for x in self.leaves() if within is None or x in ir.loops([within]))
        return [NestSummary.of(self.inner_loop(leaf)) for leaf in leaves]

    def cycles(self, summaries: Sequence[NestSummary], steps: Sequence[ir.Step] = ()) -> float:
        model, sizes = self.options.model, self.options.sizes
        return sum(model.cycles(summary.after(steps), sizes) for summary in summaries)

    def run(self) -> PartialSchedule:
        # Time tiling takes many seconds to compile, and seldom beats the user's own `prange`.
        has_prange = any(isinstance(loop, ir.Loop) and loop.prange for loop in self.nest_loops())
        is_threaded = has_prange and self.schedule.function.options.honours_prange
        if isinstance(self.root, ir.Loop) and not is_threaded:
            self.schedule = time_tiling.skew_time_loop(self.schedule, self.root)
        self.plain = self.summarize()
        reassociate = self.options.reassociate
        self.schedule = recurrences.vectorize_recurrences(
            self.schedule, self.nest_loops(), reassociate
        )
        names = [self.schedule.name(x) for x in self.nest_loops() if self.is_unscheduled(x)]
        self.schedule = window_filters.normalize_filters(self.schedule, names)
        self.schedule = vector_math.vectorize_calls(self.schedule, self.nest_loops(), reassociate)
        self.summaries = self.summarize()
        function = self.schedule.function
        depths = {self.schedule.name(x): len(function.ancestors(x)) for x in self.leaves()}
        for name, depth in depths.items():
            if self.schedule.is_split and depth < max(depths.values()):
                break  # In a factorization, the shallower loops are not worth the compile time.
            if isinstance(leaf := self.schedule.loop(name), ir.Loop) and self.is_unscheduled(leaf):
                self.improve(self.inner_loop(leaf))
        if self.schedule.is_split or not self.schedule.threads:
            return self.schedule
        function = self.schedule.function
        roots = [x for x in self.own_loops() if _count_loops_around(function, x) == self.depth]
        plan = threads.map_to_threads(self.schedule, roots, reassociate)
        self.summaries = [s.after(plan.steps[len(self.schedule.steps) :]) for s in self.summaries]
        return plan

    def is_unscheduled(self, leaf: ir.For) -> bool:
        """Whether no earlier step has vectorized or unrolled the loop, or one around it."""
        around = [leaf, *self.schedule.function.ancestors(leaf)]
        return not any(isinstance(s, ir.Loop) and (s.vectorized or s.unrolled) for s in around)

    def rank_candidates(self, hot: InnerLoop) -> list[tuple[ir.Step, ...]]:
        """Return the candidates that the model prefers to the loop as it stands, the best first."""
        types = [access.base.type for access in hot.nest.effects.accesses]
        if hot.nest.effects.obstacles or any(type_ and type_.packed for type_ in types):
            return []
        context = CandidateContext(
            hot, self.schedule.name, self.options.model.host, self.options.reassociate
        )
        listed = dict.fromkeys(tuple(x) for propose in GENERATORS for x in propose(context) if x)
        allowed = [x for x in listed if vector_math.keeps_rows_whole(self.schedule, hot.leaf, x)]
        affected = self.summarize(hot.loops[0])
        # The required gain is relative to this loop alone, however long the others take.
        own = self.cycles([s for s in affected if s.hot.leaf is hot.leaf])
        least_gain = own * (1 - 1 / _MIN_GAIN)
        bar = math.inf if self.options.skip_best else self.cycles(affected) - least_gain
        costs = self.price(hot, affected, allowed)
        better = (steps for steps, cost in costs.items() if cost < bar)
        return sorted(better, key=lambda steps: costs[steps] * _PER_STEP ** len(steps))

    def price(
        self, hot: InnerLoop, affected: list[NestSummary], candidates: list[tuple[ir.Step, ...]]
    ) -> dict[tuple[ir.Step, ...], float]:
        """Return the cycles of each candidate that is not too large, plus a charge for its code.

        A large candidate brings in variants of itself that are unrolled less.
        """
        if math.isinf(self.schedule.max_size):
            return {steps: self.cycles(affected, steps) for steps in candidates}
        function, costs = self.schedule.function, {}
        room, size = self.schedule.max_size - code_size(function.body), code_size(hot.loops[:1])
        before = self.cycles([x for x in affected if x.hot.leaf is hot.leaf])
        waiting = list(candidates)
        for steps in waiting:
            after = [summary.after(steps) for summary in affected]
            marks = {old: new for x in after for old, new in x.predict_marks().items()}
            growth = code_size(hot.loops[:1], marks) - size
            own = self.cycles([x for x in after if x.hot.leaf is hot.leaf])
            is_charged = own * _LARGE_GAIN > before
            if is_charged or growth > room:
                waiting += [x for x in unroll_less(steps, growth) if x and x not in waiting]
            if growth <= room:
                others = self.cycles([x for x in after if x.hot.leaf is not hot.leaf])
                costs[steps] = others + own + (own * growth_penalty(growth) if is_charged else 0)
        return costs

    def improve(self, hot: InnerLoop) -> None:
        """Apply the best candidate for this innermost loop that turns out to be legal."""
        skipping, before = self.options.skip_best, self.schedule.function
        for steps in self.rank_candidates(hot)[: _MAX_TRIES + skipping]:
            trial, done = self.schedule.attempt(hot.leaf, *steps)
            if done and (name := memory_limit.find_oversized(before, trial.function)):
                why = f"`{name}` could take far more memory than the arrays that the loops use."
                self.schedule = self.schedule.record_refusal(hot.leaf, steps, why)
                continue
            if done and skipping:
                skipping -= 1
                continue
            self.schedule = trial
            if done:
                self.summaries = [summary.after(steps) for summary in self.summaries]
                return
