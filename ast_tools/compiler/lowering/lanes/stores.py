"""One store in place of one in each arm of a branch, since few CPUs can store bytes under a mask.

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
from ast_tools.compiler.lowering.lanes.marks import CompressedStore


def with_shared_stores(block: ir.Block, names: Names) -> ir.Block:
    result: list[ir.Statement] = []
    for statement in block:
        target = _last_store((statement,)) if isinstance(statement, ir.If) else None
        if (
            target
            and not syntax.mark_of(target, CompressedStore)
            and (type_ := _number_in(target))
            and _is_steady(target, statement)
        ):
            held = syntax.name(names.new(f"{getattr(target.value, 'id', 'stored')}_value"), type_)
            result += [*_holding((statement,), held), ir.assign(target, held)]
        else:
            result.append(ir.map_blocks(statement, lambda inner: with_shared_stores(inner, names)))
    return tuple(result)


def _last_store(block: ir.Block) -> ast.Subscript | None:
    """The element that every way through the block ends by assigning."""
    last = block[-1] if block else None
    if isinstance(last, ir.If):
        one, other = map(_last_store, last.blocks)
        return one if one and other and syntax.same(one, other) else None
    if isinstance(last, ir.Simple) and isinstance(last.node, ast.Assign):
        target, *more = last.node.targets
        return target if isinstance(target, ast.Subscript) and not more else None
    return None


def _number_in(target: ast.Subscript) -> Type | None:
    owner, index = syntax.type_of(target.value), syntax.indices(target)
    if not owner or owner.kind != "array" or owner.packed or owner.ndim != len(index):
        return None
    return owner.element if owner.element.is_number and all(map(is_integer, index)) else None


def _is_steady(target: ast.Subscript, branch: ir.Statement) -> bool:
    changed, parts = flow.assigned([branch]), (target.value, *syntax.indices(target))
    return all(flow.is_invariant(part, changed) for part in parts) and not any(flow.jumps([branch]))


def _holding(block: ir.Block, held: ast.Name) -> ir.Block:
    *before, last = block
    if not isinstance(last, ir.Simple):
        return (*before, ir.map_blocks(last, lambda arm: _holding(arm, held)))
    assert isinstance(last.node, ast.Assign)
    value, type_ = last.node.value, syntax.type_of(held)
    if type_ and syntax.type_of(value) != type_:
        value = syntax.cast(value, type_)
    return (*before, replace(last, node=ir.assign(held, value).node))
