"""Skewing vectorizes a wavefront: each lane runs a row, one column behind the row above it.

for j in range(m):                  for j_front in range(m + 7):
    above = d[i - 1, j]      ->         j = j_front - (i - i_first)
    last = f(above, last)               above = shifted(last, d[i_first - 1, min(j_front, m - 1)])
    d[i, j] = last                      if 7 <= j_front < m:
                                            ...  # the steady state: every lane is in range
                                        elif 0 <= j < m:
                                            ...  # the same, under a mask
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scans
from ast_tools.compiler.edits import copies
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import BOOL, INT64
from ast_tools.compiler.lowering.vectors.calls import as_vector_code, vector
from ast_tools.compiler.lowering.wavefronts.neighbours import FromRowAbove


def skew_rows(rows: ir.Loop, first: str, lanes: int, names: Names) -> ir.Block:
    """Return the body of `rows`, skewed. The variable `first` holds the first lane's row."""
    columns = next(loop for loop in rows.body if isinstance(loop, ir.Loop))
    front = syntax.name(names.new(f"{columns.variable}_front"), INT64)
    top = syntax.name(first, INT64)
    column = expression("min(a, b - 1)", a=front, b=columns.stop)
    shifts, cell = [], []
    for statement in copies.eliminate_continue(columns.body) or columns.body:
        node = statement.leaves[0] if isinstance(statement, ir.Simple) else None
        if isinstance(node, ast.Assign) and (above := syntax.mark_of(node.value, FromRowAbove)):
            type_ = syntax.type_of(node.value)
            load = syntax.substitute(node.value, {rows.variable: top, columns.variable: column})
            shift = vector("shifted", syntax.name(above.variable, type_), load, type=type_)
            shifts.append(as_vector_code(ir.assign(node.targets[0], shift)))
        else:
            cell.append(statement)
    # The index is not simplified, so that it stays the difference of a scalar and a ramp.
    lane = syntax.copy_with(ast.BinOp(rows.index, ast.Sub(), top), type=INT64)
    index = ir.assign(
        columns.target, syntax.copy_with(ast.BinOp(front, ast.Sub(), lane), type=INT64)
    )

    def in_range(start: ast.expr, j: ast.expr) -> ast.expr:
        return syntax.copy_with(expression("a <= j < b", a=start, j=j, b=columns.stop), type=BOOL)

    steady = in_range(syntax.plus(columns.start, lanes - 1), front)
    edge = ir.If(in_range(columns.start, columns.index), ir.clone_uncommented(tuple(cell)))
    if small := _find_narrowable(rows, columns, tuple(cell)):
        fits = syntax.name(names.new("narrow"), BOOL)
        test = ir.assign(fits, vector("are_small", *small))
        shifts.append(as_vector_code(test, gives_vector=False))
        steady = syntax.bool_op(ast.And(), [steady, fits])
        uniform = [x for x in small if x.id not in flow.assigned(rows.body)]
        own = {x.id: syntax.name(names.new(f"{x.id}_lanes"), type_of(x)) for x in uniform}
        narrow = [ir.assign(own.get(x.id, x), vector("small", x, lanes)) for x in small]
        cell = [*map(as_vector_code, narrow), *ir.substitute(tuple(cell), own)]
    fronts = replace(
        columns,
        target=ir.index_target(front.id),
        stop=syntax.plus(columns.stop, lanes - 1),
        body=(index, *shifts, ir.If(steady, tuple(cell), (edge,))),
        facts=(),
    )
    return ir.clone(ir.replace_statements(rows.body, [columns], (fronts,)))


def _find_narrowable(rows: ir.Loop, columns: ir.Loop, cell: ir.Block) -> list[ast.Name]:
    """Return the integers that a cell reads, if one is int32. `small` avoids 64-bit additions."""
    indices = [node.slice for node in ir.nodes(cell) if isinstance(node, ast.Subscript)]
    entering = flow.upward_exposed(cell) - syntax.names_read(rows.index, columns.index, *indices)
    types = {name: scans.incoming_type(cell, name) for name in sorted(entering)}
    if not any(t and t.name == "int32" for t in types.values()):
        return []
    return [syntax.name(x, t) for x, t in types.items() if t and t.kind == "int" and t.itemsize > 2]
