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
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.edits import copies, prepare
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.lowering.vectors.vectorizer import format_summary
from ast_tools.compiler.normalize.flattening import loops as flattening
from ast_tools.compiler.normalize.flattening.values import FlatBody
from ast_tools.compiler.schedule.cost.iterations import UNIFORM_TRIPS, IterationModel
from ast_tools.compiler.schedule.cost.model import CORES
from ast_tools.compiler.schedule.exceptions import ExceptionOrder, Precheck
from ast_tools.compiler.schedule.nests import outermost_loops
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule
from ast_tools.compiler.transforms.flatten import Flatten
from ast_tools.compiler.transforms.vectorize import Vectorize
from ast_tools.errors import Span, TransformError
from ast_tools.host.target import ANY_HOST, host
from ast_tools.numba_api import threads

SUM_LANES = 16  # This fixes how floats are grouped, so it must not depend on the machine.
_MIN_GAIN = 1.25  # the speed-up that the model must predict
_GOOD_GAIN = 2.5  # An inner loop that gains this much without gathers needs no rival.
# The most that a doubling of the lanes may leave of the time for an iteration. The model sees too
# few of the stalls that a second register hides, and a fourth takes longer to compile.
_DOUBLINGS = (1.1, 0.85, 0.8)
_SHORTEST = 8  # A loop with fewer iterations than this cannot fill a vector.
_INNER_LOOP = 1.1  # In a near tie, an inner loop is better, as it leaves more tiles for threads.


@dataclass(frozen=True)
class _Candidate:
    loop: ir.Loop
    flat: FlatBody
    step: Vectorize
    gain: float
    cycles: float  # of one scalar iteration
    gathers: bool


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
        self.loops = [loop for loop in ir.loops([root]) if isinstance(loop, ir.Loop)]
        is_exact = not self.function.options.may_reassociate
        self.reassociate = reassociate or not is_exact
        regroups = reassociate and is_exact and any(map(self.has_float_sum, self.loops))
        self.host = ANY_HOST if regroups else host()

    def run(self) -> PartialSchedule:
        waiting: list[_Candidate] = []
        for loop in reversed(self.loops):
            inner = [x for x in waiting if x.loop in ir.loops(loop.body)]
            is_served = any(x.gain >= _GOOD_GAIN and not x.gathers for x in inner)
            if not (
                is_served and len(inner) == len(outermost_loops(loop.body))
            ) and self.is_eligible(loop):
                waiting += filter(None, [self.price(loop)])
        while waiting:
            best = max(waiting, key=lambda candidate: self.overall_gain(candidate, waiting))
            related = {*ir.loops([best.loop]), *self.function.ancestors(best.loop)}
            done = self.apply(best)
            waiting = [x for x in waiting if x is not best and not (done and x.loop in related)]
        return self.flatten_rest()

    def flatten_rest(self) -> PartialSchedule:
        """Flatten the outermost scalar loops whose helpers work on arrays of a small fixed size."""
        pending: list[ir.For] = [self.root]
        for loop in pending:
            now = self.schedule.loop(self.schedule.name(loop))
            if now is loop and isinstance(loop, ir.Loop) and self.is_worth_flattening(loop):
                self.schedule, done = self.schedule.attempt(loop, Flatten(self.schedule.name(loop)))
                if done:
                    continue
            pending += outermost_loops(loop.body) if now and not is_whole(now) else ()
        return self.schedule

    def is_worth_flattening(self, loop: ir.Loop) -> bool:
        calls = (x for x in ir.nodes(loop.body) if isinstance(x, ast.Call | ast.BinOp))
        if not any(syntax.is_array(x) for call in calls for x in syntax.children(call)):
            return False
        try:
            function, plain = prepare.canonicalize_in(self.function, loop, "")
            return flattening.flatten_body(function, plain, "").is_specialized
        except (TransformError, LimitExceeded):
            return False

    def overall_gain(self, candidate: _Candidate, others: list[_Candidate]) -> float:
        """Return its speed-up of the outermost candidate that holds it, by Amdahl's law."""
        chain = [*self.function.ancestors(candidate.loop), candidate.loop]
        outer = next(x for loop in chain for x in others if x.loop is loop)
        inside = [x for x in chain[chain.index(outer.loop) + 1 :] if isinstance(x, ir.Loop)]
        runs = math.prod(_known_trips(loop) or UNIFORM_TRIPS for loop in inside)
        share = min(candidate.cycles * runs / outer.cycles, 1)
        return _INNER_LOOP ** len(inside) / (1 - share + share / candidate.gain)

    def has_float_sum(self, loop: ir.Loop) -> bool:
        carried = flow.loop_carried(loop)
        folds = (scalars.match_reduction(self.function, loop.body, name) for name in carried)
        return any(fold and fold.regroups for fold in folds)

    def is_eligible(self, loop: ir.Loop) -> bool:
        """Whether the loop is of the kind that this module takes, and may be independent."""
        function, trips = self.function, _known_trips(loop)
        if not loop.stride or loop.role or trips is not None and trips < _SHORTEST:
            return False
        if any(not isinstance(jump, ast.Continue) for jump in flow.jumps(loop.body)):
            return False
        if not self.schedule.loop(self.schedule.name(loop)) or _has_recurrence(function, loop):
            return False
        if not is_irregular(function, loop):
            return False
        return loop.variable in flow.read(loop.body) and not _overwrites(function, loop)

    def price(self, loop: ir.Loop) -> _Candidate | None:
        summary = format_summary(loop)
        try:
            function, plain = prepare.canonicalize_in(self.function, loop, summary)
            flat = flattening.flatten_for_lanes(function, plain, summary)
        except TransformError as error:
            self.skip(loop, error.cause, error.span)
            return None
        except LimitExceeded:
            self.skip(loop, "It is too large to analyse.")
            return None
        model = IterationModel(function, plain, flat, self.host)
        regroups = self.reassociate and self.has_float_sum(loop)
        lanes = SUM_LANES if self.host is ANY_HOST else _choose_lanes(model)
        scalar, vector = max(model.cycles(1), 1), max(model.cycles(lanes), 1)
        gain = scalar * lanes / vector
        if gain < _MIN_GAIN:
            self.skip_loss(loop, model)
            return None
        least = math.ceil(1.2 * vector / scalar)
        if self.gets_threads(loop):
            least *= CORES if self.host is ANY_HOST else threads.capacity()
        step = Vectorize(self.schedule.name(loop), lanes, regroups, max(least, 2))
        return _Candidate(loop, flat, step, gain, scalar, model.gathers(lanes))

    def gets_threads(self, loop: ir.Loop) -> bool:
        around = [s for s in self.function.ancestors(loop) if isinstance(s, ir.Loop)]
        if any(outer.prange for outer in (*around, loop)):
            return self.schedule.threads and loop.prange and not any(x.prange for x in around)
        return self.schedule.threads and all(x.variable not in flow.read(x.body) for x in around)

    def skip(self, loop: ir.Loop, cause: str, span: Span | None = None) -> None:
        step = Vectorize(self.schedule.name(loop))
        self.schedule = self.schedule.record_refusal(loop, [step], cause, span)

    def skip_loss(self, loop: ir.Loop, model: IterationModel) -> None:
        """Record why lanes would not be faster, by the operation that would cost them most."""
        node = max(model.losses, key=model.losses.__getitem__, default=loop.target)
        if not model.losses[node]:
            return self.skip(loop, "Lanes would be no faster than the code that it gets without.")
        verb = "access" if isinstance(node, ast.Subscript) else "compute"
        cause = (
            f"Lanes would be no faster, since each would {verb} `{syntax.brief(node)}` separately."
        )
        return self.skip(loop, cause, syntax.span_of(node))

    def apply(self, candidate: _Candidate) -> bool:
        try:
            checks = self.exception_checks(candidate)
        except LimitExceeded:
            checks = "It may raise, and is too large to analyse."
        if isinstance(checks, str):
            self.skip(candidate.loop, checks)
            return False
        trial, done = self.schedule.attempt(candidate.loop, *checks, candidate.step)
        steps = (*self.schedule.steps, candidate.step)
        self.schedule = replace(trial, steps=steps, checks=trial.checks + checks) if done else trial
        return done

    def exception_checks(self, candidate: _Candidate) -> tuple[Precheck, ...] | str:
        """Return the checks under which lanes leave what an exception must, or why none do."""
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


