"""This pass pins the boundaries of Numba's fused array expressions.

Numba computes nested array operators and ufuncs as one function of scalars, so that a sum of bytes
does not wrap round. It does so only within a basic block, and the frontend marks the operands that
it fused. An operand that it did not fuse gets a call round it, so that the boundary stays where it
is when a rewrite removes the branch that caused it:

(a + b) // (2 if odd else 3)     ->     np.asarray(a + b) // (2 if odd else 3)
"""

from __future__ import annotations

import ast

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import is_array
from ast_tools.compiler.normalize.arrays.values import is_numeric_array


def operands(node: ast.AST) -> list[ast.expr]:
    """Return the operands of an array operator or ufunc, and nothing for any other node."""
    if not is_array(node):
        return []
    if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.MatMult):
        return [node.left, node.right]
    if isinstance(node, ast.UnaryOp):
        return [node.operand]
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        return [node.left, *node.comparators]
    if isinstance(node, ast.Call) and not node.keywords:
        callee = syntax.bound_to(node.func)
        if isinstance(callee, np.ufunc) or objects.is_dufunc(callee):
            return node.args if len(node.args) == callee.nin and callee is not np.matmul else []
    return []


def is_fused(node: ast.AST) -> bool:
    return syntax.info(node).fused


def pin_boundaries(block: ir.Block) -> ir.Block:
    """Wrap each array operator that is an unfused operand of another in `np.asarray`."""

    def pin(node: ast.AST) -> ast.AST:
        unfused = _unfused_operands(node)
        return syntax.map_children(node, lambda x: _as_array(pin(x)) if x in unfused else pin(x))

    return ir.map_leaves(block, pin) if any(map(_unfused_operands, ir.nodes(block))) else block


def _unfused_operands(node: ast.AST) -> list[ast.expr]:
    nested = (part for part in operands(node) if operands(part))
    return [x for x in nested if not is_fused(x) and is_numeric_array(syntax.type_of(x))]


def _as_array(node: ast.AST) -> ast.expr:
    assert isinstance(node, ast.expr)
    return syntax.call(syntax.expression("np.asarray"), node, type=syntax.type_of(node))
