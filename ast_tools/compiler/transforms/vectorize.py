"""The `vectorize` step does loop vectorization: each lane of a vector runs one iteration.

for j in range(n):              for j_first in range(0, j_split, 8):
    y[j] += a * x[j]     ->         j = lanes(j_first, 8)
                                    store(y, j, load(y, j) + a * load(x, j))
                                ...  # the remainder, under the mask `j < n`

The step flattens the body if it must, and marks the loop. `lowering/vectors` does the rest.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.edits import copies, guarding, prepare
from ast_tools.compiler.edits.names import find_loops
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.lowering.finish import expand_marks
from ast_tools.compiler.lowering.vectors import vectorizer
from ast_tools.compiler.normalize.flattening import loops as flattening
from ast_tools.compiler.transforms.formatting import format_step
from ast_tools.errors import TransformError, UnsupportedError


@dataclass(frozen=True)
class Vectorize:
    """Run several iterations at once, one in each lane of a vector."""

    loop: str
    lanes: int | None = None
    reassociate: bool = False
    min_trips: int = 0

    def __str__(self) -> str:
        given = [self.loop, self.lanes] if self.lanes else [self.loop]
        return format_step(
            "vectorize", *given, reassociate=self.reassociate, min_trips=self.min_trips
        )

    def apply(self, function: ir.Function) -> ir.Function:
        for at in range(len(find_loops(function, self.loop, self))):
            found = find_loops(function, self.loop, self)[at]
            summary = vectorizer.format_summary(found)
            prepare.require_movable(function, found, summary)
            function = guarding.add_guards(function, [found])
            function, loop = prepare.canonicalize_in(function, found, summary)
            allowed = self.reassociate or bool(loop.vectorized and loop.vectorized.reassociate)
            function = self.mark(function, loop, ir.Vectorized(self.lanes, allowed), summary)
        return function

    def mark(
        self, function: ir.Function, loop: ir.Loop, mark: ir.Vectorized, summary: str
    ) -> ir.Function:
        """Mark the loop, after flattening a body that has more than numbers and elements in it."""
        marked = replace(loop, vectorized=mark)
        plain = function.replace_statements([loop], [marked])
        if not (self.min_trips or flattening.needs_flattening(function, loop)):
            return plain
        try:
            flat = flattening.flatten_for_lanes(function, loop, summary)
        except UnsupportedError as refusal:
            try:  # What flattening does not know may be the same in every lane.
                expand_marks(plain)
            except TransformError:
                raise refusal from None
            return plain
        function, loop = flattening.install(function, loop, flat, self.trip_guards(loop))
        mark = replace(mark, min_trips=max(self.min_trips, 1))
        return function.replace_statements([loop], [replace(loop, vectorized=mark)])

    def trip_guards(self, loop: ir.Loop) -> list[ir.Guard]:
        if self.min_trips < 2:
            return []
        span = syntax.subtract(loop.stop, loop.start)
        trips = span if loop.stride == 1 else copies.trip_count(loop)
        is_few = syntax.expression("n < least", n=trips, least=self.min_trips)
        return [ir.Guard(is_few, "it has too few iterations for vectors", silent=True)]
