"""Staging a block of an array in a buffer that is laid out in the order the loops walk it."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace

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
from ast_tools.compiler.lowering.staging.marks import Padded, PanelLane, PanelNumber
from ast_tools.errors import UnsupportedError

Box = list[tuple[Affine, Affine]]  # the first index and one past the last, along each axis


def when_touched(nest: Nest, accesses: Sequence[Access]) -> Condition | None:
    """The parameters for which one of these accesses runs, if that can be told beforehand."""
    symbols = (s for access in accesses for s in access.domain.symbols())
    if any(s.factors and s.varies or s.node is None and not s.varies for s in symbols):
        return None
    certain = some(nest.parameters_for(access.domain) for access in accesses if access.certain)
    if any(nest.is_possible(access.domain & ~certain) for access in accesses if not access.certain):
        return None
    return certain


def redirected(block: ir.Block, values: Mapping[ast.AST, ast.expr]) -> ir.Block:
    """Replace accesses, which are given by their nodes."""

    def change(node: ast.AST) -> ast.AST | None:
        return syntax.noted(syntax.clone(values[node]), ctx=node.ctx) if node in values else None  # type: ignore[attr-defined]

    return ir.rewrite(block, change)


class Buffer:
    def __init__(
        self, nest: Nest, base: Base, held: list[Access], names: Names, summary: str
    ) -> None:
        assert base.node is not None and base.type is not None
        self.nest, self.base, self.names, self.summary = nest, base, names, summary
        self.array, self.type, self.accesses = base.node, base.type, held
        writes = [access for access in self.accesses if access.writes]
        self.box = self.box_of(self.accesses)
        axes = [axis for axis, (low, high) in enumerate(self.box) if (high - low).value != 1]
        self.axes = sorted(axes or [base.rank - 1], key=self.depth)
        self.panels = None if writes else self.vector_level()
        shape = self.shape()
        kind = Type("array", "buffer", len(shape), "C", base.type.items)
        self.buffer = syntax.name(names.new(f"{base.name}_staged"), kind)
        dtype = expression("a.dtype", a=self.array)
        allocate = syntax.call(
            syntax.runtime("scalars.aligned_empty"), syntax.group(*shape), dtype, type=kind
        )
        values = {a.node: self.element(syntax.indices(a.node)) for a in self.accesses}  # type: ignore[arg-type]
        body = redirected(self.aligned(nest.block), values)
        fill = [self.copy(self.box, inward=True)] * (len(writes) < len(self.accesses))
        self.statements = (
            ir.assign(self.buffer, allocate),
            *fill,
            *body,
            *self.written_back(writes),
        )
        negative = some(
            nest.negative_index(a, axis) for a in self.accesses for axis in range(base.rank)
        )
        if not nest.is_avoidable(negative, self.accesses[0], self.accesses[0]):
            raise self.refuse(
                self.accesses[0], "This index counts from the end in some iterations."
            )
        reason = f"an index of `{base.name}` is negative"
        self.guards = () if negative == FALSE else (ir.Guard(negative.node(), reason),)
        self.description = (
            f"`{base.name}` is packed into a buffer of shape {syntax.key(syntax.group(*shape))}"
        )

    def refuse(self, access: Access, cause: str) -> UnsupportedError:
        return UnsupportedError(
            self.summary, syntax.span_of(access.node), cause, "Stage it at another loop."
        )

    def box_of(self, accesses: Sequence[Access]) -> Box:
        box = []
        for axis in range(self.base.rank):
            values = [(access.index[axis].value, access.levels) for access in accesses]
            low, high = (
                extremes.common_bound(values, highest=False),
                extremes.common_bound(values, highest=True),
            )
            if low is None or high is None:
                raise self.refuse(
                    accesses[0], "The part that an iteration touches is not known beforehand."
                )
            box.append((self.simplest(low, "max"), self.simplest(high, "min") + 1))
        return box

    def simplest(self, bound: Affine, function: str) -> Affine:
        """Without the arguments of a `min` or `max` that never decide it."""
        return extremes.prune_choices(function, [bound], self.nest.is_possible)

    def depth(self, axis: int) -> float:
        """How far in the loop is that moves along this axis. Lanes move fastest of all."""
        moving = [
            (at, level)
            for access in self.accesses
            for at, level in enumerate(access.levels)
            if access.index[axis].value.depends_on(level.symbol)
        ]
        in_lanes = any(
            isinstance(level.loop, ir.Loop) and level.loop.vectorized for _, level in moving
        )
        return float("inf") if in_lanes else max((at for at, _ in moving), default=-1)

    def vector_level(self) -> Level | None:
        """The vector loop, if it walks the last axis and has a loop inside it."""
        first, axis = self.accesses[0], self.axes[-1]
        level = next(
            (x for x in first.levels if isinstance(x.loop, ir.Loop) and x.loop.vectorized), None
        )
        if (
            level is None
            or level is first.levels[-1]
            or level.step.value != 1
            or len(self.axes) < 2
        ):
            return None
        mark = level.loop.vectorized  # type: ignore[attr-defined]
        others = [c.value for a in self.accesses for at, c in enumerate(a.index) if at != axis]
        plain = all(level in a.levels and a.index[axis].value == level.index for a in self.accesses)
        fits = mark.origin is None or syntax.same(mark.origin, self.box[axis][0].node())
        return (
            level
            if plain and fits and mark.lanes and not any(v.depends_on(level.symbol) for v in others)
            else None
        )

    @property
    def lanes(self) -> int:
        assert self.panels is not None
        return self.panels.loop.vectorized.lanes  # type: ignore[attr-defined,no-any-return]

    def shape(self) -> list[ast.expr]:
        lengths = []
        for axis in self.axes:
            length = self.box[axis][1] - self.box[axis][0]
            bounds = [part.value for part in alternatives(length, "min") if part.value is not None]
            small = (
                bounds and min(bounds) <= 4096
            )  # a constant row length makes for cheap addresses
            lengths.append(
                Affine.of(max(min(bounds), 0)) if small else apply_op("max", [length, Affine()])
            )
        if self.panels:
            lengths = [
                (lengths[-1] + self.lanes - 1) // self.lanes,
                *lengths[:-1],
                Affine.of(self.lanes),
            ]
        return [length.node() for length in lengths]

    def element(self, index: Sequence[ast.expr]) -> ast.expr:
        offsets = [syntax.subtract(index[axis], self.box[axis][0].node()) for axis in self.axes]
        if not self.panels:
            return syntax.noted(syntax.element(self.buffer, *offsets), nonnegative=True)
        number, lane = (
            syntax.noted(expression(f"a {sign} b", a=offsets[-1], b=self.lanes), type=INT64)
            for sign in ("//", "%")
        )
        number, lane = syntax.with_mark(number, PanelNumber()), syntax.with_mark(lane, PanelLane())
        element = syntax.element(self.buffer, number, *offsets[:-1], lane)
        return syntax.with_mark(syntax.noted(element, nonnegative=True), Padded())

    def aligned(self, block: ir.Block) -> ir.Block:
        """Make the vector loop take one panel at a step."""
        if not self.panels:
            return block
        loop = self.panels.loop
        assert isinstance(loop, ir.Loop) and loop.vectorized
        mark = replace(loop.vectorized, origin=self.box[self.axes[-1]][0].node())
        return ir.replace_statements(block, [loop], (replace(loop, vectorized=mark),))

    def copy(self, box: Box, inward: bool) -> ir.Statement:
        """Loops that move a box between the array and the buffer, in the array's own order."""
        counters = [
            syntax.name(self.names.new(f"{self.base.name}{axis}"), INT64)
            for axis in range(self.base.rank)
        ]
        place, held = syntax.element(self.array, *counters), self.element(counters)
        result: ir.Statement = ir.assign(held, place) if inward else ir.assign(place, held)
        order = list(range(self.base.rank))[:: 1 if self.type.layout == "F" else -1]
        for axis in order:
            low, high = box[axis]
            # Under a condition, or in loops that are empty, the box may reach past the array.
            start, stop = (
                self.simplest(apply_op("max", [low, Affine()]), "max"),
                apply_op("min", [high, self.base.extent(axis)]),
            )
            loop = ir.range_loop(
                counters[axis].id, start.node(), self.simplest(stop, "min").node(), [result]
            )
            lanes = self.panels and axis == self.axes[-1]
            result = (
                replace(loop, vectorized=ir.Vectorized(self.lanes, origin=low.node(), copying=True))
                if lanes
                else loop
            )
        return result

    def written_back(self, writes: list[Access]) -> list[ir.Statement]:
        """Copying back an element that was not written could undo another thread's work."""
        if not writes:
            return []
        box, written = self.box_of(writes), when_touched(self.nest, writes)
        point = [fresh_index() for _ in box]
        inside = every(
            at_most(lo, Affine.of(s)) & less(Affine.of(s), hi)
            for s, (lo, hi) in zip(point, box, strict=True)
        )
        covered = some(
            solver.project(
                every(
                    [
                        write.domain,
                        *(
                            equal(c.value, Affine.of(s))
                            for c, s in zip(write.index, point, strict=True)
                        ),
                    ]
                ),
                keep=lambda symbol: not symbol.varies or symbol in point,
            )
            for write in writes
            if coverage.is_must_write(self.nest, write)
        )
        if written is None or self.nest.is_possible(written & inside & ~covered):
            raise self.refuse(
                writes[0], "An iteration may write only some elements of the block that it spans."
            )
        copy = self.copy(box, inward=False)
        return [copy if written == TRUE else ir.If(written.node(), (copy,))]
