"""Renaming gives a new variable to each array that a block computes under a name already in use.

An array can be deferred only while the variables that it is computed from keep their values:

x = x + 0.1 * v             x2 = x + 0.1 * v
v = v - x / 2       ->      v2 = v - x2 / 2
return x * v                return x2 * v2
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.normalize.arrays.expressions import is_elementwise


def rename_rebound_arrays(function: ir.Function) -> ir.Function:
    if any(isinstance(node, syntax.FUNCTIONS) for node in ir.nodes(function.body)):
        return function
    names, types = Names.anywhere(function), dict(function.types or {})
    live, seen = flow.liveness(function.body).after, {*function.parameters}

    def visit(block: ir.Block) -> ir.Block:
        new = list(block)
        for at, old in enumerate(block):
            target = _array_target(old)
            if target and target.id in seen and target.id not in function.declared:
                if (end := _find_end(block, at, target.id, live)) is not None:
                    own = syntax.name(names.new(target.id), syntax.type_of(target))
                    types[own.id] = frozenset(filter(None, [syntax.type_of(target)]))
                    new[at:end] = _rename(tuple(new[at:end]), target.id, own)
            if new[at] is old and old not in function.original_nests:
                new[at] = ir.map_blocks(old, visit)
            seen.update(flow.assigned([old]))
        return tuple(new)

    body = visit(function.body)
    return function if body == function.body else replace(function, body=body, types=types)


def _array_target(statement: ir.Statement) -> ast.Name | None:
    """Return the variable to which the statement assigns an element-wise expression, if any."""
    target = _plain_target(statement)
    return target if target and is_elementwise(statement.leaves[0].value) else None  # type: ignore[attr-defined]


def _plain_target(statement: ir.Statement) -> ast.Name | None:
    node = statement.node if isinstance(statement, ir.Simple) else None
    if isinstance(node, ast.Assign) and len(node.targets) == 1:
        if isinstance(node.targets[0], ast.Name) and len([*syntax.assigned_names(node)]) == 1:
            return node.targets[0]
    return None


def _find_end(
    block: ir.Block, at: int, name: str, live: dict[ir.Statement, frozenset[str]]
) -> int | None:
    """Return the end of the statements that can read this value, if all are simple ones here."""
    for end, later in enumerate(block[at + 1 :], at + 2):
        if name in flow.assigned([later]):
            return end if _plain_target(later) and not later.blocks else None
        if not isinstance(later, ir.Simple) and name in flow.read([later]):
            return None  # A loop that reads the array needs it in memory anyway.
        if any(not isinstance(jump, ast.Return) for jump in flow.jumps([later])):
            return None
        if name not in live[later]:
            return end
    return None


def _rename(block: ir.Block, name: str, own: ast.Name) -> ir.Block:
    """Rename the target of the first statement, and the reads of it in the others."""

    def change(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.Assign) and any(syntax.key(x) == name for x in node.targets):
            return syntax.copy_with(node, value=syntax.substitute(node.value, {name: own}))
        return syntax.substitute(node, {name: own})

    first = ir.map_own_leaves(
        block[0], lambda x: syntax.copy_with(x, targets=[syntax.as_store(own)])
    )
    others = (ir.map_own_leaves(s, change) if name in flow.read([s]) else s for s in block[1:])
    return (first, *others)
