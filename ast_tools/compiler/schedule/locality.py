"""Candidates that walk memory in another order."""

from __future__ import annotations

from ast_tools.compiler import ir
from ast_tools.compiler.schedule.cost.nests import Stride
from ast_tools.compiler.schedule.draft import inner, outer
from ast_tools.compiler.schedule.sites import CHAINS, Candidates, Site
from ast_tools.compiler.transforms.reorder import Reorder
from ast_tools.compiler.transforms.stage import Stage
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.compiler.transforms.vectorize import Vectorize

STRIP_BYTES = 8192  # of each row that one thread streams


def turned(site: Site) -> Candidates:
    """Another loop innermost, if it walks some array in order; or blocks of the two."""
    hot, here = site.hot, site.name(site.leaf)
    written = {access.base.name for access in hot.accesses if access.writes}

    def far(loop: ir.Loop) -> set[str]:
        return {a.base.name for a in hot.accesses if hot.stride(a, loop) == Stride.LONG}

    for loop in site.long:
        if loop is site.leaf or all(hot.stride(a, loop) != Stride.UNIT for a in hot.accesses):
            continue
        there = site.name(loop)
        yield [Reorder((here, there))]
        if far(loop) and far(site.leaf) and hot.is_long(site.leaf):
            # Stores go along a row, and what is read across rows is turned in a buffer in L1.
            item = max(a.base.type.element.itemsize for a in hot.accesses if a.base.type)
            side = 64 if 64 * 64 * item <= site.host.l1_bytes else 32
            steps: list[ir.Step] = [Tile(((there, side), (here, side)))]
            yield steps
            turning = bool(written & far(site.leaf)) and not written & far(loop)
            if turning:
                steps = [*steps, Reorder((inner(here), inner(there)))]
                yield steps
            read = sorted(far(loop if turning else site.leaf) - written)
            if loop is hot.outer[-1]:  # Or else the buffer would span the loops between them.
                yield [*steps, *(Stage(array, outer(here)) for array in read)]


def streaming(site: Site) -> Candidates:
    """Along rows that are each loaded once, adding several of them to each store."""
    hot, serial = site.hot, site.serial
    if serial is None or len(hot.loops) < 2 or serial not in hot.loops[-2:]:
        return
    across = hot.loops[-2] if serial is site.leaf else site.leaf
    if across not in site.free:
        return
    rows, columns = site.name(serial), site.name(across)

    def summing(name: str) -> list[ir.Step]:
        steps: list[ir.Step] = [Reorder((rows, name))] if serial is site.leaf else []
        lanes = Vectorize(name, site.lanes(across, 2))
        if not hot.has_known_range(serial):  # A sparse row is too short to be jammed.
            return [*steps, lanes]
        # With many rows stored to, the compiler gives up testing whether they overlap.
        if any(access.writes and hot.stride(access, serial) for access in hot.accesses):
            return [*steps, lanes, UnrollBy(CHAINS, rows, jam=True)]
        return [*steps, UnrollBy(2 * CHAINS, rows, jam=True)]

    yield summing(columns)
    if len(hot.loops) == 2:  # Nothing further out could take the threads.
        strip, steps = ((columns, STRIP_BYTES // hot.item_bytes),), summing(inner(columns))
        if serial is site.leaf:
            yield [TileMap(strip, exact=True), *steps]
        else:
            threads = TileMap(((outer(columns), 1),), exact=True)
            yield [Tile(strip), Reorder((outer(columns), rows)), *steps, threads]
