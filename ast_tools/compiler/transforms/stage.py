"""The `stage` step does scalar replacement (promotion to registers), or else array packing.

for j in range(n):                  for j in range(n):
    for k in range(8):       ->         c_j = c[j]
        c[j] += a[k, j]                 for k in range(8):
                                            c_j += a[k, j]
                                        c[j] = c_j

The step only marks the loop. `lowering/buffers` rewrites it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.edits import guarding, prepare
from ast_tools.compiler.edits.names import find_loops
from ast_tools.compiler.lowering.buffers.storage import format_summary
from ast_tools.compiler.transforms.formatting import format_step
from ast_tools.errors import UnsupportedError


@dataclass(frozen=True)
class Stage:
    """Keep what one iteration of loop `at` touches of `array` in variables, or in a buffer."""

    array: str
    at: str

    def __str__(self) -> str:
        return format_step("stage", self.array, at=self.at)

    def apply(self, function: ir.Function) -> ir.Function:
        named = find_loops(function, self.at, self)
        using = [loop for loop in named if self.is_used_in(function, loop)]
        if not using:
            raise UnsupportedError(
                f"{self} found no use of `{self.array}` in loop `{self.at}`",
                named[0].span,
                remedy="Name the array as the loop's body spells it.",
            )
        for found in using:
            function = guarding.add_guards(function, [found])
            loop = prepare.require_counted(found, format_summary(self.array, found))
            marked = replace(loop, staged=tuple(dict.fromkeys((*loop.staged, self.array))))
            function = function.replace_statements([loop], [marked])
        return function

    def is_used_in(self, function: ir.Function, loop: ir.For) -> bool:
        """Whether the loop assigns the array or uses its elements, and not only its shape."""
        accesses = effects_of(function, loop.body).accesses
        assigned = self.array in flow.assigned(loop.body)
        return assigned or any(access.base.name == self.array for access in accesses)
