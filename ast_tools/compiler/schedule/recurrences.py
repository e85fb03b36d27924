"""These patterns vectorize loops in which an iteration depends on the one before it.

They cover searches, stream compaction, wavefronts, pivots and symmetric pair loops. What they save
is a mispredicted branch or a wait for the last result, which the cost model does not see. So they
run before the ranked search, and each has its own test of profitability.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import counters
from ast_tools.compiler.analysis.cost.work import CALL_OPERATIONS, scalar_operations
from ast_tools.compiler.edits import pivots, searches
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.lowering import reductions
from ast_tools.compiler.lowering.masks import is_slow
from ast_tools.compiler.lowering.vectors import prefixes
from ast_tools.compiler.lowering.wavefronts.nests import find_column_loop
from ast_tools.compiler.schedule.candidates import CandidateContext, Candidates
from ast_tools.compiler.schedule.cost.inner_loop import InnerLoop, Stride
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule, outer
from ast_tools.compiler.transforms.stage import Stage
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.vectorize import Vectorize
from ast_tools.host.target import host
from ast_tools.numba_api.threads import capacity

_COMPACTION_LANES = 32  # All the lanes share one test of how many elements are kept.
_PAIR_LANES = 8  # This fixes how floats are grouped, so it must not depend on the machine.
_PAIR_ROWS = 64
_INNER_REPEATS = 8  # A loop inside a scan is assumed to run its body this many more times.
_MAX_ROWS = 8  # A wavefront over more rows of a table could crowd one cache set.
_MAX_SCATTERED = 4  # the most tables in which each lane of a wavefront accesses its own row


def vectorize_recurrences(
    schedule: PartialSchedule, loops: Sequence[ir.For], reassociate: bool
) -> PartialSchedule:
    """Apply the first legal pattern to each innermost loop."""
    for name in [schedule.name(loop) for loop in loops if not ir.loops(loop.body)]:
        leaf, function = schedule.loop(name), schedule.function
        if not isinstance(leaf, ir.Loop) or not _may_match(function, leaf):
            continue
        context = CandidateContext(InnerLoop(function, leaf), schedule.name, host(), reassociate)
        packed = any(a.base.type and a.base.type.packed for a in context.hot.accesses)
        if context.hot.is_long(leaf) and context.has_vector_forms(leaf) and not packed:
            patterns = [_propose_compaction, _propose_wavefront, _propose_pivot, _propose_pairs]
            # A helper's search is probably short, and vector code in a helper stops Numba from
            # removing the atomic reference counting of its arrays at each call.
            if not schedule.is_helper:
                patterns.insert(0, _propose_search)
            options = (steps for propose in patterns for steps in propose(context))
            schedule, _ = schedule.attempt_first(leaf, *options)
    return schedule


def _may_match(function: ir.Function, leaf: ir.Loop) -> bool:
    """Whether any pattern could match. This is a cheap filter, which does not call the solver."""
    around = [leaf, *function.ancestors(leaf)]
    if any(isinstance(s, ir.Loop) and (s.vectorized or s.unrolled) for s in around):
        return False
    if any(isinstance(statement, ir.While) for statement in ir.walk(leaf.body)):
        return False
    elements = [node for node in ir.nodes(leaf.body) if isinstance(node, ast.Subscript)]
    written = {syntax.key(node.value) for node in elements if isinstance(node.ctx, ast.Store)}
    places = {(syntax.key(n.value), syntax.key(n.slice)) for n in elements}
    twice = sum(array in written for array, _ in places) > len(written)
    return bool(twice or written and flow.loop_carried(leaf) or searches.find_exits(leaf))


def _strides(context: CandidateContext, loop: ir.Loop) -> list[Stride]:
    return [context.hot.stride(access, loop) for access in context.hot.accesses]


def _lane_count(context: CandidateContext, vectors: int) -> int:
    """Return how many of the leaf's widest moving elements fit in this many vector registers."""
    moving = (a.base.type for a in context.hot.accesses if context.hot.stride(a, context.leaf))
    item = max((type_.element.itemsize for type_ in moving if type_), default=8)
    return min(vectors * context.host.vector_bytes // item, 64)


def _propose_search(context: CandidateContext) -> Candidates:
    """Vectorize a loop that exits early, several registers wide so that tests are few."""
    loop, function = context.leaf, context.hot.function
    around = next(iter(context.hot.outer[-1:]), None)
    if around and searches.find_exits(around) and _has_break(loop):
        loop = around  # As in a substring search, the inner loop tests one position, and soon ends.
    elif _has_break(loop) and is_entered_often(function, loop):
        return  # The search probably ends within a few iterations, so vectors would only add work.
    if searches.find_exits(loop) and all(
        stride <= Stride.UNIT for stride in _strides(context, loop)
    ):
        yield [Vectorize(context.name(loop), _lane_count(context, 4))]


def _has_break(loop: ir.Loop) -> bool:
    return any(isinstance(jump, ast.Break) for jump in flow.jumps(loop.body))


def _propose_compaction(context: CandidateContext) -> Candidates:
    """Vectorize stream compaction, as in `if keep: out[count] = x[i]; count += 1`."""
    hot, leaf = context.hot, context.leaf
    reads = [hot.stride(access, leaf) for access in hot.accesses if not access.writes]
    names = [name for name in sorted(flow.loop_carried(leaf)) if counters.increments(leaf, name)]
    cursors = [
        name for name in names if prefixes.mark_compaction(hot.function, leaf, leaf.body, name)
    ]
    stores = any(syntax.names_read(a.node) & {*cursors} for a in hot.accesses if a.writes)
    branches = any(isinstance(statement, ir.If) for statement in leaf.body)
    if stores and branches and Stride.INDIRECT not in reads and not searches.find_exits(leaf):
        yield [Vectorize(context.name(leaf), _COMPACTION_LANES)]


def _propose_wavefront(context: CandidateContext) -> Candidates:
    """Vectorize a wavefront, a row to a lane, if an element reads only its three neighbours."""
    hot, leaf = context.hot, context.leaf
    rows = next(iter(hot.function.ancestors(leaf)[-1:]), None)
    if not isinstance(rows, ir.Loop) or find_column_loop(rows) is not leaf:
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
    if len(scattered) <= _MAX_SCATTERED and not (rows in hot.loops and hot.is_independent(rows)):
        sizes = (base.type.element.itemsize for base in writes if base.type)
        lanes = 4 * context.host.vector_bytes // max(*sizes, 4)
        yield [Vectorize(context.name(rows), _MAX_ROWS if tables else min(lanes, 32))]


def _propose_pivot(context: CandidateContext) -> Candidates:
    """Vectorize a loop with a pivot, which LLVM leaves scalar because its accesses overlap."""
    hot, leaf = context.hot, context.leaf
    dense = all(stride <= Stride.UNIT for stride in _strides(context, leaf))
    # The ranked search vectorizes narrower elements by itself.
    wide = all(a.base.type and a.base.type.element.itemsize >= 4 for a in hot.accesses)
    if dense and wide and not flow.loop_carried(leaf):
        for loop in reversed(hot.loops[-2:]):
            if pivots.find_pivot(hot.function, loop) is not None and not hot.is_independent(loop):
                yield [Vectorize(context.name(leaf), _lane_count(context, 2))]


def _propose_pairs(context: CandidateContext) -> Candidates:
    """Vectorize a triangular loop that updates `f[i]` and `f[j]`. Each lane sums its own `f[i]`."""
    hot, leaf = context.hot, context.leaf
    moved = {a.base for a in hot.accesses if a.writes and a.fold and hot.stride(a, leaf)}
    folds = [access.fold for access in hot.accumulated(leaf) if access.base in moved]
    folds += reductions.find_regrouped(hot.function, leaf).values() if moved else ()
    triangular = any(x.variable in syntax.names_read(*leaf.bounds) for x in hot.outer[-1:])
    if not folds or not triangular or Stride.INDIRECT in _strides(context, leaf):
        return
    regroups = any(fold and fold.regroups for fold in folds)
    if context.reassociate or not regroups:
        lanes = Vectorize(context.name(leaf), _PAIR_LANES, regroups)
        rows = context.name(hot.outer[-1])
        # Arrays with a row for each point are packed into columns, once for a tile of rows.
        far = {a.base.name for a in hot.accesses if hot.stride(a, leaf) == Stride.LONG}
        for arrays in filter(None, (far, far - {base.name for base in moved})):
            columns = (Stage(array, outer(rows)) for array in sorted(arrays))
            yield [Tile(((rows, _PAIR_ROWS),)), lanes, *columns]
        yield [lanes]


def is_entered_often(function: ir.Function, loop: ir.For) -> bool:
    """Whether a loop other than a time loop encloses this one, which is then probably short."""
    around = (s for s in function.ancestors(loop) if isinstance(s, ir.For | ir.While))
    return any(not isinstance(s, ir.Loop) or s.variable in flow.read(s.body) for s in around)


def is_scan_profitable(function: ir.Function, maps: Sequence[ir.Loop]) -> bool:
    """Return whether threads gain on a scan. `maps` are its prefix passes and then its own loop."""
    *passes, main = maps
    regroups = main.mapped is not None and main.mapped.regroups
    # A scan that regroups floats ignores the number of threads, which must not change results.
    if not passes or is_entered_often(function, main) or capacity() < 2 and not regroups:
        return False
    has_spare_cores = capacity() >= 2 * (len(passes) + 1) and not regroups
    if has_spare_cores or 3 * sum(map(_count_operations, passes)) <= _count_operations(main):
        return True
    # Otherwise the first pass must be a plain reduction, which is vectorized.
    *others, loop = ir.loops(passes[0].body)
    folds = reductions.find_reductions(function, loop)
    plain = folds.keys() >= flow.assigned(loop.body) & flow.live_after(function, loop)
    indices = (n.slice for n in ir.nodes(loop.body) if isinstance(n, ast.Subscript))
    gathers = any(isinstance(part, ast.Subscript) for index in indices for part in ast.walk(index))
    light = not (others or gathers or passes[1:]) and _count_operations(loop) < CALL_OPERATIONS
    return plain and light and all(fold.is_exact or fold.regroups for fold in folds.values())


def _count_operations(loop: ir.For) -> int:
    """Count the operations in one iteration of the loop inside a tile.

    A cast or a `sqrt` counts as one operation, and not as a call. The count decides whether a float
    scan is regrouped, so a change to these prices changes results.
    """
    body = next(x for x in ir.loops([loop]) if x.role != "tiles").body
    repeated = [node for inner in ir.loops(body) for node in ir.nodes(inner.body)]
    priced = filter(scalar_operations, [*ir.nodes(body), *repeated * _INNER_REPEATS])
    return sum(CALL_OPERATIONS if is_slow(node) else 1 for node in priced)
