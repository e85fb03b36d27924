"""This module builds, compares and inserts LibCST nodes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import libcst as cst
from libcst.codemod import CodemodContext, ContextAwareTransformer

from ast_tools.passes import trees
from ast_tools.passes.trees import to_module

__all__ = ["DeepNode", "InsertStatementsVisitor", "make_assign", "to_module", "to_stmt"]

_LAYOUT = frozenset(
    "comma default_indent default_newline footer has_trailing_newline header indent leading_lines "
    "lines_after_decorators lpar rpar semicolon".split()
)


def to_stmt(small: cst.BaseSmallStatement) -> cst.SimpleStatementLine:
    """Wrap a small statement, such as an `Assign`, in a line of its own."""
    if not isinstance(small, cst.BaseSmallStatement):
        raise TypeError(f"expected a small statement, such as Assign, not {type(small).__name__}")
    return cst.SimpleStatementLine([small])


def make_assign(lhs: cst.BaseAssignTargetExpression, rhs: cst.BaseExpression) -> cst.Assign:
    """Build the assignment `lhs = rhs`."""
    return cst.Assign([cst.AssignTarget(lhs)], rhs)


class DeepNode:
    """A node that is hashed and compared by structure, whatever its spacing, comments or brackets.

    `normal_node` is the tree without that layout. Do not print it: it has lost needed brackets too.
    """

    def __init__(self, node: cst.CSTNode) -> None:
        self.original_node = node
        self.normal_node = _strip_layout(node)
        self._key = repr(self.normal_node)

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, DeepNode) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)


def _strip_layout(node: Any) -> Any:
    if isinstance(node, list | tuple):
        return tuple(map(_strip_layout, node))
    if not isinstance(node, cst.CSTNode):
        return node
    kept = {
        field.name: _strip_layout(getattr(node, field.name))
        for field in dataclasses.fields(node)
        if not (field.name in _LAYOUT or "whitespace" in field.name)
    }
    if isinstance(node, cst.Subscript) and len(node.slice) == 1:
        if isinstance(node.slice[0].comma, cst.Comma):  # `a[i,]` is not `a[i]`.
            kept["slice"] = [kept["slice"][0].with_changes(comma=cst.Comma())]
    return type(node)(**kept)


class InsertStatementsVisitor(ContextAwareTransformer):
    """A transformer that can add statements around the one that it is visiting.

    A statement's leading comments move above those inserted. An emptied `if` or `for` is dropped.
    """

    def __init__(self, context: CodemodContext) -> None:
        super().__init__(context)
        self._insertions: list[tuple[list[Any], list[Any]]] = []
        self._elifs: set[cst.CSTNode] = set()

    def insert_statements_before_current(self, statements: Iterable[cst.BaseStatement]) -> None:
        self._current()[0].extend(statements)

    def insert_statements_after_current(self, statements: Iterable[cst.BaseStatement]) -> None:
        self._current()[1].extend(statements)

    def _current(self) -> tuple[list[Any], list[Any]]:
        if not self._insertions:
            raise ValueError("statements can be inserted only while a statement is being visited")
        return self._insertions[-1]

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.BaseStatement | cst.SimpleStatementSuite):
            self._insertions.append(([], []))
        if isinstance(node, cst.If) and isinstance(node.orelse, cst.If):
            self._elifs.add(node.orelse)
        return super().on_visit(node)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        new: Any = super().on_leave(original_node, updated_node)
        if not isinstance(original_node, cst.BaseStatement | cst.SimpleStatementSuite):
            return new
        before, after = self._insertions.pop()
        if isinstance(new, cst.If | cst.For) and not new.body.body and not new.orelse:
            new = cst.RemoveFromParent()
        if not before and not after:
            return new
        own = list(new) if isinstance(new, cst.FlattenSentinel) else [new]
        own = [
            node for node in own if isinstance(node, cst.CSTNode) and getattr(node, "body", True)
        ]
        if isinstance(original_node, cst.SimpleStatementSuite):
            lines = [line for suite in own for line in trees.as_block(suite).body]
            return cst.IndentedBlock([*before, *lines, *after])
        above = own[0].leading_lines if own else getattr(original_node, "leading_lines", ())
        own[:1] = [node.with_changes(leading_lines=()) for node in own[:1]]
        first, *rest = *before, *own, *after
        if original_node in self._elifs:
            return cst.Else(cst.IndentedBlock([first, *rest]), leading_lines=above)
        first = first.with_changes(leading_lines=[*above, *first.leading_lines])
        return cst.FlattenSentinel([first, *rest])
