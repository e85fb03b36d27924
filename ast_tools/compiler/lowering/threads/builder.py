"""This module turns a nest and its `Plan` into a map: loops over tiles, marked to run on threads.

for i in range(n):          tiles = len(range(0, n, 4096))
    total += x[i]     ->    parts = max(min(tiles, 256), 1)
                            for i_outer in range(0, n, 4096):  # has an `ir.Mapped`
                                for i in range(i_outer, min(i_outer + 4096, n)):
                                    total += x[i]

The mark holds the code that gives each part its own `total`, and merges them. Later steps still see
a loop, until `lowering.outline` cuts it out into a function.
"""

from __future__ import annotations

import ast
from dataclasses import replace
from functools import reduce

from ast_tools.combinators import Blocks
from ast_tools.compiler import ir
from ast_tools.compiler.analysis.combinators import kinds
from ast_tools.compiler.analysis.combinators.plans import Plan
from ast_tools.compiler.analysis.cost.work import UNKNOWN_TRIPS
from ast_tools.compiler.analysis.dependences import noalias
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.edits import bands, copies, guarding
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.types import NONE, STRING
from ast_tools.compiler.lowering.threads import inspector, splitting
from ast_tools.compiler.lowering.threads.partials import Partials
from ast_tools.compiler.lowering.threads.prefixes import PrefixPasses
from ast_tools.compiler.lowering.threads.sizing import Sizer
from ast_tools.compiler.lowering.threads.tiles import build_tile
from ast_tools.compiler.lowering.vectors import vectorizer
from ast_tools.limits import MIN_WORK

Size = int | Blocks | None  # of a tile, where None asks for the default

_DEFAULT_SIDE = 64  # of a tile, where several loops are split
_WHERE = {
    "may": "on Numba's threads",
    "must": "each on its own thread",
    "serial": "on one thread",
    "pinned": "one for each of Numba's threads, since an iteration can tell which thread runs it",
}


def build_map(
    nest: Nest, loops: list[ir.Loop], sizes: dict[ir.Loop, Size], plan: Plan, run: str, summary: str
) -> ir.Function:
    """Replace these perfectly nested loops by a map. Only those in `sizes` are split."""
    return _Builder(nest, loops, sizes, plan, run, summary).build()


