"""Raising for a float division by zero at the end of a part, and not at once.

A test and a jump before each division keep LLVM from vectorizing the loop. What a threaded loop has
written when it raises is unspecified, so the part may carry on with an infinity and raise later.

for j in range(n):                  by_zero = False
    total += 1.0 / r2[j]     ->     for j in range(n):
                                        by_zero |= r2[j] == 0
                                        total += 1.0 / r2[j]  # under NumPy's error model
                                    if by_zero:
                                        raise ZeroDivisionError("division by zero")
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from ast_tools import ir
from ast_tools.analysis import flow
from ast_tools.analysis.effects.raising import is_arithmetic, raises_itself
from ast_tools.analysis.failures import divisor_of
from ast_tools.ir import syntax
from ast_tools.ir.types import BOOL
from ast_tools.rewrite.names import Names

_SCALAR_RUNTIME = ("threads", "scalars")  # the modules whose functions neither raise nor use lanes


def defer_checks(function: ir.Function, body: ir.Block) -> ir.Block:
    """A definition's body. It is unchanged unless that is a part which may raise no other way."""
    tiles = next((s for s in body if isinstance(s, ir.Each) and _checkpoints(s)), None)
    raising = [node for node in ir.nodes(body) if _may_raise(node, function)]
    if tiles is None or not raising:
        return body
    divisions = {node for statement in ir.walk([tiles]) for node in _deferrable(statement)}
    if not divisions.issuperset(raising) or _steers_memory(tiles, {*raising}):
        return body
    flag = syntax.name(Names.anywhere(function).new("by_zero"), BOOL)

    def quiet(node: Any) -> Any:
        new = syntax.map_children(node, quiet)
        if node not in raising:
            return new
        return syntax.noted(new, op=syntax.noted(ast.Div(), error_model="numpy"))

    def noting_zeros(statement: ir.Statement) -> ir.Block:
        own = (node for node in _deferrable(statement) if node in raising)
        divisors = {syntax.key(x): x for node in own if (x := divisor_of(node))}
        notes = [ir.code("a |= b == 0", a=flag, b=quiet(x)) for x in divisors.values()]
        return (
            (*ir.clone(tuple(notes)), ir.with_leaves(statement, quiet)) if notes else (statement,)
        )

    fail = ir.code('raise ZeroDivisionError("division by zero")')
    start, check = ir.assign(flag, syntax.literal(False)), ir.If(flag, (fail,))
    return ir.replaced(body, [tiles], (start, *ir.transform((tiles,), noting_zeros), check))


def _checkpoints(loop: ir.Each) -> bool:
    callees = (syntax.bound_to(node) for node in ir.nodes(loop.body[:1]))
    return any(isinstance(x, syntax.Import) and x.name == "checkpoint" for x in callees)


def _may_raise(node: ast.AST, function: ir.Function) -> bool:
    if isinstance(node, ast.Call) and isinstance(x := syntax.bound_to(node.func), syntax.Import):
        return x.module.rpartition(".")[2] not in _SCALAR_RUNTIME
    if isinstance(node, ast.Call) and syntax.is_bound(node.func) and not syntax.info(node).written:
        return False  # A rewrite has called NumPy, as it does for a part's copy of an array.
    return raises_itself(node, function.options)


def _deferrable(statement: ir.Statement) -> Iterator[ast.AST]:
    """Its real divisions, if it always evaluates all of itself and may do so twice."""
    if not isinstance(statement, ir.Simple | ir.If):
        return
    nodes = list(ast.walk(statement.leaves[0]))
    skips = any(isinstance(node, ast.IfExp | ast.BoolOp | ast.NamedExpr) for node in nodes)
    chains = any(len(getattr(node, "ops", ())) > 1 for node in nodes)
    calls = (syntax.bound_to(node.func) for node in nodes if isinstance(node, ast.Call))
    if not skips and not chains and all(map(is_arithmetic, calls)):
        for node in nodes:
            if divisor_of(node) is not None and isinstance(node.op, ast.Div):  # type: ignore[attr-defined]
                kinds = {getattr(syntax.type_of(x), "kind", "") for x in ast.iter_child_nodes(node)}
                yield from [] if "complex" in kinds else [node]


def _steers_memory(loop: ir.For, divisions: set[ast.AST]) -> bool:
    """Could a quotient decide an index, or how long a loop runs? An infinity must not."""
    tainted: set[str] = set()

    def is_tainted(node: ast.AST) -> bool:
        return bool(syntax.variables(node) & tainted) or not divisions.isdisjoint(ast.walk(node))

    def affected() -> Iterator[ir.Statement]:
        """The statements that use such a value, or that a test of one decides."""
        for statement in ir.walk(loop.body):
            if any(map(is_tainted, statement.leaves)):
                yield from ir.walk([statement])

    while more := {name for statement in affected() for name in _targets(statement)} - tainted:
        tainted |= more
    indices = [node.slice for node in ir.nodes([loop]) if isinstance(node, ast.Subscript)]
    headers = [x for s in ir.walk([loop]) if isinstance(s, ir.For) for x in s.leaves]
    waits = any(isinstance(s, ir.While) for s in ir.walk([loop]))
    return waits or any(map(is_tainted, (*indices, *headers)))


def _targets(statement: ir.Statement) -> set[str]:
    """The variables that it assigns, and the arrays that it stores into."""
    stores = (x for x in ir.nodes([statement]) if isinstance(getattr(x, "ctx", None), ast.Store))
    arrays = (store.value for store in stores if isinstance(store, ast.Subscript))
    return flow.assigned([statement]) | syntax.variables(*arrays)
