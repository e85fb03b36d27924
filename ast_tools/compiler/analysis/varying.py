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


def find_variables(loop: ir.Loop) -> set[str]:
    """Return the variables that can differ between the loop's lanes."""
    return propagate(loop.body, {loop.variable, *flow.loop_carried(loop)})


def _has_varying_load(node: ast.AST, varying: set[str]) -> bool:
    loads = (part for part in syntax.walk(node) if isinstance(part, ast.Subscript))
    return any(syntax.names_read(load) & varying for load in loads)


def is_almost_consecutive(index: ast.expr, body: ir.Block, varying: set[str]) -> bool:
    """Return whether lanes have consecutive indices except at an edge, as in `(i + 1) % n`."""
    used = syntax.names_read(index) & varying
    if not used or _has_varying_load(index, varying):
        return False
    parts: list[ast.AST] = [index]
    for statement in reversed(list(ir.walk(body))) if used & flow.assigned(body) else ():
        if flow.assigned([statement]) & used:
            parts += statement.leaves
            used |= syntax.names_read(*statement.leaves) & varying
    nodes = [node for part in parts for node in syntax.walk(part)]
    nodes = [node for node in nodes if syntax.names_read(node) & varying]
    operators = {type(node.op) for node in nodes if isinstance(node, ast.BinOp)}
    is_clamped = any(isinstance(n, ast.Compare) or syntax.is_call_to(n, min, max) for n in nodes)
    if not (is_clamped or ast.Mod in operators) or operators - {ast.Add, ast.Sub, ast.Mod}:
        return False
    loading = [s for s in ir.walk(body) if any(_has_varying_load(x, varying) for x in s.leaves)]
    return not syntax.names_read(index) & varying & propagate(body, flow.assigned(loading))


def propagate(body: ir.Block, seeds: Iterable[str]) -> set[str]:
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
