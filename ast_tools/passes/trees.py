"""This module converts between text, LibCST trees and `ast` trees, and edits both kinds of tree."""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import libcst as cst

from ast_tools.compiler.frontend import parsing


def to_module(tree: cst.CSTNode | ast.AST) -> cst.Module:
    """Wrap a tree in a LibCST module, so that `to_module(tree).code` is its text."""
    if isinstance(tree, ast.AST):
        return cst.parse_module(text_of(tree))
    if isinstance(tree, cst.BaseExpression):
        tree = cst.Expr(tree)
    if isinstance(tree, cst.BaseSmallStatement):
        tree = cst.SimpleStatementLine([tree])
    if isinstance(tree, cst.SimpleStatementSuite):
        tree = cst.SimpleStatementLine(tree.body)
    if isinstance(tree, cst.SimpleStatementLine | cst.BaseCompoundStatement):
        return cst.Module([tree])
    if isinstance(tree, cst.IndentedBlock):
        body: Any = tree.body
        return cst.Module(body, footer=tree.footer)
    if isinstance(tree, cst.Module):
        return tree
    raise TypeError(f"expected a module, a statement or an expression, not {type(tree).__name__}")


def text_of(tree: cst.CSTNode | ast.AST) -> str:
    if isinstance(tree, ast.AST):
        return ast.unparse(ast.fix_missing_locations(tree)) + "\n"
    return to_module(tree).code


def parse_statement(text: str) -> cst.BaseStatement:
    """Parse one statement into a LibCST tree that keeps its indentation in any module."""
    module = cst.parse_module(text)
    if module.default_indent != cst.Module([]).default_indent:
        module = module.visit(_ExplicitIndents(module.default_indent))
    (statement,) = module.body
    return statement.with_changes(leading_lines=module.header)


class _ExplicitIndents(cst.CSTTransformer):
    def __init__(self, indent: str) -> None:
        self.indent = indent

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if isinstance(updated_node, cst.IndentedBlock | cst.Match) and updated_node.indent is None:
            return updated_node.with_changes(indent=self.indent)
        return updated_node


def parse_like(tree: cst.CSTNode | ast.AST, text: str) -> cst.CSTNode | ast.AST:
    """Parse `text` into the same kind of tree as `tree`."""
    if text == text_of(tree):
        return tree
    body = (module := ast.parse(text)).body
    whole = isinstance(tree, ast.Module | cst.Module) or len(body) != 1
    if isinstance(tree, ast.AST):
        return module if whole else body[0]
    return cst.parse_module(text) if whole else parse_statement(text)


def dedent_definition(node: ast.stmt, lines: Sequence[str]) -> str:
    """Return a definition's text at the left margin, without changing its multi-line strings."""
    last = parsing.last_line(node, lines, node.col_offset + 1)
    text = "".join(line + "\n" for line in lines[parsing.first_line(node) - 1 : last])
    if not node.col_offset:
        return text
    module: Any = cst.parse_module("if True:\n" + text)
    statement = module.body[0].body.body[0]
    return str(module.code_for_node(statement))


def walk(root: cst.CSTNode) -> Iterator[Any]:
    """Yield a node and its descendants in preorder, skipping whitespace nodes."""
    pending: list[Any] = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, list | tuple):
            pending += reversed(node)
        elif isinstance(node, cst.CSTNode):
            yield node
            fields = (name for name in node.__dataclass_fields__ if "whitespace" not in name)
            pending.append([getattr(node, name) for name in fields if name != "__slots__"])


def decorators_of(tree: Any) -> list[ast.expr]:
    """Return the decorators of a definition, or of a module's only statement, from the top down."""
    if isinstance(tree, ast.Module | cst.Module) and len(tree.body) == 1:
        return decorators_of(tree.body[0])
    if isinstance(tree, ast.AST):
        return list(getattr(tree, "decorator_list", ()))
    codes = (text_of(line.decorator) for line in getattr(tree, "decorators", ()))
    return [ast.parse(f"({code})", mode="eval").body for code in codes]


def filter_decorators(tree: Any, keep: Sequence[bool]) -> Any:
    """Keep the decorators for which `keep` is true, and all the comments between decorators."""
    if all(keep):
        return tree
    if isinstance(tree, ast.Module):
        return ast.Module([filter_decorators(tree.body[0], keep)], [])
    if isinstance(tree, cst.Module):
        return tree.with_changes(body=[filter_decorators(tree.body[0], keep)])
    if isinstance(tree, ast.AST):
        clone: Any = copy.copy(tree)
        clone.decorator_list = list(itertools.compress(clone.decorator_list, keep))
        return clone
    kept, above = [], []
    for decorator, wanted in zip(tree.decorators, keep, strict=True):
        above += decorator.leading_lines
        if wanted:
            kept.append(decorator.with_changes(leading_lines=above))
            above = []
    below = [*above, *tree.lines_after_decorators]
    return tree.with_changes(decorators=kept, lines_after_decorators=below)


class DecoratorSkippingTransformer(cst.CSTTransformer):
    """A transformer that skips decorators, since a changed one counts as new and is run again."""

    def visit_Decorator(self, node: cst.Decorator) -> bool:
        return False


def as_block(suite: cst.BaseSuite) -> cst.IndentedBlock:
    """Return a suite as an indented block, even if it was written on the line of its colon."""
    if isinstance(suite, cst.SimpleStatementSuite):
        line = cst.SimpleStatementLine(suite.body, trailing_whitespace=suite.trailing_whitespace)
        return cst.IndentedBlock([line])
    return cst.ensure_type(suite, cst.IndentedBlock)
