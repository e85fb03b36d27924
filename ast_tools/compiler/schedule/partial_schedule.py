"""A partial schedule holds the steps accepted so far, and the function that they produce."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.edits.names import loops_named, split_label
from ast_tools.compiler.edits.trip_counts import TripCounts
from ast_tools.compiler.ir.decisions import NotVectorized, Skipped
from ast_tools.compiler.lowering.finish import check_new_marks, expand_marks
from ast_tools.compiler.schedule.code_size import code_size
from ast_tools.compiler.schedule.exceptions import ExceptionOrder, Precheck
from ast_tools.compiler.transforms.split import Split
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.compiler.transforms.vectorize import Vectorize
from ast_tools.errors import Span, TransformError


@dataclass(frozen=True)
class PartialSchedule:
    function: ir.Function
    steps: tuple[ir.Step, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    threads: bool = True  # If false, a `tile_map` only tiles.
    is_helper: bool = False  # Compiled code calls the function, perhaps for each element.
    max_trips: TripCounts = ()  # trip counts above which the plain loop is faster
    lengths: TripCounts = ()  # the trip counts that the caller expects, where known
    exception_order: ExceptionOrder | None = None  # set if the nest that is being planned may raise
    checks: tuple[Precheck, ...] = ()  # applied before the steps, and not shown as decorators
    max_size: float = math.inf  # the `code_size` to which steps may take the function

    def attempt(
        self, subject: ir.For, *steps: ir.Step, whole: bool = True
    ) -> tuple[PartialSchedule, bool]:
        """Try to add all of `steps`. Return the new schedule and whether they were legal.

        A refusal is recorded as a `Skipped` for `subject`. With `whole`, the marks that steps
        leave on loops are checked too. A call with no steps makes just that check.
        """
        function = self.function
        if not self.threads:
            steps = tuple(serial for step in steps for serial in _without_threads(step))
        try:
            for step in steps:
                function = ir.run_stage(step.apply, function)
            if self.is_too_large(function, steps):
                why = "It would make too much code to compile quickly; try it yourself."
                return self.record_refusal(subject, steps, why), False
            if self.exception_order and steps and (why := self.exception_order.objection(function)):
                return self.record_refusal(subject, steps, why), False
            if whole and function.defers_lowering:
                check_new_marks(function, self.function)
            elif whole:
                expand_marks(function)
        except (TransformError, LimitExceeded) as error:
            return self.record_error(subject, steps, error), False
        return replace(self, function=function, steps=self.steps + steps), True

    def attempt_first(
        self, subject: ir.For, *options: list[ir.Step]
    ) -> tuple[PartialSchedule, bool]:
        """Add the first of these lists of steps that is legal."""
        schedule, done = self, False
        for steps in dict.fromkeys(map(tuple, filter(None, options))):
            schedule, done = schedule.attempt(subject, *steps)
            if done:
                break
        return schedule, done

    def is_too_large(self, function: ir.Function, steps: tuple[ir.Step, ...]) -> bool:
        """Whether the steps took the function past `max_size`. Threads are always allowed."""
        if math.isinf(self.max_size) or all(isinstance(step, TileMap) for step in steps):
            return False
        return code_size(function.body) > self.max_size

    def record_skipped(
        self, subject: ir.For, why: str, kind: type[Skipped] = Skipped
    ) -> PartialSchedule:
        return replace(self, skipped=(*self.skipped, kind(subject.place, why)))

    def record_refusal(
        self, subject: ir.For, steps: Sequence[ir.Step], cause: str, span: Span | None = None
    ) -> PartialSchedule:
        """Record why the steps were not applied, with the line at fault if it is not the loop's."""
        is_named = span is None or span.line == subject.line or f"ine {span.line}" in cause
        where = "" if is_named or span is None else f"Line {span.line}: "
        kind = NotVectorized if any(isinstance(x, Vectorize) for x in steps) else Skipped
        return self.record_skipped(subject, f"{', '.join(map(str, steps))}. {where}{cause}", kind)

    def record_error(
        self, subject: ir.For, steps: Sequence[ir.Step], error: TransformError | LimitExceeded
    ) -> PartialSchedule:
        if isinstance(error, LimitExceeded):
            return self.record_refusal(subject, steps, "It is too large to analyse.")
        return self.record_refusal(subject, steps, error.cause or error.summary, error.span)

    def name(self, loop: ir.For) -> str:
        """Return the loop's name for a step, numbered if the source has several of that name."""
        if not loop.labels[1:]:
            return loop.name
        origins, numbers = {*loop.origins}, set[str]()
        for copy in ir.loops(self.function.body):
            if not origins.isdisjoint(copy.origins):
                numbers |= {x.partition("#")[2] for x in copy.labels + copy.aliases if "#" in x}
                if len(numbers) > 1:
                    return loop.labels[1]
        return loop.name

    @property
    def is_split(self) -> bool:
        return any(isinstance(step, Split) for step in self.steps)

    def loop(self, name: str) -> ir.For | None:
        """Return the loop of that name, if there is exactly one."""
        found = loops_named(self.function, name)
        return found[0] if len(found) == 1 else None


def _without_threads(step: ir.Step) -> list[ir.Step]:
    if not isinstance(step, TileMap):
        return [step]
    split = step.split if isinstance(step.split, tuple) else ()
    sizes = tuple((name, size) for name, size in split if isinstance(size, int) and size > 1)
    return [Tile(sizes)] if sizes else []


def outer(name: str) -> str:
    """Name the loop over the tiles of a tiled loop."""
    return split_label(name, "outer")


def inner(name: str) -> str:
    """Name the loop within one tile of a tiled loop."""
    return split_label(name, "inner")


def head(name: str) -> str:
    """Name the first of the two loops that `Split` makes."""
    return split_label(name, "head")
