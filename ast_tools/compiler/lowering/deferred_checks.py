"""This pass defers the checks for float division by zero to the end of a `prange` part.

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

_SCALAR_RUNTIME = ("threads", "scalars")  # runtime modules that neither raise nor use vectors


def defer_checks(function: ir.Function, body: ir.Block) -> ir.Block:
    """Rewrite an outlined body, if it runs a map's part and only its divisions can raise."""
    tiles = next((s for s in body if isinstance(s, ir.ForEach) and _is_tile_loop(s)), None)
    raising = [node for node in ir.nodes(body) if _may_raise(node, function)]
    if tiles is None or not raising:
        return body
    divisions = {
        node for statement in ir.walk([tiles]) for node in _deferrable_divisions(statement)
    }
    if not divisions.issuperset(raising) or _affects_control_or_index(tiles, {*raising}):
        return body
    flag = syntax.name(Names.anywhere(function).new("by_zero"), BOOL)

    def unchecked(node: Any) -> Any:
        new = syntax.map_children(node, unchecked)
        if node not in raising:
            return new
        return syntax.copy_with(new, op=syntax.copy_with(ast.Div(), error_model="numpy"))

    def record_zeros(statement: ir.Statement) -> ir.Block:
        own = (node for node in _deferrable_divisions(statement) if node in raising)
        divisors = {syntax.key(x): x for node in own if (x := divisor_of(node))}
        if not divisors:
            return (statement,)
        tests = (ir.from_template("a |= b == 0", a=flag, b=unchecked(x)) for x in divisors.values())
        return (*ir.clone(tuple(tests)), ir.map_own_leaves(statement, unchecked))

    fail = ir.from_template('raise ZeroDivisionError("division by zero")')
    start, check = ir.assign(flag, syntax.literal(False)), ir.If(flag, (fail,))
    return ir.replace_statements(
        body, [tiles], (start, *ir.transform((tiles,), record_zeros), check)
    )


def _is_tile_loop(loop: ir.ForEach) -> bool:
    return any(syntax.calls_runtime(node, "checkpoint") for node in ir.nodes(loop.body[:1]))


def _may_raise(node: ast.AST, function: ir.Function) -> bool:
    if isinstance(node, ast.Call) and isinstance(x := syntax.bound_to(node.func), syntax.Import):
        return x.module.rpartition(".")[2] not in _SCALAR_RUNTIME or x.name == "finish_part"
    if isinstance(node, ast.Call) and syntax.is_bound(node.func) and not syntax.info(node).source:
        return False  # This is a generated NumPy call, such as the one that copies an array.
    return may_raise_itself(node, function.options)


def _deferrable_divisions(statement: ir.Statement) -> Iterator[ast.AST]:
    """Yield the statement's non-complex divisions, if they always run and are safe to repeat."""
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
                if "complex" not in kinds:
                    yield node


def _affects_control_or_index(loop: ir.For, divisions: set[ast.AST]) -> bool:
    """Whether a quotient could decide an index, a jump or a trip count. An infinity must not."""
    variables: set[str] = set()
    elements: set[object] = set()  # tainted element types, and not arrays, since arrays may alias

    def is_tainted(node: ast.AST) -> bool:
        parts = list(ast.walk(node))
        loads = {_element_type(x) for x in parts if type(getattr(x, "ctx", None)) is ast.Load}
        is_direct = not divisions.isdisjoint(parts)
        return is_direct or bool(syntax.names_read(node) & variables or loads & elements)

    while True:
        # Taint spreads to the statements that use a tainted value, and to those nested in them.
        affected = [s for s in ir.walk(loop.body) if any(map(is_tainted, s.leaves))]
        stores = (x for x in ir.nodes(affected) if type(getattr(x, "ctx", None)) is ast.Store)
        assigned, stored = flow.assigned(affected), {*map(_element_type, stores)} - {None}
        if assigned <= variables and stored <= elements:
            break
        variables, elements = variables | assigned, elements | stored
    indices = [node.slice for node in ir.nodes([loop]) if isinstance(node, ast.Subscript)]
    headers = [x for s in ir.walk([loop]) if isinstance(s, ir.For) for x in s.leaves]
    has_while = any(isinstance(s, ir.While) for s in ir.walk([loop]))
    return has_while or any(flow.jumps(affected)) or any(map(is_tainted, (*indices, *headers)))


def _element_type(node: ast.AST) -> object:
    owner = syntax.type_of(node.value) if isinstance(node, ast.Subscript) else None
    return owner.element if owner and owner.kind == "array" else None
