"""This module estimates a map's work, and from it chooses the tile size and the count of parts.

Most results are expressions, since trip counts are known only at the call.
"""

from __future__ import annotations

import ast
from functools import reduce

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.combinators import kinds
from ast_tools.compiler.analysis.combinators.assumptions import Unprofitable
from ast_tools.compiler.analysis.combinators.plans import Plan
from ast_tools.compiler.analysis.cost.work import (
    CALL_OPERATIONS,
    UNKNOWN_TRIPS,
    WorkEstimator,
    wordwise_speedup,
)
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.ranges.affine import Affine
from ast_tools.compiler.edits import copies
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression
from ast_tools.compiler.lowering.bits import word_loops
from ast_tools.compiler.lowering.threads.splitting import Prelude, numba_block_count
from ast_tools.compiler.lowering.vectors import vectorizer
from ast_tools.limits import MIN_WORK
from ast_tools.numba_api import threads

# These six affect how a float sum is grouped, so they must not depend on the machine.
TILE_WORK = 32768  # operations in a tile of the default size
MAX_PARTS = 256
MAX_PARTS_WITH_ARRAYS = 32
MAX_PARTIAL_ELEMENTS = 2**19  # in all partial arrays together, once there are more than two parts
WORK_PER_PARTIAL_ELEMENT = 16  # operations that pay for merging one element of a partial array
PRANGE_WEIGHT = 8  # A `prange` loop's work counts this many times, so it gets threads sooner.

TILES_PER_THREAD = 16  # the aim in a `prange` loop that regroups nothing
WORK_PER_APPEND = 24  # operations that pay for copying an item from one part's list to another's


def require_profitable_appends(nest: Nest, loop: ir.Loop, plan: Plan, summary: str) -> None:
    """Refuse a loop that does little but append, as joining the parts' lists would take as long."""
    lists = [item.name for item in plan.combinators if isinstance(item, kinds.ListAppend)]
    if not lists or plan.is_pinned or nest.effects.obstacles:
        return
    appends = {access.statement for access in nest.effects.accesses if access.appends}
    cost = WorkEstimator(nest.effects, UNKNOWN_TRIPS)
    each = cost.count(loop.body, (nest.effects.levels[loop],)).value
    if each is not None and each - CALL_OPERATIONS * len(appends) < WORK_PER_APPEND:
        cause = f"Joining a `{lists[0]}` from each thread would take as long as the loop itself."
        raise Unprofitable(summary, loop.span, cause)


