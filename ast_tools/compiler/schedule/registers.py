"""Candidates that keep the registers busy: lanes along one loop, and jammed copies of another.

If lanes load something that a second loop leaves unchanged, jamming that loop lets one load feed
several rows of accumulators. The loaded block may be packed, so that it streams from cache.
"""

from __future__ import annotations

import ast
import itertools

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, varying
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.edits import searches
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.schedule.cost.nests import Stride
from ast_tools.compiler.schedule.cost.work import folds_over
from ast_tools.compiler.schedule.draft import inner, outer
from ast_tools.compiler.schedule.sites import CHAINS, MOST_ROWS, Candidates, Site
from ast_tools.compiler.transforms.reorder import Reorder
from ast_tools.compiler.transforms.skew import Skew
from ast_tools.compiler.transforms.stage import Stage
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.compiler.transforms.vectorize import Vectorize

ROWS_IN_A_TILE = 480  # enough to repay packing a block for them
PANEL_VECTORS = 12  # in a row of a packed block
MOST_DEPTH = 384  # rows in a packed block
_WHOLE_PANEL_BYTES = 512  # in a row of a block whose depth cannot be cut
_SMALL_BODY = 120  # nodes; a larger one has enough to do while it waits, and compiles slowly


def in_lanes(site: Site) -> Candidates:
    """Lanes along the innermost loop."""
    leaf, name = site.leaf, site.name(site.leaf)
    folds = folds_over(site.hot, leaf)
    if leaf not in site.long or not site.has_vector_forms(leaf) or _gathers(site, leaf):
        return
    if site.hot.recurrence(leaf) or searches.exits(leaf):
        return  # Lanes would first give it another form, whose cost the model does not know.
    if not folds:
        yield [Vectorize(name, site.lanes(leaf, 2))]
    elif site.reassociate and any(fold and fold.regroups for fold in folds):
        if site.hot.outer:  # Alone, it gets lanes with its threads.
            yield [Vectorize(name, reassociate=True)]


