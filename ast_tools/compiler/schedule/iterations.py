"""This module vectorizes whole iterations: each lane runs one, with all that it calls.

It takes the loops that the search cannot see into or cannot price: those with helpers, tuples or
private arrays, and those with inner loops that diverge or that carry a recurrence. It flattens each
candidate, lets `cost.iterations` price it, and picks the loops that save the most in their nest.
"""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.edits import copies, prepare
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.lowering.vectors.vectorizer import format_summary
from ast_tools.compiler.normalize.flattening import loops as flattening
from ast_tools.compiler.normalize.flattening.values import FlatBody
from ast_tools.compiler.schedule.cost.iterations import IterationModel
from ast_tools.compiler.schedule.exceptions import ExceptionOrder, Precheck
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule
from ast_tools.compiler.transforms.vectorize import Vectorize
from ast_tools.errors import TransformError
from ast_tools.host.target import ANY_HOST, Host, host
from ast_tools.numba_api import threads

SUM_LANES = 16  # This fixes how floats are grouped, so it must not depend on the machine.
_MIN_GAIN = 1.3  # the speed-up that the model must predict
_WIDER = 0.85  # Twice the lanes must take at most this share of the time for each iteration.
_SHORTEST = 8  # A loop with fewer iterations than this cannot fill a vector.
_INNER_LOOP = 0.9  # In a near tie, an inner loop is better, as it leaves more tiles for threads.


@dataclass(frozen=True)
class _Candidate:
    loop: ir.Loop
    flat: FlatBody
    step: Vectorize
    gain: float
    cycles: float  # of one scalar iteration


def vectorize_iterations(
    schedule: PartialSchedule, root: ir.For, reassociate: bool
) -> PartialSchedule:
    """Extend the schedule with `vectorize` for the loops of this nest that gain from it."""
    return _Chooser(schedule, root, reassociate).run()


def is_whole(loop: ir.Statement) -> bool:
    """Whether the loop has been flattened and vectorized, so that its inner loops are settled."""
    return isinstance(loop, ir.Loop) and bool(loop.vectorized and loop.vectorized.min_trips)


