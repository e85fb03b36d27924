"""The whole plan for one nest: its schedule, and the tests that keep it to the shapes it suits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.ranges.affine import Affine
from ast_tools.compiler.analysis.ranges.solver import TooHard
from ast_tools.compiler.edits.lengths import Lengths
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.schedule import shapes, threads
from ast_tools.compiler.schedule.cost import sizes
from ast_tools.compiler.schedule.cost.model import CORES, Model
from ast_tools.compiler.schedule.cutoffs import least_work
from ast_tools.compiler.schedule.draft import Draft
from ast_tools.compiler.schedule.exceptions import Order
from ast_tools.compiler.schedule.search import Brief, Search
from ast_tools.compiler.transforms.cutoff import Cutoff
from ast_tools.compiler.transforms.specialize import Specialize
from ast_tools.errors import TransformError
from ast_tools.host.target import Host, host

# How floats are grouped must not depend on the machine, so a plan that regroups is made for this.
_ANY_HOST = Host(32, 16, 32 << 10, 512 << 10, 32 << 20, has_masks=False)
_LOSS = 1.03  # past which the plain loop is better
_TINY_GAIN = 0.7  # of the plain loop's time, which is about what unrolling leaves
_FEW_CORES = 1.4  # what threads are sure to give


@dataclass(frozen=True)
class Wishes:
    reassociate: bool
    passed_over: int


def planned(empty: Draft, root: ir.For, wishes: Wishes) -> Draft:
    """The other nests stay as written, so that checking this one's steps is quick."""
    if any(map(_is_scheduled, ir.loops([root]))):
        return empty.declining(root, "it has a schedule already")
    try:
        order = Order(empty.function, root)
        plan = _best(replace(empty, order=order if order.places else None), root, wishes)
        if not plan.steps or not (checks := order.checks(plan.function)):
            return plan
    except (TransformError, TooHard):
        return empty
    checked, done = empty.attempt(root, *checks, *plan.steps)
    return replace(plan, function=checked.function, checks=checks) if done else checked


def _best(empty: Draft, root: ir.For, wishes: Wishes) -> Draft:
    if empty.function.options.may_reassociate:
        return _Planner(empty, root, replace(wishes, reassociate=True), host()).plan()
    if wishes.reassociate:
        plan = _Planner(empty, root, replace(wishes, passed_over=0), _ANY_HOST).plan()
        if regroups(plan, empty):
            return plan
    return _Planner(empty, root, replace(wishes, reassociate=False), host()).plan()


def _is_scheduled(loop: ir.For) -> bool:
    return isinstance(loop, ir.Loop) and bool(loop.mapped or loop.vectorized or loop.staged)


def regroups(plan: Draft, empty: Draft) -> bool:
    """Whether the plan reassociates a float reduction that the empty plan does not."""
    before, after = (
        sum(x.regroups for x in ir.maps(d.function.body).values()) for d in (empty, plan)
    )
    return after > before or any(getattr(step, "reassociate", False) for step in plan.steps)


