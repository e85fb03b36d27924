"""The value of an expression that is known before the function runs."""

from __future__ import annotations

import ast
from typing import Any

from ast_tools.compiler.ir.info import UNBOUND, info


def value_of(node: ast.AST) -> Any:
    """Of a literal, a global, a local constant or a tuple of them. Otherwise `UNBOUND`."""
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
    """As `integer_of`, but only where the text shows the number, and not a name for it."""
    bare = node.operand if isinstance(node, ast.UnaryOp) else node
    return integer_of(node) if isinstance(bare, ast.Constant) else None
