"""This module adds brackets by operator precedence, which LibCST does not do when it prints."""

from __future__ import annotations

import libcst as cst

_LOOSEST_FIRST = (
    (cst.Tuple, cst.Yield, cst.NamedExpr, cst.GeneratorExp),
    (cst.Lambda,),
    (cst.IfExp,),
    (cst.Or,),
    (cst.And,),
    (cst.Not,),
    (cst.Comparison,),
    (cst.BitOr,),
    (cst.BitXor,),
    (cst.BitAnd,),
    (cst.LeftShift, cst.RightShift),
    (cst.Add, cst.Subtract),
    (cst.Multiply, cst.MatrixMultiply, cst.Divide, cst.FloorDivide, cst.Modulo),
    (cst.Plus, cst.Minus, cst.BitInvert),
    (cst.Power,),
    (cst.Await,),
)
_LEVELS: dict[type, int] = {kind: at for at, kinds in enumerate(_LOOSEST_FIRST) for kind in kinds}


def is_looser(node: cst.BaseExpression, operator: type, or_equal: bool = False) -> bool:
    """Return whether `node` binds more loosely than `operator`, and so needs brackets under it."""
    own = _LEVELS.get(type(getattr(node, "operator", node)))
    if node.lpar or own is None:
        return False
    level = _LEVELS.get(operator, len(_LOOSEST_FIRST))
    return own <= level if or_equal else own < level


def parenthesize(
    node: cst.BaseExpression, operator: type, or_equal: bool = False
) -> cst.BaseExpression:
    """Return `node`, in brackets if it needs them as an operand of `operator`."""
    if is_looser(node, operator, or_equal):
        return node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    return node


def negate(test: cst.BaseExpression) -> cst.BaseExpression:
    return cst.UnaryOperation(cst.Not(), parenthesize(test, cst.Not))
