"""Candidates for loops in which an iteration needs the one before it.

What these gain is a mispredicted branch or a wait for the last result, which the cost model does
not see. So they choose before it does, each by what makes its form pay.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import counters
from ast_tools.compiler.analysis.cost.work import (
    CALL_OPERATIONS,
    count_operations,
    scalar_operations,
)
from ast_tools.compiler.edits import pivots, searches
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.lowering import reductions
from ast_tools.compiler.lowering.lanes import prefixes
from ast_tools.compiler.lowering.masks import is_slow
from ast_tools.compiler.lowering.wavefronts.nests import cells_of
from ast_tools.compiler.schedule.candidates import CandidateContext, Candidates
from ast_tools.compiler.schedule.cost.inner_loop import InnerLoop, Stride
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule, outer
from ast_tools.compiler.transforms.stage import Stage
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.vectorize import Vectorize
from ast_tools.host.target import host
from ast_tools.numba_api.threads import capacity

_FILTER_LANES = 32  # They share one test of how many are kept.
_PAIR_LANES = 8  # fixes how floats are grouped, so it must not depend on the machine
_PAIR_ROWS = 64
_MOST_ROWS = 8  # of a table at a time: more could share one set of the cache
_MOST_SCATTERED = 4  # accesses of a cell that each lane makes in a row of its own


def in_lanes(draft: PartialSchedule, loops: Sequence[ir.For], reassociate: bool) -> PartialSchedule:
    for name in [draft.name(loop) for loop in loops if not ir.loops(loop.body)]:
        leaf, function = draft.loop(name), draft.function
        if not isinstance(leaf, ir.Loop) or not _may_suit(function, leaf):
            continue
        site = CandidateContext(InnerLoop(function, leaf), draft.name, host(), reassociate)
        packed = any(access.base.type and access.base.type.packed for access in site.hot.accesses)
        if site.hot.is_long(leaf) and site.has_vector_forms(leaf) and not packed:
            makers = (searching, filtering, in_waves, round_a_pivot, each_pair_once)
            # A helper's search is likely to be short, and with lanes beside it Numba no longer
            # spares each call the atomic counting of references to its arrays.
            options = (steps for make in makers[draft.is_helper :] for steps in make(site))
            draft, _ = draft.attempt_first(leaf, *options)
    return draft


def _may_suit(function: ir.Function, leaf: ir.Loop) -> bool:
    """A first look, which asks nothing of the solver."""
    around = [leaf, *function.ancestors(leaf)]
    if any(isinstance(s, ir.Loop) and (s.vectorized or s.unrolled) for s in around):
        return False
    if any(isinstance(statement, ir.While) for statement in ir.walk(leaf.body)):
        return False
    elements = [node for node in ir.nodes(leaf.body) if isinstance(node, ast.Subscript)]
    written = {syntax.key(node.value) for node in elements if isinstance(node.ctx, ast.Store)}
    places = {(syntax.key(n.value), syntax.key(n.slice)) for n in elements}
    twice = sum(array in written for array, _ in places) > len(written)
    return bool(twice or written and flow.loop_carried(leaf) or searches.exits(leaf))


def _strides(site: CandidateContext, loop: ir.Loop) -> list[Stride]:
    return [site.hot.stride(access, loop) for access in site.hot.accesses]


def _lanes(site: CandidateContext, vectors: int) -> int:
    moving = (a.base.type for a in site.hot.accesses if site.hot.stride(a, site.leaf))
    item = max((type_.element.itemsize for type_ in moving if type_), default=8)
    return min(vectors * site.host.vector_bytes // item, 64)


def searching(site: CandidateContext) -> Candidates:
    """Several registers at a time, so that one test serves many elements."""
    loop, function = site.leaf, site.hot.function
    around = next(iter(site.hot.outer[-1:]), None)
    if around and searches.exits(around) and _breaks(loop):
        loop = around  # Each place is tried by an inner loop, which soon gives up.
    elif _breaks(loop) and is_entered_often(function, loop):
        return  # If it mostly ends within a few iterations, lanes would only add to them.
    if searches.exits(loop) and all(stride <= Stride.UNIT for stride in _strides(site, loop)):
        yield [Vectorize(site.name(loop), _lanes(site, 4))]


def _breaks(loop: ir.Loop) -> bool:
    return any(isinstance(jump, ast.Break) for jump in flow.jumps(loop.body))


def filtering(site: CandidateContext) -> Candidates:
    hot, leaf = site.hot, site.leaf
    reads = [hot.stride(access, leaf) for access in hot.accesses if not access.writes]
    names = [name for name in sorted(flow.loop_carried(leaf)) if counters.increments(leaf, name)]
    placing = [name for name in names if prefixes.compressed(hot.function, leaf, leaf.body, name)]
    stores = any(syntax.names_read(a.node) & {*placing} for a in hot.accesses if a.writes)
    branches = any(isinstance(statement, ir.If) for statement in leaf.body)
    if stores and branches and Stride.INDIRECT not in reads and not searches.exits(leaf):
        yield [Vectorize(site.name(leaf), _FILTER_LANES)]


def in_waves(site: CandidateContext) -> Candidates:
    """A lane for each row, where a cell reads no cells but its three neighbours."""
    hot, leaf = site.hot, site.leaf
    rows = next(iter(hot.function.ancestors(leaf)[-1:]), None)
    if not isinstance(rows, ir.Loop) or cells_of(rows) is not leaf:
        return
    along = hot.nest.effects.levels[leaf].symbol
    writes = {access.base: access for access in hot.accesses if access.writes}
    if not any(access.base in writes and not access.writes for access in hot.accesses):
        if not flow.loop_carried(rows):
            return  # No row waits for another.
    for read in (access for access in hot.accesses if access.base in writes):
        for mine, theirs in zip(read.index, writes[read.base].index, strict=False):
            gap, slope = (theirs.value - mine.value).value, theirs.value.slope(along)
            if gap is None or abs(gap) > 1 or slope and gap * slope * (leaf.stride or 1) < 0:
                return
    tables = [a for a in hot.accesses if len(a.index) > 1 and hot.stride(a, leaf)]
    scattered = {access.base for access in tables}
    if len(scattered) <= _MOST_SCATTERED and not (rows in hot.loops and hot.is_independent(rows)):
        sizes = (base.type.element.itemsize for base in writes if base.type)
        lanes = 4 * site.host.vector_bytes // max(*sizes, 4)
        yield [Vectorize(site.name(rows), _MOST_ROWS if tables else min(lanes, 32))]


def round_a_pivot(site: CandidateContext) -> Candidates:
    """The compiler sees the loop's accesses overlap, and so leaves it scalar."""
    hot, leaf = site.hot, site.leaf
    dense = all(stride <= Stride.UNIT for stride in _strides(site, leaf))
    # The cost model itself finds lanes for narrower elements.
    wide = all(a.base.type and a.base.type.element.itemsize >= 4 for a in hot.accesses)
    if dense and wide and not flow.loop_carried(leaf):
        for loop in hot.loops[:-3:-1]:
            if pivots.pivot_of(hot.function, loop) is not None and not hot.is_independent(loop):
                yield [Vectorize(site.name(leaf), _lanes(site, 2))]