def _choose_lanes(model: IterationModel) -> int:
    lanes = model.width
    # A gather's code grows with its lanes, and gets no faster.
    for share in _DOUBLINGS[2:] if model.gathers(lanes) else _DOUBLINGS:
        if lanes >= 64 or model.cycles(2 * lanes) > 2 * share * model.cycles(lanes):
            break
        lanes *= 2
    return lanes


def _known_trips(loop: ir.Loop) -> int | None:
    if syntax.integer_of(loop.start) == 0 and loop.stride == 1:
        return flattening.constant_length(loop.stop)
    return copies.constant_trips(loop)


def _has_recurrence(function: ir.Function, loop: ir.Loop) -> bool:
    """Whether the loop carries a variable that is neither a reduction nor part of an arg-max."""
    carried = flow.loop_carried(loop)
    rest = {name for name in carried if not scalars.match_reduction(function, loop.body, name)}
    selections = filter(None, (scalars.match_selection(function, loop.body, x) for x in rest))
    return bool(rest.difference(*(selection.names for selection in selections)))


def is_irregular(function: ir.Function, loop: ir.Loop) -> bool:
    """Whether the loop needs flattening, or has an inner loop that diverges or has a recurrence."""
    for inner in ir.walk_rewritable(loop.body):
        if isinstance(inner, ir.While):
            return True
        if isinstance(inner, ir.Loop) and (
            copies.has_break(inner.body) or _has_recurrence(function, inner)
        ):
            return True
    return flattening.needs_flattening(function, loop)


def _overwrites(function: ir.Function, loop: ir.Loop) -> bool:
    """Whether every iteration stores to the same elements of some array, as in a time loop."""
    effects = effects_of(function, [loop])
    index, scratch = effects.levels[loop].symbol, None
    for access in effects.accesses:
        is_shared = access.writes and not access.base.depth and not access.fold
        moves = any(x.value.is_opaque or x.value.depends_on(index) for x in access.index)
        if is_shared and not moves:
            scratch = flattening.find_scratch(function, loop) if scratch is None else scratch
            if access.base.name not in scratch:
                return True
    return False
