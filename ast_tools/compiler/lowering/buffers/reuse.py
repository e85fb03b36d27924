"""This pass allocates once the memory of an array that each iteration of a loop makes anew.

                                        flux_memory = np.empty(0, np.float64)
for t in range(steps):                  for t in range(steps):
    flux = local_zeros(n, np.float64) ->    if flux_memory.shape != (n,):
    for i in range(n): ...                      flux_memory = np.empty(n, np.float64)
                                            flux = flux_memory
                                            clear(flux)
                                            for i in range(n): ...

The first iteration allocates, so a bad length raises where it did, and not in a loop that is empty.
The allocator recycles blocks too, but only as many as fit in its pool.
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.edits import allocations
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL, NONE


def hoist_allocations(function: ir.Function) -> ir.Function:
    """Hoist each array that lasts for one iteration out of the loop, if that holds other loops."""
    names = Names.anywhere(function)
    for statement in [s for s in ir.walk_rewritable(function.body) if _is_local_allocation(s)]:
        found = allocations.match_allocation(statement)
        if found is None or not (loop := _find_loop(function, found)):
            continue
        memory = syntax.name(names.new(f"{found.name}_memory"), found.type)
        differs = syntax.expression("a.shape != b", a=memory, b=syntax.tuple_of(*found.shape))
        differs = syntax.copy_with(differs, type=BOOL)
        reserve = replace(found.reserve(name=memory.id), comments=())
        uses = [*ir.clone((ir.If(differs, (reserve,)),)), ir.assign(found.array, memory)]
        if found.contents is not None:
            clear = syntax.call(syntax.runtime("scalars.clear"), found.array, type=NONE)
            uses.append(ir.Simple(ast.Expr(clear)))
        body = ir.replace_statements(loop.body, [statement], ir.inherit_comments(statement, uses))
        empty = replace(found, shape=tuple(syntax.literal(0) for _ in found.shape))
        before = replace(empty.reserve(name=memory.id), comments=())
        function = function.replace_statements([loop], [before, replace(loop, body=body)])
    return function


def _is_local_allocation(statement: ir.Statement) -> bool:
    value = getattr(getattr(statement, "node", None), "value", None)
    return value is not None and syntax.calls_runtime(value, "local_empty", "local_zeros")


def _find_loop(function: ir.Function, found: allocations.Allocation) -> ir.For | ir.While | None:
    """Return the loop to hoist from: an outermost one, in which no test governs the statement."""
    around = [s for s in function.ancestors(found.statement) if not isinstance(s, ir.Guarded)]
    outer, loop = around[:-1], around[-1] if around else None
    if not isinstance(loop, ir.For | ir.While) or not ir.loops(loop.body):
        return None
    if any(isinstance(s, ir.For | ir.While | ir.Section) for s in outer):
        return None
    if getattr(loop, "mapped", None) or getattr(loop, "vectorized", None):
        return None
    changed = flow.assigned([loop])
    is_fixed = all(flow.is_invariant(length, changed) for length in found.shape)
    is_small = all(integers.evaluate(length).value is not None for length in found.shape)
    return loop if is_fixed and not is_small and not getattr(loop, "unrolled", None) else None
