"""Loop vectorization checks that iterations can run in lockstep, and strip-mines the loop.

for i in range(n):          i_split = n // 8 * 8
    y[i] = x[i]      ->     for i_first in range(0, i_split, 8):
                                i = lanes(i_first, 8)
                                store(y, i, load(x, i))
                            if i_split < n:  # the masked remainder
                                i = lanes(i_split, 8)
                                active = i < n
                                store(y, i, load(x, i, active), active)

Where the mask costs next to nothing, one masked loop takes the place of both copies of the body.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, varying
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators import scalars, scans
from ast_tools.compiler.analysis.cost.work import count_operations
from ast_tools.compiler.analysis.dependences.lockstep import lockstep_reversal
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.analysis.effects.raising import may_raise_itself
from ast_tools.compiler.analysis.ranges.affine import Affine, less
from ast_tools.compiler.analysis.ranges.integers import Level, evaluate
from ast_tools.compiler.edits import copies, guarding, prepare
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import BOOL, INT64
from ast_tools.compiler.lowering import reductions
from ast_tools.compiler.lowering.buffers import storage
from ast_tools.compiler.lowering.vectors import prefixes
from ast_tools.compiler.lowering.vectors.calls import vector
from ast_tools.compiler.lowering.vectors.marks import Remainder, SharedSum
from ast_tools.compiler.lowering.vectors.ordered_sums import find_shared_sums
from ast_tools.compiler.lowering.vectors.outlining import outline_copies
from ast_tools.compiler.lowering.vectors.preparation import PreparedBody, is_jammed
from ast_tools.compiler.lowering.vectors.widen import Widener
from ast_tools.errors import TransformError, UnsupportedError, UntriedRemedy
from ast_tools.host.target import host

SUM_LANES = 32  # This fixes how floats are grouped, so it must not depend on the machine.
LONG_ROW = 32  # In longer rows, gathers cost more than vectorizing `exp` and the like saves.
_OPERATIONS_PER_MASK = 64  # Among this many operations, the cost of one more mask does not show.
_INNER_TRIPS = 20  # how many times an inner loop is assumed to run its body


def format_summary(loop: ir.For) -> str:
    return f"vectorize cannot run loop `{loop.name}` in lanes"


def vectorize_tile_sums(
    function: ir.Function, mapped: ir.Statement, regrouped: set[str]
) -> ir.Function:
    """Vectorize a map's `regrouped` float sums and products, which LLVM would leave scalar."""
    for loop in ir.loops([mapped])[::-1]:
        sums = set(reductions.find_regrouped(function, loop))
        if not isinstance(loop, ir.Loop) or not sums or sums - regrouped or loop.mapped:
            continue
        if not ir.path_to(function.body, loop):
            continue  # A loop inside this one was vectorized, which replaced it.
        scanned = replace(loop, vectorized=ir.Vectorized(None, True))
        if prefixes.find_scans(function.replace_statements([loop], [scanned]), scanned):
            continue  # The loop has scans, which must stay exact.
        if loop.vectorized:
            allowed = replace(loop, vectorized=replace(loop.vectorized, reassociate=True))
            return function.replace_statements([loop], [allowed])
        # Vectorizing could change which of two different exceptions comes first.
        raising = [n for n in ir.nodes(loop.body) if may_raise_itself(n, function.options)]
        others = [node for node in raising if not isinstance(node, ast.BinOp | ast.AugAssign)]
        taken = any(isinstance(s, ir.Loop) and s.vectorized for s in function.ancestors(loop))
        if others or len({type(n.op) for n in raising}) > 1 or ir.loops(loop.body) or taken:  # type: ignore[attr-defined]
            continue
        try:
            trial, plain = prepare.canonicalize_in(function, loop, format_summary(loop))
            marked = replace(plain, vectorized=ir.Vectorized(SUM_LANES, True, scalar_tail=True))
            trial = trial.replace_statements([plain], [marked])
            check_loop(trial, marked)
            vectorize_loop(trial, marked)
        except TransformError:
            continue
        function = trial
    return function


