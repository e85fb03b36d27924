"""Loop canonicalization: a `while` that only counts becomes a loop over a range.

k = 0                           k = 0
while k < n:                    for k in range(n):
    total += x[k]       ->          total += x[k]
    k += 1                      k = max(n, 0)  # only if `k` is read later
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import constants, flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.ranges import context, integers, solver
from ast_tools.compiler.analysis.ranges.affine import Affine, apply_op, at_most, every, less
from ast_tools.compiler.edits import copies
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import INT64

# For `k < n` and the like: the direction in which `k` must move, and whether `n` is included.
_TESTS = {ast.Lt: (1, 0), ast.LtE: (1, 1), ast.Gt: (-1, 0), ast.GtE: (-1, 1)}
_LONGEST = 2**62  # No axis of an array is longer.


def convert_counted_whiles(function: ir.Function) -> ir.Function:
    kept = 0  # the number of leading loops that do not count
    while loops := [s for s in ir.walk(function.body) if isinstance(s, ir.While)][kept:]:
        new = _convert(function, loops[0], 0) or _convert(function, loops[0], 1)
        function = function.replace_statements(loops[:1], new) if new else function
        kept += not new
    return function


def _convert(function: ir.Function, loop: ir.While, side: int) -> ir.Block | None:
    """Convert the loop if this side of its comparison is its counter."""
    test = loop.test
    if not isinstance(test, ast.Compare) or len(test.ops) > 1 or type(test.ops[0]) not in _TESTS:
        return None
    counter, limit = [test.left, *test.comparators][:: -1 if side else 1]
    if not isinstance(counter, ast.Name) or not flow.is_invariant(limit, flow.assigned([loop])):
        return None
    name, changed = counter.id, flow.assigned([loop])
    types = {syntax.type_of(node) for node in (limit, *scalars.mentions((loop,), name))}
    updates = flow.assigning(loop.body, name)
    if types != {INT64} or len(updates) != 1 or changed & constants.nonlocal_names(function):
        return None
    direction, is_included = _TESTS[type(test.ops[0])]
    direction *= -1 if side else 1
    stride, at = _stride_of(updates[0], counter), loop.body.index(updates[0])
    early, late = loop.body[:at], loop.body[at + 1 :]
    is_live = name in flow.live_after(function, loop) | flow.upward_exposed(loop.orelse)
    if stride * direction <= 0 or _has_jump(early, ast.Continue):
        return None
    if is_live and _has_jump(late, ast.Break) or _has_closure(function):
        return None
    before, start = _find_start(function, loop, name)
    stop = syntax.plus(limit, direction * is_included)
    is_endless, is_reversed = _find_overflows(function, loop, (counter, limit, stop), direction)
    if is_endless and _may_leave(loop):
        return None
    if is_reversed:
        stop = syntax.expression("max(a, b)" if stride > 0 else "min(a, b)", a=stop, b=start)
    late = ir.substitute(late, {name: syntax.plus(counter, stride)})
    new = ir.Loop(
        ir.index_target(name),
        start,
        stop,
        syntax.literal(stride),
        body=(*early, *late) or (ir.Simple(ast.Pass()),),
        orelse=loop.orelse,
        labels=_choose_labels(function, name),
        origins=(name,),
        span=syntax.span_of(test),
        trailing=loop.trailing,
    )
    last = (ir.assign(counter, _final_value(new)),) if is_live else ()
    if loop.orelse or copies.has_break(loop.body):
        new, last = replace(new, orelse=(*last, *loop.orelse)), ()
    return ir.inherit_comments(loop, [*before, new, *last])


def _may_leave(loop: ir.While) -> bool:
    """Whether the loop can end early, so that its limit may be one that is never reached."""
    raises = any(isinstance(node, ast.Raise | ast.Assert) for node in ir.nodes(loop.body))
    return raises or _has_jump(loop.body, ast.Break) or _has_jump(loop.body, ast.Return)


def _find_overflows(
    function: ir.Function, loop: ir.While, ends: Sequence[ast.expr], direction: int
) -> tuple[bool, bool]:
    """Whether `stop - start`, which Numba's `range` computes, may wrap round forwards or backwards.

    `ends` are the counter before the loop, its limit, and the stop of the range.
    """
    start, limit, stop = map(integers.evaluate, ends)
    most, span = 2**63 - 1, (stop - start) * direction
    known = every(at_most(-most - 1, x) & at_most(x, most) for x in (start, limit))
    known &= context.relevant_facts(context.facts_at(function, loop), known)
    lengths = (x for x in known.symbols() if x.node and integers.match_extent(x.node))
    known &= every(at_most(Affine.of(x), _LONGEST) for x in lengths)
    forwards = less(most, span) | less(most, stop) | less(stop, -most - 1)
    backwards = less(most, stop - start) if direction < 0 else less(span, -most - 1)
    return solver.is_satisfiable(known & forwards), solver.is_satisfiable(known & backwards)


def _stride_of(update: ir.Statement, counter: ast.Name) -> int:
    """Return the constant that the statement adds to the counter, or 0 if it does anything else."""
    node = update.node if isinstance(update, ir.Simple) else None
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        value = syntax.copy_with(ast.BinOp(counter, node.op, node.value), type=syntax.type_of(node))
    elif isinstance(node, ast.Assign) and [type(target) for target in node.targets] == [ast.Name]:
        value = node.value  # type: ignore[assignment]
    else:
        return 0
    if syntax.type_of(value) != INT64 or not flow.is_invariant(value, ()):
        return 0
    return (integers.evaluate(value) - integers.evaluate(counter)).value or 0


def _has_jump(block: ir.Block, kind: type) -> bool:
    return any(isinstance(jump, kind) for jump in flow.jumps(block))


def _has_closure(function: ir.Function) -> bool:
    return any(isinstance(node, syntax.FUNCTIONS) for node in ir.nodes(function.body))


def _find_start(function: ir.Function, loop: ir.While, name: str) -> tuple[ir.Block, ast.expr]:
    """Return the counter's first value, and the statement that must save it, if one is needed."""
    block, changed = ir.path_to(function.body, loop)[-1][1], flow.assigned([loop])
    for statement in reversed(block[: block.index(loop)]):
        changed |= flow.assigned([statement])
        if name in flow.assigned([statement]):
            node = getattr(statement, "node", None)
            if isinstance(node, ast.Assign) and list(map(syntax.key, node.targets)) == [name]:
                if syntax.type_of(node.value) == INT64 and flow.is_invariant(node.value, changed):
                    return (), node.value
            break
    start = syntax.name(Names.anywhere(function).new(f"{name}_start"), INT64)
    return (ir.assign(start, syntax.name(name, INT64)),), start


def _final_value(loop: ir.Loop) -> ast.expr:
    """Return the first value of the counter that fails the test."""
    if loop.stride in (1, -1):
        ends = map(integers.evaluate, (loop.stop, loop.start))
        if not (end := apply_op("max" if loop.stride == 1 else "min", ends)).is_opaque:
            if all(symbol.node for symbol in end.symbols()):
                return end.node()
    return syntax.add(loop.start, syntax.times(copies.trip_count(loop), loop.step))


def _choose_labels(function: ir.Function, name: str) -> tuple[str, ...]:
    """Number the loop after every `for` of its variable, so that no name changes its meaning."""
    taken = {label for loop in ir.loops(function.body) for label in loop.labels}
    numbered = next(label for n in count(1) if (label := f"{name}#{n}") not in taken)
    return (numbered,) * 2 if name in taken else (name, numbered)
