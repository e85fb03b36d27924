"""This module builds the loops of an unrolling. A batch is one pass through all the copies."""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.edits import copies
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import INT64

_SMALL_LIMIT = 2**40  # Sums and small multiples of numbers below this cannot overflow.


def copy_indices(loop: ir.Loop, factor: int) -> list[ast.expr]:
    """Return the index of each copy in a batch: `i`, `i + step`, and so on."""
    return [syntax.add(loop.index, syntax.times(at, loop.step)) for at in range(factor)]


def build_range_loops(
    loop: ir.Loop, factor: int, batch: ir.Block, names: Names
) -> tuple[ir.Block, bool]:
    """Return the loop over batches and the remainder loop, and whether a remainder can run."""
    first, whole, remainder = copies.split_remainder(loop, factor, names)
    whole = replace(whole, body=batch)
    if remainder and syntax.is_same(whole.start, whole.stop):
        return (replace(loop, unrolled=None, comments=()),), True
    rest = (remainder,) if remainder else loop.orelse
    loops = (replace(whole, orelse=rest),) if copies.has_break(batch) else (whole, *rest)
    return (*first, *loops), remainder is not None


def may_overflow(loop: ir.Loop) -> bool:
    """Whether a batch's step, or the index after the last batch, could lie outside int64."""
    if loop.stride in (1, -1):
        return False
    return not all(map(_is_small, loop.bounds))


def _is_small(bound: ast.expr) -> bool:
    if (value := syntax.integer_of(bound)) is not None:
        return abs(value) < _SMALL_LIMIT
    if isinstance(bound, ast.BinOp) and isinstance(bound.op, ast.Add | ast.Sub):
        return _is_small(bound.left) and _is_small(bound.right)
    return copies.is_nonnegative(bound)


def normalize_loop(loop: ir.Loop, names: Names, stem: str) -> tuple[ir.Block, ir.Loop]:
    """Return setup code and the loop counted from zero by one, so that no index can overflow."""
    trips, trip = (syntax.name(names.new(f"{stem}_{role}"), INT64) for role in ("trips", "trip"))
    index = ir.assign(loop.target, syntax.add(loop.start, syntax.times(trip, loop.step)))
    new = replace(
        loop,
        target=ir.index_target(trip.id),
        start=syntax.literal(0),
        stop=syntax.copy_with(trips, nonnegative=True),
        step=syntax.literal(1),
        body=(index, *loop.body),
    )
    return (ir.assign(trips, copies.trip_count(loop)),), new


def unroll_iterator(loop: ir.ForEach, factor: int, iterator: ast.expr, names: Names) -> ir.Block:
    """Unroll a loop over an iterator that, once exhausted, stays so. No item is fetched early.

    for x in items:             for x in x_items:
        use(x)          ->          use(x)
                                    for x in x_items:
                                        break
                                    else:
                                        continue
                                    use(x)
    """
    items = syntax.name(names.new(f"{loop.name}_items"))
    first, *others = copies.repeat_body(loop.body, factor, names)
    body = list(first)
    for at, copy in enumerate(others):
        stop, again = ir.Simple(ast.Break()), ir.Simple(ast.Continue())
        remark = "" if at else "# the next item, if there is one"
        fetch = ir.ForEach(loop.target, items, body=(stop,), orelse=(again,), trailing=remark)
        body += [replace(fetch, line=loop.line), *copy]
    batches = replace(loop, iterable=items, body=tuple(body), unrolled=None, comments=())
    return ir.assign(items, iterator), batches
