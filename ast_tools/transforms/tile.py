"""The `tile` step."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from ast_tools import ir, syntax
from ast_tools.analysis import flow, scalars
from ast_tools.analysis.accesses import Access
from ast_tools.analysis.affine import FALSE, TRUE, Condition
from ast_tools.analysis.dependences import Nest, earlier
from ast_tools.transforms import bands, guarding
from ast_tools.transforms.distribute import perfected
from ast_tools.transforms.names import Names
from ast_tools.transforms.spelling import spelt


@dataclass(frozen=True)
class Tile:
    """Run a nest block by block, so that what a block touches stays in cache.

    for i in range(m):              for i_outer in range(0, m, 64):
        for j in range(n):    ->        for j_outer in range(0, n, 64):
            b[i, j] = a[j, i]               for i in range(i_outer, min(i_outer + 64, m)):
                                                for j in range(j_outer, min(j_outer + 64, n)):
                                                    b[i, j] = a[j, i]
    """

    sizes: tuple[tuple[str, int], ...]

    def __str__(self) -> str:
        return spelt("tile", dict(self.sizes))

    def apply(self, function: ir.Function) -> ir.Function:
        for chain in bands.chains(function, [name for name, _ in self.sizes], self):
            function = self.block(function, chain)
        return function

    def block(self, function: ir.Function, chain: list[ir.For]) -> ir.Function:
        summary = f"{self} cannot split loop `{chain[-1].name}` into tiles"
        function, loops, _ = perfected(function, chain, summary)
        sizes = {x: size for x in loops if isinstance(size := bands.chosen(x, self.sizes), int)}
        nest, guards = Nest(function, loops[:1]), ()
        if len(loops) > 1:
            guards = self.checked(nest, loops, sizes, summary)
        names = Names.at(function, loops[0])
        outers, inners = [], []
        for depth, loop in enumerate(loops):
            if loop in sizes:
                size = syntax.literal(sizes[loop])
                outer, loop = bands.strip_mined(loop, size, loops[:depth], names, summary)
                outers.append(outer)
            inners.append(replace(loop, orelse=()))
        headers = outers + inners
        if not bands.is_rectangular(loops):  # leave out the tiles and the rows that are empty
            headers = bands.reordered(nest, headers, headers, summary)
        new = replace(bands.nested(headers, loops[-1].body), orelse=loops[0].orelse)
        function = guarding.guarded(function, loops[:1], guards).replacing(loops[:1], [new])
        shape = " x ".join(f"{size} of `{loop.name}`" for loop, size in sizes.items())
        return function.noting(loops[0], "step", f"blocked into tiles of {shape}")

    def checked(
        self, nest: Nest, loops: list[ir.Loop], sizes: dict[ir.Loop, int], summary: str
    ) -> tuple[ir.Guard, ...]:
        levels = [nest.effects.levels[loop] for loop in loops]

        def upset(first: Access, second: Access) -> Condition:
            reversed_, tied = FALSE, TRUE
            for level in levels:
                if isinstance(level.loop, ir.Loop) and level.loop in sizes:
                    reversed_ |= tied & level.ahead(-1)
                    tied &= level.within(sizes[level.loop])
            return earlier(levels) & reversed_

        scalars.forbid_jumps(loops[-1], summary, (ast.Continue,))
        scalars.require_order_free(
            nest, loops[0], summary, flow.live_after(nest.function, loops[0])
        )
        scalars.require_order_free(nest, loops[-1], summary, set())
        return nest.require(upset, summary, "Skew the inner loop by the outer one first.")
