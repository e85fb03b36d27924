"""This pass tells LLVM which indices are never negative, by inserting calls of `assume`.

Numba checks each signed index for wraparound, and that check stops LLVM from vectorizing.

for j in range(j_outer, j_stop):        for j in range(j_outer, j_stop):
    b[j] = a[j - 1]              ->         assume(j >= 1)
                                            b[j] = a[j - 1]
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine, at_most, every
from ast_tools.compiler.edits.bounds import Prover
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import INT64, NONE

_MAX_UNROLLED_TRIPS = 9


def insert_assumptions(function: ir.Function) -> ir.Function:
    """Add assumptions to the innermost loops of the nests that steps have rewritten."""
    rewritten = [s for s in ir.walk_rewritable(function.body) if isinstance(s, ir.Guarded)]
    for loop in dict.fromkeys(x for guarded in rewritten for x in ir.loops(guarded.body)):
        if isinstance(loop, ir.Loop) and _is_hot(loop):
            if facts := _prove_facts(function, loop):
                calls = (syntax.call(syntax.runtime("scalars.assume"), x, type=NONE) for x in facts)
                body = (*(ir.Simple(ast.Expr(call)) for call in calls), *loop.body)
                function = function.replace_statements([loop], [replace(loop, body=body)])
    return function


def _is_hot(loop: ir.Loop) -> bool:
    """Whether the loop is innermost, or is a tile's loop that LLVM can hoist alias checks into."""
    if _llvm_unrolls(loop) and ir.loops(loop.body):
        return False  # LLVM hoists its tests anyway, and an `assume` could stop vectorization.
    inside = [x for x in ir.loops(loop.body) if not _llvm_unrolls(x)]
    plain = all(not ir.loops(x.body) and not getattr(x, "vectorized", None) for x in inside)
    return not inside or plain and loop.role == "tile"


def _llvm_unrolls(loop: ir.For) -> bool:
    """Whether LLVM will unroll the loop fully, which makes the loop around it innermost."""
    if not isinstance(loop, ir.Loop) or loop.vectorized:
        return False
    span = (integers.evaluate(loop.stop) - integers.evaluate(loop.start)).value
    return span is not None and abs(span) <= _MAX_UNROLLED_TRIPS


def _prove_facts(function: ir.Function, loop: ir.Loop) -> list[ast.expr]:
    """Return a test such as `j >= 1` for each varying index that is provably not negative."""
    changed = flow.assigned(loop.body)
    if loop.variable in changed or syntax.type_of(loop.target) != INT64 or loop.vectorized:
        return []
    prover = Prover(function, loop, [loop])
    index = next(integers.evaluate(loop.index).symbols())
    bounds = (integers.evaluate(bound, changed | {loop.variable}) for bound in loop.bounds)
    level = integers.Level(loop, index, *bounds)
    domain = every([level.domain, *(integers.evaluate_test(fact).true for fact in loop.facts)])
    # Among indices that differ by a constant, a fact about the lowest covers the others.
    lowest: dict[Affine, Affine] = {}
    for node in ir.nodes(loop.body):
        owner = syntax.type_of(node.value) if isinstance(node, ast.Subscript) else None
        for part in syntax.indices(node) if owner and owner.kind == "array" else ():  # type: ignore[arg-type]
            value = integers.evaluate(part, changed) if syntax.type_of(part) == INT64 else Affine()
            shape = value - value.constant
            if not value.depends_on(index) or value.is_opaque or _has_division(value):
                continue
            if shape not in lowest or value.constant < lowest[shape].constant:
                if prover.implies(domain, at_most(0, value)):
                    lowest[shape] = value
    obvious = syntax.integer_of(loop.start) is not None and loop.stride == 1
    wanted = [value for shape, value in lowest.items() if not (obvious and shape == level.index)]
    return [syntax.expression("a >= b", a=(v - v.constant).node(), b=-v.constant) for v in wanted]


def _has_division(value: Affine) -> bool:
    return any(not isinstance(atom, integers.Symbol) for atom, _ in value.terms)


def remove_redundant_assumptions(block: ir.Block) -> ir.Block:
    """Remove each assumption that an earlier one in its block implies, as after unrolling."""
    kept: list[ir.Statement] = []
    known: list[tuple[Affine, set[str]]] = []  # values that are not negative, with their variables
    for statement in block:
        if (fact := _assumed_fact(statement)) is None:
            changed = flow.assigned([statement])
            known = [(gap, names) for gap, names in known if not names & changed]
            kept.append(ir.map_blocks(statement, remove_redundant_assumptions))
            continue
        gap = integers.evaluate(fact.left) - integers.evaluate(fact.comparators[0])
        margins = ((gap - old).value for old, _ in known)
        if not any(margin is not None and margin >= 0 for margin in margins):
            known.append((gap, syntax.names_read(fact)))
            kept.append(statement)
    return tuple(kept)


def _assumed_fact(statement: ir.Statement) -> ast.Compare | None:
    call = getattr(statement.node, "value", None) if isinstance(statement, ir.Simple) else None
    if isinstance(call, ast.Call) and syntax.calls_runtime(call, "assume"):
        return call.args[0] if isinstance(call.args[0], ast.Compare) else None
    return None
