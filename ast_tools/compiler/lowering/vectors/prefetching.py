"""Software prefetching serves lanes that walk down neighbouring columns of an array.

for t in range(days):                   for t in range(days):
    total += price[t, a]        ->          prefetch(price, (t + 8, a_first), 16)
                                            total += price[t, a]

Each step reaches a new row, often on a new page, which the CPU's own prefetcher does not follow.
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.strides import LaneStrides, memory_order
from ast_tools.compiler.analysis.varying import VectorCode
from ast_tools.compiler.edits import copies
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import INT64, NONE

_AHEAD = 8  # iterations


def find_columns(loop: ir.Loop, strides: LaneStrides, index: str) -> dict[str, ast.Subscript]:
    """Return, for each array whose columns the inner loop walks down, one access to it."""
    found: dict[str, ast.Subscript] = {}
    if not loop.stride or (copies.constant_trips(loop) or 4 * _AHEAD) < 4 * _AHEAD:
        return found
    for node in filter(syntax.is_array_access, ir.nodes(loop.body)):
        (*rows, last), array = memory_order(node), syntax.type_of(node.value)
        if not rows or not array or array.packed or syntax.key(last) != index:
            continue
        if strides.of_element(node) == [0] * len(rows) + [1]:
            if all(_ahead(row, loop) for row in rows) and loop.variable in syntax.names_read(node):
                found.setdefault(syntax.key(node.value), node)
    return found


def insert_prefetches(
    body: ir.Block, strides: LaneStrides, index: str, first: str, lanes: int
) -> ir.Block:
    """Prefetch in each outermost loop that walks down columns. `first` is the index in lane 0."""

    def prefetch(loop: ir.Loop, node: ast.Subscript) -> ir.Statement:
        column, old = syntax.name(first, INT64), syntax.indices(node)
        places = (column if syntax.key(x) == index else _ahead(x, loop) for x in old)
        arguments = node.value, syntax.group(*filter(None, places)), lanes
        call = syntax.call(syntax.runtime("scalars.prefetch"), *arguments, type=NONE)
        return ir.Simple(syntax.with_mark(ast.Expr(call), VectorCode(False)))

    def visit(statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Loop) and (columns := find_columns(statement, strides, index)):
            hints = (prefetch(statement, node) for node in columns.values())
            return replace(statement, body=(*ir.clone(tuple(hints)), *statement.body))
        return ir.map_blocks(statement, lambda block: tuple(map(visit, block)))

    return tuple(map(visit, body))


def _ahead(row: ast.expr, loop: ir.Loop) -> ast.expr | None:
    """Return a row that a later iteration reaches, or None if no plain expression gives one."""
    is_known = flow.is_invariant(row, flow.assigned(loop.body))
    if loop.variable not in syntax.names_read(row):
        return row if is_known else None
    later = syntax.plus(loop.index, _AHEAD * (loop.stride or 1))
    # A window such as `t - width + k` ends near `t`, which is the only new row in it.
    return syntax.substitute(row, {loop.variable: later}) if is_known else later
