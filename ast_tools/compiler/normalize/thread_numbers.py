"""This pass hoists `get_thread_id()` and `get_num_threads()` above a loop that is to be mapped.

for i in range(n):                              thread = numba.get_thread_id()
    mine = scratch[numba.get_thread_id()]  ->   for i in range(n):
                                                    mine = scratch[thread]

The plain loop runs on one thread, so it sees the same number. That row of `scratch` is then treated
like any other shared memory: each part gets its own scratch space, or its own partial sum.
"""

from __future__ import annotations

import ast

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax

_VARIABLES = {"get_thread_id": "thread", "get_num_threads": "thread_count"}


def _variable_for(node: ast.AST) -> str | None:
    callee = syntax.bound_to(node.func) if isinstance(node, ast.Call) else None
    return (
        _VARIABLES.get(callee.__name__)
        if callee and objects.is_exported_by(callee, "numba")
        else None
    )


def hoist_thread_queries(
    function: ir.Function, chain: list[ir.For]
) -> tuple[ir.Function, list[ir.For]]:
    """Return the new function, and the loops of `chain` as they stand in it."""
    every_call = (node for node in ir.nodes(chain[:1]) if isinstance(node, ast.Call))
    calls = {name: call for call in every_call if (name := _variable_for(call))}
    # The author of a `prange` means the number of whichever thread runs the iteration.
    if not calls or function.requests_threads(chain[:1]):
        return function, chain
    names = Names.anywhere(function)
    variables = {x: syntax.name(names.new(x), syntax.type_of(call)) for x, call in calls.items()}

    def change(node: ast.AST) -> ast.AST | None:
        return syntax.clone(variables[wanted]) if (wanted := _variable_for(node)) else None

    before = [
        ir.assign(syntax.clone(variables[x]), syntax.clone(call)) for x, call in calls.items()
    ]
    new = ir.inherit_comments(chain[0], [*before, *ir.rewrite((chain[0],), change)])
    moved = dict(zip(ir.loops(chain[:1]), ir.loops(new), strict=True))
    return function.replace_statements(chain[:1], new), [moved[loop] for loop in chain]
