"""This module estimates the cycles that a `NestSummary` takes, on a machine and at given sizes.

The model weighs arithmetic, loads and stores, the latency of loop-carried dependences, traffic
between the caches, the cost of entering loops, and that of starting threads. Its constants only
have to rank schedules, and were fitted to timings on x86-64.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ast_tools import limits
from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.cost import prices
from ast_tools.compiler.analysis.cost.work import count_operations
from ast_tools.compiler.schedule.cost.body import Element, Work
from ast_tools.compiler.schedule.cost.inner_loop import Stride
from ast_tools.compiler.schedule.cost.sizes import Sizes
from ast_tools.compiler.schedule.cost.summary import Axis, NestSummary
from ast_tools.host.target import Host, host

CORES = 4  # not the host's count, so that a schedule suits any later `set_num_threads`
_CYCLES_PER_NANOSECOND = 4
_LINE = 64  # bytes
_LOAD, _STORE, _GATHER = prices.LOAD.scalar, prices.STORE.scalar, prices.SCATTER.scalar
_LATENCY = prices.FLOAT.latency
_WINDOW = 12  # iterations that the CPU looks ahead, so that the chains of short loops overlap
_BRANCH = 0.7  # cycles for one branch
_TAKEN = 0.05  # how often a rare branch is taken; a low rate is the worst case for vector code
_ENTERED = 0.01  # how often a rare branch that contains loops is taken
# Cycles to enter a loop. One that LLVM vectorizes first tests its arrays for overlap.
_ENTRY, _ENTRY_VECTOR, _ENTRY_AUTO_VECTOR = 3.0, 14.0, 16.0
_MASKED = 24.0  # cycles to load and store part of a register, without mask registers
_ALLOCATION, _FRESH_BYTE = 400.0, 0.5  # cycles per buffer, and per byte of a large one's new pages
_LAUNCH, _LAUNCH_ON_ONE_THREAD = 15000.0, 400.0
_CYCLES_PER_BYTE = (1 / 32, 1 / 16, 1 / 6)  # to fill L1, L2 and L3
MAX_L3_BYTES = 32 << 20  # A larger L3 is shared with other cores, and slow.
_UNPREFETCHED = 3.0  # how much more a cache line costs when each access is to a different line
_CONFLICTS = 3.0  # how much more room such lines take, since they crowd into few cache sets
_STREAMS = 8  # rows that the hardware prefetcher follows at once
_UNROLLED = 9  # LLVM fully unrolls this many iterations, and can then vectorize the loop outside.
_MAX_POINTERS = 16  # pointers that fit in registers


@dataclass(frozen=True)
class Model:
    host: Host
    cores: float
    regroups: bool = False  # whether LLVM may vectorize a float sum by itself
    finds_threads: bool = True  # whether a nest without threads will be given them afterwards

    def cycles(self, summary: NestSummary, sizes: Sizes) -> float:
        return _Estimate(self, summary, sizes).total()


def predict_rates(summaries: Sequence[NestSummary], typical: Sizes) -> tuple[float, ...]:
    """Predict the plain loops' operations a nanosecond, within the cache and beyond it."""
    if not summaries or summaries[0].hot.function.options.fastmath:
        return ()
    model, rates = Model(host(), 1, finds_threads=False), []
    for sizes in (replace(typical, long=max(int(typical.long**0.6), 16)), typical):
        estimates = [_Estimate(model, summary, sizes) for summary in summaries]
        work = sum(x.points * max(count_operations(x.hot.leaf.body), 1) for x in estimates)
        rates.append(work * _CYCLES_PER_NANOSECOND / sum(x.total() for x in estimates))
    return tuple(float(f"{rate:.2g}") for rate in rates)


