"""This module plans one nest: it runs the search, and guards the result against bad sizes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.ranges.affine import Affine
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.edits.trip_counts import TripCounts
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.schedule import iterations, nests, shapes, threads
from ast_tools.compiler.schedule.code_size import code_size, max_growth
from ast_tools.compiler.schedule.cost import sizes
from ast_tools.compiler.schedule.cost.model import CORES, Model, predict_rates
from ast_tools.compiler.schedule.cutoffs import work_threshold
from ast_tools.compiler.schedule.exceptions import ExceptionOrder
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule
from ast_tools.compiler.schedule.search import Search, SearchOptions
from ast_tools.compiler.transforms.cutoff import Cutoff
from ast_tools.compiler.transforms.specialize import Specialize
from ast_tools.errors import TransformError
from ast_tools.host.target import ANY_HOST, Host, host

_MAX_SLOWDOWN = 1.03  # the slowdown above which the plain loop is used
_TINY_GAIN = 0.7  # the fraction of the plain loop's time that unrolling tiny loops leaves
_FEW_CORES = 1.4  # the speed-up that threads are sure to give


def plan_nest(
    empty: PartialSchedule, root: ir.For, reassociate: bool, skip_best: int
) -> PartialSchedule:
    """Extend `empty` with steps for `root`. Other nests stay as written, to keep checks quick."""
    if any(map(nests.is_scheduled, ir.loops([root]))):
        return empty.record_skipped(root, "it has a schedule already")
    if nests.is_framed(empty.function, root):
        empty = replace(empty, threads=False)  # The frame has them.
    whole = empty if skip_best else iterations.vectorize_iterations(empty, root, reassociate)
    rest = replace(whole, steps=(), checks=())
    if whole.steps:
        root = next(x for x in ir.loops(whole.function.body) if _key(x) == _key(root))
    rest = _search_nest(rest, root, reassociate, skip_best)
    return replace(rest, steps=whole.steps + rest.steps, checks=whole.checks + rest.checks)


def _key(loop: ir.For) -> object:
    return loop.line, loop.labels


def _search_nest(
    empty: PartialSchedule, root: ir.For, reassociate: bool, skip_best: int
) -> PartialSchedule:
    try:
        order = ExceptionOrder(empty.function, root)
        start = replace(empty, exception_order=order if order.signatures else None)
        plan = _choose_plan(start, root, reassociate, skip_best)
        if not plan.steps or not (checks := order.checks(plan.function)):
            return plan
    except (TransformError, LimitExceeded):
        return empty
    checked, done = empty.attempt(root, *checks, *plan.steps)
    return replace(plan, function=checked.function, checks=checks) if done else checked


def _choose_plan(
    empty: PartialSchedule, root: ir.For, reassociate: bool, skip_best: int
) -> PartialSchedule:
    fastmath = empty.function.options.may_reassociate
    if reassociate and not fastmath:
        plan = _Planner(empty, root, ANY_HOST, reassociate=True, skip_best=0).plan()
        if regroups(plan, empty):
            return plan
    return _Planner(empty, root, host(), reassociate=fastmath, skip_best=skip_best).plan()


def regroups(plan: PartialSchedule, empty: PartialSchedule) -> bool:
    """Whether the plan reassociates a float reduction that the empty plan does not."""
    before, after = (
        sum(x.regroups for x in ir.maps(d.function.body).values()) for d in (empty, plan)
    )
    return after > before or any(getattr(step, "reassociate", False) for step in plan.steps)


class _Planner:
    def __init__(
        self, empty: PartialSchedule, root: ir.For, machine: Host, reassociate: bool, skip_best: int
    ) -> None:
        self.empty, self.root, self.name = empty, root, empty.name(root)
        effects = effects_of(empty.function, [root])
        # For each symbolic length, innermost first: one loop of that length, and its trip count.
        self.loops: dict[str, tuple[ir.For, Affine]] = {}
        self.sharing: list[tuple[str, ir.For]] = []  # every loop of each length
        given: dict[str, int] = {}
        own = ir.loops(root.body if nests.is_framed(empty.function, root) else [root])
        for level, count in reversed(sizes.trip_bounds(effects).items()):
            loop, found = level.loop, sizes.length_symbol(count)
            if isinstance(loop, ir.For) and count and found and loop in own:
                self.loops.setdefault(found[0], (loop, count))
                self.sharing.insert(0, (found[0], loop))
                if (trips := dict(empty.lengths).get(empty.name(loop))) is not None:
                    given[found[0]] = max((trips - count.constant) // found[1], 1)
        model = Model(
            machine, CORES if empty.threads else 1, empty.function.options.may_reassociate
        )
        self.typical = sizes.guess_sizes(effects)
        self.options = SearchOptions(model, self.typical.with_values(given), reassociate, skip_best)
        self.given = given

    def plan(self) -> PartialSchedule:
        empty, root = self.empty, self.root
        provisional = Cutoff(self.name, work_threshold(root, ()))
        start, is_work_known = empty, False
        if not nests.is_framed(
            empty.function, root
        ):  # The frame chooses how many rows a sweep gets.
            start, is_work_known = empty.attempt(root, provisional, whole=False)
        # The size of the code must not decide between plans that group floats differently.
        if self.options.model.host is not ANY_HOST:
            room = max_growth(empty.function, root)
            start = replace(start, max_size=code_size(start.function.body) + room)
        search = Search(start, root, self.options)
        plan = search.run()
        steps = plan.steps[len(start.steps) :]
        if not steps:
            return replace(empty, skipped=empty.skipped + plan.skipped[len(start.skipped) :])
        short = self.losing_cases(search)
        if not is_work_known:
            if short or plan.max_trips:
                shapes_alone = Cutoff(self.name, 1, short, plan.max_trips)
                tested, done = empty.attempt(root, shapes_alone, *steps)
                if done:
                    return replace(tested, skipped=plan.skipped)
            return self.verify(plan, steps)
        rates = () if regroups(plan, empty) else predict_rates(search.plain, self.typical)
        cutoff = Cutoff(self.name, work_threshold(root, steps), short, plan.max_trips, rates)
        if tiny := self.tiny_loops(search):
            second = Specialize(self.name, tiny)
            if both := self.try_specialize(cutoff, second, steps):
                return replace(both, skipped=plan.skipped)
        return self.verify(_replace_cutoff(plan, cutoff, root, empty.function), (cutoff, *steps))

    def verify(self, plan: PartialSchedule, steps: tuple[ir.Step, ...]) -> PartialSchedule:
        """Return the plan if it lowers, or else retry its steps. Its maps were added unchecked."""
        if plan.attempt(self.root)[1]:
            return plan
        return replace(self.empty, skipped=plan.skipped).attempt(self.root, *steps)[0]

    def slowdown(self, search: Search, at: sizes.Sizes, cores: float) -> float:
        """Return the schedule's time on `cores` cores, divided by the plain loop's on one."""
        alone, shared = (
            replace(self.options.model, cores=n, finds_threads=False) for n in (1, cores)
        )
        at = at.with_values(self.inner_lengths(search, at))
        before = Counter(alone.cycles(summary, at) for summary in search.plain)
        after = Counter(shared.cycles(summary, at) for summary in search.summaries)
        # Loops that the schedule leaves alone would only dilute the ratio.
        return sum((after - before).elements()) / max(sum((before - after).elements()), 1)

    def inner_lengths(self, search: Search, at: sizes.Sizes) -> dict[str, int]:
        """Return the lengths under the names that nests inside a time loop have for them."""
        keys = {_key(loop): key for key, loop in self.sharing}
        return {
            found[0]: at.values.get(keys[_key(loop)], at.long)
            for summary in search.plain
            for loop in summary.hot.loops
            if _key(loop) in keys and (found := sizes.length_symbol(summary.hot.count(loop)))
            if found[0] not in self.loops
        }

    def losing_cases(self, search: Search) -> tuple[TripCounts, ...]:
        """Return the cases of short loops in which the schedule is slower than the plain loop."""

        def loses(at: sizes.Sizes) -> bool:
            return self.slowdown(search, at, _FEW_CORES) > _MAX_SLOWDOWN

        def is_given(case: Mapping[str, int]) -> bool:
            return all(self.given.get(key, math.inf) <= most for key, most in case.items())

        cases = shapes.find_losing_shapes(loses, self.typical, list(self.loops))
        return tuple(self.name_case(case) for case in cases if not is_given(case))

    def tiny_loops(self, search: Search) -> TripCounts:
        """Return the inner loops to specialize, if vectors lose when all are tiny, as in n x 3."""
        own = {key for key, loop in self.sharing if loop is self.root}
        inner = {key: shapes.TINY for key in self.loops if key not in own}
        loops = [loop for key, loop in self.sharing if key in inner]
        from_zero = not any(self.loops[k][1].constant or k in self.typical.values for k in inner)
        if not (own and from_zero and 2 <= len(loops) <= 5):
            return ()
        if any(self.given.get(key, 0) > shapes.TINY for key in inner):
            return ()
        at = shapes.make_lopsided(self.typical, list(self.loops), dict.fromkeys(inner, 3))
        is_vectorized = any(axis.lanes > 1 for summary in search.summaries for axis in summary.axes)
        wanted = is_vectorized and self.slowdown(search, at, 1) > _TINY_GAIN
        return tuple((self.empty.name(loop), shapes.TINY) for loop in loops if wanted)

    def name_case(self, case: Mapping[str, int]) -> TripCounts:
        at = self.typical.with_values(case)
        loops = (self.loops[key] for key in reversed([*case]))
        return tuple((self.empty.name(loop), at.trips(count)) for loop, count in loops)

    def try_specialize(
        self, cutoff: Cutoff, second: Specialize, steps: tuple[ir.Step, ...]
    ) -> PartialSchedule | None:
        schedule, done = self.empty.attempt(self.root, cutoff, second, whole=False)
        if not done:
            return None
        short = [root for root in nests.roots(schedule.function) if root.role == "short"]
        short = [root for root in short if root not in ir.loops(self.empty.function.body)]
        if schedule.threads:
            schedule = threads.map_to_threads(schedule, short, self.options.reassociate)
        schedule, done = schedule.attempt(self.root, *steps)
        return schedule if done else None


def _replace_cutoff(
    plan: PartialSchedule, cutoff: Cutoff, root: ir.For, original: ir.Function
) -> PartialSchedule:
    """Replace the provisional cutoff that the plan starts with by `cutoff`."""
    assert isinstance(plan.steps[0], Cutoff)
    (old,), new = (step.guards(original, root) for step in (plan.steps[0], cutoff))
    others = set(ir.walk(original.body))

    def replace_in(site: ir.Statement) -> ir.Block:
        if not isinstance(site, ir.Guarded):
            return (site,)
        groups = (
            new if syntax.is_same(guard.fails, old.fails) else [guard] for guard in site.guards
        )
        return (replace(site, guards=tuple(guard for group in groups for guard in group)),)

    def replace_guards(function: ir.Function) -> ir.Function:
        return replace(function, body=ir.transform(function.body, replace_in, others))

    return replace(
        plan, function=ir.run_stage(replace_guards, plan.function), steps=(cutoff, *plan.steps[1:])
    )
