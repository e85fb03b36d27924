"""These transformers normalize syntax, so that a pass has fewer forms to handle."""

from __future__ import annotations

from typing import Any

import libcst as cst

from ast_tools.passes import trees

__all__ = ["ElifToElse", "NormalizeBlocks", "NormalizeLines"]


class ElifToElse(cst.CSTTransformer):
    """Turn `elif` into an `else` that holds an `if`."""

    def leave_If(self, original_node: cst.If, updated_node: cst.If) -> cst.If:
        inner = updated_node.orelse
        if not isinstance(inner, cst.If):
            return updated_node
        block = cst.IndentedBlock([inner.with_changes(leading_lines=())])
        return updated_node.with_changes(orelse=cst.Else(block, leading_lines=inner.leading_lines))


class NormalizeBlocks(cst.CSTTransformer):
    """Move the statements after a colon, as in `if a: b`, to an indented block."""

    def leave_SimpleStatementSuite(self, original_node: Any, updated_node: Any) -> cst.BaseSuite:
        return trees.as_block(updated_node)


class NormalizeLines(cst.CSTTransformer):
    """Give each statement of `a; b` its own line. A single statement after a colon stays there."""

    def leave_SimpleStatementLine(self, original_node: Any, updated_node: Any) -> Any:
        first, *rest = _split_line(updated_node)
        return cst.FlattenSentinel([first, *rest]) if rest else first

    def leave_SimpleStatementSuite(self, original_node: Any, updated_node: Any) -> cst.BaseSuite:
        if len(updated_node.body) < 2:
            return updated_node
        return cst.IndentedBlock(_split_line(trees.as_block(updated_node).body[0]))


def _split_line(line: Any) -> list[cst.SimpleStatementLine]:
    parts = [part.with_changes(semicolon=cst.MaybeSentinel.DEFAULT) for part in line.body]
    lines = [cst.SimpleStatementLine([part]) for part in parts or [cst.Pass()]]
    lines[0] = lines[0].with_changes(leading_lines=line.leading_lines)
    lines[-1] = lines[-1].with_changes(trailing_whitespace=line.trailing_whitespace)
    return lines
