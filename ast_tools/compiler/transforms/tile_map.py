"""The `tile_map` step parallelizes loops: it strip-mines them, and runs the tiles on threads.

for i in range(n):          for i_outer in range(0, n, 4096):  # on threads
    total += x[i]     ->        for i in range(i_outer, min(i_outer + 4096, n)):
                                    total += x[i]  # each part has a `total`, and they are merged

This module chooses the loops. `analysis.combinators.inference` decides whether they can be mapped,
`lowering.enabling` rewrites some that cannot, and `lowering.threads` builds the map.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar

from ast_tools.combinators import Combinator
from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.combinators import inference, kinds
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.edits import bands, prepare, searches
from ast_tools.compiler.edits.distribution import make_perfect
from ast_tools.compiler.ir import decisions
from ast_tools.compiler.lowering import enabling
from ast_tools.compiler.lowering.threads import inspector, rounds
from ast_tools.compiler.lowering.threads.builder import Size, build_map
from ast_tools.compiler.lowering.threads.sizing import require_profitable_appends
from ast_tools.compiler.lowering.wavefronts import tiles
from ast_tools.compiler.normalize import thread_numbers
from ast_tools.compiler.transforms.formatting import format_step
from ast_tools.errors import TransformError, UnsupportedError


@dataclass(frozen=True)
class TileMap:
    """Split loops into tiles, and run the tiles side by side.

    Neighbouring tiles form a part, which has its own copy of whatever tiles share. Pickles hold the
    first five fields by position.
    """

    split: Size | tuple[tuple[str, Size], ...] = None
    run: str = "may"
    combine: tuple[tuple[str, Combinator], ...] = ()
    independent: tuple[str, ...] = ()
    exact: bool = False  # refuse to regroup floats
    assume_independent: bool = False  # where analysis cannot decide, as `prange` promises
    has_cost_threshold: bool = False  # refuse an inspector that costs about as much as the loop

    def __str__(self) -> str:
        split = dict(self.split) if isinstance(self.split, tuple) else self.split
        return format_step(
            "tile_map",
            *([] if split is None else [split]),
            run=self.run != "may" and self.run,
            combine=dict(self.combine),
            independent=self.independent,
            exact=self.exact,
        )

    def apply(self, function: ir.Function) -> ir.Function:
        known = function.names | flow.assigned(function.body)
        for name in (*dict(self.combine), *self.independent):
            if re.split(r"[.\[]", name)[0] not in known:
                raise UnsupportedError(
                    f"{self} names `{name}`, and `{function.node.name}` has no such variable",
                    function.span,
                    remedy="Name the variable as the loop spells it.",
                )
        if not isinstance(self.split, tuple):
            return self.map_outermost(function, function.body)
        for chain in bands.find_chain_per_nest(function, [name for name, _ in self.split], self):
            function = self.map(function, chain)
        return function

    def map_outermost(self, function: ir.Function, block: ir.Block) -> ir.Function:
        """Map, in each nest of the block, the outermost loop that can run in parallel."""
        refusals: list[TransformError] = []
        done: set[ir.For] = set()
        for loop in ir.loops(block):
            if loop in done:
                continue
            if _is_time_loop(function, loop):
                text = "stays serial, since each of its iterations sweeps the same elements"
                function = function.record(decisions.Skipped(loop.place, text))
                continue
            try:
                function = self.map_unless_inexact(function, loop)
                done.update(ir.loops([loop]))
            except TransformError as refusal:
                refusals.append(refusal)
                function = function.record(
                    decisions.Skipped(loop.place, f"stays serial. {refusal.cause}")
                )
        if done:
            return function
        if refusals:
            raise refusals[0]
        raise UnsupportedError(
            f"tile_map found no `for` loop in `{function.node.name}`",
            function.span,
            remedy="Decorate the function that holds the loop, and write it as `for`, not `while`.",
        )

    def map_unless_inexact(self, function: ir.Function, loop: ir.For) -> ir.Function:
        """Map the loop. If that regroups a float scan, loops further in are a better choice."""
        result = self.map(function, [loop])
        old = ir.maps(function.body)
        marks = (mark for new, mark in ir.maps(result.body).items() if new not in old)
        found = (item for mark in marks for item in mark.combinators.values())
        if any(isinstance(item, kinds.PrefixScan) and item.regroups for item in found):
            with suppress(TransformError):
                text = "stays serial, since its scan would regroup floats"
                noted = function.record(decisions.Skipped(loop.place, text))
                return replace(self, exact=True).map_outermost(noted, loop.body)
        return result

    def size_of(self, loop: ir.For) -> Size | bool:
        """Return the size of the loop's tiles, None for the default, or False if it has none."""
        if not isinstance(self.split, tuple):
            return self.split
        found = bands.select_by_name(loop, [(name, [size]) for name, size in self.split])
        return found[0] if isinstance(found, list) else False

    def map(self, function: ir.Function, chain: list[ir.For]) -> ir.Function:
        """Map these nested loops, outermost first, after an enabling rewrite if they need one."""
        named = [f"`{loop.name}`" for loop in chain if self.size_of(loop) is not False]
        summary = (
            f"tile_map cannot run loop{'s' * (len(named) > 1)} {' and '.join(named)} in parallel"
        )
        for outer in function.ancestors(chain[0]):
            if isinstance(outer, ir.Loop) and outer.mapped:
                prepare.require_unmapped(outer, summary)
        if not self.assume_independent:  # Under `prange`, each thread sees its own number.
            function, chain = thread_numbers.hoist_thread_queries(function, chain)
        # A `prange` loop runs as written, or is reported as a race.
        if self.assume_independent or self.run == "must":
            return self.map_as_written(function, chain, summary)
        return enabling.rewrite_and_run(_Threads(self, chain[0], summary), function, chain)

    def map_as_written(
        self, function: ir.Function, chain: list[ir.For], summary: str
    ) -> ir.Function:
        function, loops, others = make_perfect(function, chain, summary)
        sizes = {loop: size for loop in loops if (size := self.size_of(loop)) is not False}
        nest = Nest(function, loops[:1])
        plan = inference.infer_plan(nest, loops, list(sizes), self, summary)
        if plan.is_ordered and len(sizes) > 1:
            if len(sizes) < len(loops) or self.run == "must":
                raise UnsupportedError(
                    summary,
                    loops[0].span,
                    "What it combines depends on the order of iterations, which tiles change.",
                    "Split the outermost loop alone.",
                )
            sizes = {loop: size if loop is loops[-1] else 1 for loop, size in sizes.items()}
            text = "tiles are one row high, as what they combine depends on the order of iterations"
            nest.function = function.record(decisions.Transformed(loops[0].place, text))
        if self.has_cost_threshold:
            inspector.require_profitable(nest, plan.inspections, summary)
        if self.assume_independent:
            require_profitable_appends(nest, loops[0], plan, summary)
        run = "pinned" if plan.is_pinned else self.run
        function = build_map(nest, loops, sizes, plan, run, summary)
        for other in others:  # A nest that distribution split off may be worth threads too.
            with suppress(TransformError):
                step = replace(self, split=None, exact=True)
                function = step.map(function, ir.loops([other])[:1])
        return function


