"""The `optimize` step is the scheduler's entry point: it applies public steps to every nest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.edits.trip_counts import TripCounts
from ast_tools.compiler.ir import decisions
from ast_tools.compiler.schedule import nests
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule
from ast_tools.compiler.schedule.plans import plan_nest
from ast_tools.compiler.schedule.series import plan_series
from ast_tools.compiler.transforms.formatting import Shown, format_step


@dataclass(frozen=True)
class Optimize:
    reassociate: bool = False
    threads: bool = True
    lengths: TripCounts = ()  # expected trip counts, which guide the search but restrict no call
    passed_over: int = 0  # how many of the best candidates to skip, so that `tune` can time others
    is_helper: bool = False

    def __str__(self) -> str:
        threads = Shown(self.threads, default=True)
        return format_step("optimize", reassociate=self.reassociate, threads=threads)

    def apply(self, function: ir.Function) -> ir.Function:
        result = self.schedule(self.fuse_series(function))
        if result.schedule == function.schedule:
            return result.record(decisions.NothingFound(function.place))
        return result

    def fuse_series(self, function: ir.Function) -> ir.Function:
        """Fuse or time-tile each series of sweeps, which decides the nests that `schedule` sees."""
        plan = self.plan_series(function)
        steps = (*map(str, reversed(plan.steps)), *function.schedule)
        return replace(plan.function.record(*plan.skipped), schedule=steps)

    def plan_series(self, function: ir.Function) -> PartialSchedule:
        regroups = self.reassociate or function.options.may_reassociate
        return plan_series(PartialSchedule(function, threads=self.threads), regroups)

    def schedule(self, function: ir.Function) -> ir.Function:
        """Apply the best steps for each nest, and record those that were considered and skipped."""
        plans, total = self.plans(function)
        skipped = (decision for plan in (*plans, total) for decision in plan.skipped)
        steps = (*map(str, reversed(total.steps)), *function.schedule)
        return replace(total.function.record(*skipped), schedule=steps)

    def for_helpers(self) -> Optimize:
        """Return the step for the helpers that stay calls: a plain `Optimize`, never a subclass."""
        return Optimize(
            self.reassociate, self.threads, self.lengths, self.passed_over, is_helper=True
        )

    def plans(self, function: ir.Function) -> tuple[list[PartialSchedule], PartialSchedule]:
        """Return a plan for each nest on its own, and the schedule that combines them."""
        empty = PartialSchedule(
            function, threads=self.threads, lengths=self.lengths, is_helper=self.is_helper
        )
        roots = nests.roots(function)
        plans = {root: plan_nest(empty, root, self.reassociate, self.passed_over) for root in roots}
        if len(plans) == 1:
            return [*plans.values()], replace(*plans.values(), skipped=())
        return [*plans.values()], _combine_plans(function, plans)


def _combine_plans(
    function: ir.Function, plans: Mapping[ir.For, PartialSchedule]
) -> PartialSchedule:
    """Apply all the plans. If the result does not lower, redo it without the plans that fail."""
    for whole in (False, True):
        total = PartialSchedule(function)
        for root, plan in plans.items():
            if plan.steps:
                more, done = total.attempt(root, *plan.checks, *plan.steps, whole=whole)
                total = replace(more, steps=total.steps + plan.steps) if done else more
        if not total.steps or total.attempt(next(iter(plans)))[1]:
            break
    return total
