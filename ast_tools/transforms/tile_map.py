"""The `tile_map` step: which loops are split, and into what."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from ast_tools import ir, syntax
from ast_tools.analysis import combining, flow, ranges
from ast_tools.analysis.affine import Affine
from ast_tools.analysis.dependences import Nest
from ast_tools.combinators import Blocks, Combinator
from ast_tools.errors import TransformError, UnsupportedError
from ast_tools.syntax import expression
from ast_tools.transforms import bands, copies, guarding, prepare, vectorize
from ast_tools.transforms.distribute import perfected
from ast_tools.transforms.names import Names, split_labels
from ast_tools.transforms.partials import Partials
from ast_tools.transforms.spelling import spelt

Size = int | Blocks | None

# These fix how floats are grouped, so they must not depend on the machine.
TILE_WORK = 16384  # operations in a tile of the default size
MOST_PARTS = 256
MOST_PARTS_WITH_ARRAYS = 32
PARTIAL_ELEMENTS = 2**19  # in all partial arrays together, once there are more than two parts
WORK_PER_PARTIAL_ELEMENT = 16

UNKNOWN_WORK = 100_000  # enough for two iterations of unknown cost to be worth a launch


@dataclass(frozen=True)
class TileMap:
    """Split loops into tiles, and run the tiles side by side.

    Neighbouring tiles form a part, which has its own copy of whatever tiles share.
    """

    split: Size | tuple[tuple[str, Size], ...] = None
    run: str = "may"
    combine: tuple[tuple[str, Combinator], ...] = ()
    independent: tuple[str, ...] = ()
    exact: bool = False  # refuse to regroup floats

    def __str__(self) -> str:
        split = dict(self.split) if isinstance(self.split, tuple) else self.split
        return spelt(
            "tile_map",
            *([] if split is None else [split]),
            run=self.run != "may" and self.run,
            combine=dict(self.combine),
            independent=self.independent,
        )

    def apply(self, function: ir.Function) -> ir.Function:
        known = function.names | flow.assigned(function.body)
        for name in (*dict(self.combine), *self.independent):
            if name not in known:
                raise UnsupportedError(
                    f"{self} names `{name}`, and `{function.node.name}` has no such variable",
                    function.span,
                    remedy="Name the variable as the loop spells it.",
                )
        if not isinstance(self.split, tuple):
            return self.outermost(function)
        for chain in bands.chains(function, [name for name, _ in self.split], self):
            function = self.map(function, chain)
        return function

    def outermost(self, function: ir.Function) -> ir.Function:
        """Map, in each nest, the outermost loop that can be separated."""
        refusals: list[TransformError] = []
        done: set[ir.For] = set()
        for loop in ir.loops(function.body):
            if loop in done:
                continue
            try:
                function = self.map(function, [loop])
                done.update(ir.loops([loop]))
            except TransformError as refusal:
                refusals.append(refusal)
                function = function.noting(loop, "passed over", f"stays serial. {refusal.cause}")
        if done:
            return function
        raise (refusals or [UnsupportedError(
            f"tile_map found no `for` loop in `{function.node.name}`",
            function.span,
            remedy="Decorate the function that holds the loop, and write it as `for`, not `while`.",
        )])[0]  # fmt: skip

    def size_of(self, loop: ir.For) -> Size | bool:
        """False for a loop that is not split."""
        if not isinstance(self.split, tuple):
            return self.split
        found = bands.chosen(loop, [(name, [size]) for name, size in self.split])
        return found[0] if isinstance(found, list) else False

    def map(self, function: ir.Function, chain: list[ir.For]) -> ir.Function:
        named = [f"`{loop.name}`" for loop in chain if self.size_of(loop) is not False]
        summary = (
            f"tile_map cannot run loop{'s' * (len(named) > 1)} {' and '.join(named)} in parallel"
        )
        for outer in function.ancestors(chain[0]):
            if isinstance(outer, ir.Loop) and outer.mapped:
                prepare.require_unmapped(outer, summary)
        function, loops, others = perfected(function, chain, summary)
        sizes = {loop: size for loop in loops if (size := self.size_of(loop)) is not False}
        nest = Nest(function, loops[:1])
        plan = combining.plan(nest, loops, list(sizes), self, summary)
        if plan.is_ordered and len(sizes) > 1:
            if len(sizes) < len(loops) or self.run == "must":
                raise UnsupportedError(
                    summary,
                    loops[0].span,
                    "What it combines depends on the order of iterations, which these tiles change.",
                    "Split the outermost loop alone.",
                )
            sizes = {loop: size if loop is loops[-1] else 1 for loop, size in sizes.items()}
            text = "tiles are one row high, as what they combine depends on the order of iterations"
            function = function.noting(loops[0], "step", text)
        function = _Mapping(function, nest, loops, plan, summary).build(sizes, self.run)
        for other in others:  # A nest that distribution split off may be worth threads too.
            try:
                function = replace(self, split=None, exact=True).map(
                    function, ir.loops([other])[:1]
                )
            except TransformError:
                continue
        return function


class _Mapping:
    def __init__(
        self,
        function: ir.Function,
        nest: Nest,
        loops: list[ir.Loop],
        plan: combining.Plan,
        summary: str,
    ) -> None:
        self.function, self.nest, self.loops = function, nest, loops
        self.plan, self.summary = plan, summary
        self.names = Names.at(function, loops[0])
        self.before: list[ir.Statement] = []

    def held(self, wanted: str, value: ast.expr) -> ast.expr:
        if isinstance(value, ast.Name) or syntax.integer_of(value) is not None:
            return value
        variable = self.names.new(wanted)
        self.before.append(ir.assign(variable, value))
        return syntax.name(variable, syntax.INT64)

    def cost(self, depth: int, unknown: int) -> tuple[Affine, bool]:
        """Of one iteration of the loop at this depth."""
        cost = ranges.Cost(self.nest.effects, unknown)
        levels = tuple(self.nest.effects.levels[loop] for loop in self.loops[: depth + 1])
        return cost.of(self.loops[depth].body, levels), cost.is_known

    def default_size(self, depth: int, split: int) -> ast.expr:
        if split > 1:
            return syntax.literal(64)
        each, is_known = self.cost(depth, ranges.UNKNOWN_TRIPS)
        if not is_known:
            trips = copies.trip_count(self.loops[depth])
            return expression("min(trips // 1024 + 1, 64)", trips=trips)
        if each.value is not None:
            return syntax.literal(1 << max(TILE_WORK // each.value, 1).bit_length() - 1)
        return expression("total // max(each, 1) + 1", total=TILE_WORK, each=each.node())

    def blocks(self, loop: ir.Loop, count: int, depth: int) -> tuple[ir.Loop, ir.Loop]:
        start, stop = bands.hull(loop, self.loops[:depth], self.summary)
        trips = self.held(
            f"{loop.name}_count", copies.trip_count(replace(loop, start=start, stop=stop))
        )
        outer = ir.counting(self.names.new(f"{loop.name}_outer"), 0, count, ())
        outer = replace(outer, labels=split_labels(loop, "outer"), span=loop.span, line=loop.line)
        ends = []
        for block, own, kind in (
            (outer.index, loop.start, "max"),
            (syntax.plus(outer.index, 1), loop.stop, "min"),
        ):
            done = syntax.noted(
                expression("a * b // c", a=block, b=trips, c=count), fact=syntax.INT64
            )
            end = syntax.add(start, syntax.times(done, loop.step))
            if own not in (start, stop):
                kind = kind if (loop.stride or 0) > 0 else {"max": "min", "min": "max"}[kind]
                end = syntax.call(expression(kind), end, own, fact=syntax.INT64)
            ends.append(end)
        inner = replace(bands.renamed_inner(loop), start=ends[0], stop=ends[1])
        if loop.stride:
            text = "a <= i < b" if loop.stride > 0 else "a >= i > b"
            inner = replace(
                inner, known=(expression(text, a=loop.start, i=loop.index, b=loop.stop),)
            )
        return outer, inner

    def build(self, sizes: dict[ir.Loop, Size], run: str) -> ir.Function:
        root, outers, inners, shown = self.loops[0], [], [], []
        for depth, loop in enumerate(self.loops):
            inner = replace(loop, orelse=(), comments=() if loop is root else loop.comments)
            if loop in sizes:
                size = sizes[loop]
                if isinstance(size, Blocks):
                    outer, inner = self.blocks(inner, size.count, depth)
                    shown.append(f"{size.count} blocks of `{loop.name}`")
                else:
                    length = syntax.literal(size) if size else self.default_size(depth, len(sizes))
                    shown.append(f"tiles of {syntax.key(length)} iterations of `{loop.name}`")
                    length = self.held(f"{loop.name}_size", length)
                    outer, inner = bands.strip_mined(
                        inner, length, self.loops[:depth], self.names, self.summary
                    )
                    if loop.stride and syntax.integer_of(length) is None:
                        outer = replace(outer, known=(expression("size > 0", size=length),))
                outers.append(outer)
            inners.append(inner)
        mark, tile = self.marked(outers, inners, run)
        mapped = replace(bands.nested(outers, tile), mapped=mark)
        new = ir.in_place_of(root, [*self.before, mapped, *root.orelse])
        function = guarding.guarded(self.function, [root], self.plan.guards).replacing([root], new)
        where = {
            "may": "on Numba's threads",
            "must": "each on its own thread",
            "serial": "on one thread",
        }
        function = function.noting(root, "step", f"split into {' and '.join(shown)}, {where[run]}")
        return vectorize.sums_in_tiles(function, new[len(self.before)], self.plan.regrouped)

    def marked(
        self, outers: list[ir.Loop], inners: list[ir.Loop], run: str
    ) -> tuple[ir.Mapped, ir.Block]:
        part, parts, tiles = (self.names.new(name) for name in ("part", "parts", "tiles"))
        count = copies.trip_count(outers[0])
        for outer in outers[1:]:
            count = syntax.times(count, copies.trip_count(outer))
        self.before.append(ir.assign(tiles, count))
        partials = Partials(self.function, self.names, self.loops, part, parts, tiles)
        tile = partials.tile(self.plan, outers, inners)
        trips = copies.trip_count(self.loops[0])
        limits: list[syntax.Piece] = [
            tiles,
            MOST_PARTS_WITH_ARRAYS if partials.sizes else MOST_PARTS,
        ]
        if partials.sizes and run != "must":
            total = partials.sizes[0]
            for size in partials.sizes[1:]:
                total = syntax.add(total, size)
            held = self.held("partial_size", expression("max(size, 1)", size=total))
            work = syntax.times(trips, self.cost(0, ranges.UNKNOWN_TRIPS)[0].node())
            limits.append(expression("max(most // size, 2)", most=PARTIAL_ELEMENTS, size=held))
            limits.append(
                expression(
                    "work // (each * size) + 1", work=work, each=WORK_PER_PARTIAL_ELEMENT, size=held
                )
            )
        fewest = syntax.call(expression("min"), *limits)
        self.before.append(
            ir.assign(parts, tiles if run == "must" else expression("max(n, 1)", n=fewest))
        )
        self.before += partials.before
        self.function = partials.function
        each, _ = self.cost(0, UNKNOWN_WORK)
        steps = [syntax.integer_of(outer.step) for outer in outers]
        tiny = all(step is not None and 1 <= abs(step) < 256 for step in steps) and len(outers) == 1
        mark = ir.Mapped(
            run, len(outers), part, parts, tiles, syntax.times(trips, each.node()),
            tiny and each.value is not None and each.value < 64,
            tuple(partials.partials), self.plan.combinators,
        )  # fmt: skip
        return mark, tile
