"""These candidate generators do vectorization, unroll-and-jam and register tiling.

They match a loop that accumulates, as in a matrix product or a convolution, where each addition
waits for the last. Vectorizing one independent loop and jamming another gives a block of
accumulators in registers: their additions overlap, and each loaded vector feeds several rows. The
loaded operand may also be tiled and packed, as in BLIS, so that it streams from cache.
"""

from __future__ import annotations

import ast
import itertools

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, varying
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.effects.raising import is_arithmetic
from ast_tools.compiler.edits import bands, searches
from ast_tools.compiler.edits.copies import constant_trips
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.schedule.candidates import CHAINS, MAX_ROWS, CandidateContext, Candidates
from ast_tools.compiler.schedule.cost.body import folds_over
from ast_tools.compiler.schedule.cost.inner_loop import Stride, finds_float_extremes
from ast_tools.compiler.schedule.partial_schedule import inner, outer
from ast_tools.compiler.transforms.reorder import Reorder
from ast_tools.compiler.transforms.skew import Skew
from ast_tools.compiler.transforms.stage import Stage
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.compiler.transforms.vectorize import Vectorize

ROWS_IN_A_TILE = 480  # enough rows to make packing a block for them profitable
PANEL_VECTORS = 12  # vectors in one row of a panel, which is a packed block of the loaded operand
MAX_DEPTH = 384  # the most rows in a panel
_WHOLE_PANEL_BYTES = 512  # bytes in one row of a panel, when the accumulating loop is not tiled
_FEWEST_LANES = 4
_SMALL_BODY = 120  # nodes; a larger body hides its own latency, and its copies compile slowly


def propose_vectorize(context: CandidateContext) -> Candidates:
    leaf, name = context.leaf, context.name(context.leaf)
    folds = folds_over(context.hot, leaf)
    calls = (node for node in ir.nodes(leaf.body) if isinstance(node, ast.Call))
    is_math = all(is_arithmetic(syntax.bound_to(call.func)) for call in calls)
    if not (is_math or context.has_vector_forms(leaf)) or _is_indirect(context, leaf):
        return
    if leaf not in context.long:  # A short row of a constant length fills one vector.
        trips = constant_trips(leaf) or 0
        if _FEWEST_LANES <= trips <= 16 and not folds and not context.hot.has_recurrence(leaf):
            yield [Vectorize(name, 1 << (trips - 1).bit_length())]
        return
    if context.hot.has_recurrence(leaf) or searches.find_exits(leaf):
        return  # Vectorizing would first rewrite the loop into a form that the model cannot price.
    if not folds:
        yield [Vectorize(name, context.lanes(leaf, 2))]
    elif finds_float_extremes(context.hot.function, leaf):
        yield [Vectorize(name, context.lanes(leaf, 2))]
    elif context.reassociate and any(fold and fold.regroups for fold in folds):
        if context.hot.outer:  # A lone loop is vectorized when it gets its threads.
            yield [Vectorize(name, reassociate=True)]


