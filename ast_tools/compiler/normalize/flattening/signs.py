"""This module finds lower bounds of integer variables, which show that an index does not wrap."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from ast_tools.compiler.analysis.effects.updates import conjuncts
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import INT64

_MARGINS: dict[type, int] = {ast.GtE: 0, ast.Gt: 1}


def lower_bound(node: ast.expr, lows: Mapping[str, int]) -> int | None:
    """Return a value that the int64 expression is not below, given those of its variables."""
    if syntax.type_of(node) != INT64 or (number := syntax.integer_of(node)) is not None:
        return number if syntax.type_of(node) == INT64 else None
    if isinstance(node, ast.Name) or integers.match_extent(node):
        return lows.get(node.id) if isinstance(node, ast.Name) else 0
    bounds = [lower_bound(operand, lows) for operand in integers.operands(node)]
    known = [bound for bound in bounds if bound is not None]
    if syntax.is_call_to(node, max, min):
        is_max = syntax.is_call_to(node, max)
        return (max if is_max else min)(known) if known and (is_max or known == bounds) else None
    if not isinstance(node, ast.BinOp) or bounds[0] is None:
        return None
    if isinstance(node.op, ast.Add) and known == bounds:
        return sum(known)
    if (constant := syntax.integer_of(node.right)) is None:
        return None
    if isinstance(node.op, ast.Sub):
        return bounds[0] - constant
    return bounds[0] // constant if isinstance(node.op, ast.FloorDiv) and constant > 0 else None


def refine(test: ast.expr, lows: Mapping[str, int]) -> dict[str, int]:
    """Return the bounds where a test such as `j >= 0 and a[j] > key` holds."""
    found = dict(lows)
    for part in conjuncts(test):
        if isinstance(part, ast.Compare) and isinstance(part.left, ast.Name):
            margin = _MARGINS.get(type(part.ops[0]))
            low = lower_bound(part.comparators[0], found)
            if margin is not None and low is not None and syntax.type_of(part.left) == INT64:
                found[part.left.id] = max(low + margin, found.get(part.left.id, low + margin))
    return found
