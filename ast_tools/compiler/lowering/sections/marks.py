"""How the IR says that some sections, or the arguments of a `fork(...)`, run side by side."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from ast_tools import markers
from ast_tools.compiler import ir
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.info import Launch


@dataclass(frozen=True, eq=False, kw_only=True)
class Fork(ir.Section):
    """Its body is the sections of one launch. To every other rewrite, they run in order."""

    launch: Launch


def is_fork(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and syntax.bound_to(node.func) is markers.fork


def forks_in(statement: ir.Statement) -> Iterator[ast.Call]:
    """The `fork(...)` calls in a statement's own expressions, outermost first."""
    for leaf in statement.leaves:
        yield from (n for n in ast.walk(leaf) if isinstance(n, ast.Call) and is_fork(n))


def launch_of(call: ast.AST) -> Launch | None:
    return syntax.info(call).launch


@ir.remembered
def launches(statement: ir.Statement) -> list[Launch]:
    """Those that the statement itself makes, and not the ones inside its blocks."""
    if isinstance(statement, Fork):
        return [statement.launch]
    return [launch for call in forks_in(statement) if (launch := launch_of(call))]
