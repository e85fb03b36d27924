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

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects.raising import is_arithmetic, may_raise_itself
from ast_tools.compiler.analysis.failures import divisor_of
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL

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
        notes = [ir.from_template("a |= b == 0", a=flag, b=quiet(x)) for x in divisors.values()]
        return (
            (*ir.clone(tuple(notes)), ir.map_own_leaves(statement, quiet))
            if notes
            else (statement,)
        )

    fail = ir.from_template('raise ZeroDivisionError("division by zero")')
    start, check = ir.assign(flag, syntax.literal(False)), ir.If(flag, (fail,))
    return ir.replace_statements(
        body, [tiles], (start, *ir.transform((tiles,), noting_zeros), check)
    )


def _checkpoints(loop: ir.Each) -> bool:
    callees = (syntax.bound_to(node) for node in ir.nodes(loop.body[:1]))
    return any(isinstance(x, syntax.Import) and x.name == "checkpoint" for x in callees)


def _may_raise(node: ast.AST, function: ir.Function) -> bool:
    if isinstance(node, ast.Call) and isinstance(x := syntax.bound_to(node.func), syntax.Import):
        return x.module.rpartition(".")[2] not in _SCALAR_RUNTIME or x.name == "finish_part"
    if isinstance(node, ast.Call) and syntax.is_bound(node.func) and not syntax.info(node).written:
        return False  # A rewrite has called NumPy, as it does for a part's copy of an array.
    return may_raise_itself(node, function.options)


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
    """Could a quotient decide an index, a jump, or how long a loop runs? An infinity must not."""
    variables: set[str] = set()
    elements: set[object] = set()  # the types that are stored, since arrays may share memory

    def is_tainted(node: ast.AST) -> bool:
        parts = list(ast.walk(node))
        loads = {_element(x) for x in parts if type(getattr(x, "ctx", None)) is ast.Load}
        is_direct = not divisions.isdisjoint(parts)
        return is_direct or bool(syntax.names_read(node) & variables or loads & elements)

    while True:
        # The statements that use such a value, and those that a test of one decides.
        affected = [s for s in ir.walk(loop.body) if any(map(is_tainted, s.leaves))]
        stores = (x for x in ir.nodes(affected) if type(getattr(x, "ctx", None)) is ast.Store)
        assigned, stored = flow.assigned(affected), {*map(_element, stores)} - {None}
        if assigned <= variables and stored <= elements:
            break
        variables, elements = variables | assigned, elements | stored
    indices = [node.slice for node in ir.nodes([loop]) if isinstance(node, ast.Subscript)]
    headers = [x for s in ir.walk([loop]) if isinstance(s, ir.For) for x in s.leaves]
    waits = any(isinstance(s, ir.While) for s in ir.walk([loop]))
    return waits or any(flow.jumps(affected)) or any(map(is_tainted, (*indices, *headers)))


def _element(node: ast.AST) -> object:
    """The type of the elements of the array that it indexes, if it indexes one."""
    owner = syntax.type_of(node.value) if isinstance(node, ast.Subscript) else None
    return owner.element if owner and owner.kind == "array" else None