def each_pair_once(site: CandidateContext) -> Candidates:
    """Where it adds to one element that stays and to one that moves, the first gets registers."""
    hot, leaf = site.hot, site.leaf
    moved = {a.base for a in hot.accesses if a.writes and a.fold and hot.stride(a, leaf)}
    folds = [access.fold for access in hot.accumulated(leaf) if access.base in moved]
    folds += reductions.regrouped_by(hot.function, leaf).values() if moved else ()
    triangular = any(x.variable in syntax.names_read(*leaf.bounds) for x in hot.outer[-1:])
    if not folds or not triangular or Stride.INDIRECT in _strides(site, leaf):
        return
    regroups = any(fold and fold.regroups for fold in folds)
    if site.reassociate or not regroups:
        lanes, rows = Vectorize(site.name(leaf), _PAIR_LANES, regroups), site.name(hot.outer[-1])
        # Points that have a row each are turned into columns, once for many pairs.
        far = {a.base.name for a in hot.accesses if hot.stride(a, leaf) == Stride.LONG}
        for arrays in filter(None, (far, far - {base.name for base in moved})):
            columns = (Stage(array, outer(rows)) for array in sorted(arrays))
            yield [Tile(((rows, _PAIR_ROWS),)), lanes, *columns]
        yield [lanes]


def is_entered_often(function: ir.Function, loop: ir.For) -> bool:
    """Is it inside a loop that does more than repeat it? Then it is likely to be short."""
    around = (s for s in function.ancestors(loop) if isinstance(s, ir.For | ir.While))
    return any(not isinstance(s, ir.Loop) or s.variable in flow.read(s.body) for s in around)


def is_scan_profitable(function: ir.Function, maps: Sequence[ir.Loop]) -> bool:
    """Return whether threads gain on a scan. `maps` are its prefix passes and then its own loop."""
    *passes, main = maps
    regroups = main.mapped is not None and main.mapped.regroups
    # How floats are grouped must not depend on the machine.
    if not passes or is_entered_often(function, main) or capacity() < 2 and not regroups:
        return False
    plenty = capacity() >= 2 * (len(passes) + 1) and not regroups  # of cores, to repeat all of it
    if plenty or 3 * sum(map(_operations, passes)) <= _operations(main):
        return True
    # Otherwise the first pass must be a plain reduction, which runs in lanes.
    *others, loop = ir.loops(passes[0].body)
    folds = reductions.carried_by(function, loop)
    plain = folds.keys() >= flow.assigned(loop.body) & flow.live_after(function, loop)
    indices = (n.slice for n in ir.nodes(loop.body) if isinstance(n, ast.Subscript))
    gathers = any(isinstance(part, ast.Subscript) for index in indices for part in ast.walk(index))
    priced = [node for node in ir.nodes(loop.body) if scalar_operations(node)]
    is_short = len(priced) < CALL_OPERATIONS and not any(map(is_slow, priced))
    light = is_short and not (others or gathers or passes[1:])
    return plain and light and all(fold.is_exact or fold.regroups for fold in folds.values())


def _operations(loop: ir.For) -> int:
    """Count the operations in one iteration of the loop inside a tile."""
    return count_operations(next(x for x in ir.loops([loop]) if x.role != "tiles").body)
