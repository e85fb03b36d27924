"""These marks say that some sections, or the arguments of a `fork(...)`, run side by side."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from ast_tools import markers
from ast_tools.compiler import ir
from ast_tools.compiler.ir import syntax


@dataclass(frozen=True)
class Launch(syntax.Mark):
    """How some sections run side by side. It marks a `fork(...)` call, or belongs to a `Fork`."""

    run: str
    work: ast.expr | None  # the count of operations, where it is known before the launch
    NODE = ast.Call


@dataclass(frozen=True, eq=False, kw_only=True)
class Fork(ir.Section):
    """The sections of one launch. Every other rewrite treats them as running in order."""

    launch: Launch


def is_fork(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and syntax.bound_to(node.func) is markers.fork


def forks_in(statement: ir.Statement) -> Iterator[ast.Call]:
    """Yield the `fork(...)` calls in a statement's own expressions, outermost first."""
    for leaf in statement.leaves:
        yield from (n for n in syntax.walk(leaf) if isinstance(n, ast.Call) and is_fork(n))


def launch_of(call: ast.AST) -> Launch | None:
    return syntax.mark_of(call, Launch)


@ir.cache_per_statement
def launches(statement: ir.Statement) -> list[Launch]:
    """Return the statement's own launches, leaving out those inside its blocks."""
    if isinstance(statement, Fork):
        return [statement.launch]
    return [launch for call in forks_in(statement) if (launch := launch_of(call))]
