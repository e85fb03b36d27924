"""Asking for the thread's number once, before a loop that is to be mapped.

for i in range(n):                              thread = numba.get_thread_id()
    mine = scratch[numba.get_thread_id()]  ->   for i in range(n):
                                                    mine = scratch[thread]

The plain loop runs on one thread, so this is the number that it sees. Its row is then shared like
any other memory: each part gets scratch space, or a partial sum, of its own.
"""

from __future__ import annotations

import ast

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax

_VARIABLES = {"get_thread_id": "thread", "get_num_threads": "thread_count"}


def _asked(node: ast.AST) -> str | None:
    callee = syntax.bound_to(node.func) if isinstance(node, ast.Call) else None
    return (
        _VARIABLES.get(callee.__name__) if callee and objects.is_member(callee, "numba") else None
    )


def hoisted(function: ir.Function, chain: list[ir.For]) -> tuple[ir.Function, list[ir.For]]:
    """The function, and the chain of loops as it stands there."""
    asking = (node for node in ir.nodes(chain[:1]) if isinstance(node, ast.Call))
    calls = {name: call for call in asking if (name := _asked(call))}
    # The author of a `prange` means the number of whichever thread runs the iteration.
    asked = any(isinstance(loop, ir.Loop) and loop.prange for loop in ir.loops(chain[:1]))
    if not calls or asked and function.options.honours_prange:
        return function, chain
    names = Names.anywhere(function)
    variables = {x: syntax.name(names.new(x), syntax.type_of(call)) for x, call in calls.items()}

    def change(node: ast.AST) -> ast.AST | None:
        return syntax.clone(variables[wanted]) if (wanted := _asked(node)) else None

    before = [
        ir.assign(syntax.clone(variables[x]), syntax.clone(call)) for x, call in calls.items()
    ]
    new = ir.in_place_of(chain[0], [*before, *ir.rewrite((chain[0],), change)])
    moved = dict(zip(ir.loops(chain[:1]), ir.loops(new), strict=True))
    return function.replacing(chain[:1], new), [moved[loop] for loop in chain]
