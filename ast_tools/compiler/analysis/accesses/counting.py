"""This module recognizes induction variables, and the counters with which loops fill buffers."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import INT64


def upper_bound(loop: ir.While) -> tuple[str, ast.expr] | None:
    """Return `k` and `stop` for a loop `while k < stop` that does `k += 1` in every iteration."""
    test = loop.test
    if not isinstance(test, ast.Compare) or [type(op) for op in test.ops] != [ast.Lt]:
        return None
    counter, stop = test.left, test.comparators[0]
    if not isinstance(counter, ast.Name) or not integers.is_integer(stop):
        return None
    if integers.is_uint64(stop):  # The bound may have wrapped, and would then read as negative.
        return None
    calls = any(
        isinstance(x, ast.Call) and not syntax.is_call_to(x, len) for x in syntax.walk(stop)
    )
    is_invariant = not calls and not syntax.names_read(stop) & flow.assigned([loop])
    return (counter.id, stop) if is_invariant and induction_step(loop, counter.id) == 1 else None


def filling_store(loop: ir.For | ir.While, counter: str) -> ast.Subscript | None:
    """Return the element in `buffer[n] = value`, if each `n += 1` directly follows that store."""
    changed = flow.assigned([loop])
    stores = list(_stores_before_increments((loop,), counter))
    first = stores[0] if stores else None
    if first is None or not all(store and syntax.is_same(store, first) for store in stores):
        return None
    *leading, last = syntax.indices(first)
    is_fixed = all(isinstance(x, ast.Name) and x.id not in changed for x in (first.value, *leading))
    return first if is_fixed and syntax.key(last) == counter else None


def _stores_before_increments(block: ir.Block, counter: str) -> Iterator[ast.Subscript | None]:
    """Yield `a[k]` for each `k += 1` after `a[k] = v`, and None for any other write of `k`."""
    for before, statement in zip((None, *block), block, strict=False):
        if any(counter in flow.rebound_names(leaf) for leaf in statement.leaves):
            node = before.node if isinstance(before, ir.Simple) and _adds_one(statement) else None
            target = node.targets[0] if isinstance(node, ast.Assign) else None
            yield target if isinstance(target, ast.Subscript) else None
        for inner in statement.blocks:
            yield from _stores_before_increments(inner, counter)


def _adds_one(statement: ir.Statement) -> bool:
    node = statement.leaves[0]
    adds = isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add)
    return (
        adds
        and syntax.type_of(node) == INT64
        and syntax.integer_of(getattr(node, "value", node)) == 1
    )


def induction_step(loop: ir.Loop | ir.While, name: str) -> int | None:
    """Return the constant that every iteration adds to the variable, if there is one."""
    total = 0
    for statement in loop.body:
        if name not in flow.assigned([statement]):
            continue
        node, step = statement.leaves[0] if statement.leaves else None, None
        if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add):
            if syntax.type_of(node) == syntax.type_of(node.target) == INT64:
                step = syntax.integer_of(node.value)
        elif isinstance(statement, ir.Loop) and statement.stride == 1 and not statement.orelse:
            changed = flow.assigned([loop])
            start, stop = (integers.evaluate(end, changed) for end in statement.bounds[:2])
            inner, trips = induction_step(statement, name), (stop - start).value
            if inner and trips is not None:
                step = inner * max(trips, 0)
        if step is None:
            return None
        total += step
    return None if name == getattr(loop, "variable", "") or any(flow.jumps(loop.body)) else total