def propose_jam(context: CandidateContext) -> Candidates:
    """Propose unroll-and-jam of an outer loop, so that several dependence chains overlap."""
    hot, leaf = context.hot, context.leaf
    if not hot.outer:
        return
    staging = context.promote(leaf, context.name(hot.outer[-1]))
    yield staging
    nodes = sum(isinstance(node, ast.expr) for node in ir.nodes(leaf.body))
    if nodes > _SMALL_BODY or leaf not in context.long or not hot.has_known_range(leaf):
        return
    if not context.has_vector_forms(leaf) or not (
        folds_over(hot, leaf) or hot.has_recurrence(leaf)
    ):
        return
    for rows in filter(hot.is_long, hot.outer[:-3:-1]):
        if any(isinstance(x, ir.Loop) and x.vectorized for x in ir.loops(rows.body)):
            return  # Copies of a vectorized loop would only take time to compile.
        if rows.variable not in flow.read(rows.body) and not hot.has_recurrence(leaf):
            continue  # This loop only repeats its body.
        jam = UnrollBy(2 * CHAINS // min(context.count_sums(leaf), 2), context.name(rows), jam=True)
        yield [*staging, jam]
        yield [jam]
        if hot.has_recurrence(leaf) and rows is hot.outer[-1]:
            for lag in (1, 2):  # The skew runs each row this far behind the row that it reads.
                yield [Skew(context.name(leaf), context.name(rows), lag), jam]


def propose_register_tiles(context: CandidateContext) -> Candidates:
    """Propose register tiles: vectorize one independent loop of a reduction, and jam another."""
    hot, serial = context.hot, context.serial
    for across in context.free if serial else ():
        assert serial is not None
        if across is serial or serial is not context.leaf and across is not context.leaf:
            continue
        if not _can_vectorize(context, across):
            continue
        differing = varying.propagate(across.body, {across.variable})
        if not hot.has_known_range(serial) and differing & syntax.names_read(*serial.bounds):
            continue  # Each lane would have its own trip count, and would gather what it reads.
        block = _RegisterTile(context, serial, across)
        if serial is context.leaf:
            yield from block.propose_vectors()
        for down in context.long if block.streamed and hot.has_known_range(serial) else ():
            if down not in (serial, across) and block.is_reused_by(down):
                yield from block.propose_rows(down)
                yield from block.propose_panels(down)


def _can_vectorize(context: CandidateContext, loop: ir.Loop) -> bool:
    """Whether vectors along the loop would need no indirect access and no scalar call."""
    return context.has_vector_forms(loop) and not _is_indirect(context, loop)


def _is_indirect(context: CandidateContext, loop: ir.Loop) -> bool:
    return any(context.hot.stride(x, loop) == Stride.INDIRECT for x in context.hot.accesses)


def _is_rectangular(access: Access) -> bool:
    """Whether the access covers a rectangular part of the array, which can be packed."""
    symbols = [symbol for place in access.index for symbol in place.value.symbols()]
    return access.direct and not any(symbol.opaque or symbol.factors for symbol in symbols)


class _RegisterTile:
    """The register tiles in which `serial` accumulates in order, and `across` is vectorized."""

    def __init__(self, context: CandidateContext, serial: ir.Loop, across: ir.Loop) -> None:
        self.context, self.hot, self.serial, self.across = context, context.hot, serial, across
        self.streamed, hot = context.streamed(across, serial), context.hot
        written = {access.base for access in hot.nest.effects.accesses if access.writes}
        self.packed = sorted(
            {a.base.name for a in self.streamed if _is_rectangular(a) and a.base not in written}
        )
        # What is loaded once for the whole serial loop takes registers too.
        invariant = [
            access
            for access in hot.accesses
            if access.direct and access.base not in written and hot.stride(access, across)
            if not any(hot.stride(access, loop) for loop in hot.loops if loop is not across)
        ]
        strided = {a.base.name for a in invariant if hot.stride(a, across) == Stride.LONG}
        self.gathered = sorted(strided - {*self.packed})
        self.constants = len({(access.base, access.index) for access in invariant})
        self.slides = any(len(hot.loops_moving(a, len(a.index) - 1)) > 1 for a in self.streamed)
        self.streams = len({(access.base, access.index) for access in self.streamed})

    def is_reused_by(self, down: ir.Loop) -> bool:
        """Whether each iteration of `down` loads the same vectors, and it can enclose `across`."""
        hot = self.hot
        inside = hot.loops[hot.loops.index(down) + 1 :]
        slides = any(
            all(down.variable in syntax.names_read(b) for b in x.bounds[:2]) for x in inside
        )
        if slides or any(hot.stride(access, down) for access in self.streamed):
            return False
        if hot.accumulated(down) and down not in self.context.free:
            return False
        stores = any(access.writes and hot.stride(access, down) for access in hot.inside(down))
        return self.across in inside or stores and hot.is_independent(down)

    def shape(self) -> tuple[int, int]:
        """Return the rows, and the vectors in each, that fit in registers with their operands."""
        registers, sums = self.context.host.vector_registers, self.context.count_sums(self.serial)
        # A sliding load straddles two cache lines, so it should feed more rows.
        unaligned = self.slides and not self.packed
        for vectors in (2, 1) if unaligned else (registers // 8, 2, 1):
            rows = (registers - (self.streams + self.constants) * vectors - 2) // (sums * vectors)
            if rows >= 4:
                break
        return min(max(rows, 2), 2 * CHAINS if unaligned else MAX_ROWS), vectors

    def kernel(self, name: str, lanes: int, down: ir.Loop | None = None) -> list[ir.Step]:
        """Return the micro-kernel's steps: promote the accumulators to registers, and vectorize."""
        inside = self.hot.outer[self.hot.loops.index(self.across) + 1 :]
        moving = [loop for loop in inside if not self.hot.accumulated(loop) and loop is not down]
        at = self.context.name(moving[-1]) if moving else name
        staging = self.context.promote(self.serial, at)
        return [*staging, *(Stage(array, name) for array in self.gathered), Vectorize(name, lanes)]

    def packing(self, tiled: str) -> list[ir.Step]:
        return [Stage(array, outer(tiled)) for array in self.packed]

    def propose_vectors(self) -> Candidates:
        """Propose vectors with no jamming. Pack their operand if an inner loop reads it again."""
        context, name = self.context, self.context.name(self.across)
        lone = context.count_sums(self.serial) == 1 and len(ir.loops([self.across])) <= 3
        vectors = min(CHAINS if lone else 2, context.host.vector_registers // 8)
        lanes = context.lanes(self.across, vectors)
        yield self.kernel(name, lanes)
        inside = self.hot.loops[self.hot.loops.index(self.across) + 1 :]
        again = any(not self.hot.stride(access, x) for x in inside for access in self.streamed)
        if self.packed and (again or self.slides):
            tile = Tile(((name, 2 * lanes),))
            yield [tile, *self.kernel(inner(name), lanes), *self.packing(name)]

    def propose_rows(self, rows: ir.Loop) -> Candidates:
        """Propose the order `rows` (jammed), `across`, `serial`, with and without cache tiles."""
        context, hot, item = self.context, self.hot, self.hot.item_bytes
        down, across, serial = map(context.name, wanted := [rows, self.across, self.serial])
        order = [loop for loop in hot.loops if loop in wanted]
        moved = tuple(
            context.name(new) for new, old in zip(wanted, order, strict=True) if new is not old
        )
        reorder: list[ir.Step] = [Reorder(moved)] if moved else []
        height, vectors = self.shape()
        lanes = vectors * context.host.vector_bytes // item
        width = lanes * max(PANEL_VECTORS // vectors, 1)
        room = context.host.l2_bytes * 3 // (8 * width * item * self.streams)
        sizes = {across: lanes * max(_WHOLE_PANEL_BYTES // (lanes * item), 1)}
        # Tiling a sum that is kept in a variable would need an array of partial sums.
        alone = len(hot.loops) - hot.loops.index(order[0]) == 3
        if alone and not flow.loop_carried(hot.leaf) and hot.is_long(self.serial):
            sizes = {across: width, serial: min(max(room // 64 * 64, 64), MAX_DEPTH)}
        micro, last = self.kernel(inner(across), lanes, rows), list(sizes)[-1]
        if hot.is_independent(rows):  # Rows are tiled too, which leaves more tiles for threads.
            even = height if bands.is_rectangular(hot.loops[hot.loops.index(order[0]) :]) else 0
            steps = [*reorder, Tile(((down, ROWS_IN_A_TILE), *sizes.items()), even)]
            # In a triangle, only the outermost loop over tiles has a range that is known up front.
            if rows.variable in syntax.names_read(self.across.start):
                steps.append(Reorder((outer(across), outer(down))))
                last = last if len(sizes) > 1 else down
            yield [*steps, *micro, UnrollBy(height, inner(down), jam=True), *self.packing(last)]
        else:  # Dependent rows are not tiled, so each panel serves every row.
            steps = [*reorder, Tile(tuple(sizes.items())), Reorder((*map(outer, sizes), down))]
            yield [*steps, *micro, UnrollBy(height, down, jam=True), *self.packing(last)]
        panels: list[ir.Step] = [Tile(((across, lanes),)), Reorder((outer(across), down))]
        yield [*reorder, *panels, *micro, *self.packing(across)]
        for copies in dict.fromkeys((height, CHAINS)):
            yield [*reorder, *self.kernel(across, lanes, rows), UnrollBy(copies, down, jam=True)]

    def propose_panels(self, rows: ir.Loop) -> Candidates:
        """In a deep nest, propose to reuse each packed panel in all the loops that share it."""
        context, hot = self.context, self.hot
        free = list(itertools.takewhile(hot.is_independent, hot.loops))
        if len(free) < 3 or not {rows, self.across} <= {*free}:
            return
        others = [loop for loop in free if loop not in (rows, self.across)]
        moving = [x for x in others if any(hot.stride(access, x) for access in self.streamed)]
        reusing = [*(loop for loop in others if loop not in moving), rows]
        across, (height, vectors) = context.name(self.across), self.shape()
        lanes = vectors * context.host.vector_bytes // hot.item_bytes
        name = context.name
        order = (*map(name, moving), outer(across), *map(name, reusing), inner(across))
        steps: list[ir.Step] = [Tile(((across, lanes),)), Reorder(order)]
        steps += [*context.promote(self.serial, inner(across)), Vectorize(inner(across), lanes)]
        for copies in dict.fromkeys((height, CHAINS)):
            yield [*steps, UnrollBy(copies, context.name(rows), jam=True), *self.packing(across)]