class _Builder:
    def __init__(
        self,
        nest: Nest,
        loops: list[ir.Loop],
        sizes: dict[ir.Loop, Size],
        plan: Plan,
        run: str,
        summary: str,
    ) -> None:
        self.function, self.nest, self.loops, self.root = nest.function, nest, loops, loops[0]
        self.sizes, self.plan, self.run, self.summary = sizes, plan, run, summary
        self.prelude = splitting.Prelude(Names.at(self.function, self.root))
        self.sizer = Sizer(nest, loops, plan, self.prelude)
        self.has_blocks = run == "pinned" or any(isinstance(x, Blocks) for x in sizes.values())
        reductions = (x for x in plan.combinators if isinstance(x, kinds.VariableReduction))
        self.regrouped = {item.name for item in reductions if item.regroups}

    def build(self) -> ir.Function:
        root = self.root
        outers, inners = self.split_loops()
        mark, tile = self.build_mark_and_tile(outers, inners)
        block = (*self.prelude.statements, replace(bands.build_nest(outers, tile), mapped=mark))
        new = ir.inherit_comments(root, [*self.add_serial_version(block, mark.work), *root.orelse])
        guards = [*self.plan.guards, *self.add_inspectors()]
        self.function = guarding.add_guards(self.function, [root], guards).replace_statements(
            [root], new
        )
        self.record(decisions.describe_map(root.place, self.describe(), self.run))
        for text in self.plan.assumptions:
            self.record(decisions.AssumedIndependent(root.place, text))
        for placed in ir.maps(new):
            self.function = vectorizer.vectorize_tile_sums(self.function, placed, self.regrouped)
        return self.function

    def record(self, decision: decisions.Decision) -> None:
        self.function = self.function.record(decision)

    def describe(self) -> str:
        if self.run == "pinned":
            pieces = f"even shares of `{self.root.name}`"
        else:
            pieces = " and ".join(_describe_split(loop, size) for loop, size in self.sizes.items())
        return f"split into {pieces}, {_WHERE[self.run]}"

    def split_loops(self) -> tuple[list[ir.Loop], list[ir.Loop]]:
        """Return the loops over tiles, and the loops within a tile."""
        outers: list[ir.Loop] = []
        inners: list[ir.Loop] = []
        for depth, loop in enumerate(self.loops):
            inner = replace(loop, orelse=(), comments=() if loop is self.root else loop.comments)
            if loop not in self.sizes:
                inners.append(inner)
            elif self.sizes[loop] == 1 and not inners and self.counts_tiles_already(depth):
                outers.append(inner)
            else:
                outer, inner = self.split(inner, self.sizes[loop], depth)
                outers.append(outer)
                inners.append(inner)
        return outers, inners

    def counts_tiles_already(self, depth: int) -> bool:
        """Return whether the loop came from `tile`, and can be mapped without another split."""
        loop = self.loops[depth]
        is_disjoint = all(isinstance(x, kinds.DisjointWrites) for x in self.plan.combinators)
        is_plain = not (loop.unrolled or loop.vectorized) and not list(ir.nodes(loop.orelse))
        is_whole = bands.is_rectangular(self.loops[: depth + 1]) and bool(ir.loops(loop.body))
        return loop.role == "tiles" and is_disjoint and is_plain and is_whole

    def split(self, loop: ir.Loop, size: Size, depth: int) -> tuple[ir.Loop, ir.Loop]:
        around = self.loops[:depth]
        if self.run == "pinned":
            return splitting.split_like_numba(loop, self.prelude)
        if isinstance(size, Blocks):
            return splitting.split_into_blocks(loop, size.count, around, self.prelude, self.summary)
        if size or len(self.sizes) > 1:
            length = syntax.literal(size or _DEFAULT_SIDE)
        else:
            length = self.sizer.default_tile_size(depth)
        return splitting.split_into_tiles(loop, length, around, self.prelude, self.summary)

    def build_mark_and_tile(
        self, outers: list[ir.Loop], inners: list[ir.Loop]
    ) -> tuple[ir.Mapped, ir.Block]:
        """Return the mark and the body of one tile. What they need goes into the prelude."""
        plan, sizer, before = self.plan, self.sizer, self.prelude.statements
        partials = Partials(self.nest, self.prelude.names, self.loops)
        # Overlap-add handles sharing along one axis only, so its parts take whole rows of tiles.
        distributed = outers[:1] if plan.windows else outers
        tiles = reduce(syntax.times, map(copies.trip_count, distributed))
        before.append(ir.assign(partials.tiles.id, tiles))
        tile = build_tile(partials, plan, outers[0], inners)
        has_default_tiles = None in self.sizes.values()
        parts = sizer.part_count(self.run, partials.tiles, partials.array_sizes, has_default_tiles)
        before += [ir.assign(partials.parts.id, parts), *partials.before]
        if sizer.is_prange:
            partials.code.insert(0, ir.Partial((self.declare_hot(),)))
            if partials.array_sizes and self.run == "may":
                partials.record_allocation(
                    "it runs on one thread when copies would cost more than the loop's own work"
                )
        mark = ir.Mapped(
            self.run,
            len(distributed),
            partials.part.id,
            partials.parts.id,
            partials.tiles.id,
            sizer.launch_work(),
            sizer.has_tiny_tiles(outers) and not self.has_blocks,
            tuple(partials.code),
            {item.name: item for item in plan.combinators},
            regroups=plan.regroups,
            is_proved=not plan.assumptions and all(x.consecutive for x in plan.inspections),
        )
        if scans := plan.scans:
            passes = PrefixPasses(partials, outers[0], inners[0])
            run = "serial" if self.run == "serial" else "may"
            before += passes.build(scans, replace(mark, run=run))
            self.regrouped |= passes.regrouped
            carried = tuple(passes.partial_for(scan.name) for scan in scans)
            mark = replace(mark, partials=mark.partials + carried)
        self.function = partials.function
        return mark, tile

    def declare_hot(self) -> ir.Statement:
        """Have a part compiled like the body of a `prange`: with more inlining, and no aliasing."""
        if self.plan.assumptions:
            names = noalias.assumed_by_numba(self.nest)
        else:
            names = noalias.proved_by_guards(self.nest, self.plan.guards)
        texts = (syntax.copy_with(ast.Constant(name), type=STRING) for name in names)
        return ir.Simple(ast.Expr(syntax.call(syntax.runtime("threads.hot"), *texts, type=NONE)))

    def add_serial_version(self, block: ir.Block, work: ast.expr) -> ir.Block:
        """Keep a plain copy of a nested innermost loop, for runs too short to repay a launch."""
        root = self.root
        is_nested = any(isinstance(s, ir.For | ir.While) for s in self.function.ancestors(root))
        if not is_nested or ir.loops(root.body) or self.plan.regroups or self.run != "may":
            return block
        _, is_known = self.sizer.iteration_cost(0, MIN_WORK)
        if not is_known:
            return block
        plain = replace(root, labels=(), aliases=(), orelse=(), comments=(), prange=False)
        is_small = syntax.expression("work < least", work=work, least=MIN_WORK)
        return (ir.If(is_small, ir.clone((plain,)), block),)

    def add_inspectors(self) -> list[ir.Guard]:
        """Add the plan's inspectors to the function, and return the guards that call them."""
        guards: list[ir.Guard] = []
        for inspection in self.plan.inspections:
            work = self.sizer.total_work(UNKNOWN_TRIPS)
            self.function, own = inspector.add_inspector(
                self.function, inspection, work, self.root, self.run
            )
            guards += own
            if self.sizer.is_prange and not inspection.consecutive:
                self.record(decisions.Inspected(self.root.place, inspection.base.label))
        return guards


def _describe_split(loop: ir.Loop, size: Size) -> str:
    if isinstance(size, Blocks):
        return f"{size.count} blocks of `{loop.name}`"
    length = f"{size} iteration{'s' * (size > 1)} of " if size else ""
    return f"tiles of {length}`{loop.name}`"
