"""The scheduler: for each innermost loop of a nest, the best candidate that is legal."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ast_tools.compiler import ir
from ast_tools.compiler.schedule import (
    elementary,
    filters,
    locality,
    recurrences,
    registers,
    scratch,
    sweeps,
    threads,
    triangles,
)
from ast_tools.compiler.schedule.cost.model import Model
from ast_tools.compiler.schedule.cost.nests import InnerLoop
from ast_tools.compiler.schedule.cost.sizes import Sizes
from ast_tools.compiler.schedule.cost.sketches import Sketch
from ast_tools.compiler.schedule.draft import Draft
from ast_tools.compiler.schedule.sites import Site

MAKERS = (
    triangles.in_panels,
    triangles.in_strips,
    registers.blocked,
    locality.streaming,
    locality.turned,
    registers.in_lanes,
    registers.jammed,
)
"""Each lists candidates for an innermost loop. Of two that cost the same, the earlier is taken."""

MOST_INNER_LOOPS = 12  # in one nest that get a schedule, the deepest first
_MOST_TRIES = 6  # of candidates for one of them
_GAIN = 1.12  # that the model must promise over the loop as it stands
_PER_STEP = 1.01  # Each takes time to compile, and to read.


@dataclass(frozen=True)
class Brief:
    """What a search is to go by."""

    model: Model
    sizes: Sizes
    reassociate: bool
    passed_over: int = 0  # how many of the best legal candidates to leave for the next best


class Search:
    def __init__(self, draft: Draft, root: ir.For, brief: Brief) -> None:
        self.draft, self.root, self.brief = draft, root, brief
        self.others = {*ir.loops(draft.function.body)} - {*ir.loops([root])}
        self.known: dict[ir.Loop, InnerLoop] = {}
        self.plain: list[Sketch] = []  # of its innermost loops, before any candidate is taken
        self.sketches: list[Sketch] = []  # and after

    def ours(self) -> list[ir.For]:
        every = ir.loops(self.draft.function.body)
        return [loop for loop in every if loop not in self.others and loop.role != "edge"]

    def leaves(self) -> list[ir.Loop]:
        """The deepest first."""
        found = [x for x in self.ours() if isinstance(x, ir.Loop) and not ir.loops(x.body)]
        found.sort(key=lambda leaf: -len(self.draft.function.ancestors(leaf)))
        return found[:MOST_INNER_LOOPS]

    def inner_loop(self, leaf: ir.Loop) -> InnerLoop:
        known = self.known.get(leaf)
        if known is None or known.function.body != self.draft.function.body:
            known = self.known[leaf] = InnerLoop(self.draft.function, leaf)
        return known

    def sketched(self, within: ir.Loop | None = None) -> list[Sketch]:
        leaves = (x for x in self.leaves() if within is None or x in ir.loops([within]))
        return [Sketch.of(self.inner_loop(leaf)) for leaf in leaves]

    def cycles(self, sketches: Sequence[Sketch], steps: Sequence[ir.Step] = ()) -> float:
        model, sizes = self.brief.model, self.brief.sizes
        return sum(model.cycles(sketch.after(steps), sizes) for sketch in sketches)

    def run(self) -> Draft:
        # Sweeps that have their author's threads seldom repay the many seconds that skewing takes.
        asked = any(isinstance(loop, ir.Loop) and loop.prange for loop in self.ours())
        is_threaded = asked and self.draft.function.options.honours_prange
        if isinstance(self.root, ir.Loop) and not is_threaded:
            self.draft = sweeps.time_skewed(self.draft, self.root) or self.draft
        self.plain = self.sketched()
        self.draft = recurrences.in_lanes(self.draft, self.ours(), self.brief.reassociate)
        names = [self.draft.name(loop) for loop in self.ours() if self.is_open(loop)]
        for form in (filters.gathered, filters.peeled, filters.centred, filters.collapsed):
            self.draft = form(self.draft, names)
        self.draft = elementary.in_lanes(self.draft, self.ours(), self.brief.reassociate)
        self.sketches = self.sketched()
        depths = {self.draft.name(x): len(self.draft.function.ancestors(x)) for x in self.leaves()}
        for name, depth in depths.items():
            if self.draft.is_split and depth < max(depths.values()):
                break  # What is left of a factorisation is too little to repay compiling.
            if isinstance(leaf := self.draft.loop(name), ir.Loop) and self.is_open(leaf):
                self.improve(self.inner_loop(leaf))
        if self.draft.is_split or not self.draft.threads:
            return self.draft
        roots = [loop for loop in threads.roots(self.draft.function) if loop not in self.others]
        plan = threads.threaded(self.draft, roots, self.brief.reassociate)
        self.sketches = [s.after(plan.steps[len(self.draft.steps) :]) for s in self.sketches]
        return plan

    def is_open(self, leaf: ir.For) -> bool:
        """Has no step for another innermost loop taken this one along?"""
        around = [leaf, *self.draft.function.ancestors(leaf)]
        return not any(isinstance(s, ir.Loop) and (s.vectorized or s.unrolled) for s in around)

    def ranked(self, hot: InnerLoop) -> list[tuple[ir.Step, ...]]:
        """The candidates that the model prefers to the loop as it stands, the best first."""
        types = [access.base.type for access in hot.nest.effects.accesses]
        if hot.nest.effects.obstacles or any(type_ and type_.packed for type_ in types):
            return []
        site = Site(hot, self.draft.name, self.brief.model.host, self.brief.reassociate)
        listed = dict.fromkeys(tuple(steps) for make in MAKERS for steps in make(site) if steps)
        allowed = [x for x in listed if elementary.leaves_rows_whole(self.draft, hot.leaf, x)]
        affected = self.sketched(hot.loops[0])
        # The gain is that of this loop, however much the others take.
        least_gain = self.cycles([s for s in affected if s.hot.leaf is hot.leaf]) * (1 - 1 / _GAIN)
        bar = math.inf if self.brief.passed_over else self.cycles(affected) - least_gain
        costs = {steps: self.cycles(affected, steps) for steps in allowed}
        better = (steps for steps, cost in costs.items() if cost < bar)
        return sorted(better, key=lambda steps: costs[steps] * _PER_STEP ** len(steps))

    def improve(self, hot: InnerLoop) -> None:
        skipping = self.brief.passed_over
        for steps in self.ranked(hot)[: _MOST_TRIES + skipping]:
            trial, done = self.draft.attempt(hot.leaf, *steps)
            if done and (name := scratch.unbounded(self.draft.function, trial.function)):
                why = f"`{name}` could take far more memory than the arrays that the loops use."
                self.draft = self.draft.declining(hot.leaf, f"{', '.join(map(str, steps))}. {why}")
                continue
            if done and skipping:
                skipping -= 1
                continue
            self.draft = trial
            if done:
                self.sketches = [sketch.after(steps) for sketch in self.sketches]
                return