def jammed(site: Site) -> Candidates:
    """Several iterations of an outer loop at once, so that their chains of operations overlap."""
    hot, leaf = site.hot, site.leaf
    if not hot.outer:
        return
    kept = site.held(leaf, site.name(hot.outer[-1]))
    yield kept
    nodes = sum(isinstance(node, ast.expr) for node in ir.nodes(leaf.body))
    if nodes > _SMALL_BODY or leaf not in site.long or not hot.has_known_range(leaf):
        return
    if not site.has_vector_forms(leaf) or not (folds_over(hot, leaf) or hot.recurrence(leaf)):
        return
    for rows in filter(hot.is_long, hot.outer[:-3:-1]):
        if any(isinstance(x, ir.Loop) and x.vectorized for x in ir.loops(rows.body)):
            return  # Copies of that loop would only take time to compile.
        if rows.variable not in flow.read(rows.body) and not hot.recurrence(leaf):
            continue  # It only repeats its body.
        jam = UnrollBy(2 * CHAINS // min(site.sums(leaf), 2), site.name(rows), jam=True)
        yield [*kept, jam]
        yield [jam]
        if hot.recurrence(leaf) and rows is hot.outer[-1]:  # Each row lags behind the last.
            for lag in (1, 2):
                yield [Skew(site.name(leaf), site.name(rows), lag), jam]


def blocked(site: Site) -> Candidates:
    """Lanes along each independent loop round one that accumulates, and rows along each other."""
    hot, serial = site.hot, site.serial
    for across in site.free if serial else ():
        assert serial is not None
        if across is serial or serial is not site.leaf and across is not site.leaf:
            continue
        if not site.has_vector_forms(across) or _gathers(site, across):
            continue
        differing = varying.within(across.body, {across.variable})
        if not hot.has_known_range(serial) and differing & syntax.variables(*serial.bounds):
            continue  # Each lane would count for itself, and gather what it reads.
        block = _Block(site, serial, across)
        if serial is site.leaf:
            yield from block.in_lanes()
        for down in site.long if block.streamed and hot.has_known_range(serial) else ():
            if down not in (serial, across) and block.is_reused_by(down):
                yield from block.with_rows(down)
                yield from block.in_panels(down)


def _gathers(site: Site, across: ir.Loop) -> bool:
    return any(site.hot.stride(access, across) == Stride.INDIRECT for access in site.hot.accesses)


def _is_boxed(access: Access) -> bool:
    """Does it walk a box of the array, which can be copied?"""
    symbols = [symbol for place in access.index for symbol in place.value.symbols()]
    return access.direct and not any(symbol.opaque or symbol.factors for symbol in symbols)


class _Block:
    """`serial` runs in order, and `across` in lanes."""

    def __init__(self, site: Site, serial: ir.Loop, across: ir.Loop) -> None:
        self.site, self.hot, self.serial, self.across = site, site.hot, serial, across
        self.streamed, hot = site.streamed(across, serial), site.hot
        written = {access.base for access in hot.nest.effects.accesses if access.writes}
        self.packed = sorted(
            {a.base.name for a in self.streamed if _is_boxed(a) and a.base not in written}
        )
        # What lanes load once for all of the serial loop stays in registers too.
        steady = [
            access
            for access in hot.accesses
            if access.direct and access.base not in written and hot.stride(access, across)
            if not any(hot.stride(access, loop) for loop in hot.loops if loop is not across)
        ]
        far = {a.base.name for a in steady if hot.stride(a, across) == Stride.LONG}
        self.gathered = sorted(far - {*self.packed})
        self.constants = len({(access.base, access.index) for access in steady})
        self.slides = any(len(hot.moving(a, len(a.index) - 1)) > 1 for a in self.streamed)
        self.streams = len({(access.base, access.index) for access in self.streamed})

    def is_reused_by(self, down: ir.Loop) -> bool:
        """Does it leave alone what the lanes load, and can it stand outside them?"""
        hot = self.hot
        inside = hot.loops[hot.loops.index(down) + 1 :]
        slides = any(
            all(down.variable in syntax.variables(b) for b in x.bounds[:2]) for x in inside
        )
        if slides or any(hot.stride(access, down) for access in self.streamed):
            return False
        if hot.accumulated(down) and down not in self.site.free:
            return False
        stores = any(access.writes and hot.stride(access, down) for access in hot.inside(down))
        return self.across in inside or stores and hot.is_independent(down)

    def shape(self) -> tuple[int, int]:
        """The rows, and the vectors in each, whose accumulators and operands fit the registers."""
        registers, sums = self.site.host.vector_registers, self.site.sums(self.serial)
        # A load that slides straddles two lines, so it should feed more rows.
        unaligned = self.slides and not self.packed
        for vectors in (registers // 8, 2, 1)[unaligned:]:
            rows = (registers - (self.streams + self.constants) * vectors - 2) // (sums * vectors)
            if rows >= 4:
                break
        return min(max(rows, 2), 2 * CHAINS if unaligned else MOST_ROWS), vectors

    def kernel(self, name: str, lanes: int, down: ir.Loop | None = None) -> list[ir.Step]:
        """Accumulators in registers, at the innermost loop that moves them, and lanes."""
        inside = self.hot.outer[self.hot.loops.index(self.across) + 1 :]
        moving = [loop for loop in inside if not self.hot.accumulated(loop) and loop is not down]
        kept = self.site.held(self.serial, self.site.name(moving[-1]) if moving else name)
        return [*kept, *(Stage(array, name) for array in self.gathered), Vectorize(name, lanes)]

    def packs(self, tiled: str) -> list[ir.Step]:
        return [Stage(array, outer(tiled)) for array in self.packed]

    def in_lanes(self) -> Candidates:
        """Lanes alone. What they load may be packed, for a loop inside them to go over again."""
        site, name = self.site, self.site.name(self.across)
        lone = site.sums(self.serial) == 1 and len(ir.loops([self.across])) <= 3
        lanes = site.lanes(self.across, min(CHAINS if lone else 2, site.host.vector_registers // 8))
        yield self.kernel(name, lanes)
        inside = self.hot.loops[self.hot.loops.index(self.across) + 1 :]
        again = any(not self.hot.stride(access, x) for x in inside for access in self.streamed)
        if self.packed and (again or self.slides):
            yield [Tile(((name, 2 * lanes),)), *self.kernel(inner(name), lanes), *self.packs(name)]

    def with_rows(self, rows: ir.Loop) -> Candidates:
        """Rows outside, then lanes, then the loop that runs in order."""
        site, hot, item = self.site, self.hot, self.hot.item_bytes
        down, across, serial = map(site.name, wanted := [rows, self.across, self.serial])
        order = [loop for loop in hot.loops if loop in wanted]
        moved = tuple(
            site.name(new) for new, old in zip(wanted, order, strict=True) if new is not old
        )
        turn: list[ir.Step] = [Reorder(moved)] if moved else []
        height, vectors = self.shape()
        lanes = vectors * site.host.vector_bytes // item
        width = lanes * max(PANEL_VECTORS // vectors, 1)
        room = site.host.l2_bytes * 3 // (8 * width * item * self.streams)
        sizes = {across: lanes * max(_WHOLE_PANEL_BYTES // (lanes * item), 1)}
        # A sum that is kept in a variable would need an array to be cut into pieces.
        alone = len(hot.loops) - hot.loops.index(order[0]) == 3
        if alone and not flow.carried(hot.leaf) and hot.is_long(self.serial):
            sizes = {across: width, serial: min(max(room // 64 * 64, 64), MOST_DEPTH)}
        micro, last = self.kernel(inner(across), lanes, rows), list(sizes)[-1]
        if hot.is_independent(rows):  # Rows are tiled too, which leaves more tiles for threads.
            steps = [*turn, Tile(((down, ROWS_IN_A_TILE), *sizes.items()))]
            # In a triangle, only the tiles of the loop that is outermost are all known beforehand.
            if rows.variable in syntax.variables(self.across.start):
                steps.append(Reorder((outer(across), outer(down))))
                last = last if len(sizes) > 1 else down
            yield [*steps, *micro, UnrollBy(height, inner(down), jam=True), *self.packs(last)]
        else:  # Each panel serves every row.
            steps = [*turn, Tile(tuple(sizes.items())), Reorder((*map(outer, sizes), down))]
            yield [*steps, *micro, UnrollBy(height, down, jam=True), *self.packs(last)]
        panels: list[ir.Step] = [Tile(((across, lanes),)), Reorder((outer(across), down))]
        yield [*turn, *panels, *micro, *self.packs(across)]
        for copies in dict.fromkeys((height, CHAINS)):
            yield [*turn, *self.kernel(across, lanes, rows), UnrollBy(copies, down, jam=True)]

    def in_panels(self, rows: ir.Loop) -> Candidates:
        """In a deep nest, each panel of lanes serves every loop that leaves it alone."""
        site, hot = self.site, self.hot
        free = list(itertools.takewhile(hot.is_independent, hot.loops))
        if len(free) < 3 or not {rows, self.across} <= {*free}:
            return
        others = [loop for loop in free if loop not in (rows, self.across)]
        moving = [x for x in others if any(hot.stride(access, x) for access in self.streamed)]
        reusing = [*(loop for loop in others if loop not in moving), rows]
        across, (height, vectors) = site.name(self.across), self.shape()
        lanes = vectors * site.host.vector_bytes // hot.item_bytes
        order = (*map(site.name, moving), outer(across), *map(site.name, reusing), inner(across))
        steps: list[ir.Step] = [Tile(((across, lanes),)), Reorder(order)]
        steps += [*site.held(self.serial, inner(across)), Vectorize(inner(across), lanes)]
        for copies in dict.fromkeys((height, CHAINS)):
            yield [*steps, UnrollBy(copies, site.name(rows), jam=True), *self.packs(across)]
