"""This module finds the series of sweeps in a function, and fuses or time-tiles each that it can.

It comes before the search of each nest, since it decides what the nests are. Only nests that stream
through their arrays take part. One that uses each element many times, such as a matrix product,
gains more from tiles of its own.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.dependences import origins
from ast_tools.compiler.analysis.dependences.stages import StageError
from ast_tools.compiler.analysis.ranges.integers import Level
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.edits import guarding
from ast_tools.compiler.schedule.cost import sizes
from ast_tools.compiler.schedule.cost.inner_loop import InnerLoop
from ast_tools.compiler.schedule.cost.model import predict_rates
from ast_tools.compiler.schedule.cost.summary import NestSummary
from ast_tools.compiler.schedule.cutoffs import LEAST_WORK
from ast_tools.compiler.schedule.exceptions import guards_for_any_order
from ast_tools.compiler.schedule.nests import outermost_loops
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule
from ast_tools.compiler.transforms.fuse_tiles import FuseTiles
from ast_tools.compiler.transforms.time_tile import TimeTile, is_repetition
from ast_tools.errors import TransformError

_MAX_REUSE = 200  # the most iterations for each element, in a nest that streams
_FIRST_TRY, _MAX_SERIES = 5, 40  # nests in one group


def plan_series(schedule: PartialSchedule, reassociate: bool) -> PartialSchedule:
    planner = _Planner(schedule, reassociate)
    if not schedule.function.options.boundscheck:
        planner.visit(schedule.function.body)
    return planner.schedule


@dataclass
class _Planner:
    schedule: PartialSchedule
    reassociate: bool

    def visit(self, block: ir.Block) -> None:
        """Plan a block of the function as it was at the start. Loops are found again by name."""
        looping = (s for s in guarding.unwrap(block) if ir.loops([s]))
        for is_series, run in groupby(looping, self.may_join):
            if is_series:
                self.fuse(list(run))  # type: ignore[arg-type]
            else:
                for statement in run:
                    self.visit_inside(statement)

    def visit_inside(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.For):
            if not _is_time_loop(self.schedule.function, statement):
                return
            if self.tile_in_time(statement):
                return
        for block in statement.blocks[isinstance(statement, ir.FailedGuard) :]:
            self.visit(block)

    def tile_in_time(self, loop: ir.For) -> bool:
        inner = loop
        while len(nests := outermost_loops(inner.body)) == 1 and is_repetition(nests[0]):
            inner = nests[0]
        if not all(map(self.streams, nests)):
            return False
        before, name = self.schedule, self.schedule.name(loop)
        step = TimeTile(name, before.threads, LEAST_WORK, self.rates(nests), guards_for_any_order)
        error = self.apply(loop, step)
        if error and len(nests) == 1 and not ir.loops(nests[0].body):
            self.schedule = before  # This may be any nest of two loops, so a note would mislead.
        return error is None

    def rates(self, nests: list[ir.For]) -> tuple[float, ...]:
        function = self.schedule.function
        leaves = [x for x in ir.loops(nests) if isinstance(x, ir.Loop) and not ir.loops(x.body)]
        summaries = [NestSummary.of(InnerLoop(function, leaf)) for leaf in leaves]
        guesses = (sizes.guess_sizes(effects_of(function, [nest])) for nest in nests)
        return predict_rates(summaries, min(guesses, key=lambda guess: guess.long))

    def streams(self, nest: ir.Statement) -> bool:
        """Whether it is a plain nest that stores row by row, and uses each element a few times."""
        function = self.schedule.function
        if not isinstance(nest, ir.Loop) or not nest.labels or _is_marked(nest):
            return False
        effects = effects_of(function, [nest])
        if effects.obstacles or effects.looping_calls or _is_time_loop(function, nest):
            return False
        if any(isinstance(s, ir.While | ir.ForEach) for s in ir.walk_rewritable([nest])):
            return False
        guess, counts = sizes.guess_sizes(effects), sizes.trip_bounds(effects)
        points = elements = 0
        for access in effects.accesses:
            moving = _moving_levels(access)
            if access.writes and access.base.node and effects.levels[nest] not in moving:
                return False
            points = max(points, math.prod(guess.trips(counts[x]) for x in access.levels))
            elements = max(elements, math.prod(guess.trips(counts[x]) for x in moving))
        return 0 < points <= _MAX_REUSE * elements

    def may_join(self, nest: ir.Statement) -> bool:
        """Whether it streams, and writes a border only of an array that may be contracted."""
        function = self.schedule.function
        if not self.streams(nest):
            return False
        stores = (x for x in effects_of(function, [nest]).accesses if x.writes and x.base.node)
        borders = (x.base.node for x in stores if not _is_whole_sweep(x))
        return all(origins.is_allocated_here(function, array) for array in borders if array)

    def fuse(self, nests: list[ir.Loop]) -> None:
        """Fuse the nests in groups, each as long as it can be."""
        for run in self.connected(nests):
            while run[1:]:
                run = run[self.fuse_first(run) :]

    def fuse_first(self, nests: list[ir.Loop]) -> int:
        """Fuse as many of the first nests as will join, and return their number, or else 1.

        The group doubles until a nest is refused, so the work is in proportion to its length.
        """
        start, fused, limit = self.schedule, 1, min(len(nests), _MAX_SERIES)
        count, best = min(_FIRST_TRY, limit), self.schedule
        while count > fused:
            self.schedule, group = start, next(self.connected(nests[:count]), [])
            if group[:1] != nests[:1] or len(group) <= fused:
                break
            names = tuple(map(start.name, group))
            step = FuseTiles(names, start.threads, self.reassociate, guards_for_any_order)
            if (error := self.apply(group[0], step)) is None:
                best, fused, count = self.schedule, len(group), min(2 * count, limit)
                continue
            best = (
                self.schedule if len(group) == 2 else best
            )  # Only the closest refusal gets a note.
            line = error.line if isinstance(error, StageError) else group[-1].line
            count = limit = min(sum(nest.line < line for nest in group), len(group) - 1)
        self.schedule = best
        return fused

    def connected(self, nests: list[ir.Loop]) -> Iterator[list[ir.Loop]]:
        """Cut the nests wherever the later ones read no array of the earlier. Yield the runs."""
        function = self.schedule.function
        accesses = (effects_of(function, [nest]).accesses for nest in nests)
        swept = [list(filter(_is_whole_sweep, own)) for own in accesses]
        touched = [{x.base.name for x in own} for own in swept]
        read = [{x.base.name for x in own if x.fold or not x.writes} for own in swept]
        last_read = {name: at for at, names in enumerate(read) for name in names}
        first = reach = 0
        for at, names in enumerate(touched):
            reach = max(reach, at, *(last_read.get(name, 0) for name in names))
            if reach == at:
                yield from [nests[first : at + 1]] if at > first else []
                first = at + 1

    def apply(self, subject: ir.For, step: ir.Step) -> Exception | None:
        """Add the step to the schedule, or else note its refusal and return that."""
        try:
            function = ir.run_stage(step.apply, self.schedule.function)
        except (TransformError, LimitExceeded) as error:
            self.schedule = self.schedule.record_error(subject, [step], error)
            return error
        self.schedule = replace(
            self.schedule, function=function, steps=(*self.schedule.steps, step)
        )
        return None


def _moving_levels(access: Access) -> list[Level]:
    values = [place.value for place in access.index]
    return [x for x in access.levels if any(v.is_opaque or v.depends_on(x.symbol) for v in values)]


def _is_whole_sweep(access: Access) -> bool:
    """Whether the access moves along every axis, as one that only touches a border does not."""
    return all(place.value.varies for place in access.index)


def _is_time_loop(function: ir.Function, loop: ir.For) -> bool:
    """Whether each iteration sweeps over the same elements, or over the next slice of a history."""
    if not isinstance(loop, ir.Loop) or not ir.loops(loop.body) or _is_marked(loop):
        return False
    if loop.prange and function.options.honours_prange:
        return False
    accesses = effects_of(function, loop.body).accesses
    for store in (x for x in accesses if x.writes and _moving_levels(x)):
        timed = [axis for axis, x in enumerate(store.index) if x.value.variables & {loop.variable}]
        others = (x for x in accesses if x.base == store.base)
        is_history = any(
            (x.index[a].value - store.index[a].value).value for x in others for a in timed
        )
        is_kept = store.base.node or flow.loop_carried(loop)
        if is_kept and (is_history or not timed):
            return True
    return False


def _is_marked(nest: ir.For) -> bool:
    """Whether a step has changed a loop of the nest."""
    marks = ("mapped", "vectorized", "staged", "unrolled", "role")
    return any(getattr(loop, mark, None) for loop in ir.loops([nest]) for mark in marks)
