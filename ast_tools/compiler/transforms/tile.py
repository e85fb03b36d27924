"""The `tile` step does loop tiling (cache blocking): strip-mining, and then interchange.

for i in range(m):              for i_outer in range(0, m, 64):
    for j in range(n):    ->        for j_outer in range(0, n, 64):
        b[i, j] = a[j, i]               for i in range(i_outer, min(i_outer + 64, m)):
                                            for j in range(j_outer, min(j_outer + 64, n)):
                                                b[i, j] = a[j, i]
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from functools import partial

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.dependences.nest import Nest, runs_before
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, Condition
from ast_tools.compiler.edits import bands, bounds, copies, guarding
from ast_tools.compiler.edits.distribution import edit_perfect_nest
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.transforms.formatting import format_step
from ast_tools.errors import UnsupportedError
from ast_tools.numba_api import threads


@dataclass(frozen=True)
class Tile:
    """Run a nest block by block, so that what a block touches stays in cache."""

    sizes: tuple[tuple[str, int], ...]
    even: int = 0  # If set, the first loop's tiles are equal, and a multiple of this in size.

    def __str__(self) -> str:
        return format_step("tile", dict(self.sizes), even=self.even)

    def apply(self, function: ir.Function) -> ir.Function:
        for chain in bands.find_chain_per_nest(function, list(dict(self.sizes)), self):
            function = self.tile_chain(function, chain)
        return function

    def tile_chain(self, function: ir.Function, chain: list[ir.For]) -> ir.Function:
        summary = f"{self} cannot split loop `{chain[-1].name}` into tiles"
        action = partial(self.tile_nest, summary)
        function, others = edit_perfect_nest(function, chain, summary, action)
        for other in others:  # A named loop that stood beside the chain now has its own nest.
            copied = [loop.labels for loop in chain]
            paths = bands.find_chains([other], list(dict(self.sizes)))
            if beside := next((path for path in paths if path[-1].labels not in copied), None):
                function = self.tile_chain(function, beside)
        return function

    def tile_nest(self, summary: str, function: ir.Function, loops: list[ir.Loop]) -> ir.Function:
        sizes = {
            x: size for x in loops if isinstance(size := bands.select_by_name(x, self.sizes), int)
        }
        guards = _check_tiles(Nest(function, loops[:1]), loops, sizes, summary) if loops[1:] else ()
        names = Names.at(function, loops[0])
        outers, inners, before = list[ir.Loop](), list[ir.Loop](), list[ir.Statement]()
        for depth, loop in enumerate(loops):
            if loop in sizes:
                length: ast.expr = syntax.literal(sizes[loop])
                if self.even and not outers:
                    length = syntax.name(names.new(f"{loop.name}_size"), syntax.INT64)
                    before.append(ir.assign(length, self.even_size(loops, sizes, summary)))
                outer, loop = bands.strip_mine(loop, length, loops[:depth], names, summary)
                outers.append(outer)
            inners.append(replace(loop, orelse=()))
        headers, body = outers + inners, loops[-1].body
        if bands.is_rectangular(loops):
            new = bands.build_nest(headers, body)
        else:  # Leave out the tiles and the rows that are empty.
            new = bounds.narrow_nest(bounds.Prover(function, loops[0], headers), headers, body)
        new = replace(new, orelse=loops[0].orelse)
        function = guarding.add_guards(function, loops[:1], guards).replace_statements(
            loops[:1], [*before, new]
        )
        shape = " x ".join(f"{size} of `{loop.name}`" for loop, size in sizes.items())
        return function.record(
            decisions.Transformed(loops[0].place, f"blocked into tiles of {shape}", "in tiles")
        )

    def even_size(self, loops: list[ir.Loop], sizes: dict[ir.Loop, int], summary: str) -> ast.expr:
        """Return the first loop's size, which follows its trip count and that of the next loop."""
        if not bands.is_rectangular(loops):
            cause = "Its tiles cannot be even, since a range depends on an outer index."
            raise UnsupportedError(summary, loops[0].span, cause, "Leave out `even=`.")
        first, *others = sizes
        across: syntax.Piece = 1
        if others:
            trips, size = copies.trip_count(others[0]), sizes[others[0]]
            across = syntax.expression("(n + a) // b", n=trips, a=size - 1, b=size)
        given = copies.trip_count(first), sizes[first], self.even, across, threads.capacity()
        return syntax.call(syntax.runtime("tiles.even_size"), *given, type=syntax.INT64)


def _check_tiles(
    nest: Nest, loops: list[ir.Loop], sizes: dict[ir.Loop, int], summary: str
) -> tuple[ir.Guard, ...]:
    levels = [nest.effects.levels[loop] for loop in loops]

    def reversal(first: Access, second: Access) -> Condition:
        reversed_, tied = FALSE, TRUE
        for loop, level in zip(loops, levels, strict=True):
            if loop in sizes:
                reversed_ |= tied & level.precedes(-1)
                tied &= level.within(sizes[loop])
        return runs_before(levels) & reversed_

    return bands.require_permutable(nest, loops, reversal, summary)
