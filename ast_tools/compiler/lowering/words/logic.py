"""Spelling boolean operations on words, without the ones that change nothing."""

from __future__ import annotations

import ast

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.lowering.masks import WORD, both, differing, either, inverse

WIDTH = 64


def bits(function: str, *arguments: syntax.Piece, type: Type = WORD) -> ast.expr:
    """A call of a function in `runtime.bits`."""
    return syntax.call(syntax.runtime(f"bits.{function}"), *arguments, type=type)


def selected(test: ast.expr, first: ast.expr, second: ast.expr) -> ast.expr:
    return either(both(test, first), both(inverse(test), second))


def compared(sign: ast.cmpop, left: ast.expr, right: ast.expr) -> ast.expr:
    """One of the six comparisons, of values that are 0 or 1."""
    if isinstance(sign, ast.Eq | ast.NotEq):
        word = differing(left, right)
    elif isinstance(sign, ast.Gt | ast.LtE):
        word = both(left, inverse(right))
    else:
        word = both(inverse(left), right)
    return word if isinstance(sign, ast.NotEq | ast.Gt | ast.Lt) else inverse(word)
