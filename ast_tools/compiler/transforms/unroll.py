"""The `unroll_by` step does loop unrolling or, with `jam`, unroll-and-jam.

for i in range(10):             for i in range(0, 8, 4):
    total += x[i]        ->         total += x[i]
                                    ...
                                    total += x[i + 3]
                                for i in range(8, 10):
                                    total += x[i]

The step only marks the loop. `lowering/unrolling` rewrites it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.edits import copies, prepare
from ast_tools.compiler.edits.names import find_loops
from ast_tools.compiler.transforms.formatting import format_step
from ast_tools.errors import UnsupportedError


@dataclass(frozen=True)
class UnrollBy:
    """Run a loop in batches of `factor` iterations, and then its remainder."""

    factor: int
    loop: str | None = None
    jam: bool = False
    reassociate: bool = False

    def __str__(self) -> str:
        given = [self.factor, self.loop] if self.loop else [self.factor]
        return format_step("unroll_by", *given, jam=self.jam, reassociate=self.reassociate)

    def apply(self, function: ir.Function) -> ir.Function:
        for loop in self.targets(function):
            earlier = loop.unrolled or ir.Unrolled(1)
            mark = ir.Unrolled(
                earlier.factor * self.factor,
                earlier.jam or self.jam,
                earlier.reassociate or self.reassociate,
            )
            summary = f"{self} cannot unroll loop `{loop.name}`"
            if function.types is not None and (self.jam or self.reassociate):
                prepare.require_counted(loop, summary)
            # A loop around a map can be copied, but the loops that count the map's tiles cannot.
            if not ir.maps(loop.body):
                prepare.require_movable(function, loop, summary)
            copies.check_size(loop, mark.factor, summary)
            function = function.replace_statements([loop], [replace(loop, unrolled=mark)])
        return function

    def targets(self, function: ir.Function) -> list[ir.For]:
        if self.loop:
            return find_loops(function, self.loop, self)
        every = [loop for loop in ir.loops(function.body) if loop.labels]
        found = [loop for loop in every if not ir.loops(loop.body)]
        if self.jam:
            found = [
                loop for loop in every if {*ir.loops(loop.body)} <= {*found} and loop not in found
            ] or found
        if not found:
            raise UnsupportedError(
                f"{self} found no `for` loop in `{function.node.name}`",
                function.span,
                "Loops inside `try`, `with` and inner functions are out of its reach.",
                "Decorate the function that holds the loop, and write it as `for`, not `while`.",
            )
        if self.jam or self.reassociate:
            return [loop for loop in found if isinstance(loop, ir.Loop)] or found
        return found
