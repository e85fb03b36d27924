"""Loop unswitching moves the guards of a flattened body out of its loop.

for i in range(n):                      if points.shape[1] != 2:
    if points.shape[1] != 2:                for i in range(n):
        ...  # as written       ->              ...  # as written
    else:                               else:
        ...  # flat                         for i in range(n):
                                                ...  # flat
"""

from __future__ import annotations

import ast
from dataclasses import dataclass

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.edits import guarding
from ast_tools.compiler.ir import decisions, syntax


@dataclass(frozen=True, eq=False)
class _Unswitched(ir.Versions, ir.FailedGuard):
    """The guards of later lowerings pass through this, and its body is compiled on demand."""


def unswitch_flattened(function: ir.Function) -> ir.Function:
    for site in [s for s in ir.walk_rewritable(function.body) if isinstance(s, ir.Flattened)][::-1]:
        if not site.guards or not (loops := _find_region(function, site)):
            continue
        outer = loops[-1]
        flat = ir.replace_statements((outer,), [site], site.body)
        written = ir.clone_uncommented(guarding.copy_untransformed((outer,)))
        fails = syntax.bool_op(ast.Or(), [guard.fails for guard in site.guards])
        function = function.replace_statements(
            [outer], [_Unswitched(fails, written, flat, line=outer.line)]
        )
        texts = guarding.describe_guards(site.guards)
        function = function.record(*(decisions.Guarded(loops[0].place, text) for text in texts))
    return function


def _find_region(function: ir.Function, site: ir.Flattened) -> list[ir.Loop]:
    """Return the loops that the guards can leave, innermost first.

    A fallback is a call, which would be slow for each run of a short inner loop. But it has no
    schedule, so it takes in no other loop that has one.
    """
    needs, found = syntax.names_read(*site.leaves), list[ir.Loop]()
    for loop in reversed(function.ancestors(site)):
        if not isinstance(loop, ir.Loop) or loop.mapped or needs & flow.assigned([loop]):
            break
        others = (x for x in ir.loops([loop]) if found and x not in ir.loops(found[:1]))
        if any(
            x.unrolled or getattr(x, "vectorized", None) or getattr(x, "mapped", None)
            for x in others
        ):
            break
        if found and (loop.staged or any(flow.jumps([loop]))):
            break
        found.append(loop)
    return found
