"""Building a mapped nest: its tiles, how many parts share them out, and how much work it is."""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.combinators import Blocks
from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.records import Effects
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.combinators import combining
from ast_tools.compiler.analysis.combinators.trust import Unprofitable
from ast_tools.compiler.analysis.cost.work import CALL, UNKNOWN_TRIPS, Cost, saving
from ast_tools.compiler.analysis.dependences import exclusive
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.ranges.affine import Affine
from ast_tools.compiler.edits import bands, copies, guarding
from ast_tools.compiler.edits.names import Names, split_labels
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.syntax import expression
from ast_tools.compiler.ir.types import INT64, NONE, RANGE, STRING
from ast_tools.compiler.lowering.lanes import lane_loops
from ast_tools.compiler.lowering.threads import inspector
from ast_tools.compiler.lowering.threads.partials import Partials
from ast_tools.compiler.lowering.threads.prefixes import Prefixes
from ast_tools.compiler.lowering.threads.tiles import tile_of
from ast_tools.compiler.lowering.words import word_loops
from ast_tools.limits import MIN_WORK
from ast_tools.numba_api import threads

Size = int | Blocks | None

# These fix how floats are grouped, so they must not depend on the machine.
TILE_WORK = 32768  # operations in a tile of the default size
MOST_PARTS = 256
MOST_PARTS_WITH_ARRAYS = 32
PARTIAL_ELEMENTS = 2**19  # in all partial arrays together, once there are more than two parts
WORK_PER_PARTIAL_ELEMENT = 16
EAGERNESS = 8  # how many times less work starts the threads that an author has asked for
TILES_FOR_A_THREAD = 16  # where there are such threads

WORK_PER_APPEND = 24  # operations that repay copying an item from one part's list to another's

_WHERE = {
    "may": "on Numba's threads",
    "must": "each on its own thread",
    "serial": "on one thread",
    "pinned": "one for each of Numba's threads, since an iteration can tell which thread runs it",
}


def require_appends_repaid(nest: Nest, loop: ir.Loop, plan: combining.Plan, summary: str) -> None:
    """Refuse a loop that does little but append, as joining the parts' lists would take as long."""
    lists = [item.name for item in plan.shared if item.kind == "append"]
    if not lists or plan.is_pinned or nest.effects.obstacles:
        return
    appends = {access.statement for access in nest.effects.accesses if access.appends}
    cost = Cost(nest.effects, UNKNOWN_TRIPS)
    each = cost.of(loop.body, (nest.effects.levels[loop],)).value
    if each is not None and each - CALL * len(appends) < WORK_PER_APPEND:
        cause = f"Joining a `{lists[0]}` from each thread would take as long as the loop itself."
        raise Unprofitable(summary, loop.span, cause)


