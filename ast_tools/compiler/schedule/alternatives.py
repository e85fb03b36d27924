"""This module lists the schedules that `tune` times beside the cost model's first choice.

No alternative changes how float sums are grouped, so a nest whose first choice regroups has none.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ast_tools import limits
from ast_tools.compiler import ir
from ast_tools.compiler.edits.trip_counts import TripCounts
from ast_tools.compiler.schedule.optimize import Optimize
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule
from ast_tools.compiler.schedule.plans import regroups
from ast_tools.compiler.transforms.cutoff import Cutoff
from ast_tools.compiler.transforms.fuse_tiles import FuseTiles
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.compiler.transforms.time_tile import TimeTile
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.compiler.transforms.vectorize import Vectorize

Steps = tuple[ir.Step, ...]
Schedule = tuple[Steps, ...]  # the steps that fuse series, and then those of each nest
_RUNNERS_UP = 3
_SCALES = (2, 0.5)
_MAX_UNROLL = 16


class Alternatives:
    """The schedules of a function, after its series are fused or, without `fuses`, as they are."""

    def __init__(
        self, function: ir.Function, optimize: Optimize, lengths: TripCounts, fuses: bool = True
    ) -> None:
        series = optimize.plan_series(function) if fuses else PartialSchedule(function)
        self.function, self.optimize, self.lengths = series.function, optimize, lengths
        self.empty = PartialSchedule(self.function)
        self.is_series_exact = not regroups(replace(series, steps=()), PartialSchedule(function))
        plans, _ = optimize.plans(self.function)
        self.first: Schedule = (series.steps, *(plan.steps for plan in plans))
        self.tunable = [at for at, plan in enumerate(plans, 1) if self.is_exact(plan)]

    @property
    def is_all_exact(self) -> bool:
        return self.is_series_exact and len(self.tunable) == len(self.first) - 1

    def ranked(self) -> Iterator[tuple[int, Steps]]:
        """Yield (nest, steps): the model's best choices at the real lengths, and then no steps."""
        sized = replace(self.optimize, reassociate=False, lengths=self.lengths)
        requests = [replace(sized, passed_over=count) for count in range(_RUNNERS_UP + 1)]
        requests.insert(1, replace(sized, threads=False))
        for request in dict.fromkeys(requests) if self.tunable else ():
            plans = dict(enumerate(request.plans(self.function)[0], 1))
            yield from ((at, plans[at].steps) for at in self.tunable if self.is_exact(plans[at]))
        yield from ((at, ()) for at in self.tunable)

    def is_exact(self, plan: PartialSchedule) -> bool:
        return not regroups(plan, self.empty)

    def nearby(self, schedule: Schedule) -> Iterator[tuple[int, Steps]]:
        """Yield (nest, steps) with one parameter of one step changed. The steps may be illegal."""
        for nest in [0, *self.tunable] if self.is_series_exact else self.tunable:
            steps = schedule[nest]
            for at, step in enumerate(steps):
                for other in _vary_step(step):
                    yield nest, (*steps[:at], *other, *steps[at + 1 :])


def _vary_step(step: ir.Step) -> Iterator[Steps]:
    if isinstance(step, Cutoff):
        yield ()
    elif isinstance(step, FuseTiles | TimeTile) and step.threads:
        yield (replace(step, threads=False),)
    elif isinstance(step, Vectorize) and step.lanes:
        counts = (int(step.lanes * scale) for scale in _SCALES)
        yield from ((replace(step, lanes=n),) for n in counts if 2 <= n <= limits.MAX_LANES)
    elif isinstance(step, UnrollBy):
        counts = (n for n in (step.factor * 2 // 3, step.factor // 2, step.factor * 2) if n > 1)
        yield from ((replace(step, factor=n),) for n in counts if n <= _MAX_UNROLL)
    elif isinstance(step, Tile):
        yield from ((replace(step, sizes=sizes),) for sizes in _vary_sizes(step.sizes))
    elif isinstance(step, TileMap) and isinstance(step.split, tuple):
        sizes = tuple((name, size) for name, size in step.split if isinstance(size, int))
        if len(sizes) == len(step.split):
            yield from ((replace(step, split=split),) for split in _vary_sizes(sizes))


def _vary_sizes(sizes: TripCounts) -> Iterator[TripCounts]:
    for at, (name, size) in enumerate(sizes):
        for scale in _SCALES if size > 1 else ():
            yield (*sizes[:at], (name, int(size * scale)), *sizes[at + 1 :])
