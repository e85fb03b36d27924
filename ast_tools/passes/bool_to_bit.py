"""This pass replaces the logical operators with bitwise ones, which a class can overload.

return a and not b or c    ->    return a & ~b | c
"""

from __future__ import annotations

from typing import Any

import libcst as cst

from ast_tools.errors import UnsupportedError
from ast_tools.passes import diagnostics, precedence, trees
from ast_tools.passes.base import PASS_ARGS_T, Metadata, Pass
from ast_tools.stack import SymbolTable


class bool_to_bit(Pass):
    """Turn `and`, `or` and `not` into `&`, `|` and `~`.

    It adds no brackets, so it refuses `a < b and c`, which would become `a < (b & c)`.
    """

    def __init__(
        self, replace_and: bool = True, replace_or: bool = True, replace_not: bool = True
    ) -> None:
        self.replace_and, self.replace_or, self.replace_not = replace_and, replace_or, replace_not

    def rewrite(self, tree: Any, env: SymbolTable, metadata: Metadata) -> PASS_ARGS_T:
        module = trees.to_module(tree)
        return trees.parse_like(tree, module.visit(_ToBitwise(self, module)).code), env, metadata


class _ToBitwise(trees.DecoratorSkippingTransformer):
    def __init__(self, options: bool_to_bit, module: cst.Module) -> None:
        self.options, self.module = options, module

    def leave_BooleanOperation(self, original_node: Any, updated_node: Any) -> cst.BaseExpression:
        node, old = updated_node, updated_node.operator
        is_and = isinstance(old, cst.And)
        if not (self.options.replace_and if is_and else self.options.replace_or):
            return node
        kind = cst.BitAnd if is_and else cst.BitOr
        self.check_operand(original_node.left, node.left, kind)
        self.check_operand(original_node.right, node.right, kind)
        new = kind(whitespace_before=old.whitespace_before, whitespace_after=old.whitespace_after)
        return cst.BinaryOperation(node.left, new, node.right, node.lpar, node.rpar)

    def leave_UnaryOperation(self, original_node: Any, updated_node: Any) -> cst.BaseExpression:
        if not (self.options.replace_not and isinstance(updated_node.operator, cst.Not)):
            return updated_node
        self.check_operand(original_node.expression, updated_node.expression, cst.BitInvert)
        return updated_node.with_changes(operator=cst.BitInvert())

    def check_operand(
        self, written: cst.CSTNode, operand: cst.BaseExpression, operator: type
    ) -> None:
        if precedence.is_looser(operand, operator):
            raise UnsupportedError(
                "bool_to_bit would regroup this expression",
                diagnostics.span_in(self.module, written),
                "The bitwise operators bind more tightly than `and`, `or` and `not`.",
                "Put it in brackets.",
            )
