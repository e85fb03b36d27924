"""This pass removes `assert` statements, and leaves a `pass` where a block would become empty.

assert x >= 0      ->    return sqrt(x)
return sqrt(x)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import libcst as cst

from ast_tools.passes import trees
from ast_tools.passes.base import PASS_ARGS_T, Metadata, Pass
from ast_tools.stack import SymbolTable


class remove_asserts(Pass):
    """Remove every `assert` statement."""

    def rewrite(self, tree: Any, env: SymbolTable, metadata: Metadata) -> PASS_ARGS_T:
        text = trees.to_module(tree).visit(_AssertRemover()).code
        return trees.parse_like(tree, text), env, metadata


class _AssertRemover(cst.CSTTransformer):
    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        node = updated_node
        if isinstance(node, cst.SimpleStatementLine | cst.SimpleStatementSuite):
            kept = [part for part in node.body if not isinstance(part, cst.Assert)]
            if not kept and isinstance(node, cst.SimpleStatementLine):
                return node  # The enclosing block removes this line, and keeps its comments.
            if kept and len(kept) < len(node.body):
                kept[-1] = kept[-1].with_changes(semicolon=cst.MaybeSentinel.DEFAULT)
            return node.with_changes(body=kept)
        if isinstance(node, cst.IndentedBlock | cst.Module):
            body, above = _remove_assert_lines(node.body)
            return node.with_changes(body=body, footer=(*above, *node.footer))
        return node


def _remove_assert_lines(body: Sequence[Any]) -> tuple[list[Any], list[cst.EmptyLine]]:
    """Return the remaining statements, and the comments that no remaining statement follows."""
    kept, above = [], []
    for statement in body:
        above += statement.leading_lines
        if not isinstance(statement, cst.SimpleStatementLine) or not all(
            isinstance(part, cst.Assert) for part in statement.body
        ):
            kept.append(statement.with_changes(leading_lines=above))
            above = []
    return kept, above
