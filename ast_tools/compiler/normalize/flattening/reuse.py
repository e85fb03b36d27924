"""Redundant load elimination reads an element once, where a run of statements repeats the read.

b = a[j, i] + t * (a[j, k] - a[j, i])       ->      a_j_i = a[j, i]
                                                    b = a_j_i + t * (a[j, k] - a_j_i)

LLVM does this for scalar code. It does not for a gather, whose code is also slow to compile.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import is_real


def reuse_loads(block: ir.Block, changing: set[str], names: Names) -> ir.Block:
    """Reuse the elements whose indices read a `changing` variable. No call may write an array."""
    pending = [ir.map_blocks(s, lambda inner: reuse_loads(inner, changing, names)) for s in block]
    result: list[ir.Statement] = []
    while pending:
        first = pending[0]
        for text, load in {syntax.key(x): x for x in _certain_loads(first)}.items():
            if not syntax.names_read(load.slice) & changing:
                continue
            run = pending[: _lifetime(pending, load)]
            if Counter(syntax.key(x) for s in run for x in _certain_loads(s))[text] > 1:
                saved = syntax.name(names.new(name_for(load)), syntax.type_of(load))
                result.append(ir.inherit_comments(first, [ir.assign(saved, load)])[0])
                pending[: len(run)] = [_replace(s, text, saved, s is run[0]) for s in run]
                first = pending[0]
        result.append(pending.pop(0))
    return tuple(result)


def name_for(element: ast.Subscript) -> str:
    """Name the variable that holds an element, as `a_i_0` for `a[i, 0]`."""
    words = [syntax.key(x) for x in (element.value, *syntax.indices(element))]
    is_plain = all(word.replace("_", "").isalnum() for word in words)
    return "_".join(words) if is_plain else f"{getattr(element.value, 'id', 'array')}_item"


def _certain_loads(statement: ir.Statement) -> Iterator[ast.Subscript]:
    """Yield the elements that an assignment reads whatever the values, innermost first."""
    node = statement.leaves[0]
    pending: list[ast.AST] = [node.value] if isinstance(node, ast.Assign | ast.AugAssign) else []
    for part in pending:
        if isinstance(part, ast.BinOp | ast.UnaryOp | ast.Call | ast.Tuple):
            pending += syntax.children(part)
        elif syntax.is_array_access(part) and is_real(syntax.type_of(part)):
            if not any(isinstance(x, ast.Call | ast.Subscript) for x in syntax.walk(part.slice)):
                yield part


def _lifetime(statements: list[ir.Statement], load: ast.Subscript) -> int:
    """Count the leading statements in whose values the element is still the same."""
    for count, statement in enumerate(statements, 1):
        if not isinstance(statement.leaves[0], ast.Assign | ast.AugAssign):
            return count - 1
        stores = (x for x in ir.nodes([statement]) if isinstance(x, ast.Subscript))
        if flow.assigned([statement]) & syntax.names_read(load):
            return count
        if any(isinstance(x.ctx, ast.Store) for x in stores):
            return count
    return len(statements)


def _replace(statement: ir.Statement, text: str, saved: ast.expr, is_first: bool) -> ir.Statement:
    def change(node: ast.AST) -> ast.AST | None:
        is_load = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load)
        return syntax.clone(saved) if is_load and syntax.key(node) == text else None

    (new,) = ir.rewrite((statement,), change)
    return ir.clone_uncommented((new,))[0] if is_first else new