def lane_count(loop: ir.Loop) -> int:
    assert loop.vectorized is not None
    if loop.vectorized.lanes:
        return loop.vectorized.lanes
    if loop.vectorized.reassociate:
        return SUM_LANES
    elements = [n for n in ir.nodes(loop.body) if isinstance(n, ast.Subscript)]
    types = [type_of(n) for n in elements if loop.variable in syntax.names_read(n)]
    sizes = [type_.itemsize for type_ in types if type_ and type_.is_number]
    vectors = 4 if loop.vectorized.is_wavefront else 1  # A wavefront is bound by latency.
    return max(vectors * host().vector_bytes // max(sizes, default=8), 2)


def check_loop(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """Refuse to vectorize the loop, or put it under the guards that make that legal."""
    if loop.vectorized and loop.vectorized.is_buffer_fill:
        return function
    summary = format_summary(loop)
    prepare.require_movable(function, loop, summary)
    is_search = loop.vectorized and loop.vectorized.resume_variable
    scalars.forbid_jumps(loop, summary, (ast.Continue, ast.Break) if is_search else (ast.Continue,))
    nested = [x for x in ir.loops(loop.body) if isinstance(x, ir.Loop) and x.vectorized]
    if nested or not loop.stride:
        cause = "Its step is not a constant."
        if nested:
            cause = f"Loop `{nested[0].name}` inside it has lanes too."
        remedy = "Vectorise one loop, with a constant step."
        raise UnsupportedError(summary, loop.span, cause, remedy)
    function, loop = _promote_reductions(function, loop)
    divergent = varying.find_variables(loop)

    shared_sums = find_shared_sums(loop)

    def is_aligned(level: Level) -> bool:
        inner = level.loop
        return isinstance(inner, ir.Loop) and not syntax.names_read(*inner.bounds) & divergent

    def overtakes(first: Access, second: Access) -> bool:
        is_one_sum = first.node is second.node and first.statement.leaves[0] in shared_sums
        return second.order < first.order and not is_one_sum

    nest, reversal = lockstep_reversal(function, loop, lane_count(loop), overtakes, is_aligned)
    private = varying.private_arrays(loop.body)  # These get an axis for the lanes.
    for access in nest.effects.accesses:
        if syntax.is_array_access(access.node) and syntax.key(access.node.value) in private:
            continue
        if access.writes and any(x.loop is loop for x in access.levels[: access.base.depth]):
            raise UnsupportedError(
                summary,
                syntax.span_of(access.node) or loop.span,
                "Each iteration makes and fills an array of its own, which lanes would share.",
                "Keep its elements in variables, or vectorise a loop further in.",
            )
    remedy = UntriedRemedy(
        "Vectorise an independent loop or use fewer lanes; a float sum needs reassociate=True."
    )
    guards, claimed, sliced = tuple[ir.Guard, ...](), {}, set[ir.Statement]()
    if not is_jammed(function, loop) and (found := prefixes.find_scans(function, loop)):
        claimed = prefixes.find_claimed_arrays(found[0], loop, [scan.name for scan in found[1]])
        guards = tuple(guard for own in claimed.values() for guard in own)
        for scan in found[1]:
            guards += scans.check_prefix_pass(found[0], loop, scan, claimed, summary)
            sliced |= scan.statements
    first = scans.prefix_pass_reversal(loop.body, sliced)
    guards += nest.require_legal(
        lambda a, b: reversal(a, b) | first(a, b), summary, remedy, False, claimed
    )
    early = scalars.skipped_reads(function, loop.body, flow.loop_carried(loop))
    guards += nest.speculation_guards(early, summary)
    return guarding.add_guards(function, nest.block, guards)


def _promote_reductions(function: ir.Function, loop: ir.Loop) -> tuple[ir.Function, ir.Loop]:
    """Promote to a variable each array element that every iteration reduces into."""
    at = ir.loops(function.body).index(loop)
    for base, accesses in Nest(function, [loop]).by_base.items():
        # Under a jam, all accesses must be fixed, or another copy's could reach the element.
        if not is_jammed(function, loop):
            accesses = list(filter(storage.is_fixed, accesses))
        fixed = all(map(storage.is_fixed, accesses)) and any(a.writes for a in accesses)
        allowed = loop.vectorized is not None and loop.vectorized.reassociate
        reduces = all(a.fold and (a.fold.is_exact or a.fold.regroups and allowed) for a in accesses)
        if fixed and reduces and base.node is not None:
            function = storage.stage_array(function, [loop], base.name, loop)
            loop = ir.loops(function.body)[at]  # type: ignore[assignment]
    return function, loop


def vectorize_loop(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """Replace a loop that `check_loop` has passed by vector code."""
    mark, summary = loop.vectorized, format_summary(loop)
    assert mark is not None and loop.stride
    count, nest = lane_count(loop), Nest(function, [loop])
    prepared = PreparedBody(nest, loop, _mark_accesses(nest, loop), count, summary)
    names = prepared.names
    first = ir.index_target(prepared.first)
    index = syntax.name(prepared.index, INT64)

    def build_body(start: ast.expr, stop: ast.expr | None = None) -> ir.Block:
        """Build the body for one vector, with a mask for the lanes before `stop`, if given."""
        ramp = vector("lanes", start, count, *([loop.step] if loop.stride != 1 else []))
        head, mask = [ir.assign(index, ramp)], None
        if prepared.first in flow.read(prepared.body) - syntax.names_read(start) and mark.min_trips:
            head.append(ir.assign(first, start))
        if stop:
            mask = syntax.name(active, BOOL)
            head.append(ir.assign(mask, _range_mask(function, loop, stop, index)))
        return (*head, *Widener(prepared).widen_body(mask))

    active = names.new("active")
    plain = replace(loop, vectorized=None, orelse=(), facts=(), target=first)
    tail: ir.Block = ()
    if masks_every_vector(loop, is_jammed(function, loop)):
        masked = replace(plain, body=build_body(syntax.as_load(first), loop.stop))
        loops = _build_masked_loop(nest, loop, masked, prepared)
    elif mark.resume_variable:  # A search ends after a whole vector, so it has no remainder.
        step = syntax.times(count, loop.step)
        body = build_body(syntax.as_load(first))
        loops = (replace(plain, step=step, comments=(), body=body),)
    else:
        before, batches, rest = copies.split_remainder(replace(loop, orelse=()), count, names)
        if mark.is_wavefront and before:  # In narrow tables, lanes would never all be busy.
            columns = next(inner for inner in loop.body if isinstance(inner, ir.Loop))
            width, end = syntax.subtract(columns.stop, columns.start), copies.batch_end(loop, count)
            end = expression("a if n >= m else b", a=end, n=width, m=2 * count, b=loop.start)
            before = (*before[:-1], ir.assign(batches.stop, end))
        whole = replace(plain, stop=batches.stop, step=batches.step, comments=())
        loops = (*before, replace(whole, body=build_body(syntax.as_load(first))))
        if rest and mark.scalar_tail:
            tail = (rest,)
        elif rest:
            some = expression("a < b" if loop.stride > 0 else "a > b", a=rest.start, b=rest.stop)
            some = syntax.with_mark(some, Remainder())
            loops += (ir.If(some, ir.clone_uncommented(build_body(rest.start, rest.stop))),)
    block = [
        *prepared.allocations.values(),
        *prepared.prologue,
        *loops,
        *prepared.epilogue,
        *tail,
        *loop.orelse,
    ]
    new = ir.inherit_comments(loop, block)
    if short := _scalar_version_test(nest, loop, prepared):
        scalar = ir.clone_uncommented(guarding.copy_untransformed((loop,)))
        versioned = ir.If(short, scalar, (replace(new[0], comments=()), *new[1:]))
        new = ir.inherit_comments(loop, [versioned])
    if mark.min_trips:
        function, new = outline_copies(function, new, flow.live_after(function, loop))
    function = function.replace_statements([loop], new)
    if not mark.is_buffer_fill:
        function = function.record(decisions.Vectorized(loop.place, f"runs in {count} lanes"))
    for name in prepared.regrouped:
        function = function.record(decisions.Regrouped(loop.place, name, "lanes", count))
    return function


def masks_every_vector(loop: ir.Loop, jammed: bool) -> bool:
    """Whether one masked loop serves the whole range, so that no remainder repeats the body."""
    mark = loop.vectorized or ir.Vectorized(None)
    if mark.origin is not None or jammed and ir.loops(loop.body):
        return True
    if mark.scalar_tail or mark.is_wavefront or mark.resume_variable:
        return False
    trips = copies.constant_trips(loop)
    if trips is not None and loop.vectorized and trips % lane_count(loop) == 0:
        return False
    if mark.min_trips and count_operations(loop.body) >= _OPERATIONS_PER_MASK:
        return True  # A second copy would take long to compile.
    # A mask slows even a long body, unless inner loops take the time and need no new mask.
    divergent, carried = varying.find_variables(loop), flow.loop_carried(loop)
    inner = [s for s in ir.walk_rewritable(loop.body) if isinstance(s, ir.Loop | ir.While)]
    if not inner or any(_count_unmasked([s], divergent, carried) for s in inner):
        return False
    operations = max(_guess_trips(s) * count_operations(s.body) for s in inner)
    return _count_unmasked(loop.body, divergent, carried) * _OPERATIONS_PER_MASK <= operations


def _guess_trips(loop: ir.Loop | ir.While) -> int:
    trips = copies.constant_trips(loop) if isinstance(loop, ir.Loop) else None
    return _INNER_TRIPS if trips is None else trips


def _count_unmasked(block: Sequence[ir.Statement], divergent: set[str], carried: set[str]) -> int:
    """Count the vector accesses and reductions that are under no test which differs by lane."""
    count = 0
    for statement in block:
        nodes = (node for leaf in statement.leaves for node in ast.walk(leaf))
        elements = (node for node in nodes if isinstance(node, ast.Subscript))
        count += sum(bool(syntax.names_read(node) & divergent) for node in elements)
        if not statement.blocks:
            count += bool(flow.assigned([statement]) & carried)
        elif not syntax.names_read(*statement.leaves) & divergent:
            blocks = ir.rewritable_blocks(statement)
            count += sum(_count_unmasked(inner, divergent, carried) for inner in blocks)
    return count


def _scalar_version_test(nest: Nest, loop: ir.Loop, prepared: PreparedBody) -> ast.expr | None:
    """Return a run-time test that the scalar loop would be faster, or None if none is needed.

    A loop with inner loops or costly calls may be too short, or may gather from long rows.
    """
    assert loop.vectorized is not None
    if loop.vectorized.min_trips:
        return None
    function, count = nest.function, prepared.lanes
    jammed = is_jammed(function, loop)
    costly = elementary.has_vector_calls(loop, function.options)
    if costly and not jammed and (wide := _long_rows_test(function, loop)):
        return wide
    repeated = costly and any(isinstance(s, ir.For) for s in function.ancestors(loop))
    is_outer = ir.loops(loop.body) and not prepared.regrouped
    if loop.vectorized.is_wavefront or loop.vectorized.resume_variable:
        return None  # Wavefronts and searches end in a scalar loop anyway.
    if jammed or loop.vectorized.origin or not (is_outer or repeated):
        return None
    length = evaluate(loop.stop) - evaluate(loop.start)
    few = less(length, count // (4 if is_outer else 2))
    unknown = loop.stride == 1 and length.value is None and count >= 8 and nest.is_possible(few)
    return few.node() if unknown and not loop.aliases else None


def _long_rows_test(function: ir.Function, loop: ir.Loop) -> ast.expr | None:
    """Return a test that each lane reads a long row. Under `fastmath`, LLVM sums a row faster."""

    def gathers(node: ast.AST, inner: ir.Loop) -> bool:
        if not isinstance(node, ast.Subscript) or loop.variable not in syntax.names_read(node):
            return False
        array = type_of(node.value)
        along = inner.variable in syntax.names_read(syntax.indices(node)[-1])
        return along and array is not None and array.layout != "F"

    for inner in loop.body if function.options.may_reassociate else ():
        if not isinstance(inner, ir.Loop) or inner.stride != 1:
            continue
        if elementary.has_vector_calls(inner, function.options):
            continue
        known = all(flow.is_invariant(bound, flow.assigned([loop])) for bound in inner.bounds)
        if known and any(gathers(node, inner) for node in ir.nodes(inner.body)):
            length = evaluate(inner.stop) - evaluate(inner.start)
            return less(Affine.of(LONG_ROW), length).node() if length.value is None else None
    return None


def _mark_accesses(nest: Nest, loop: ir.Loop) -> ir.Block:
    """Mark the body's shared sums, and the accesses that need no test for wrap-round."""
    divergent = varying.find_variables(loop)

    def is_nonnegative(access: Access) -> bool:
        """Ignore uniform indices, which are scalars and wrap as usual."""
        assert isinstance(access.node, ast.Subscript)
        return all(
            nest.is_nonnegative(access, place.value)
            for part, place in zip(syntax.indices(access.node), access.index, strict=False)
            if place.value.varies or syntax.names_read(part) & divergent
        )

    direct = [access for access in nest.effects.accesses if access.direct]
    # A branch loads an element that its test read under the test's mask, which has more lanes.
    # So an access is marked only if all those with the same text can be.
    doubtful = {syntax.key(access.node) for access in direct if not is_nonnegative(access)}
    nonnegative = {access.node for access in direct if syntax.key(access.node) not in doubtful}

    shared_sums = find_shared_sums(loop)

    def mark(old: ast.AST) -> ast.AST | None:
        if old not in nonnegative and old not in shared_sums:
            return None
        node = syntax.map_children(old, lambda child: syntax.rewrite(child, mark))
        if old in shared_sums:
            return syntax.with_mark(node, SharedSum())
        return syntax.copy_with(node, nonnegative=True)

    return ir.rewrite(loop.body, mark)


def _range_mask(function: ir.Function, loop: ir.Loop, stop: ast.expr, index: ast.expr) -> ast.expr:
    """Return the mask of the lanes whose index is between the loop's start and `stop`."""
    assert loop.vectorized is not None
    low, high = (">=", "<") if (loop.stride or 1) > 0 else ("<=", ">")
    around = (s for s in function.ancestors(loop) if isinstance(s, ir.Loop) and s.unrolled)
    # Jammed copies share one range, so a start that differs between them has to be masked too.
    jammed = {name for outer in around for name in varying.find_variables(outer)}
    origin = loop.vectorized.origin
    early = origin is not None and not syntax.is_same(origin, loop.start)
    if early or syntax.names_read(loop.start) & jammed:
        return expression(f"(i {low} a) & (i {high} b)", i=index, a=loop.start, b=stop)
    return expression(f"i {high} b", i=index, b=stop)


def _build_masked_loop(
    nest: Nest, loop: ir.Loop, plain: ir.Loop, prepared: PreparedBody
) -> ir.Block:
    """Return one loop with a mask on every vector and no remainder, which jammed copies share."""
    assert loop.vectorized is not None and loop.stride
    start = aligned = evaluate(loop.start)
    count = prepared.lanes
    if (origin := loop.vectorized.origin) is not None:
        aligned = evaluate(origin) + (start - evaluate(origin)) // count * count
    may_be_empty = nest.is_possible(less((evaluate(loop.stop) - start) * loop.stride, 1))
    # Jammed copies can share a range wider than their own, if each has some iteration to run.
    sharing = not may_be_empty and not prepared.live_out and loop.stride == 1
    sharing &= origin is not None or bool(ir.loops(loop.body))  # `jam.check` assumes so.
    new = replace(plain, step=syntax.times(count, loop.step), comments=(), is_masked=sharing)
    if aligned == start:
        return (new,)
    new = replace(new, start=aligned.node())
    has_work = expression("a < b", a=loop.start, b=loop.stop)
    return (ir.If(has_work, (new,)) if may_be_empty else new,)
