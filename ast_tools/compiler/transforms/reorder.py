"""The `reorder` step does loop interchange, for any permutation of the loops of a nest.

for i in range(m):              for j in range(n):
    for j in range(n):    ->        for i in range(m):
        b[i, j] = a[j, i]               b[i, j] = a[j, i]
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.dependences.nest import Nest, runs_before
from ast_tools.compiler.analysis.ranges.affine import Condition
from ast_tools.compiler.edits import bands, bounds, guarding
from ast_tools.compiler.edits.distribution import edit_perfect_nest
from ast_tools.compiler.edits.names import find_loops, has_name
from ast_tools.compiler.ir import decisions
from ast_tools.compiler.transforms.formatting import format_step
from ast_tools.errors import UnsupportedError


@dataclass(frozen=True)
class Reorder:
    """Nest the named loops in the given order. Loops between them keep their places."""

    loops: tuple[str, ...]

    def __str__(self) -> str:
        return format_step("reorder", *self.loops)

    def apply(self, function: ir.Function) -> ir.Function:
        for name in self.loops:
            find_loops(function, name, self)  # This refuses a name that matches no loop.
        if not (chains := self.chains(function)):
            raise UnsupportedError(
                f"{self} names loops that are not inside one another",
                function.span,
                remedy="Name loops of one nest, or fuse the nests first.",
            )
        if all(map(self.is_in_order, chains)):
            text = f"{self} found the loops in that order already"
            return function.record(decisions.Transformed(chains[0][0].place, text))
        # Each round distributes the loops beside a chain into new nests, for a later round.
        while chain := next((c for c in self.chains(function) if not self.is_in_order(c)), None):
            function = self.permute(function, chain)
        return function

    def chains(self, function: ir.Function) -> list[list[ir.For]]:
        return [c for c in bands.find_chains(function.body, self.loops) if self.permutation(c)]

    def is_in_order(self, chain: list[ir.For]) -> bool:
        rest = iter(chain)
        return all(any(has_name(loop, name) for loop in rest) for name in self.loops)

    def permutation(self, chain: list[ir.For]) -> list[int]:
        """Return the chain's old depths in their new order, or [] if it lacks a named loop."""
        wanted = [[at for at, x in enumerate(chain) if has_name(x, name)] for name in self.loops]
        places = [found[-1] for found in wanted if found]
        if len(set(places)) < len(self.loops):
            return []
        moved = dict(zip(sorted(places), places, strict=True))
        return [moved.get(at, at) for at in range(len(chain))]

    def permute(self, function: ir.Function, chain: list[ir.For]) -> ir.Function:
        order = self.permutation(chain)
        moving = [at for at, source in enumerate(order) if at != source]
        chain = chain[moving[0] : moving[-1] + 1]
        order = [source - moving[0] for source in order[moving[0] : moving[-1] + 1]]
        summary = f"{self} cannot move loop `{chain[order[0]].name}` outside `{chain[0].name}`"
        return edit_perfect_nest(function, chain, summary, partial(_interchange, order, summary))[0]


def _interchange(
    order: list[int], summary: str, function: ir.Function, loops: list[ir.Loop]
) -> ir.Function:
    nest = Nest(function, loops[:1])
    levels = [nest.effects.levels[loop] for loop in loops]

    def reversal(first: Access, second: Access) -> Condition:
        return runs_before(levels) & runs_before([levels[at] for at in order], sign=-1)

    guards = bands.require_permutable(nest, loops, reversal, summary)
    bare = [replace(loop, comments=()) for loop in loops]
    prover = bounds.Prover(function, loops[0], loops)
    new = bounds.permute_nest(prover, bare, [bare[at] for at in order], loops[-1].body, summary)
    new = replace(new, comments=tuple(line for loop in loops for line in loop.comments))
    function = guarding.add_guards(function, loops[:1], guards).replace_statements(loops[:1], [new])
    shown = ", ".join(loops[at].name for at in order)
    return function.record(
        decisions.Transformed(loops[0].place, f"reordered as {shown}", "reordered")
    )
