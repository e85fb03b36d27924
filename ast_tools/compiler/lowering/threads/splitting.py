"""Strip-mining cuts a mapped loop into an outer loop over tiles and an inner loop within a tile.

for i in range(n):    ->    for i_outer in range(8):  # with Blocks(8)
    ...                         for i in range(i_outer * n // 8, (i_outer + 1) * n // 8):
                                    ...

Each `split_` function returns the two loops, outer first, for the caller to nest.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ast_tools.compiler import ir
from ast_tools.compiler.edits import bands, copies
from ast_tools.compiler.edits.names import Names, split_labels
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression
from ast_tools.compiler.ir.types import INT64, RANGE


@dataclass(frozen=True)
class Prelude:
    """The statements that run before a map, and the supply of new names."""

    names: Names
    statements: list[ir.Statement] = field(default_factory=list)

    def hoist(self, wanted: str, value: ast.expr) -> ast.expr:
        """Compute an integer into a new variable, unless it is a variable or constant already."""
        if isinstance(value, ast.Name) or syntax.integer_of(value) is not None:
            return value
        variable = self.names.new(wanted)
        self.statements.append(ir.assign(variable, value))
        return syntax.name(variable, INT64)


def split_into_tiles(
    loop: ir.Loop, size: ast.expr, around: Sequence[ir.Loop], prelude: Prelude, summary: str
) -> tuple[ir.Loop, ir.Loop]:
    """Cut tiles of `size` iterations. The outer loop can stand outside the loops in `around`."""
    size = prelude.hoist(f"{loop.name}_size", size)
    outer, inner = bands.strip_mine(loop, size, around, prelude.names, summary)
    if loop.stride and syntax.integer_of(size) is None:
        outer = replace(outer, facts=(expression("size > 0", size=size),))
    return outer, inner


def split_into_blocks(
    loop: ir.Loop, count: int, around: Sequence[ir.Loop], prelude: Prelude, summary: str
) -> tuple[ir.Loop, ir.Loop]:
    """Cut `count` tiles of nearly equal size. The outer loop can stand outside `around`."""
    start, stop = bands.covering_range(loop, around, summary)
    whole = replace(loop, start=start, stop=stop)
    trips = prelude.hoist(f"{loop.name}_count", copies.trip_count(whole))
    outer = _outer_loop(loop, count, prelude.names)

    def bound(block: ast.expr, own: ast.expr, rising: str, falling: str) -> ast.expr:
        done = syntax.copy_with(expression("a * b // c", a=block, b=trips, c=count), type=INT64)
        index = syntax.add(start, syntax.times(done, loop.step))
        clamp = expression(rising if (loop.stride or 0) > 0 else falling)
        return index if own in (start, stop) else syntax.call(clamp, index, own, type=INT64)

    first = bound(outer.index, loop.start, "max", "min")
    end = bound(syntax.plus(outer.index, 1), loop.stop, "min", "max")
    return outer, _inner_loop(loop, first, end)


def split_like_numba(loop: ir.Loop, prelude: Prelude) -> tuple[ir.Loop, ir.Loop]:
    """Cut the blocks into which Numba cuts a `prange`: even ones, with the longer ones first."""
    trips = prelude.hoist(f"{loop.name}_count", copies.trip_count(loop))
    count = prelude.hoist(f"{loop.name}_shares", numba_block_count(trips))
    outer = _outer_loop(loop, count, prelude.names)

    def bound(side: str) -> ast.expr:
        share = syntax.call(syntax.runtime("threads.share"), outer.index, count, trips, type=RANGE)
        return syntax.add(loop.start, syntax.times(expression(f"a.{side}", a=share), loop.step))

    return outer, _inner_loop(loop, bound("start"), bound("stop"))


def numba_block_count(iterations: syntax.Piece) -> ast.expr:
    return syntax.call(syntax.runtime("threads.pool_shares"), iterations, type=INT64)


def _outer_loop(loop: ir.Loop, count: syntax.Piece, names: Names) -> ir.Loop:
    return replace(
        ir.range_loop(names.new(f"{loop.name}_outer"), 0, count, ()),
        labels=split_labels(loop, "outer"),
        role="tiles",
        origins=loop.origins,
        span=loop.span,
        line=loop.line,
    )


def _inner_loop(loop: ir.Loop, start: ast.expr, stop: ast.expr) -> ir.Loop:
    """Return the loop over one block, which records that its indices are among the original's."""
    inner = replace(bands.label_as_inner(loop), start=start, stop=stop)
    if not loop.stride:
        return inner
    text = "a <= i < b" if loop.stride > 0 else "a >= i > b"
    inside = expression(text, a=loop.start, i=loop.index, b=loop.stop)
    return replace(inner, facts=(*loop.facts, inside))
