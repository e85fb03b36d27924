"""This module refuses `section` and `fork` markers in places where they cannot work.

The check needs no types.
"""

from __future__ import annotations

import ast

from ast_tools import markers
from ast_tools.compiler import ir
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.lowering.sections import independence, marks
from ast_tools.compiler.lowering.sections.independence import SUMMARY
from ast_tools.errors import UnsupportedError

_SCOPES = (*syntax.COMPREHENSIONS, *syntax.FUNCTIONS, ast.Try, ast.With, ast.Match)


def require_well_placed(function: ir.Function) -> None:
    for statement in ir.walk(function.body):
        if isinstance(statement, ir.Section):
            independence.require_no_jumps(statement.body)
        for call in marks.forks_in(statement):
            _require_plain(call)
    for node in ir.nodes(function.body):
        inside = syntax.walk(node) if isinstance(node, _SCOPES) else ()
        hidden = next(filter(marks.is_fork, inside), None)
        if hidden or syntax.bound_to(node) is markers.section:
            raise UnsupportedError(
                SUMMARY,
                syntax.span_of(hidden or node),
                "A marker cannot stand in a comprehension, an inner function, `try` or `match`.",
                "Write `with section():`, or the `fork(...)`, in a plain block of the function.",
            )


def _require_plain(call: ast.Call) -> None:
    span = syntax.span_of(call)
    if call.keywords or any(isinstance(part, ast.Starred) for part in call.args):
        cause = "Each argument of `fork` is a section, so they must be written out."
        raise UnsupportedError(SUMMARY, span, cause, "Write `fork(first(x), second(y))`.")
    for name in syntax.assigned_names(call):
        cause = f"An argument assigns `{name}`, and can hand out only its own value."
        raise UnsupportedError(SUMMARY, span, cause, "Use `with section():` blocks.")
    independence.require_no_jumps((ir.Simple(ast.Expr(call)),))