class _Planner:
    def __init__(self, empty: Draft, root: ir.For, wishes: Wishes, machine: Host) -> None:
        self.empty, self.root, self.name = empty, root, empty.name(root)
        effects = effects_of(empty.function, [root])
        # Each length that only the call knows, innermost first, and a loop that has it.
        self.loops: dict[str, tuple[ir.For, Affine]] = {}
        self.sharing: list[tuple[str, ir.For]] = []  # and every such loop
        given: dict[str, int] = {}
        for level, count in reversed(sizes.counts(effects).items()):
            loop, found = level.loop, sizes.length_in(count)
            if isinstance(loop, ir.For) and count and found and loop in ir.loops([root]):
                self.loops.setdefault(found[0], (loop, count))
                self.sharing.insert(0, (found[0], loop))
                if (trips := dict(empty.lengths).get(empty.name(loop))) is not None:
                    given[found[0]] = max((trips - count.constant) // found[1], 1)
        model = Model(
            machine, CORES if empty.threads else 1, empty.function.options.may_reassociate
        )
        self.typical = sizes.typical(effects)
        self.brief = Brief(model, self.typical.where(given), wishes.reassociate, wishes.passed_over)
        self.given = given

    def plan(self) -> Draft:
        empty, root = self.empty, self.root
        provisional = Cutoff(self.name, least_work(root, ()))
        start, can_weigh = empty.attempt(root, provisional, whole=False)
        search = Search(start, root, self.brief)
        plan = search.run()
        steps = plan.steps[len(start.steps) :]
        if not steps:
            return replace(empty, skipped=plan.skipped[len(start.skipped) :])
        if not can_weigh:
            shapes_alone = Cutoff(self.name, 1, self.losses(search), plan.most)
            if shapes_alone.short or shapes_alone.long:
                tested, done = empty.attempt(root, shapes_alone, *steps)
                if done:
                    return replace(tested, skipped=plan.skipped)
            return self.checked(plan, steps)
        cutoff = Cutoff(self.name, least_work(root, steps), self.losses(search), plan.most)
        if tiny := self.tiny(search):
            second = Specialize(self.name, tiny)
            if both := self.with_second_form(cutoff, second, steps):
                return replace(both, skipped=plan.skipped)
        return self.checked(_with_cutoff(plan, cutoff, root, empty.function), (cutoff, *steps))

    def checked(self, plan: Draft, steps: tuple[ir.Step, ...]) -> Draft:
        """Threads were added without a look at the marks on the loops that they take."""
        if plan.attempt(self.root)[1]:
            return plan
        return replace(self.empty, skipped=plan.skipped).attempt(self.root, *steps)[0]

    def slowdown(self, search: Search, at: sizes.Sizes, cores: float) -> float:
        """Of the schedule on so many cores, against the plain loop on one."""
        alone, shared = (
            replace(self.brief.model, cores=n, finds_threads=False) for n in (1, cores)
        )
        plain = sum(alone.cycles(sketch, at) for sketch in search.plain)
        return sum(shared.cycles(sketch, at) for sketch in search.sketches) / max(plain, 1)

    def losses(self, search: Search) -> tuple[Lengths, ...]:
        def loses(at: sizes.Sizes) -> bool:
            return self.slowdown(search, at, _FEW_CORES) > _LOSS

        def is_given(case: Mapping[str, int]) -> bool:
            return all(self.given.get(key, math.inf) <= most for key, most in case.items())

        cases = shapes.losses(loses, self.typical, list(self.loops))
        return tuple(self.named(case) for case in cases if not is_given(case))

    def tiny(self, search: Search) -> Lengths:
        """The inner loops, if the schedule loses when all of them are short: an n x 3 table."""
        own = {key for key, loop in self.sharing if loop is self.root}
        inner = {key: shapes.TINY for key in self.loops if key not in own}
        loops = [loop for key, loop in self.sharing if key in inner]
        from_zero = not any(self.loops[k][1].constant or k in self.typical.values for k in inner)
        if not (own and from_zero and 2 <= len(loops) <= 5):
            return ()
        if any(self.given.get(key, 0) > shapes.TINY for key in inner):
            return ()
        at = shapes.stretched(self.typical, list(self.loops), dict.fromkeys(inner, 3))
        in_lanes = any(axis.lanes > 1 for sketch in search.sketches for axis in sketch.axes)
        wanted = in_lanes and self.slowdown(search, at, 1) > _TINY_GAIN
        return tuple((self.empty.name(loop), shapes.TINY) for loop in loops if wanted)

    def named(self, case: Mapping[str, int]) -> Lengths:
        at = self.typical.where(case)
        loops = (self.loops[key] for key in reversed([*case]))
        return tuple((self.empty.name(loop), at.trips(count)) for loop, count in loops)

    def with_second_form(
        self, cutoff: Cutoff, second: Specialize, steps: tuple[ir.Step, ...]
    ) -> Draft | None:
        draft, done = self.empty.attempt(self.root, cutoff, second, whole=False)
        if not done:
            return None
        short = [root for root in threads.roots(draft.function) if root.role == "short"]
        short = [root for root in short if root not in ir.loops(self.empty.function.body)]
        if draft.threads:
            draft = threads.threaded(draft, short, self.brief.reassociate)
        draft, done = draft.attempt(self.root, *steps)
        return draft if done else None


def _with_cutoff(plan: Draft, cutoff: Cutoff, root: ir.For, original: ir.Function) -> Draft:
    """The plan with this in place of the provisional cutoff that it starts with."""
    assert isinstance(plan.steps[0], Cutoff)
    (old,), new = (step.guards(original, root) for step in (plan.steps[0], cutoff))

    def changed(site: ir.Statement) -> ir.Block:
        if not isinstance(site, ir.Guarded):
            return (site,)
        groups = (new if syntax.same(guard.fails, old.fails) else [guard] for guard in site.guards)
        return (replace(site, guards=tuple(guard for group in groups for guard in group)),)

    def swapped(function: ir.Function) -> ir.Function:
        return replace(function, body=ir.transform(function.body, changed))

    return replace(
        plan, function=ir.applied(swapped, plan.function), steps=(cutoff, *plan.steps[1:])
    )
