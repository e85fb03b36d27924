"""This module builds operations on words, in which each bit belongs to one iteration."""

from __future__ import annotations

import ast

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.lowering.masks import WORD, and_, invert, or_, xor

WIDTH = 64


def bits(function: str, *arguments: syntax.Piece, type: Type = WORD) -> ast.expr:
    """Return a call of a function in `runtime.bits`."""
    return syntax.call(syntax.runtime(f"bits.{function}"), *arguments, type=type)


def select(test: ast.expr, first: ast.expr, second: ast.expr) -> ast.expr:
    return or_(and_(test, first), and_(invert(test), second))


def compare(sign: ast.cmpop, left: ast.expr, right: ast.expr) -> ast.expr:
    """Return one of the six comparisons, bit by bit, of values that are 0 or 1."""
    if isinstance(sign, ast.Eq | ast.NotEq):
        word = xor(left, right)
    elif isinstance(sign, ast.Gt | ast.LtE):
        word = and_(left, invert(right))
    else:
        word = and_(invert(left), right)
    return word if isinstance(sign, ast.NotEq | ast.Gt | ast.Lt) else invert(word)
