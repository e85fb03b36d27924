"""This module substitutes expressions for names in a LibCST tree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import libcst as cst

from ast_tools.passes import precedence
from ast_tools.transformers.node_replacer import NodeReplacer

__all__ = ["SymbolReplacer", "replace_symbols"]

_OPERANDS: dict[type, tuple[str, ...]] = {
    cst.Attribute: ("value",),
    cst.Await: ("expression",),
    cst.BinaryOperation: ("left", "right"),
    cst.BooleanOperation: ("left", "right"),
    cst.Call: ("func",),
    cst.Comparison: ("left",),
    cst.ComparisonTarget: ("comparator",),
    cst.IfExp: ("test", "body"),
    cst.Subscript: ("value",),
    cst.UnaryOperation: ("expression",),
}


class SymbolReplacer(NodeReplacer):
    """A transformer that replaces each `Name` in `table`, adding brackets where they are needed.

    The names of attributes and of keyword arguments are not replaced.
    """

    def __init__(self, table: Mapping[str, cst.CSTNode]) -> None:
        super().__init__(table)
        self._labels: set[cst.CSTNode | None] = set()

    def visit_Attribute(self, node: cst.Attribute) -> None:
        self._labels.add(node.attr)

    def visit_Arg(self, node: cst.Arg) -> None:
        self._labels.add(node.keyword)

    def _get_key(self, node: cst.CSTNode) -> str | None:
        return node.value if isinstance(node, cst.Name) and node not in self._labels else None

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        node = updated_node
        for field in _OPERANDS.get(type(node), ()):
            if self._get_key(getattr(original_node, field)) in self.node_table:
                is_comparison = isinstance(node, cst.ComparisonTarget)
                kind = cst.Comparison if is_comparison else type(getattr(node, "operator", node))
                operand = precedence.parenthesize(getattr(node, field), kind, or_equal=True)
                node = node.with_changes(**{field: operand})
        return super().on_leave(original_node, node)


def replace_symbols(tree: cst.CSTNode, table: Mapping[str, cst.CSTNode]) -> Any:
    """Return the tree with each name in `table` replaced by its node."""
    return tree.visit(SymbolReplacer(table))
