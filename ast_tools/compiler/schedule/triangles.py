"""Factorisations and substitutions, in which each row waits for those before it.

Only a small triangle of each block of rows has to wait. Split off, the rest is a plain product.
"""

from __future__ import annotations

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.schedule.cost.nests import Stride
from ast_tools.compiler.schedule.draft import head, inner, outer
from ast_tools.compiler.schedule.sites import CHAINS, MOST_ROWS, Candidates, Site
from ast_tools.compiler.transforms.fuse import Fuse
from ast_tools.compiler.transforms.reorder import Reorder
from ast_tools.compiler.transforms.split import Split
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.compiler.transforms.vectorize import Vectorize

PIVOTS_IN_A_PANEL = 16


def in_panels(site: Site) -> Candidates:
    """Where each pivot updates all that follows it, apply several pivots in one pass."""
    hot = site.hot
    if len(hot.loops) < 3 or not site.has_vector_forms(hot.leaf):
        return
    pivots, rows, leaf = hot.loops[-3:]
    follows = all(pivots.variable in syntax.variables(x.start) for x in (rows, leaf))
    dense = all(hot.stride(access, leaf) <= Stride.UNIT for access in hot.accesses)
    if not (follows and dense and any(access.fold for access in hot.accumulated(pivots))):
        return
    k, i, j = map(site.name, (pivots, rows, leaf))
    beside = [site.name(s) for s in pivots.body if isinstance(s, ir.Loop)]
    if beside[:1] != [i] and beside[-1:] != [i]:
        return
    i = beside[0]
    lanes = site.host.vector_registers // 8 * site.host.vector_bytes // hot.item_bytes
    steps: list[ir.Step] = [
        *[Fuse(tuple(beside))] * (len(beside) > 1),
        Tile(((k, PIVOTS_IN_A_PANEL),)),
        Reorder((i, inner(k))),
        Split(i, outer(k), PIVOTS_IN_A_PANEL),
        Split(j, outer(k), PIVOTS_IN_A_PANEL),
        Tile(((i, 4 * MOST_ROWS),)),
        Reorder((j, inner(k))),
        *site.held(pivots, j),
        Vectorize(j, lanes),
        UnrollBy(MOST_ROWS, inner(i), jam=True),
        TileMap(((outer(i), 1),), exact=True),
    ]
    yield steps


def in_strips(site: Site) -> Candidates:
    """Where each row sums over those before it, let several rows sum over them together."""
    hot, leaf = site.hot, site.leaf
    folds = [access.fold for access in hot.accumulated(leaf)]
    waits = flow.carried(leaf) or any(fold and fold.regroups for fold in folds)
    pairs = zip(hot.loops, hot.loops[1:], strict=False)
    rows, before = next((pair for pair in pairs if _looks_back(*pair)), (None, None))
    # If nothing follows the loop, the rows can be jammed as they are.
    if not (waits and rows and before in rows.body[:-1] and before and site.has_vector_forms(leaf)):
        return
    depths = [len(hot.function.ancestors(loop)) for loop in (leaf, *ir.loops([rows]))]
    if depths[0] < max(depths) or any(map(hot.is_independent, hot.outer)):
        return
    i, j, height = site.name(rows), site.name(before), 2 * CHAINS
    strip = head(inner(i))
    steps: list[ir.Step] = [Tile(((i, height),)), Reorder((j, inner(i))), Split(j, outer(i))]
    steps += [Reorder((strip, head(j)))] * (before is leaf)
    yield [*steps, *site.held(leaf, strip), UnrollBy(height, strip, True)]


def _looks_back(rows: ir.Loop, loop: ir.Loop) -> bool:
    """Is it `for j in range(i)`?"""
    grows = rows.variable in syntax.variables(loop.stop) - syntax.variables(loop.start)
    return grows and rows.stride == loop.stride == 1
