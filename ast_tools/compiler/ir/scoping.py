"""This module applies Python's scoping rules to find the variables that a node assigns or reads."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from ast_tools.compiler.ir.info import cache_per_tree, children, is_bound, walk

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
FUNCTIONS = (ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef)
# Without these nodes, the reads are just the local names that are not stored to.
_IRREGULAR = frozenset((*COMPREHENSIONS, *FUNCTIONS, ast.AugAssign))
_OPERATIONS = (ast.BinOp, ast.Call, ast.Compare, ast.Subscript)  # These bind only through `:=`.


def is_local(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and not is_bound(node)


def scope_names(scope: Any) -> set[str]:
    """Return the variables that are local to a comprehension or a function."""
    if isinstance(scope, COMPREHENSIONS):
        targets = [node for part in scope.generators for node in walk(part.target)]
        return {node.id for node in targets if isinstance(node, ast.Name)}
    body = scope.body if isinstance(scope.body, list) else [scope.body]
    declared = {
        variable
        for part in body
        for node in walk(part)
        if isinstance(node, ast.Nonlocal | ast.Global)
        for variable in node.names
    }
    parameters = {node.arg for node in walk(scope.args) if isinstance(node, ast.arg)}
    return (
        parameters | {variable for part in body for variable in assigned_names(part)}
    ) - declared


def outer_parts(scope: Any) -> list[ast.expr]:
    """Return the parts of a comprehension or function that the enclosing scope evaluates."""
    if isinstance(scope, COMPREHENSIONS):
        return [scope.generators[0].iter]
    defaults = [*scope.args.defaults, *filter(None, scope.args.kw_defaults)]
    return [*defaults, *getattr(scope, "decorator_list", ())]


def assigned_names(node: ast.AST) -> Iterator[str]:
    """Yield the variables that `node` may assign or delete in its own scope."""
    return iter(_bindings(node))


@cache_per_tree
def _bindings(node: ast.AST) -> tuple[str, ...]:
    return tuple(_binds(node))


def _binds(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name):
        if not isinstance(node.ctx, ast.Load):
            yield node.id
    elif isinstance(node, _OPERATIONS) and ast.NamedExpr not in map(type, walk(node)):
        return
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, COMPREHENSIONS):
        for part in walk(node):
            if isinstance(part, ast.NamedExpr):
                yield part.target.id
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif not isinstance(node, ast.Lambda):
        for field in ("name", "rest"):  # `except ... as`, and patterns
            if isinstance(identifier := getattr(node, field, None), str):
                yield identifier
        for child in children(node):
            yield from _binds(child)


def reads(node: ast.AST) -> Iterator[ast.Name]:
    """Yield each `Name` by which `node` reads a local variable of its own scope."""
    if isinstance(node, ast.Name):
        if is_local(node) and not isinstance(node.ctx, ast.Store):
            yield node
    elif isinstance(node, COMPREHENSIONS + FUNCTIONS):
        hidden = scope_names(node)
        for part in outer_parts(node):
            yield from (read for read in reads(part) if read.id in hidden)
        for child in children(node):
            yield from (read for read in reads(child) if read.id not in hidden)
    else:
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield node.target
        for child in children(node):
            yield from reads(child)


def names_read(*nodes: ast.AST) -> set[str]:
    """Return the local variables that these nodes read."""
    return set().union(*map(_names_read, nodes))


@cache_per_tree
def _names_read(node: ast.AST) -> frozenset[str]:
    nodes = walk(node)
    if not _IRREGULAR.isdisjoint(map(type, nodes)):
        return frozenset(read.id for read in reads(node))
    names = [x for x in nodes if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Store)]
    return frozenset([name.id for name in names if not is_bound(name)])
