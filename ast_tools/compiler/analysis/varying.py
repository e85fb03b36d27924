"""Divergence analysis finds the variables that can differ between the lanes of a vector loop."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.ir import syntax


@dataclass(frozen=True)
class VectorCode(syntax.Mark):
    """A statement in a scalar body that is vector code already, and that this analysis skips."""

    gives_vector: bool  # False if it assigns a scalar
    NODE = ast.stmt


def variables(loop: ir.Loop) -> set[str]:
    return within(loop.body, {loop.variable, *flow.loop_carried(loop)})


def _computed_variables(body: ir.Block, differing: set[str]) -> set[str]:
    """Return the `differing` variables that do not depend on a load at a varying index."""
    loading = [
        statement
        for statement in ir.walk(body)
        if any(_has_varying_load(leaf, differing) for leaf in statement.leaves)
    ]
    return differing - within(body, flow.assigned(loading))


def _has_varying_load(node: ast.AST, differing: set[str]) -> bool:
    loads = (part for part in ast.walk(node) if isinstance(part, ast.Subscript))
    return any(syntax.names_read(load) & differing for load in loads)


def follows_index(index: ast.expr, body: ir.Block, differing: set[str]) -> bool:
    """Return whether this is the loop's index wrapped or clamped: consecutive, but at an edge."""
    used = syntax.names_read(index) & differing
    if (
        not used
        or used - _computed_variables(body, differing)
        or _has_varying_load(index, differing)
    ):
        return False
    parts: list[ast.AST] = [index]
    for statement in reversed(list(ir.walk(body))):
        if flow.assigned([statement]) & used:
            parts += statement.leaves
            used |= syntax.names_read(*statement.leaves) & differing
    nodes = [node for part in parts for node in ast.walk(part)]
    nodes = [node for node in nodes if syntax.names_read(node) & differing]
    operators = {type(node.op) for node in nodes if isinstance(node, ast.BinOp)}
    bent = any(isinstance(n, ast.Compare) or syntax.calls(n, min, max) for n in nodes)
    return (bent or ast.Mod in operators) and operators <= {ast.Add, ast.Sub, ast.Mod}


def within(body: ir.Block, seeds: Iterable[str]) -> set[str]:
    """Return the seeds, and each variable that depends on them through data or control."""
    found = set(seeds)
    while True:
        size = len(found)
        _spread(body, found, False)
        if len(found) == size:
            return found


def _spread(block: ir.Block, found: set[str], masked: bool) -> None:
    for statement in block:
        if isinstance(statement, ir.Simple) and syntax.mark_of(statement.node, VectorCode):
            continue
        differs = bool(syntax.names_read(*statement.leaves) & found)
        # A loop with the same bounds in every lane has the same index in each, under a mask too.
        if differs or masked and not isinstance(statement, ir.Loop):
            found.update(name for leaf in statement.leaves for name in flow.rebound_names(leaf))
        for inner in statement.blocks:
            _spread(inner, found, masked or differs)
