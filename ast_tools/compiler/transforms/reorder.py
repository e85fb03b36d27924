"""The `reorder` step."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.dependences.nest import Nest, earlier
from ast_tools.compiler.analysis.ranges.affine import Condition
from ast_tools.compiler.edits import bands, bounds, guarding
from ast_tools.compiler.edits.distribute import rearranged
from ast_tools.compiler.edits.names import find, is_called
from ast_tools.compiler.ir import decisions
from ast_tools.compiler.transforms.spelling import spelt
from ast_tools.errors import UnsupportedError


@dataclass(frozen=True)
class Reorder:
    """Nest the named loops in the given order. Loops between them keep their places.

    for i in range(m):              for j in range(n):
        for j in range(n):    ->        for i in range(m):
            b[i, j] = a[j, i]               b[i, j] = a[j, i]
    """

    loops: tuple[str, ...]

    def __str__(self) -> str:
        return spelt("reorder", *self.loops)

    def apply(self, function: ir.Function) -> ir.Function:
        for name in self.loops:
            find(function, name, self)
        if not (chains := self.chains(function)):
            raise UnsupportedError(
                f"{self} names loops that are not inside one another",
                function.span,
                remedy="Name loops of one nest, or fuse the nests first.",
            )
        if all(map(self.is_in_order, chains)):
            text = f"{self} found the loops in that order already"
            return function.record(decisions.Transformed(chains[0][0].place, text))
        # Each pass gives the loops that stood beside a chain nests of their own, for a later pass.
        while chain := next((c for c in self.chains(function) if not self.is_in_order(c)), None):
            function = self.permute(function, chain)
        return function

    def chains(self, function: ir.Function) -> list[list[ir.For]]:
        return [c for c in bands.paths(function.body, self.loops) if self.order(c)]

    def is_in_order(self, chain: list[ir.For]) -> bool:
        rest = iter(chain)
        return all(any(is_called(loop, name) for loop in rest) for name in self.loops)

    def order(self, chain: list[ir.For]) -> list[int]:
        """Which loop of the chain comes to stand at each depth. Empty if a name is missing."""
        wanted = [[at for at, x in enumerate(chain) if is_called(x, name)] for name in self.loops]
        places = [found[-1] for found in wanted if found]
        if len(set(places)) < len(self.loops):
            return []
        moved = dict(zip(sorted(places), places, strict=True))
        return [moved.get(at, at) for at in range(len(chain))]

    def permute(self, function: ir.Function, chain: list[ir.For]) -> ir.Function:
        order = self.order(chain)
        moving = [at for at, source in enumerate(order) if at != source]
        chain = chain[moving[0] : moving[-1] + 1]
        order = [source - moving[0] for source in order[moving[0] : moving[-1] + 1]]
        summary = f"{self} cannot move loop `{chain[order[0]].name}` outside `{chain[0].name}`"
        return rearranged(function, chain, summary, partial(_permuted, order, summary))[0]


def _permuted(
    order: list[int], summary: str, function: ir.Function, loops: list[ir.Loop]
) -> ir.Function:
    nest = Nest(function, loops[:1])
    levels = [nest.effects.levels[loop] for loop in loops]

    def reversal(first: Access, second: Access) -> Condition:
        return earlier(levels) & earlier([levels[at] for at in order], sign=-1)

    guards = bands.require_new_order(nest, loops, reversal, summary)
    bare = [replace(loop, comments=()) for loop in loops]
    prover = bounds.Prover(function, loops[0], loops)
    new = bounds.reordered(prover, bare, [bare[at] for at in order], loops[-1].body, summary)
    new = replace(new, comments=tuple(line for loop in loops for line in loop.comments))
    function = guarding.guarded(function, loops[:1], guards).replacing(loops[:1], [new])
    shown = ", ".join(loops[at].name for at in order)
    return function.record(
        decisions.Transformed(loops[0].place, f"reordered as {shown}", "reordered")
    )