@dataclass(frozen=True)
class _Threads:
    """The `enabling.Target` for one nest. `root` is its outermost loop, before any rewrite."""

    step: TileMap
    root: ir.For
    summary: str

    SEARCH_SUFFIX: ClassVar[str] = "found"
    PREFERS_WAVEFRONT: ClassVar[bool] = True  # A scan on threads would regroup its floats.

    def run_loops(self, function: ir.Function, loops: list[ir.For]) -> ir.Function:
        return self.step.map_as_written(function, loops, self.summary)

    def run_search(self, search: searches.Search) -> ir.Function:
        size = self.step.size_of(self.root)
        function, work = rounds.map_search(search, size, self.step.run, self.summary)
        return self.step.map(function, [work]) if work else function

    def run_scan(
        self, function: ir.Function, loop: ir.Loop, variables: dict[str, str]
    ) -> ir.Function | None:
        if variables.keys() & {*self.step.independent}:
            return None  # The user wrongly named this array `independent`, so let the step refuse.
        combine = tuple((variables.get(name, name), how) for name, how in self.step.combine)
        return replace(self.step, combine=combine).map_as_written(function, [loop], self.summary)

    def run_wavefront(self, function: ir.Function, rows: ir.Loop) -> ir.Function:
        return tiles.build_map(function, rows, self.step.size_of, self.step.run)


def _is_time_loop(function: ir.Function, loop: ir.For) -> bool:
    """Return whether each iteration sweeps the same elements, as the steps of a simulation do.

    Such a loop that only adds to arrays would otherwise be mapped as a reduction.
    """
    if not isinstance(loop, ir.Loop) or loop.variable in flow.read(loop.body):
        return False
    accesses = effects_of(function, [loop]).accesses
    writes = [access for access in accesses if access.writes and not access.base.depth]
    swept = (
        any(place.value.slope(level.symbol) for place in write.index for level in write.levels)
        for write in writes
    )
    return bool(writes) and all(swept) and bool(ir.loops(loop.body))
