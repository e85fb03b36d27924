"""The `cutoff` step does loop versioning on size: a small nest runs as it was written.

for i in range(n):              if 3 * n < 8192:
    y[i] = 2 * x[i]      ->         for i in range(n): ...
                                else:
                                    ...  # as the other steps rewrite it
"""

from __future__ import annotations

import ast
from dataclasses import dataclass

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.cost.work import UNKNOWN_TRIPS, WorkEstimator
from ast_tools.compiler.analysis.ranges.affine import some
from ast_tools.compiler.edits import copies, guarding, prepare
from ast_tools.compiler.edits.names import find_loops
from ast_tools.compiler.edits.trip_counts import (
    ShortLoopGuard,
    TripCounts,
    build_trial,
    find_lengths,
    short_condition,
)
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.transforms.formatting import format_step
from ast_tools.errors import UnsupportedError


@dataclass(frozen=True)
class Cutoff:
    """Fall back on the original nest when it has fewer than `work` operations.

    The nest also falls back when all the loops of one case in `short` are within their trip counts,
    and when any loop in `long` exceeds its trip count. With `rates`, it also does so for sizes on
    which a trial finds the original faster. They are those that `runtime.trials` takes.
    """

    loop: str
    work: int
    short: tuple[TripCounts, ...] = ()
    long: TripCounts = ()
    rates: tuple[float, ...] = ()

    def __str__(self) -> str:
        short, long = list(map(dict, self.short)), dict(self.long)
        return format_step("cutoff", self.loop, self.work, short=short, long=long, rates=self.rates)

    def apply(self, function: ir.Function) -> ir.Function:
        for loop in find_loops(function, self.loop, self):
            function = guarding.add_guards(function, [loop], self.guards(function, loop))
        return function

    def guards(self, function: ir.Function, loop: ir.For) -> list[ir.Guard]:
        summary = f"{self} cannot weigh loop `{loop.name}`"
        prepare.require_movable(function, loop, summary)
        guards = []

        def add(fails: ast.expr, reason: str, kind: type[ir.Guard] = ir.Guard) -> None:
            guards.append(kind(fails, reason, silent=True, is_cost_check=True))

        if self.work > 1:  # A threshold of 1 means no test of the work.
            work = _estimate_work(function, loop, summary)
            small = syntax.expression("work < least", work=work, least=self.work)
            add(small, "there is too little work to repay the rewrite")
        if self.short:
            cases = some(short_condition(function, loop, case, summary) for case in self.short)
            add(cases.node(), "its loops are too short to repay the rewrite", ShortLoopGuard)
        if self.long:
            fits = short_condition(function, loop, self.long, summary)
            add((~fits).node(), "its loops are too long to gain by the rewrite")
        if self.rates and not _leaves_early(loop):
            work = _estimate_work(function, loop, summary)
            if _is_time_loop(loop):
                work = syntax.times(copies.trip_count(loop), work)  # type: ignore[arg-type]
            lengths = (length.node() for length in find_lengths(function, loop))
            guards.append(build_trial(work, self.rates, lengths))
        return guards


def _leaves_early(root: ir.For) -> bool:
    """Whether its time may depend on where a loop ends, so that calls cannot be compared."""
    jumps = (jump for loop in ir.loops([root]) for jump in flow.jumps(loop.body))
    return any(isinstance(jump, ast.Break | ast.Return) for jump in jumps)


def _is_time_loop(loop: ir.For) -> bool:
    repeats = isinstance(loop, ir.Loop) and loop.variable not in flow.read(loop.body)
    return repeats and bool(ir.loops(loop.body))


def _estimate_work(function: ir.Function, loop: ir.For, summary: str) -> ast.expr:
    """Return an expression for the nest's operation count, or refuse if it is not known."""
    effects = effects_of(function, [loop])
    cost = WorkEstimator(effects, UNKNOWN_TRIPS)
    # Count one iteration of a time loop, since threads gain nothing on a small, repeated nest.
    if _is_time_loop(loop):
        work = cost.count(loop.body, (effects.levels[loop],))
        if not cost.is_known:  # If buffers are swapped, the first iteration stands for all.
            cost = WorkEstimator(effects_of(function, loop.body), UNKNOWN_TRIPS)
            work = cost.count(loop.body, ())
            cost.is_known &= not syntax.names_read(work.node()) & (
                flow.assigned([loop]) - flow.loop_carried(loop)
            )
    else:
        work = cost.count((loop,), ())
    if not cost.is_known:
        unknown = (
            f": that depends on `{syntax.brief(cost.first_guess)}`" if cost.first_guess else ""
        )
        raise UnsupportedError(
            summary,
            loop.span,
            f"How much work it has is not known before it runs{unknown}.",
            "Leave out cutoff, or test the size yourself and call one of two kernels.",
        )
    return work.node()