class _Estimate:
    """One evaluation of the model. `self.lanes` is the axis that a `Vectorize` step names."""

    def __init__(self, model: Model, summary: NestSummary, sizes: Sizes) -> None:
        self.model, self.host, self.hot, self.axes = model, model.host, summary.hot, summary.axes
        self.body = summary.body
        self.lengths = {loop: sizes.trips(self.hot.count(loop)) for loop in self.hot.loops}
        self.trips = [axis.trips(self.lengths[axis.loop]) for axis in self.axes]
        self.lanes = next((axis for axis in self.axes if axis.lanes > 1), None)
        self.staged = {name: at for at, axis in enumerate(self.axes) for name in axis.staged}
        self.points = math.prod(self.trips)

    def total(self) -> float:
        core = sum(self.work_cycles(work) * self.count(work.loops) for work in self.body.works)
        core += self.entry_cycles() + self.packing_cycles()
        near, far = self.cache_cycles()
        launching, cores = self.launch_cost()
        busy, waiting = core / cores, near / cores + far / min(cores, 2)
        cycles = max(busy, waiting) + min(busy, waiting) / 4 + launching
        if self.skips_loops():
            return cycles * _ENTERED + self.count(self.body.gating_loops) * 2 * _BRANCH / cores
        return cycles

    def skips_loops(self) -> bool:
        """Whether a rare branch still skips the inner loops, as it did before the schedule."""
        outer = [axis for axis in self.axes if axis.loop in self.body.gating_loops]
        alone = all(axis.lanes == axis.jam == 1 and not axis.staged for axis in outer)
        inner = [axis for axis in self.axes if axis.step == 1][: len(self.body.gating_loops)]
        return bool(outer) and alone and all(axis in outer for axis in inner)

    def count(self, loops: Sequence[ir.Loop]) -> float:
        return math.prod(self.lengths[loop] for loop in loops)

    def entry_count(self, depth: int) -> float:
        """Return how often the loop at this depth is entered."""
        pairs = zip(self.axes[:depth], self.trips, strict=False)
        return math.prod(_iterations(trips, axis) for axis, trips in pairs)

    # Arithmetic, loads and stores

    @cached_property
    def innermost(self) -> int:
        """The depth of the loop that is innermost once LLVM has unrolled the tiny ones."""
        depth, copies = len(self.axes) - 1, 1.0
        while depth and self.axes[depth].lanes == 1 and self.hot.can_unroll(self.axes[depth].loop):
            copies *= self.trips[depth]
            is_constant = self.hot.can_unroll(self.axes[depth].loop, exactly=True)
            if copies > (_UNROLLED if is_constant else 64):
                break
            depth -= 1
        return depth

    @cached_property
    def auto_vectorizes(self) -> bool:
        """Whether LLVM vectorizes the innermost loop by itself."""
        axis, leaf = self.axes[self.innermost], self.body.works[-1]
        if self.lanes or leaf.has_while or leaf.scalar or leaf.calls or leaf.wraps or leaf.raises:
            return False
        folds = self.body.folds[axis.loop]
        regroups = self.model.regroups
        if not all(fold and (fold.is_exact or fold.regroups and regroups) for fold in folds):
            return False
        inside = self.axes[self.innermost + 1 :]
        if inside and (leaf.branches or not all(self.hot.can_unroll(x.loop, True) for x in inside)):
            return False
        if any(e.strides[x.loop] == Stride.INDIRECT for e in leaf.elements for x in inside):
            return False  # LLVM cannot bound an indirect read, to test it for overlap.
        stores = sum(self.copies(element) for element in leaf.elements if element.writes)
        dense = all(element.strides[axis.loop] <= Stride.UNIT for element in leaf.elements)
        free = bool(folds) or self.hot.is_independent(axis.loop) or not stores
        free = free or self.hot.only_reads_ahead(axis.loop)
        long = self.trips[self.innermost] >= 2 * self.host.vector_bytes / self.body.item
        return dense and free and long and stores <= 2

    @cached_property
    def vector_axis(self) -> Axis | None:
        """The axis that is vectorized, by a step or by LLVM."""
        return self.axes[self.innermost] if self.auto_vectorizes else self.lanes

    @cached_property
    def width(self) -> float:
        """The number of iterations that one register serves, not counting idle lanes."""
        if self.vector_axis is None:
            return 1.0
        narrow = self.hot.is_narrow(self.vector_axis.loop)
        narrow = narrow and (bool(self.lanes) or self.innermost < len(self.axes) - 1)
        full = self.host.vector_bytes / (2 if narrow else self.body.item)
        return min(full, self.lanes.lanes) * self.occupancy if self.lanes else full

    @cached_property
    def occupancy(self) -> float:
        """The fraction of the lanes that have an iteration to run."""
        if self.lanes is None:
            return 1.0
        trips, lanes = self.trips[self.axes.index(self.lanes)], self.lanes.lanes
        return trips / (math.ceil(trips / lanes) * lanes)

    def frequency(self, element: Element) -> float:
        """Return the fraction of iterations that touch the element: 1 if vectorized or packed."""
        skips = element.is_rare and not self.lanes and not self.is_packed(element)
        return _TAKEN if skips and not self.auto_vectorizes else 1.0

    def mean_jam(self, axis: Axis) -> float:
        """Return how many jammed copies run together on average. The remainder runs singly."""
        trips = self.trips[self.axes.index(axis)]
        return trips / _iterations(trips, Axis(axis.loop, axis.names, jam=axis.jam))

    @cached_property
    def remainder_share(self) -> float:
        """The fraction of the iterations that are in the remainder of a jammed loop."""
        pairs = zip(self.axes, self.trips, strict=True)
        return max((trips % axis.jam / trips for axis, trips in pairs if axis.jam > 1), default=0)

    def copies(self, element: Element) -> float:
        return math.prod(axis.jam for axis in self.axes if element.strides[axis.loop])

    def work_cycles(self, work: Work) -> float:
        """Return the cycles of `work` for one iteration of its loop."""
        is_vector = self.vector_axis is not None and self.vector_axis.loop in work.loops
        is_leaf = work is self.body.works[-1]
        inside = any(axis.loop is work.loops[-1] for axis in self.axes[self.innermost :])
        width = self.width if is_vector and (is_leaf or inside or self.lanes) else 1.0
        arithmetic = work.vector / width + work.scalar
        if width > 1:  # Only the lanes that take a branch make its calls.
            arithmetic -= work.branch_calls * (1 - _TAKEN)
        arithmetic += work.calls / width if width > 1 else 2 * work.calls
        arithmetic += work.wraps / (4 * width if width > 1 else 1)
        if width == 1:  # Scalar code skips the body of a rare branch.
            arithmetic *= 1 - work.skipped * (1 - _TAKEN)
            arithmetic += work.branches * _BRANCH + 0.3
        elif work.has_while:  # A vectorized `while` runs until its last lane is done.
            arithmetic *= 1.5
        moves = sum(self.access_cycles(element, width, is_leaf) for element in work.elements)
        if not is_leaf:
            return arithmetic + moves
        moves += self.expansion_cycles() / width
        busy = max(arithmetic, moves) + min(arithmetic, moves) / 3
        batched, alone = (max(busy, self.latency(work, jammed)) for jammed in (True, False))
        return (batched + (alone - batched) * self.remainder_share) * self.spill_factor(work)

    def access_cycles(self, element: Element, width: float, is_leaf: bool) -> float:
        """Return the cycles of an element's loads and stores, for one iteration."""
        cost = element.reads * _LOAD + element.writes * _STORE
        across = self.vector_axis
        stride = element.strides[across.loop] if across and width > 1 else Stride.UNIT
        if stride >= Stride.LONG and not (is_leaf and self.is_packed(element)):
            cost = (element.reads + 2 * element.writes) * _GATHER / self.occupancy
        elif stride == Stride.NONE and self.lanes:  # One broadcast serves all the registers.
            cost /= width * max(self.lanes.lanes * self.body.item / self.host.vector_bytes, 1)
        else:
            cost /= width
        cost *= self.frequency(element)
        if not is_leaf:
            return cost
        shared = math.prod(self.mean_jam(x) for x in self.axes if not element.strides[x.loop])
        # The element stays in a register if it is staged, or if no store could change it.
        stores = any(other.writes for other in self.body.works[-1].elements)
        start = self.staged.get(
            element.array, len(self.axes) if stores and not self.auto_vectorizes else -1
        )
        reuses = 1.0
        for axis, trips in reversed(list(zip(self.axes, self.trips, strict=True))[start + 1 :]):
            if element.strides[axis.loop]:
                break
            reuses *= trips / axis.jam
        return cost / shared / reuses

    def is_packed(self, element: Element) -> bool:
        at = self.staged.get(element.array)
        if at is None or element.array in self.body.written:
            return False
        return any(element.strides[axis.loop] for axis in self.axes[at + 1 :])

    def expansion_cycles(self) -> float:
        """Return the cycles for scalars that interchange has expanded into arrays."""
        last = self.axes[-1].loop
        moved = flow.loop_carried(self.hot.leaf) if last is not self.hot.leaf else ()
        shared = math.prod(self.mean_jam(axis) for axis in self.axes if axis.loop is self.hot.leaf)
        return len(moved) * (_LOAD + _STORE) / shared

    def latency(self, work: Work, jammed: bool) -> float:
        """Return the latency of the loop-carried chain, divided among the chains that overlap."""
        axis, trips = self.axes[self.innermost], self.trips[self.innermost]
        folds = self.body.folds[axis.loop]
        waits = self.hot.has_recurrence(axis.loop)
        if work.has_while:
            chain = work.vector * _LATENCY
        elif waits:
            chain = work.vector * _LATENCY + _LATENCY
        elif any(not (fold and fold.is_exact) for fold in folds) and not self.auto_vectorizes:
            chain = _LATENCY * trips / (trips + _WINDOW)
            chain *= _TAKEN if self.body.folds_are_rare and not self.lanes else 1
        else:
            return 0.0
        together = 1.0
        for other in self.axes:
            apart = not self.body.folds[other.loop] or other.lanes > 1
            if waits and other is not axis:
                apart = axis.skewed or self.hot.is_independent(other.loop)
            if apart:
                filled = min(self.trips[self.axes.index(other)], other.lanes)
                together *= (other.jam if jammed else 1) * filled
        return chain / together

    def spill_factor(self, work: Work) -> float:
        """Return the slowdown from running out of registers."""
        vectors = self.lanes.lanes * self.body.item / self.host.vector_bytes if self.lanes else 1
        if self.lanes and self.hot.is_narrow(self.lanes.loop):
            vectors /= 4
        rows = math.prod(x.jam for x in self.axes if not self.body.folds[x.loop])
        live = len(self.body.folds[self.axes[-1].loop]) * rows * max(vectors, 1)
        pointers = sum(map(self.copies, work.elements))
        crowded = max(pointers / _MAX_POINTERS, 1) ** 0.25
        return max(live / (self.host.vector_registers - 2), 1) ** 0.5 * crowded

    def entry_cycles(self) -> float:
        total = 0.0
        for depth, axis in enumerate(self.axes[: self.innermost + 1]):
            cost = _ENTRY_VECTOR if axis.lanes > 1 else _ENTRY
            if self.hot.can_unroll(axis.loop, True) and self.lengths[axis.loop] <= axis.lanes:
                cost = 0.0  # One vector takes the place of the loop.
            if (
                depth == self.innermost
                and not self.lanes
                and not self.hot.has_recurrence(axis.loop)
            ):
                cost = _ENTRY_AUTO_VECTOR if self.auto_vectorizes else 2 * _ENTRY
            copies = math.prod(x.jam for x in self.axes[:depth])
            total += self.entry_count(depth) * cost * copies**0.5
            if self.lengths[axis.loop] % axis.lanes:  # The last vector is stored under a mask.
                vectors = max(axis.lanes * self.body.item / self.host.vector_bytes, 1)
                tails = self.entry_count(depth) * self.trips[depth] / self.lengths[axis.loop]
                total += tails * copies * vectors * (3 if self.host.has_masks else _MASKED)
        return total

    def packing_cycles(self) -> float:
        total = 0.0
        for elements in self.body.arrays.values():
            element = elements[0]
            if self.is_packed(element):
                depth = self.staged[element.array] + 1
                spans = self.spans(depth)
                count = math.prod(_extent(loops, spans) for loops in element.axes)
                transposes = self.lanes is None or element.strides[self.lanes.loop] >= Stride.LONG
                each = 1.2 if transposes else 0.4
                if self.lanes is None:  # LLVM vectorizes the copy of each row.
                    each += _ENTRY_AUTO_VECTOR / _extent(element.axes[-1], spans)
                if count * element.size > 4 * self.host.l2_bytes:
                    each += element.size * _FRESH_BYTE
                total += self.entry_count(depth) * (_ALLOCATION + count * each / self.occupancy)
        return total

    # Caches

    def spans(self, depth: int) -> dict[ir.Loop, float]:
        """Return how far each index moves during one run of the loop at this depth."""
        spans = dict.fromkeys(self.hot.loops, 1.0)
        for at, (axis, trips) in enumerate(zip(self.axes, self.trips, strict=True)):
            spans[axis.loop] *= trips if at >= depth else min(axis.lanes * axis.jam, trips)
        return spans

    def footprints(self, depth: int) -> list[tuple[float, Element]]:
        """Return the bytes of each array that one run of the loop at this depth touches."""
        spans, found = self.spans(depth), []
        for element, *_ in self.body.arrays.values():
            *rows, dense = [_extent(loops, spans) for loops in element.axes] or [1.0]
            packed = self.is_packed(element) and self.staged[element.array] < depth
            whole = element.axes and all(spans[x] >= self.lengths[x] for x in element.axes[-1])
            row = dense * element.size
            size = math.prod(rows) * (row if packed or whole else max(row, _LINE))
            found.append((size * self.frequency(element), element))
        return found

    def cache_cycles(self) -> tuple[float, float]:
        """Return the cycles to fill a core's own caches, and those to fill the shared one."""
        levels = [self.footprints(depth) for depth in range(len(self.axes) + 1)]
        scattered = [
            {e.array: self.scatter(e, depth) for _, e in x} for depth, x in enumerate(levels)
        ]
        room = [
            sum(size * (1 + (_CONFLICTS - 1) * shares[e.array] * bool(depth)) for size, e in level)
            for depth, (level, shares) in enumerate(zip(levels, scattered, strict=True))
        ]
        capacities = self.host.l1_bytes, self.host.l2_bytes, min(self.host.l3_bytes, MAX_L3_BYTES)
        costs = []
        for capacity, rate in zip(capacities, _CYCLES_PER_BYTE, strict=True):
            depth = next((at for at, size in enumerate(room) if size <= capacity), len(room) - 1)
            # One iteration's data fits, so the enclosing loop loads each line once.
            moved = sum(
                size * (1 + e.writes) * (1 + (_UNPREFETCHED - 1) * scattered[depth - 1][e.array])
                for size, e in levels[depth - 1]
            )
            costs.append(self.entry_count(depth - 1) * moved * rate if depth else 0.0)
        return costs[0] + costs[1], costs[2]

    def scatter(self, element: Element, depth: int) -> float:
        """Rate an array's accesses from 0, for long runs of bytes, to 1, for a new line each time.

        Inside the loop that packs the array, the buffer is rated. Further out, the array itself is.
        """
        in_buffer = self.is_packed(element) and self.staged[element.array] < depth
        if in_buffer or not any(element.axes[:-1]):
            return 0.0
        if self.is_packed(element):
            run = _extent(element.axes[-1], self.spans(self.staged[element.array] + 1))
        else:  # The prefetcher follows a few rows at once, such as those of lanes or jammed copies.
            rows = frozenset().union(*element.axes[:-1])
            far = [at for at, axis in enumerate(self.axes) if axis.loop in rows]
            far = [at for at in far if _iterations(self.trips[at], self.axes[at]) > _STREAMS]
            run = _extent(element.axes[-1], self.spans(max(far, default=-1) + 1))
        row = _extent(element.axes[-1], self.spans(0))
        whole = run >= row or row * element.size <= _LINE
        return 0.0 if whole else min(2 * _LINE / (run * element.size), 1.0)

    # Threads

    def launch_cost(self) -> tuple[float, float]:
        """Return the cycles that launching threads takes, and how many cores share the work."""
        depths = [at for at, axis in enumerate(self.axes) if axis.threads]
        if not depths and self.model.cores > 1 and self.model.finds_threads:
            depths = self.parallel_depths()
        if not depths:
            return 0.0, 1.0
        launches = self.entry_count(depths[0])
        tiles = math.prod(math.ceil(_iterations(self.trips[at], self.axes[at])) for at in depths)
        cores = min(tiles, self.model.cores)
        if cores == 1 or self.points / launches * self.body.operations < limits.MIN_WORK:
            return launches * _LAUNCH_ON_ONE_THREAD, 1.0
        return launches * _LAUNCH, cores

    def parallel_depths(self) -> list[int]:
        """Return the depth of the outermost independent loop, or those of two loops over tiles."""
        for at, axis in enumerate(self.axes):
            if self.hot.is_independent(axis.loop):
                below = self.axes[at + 1 : at + 2] if axis.step > 1 else ()
                # Pass over a loop that has too few iterations to fill the threads.
                if self.trips[at] <= 2 and not axis.staged:
                    continue
                both = any(x.step > 1 and self.hot.is_independent(x.loop) for x in below)
                return [at, at + 1] if both else [at]
            if axis.lanes > 1 or axis.jam > 1 or axis.staged:
                break
        return []


def _iterations(trips: float, axis: Axis) -> float:
    """Return the iterations that a loop has left after vectorization and unroll-and-jam."""
    vectors = math.ceil(trips / axis.lanes) if axis.lanes > 1 else trips
    return vectors // axis.jam + vectors % axis.jam if axis.jam > 1 else vectors


def _extent(loops: frozenset[ir.Loop], spans: dict[ir.Loop, float]) -> float:
    return 1 + sum(spans[loop] - 1 for loop in loops)
