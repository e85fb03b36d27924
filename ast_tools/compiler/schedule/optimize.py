"""The `optimize` step: public steps, chosen for each nest by the cost model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.edits.lengths import Lengths
from ast_tools.compiler.ir import decisions
from ast_tools.compiler.schedule import threads
from ast_tools.compiler.schedule.draft import Draft
from ast_tools.compiler.schedule.plans import Wishes, planned
from ast_tools.compiler.transforms.spelling import spelt


@dataclass(frozen=True)
class Optimize:
    reassociate: bool = False
    threads: bool = True
    lengths: Lengths = ()  # of loops, where a caller knows them: they guide it, and bind nothing
    passed_over: int = 0  # how many of the best candidates to leave, so that `tune` can time more
    is_helper: bool = False

    def __str__(self) -> str:
        if not self.threads:
            return f"optimize({'reassociate=True, ' * self.reassociate}threads=False)"
        return spelt("optimize", reassociate=self.reassociate)

    def apply(self, function: ir.Function) -> ir.Function:
        result = self.schedule(function)
        if result.schedule == function.schedule:
            return result.record(decisions.NothingFound(function.place))
        return result

    def schedule(self, function: ir.Function) -> ir.Function:
        """Apply the best steps for each nest, and record those that were considered and skipped."""
        plans, total = self.plans(function)
        skipped = (decision for plan in (*plans, total) for decision in plan.skipped)
        steps = (*map(str, reversed(total.steps)), *function.schedule)
        return replace(total.function.record(*skipped), schedule=steps)

    def for_helpers(self) -> Optimize:
        """Return the step for the helpers that stay calls."""
        return Optimize(self.reassociate, self.threads, self.lengths, self.passed_over, True)

    def suggest_threads(self, regroups: bool) -> str:
        """Say what to change so that a loop gets threads, or return "" if nothing would."""
        options = []
        if regroups and not self.reassociate:
            options.append("reassociate=True")
        if not self.threads:
            options.append("threads=True")
        return f"Pass `{', '.join(options)}`" if options else ""

    def plans(self, function: ir.Function) -> tuple[list[Draft], Draft]:
        """One for each nest on its own, and all of them together."""
        wishes = Wishes(self.reassociate, self.passed_over)
        empty = Draft(
            function, threads=self.threads, lengths=self.lengths, is_helper=self.is_helper
        )
        plans = {root: planned(empty, root, wishes) for root in threads.roots(function)}
        if len(plans) == 1:
            return [*plans.values()], replace(*plans.values(), skipped=())
        return [*plans.values()], _together(function, plans)


def _together(function: ir.Function, plans: Mapping[ir.For, Draft]) -> Draft:
    """Every nest's steps, on the whole function. Each is checked again only if the sum fails."""
    for whole in (False, True):
        total = Draft(function)
        for root, plan in plans.items():
            if plan.steps:
                more, done = total.attempt(root, *plan.checks, *plan.steps, whole=whole)
                total = replace(more, steps=total.steps + plan.steps) if done else more
        if not total.steps or total.attempt(next(iter(plans)))[1]:
            break
    return total