class Sizer:
    """Sizes one map. A parameter `unknown` is the trip count to guess where none can be found."""

    def __init__(self, nest: Nest, loops: list[ir.Loop], plan: Plan, prelude: Prelude) -> None:
        self.function, self.effects = nest.function, nest.effects
        self.loops, self.plan, self.prelude = loops, plan, prelude
        nested = ir.loops(loops[:1])
        self.is_prange = self.function.requests_threads(loops[:1])
        self.weight = PRANGE_WEIGHT if self.is_prange else 1
        self.bit_parallel = {
            loop for loop in nested if word_loops.can_bit_slice(self.function, loop)
        }

    def iteration_cost(self, depth: int, unknown: int) -> tuple[Affine, bool]:
        """Return the cost of one iteration at this depth, and False if the cost is a guess."""
        cost = WorkEstimator(self.effects, unknown, self.bit_parallel)
        levels = tuple(self.effects.levels[loop] for loop in self.loops[: depth + 1])
        each = cost.count(self.loops[depth].body, levels)
        if self.effects.obstacles:  # A call that was not analysed may take any time.
            return each + unknown, False
        return each, cost.is_known

    def total_work(self, unknown: int) -> ast.expr:
        root = self.loops[0]
        work = syntax.times(copies.trip_count(root), self.iteration_cost(0, unknown)[0].node())
        speedup = wordwise_speedup(root) if root in self.bit_parallel else 1
        return work if speedup == 1 else expression("a // b", a=work, b=speedup)

    def launch_work(self) -> ast.expr:
        """Return the work that the launch compares with its threshold for starting threads."""
        around = self.function.ancestors(self.loops[0])
        if self.loops[0].role == "tiles" and around and isinstance(around[-1], ir.Guarded):
            plain = around[-1].original  # The loops before tiling give a simpler expression.
            work = WorkEstimator(effects_of(self.function, plain), MIN_WORK).count(plain, ()).node()
        else:
            work = self.total_work(MIN_WORK)
        return syntax.times(self.weight, work)

    def has_tiny_tiles(self, outers: list[ir.Loop]) -> bool:
        """Return whether these loops step over tiles that are known to hold very little work."""
        each, is_known = self.iteration_cost(len(self.loops) - 1, MIN_WORK)
        iterations = 1
        for outer in outers:
            iterations *= abs(outer.stride or TILE_WORK)
        return is_known and each.value is not None and iterations * each.value < TILE_WORK // 8

    def default_tile_size(self, depth: int) -> ast.expr:
        """Return the iterations in a tile, where only the loop at this depth is split."""
        loop = self.loops[depth]
        each, is_known = self.iteration_cost(depth, UNKNOWN_TRIPS)
        if not is_known:
            size = expression("min(trips // 1024 + 1, 64)", trips=copies.trip_count(loop))
        elif each.value is None:
            size = expression("total // max(each, 1) + 1", total=TILE_WORK, each=each.node())
        else:
            speedup = wordwise_speedup(loop) if loop in self.bit_parallel else 1
            size = syntax.literal(1 << max(TILE_WORK * speedup // each.value, 1).bit_length() - 1)
        lanes = loop.vectorized or ir.Vectorized(None)
        # Skip the machine-specific tuning below, which would alter sums.
        if self.plan.regroups and not (lanes.min_trips and lanes.reassociate):
            return size
        if self.is_prange and not self.plan.regroups:
            size = self.prange_tile_size(loop, size if is_known else None)
        # A tile holds whole vectors and whole jammed batches.
        batch = loop.unrolled.factor if loop.unrolled and loop.unrolled.jam else 1
        batch *= vectorizer.lane_count(loop) if loop.vectorized else 1
        if batch == 1:
            return size
        if (constant := syntax.integer_of(size)) is not None:
            size = syntax.literal(-(-constant // batch) * batch)
        else:
            size = expression(
                "(size // batch + 1) * batch", size=syntax.plus(size, -1), batch=batch
            )
        if lanes.min_trips < 2:
            return size
        # So few iterations run as scalars, each on whichever thread is free.
        trips = copies.trip_count(loop)
        return expression("1 if n < least else size", n=trips, least=lanes.min_trips, size=size)

    def prange_tile_size(self, loop: ir.Loop, usual: ast.expr | None) -> ast.expr:
        """Return a size that gives each thread a few tiles, but is near the default, `usual`."""
        tiles = TILES_PER_THREAD * threads.capacity()
        share = expression("trips // tiles", trips=copies.trip_count(loop), tiles=tiles)
        if usual is None:
            return expression("min(share + 1, 256)", share=share)
        usual = self.prelude.hoist(f"{loop.name}_usual", usual)
        text = "max(min(share, usual * times), usual // times, 1)"
        return expression(text, share=share, usual=usual, times=self.weight)

    def part_count(
        self, run: str, tiles: ast.expr, array_sizes: list[ast.expr], has_default_tiles: bool
    ) -> ast.expr:
        """Return the number of parts. Each keeps arrays of `array_sizes` until the merge."""
        if run == "must":
            return tiles
        if run == "pinned":
            # Arrays and scans get one part for each thread, even under `set_parallel_chunksize`,
            # whose many small tiles would otherwise each need their own partial results.
            return numba_block_count(0) if array_sizes or self.plan.scans else tiles
        if array_sizes:
            return self.part_count_with_arrays(tiles, reduce(syntax.add, array_sizes))
        count = expression("max(min(tiles, most), 1)", tiles=tiles, most=MAX_PARTS)
        if self.plan.scans and has_default_tiles:  # A single part needs no prefix pass.
            work = syntax.times(self.weight, self.total_work(UNKNOWN_TRIPS))
            return expression("1 if work < least else n", work=work, least=TILE_WORK * 6, n=count)
        return count

    def part_count_with_arrays(self, tiles: ast.expr, elements: ast.expr) -> ast.expr:
        """Limit the parts by the memory that their arrays take, and by the cost of merging them."""
        size = self.prelude.hoist("partial_size", expression("max(size, 1)", size=elements))
        by_memory = expression(
            "min(max(all // size, 2), most)",
            all=MAX_PARTIAL_ELEMENTS,
            size=size,
            most=MAX_PARTS_WITH_ARRAYS,
        )
        by_work = expression(
            "work // (each * size) + 1",
            work=self.total_work(MIN_WORK if self.is_prange else UNKNOWN_TRIPS),
            each=WORK_PER_PARTIAL_ELEMENT,
            size=size,
        )
        by_memory = self.prelude.hoist("parts_that_fit", by_memory)
        by_work = self.prelude.hoist("parts_that_pay", by_work)
        return expression("max(min(tiles, a, b), 1)", tiles=tiles, a=by_memory, b=by_work)
