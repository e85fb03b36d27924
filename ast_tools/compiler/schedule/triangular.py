"""These candidate generators block triangular nests, such as factorizations and substitutions.

Each row there depends on the rows before it, which rules out register tiling. But within a block of
rows, only a small triangle has that dependence. The generators propose `tile` and `split` to
separate the triangle, and the rest is a plain matrix product that can be jammed and vectorized.
"""

from __future__ import annotations

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.schedule.candidates import CHAINS, MAX_ROWS, CandidateContext, Candidates
from ast_tools.compiler.schedule.cost.inner_loop import Stride
from ast_tools.compiler.schedule.partial_schedule import head, inner, outer
from ast_tools.compiler.transforms.fuse import Fuse
from ast_tools.compiler.transforms.reorder import Reorder
from ast_tools.compiler.transforms.split import Split
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.compiler.transforms.vectorize import Vectorize

PIVOTS_IN_A_PANEL = 16


def propose_panels(context: CandidateContext) -> Candidates:
    """Where each pivot updates all later rows, as in LU, propose to apply several in one pass."""
    hot = context.hot
    if len(hot.loops) < 3 or not context.has_vector_forms(hot.leaf):
        return
    pivots, rows, leaf = hot.loops[-3:]
    follows = all(pivots.variable in syntax.names_read(x.start) for x in (rows, leaf))
    dense = all(hot.stride(access, leaf) <= Stride.UNIT for access in hot.accesses)
    if not (follows and dense and any(access.fold for access in hot.accumulated(pivots))):
        return
    k, i, j = map(context.name, (pivots, rows, leaf))
    beside = [context.name(s) for s in pivots.body if isinstance(s, ir.Loop)]
    if beside[:1] != [i] and beside[-1:] != [i]:
        return
    i = beside[0]
    lanes = context.host.vector_registers // 8 * context.host.vector_bytes // hot.item_bytes
    fused = [Fuse(tuple(beside))] if len(beside) > 1 else []
    yield [
        *fused,
        Tile(((k, PIVOTS_IN_A_PANEL),)),
        Reorder((i, inner(k))),
        Split(i, outer(k), PIVOTS_IN_A_PANEL),
        Split(j, outer(k), PIVOTS_IN_A_PANEL),
        Tile(((i, 4 * MAX_ROWS),)),
        Reorder((j, inner(k))),
        *context.promote(pivots, j),
        Vectorize(j, lanes),
        UnrollBy(MAX_ROWS, inner(i), jam=True),
        TileMap(((outer(i), 1),), exact=True),
    ]


def propose_strips(context: CandidateContext) -> Candidates:
    """Where each row sums over the earlier rows, as in Cholesky, propose to jam several rows."""
    hot, leaf = context.hot, context.leaf
    folds = [access.fold for access in hot.accumulated(leaf)]
    waits = flow.loop_carried(leaf) or any(fold and fold.regroups for fold in folds)
    pairs = zip(hot.loops, hot.loops[1:], strict=False)
    rows, before = next((pair for pair in pairs if _is_triangular(*pair)), (None, None))
    # If no statement follows the inner loop, `register_tiling` can jam the rows as they are.
    if not (waits and rows and before and before in rows.body[:-1]):
        return
    if not context.has_vector_forms(leaf):
        return
    depths = [len(hot.function.ancestors(loop)) for loop in (leaf, *ir.loops([rows]))]
    if depths[0] < max(depths) or any(map(hot.is_independent, hot.outer)):
        return
    i, j, height = context.name(rows), context.name(before), 2 * CHAINS
    strip = head(inner(i))
    steps: list[ir.Step] = [Tile(((i, height),)), Reorder((j, inner(i))), Split(j, outer(i))]
    if before is leaf:
        steps.append(Reorder((strip, head(j))))
    yield [*steps, *context.promote(leaf, strip), UnrollBy(height, strip, True)]


def _is_triangular(rows: ir.Loop, loop: ir.Loop) -> bool:
    """Whether `loop` runs up to the index of `rows`, as `for j in range(i)` does."""
    grows = rows.variable in syntax.names_read(loop.stop) - syntax.names_read(loop.start)
    return grows and rows.stride == loop.stride == 1
