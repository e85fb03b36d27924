"""Between text and the two kinds of tree, and what reads or edits either."""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import libcst as cst

from ast_tools.compiler.frontend import parsing


def to_module(tree: cst.CSTNode | ast.AST) -> cst.Module:
    """A LibCST module that holds this tree, so that `to_module(tree).code` is its text."""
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


def concrete(text: str) -> cst.BaseStatement:
    """The LibCST tree of one statement, which prints as it was written in any module."""
    module = cst.parse_module(text)
    if module.default_indent != cst.Module([]).default_indent:
        module = module.visit(_OwnIndents(module.default_indent))
    (statement,) = module.body
    return statement.with_changes(leading_lines=module.header)


class _OwnIndents(cst.CSTTransformer):
    def __init__(self, indent: str) -> None:
        self.indent = indent

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if isinstance(updated_node, cst.IndentedBlock | cst.Match) and updated_node.indent is None:
            return updated_node.with_changes(indent=self.indent)
        return updated_node


def like(tree: cst.CSTNode | ast.AST, text: str) -> cst.CSTNode | ast.AST:
    """The text as the same kind of tree."""
    if text == text_of(tree):
        return tree
    body = (module := ast.parse(text)).body
    whole = isinstance(tree, ast.Module | cst.Module) or len(body) != 1
    if isinstance(tree, ast.AST):
        return module if whole else body[0]
    return cst.parse_module(text) if whole else concrete(text)


def dedented(node: ast.stmt, lines: Sequence[str]) -> str:
    """A definition's text at the left margin. What its strings hold does not move."""
    last = parsing.last_line(node, lines, node.col_offset + 1)
    text = "".join(line + "\n" for line in lines[parsing.first_line(node) - 1 : last])
    if not node.col_offset:
        return text
    module: Any = cst.parse_module("if True:\n" + text)
    statement = module.body[0].body.body[0]
    return str(module.code_for_node(statement))


def walk(root: cst.CSTNode) -> Iterator[Any]:
    """A node and its parts, parents first, without the whitespace."""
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
    """Those of a definition, or of a module's only statement, from the top down."""
    if isinstance(tree, ast.Module | cst.Module) and len(tree.body) == 1:
        return decorators_of(tree.body[0])
    if isinstance(tree, ast.AST):
        return list(getattr(tree, "decorator_list", ()))
    codes = (text_of(line.decorator) for line in getattr(tree, "decorators", ()))
    return [ast.parse(f"({code})", mode="eval").body for code in codes]


def with_decorators(tree: Any, keep: Sequence[bool]) -> Any:
    """A definition with only some of its decorators, and all the comments between them."""
    if all(keep):
        return tree
    if isinstance(tree, ast.Module):
        return ast.Module([with_decorators(tree.body[0], keep)], [])
    if isinstance(tree, cst.Module):
        return tree.with_changes(body=[with_decorators(tree.body[0], keep)])
    if isinstance(tree, ast.AST):
        twin: Any = copy.copy(tree)
        twin.decorator_list = list(itertools.compress(twin.decorator_list, keep))
        return twin
    kept, above = [], []
    for decorator, wanted in zip(tree.decorators, keep, strict=True):
        above += decorator.leading_lines
        if wanted:
            kept.append(decorator.with_changes(leading_lines=above))
            above = []
    below = [*above, *tree.lines_after_decorators]
    return tree.with_changes(decorators=kept, lines_after_decorators=below)


class BelowDecorators(cst.CSTTransformer):
    """Leaves decorators alone, since one that is changed counts as new, and is applied."""

    def visit_Decorator(self, node: cst.Decorator) -> bool:
        return False


def as_block(suite: cst.BaseSuite) -> cst.IndentedBlock:
    """An indented block in place of the statements after a colon."""
    if isinstance(suite, cst.SimpleStatementSuite):
        line = cst.SimpleStatementLine(suite.body, trailing_whitespace=suite.trailing_whitespace)
        return cst.IndentedBlock([line])
    return cst.ensure_type(suite, cst.IndentedBlock)
