"""Telling the compiler which indices are never negative.

Numba tests each signed index for counting from the end, and that test stops LLVM vectorising.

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

_LONGEST_UNROLLED = 9


def assumed(function: ir.Function) -> ir.Function:
    """Add assumptions to the innermost loops of the nests that steps have rewritten."""
    rewritten = [s for s in ir.walk_rewritable(function.body) if isinstance(s, ir.Guarded)]
    for loop in dict.fromkeys(x for site in rewritten for x in ir.loops(site.body)):
        if isinstance(loop, ir.Loop) and _is_hot(loop):
            if facts := _facts(function, loop):
                calls = (
                    syntax.call(syntax.runtime("scalars.assume"), fact, type=NONE) for fact in facts
                )
                body = (*(ir.Simple(ast.Expr(call)) for call in calls), *loop.body)
                function = function.replace_statements([loop], [replace(loop, body=body)])
    return function


def _is_hot(loop: ir.Loop) -> bool:
    """Is it innermost, or just outside a loop whose tests for overlap the compiler can lift?"""
    if _is_written_out(loop) and ir.loops(loop.body):
        return False  # Its tests are lifted anyway, and a fact here can cost the loop its lanes.
    inside = [x for x in ir.loops(loop.body) if not _is_written_out(x)]
    plain = all(not ir.loops(x.body) and not getattr(x, "vectorized", None) for x in inside)
    return not inside or plain and loop.role == "tile"


def _is_written_out(loop: ir.For) -> bool:
    """Will the compiler unroll it, so that the loop round it is innermost?"""
    if not isinstance(loop, ir.Loop) or loop.vectorized:
        return False
    span = (integers.evaluate(loop.stop) - integers.evaluate(loop.start)).value
    return span is not None and abs(span) <= _LONGEST_UNROLLED


def _facts(function: ir.Function, loop: ir.Loop) -> list[ast.expr]:
    changed = flow.assigned(loop.body)
    if loop.variable in changed or syntax.type_of(loop.target) != INT64 or loop.vectorized:
        return []
    prover = Prover(function, loop, [loop])
    index = next(integers.evaluate(loop.index).symbols())
    bounds = (integers.evaluate(bound, changed | {loop.variable}) for bound in loop.bounds)
    level = integers.Level(loop, index, *bounds)
    domain = every([level.domain, *(integers.evaluate_test(fact).true for fact in loop.known)])
    # Of indices that differ by a constant, the lowest speaks for all.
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


def without_repeats(block: ir.Block) -> ir.Block:
    """Unrolling copies assumptions. In each block, keep only the strongest of each kind."""

    def tidied(inner: ir.Block) -> ir.Block:
        kept: list[ir.Statement] = []
        known: list[tuple[Affine, set[str]]] = []
        for statement in inner:
            if (fact := assumption(statement)) is None:
                changed = flow.assigned([statement])
                known = [(gap, names) for gap, names in known if not names & changed]
                kept.append(ir.map_blocks(statement, tidied))
                continue
            gap = integers.evaluate(fact.left) - integers.evaluate(fact.comparators[0])
            if not any(
                (gap - old).value is not None and (gap - old).constant >= 0 for old, _ in known
            ):
                known.append((gap, syntax.names_read(fact)))
                kept.append(statement)
        return tuple(kept)

    return tidied(block)


def assumption(statement: ir.Statement) -> ast.Compare | None:
    """The fact, if the statement is one of these."""
    call = getattr(statement.node, "value", None) if isinstance(statement, ir.Simple) else None
    if isinstance(call, ast.Call) and syntax.bound_to(call.func) is not syntax.UNBOUND:
        callee = syntax.bound_to(call.func)
        if isinstance(callee, syntax.Import) and callee.name == "assume":
            return call.args[0] if isinstance(call.args[0], ast.Compare) else None
    return None
