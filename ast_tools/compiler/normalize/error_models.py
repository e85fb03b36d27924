"""This pass records the error model on operations whose model may differ from their function's.

Numba compiles the body of a `prange` loop under NumPy's model, where a division by zero does not
raise. A function that the body calls keeps its own model. Rewrites move operations and inline
callees, so each operator and call carries its model until `lowering.error_models` expands it.
"""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Literal

from ast_tools.compiler import ir
from ast_tools.compiler.ir import syntax

_SENSITIVE = (ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.Call)


def pin_callee(helper: ir.Function) -> ir.Function:
    """Pin the error model of a function that Numba has compiled on its own."""
    if helper.options.error_model != "python":
        return helper
    return replace(helper, body=_pin(helper.body, "python"))


def pin_prange_bodies(function: ir.Function) -> ir.Function:
    def visit(block: ir.Block) -> ir.Block:
        return tuple(
            replace(statement, body=_pin(statement.body, "numpy"))
            if isinstance(statement, ir.Loop) and statement.prange
            else ir.map_blocks(statement, visit)
            for statement in block
        )

    return replace(function, body=visit(function.body))


def _pin(block: ir.Block, model: Literal["python", "numpy"]) -> ir.Block:
    def pin(node: ast.AST) -> ast.AST:
        node = syntax.map_children(node, pin)
        is_unpinned = isinstance(node, _SENSITIVE) and not syntax.info(node).error_model
        return syntax.copy_with(node, error_model=model) if is_unpinned else node

    return ir.map_leaves(block, pin)