class Mapping:
    def __init__(
        self, nest: Nest, loops: list[ir.Loop], plan: combining.Plan, run: str, summary: str
    ) -> None:
        self.function, self.nest, self.loops = nest.function, nest, loops
        self.plan, self.run, self.summary = plan, run, summary
        self.names = Names.at(self.function, loops[0])
        self.before: list[ir.Statement] = []
        self.in_blocks = False
        self.is_sized = True  # by the user, and not by default
        self.regrouped = plan.regrouped
        self.eagerness = 1
        if self.function.options.honours_prange:
            if any(isinstance(loop, ir.Loop) and loop.prange for loop in ir.loops(loops[:1])):
                self.eagerness = EAGERNESS
        self.wordwise = {x for x in ir.loops(loops[:1]) if word_loops.fits(self.function, x)}

    def build(self, sizes: dict[ir.Loop, Size]) -> ir.Function:
        root = self.loops[0]
        outers: list[ir.Loop] = []
        inners: list[ir.Loop] = []
        for depth, loop in enumerate(self.loops):
            inner = replace(loop, orelse=(), comments=() if loop is root else loop.comments)
            if loop not in sizes:
                inners.append(inner)
            elif sizes[loop] == 1 and not inners and self.counts_tiles_already(depth):
                outers.append(inner)
            else:
                outer, inner = self.split(inner, sizes[loop], depth, len(sizes))
                outers.append(outer)
                inners.append(inner)
        mapped = self.mapped(outers, inners)
        new = ir.in_place_of(root, [*self.versions(mapped), *root.orelse])
        guards = list(self.plan.guards)
        for inspection in self.plan.inspections:
            work = self.work(UNKNOWN_TRIPS)
            self.function, own = inspector.inspected(
                self.function, inspection, work, root, self.run
            )
            guards += own
            if self.eagerness > 1 and not inspection.consecutive:
                inspected = decisions.Inspected(root.place, inspection.base.label)
                self.function = self.function.record(inspected)
        function = guarding.guarded(self.function, [root], guards).replacing([root], new)
        shown = " and ".join(_described(loop, size) for loop, size in sizes.items())
        shown = f"even shares of `{root.name}`" if self.run == "pinned" else shown
        text = f"split into {shown}, {_WHERE[self.run]}"
        function = function.record(decisions.describe_map(root.place, text, self.run))
        for text in self.plan.trusted:
            function = function.record(decisions.AssumedIndependent(root.place, text))
        for placed in ir.maps(new):
            function = lane_loops.sums_in_tiles(function, placed, self.regrouped)
        return function

    def counts_tiles_already(self, depth: int) -> bool:
        loop = self.loops[depth]
        simple = all(item.kind == "disjoint" for item in self.plan.shared)
        unmarked = not (loop.unrolled or loop.vectorized) and not list(ir.nodes(loop.orelse))
        whole = bands.is_rectangular(self.loops[: depth + 1]) and bool(ir.loops(loop.body))
        return loop.role == "tiles" and simple and unmarked and whole

    def versions(self, mapped: ir.Loop) -> list[ir.Statement]:
        """A short innermost loop that is entered often cannot afford even the call of a part."""
        root, mark = self.loops[0], mapped.mapped
        assert mark is not None
        often = any(isinstance(s, ir.For | ir.While) for s in self.function.ancestors(root))
        exact = not self.plan.regroups
        innermost = self.cost(0, MIN_WORK)[1] and not ir.loops(root.body)
        if not (often and exact and innermost and self.run == "may"):
            return [*self.before, mapped]
        plain = replace(root, labels=(), aliases=(), orelse=(), comments=(), prange=False)
        small = expression("work < least", work=mark.work, least=MIN_WORK)
        return [ir.If(small, ir.clone((plain,)), (*self.before, mapped))]

    def held(self, wanted: str, value: ast.expr) -> ast.expr:
        if isinstance(value, ast.Name) or syntax.integer_of(value) is not None:
            return value
        variable = self.names.new(wanted)
        self.before.append(ir.assign(variable, value))
        return syntax.name(variable, INT64)

    def cost(self, depth: int, unknown: int) -> tuple[Affine, bool]:
        """Of one iteration of the loop at this depth, and whether no guess went into it."""
        cost = Cost(self.nest.effects, unknown, self.wordwise)
        levels = tuple(self.nest.effects.levels[loop] for loop in self.loops[: depth + 1])
        each = cost.of(self.loops[depth].body, levels)
        if self.nest.effects.obstacles:  # A call that was not read may take any time.
            return each + unknown, False
        return each, cost.is_known

    def work(self, unknown: int) -> ast.expr:
        root = self.loops[0]
        work = syntax.times(copies.trip_count(root), self.cost(0, unknown)[0].node())
        saved = saving(root) if root in self.wordwise else 1
        return work if saved == 1 else expression("a // b", a=work, b=saved)

    def launch_work(self) -> ast.expr:
        """The work of a nest that was tiled reads better from the loops as they were."""
        around = self.function.ancestors(self.loops[0])
        if not (self.loops[0].role == "tiles" and around and isinstance(around[-1], ir.Guarded)):
            return self.work(MIN_WORK)
        plain = around[-1].original
        return Cost(effects_of(self.function, plain), MIN_WORK).of(plain, ()).node()

    def split(self, loop: ir.Loop, size: Size, depth: int, count: int) -> tuple[ir.Loop, ir.Loop]:
        if self.run == "pinned":
            self.in_blocks = True
            return self.shares(loop)
        if isinstance(size, Blocks):
            self.in_blocks = True
            return self.blocks(loop, size.count, depth)
        length = syntax.literal(size) if size else self.default_size(depth, count)
        length = self.held(f"{loop.name}_size", length)
        outer, inner = bands.strip_mined(loop, length, self.loops[:depth], self.names, self.summary)
        if loop.stride and syntax.integer_of(length) is None:
            outer = replace(outer, known=(expression("size > 0", size=length),))
        return outer, inner

    def default_size(self, depth: int, split_loops: int) -> ast.expr:
        self.is_sized = False
        if split_loops > 1:
            return syntax.literal(64)
        each, is_known = self.cost(depth, UNKNOWN_TRIPS)
        # Tiles are whole batches and whole vectors of a loop that is marked for those.
        loop = self.loops[depth]
        least = _batch(self.function, loop)
        regroups = self.plan.regroups
        if not is_known:
            size = expression("min(trips // 1024 + 1, 64)", trips=copies.trip_count(loop))
        elif each.value is None:
            size = expression("total // max(each, 1) + 1", total=TILE_WORK, each=each.node())
        else:
            saved = saving(loop) if loop in self.wordwise else 1
            size = syntax.literal(1 << max(TILE_WORK * saved // each.value, 1).bit_length() - 1)
        if self.eagerness > 1 and not regroups:
            size = self.eager_size(loop, size if is_known else None)
        if regroups or least == 1:
            return size
        if (constant := syntax.integer_of(size)) is not None:
            return syntax.literal(-(-constant // least) * least)
        return expression("(size // least + 1) * least", size=syntax.plus(size, -1), least=least)

    def eager_size(self, loop: ir.Loop, usual: ast.expr | None) -> ast.expr:
        """A `prange` of any length gets a few tiles for each thread, and pays for few more.

        No floats are regrouped here, so the size may depend on the machine.
        """
        tiles = TILES_FOR_A_THREAD * threads.capacity()
        share = expression("trips // tiles", trips=copies.trip_count(loop), tiles=tiles)
        if usual is None:
            return expression("min(share + 1, 256)", share=share)
        usual = self.held(f"{loop.name}_usual", usual)
        text = "max(min(share, usual * times), usual // times, 1)"
        return expression(text, share=share, usual=usual, times=self.eagerness)

    def blocks(self, loop: ir.Loop, count: int, depth: int) -> tuple[ir.Loop, ir.Loop]:
        start, stop = bands.hull(loop, self.loops[:depth], self.summary)
        whole = replace(loop, start=start, stop=stop)
        trips = self.held(f"{loop.name}_count", copies.trip_count(whole))
        outer = self.over_blocks(loop, count)

        def end(block: ast.expr, own: ast.expr, rising: str, falling: str) -> ast.expr:
            done = syntax.noted(expression("a * b // c", a=block, b=trips, c=count), type=INT64)
            index = syntax.add(start, syntax.times(done, loop.step))
            clamp = expression(rising if (loop.stride or 0) > 0 else falling)
            return index if own in (start, stop) else syntax.call(clamp, index, own, type=INT64)

        inner = replace(
            bands.renamed_inner(loop),
            start=end(outer.index, loop.start, "max", "min"),
            stop=end(syntax.plus(outer.index, 1), loop.stop, "min", "max"),
        )
        return outer, _within(inner, loop)

    def shares(self, loop: ir.Loop) -> tuple[ir.Loop, ir.Loop]:
        """The blocks into which Numba cuts a `prange`: even ones, with the longer first."""
        trips = self.held(f"{loop.name}_count", copies.trip_count(loop))
        count = self.held(f"{loop.name}_shares", _pool_shares(trips))
        outer = self.over_blocks(loop, count)

        def end(side: str) -> ast.expr:
            share = syntax.runtime("threads.share")
            own = syntax.call(share, outer.index, count, trips, type=RANGE)
            return syntax.add(loop.start, syntax.times(expression(f"a.{side}", a=own), loop.step))

        inner = replace(bands.renamed_inner(loop), start=end("start"), stop=end("stop"))
        return outer, _within(inner, loop)

    def over_blocks(self, loop: ir.Loop, count: syntax.Piece) -> ir.Loop:
        return replace(
            ir.counting(self.names.new(f"{loop.name}_outer"), 0, count, ()),
            labels=split_labels(loop, "outer"),
            role="tiles",
            origins=loop.origins,
            span=loop.span,
            line=loop.line,
        )

    def mapped(self, outers: list[ir.Loop], inners: list[ir.Loop]) -> ir.Loop:
        part, parts, tiles = (self.names.new(name) for name in ("part", "parts", "tiles"))
        # A boundary lies along one axis, so with one, whole rows of tiles are dealt out.
        dealt = outers[:1] if self.plan.has_windows else outers
        count = copies.trip_count(outers[0])
        for outer in dealt[1:]:
            count = syntax.times(count, copies.trip_count(outer))
        self.before.append(ir.assign(tiles, count))
        partials = Partials(self.function, self.names, self.loops, part, parts, tiles)
        partials.may_hand_out_arrays = _may_hand_out_arrays(self.nest.effects)
        if inners:
            tile = tile_of(partials, self.plan, outers, inners)
        else:  # Nothing is shared, and this only adds the notes that say so.
            tile_of(partials, self.plan, outers, outers)
            tile = self.loops[-1].body
        self.before += [
            ir.assign(parts, self.part_count(partials.tiles, partials.sizes)),
            *partials.before,
        ]
        self.function = partials.function
        if self.eagerness > 1 and partials.sizes and self.run == "may":
            text = "it runs on one thread when copies would cost more than the loop's own work"
            self.function = self.function.record(decisions.Allocated(self.loops[0].place, text))
        if self.eagerness > 1:
            partials.partials.insert(0, ir.Partial((self.as_in_numba(),)))
        each, is_known = self.cost(len(self.loops) - 1, MIN_WORK)
        iterations = 1
        for outer in outers:
            iterations *= abs(outer.stride or TILE_WORK)
        light = (
            is_known
            and not self.in_blocks
            and each.value is not None
            and iterations * each.value < TILE_WORK // 8
        )
        mark = ir.Mapped(
            self.run,
            len(dealt),
            part,
            parts,
            tiles,
            syntax.times(self.eagerness, self.launch_work()),
            light,
            tuple(partials.partials),
            self.plan.combinators,
            regroups=self.plan.regroups,
            is_proved=not self.plan.trusted and all(x.consecutive for x in self.plan.inspections),
        )
        if found := self.plan.scans:
            prefixes = Prefixes(partials, outers[0], inners[0])
            self.before += prefixes.passes(
                found, replace(mark, run="serial" if self.run == "serial" else "may")
            )
            self.function, self.regrouped = partials.function, self.regrouped | prefixes.regrouped
            carried = tuple(prefixes.carried(scan.name) for scan in found)
            mark = replace(mark, partials=mark.partials + carried)
        return replace(bands.nested(outers, tile), mapped=mark)

    def as_in_numba(self) -> ir.Statement:
        """Numba compiles the body of a `prange` with more freedom than it does a function."""
        if self.plan.trusted:
            names = exclusive.by_numbas_rule(self.nest)
        else:
            names = exclusive.by_guards(self.nest, self.plan.guards)
        texts = (syntax.noted(ast.Constant(name), type=STRING) for name in names)
        return ir.Simple(ast.Expr(syntax.call(syntax.runtime("threads.hot"), *texts, type=NONE)))

    def part_count(self, tiles: ast.expr, arrays: list[ast.expr]) -> syntax.Piece:
        """`arrays` are the sizes of those that each part keeps until the merge."""
        if self.run == "must":
            return tiles
        if self.run == "pinned":  # A small chunk size must not multiply the copies.
            return _pool_shares(0) if arrays or self.plan.scans else tiles
        if not arrays:
            count = expression("max(min(tiles, most), 1)", tiles=tiles, most=MOST_PARTS)
            if self.plan.scans and not self.is_sized:  # One part needs no first pass.
                work = syntax.times(self.eagerness, self.work(UNKNOWN_TRIPS))
                return expression(
                    "1 if work < least else n", work=work, least=TILE_WORK * 6, n=count
                )
            return count
        total = arrays[0]
        for size in arrays[1:]:
            total = syntax.add(total, size)
        size = self.held("partial_size", expression("max(size, 1)", size=total))
        room = expression(
            "min(max(all // size, 2), most)",
            all=PARTIAL_ELEMENTS,
            size=size,
            most=MOST_PARTS_WITH_ARRAYS,
        )
        repaid = expression(
            "work // (each * size) + 1",
            work=self.work(UNKNOWN_TRIPS if self.eagerness == 1 else MIN_WORK),
            each=WORK_PER_PARTIAL_ELEMENT,
            size=size,
        )
        limits = self.held("parts_that_fit", room), self.held("parts_that_pay", repaid)
        return expression("max(min(tiles, a, b), 1)", tiles=tiles, a=limits[0], b=limits[1])


def _may_hand_out_arrays(effects: Effects) -> bool:
    raised = (node for check in effects.checks for node in ast.walk(check))
    calls = (node for node in raised if isinstance(node, ast.Call))
    given = (syntax.type_of(x) for call in calls for x in call.args if syntax.variables(x))
    return bool(effects.obstacles) or not all(type_ and type_.is_immutable for type_ in given)


def _within(block: ir.Loop, loop: ir.Loop) -> ir.Loop:
    """The block, with the fact that its indices are among the loop's."""
    if not loop.stride:
        return block
    text = "a <= i < b" if loop.stride > 0 else "a >= i > b"
    inside = expression(text, a=loop.start, i=loop.index, b=loop.stop)
    return replace(block, known=(*loop.known, inside))


def _pool_shares(iterations: syntax.Piece) -> ast.expr:
    return syntax.call(syntax.runtime("threads.pool_shares"), iterations, type=INT64)


def _batch(function: ir.Function, loop: ir.Loop) -> int:
    jammed = loop.unrolled.factor if loop.unrolled and loop.unrolled.jam else 1
    return jammed * (lane_loops.lanes_of(function, loop) if loop.vectorized else 1)


def _described(loop: ir.Loop, size: Size) -> str:
    if isinstance(size, Blocks):
        return f"{size.count} blocks of `{loop.name}`"
    length = f"{size} iteration{'s' * (size > 1)} of " if size else ""
    return f"tiles of {length}`{loop.name}`"