class _Chooser:
    def __init__(self, schedule: PartialSchedule, root: ir.For, reassociate: bool) -> None:
        self.schedule, self.function, self.root = schedule, schedule.function, root
        exact = not self.function.options.may_reassociate
        self.reassociate = reassociate or not exact
        sums = any(
            self.has_float_sum(loop) for loop in ir.loops([root]) if isinstance(loop, ir.Loop)
        )
        self.host: Host = ANY_HOST if reassociate and exact and sums else host()

    def run(self) -> PartialSchedule:
        loops = [loop for loop in ir.loops([self.root]) if isinstance(loop, ir.Loop)]
        waiting = [
            found for loop in loops if self.is_eligible(loop) and (found := self.price(loop))
        ]
        while waiting:
            best = max(waiting, key=lambda candidate: self.saving(candidate, waiting))
            related = {*ir.loops([best.loop]), *self.function.ancestors(best.loop)}
            done = self.apply(best)
            waiting = [x for x in waiting if x is not best and not (done and x.loop in related)]
        return self.schedule

    def saving(self, candidate: _Candidate, others: list[_Candidate]) -> float:
        """Return the cycles that it saves in one iteration of the outermost candidate around it."""
        around = [s for s in self.function.ancestors(candidate.loop) if isinstance(s, ir.Loop)]
        outer = next((x for x in others if x.loop in around), candidate)
        inside = [*around, candidate.loop][[*around, candidate.loop].index(outer.loop) + 1 :]
        runs = math.prod(copies.constant_trips(loop) or 50 for loop in inside)
        share = min(candidate.cycles * runs / outer.cycles, 1)
        return (1 - share + share / candidate.gain) ** -1 / _INNER_LOOP ** len(inside)

    def has_float_sum(self, loop: ir.Loop) -> bool:
        folds = (
            scalars.match_reduction(self.function, loop.body, x) for x in flow.loop_carried(loop)
        )
        return any(fold and fold.regroups for fold in folds)

    def is_eligible(self, loop: ir.Loop) -> bool:
        function, trips = self.function, copies.constant_trips(loop)
        if not loop.stride or loop.role or trips is not None and trips < _SHORTEST:
            return False
        if loop.variable not in flow.read(loop.body) or not self.schedule.loop(
            self.schedule.name(loop)
        ):
            return False
        if any(not isinstance(jump, ast.Continue) for jump in flow.jumps(loop.body)):
            return False
        for name in flow.loop_carried(loop):
            fold = scalars.match_reduction(function, loop.body, name)
            if not fold and not _is_selected(function, loop, name):
                return False
        return _is_irregular(function, loop) or flattening.needs_flattening(function, loop)

    def price(self, loop: ir.Loop) -> _Candidate | None:
        name, summary = self.schedule.name(loop), format_summary(loop)
        try:
            function, plain = prepare.canonicalize_in(self.function, loop, summary)
            flat = flattening.flatten_for_lanes(function, plain, summary)
        except (TransformError, LimitExceeded) as error:
            self.skip(
                loop,
                getattr(error, "span", None),
                getattr(error, "cause", "") or "It is too large to analyse.",
            )
            return None
        model = IterationModel(function, plain, flat.block, self.host)
        regroups = self.reassociate and self.has_float_sum(loop)
        scalar, lanes = model.cycles(1), model.width
        if regroups and self.host is ANY_HOST:
            lanes = SUM_LANES
        else:
            while (
                lanes < 4 * model.width
                and lanes < 64
                and model.cycles(2 * lanes) < 2 * _WIDER * model.cycles(lanes)
            ):
                lanes *= 2
        vector = model.cycles(lanes)
        gain = scalar * lanes / max(vector, 1)
        if __import__("os").environ.get("DBG"):
            print(
                "PRICE",
                function.node.name,
                name,
                f"scalar {scalar:.0f} lanes {lanes} gain {gain:.2f}",
                [
                    round(scalar * n * model.width / model.cycles(n * model.width), 2)
                    for n in (1, 2, 4)
                ],
            )
        if x := __import__("os").environ.get("LANES"):
            lanes, gain = int(x), max(gain, 1.31)
        if gain < _MIN_GAIN:
            self.skip_loss(loop, model)
            return None
        least = math.ceil(1.2 * vector / scalar)
        if self.gets_threads(loop):
            least *= threads.capacity() if self.host is not ANY_HOST else 4
        return _Candidate(loop, flat, Vectorize(name, lanes, regroups, max(least, 2)), gain, scalar)

    def gets_threads(self, loop: ir.Loop) -> bool:
        around = [s for s in self.function.ancestors(loop) if isinstance(s, ir.Loop)]
        if any(outer.prange for outer in (*around, loop)):
            return self.schedule.threads and loop.prange and not any(x.prange for x in around)
        return self.schedule.threads and all(x.variable not in flow.read(x.body) for x in around)

    def skip(self, loop: ir.Loop, span: object, cause: str) -> None:
        line = getattr(span, "line", 0)
        where = f"Line {line}: " if line and line != loop.line else ""
        step = Vectorize(self.schedule.name(loop))
        self.schedule = self.schedule.record_skipped(loop, f"{step}. {where}{cause}")

    def skip_loss(self, loop: ir.Loop, model: IterationModel) -> None:
        """Record why lanes would not be faster, by the operation that would cost them most."""
        ((node, cycles),) = model.losses.most_common(1) or [(loop.target, 0)]
        text = syntax.key(node)
        text = text if len(text) <= 40 else f"{text[:37]}..."
        if not cycles:
            cause = "Lanes would be no faster, since they would often wait for each other."
        elif isinstance(node, ast.Subscript):
            cause = f"Lanes would be no faster, since each would access `{text}` separately."
        else:
            cause = f"Lanes would be no faster, since each would compute `{text}` separately."
        self.skip(loop, syntax.span_of(node), cause)

    def apply(self, candidate: _Candidate) -> bool:
        loop = candidate.loop
        try:
            checks = self.exception_checks(candidate)
        except LimitExceeded:
            checks = "It may raise, and is too large to analyse."
        if isinstance(checks, str):
            self.skip(loop, None, checks)
            return False
        trial, done = self.schedule.attempt(loop, *checks, candidate.step)
        steps = (*self.schedule.steps, candidate.step)
        self.schedule = replace(trial, steps=steps, checks=trial.checks + checks) if done else trial
        return done

    def exception_checks(self, candidate: _Candidate) -> tuple[Precheck, ...] | str:
        """Return the checks under which lanes leave what an exception must, or else why none do."""
        loop, flat = candidate.loop, candidate.flat
        bare = replace(loop, body=flat.block)
        function = flattening.declare(self.function.replace_statements([loop], [bare]), flat.block)
        root = ir.loops(function.body)[ir.loops(self.function.body).index(self.root)]
        order = ExceptionOrder(function, root)
        marked = replace(bare, vectorized=ir.Vectorized(None))
        scheduled = function.replace_statements([bare], [marked])
        if why := order.objection(scheduled):
            return why
        # A dry run is a slice of the flat body, and so needs its guards.
        first = tuple(map(flattening.as_guard, flat.guards))
        checks = order.checks(scheduled)
        return tuple(replace(x, guards=first + x.guards) if x.dry_run else x for x in checks)


def _is_selected(function: ir.Function, loop: ir.Loop, name: str) -> bool:
    """Whether the variable is the best value of an arg-max, or one that is kept with it."""
    found = (scalars.match_selection(function, loop.body, x) for x in flow.loop_carried(loop))
    return any(selection and name in selection.names for selection in found)


def _is_irregular(function: ir.Function, loop: ir.Loop) -> bool:
    """Whether an inner loop has a trip count or a recurrence that the search cannot price."""
    for inner in ir.walk_rewritable(loop.body):
        if isinstance(inner, ir.While):
            return True
        if not isinstance(inner, ir.Loop):
            continue
        is_counted = flow.assigned(loop.body).isdisjoint(syntax.names_read(*inner.bounds))
        reads = any(
            isinstance(x, ast.Subscript) and not flow.is_shape(x.value)
            for b in inner.bounds
            for x in syntax.walk(b)
        )
        if copies.has_break(inner.body) or reads or not is_counted and False:
            return True
        for name in flow.loop_carried(inner):
            if not scalars.match_reduction(function, inner.body, name) and not _is_selected(
                function, inner, name
            ):
                return True
    return False
