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


class Private(syntax.Mark):
    """The allocation of an array that one iteration owns, and that is only used by element."""


class Going(syntax.Mark):
    """The flag that a lane clears in place of a `break`."""


def private_arrays(body: ir.Block) -> set[str]:
    """Return the arrays that the body allocates, of which each lane needs its own."""
    return flow.assigned(s for s in ir.walk_rewritable(body) if is_private_allocation(s))


def is_private_allocation(statement: ir.Statement) -> bool:
    node = statement.node if isinstance(statement, ir.Simple) else None
    return isinstance(node, ast.Assign) and syntax.mark_of(node.value, Private) is not None


def is_going_flag(node: ast.AST) -> bool:
    return syntax.mark_of(node, Going) is not None


def ends_loop(arm: ir.Block) -> bool:
    """Whether the arm ends where a `break` stood, so that its lanes run no more of their loop."""
    node = arm[-1].leaves[0] if arm else None
    return isinstance(node, ast.Assign) and is_going_flag(node.targets[0])


class Divergence:
    """The variables that need a vector, in a body whose only jumps are taken by all lanes at once.

    A variable that is assigned under a mask can stay a scalar if all active lanes give it the same
    value, and no inactive lane reads it later. So the counter of a divergent loop is often uniform.
    """

    def __init__(self, body: ir.Block, seeds: Iterable[str], live_out: Iterable[str]) -> None:
        self.live = flow.liveness(body, live_out)
        self.variables = {*seeds, *private_arrays(body)}
        loops = (s for s in ir.walk(body) if isinstance(s, ir.For | ir.While))
        self.innermost = {statement: loop for loop in loops for statement in ir.walk(loop.body)}
        self.flags = {syntax.key(node) for node in ir.nodes(body) if is_going_flag(node)}
        waiting = [s for s in ir.walk(body) if not syntax.mark_of(s.leaves[0], VectorCode)]
        while True:
            size, uniform = len(self.variables), []
            for statement in waiting:
                if not self.varies(*statement.leaves):
                    uniform.append(statement)
                elif isinstance(statement, ir.Loop) and self.varies(
                    statement.start, statement.step
                ):
                    self.variables |= {statement.variable, *self.merged(statement)}
                else:
                    self.variables |= self.merged(statement)
                    uniform += [statement] if isinstance(statement, ir.Loop) else []
            if len(self.variables) == size:
                return
            waiting = uniform

    def varies(self, *nodes: ast.AST) -> bool:
        return not self.variables.isdisjoint(syntax.names_read(*nodes))

    def kept(self, statement: ir.Statement, block: ir.Block) -> frozenset[str]:
        """Return the variables that lanes which skip this block of the statement may read later."""
        if not isinstance(statement, ir.If):
            return self.live.after[statement]
        is_first = block is statement.body
        other = statement.orelse if is_first else statement.body
        if ends_loop(other) or is_first and is_going_flag(statement.test):
            later = flow.upward_exposed(other) if is_first else ()
            return self.live.after[self.innermost[statement]].union(self.flags, later)
        return self.live.before[other[0]] if is_first and other else self.live.after[statement]

    def merged(self, statement: ir.Statement) -> set[str]:
        """Return the variables that differ between lanes if this statement's operands do."""
        own = {name for leaf in statement.leaves for name in flow.rebound_names(leaf)}
        if isinstance(statement, ir.Loop):
            own &= self.live.after[statement]
        return own.union(*(flow.assigned(x) & self.kept(statement, x) for x in statement.blocks))


def find_variables(loop: ir.Loop) -> set[str]:
    """Return a superset of the variables that can differ between lanes, whatever the jumps."""
    return propagate(
        loop.body, {loop.variable, *flow.loop_carried(loop), *private_arrays(loop.body)}
    )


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
    leaving = [
        s for s in ir.walk(body) if isinstance(s, ir.For | ir.While) and any(flow.jumps(s.body))
    ]
    after = flow.liveness(body).after if leaving else {}
    while True:
        size = len(found)
        _spread(body, found, False)
        for loop in leaving:  # Lanes that leave a loop at different times take different values.
            tests = (s.test for s in ir.walk(loop.body) if isinstance(s, ir.If))
            if not found.isdisjoint(syntax.names_read(*tests)):
                found |= flow.assigned([loop]) & (
                    after.get(loop, frozenset()) | flow.loop_carried(loop)
                )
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
