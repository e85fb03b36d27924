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
        loop = next(reversed(function.ancestors(site)), None)
        if not isinstance(loop, ir.Loop) or loop.mapped or not site.guards:
            continue
        if syntax.names_read(*site.leaves) & flow.assigned([loop]):
            continue
        (flat,) = ir.replace_statements((loop,), [site], site.body)
        written = ir.clone_uncommented(guarding.copy_untransformed((loop,)))
        fails = syntax.bool_op(ast.Or(), [guard.fails for guard in site.guards])
        function = function.replace_statements(
            [loop], [_Unswitched(fails, written, (flat,), line=loop.line)]
        )
        texts = guarding.describe_guards(site.guards)
        function = function.record(*(decisions.Guarded(loop.place, text) for text in texts))
    return function
