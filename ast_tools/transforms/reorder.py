"""The `reorder` step."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ast_tools import ir
from ast_tools.analysis import flow, scalars
from ast_tools.analysis.accesses import Access
from ast_tools.analysis.affine import Condition
from ast_tools.analysis.dependences import Nest, earlier
from ast_tools.errors import UnsupportedError
from ast_tools.transforms import bands, guarding
from ast_tools.transforms.distribute import perfected
from ast_tools.transforms.names import is_called
from ast_tools.transforms.spelling import spelt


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
        chains = [c for c in bands.chains(function, self.loops, self) if self.order(c) is not None]
        if not chains:
            raise UnsupportedError(
                f"{self} names loops that are not inside one another",
                function.span,
                remedy="Name loops of one nest, or fuse the nests first.",
            )
        for chain in chains:
            function = self.permute(function, chain)
        return function

    def order(self, chain: list[ir.For]) -> list[int] | None:
        """Which loop of the chain comes to stand at each depth."""
        wanted = [[at for at, x in enumerate(chain) if is_called(x, name)] for name in self.loops]
        places = [found[-1] for found in wanted if found]
        if len(set(places)) < len(self.loops):
            return None
        moved = dict(zip(sorted(places), places, strict=True))
        return [moved.get(at, at) for at in range(len(chain))]

    def permute(self, function: ir.Function, chain: list[ir.For]) -> ir.Function:
        order = self.order(chain) or []
        moving = [at for at, source in enumerate(order) if at != source]
        if not moving:
            return function.noting(
                chain[0], "step", f"{self} found the loops in that order already"
            )
        chain = chain[moving[0] : moving[-1] + 1]
        order = [source - moving[0] for source in order[moving[0] : moving[-1] + 1]]
        summary = f"{self} cannot move loop `{chain[order[0]].name}` outside `{chain[0].name}`"
        function, loops, _ = perfected(function, chain, summary)
        nest = Nest(function, loops[:1])
        levels = [nest.effects.levels[loop] for loop in loops]

        def upset(first: Access, second: Access) -> Condition:
            return earlier(levels) & earlier([levels[at] for at in order], sign=-1)

        scalars.require_order_free(nest, loops[0], summary, flow.live_after(function, loops[0]))
        scalars.require_order_free(nest, loops[-1], summary, set())
        guards = nest.require(upset, summary, "Skew the inner loop by the outer one first.")
        headers = bands.reordered(nest, loops, [loops[at] for at in order], summary)
        new = bands.nested([replace(x, comments=()) for x in headers], loops[-1].body)
        new = replace(new, comments=tuple(line for loop in loops for line in loop.comments))
        function = guarding.guarded(function, loops[:1], guards).replacing(loops[:1], [new])
        return function.noting(
            loops[0], "step", "reordered as " + ", ".join(x.name for x in headers)
        )
