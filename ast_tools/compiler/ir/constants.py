"""This module reads the values of expressions that are constant at compile time."""

from __future__ import annotations

import ast
from typing import Any

from ast_tools.compiler.ir.info import UNBOUND, info


def value_of(node: ast.AST) -> Any:
    """Return the value of a literal, global, local constant or tuple of them, else `UNBOUND`."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        value = value_of(node.operand)
        return -value if type(value) in (int, float) else UNBOUND
    if isinstance(node, ast.Tuple):
        items = tuple(map(value_of, node.elts))
        return UNBOUND if any(item is UNBOUND for item in items) else items
    known = info(node)
    return known.constant if known.bound is UNBOUND else known.bound


def integer_of(node: ast.AST) -> int | None:
    value = value_of(node)
    return value if type(value) is int else None


def literal_integer(node: ast.AST) -> int | None:
    """Return the value of an integer literal such as `-3`. A named constant gives None."""
    bare = node.operand if isinstance(node, ast.UnaryOp) else node
    return integer_of(node) if isinstance(bare, ast.Constant) else None
