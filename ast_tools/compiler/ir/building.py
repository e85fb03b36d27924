"""This module builds new IR statements. `syntax.py` builds the expressions inside them."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.statements import Loop, Simple, Statement
from ast_tools.compiler.ir.types import INT64


def assign(target: syntax.Piece, value: syntax.Piece) -> Simple:
    place, node = syntax.to_node(target), syntax.to_node(value)
    if isinstance(place, ast.Name) and not syntax.type_of(place):
        place = syntax.copy_with(place, type=syntax.type_of(node))
    return Simple(syntax.copy_with(ast.Assign([syntax.as_store(place)], node), lineno=0))


def from_template(template: str, **pieces: syntax.Piece) -> Simple:
    return Simple(syntax.statement(template, **pieces))


def range_loop(
    variable: str, start: syntax.Piece, stop: syntax.Piece, body: Iterable[Statement]
) -> Loop:
    bounds = (
        syntax.name(x, INT64) if isinstance(x, str) else syntax.to_node(x) for x in (start, stop, 1)
    )
    return Loop(index_target(variable), *bounds, body=tuple(body))  # type: ignore[arg-type,misc]


def index_target(variable: str) -> ast.Name:
    return syntax.copy_with(syntax.name(variable, INT64), ctx=ast.Store())
