"""This pass splits a simultaneous update, so that each variable is seen as a reduction of its own.

a, b = a + x, b * y     ->     a = a + x
                               b = b * y

It also splits `u, v = np.zeros(n), np.zeros(n)`, so that each new array has a statement.
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.ir import syntax


def split_updates(function: ir.Function) -> ir.Function:
    return replace(function, body=ir.transform(function.body, _split))


def _split(statement: ir.Statement) -> ir.Block:
    pairs = updates.assignments((statement,)) or []
    names = [target.id for target, _ in pairs if isinstance(target, ast.Name)]
    if len(pairs) < 2 or len(set(names)) < len(pairs):
        return (statement,)
    for name, (_, value) in zip(names, pairs, strict=True):
        hidden = any(
            isinstance(part, ast.Starred | ast.NamedExpr)
            or isinstance(part, ast.Call)
            and syntax.is_local(part.func)
            for part in syntax.walk(value)
        )
        own = syntax.names_read(value) & {*names}
        is_new = not own and isinstance(value, ast.Call) and syntax.is_array(value)
        if hidden or own != {name} and not is_new:
            return (statement,)
    *first, last = ir.inherit_comments(statement, [ir.assign(*pair) for pair in pairs])
    return (*first, replace(last, trailing=statement.trailing))
