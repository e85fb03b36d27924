"""Store sinking merges the stores in a branch's arms, since few CPUs store bytes under a mask.

if alive == 3:                  if alive == 3:
    out[i] = 1                      out_value = np.uint8(1)
else:                    ->     else:
    out[i] = 0                      out_value = np.uint8(0)
                                out[i] = out_value
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges.integers import is_integer
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.lowering.vectors.marks import CompressedStore


def sink_stores(block: ir.Block, names: Names) -> ir.Block:
    result: list[ir.Statement] = []
    for statement in block:
        target = _last_store((statement,)) if isinstance(statement, ir.If) else None
        if target and (type_ := _stored_type(target)) and _can_sink(target, statement):
            temp = syntax.name(names.new(f"{getattr(target.value, 'id', 'stored')}_value"), type_)
            result += [*_redirect_stores((statement,), temp), ir.assign(target, temp)]
        else:
            result.append(ir.map_blocks(statement, lambda inner: sink_stores(inner, names)))
    return tuple(result)


def _last_store(block: ir.Block) -> ast.Subscript | None:
    """Return the element that every path through the block ends by assigning, if any."""
    last = block[-1] if block else None
    if isinstance(last, ir.If):
        one, other = map(_last_store, last.blocks)
        return one if one and other and syntax.is_same(one, other) else None
    if isinstance(last, ir.Simple) and isinstance(last.node, ast.Assign):
        target, *more = last.node.targets
        return target if isinstance(target, ast.Subscript) and not more else None
    return None


def _stored_type(target: ast.Subscript) -> Type | None:
    owner, index = syntax.type_of(target.value), syntax.indices(target)
    if not owner or owner.kind != "array" or owner.packed or owner.ndim != len(index):
        return None
    return owner.element if owner.element.is_number and all(map(is_integer, index)) else None


def _can_sink(target: ast.Subscript, branch: ir.Statement) -> bool:
    if syntax.mark_of(target, CompressedStore) or any(flow.jumps([branch])):
        return False
    changed = flow.assigned([branch])
    return all(flow.is_invariant(x, changed) for x in (target.value, *syntax.indices(target)))


def _redirect_stores(block: ir.Block, temp: ast.Name) -> ir.Block:
    *before, last = block
    if not isinstance(last, ir.Simple):
        return (*before, ir.map_blocks(last, lambda arm: _redirect_stores(arm, temp)))
    assert isinstance(last.node, ast.Assign)
    value, type_ = last.node.value, syntax.type_of(temp)
    if type_ and syntax.type_of(value) != type_:
        value = syntax.cast(value, type_)
    return (*before, replace(last, node=ir.assign(temp, value).node))
