"""This module recognises calls of `range` and `prange`, which turn a `for` into an `ir.Loop`."""

from __future__ import annotations

import ast
import dataclasses
import sys
from dataclasses import replace
from typing import TypeGuard

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.statements import For, ForEach, Loop


def is_range(node: ast.AST) -> TypeGuard[ast.Call]:
    if not isinstance(node, ast.Call) or not 1 <= len(node.args) <= 3:
        return False
    return syntax.is_call_to(node, range) or calls_numba(node, "prange")


def calls_numba(node: ast.AST, name: str) -> bool:
    """Return whether `node` calls `numba.<name>`, without importing Numba."""
    numba = sys.modules.get("numba")
    return numba is not None and syntax.is_call_to(node, getattr(numba, name))


def range_bounds(node: ast.Call) -> tuple[ast.expr, ast.expr, ast.expr]:
    given = [syntax.literal(0), *node.args] if len(node.args) == 1 else node.args
    return given[0], given[1], given[2] if len(given) == 3 else syntax.literal(1)


def with_iterable(loop: ForEach, iterable: ast.expr) -> For:
    """Return the loop with another iterable, as a `Loop` if that is a range."""
    if isinstance(loop.target, ast.Name) and isinstance(iterable, ast.Call) and is_range(iterable):
        fields = {field.name: getattr(loop, field.name) for field in dataclasses.fields(For)}
        prange = not syntax.is_call_to(iterable, range)
        return Loop(loop.target, *range_bounds(iterable), prange=prange, **fields)
    return replace(loop, iterable=iterable)
