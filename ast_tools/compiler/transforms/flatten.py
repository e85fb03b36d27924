"""The `flatten` step inlines a loop's helpers, and replaces its tuples and small arrays by numbers.

for i in range(n):                      for i in range(n):
    v = step(state[i])          ->          v_0 = state[i, 0] + dt * state[i, 1]
    out[i] = v[0]                           out[i] = v_0

The iterations keep their order. `normalize/flattening` does the work.
"""

from __future__ import annotations

from dataclasses import dataclass

from ast_tools.compiler import ir
from ast_tools.compiler.edits import guarding, prepare
from ast_tools.compiler.edits.names import find_loops
from ast_tools.compiler.ir import decisions
from ast_tools.compiler.normalize.flattening import loops as flattening
from ast_tools.compiler.transforms.formatting import format_step


@dataclass(frozen=True)
class Flatten:
    """Rewrite a loop's body in terms of real numbers and array elements alone."""

    loop: str

    def __str__(self) -> str:
        return format_step("flatten", self.loop)

    def apply(self, function: ir.Function) -> ir.Function:
        for at in range(len(find_loops(function, self.loop, self))):
            found = find_loops(function, self.loop, self)[at]
            summary = format_summary(found)
            prepare.require_movable(function, found, summary)
            function = guarding.add_guards(function, [found])
            function, loop = prepare.canonicalize_in(function, found, summary)
            function, _ = flattening.install(
                function, loop, flattening.flatten_body(function, loop, summary)
            )
            text = "its helpers are inlined, and its tuples and small arrays are numbers"
            function = function.record(decisions.Transformed(loop.place, text, "flattened"))
        return function


def format_summary(loop: ir.For) -> str:
    return f"flatten cannot rewrite loop `{loop.name}`"
