"""The `vectorize` step does loop vectorization: each lane of a vector runs one iteration.

for j in range(n):              for j_first in range(0, j_split, 8):
    y[j] += a * x[j]     ->         j = lanes(j_first, 8)
                                    store(y, j, load(y, j) + a * load(x, j))
                                ...  # the remainder, under the mask `j < n`

The step only marks the loop. `lowering/vectors` checks and rewrites it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.edits import guarding, prepare
from ast_tools.compiler.edits.names import find_loops
from ast_tools.compiler.lowering.vectors.vectorizer import format_summary
from ast_tools.compiler.transforms.formatting import format_step


@dataclass(frozen=True)
class Vectorize:
    """Run several iterations at once, one in each lane of a vector."""

    loop: str
    lanes: int | None = None
    reassociate: bool = False

    def __str__(self) -> str:
        given = [self.loop, self.lanes] if self.lanes else [self.loop]
        return format_step("vectorize", *given, reassociate=self.reassociate)

    def apply(self, function: ir.Function) -> ir.Function:
        for found in find_loops(function, self.loop, self):
            summary = format_summary(found)
            prepare.require_movable(function, found, summary)
            function = guarding.add_guards(function, [found])
            function, loop = prepare.canonicalize_in(function, found, summary)
            allowed = self.reassociate or bool(loop.vectorized and loop.vectorized.reassociate)
            marked = replace(loop, vectorized=ir.Vectorized(self.lanes, allowed))
            function = function.replace_statements([loop], [marked])
        return function
