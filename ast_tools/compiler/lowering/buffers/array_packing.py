"""Array packing copies a block of an array into a buffer, in the order that the loops read it.

for i in range(m):                  b_staged = aligned_empty((4, 8), b.dtype)
    for j in range(4):              ...  # loops that copy b[k, j] to b_staged[j, k]
        for k in range(8):    ->    for i in range(m):
            c[i, j] += b[k, j]          for j in range(4):
                                            for k in range(8):
                                                c[i, j] += b_staged[j, k]

Written elements are copied back afterwards. `marks.py` shows the layout for a vectorized loop.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.dependences import coverage
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.ranges import extremes, solver
from ast_tools.compiler.analysis.ranges.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    alternatives,
    apply_op,
    at_most,
    equal,
    every,
    less,
    some,
)
from ast_tools.compiler.analysis.ranges.integers import Level, fresh_index
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression
from ast_tools.compiler.ir.types import INT64, Type
from ast_tools.compiler.lowering.buffers.marks import Padded, PanelLane, PanelNumber
from ast_tools.errors import UnsupportedError

Box = list[tuple[Affine, Affine]]  # the first index and one past the last, along each axis


def when_touched(nest: Nest, accesses: Sequence[Access]) -> Condition | None:
    """Return the condition under which any of the accesses runs, if it is known beforehand."""
    symbols = (s for access in accesses for s in access.domain.symbols())
    if any(s.factors and s.varies or s.node is None and not s.varies for s in symbols):
        return None
    certain = some(nest.parameters_for(access.domain) for access in accesses if access.certain)
    if any(nest.is_possible(access.domain & ~certain) for access in accesses if not access.certain):
        return None
    return certain


def vectorized_levels(access: Access) -> list[Level]:
    return [x for x in access.levels if isinstance(x.loop, ir.Loop) and x.loop.vectorized]


def replace_accesses(block: ir.Block, values: Mapping[ast.AST, ast.expr]) -> ir.Block:
    """Replace each node that is a key of `values`, keeping its load or store context."""

    def change(node: Any) -> ast.AST | None:
        return (
            syntax.copy_with(syntax.clone(values[node]), ctx=node.ctx) if node in values else None
        )

    return ir.rewrite(block, change)


class Buffer:
    """The packing of one array. `statements` replace the block, provided that `guards` pass."""

    def __init__(
        self, nest: Nest, base: Base, accesses: list[Access], names: Names, summary: str
    ) -> None:
        assert base.node is not None and base.type is not None
        self.nest, self.base, self.names, self.summary = nest, base, names, summary
        self.array, self.type, self.accesses = base.node, base.type, accesses
        writes = [access for access in self.accesses if access.writes]
        self.box = self.box_of(self.accesses)
        axes = [axis for axis, (low, high) in enumerate(self.box) if (high - low).value != 1]
        self.axes = sorted(axes or [base.rank - 1], key=self.depth)
        self.panels = None if writes else self.find_panel_level()
        shape = self.shape()
        kind = Type("array", "buffer", len(shape), "C", base.type.items)
        self.buffer = syntax.name(names.new(f"{base.name}_staged"), kind)
        dtype = expression("a.dtype", a=self.array)
        allocate = syntax.call(
            syntax.runtime("scalars.aligned_empty"), syntax.group(*shape), dtype, type=kind
        )
        values = {a.node: self.element(syntax.indices(a.node)) for a in self.accesses}  # type: ignore[arg-type]
        body = replace_accesses(self.align_to_panels(nest.block), values)
        fill = [self.build_copy(self.box, inward=True)] if len(writes) < len(accesses) else []
        self.statements = (ir.assign(self.buffer, allocate), *fill, *body, *self.write_back(writes))
        negative = some(nest.negative_index(a, axis) for a in accesses for axis in range(base.rank))
        if not nest.is_avoidable(negative, accesses[0], accesses[0]):
            raise self.refusal(accesses[0], "This index counts from the end in some iterations.")
        reason = f"an index of `{base.name}` is negative"
        self.guards = () if negative == FALSE else (ir.Guard(negative.node(), reason),)
        self.description = (
            f"`{base.name}` is packed into a buffer of shape {syntax.key(syntax.group(*shape))}"
        )

    def refusal(self, access: Access, cause: str) -> UnsupportedError:
        span = syntax.span_of(access.node)
        return UnsupportedError(self.summary, span, cause, "Stage it at another loop.")

    def box_of(self, accesses: Sequence[Access]) -> Box:
        box = []
        for axis in range(self.base.rank):
            values = [(access.index[axis].value, access.levels) for access in accesses]
            low = extremes.common_bound(values, highest=False)
            high = extremes.common_bound(values, highest=True)
            if low is None or high is None:
                cause = "The part that an iteration touches is not known beforehand."
                raise self.refusal(accesses[0], cause)
            box.append((self.prune(low, "max"), self.prune(high, "min") + 1))
        return box

    def prune(self, bound: Affine, function: str) -> Affine:
        """Drop the arguments of a `min` or `max` that never decide its value."""
        return extremes.prune_choices(function, [bound], self.nest.is_possible)

    def depth(self, axis: int) -> float:
        """Return the depth of the innermost loop along this axis. A vectorized loop is deepest."""
        moving = [
            (at, level)
            for access in self.accesses
            for at, level in enumerate(access.levels)
            if access.index[axis].value.depends_on(level.symbol)
        ]
        if any(isinstance(level.loop, ir.Loop) and level.loop.vectorized for _, level in moving):
            return float("inf")
        return max((at for at, _ in moving), default=-1)

    def find_panel_level(self) -> Level | None:
        """Return the vectorized outer loop along the buffer's last axis, if panels can serve it."""
        first, axis = self.accesses[0], self.axes[-1]
        level = next(iter(vectorized_levels(first)), None)
        if not level or level is first.levels[-1] or level.step.value != 1 or len(self.axes) < 2:
            return None
        mark = level.loop.vectorized  # type: ignore[attr-defined]
        others = [c.value for a in self.accesses for at, c in enumerate(a.index) if at != axis]
        plain = all(level in a.levels and a.index[axis].value == level.index for a in self.accesses)
        fits = mark.origin is None or syntax.is_same(mark.origin, self.box[axis][0].node())
        moves_others = any(value.depends_on(level.symbol) for value in others)
        return level if plain and fits and mark.lanes and not moves_others else None

    @property
    def lanes(self) -> int:
        assert self.panels is not None
        return self.panels.loop.vectorized.lanes  # type: ignore[attr-defined,no-any-return]

    def shape(self) -> list[ast.expr]:
        lengths = []
        for axis in self.axes:
            length = self.box[axis][1] - self.box[axis][0]
            bounds = [part.value for part in alternatives(length, "min") if part.value is not None]
            if bounds and min(bounds) <= 4096:  # A constant length, even too long, indexes faster.
                lengths.append(Affine.of(max(min(bounds), 0)))
            else:
                lengths.append(apply_op("max", [length, Affine()]))
        if self.panels:
            panel_count = (lengths[-1] + self.lanes - 1) // self.lanes
            lengths = [panel_count, *lengths[:-1], Affine.of(self.lanes)]
        return [length.node() for length in lengths]

    def element(self, index: Sequence[ast.expr]) -> ast.expr:
        offsets = [syntax.subtract(index[axis], self.box[axis][0].node()) for axis in self.axes]
        if not self.panels:
            return syntax.copy_with(syntax.element(self.buffer, *offsets), nonnegative=True)
        number, lane = (
            syntax.copy_with(expression(f"a {sign} b", a=offsets[-1], b=self.lanes), type=INT64)
            for sign in ("//", "%")
        )
        number, lane = syntax.with_mark(number, PanelNumber()), syntax.with_mark(lane, PanelLane())
        element = syntax.element(self.buffer, number, *offsets[:-1], lane)
        return syntax.with_mark(syntax.copy_with(element, nonnegative=True), Padded())

    def align_to_panels(self, block: ir.Block) -> ir.Block:
        """Align the vectorized loop, so that each vector is exactly one panel."""
        if not self.panels:
            return block
        loop = self.panels.loop
        assert isinstance(loop, ir.Loop) and loop.vectorized
        mark = replace(loop.vectorized, origin=self.box[self.axes[-1]][0].node())
        return ir.replace_statements(block, [loop], (replace(loop, vectorized=mark),))

    def build_copy(self, box: Box, inward: bool) -> ir.Statement:
        """Build loops that copy a box into or out of the buffer, in the array's memory order."""
        axes = range(self.base.rank)
        counters = [syntax.name(self.names.new(f"{self.base.name}{axis}"), INT64) for axis in axes]
        place, slot = syntax.element(self.array, *counters), self.element(counters)
        result: ir.Statement = ir.assign(slot, place) if inward else ir.assign(place, slot)
        for axis in axes if self.type.layout == "F" else reversed(axes):
            low, high = box[axis]
            # Under a condition, or in loops that are empty, the box may reach past the array.
            start = self.prune(apply_op("max", [low, Affine()]), "max")
            stop = self.prune(apply_op("min", [high, self.base.extent(axis)]), "min")
            result = ir.range_loop(counters[axis].id, start.node(), stop.node(), [result])
            if self.panels and axis == self.axes[-1]:
                mark = ir.Vectorized(self.lanes, origin=low.node(), is_buffer_fill=True)
                result = replace(result, vectorized=mark)
        return result

    def write_back(self, writes: list[Access]) -> list[ir.Statement]:
        """Build the copy back to the array, or refuse unless every element of the box is written.

        Copying back an element that was not written could undo another thread's work.
        """
        if not writes:
            return []
        box, written = self.box_of(writes), when_touched(self.nest, writes)
        point = [fresh_index() for _ in box]
        at = [Affine.of(symbol) for symbol in point]
        inside = every(at_most(lo, x) & less(x, hi) for x, (lo, hi) in zip(at, box, strict=True))

        def when_written_by(write: Access) -> Condition:
            same = (equal(c.value, x) for c, x in zip(write.index, at, strict=True))
            hits = every([write.domain, *same])
            return solver.project(hits, keep=lambda symbol: not symbol.varies or symbol in point)

        covered = some(when_written_by(w) for w in writes if coverage.is_must_write(self.nest, w))
        if written is None or self.nest.is_possible(written & inside & ~covered):
            cause = "An iteration may write only some elements of the block that it spans."
            raise self.refusal(writes[0], cause)
        copy = self.build_copy(box, inward=False)
        return [copy if written == TRUE else ir.If(written.node(), (copy,))]
