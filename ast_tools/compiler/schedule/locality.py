"""These candidate generators improve locality, by loop interchange and tiling.

Both look for a nest that would use the cache better in another order. Walking an array along its
rows uses each cache line in full, and lets the loop be vectorized without gathers.
"""

from __future__ import annotations

from ast_tools.compiler import ir
from ast_tools.compiler.schedule.candidates import CHAINS, CandidateContext, Candidates
from ast_tools.compiler.schedule.cost.inner_loop import Stride
from ast_tools.compiler.schedule.partial_schedule import inner, outer
from ast_tools.compiler.transforms.reorder import Reorder
from ast_tools.compiler.transforms.stage import Stage
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.compiler.transforms.vectorize import Vectorize

STRIP_BYTES = 8192  # of each row that one thread streams


def propose_interchange(context: CandidateContext) -> Candidates:
    """Propose to make innermost each outer loop that walks some array with unit stride.

    If either order leaves a long stride, as in a transpose, also propose square tiles that fit L1.
    """
    hot, leaf_name = context.hot, context.name(context.leaf)
    written = {access.base.name for access in hot.accesses if access.writes}

    def strided(loop: ir.Loop) -> set[str]:
        return {a.base.name for a in hot.accesses if hot.stride(a, loop) == Stride.LONG}

    for loop in context.long:
        if loop is context.leaf or all(hot.stride(a, loop) != Stride.UNIT for a in hot.accesses):
            continue
        loop_name = context.name(loop)
        yield [Reorder((leaf_name, loop_name))]
        if strided(loop) and strided(context.leaf) and hot.is_long(context.leaf):
            # Store along rows, and transpose what is read across rows in a buffer in L1.
            item = max(a.base.type.element.itemsize for a in hot.accesses if a.base.type)
            side = 64 if 64 * 64 * item <= context.host.l1_bytes else 32
            steps: list[ir.Step] = [Tile(((loop_name, side), (leaf_name, side)))]
            yield steps
            interchanges = bool(written & strided(context.leaf)) and not written & strided(loop)
            if interchanges:
                steps = [*steps, Reorder((inner(leaf_name), inner(loop_name)))]
                yield steps
            read = sorted(strided(loop if interchanges else context.leaf) - written)
            if loop is hot.outer[-1]:  # Otherwise the buffer would span the loops in between.
                yield [*steps, *(Stage(array, outer(leaf_name)) for array in read)]


def propose_streaming(context: CandidateContext) -> Candidates:
    """Propose to stream along the rows of a reduction down columns, as in `y[j] += a[k, j]`.

    The loop over columns goes innermost, and the loop over rows is unrolled and jammed, so that
    each store serves several rows. A nest of only those two loops may give threads strips of
    columns.
    """
    hot, serial = context.hot, context.serial
    if serial is None or len(hot.loops) < 2 or serial not in hot.loops[-2:]:
        return
    across = hot.loops[-2] if serial is context.leaf else context.leaf
    if across not in context.free:
        return
    rows, columns = context.name(serial), context.name(across)

    def steps_for(name: str) -> list[ir.Step]:
        steps: list[ir.Step] = [Reorder((rows, name))] if serial is context.leaf else []
        lanes = Vectorize(name, context.lanes(across, 2))
        if not hot.has_known_range(serial):  # A sparse row is too short to be jammed.
            return [*steps, lanes]
        # With stores to many rows, LLVM gives up testing for overlap, and does not vectorize.
        if any(access.writes and hot.stride(access, serial) for access in hot.accesses):
            return [*steps, lanes, UnrollBy(CHAINS, rows, jam=True)]
        return [*steps, UnrollBy(2 * CHAINS, rows, jam=True)]

    yield steps_for(columns)
    if len(hot.loops) == 2:  # No loop further out could take the threads.
        strip, steps = ((columns, STRIP_BYTES // hot.item_bytes),), steps_for(inner(columns))
        if serial is context.leaf:
            yield [TileMap(strip, exact=True), *steps]
        else:
            threads = TileMap(((outer(columns), 1),), exact=True)
            yield [Tile(strip), Reorder((outer(columns), rows)), *steps, threads]
