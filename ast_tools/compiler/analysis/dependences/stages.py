"""The statement graph relates a series of statements by the rows of the arrays that they share.

Each statement that touches a written array is a `Stage`. Its `Footprint`s give the rows that it
touches, as offsets from its own row, so two stages depend on each other within a known distance:

for y in range(1, n - 1):           # a sweep: reads `u` at offsets -1 to 1, writes `v` at 0
    v[y] = u[y - 1] + u[y + 1]
v[k] += source                      # a point: its row is `k`
v[0] = v[n - 2]                     # a border: it touches rows near both ends

An array's rows are along whichever axis the sweeps' outermost loops walk. An index that is clamped
or wraps round has its offsets in the interior, and `lows` and `highs` say where the interior ends.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from typing import Literal

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.cost.work import UNKNOWN_TRIPS, WorkEstimator, leading_terms
from ast_tools.compiler.analysis.dependences.collisions import are_plainly_disjoint
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.ranges import extremes, integers
from ast_tools.compiler.analysis.ranges.affine import TRUE, Affine, Apply, Symbol, apply_op
from ast_tools.compiler.analysis.ranges.integers import Level
from ast_tools.compiler.ir import syntax
from ast_tools.errors import UnsupportedError

_NEAR_END = 8  # A constant row below this belongs to the border.


class StageError(UnsupportedError):
    """A refusal of a series. `line` is that of the first statement that cannot join the others."""

    line = 0


@dataclass(frozen=True)
class Footprint:
    """The rows of one access: from `low` to `high`, inclusive, counted from the stage's own row."""

    access: Access
    array: str  # its array, or one name for all the arrays that trade names
    low: Affine
    high: Affine
    lows: tuple[Affine, ...] = ()  # The offsets hold well above each of these rows...
    highs: tuple[Affine, ...] = ()  # ...and well below each of these. Other rows stay outside too.
    is_periodic: bool = False

    def conflicts_with(self, other: Footprint) -> bool:
        return self.array == other.array and (self.access.writes or other.access.writes)


@dataclass(eq=False)
class Stage:
    statement: ir.Statement
    accesses: list[Access]  # those of the written arrays
    kind: Literal["sweep", "point", "border"] = "border"
    row: Affine = field(default_factory=Affine)
    footprints: list[Footprint] = field(default_factory=list)

    @property
    def loop(self) -> ir.Loop:
        assert isinstance(self.statement, ir.Loop)
        return self.statement


class StatementGraph:
    def __init__(
        self, function: ir.Function, block: ir.Block, summary: str, classes: Mapping[str, str]
    ) -> None:
        """Analyse a block of the function. `classes` joins the arrays that trade their names."""
        self.function, self.summary, self.classes = function, summary, classes
        self.nest = Nest(function, block)
        self.effects, self.block = self.nest.effects, block
        self._require_plain_arrays()
        shared = [access for access in self.effects.accesses if access.base.node]
        self.written = {self.array_of(access.base) for access in shared if access.writes}
        self.touching = [x for x in shared if self.array_of(x.base) in self.written]
        self.control: list[ir.Statement] = []  # statements that only compute variables
        self.stages = list(self._find_stages(block))
        self.axes: dict[str, int] = {}
        self._find_sweeps()
        for stage in self.stages:
            self._measure_sweep(stage) if stage.kind == "sweep" else self._measure_point(stage)
        self._require_private_rest()

    @property
    def sweeps(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.kind == "sweep"]

    def array_of(self, base: Base) -> str:
        return self.classes.get(base.name, base.name)

    def refuse(
        self, statement: ir.Statement, cause: str, node: ast.AST | None = None
    ) -> StageError:
        span = syntax.span_of(node or statement.leaves[0]) or getattr(statement, "span", None)
        error = StageError(self.summary, span, cause, "Leave that statement out of the series.")
        error.line = statement.line
        return error

    def holder_of(self, node: ast.AST) -> ir.Statement:
        """Return the member of the block that holds a node, or the first if a helper does."""
        return next((s for s in self.block if node in ir.nodes([s])), self.block[0])

    def distance(self, first: Stage, second: Stage) -> int | None:
        """Return how many rows apart two dependent iterations can be, or None if none depend."""
        pairs = [
            (a, b) for a, b in product(first.footprints, second.footprints) if a.conflicts_with(b)
        ]
        gaps = (gap for a, b in pairs for gap in (a.high - b.low, b.high - a.low))
        return max((abs(gap.constant) for gap in gaps), default=None)

    def has_private_rows(self, stage: Stage) -> bool:
        """Whether no row of the stage touches a row of an array that another row writes."""
        pairs = product(stage.footprints, repeat=2)
        return all(
            a.low == a.high == b.low == b.high and not (a.lows or a.highs or b.lows or b.highs)
            for a, b in pairs
            if a.conflicts_with(b) and a.access.base == b.access.base
        )

    def row_bytes(self) -> Affine:
        """Return the bytes in one row of the sweeps' arrays, if those of one rank are alike."""
        sizes: dict[Base, Affine] = {}
        lengths: dict[tuple[int, ...], Affine] = {}
        rows = {stage.statement for stage in self.sweeps}
        for access in (x for x in self.effects.accesses if x.levels and x.levels[0].loop in rows):
            base, moving = access.base, self._moving_axes(access)
            if base.node and base.type and moving:
                axes = [at for at, x in enumerate(access.index) if x.value.varies]
                axes = [at for at in axes if at not in moving]
                length = reduce(integers.product, map(base.extent, axes), Affine.of(1))
                length = lengths.setdefault(tuple(axes), length)
                sizes.setdefault(base, length * base.type.element.itemsize)
        return sum(sizes.values(), Affine())

    def work(self) -> Affine:
        """Return an estimate of the operations in all the stages."""
        return leading_terms(WorkEstimator(self.effects, UNKNOWN_TRIPS).count(self.block, ()))

    def _require_plain_arrays(self) -> None:
        effects = self.effects
        for obstacle in effects.obstacles:
            raise self.refuse(self.holder_of(obstacle.node), obstacle.cause, obstacle.node)
        for node in effects.waits + effects.signals:
            raise self.refuse(self.holder_of(node), "It synchronises with another thread.", node)
        for statement in self.block:
            for jump in flow.jumps([statement]):
                raise self.refuse(statement, "It may leave the series early.", jump)
        for access in effects.accesses:
            base = access.base
            is_array = base.type and base.type.kind == "array" and not base.type.packed
            is_named = isinstance(base.node, ast.Name) and not base.is_optional
            is_scratch = base.node is None and base.depth and base.type
            if not (is_array and (is_named or base.node and not access.writes) or is_scratch):
                statement = next(s for s in self.block if access.statement in ir.walk([s]))
                raise self.refuse(statement, f"`{base.label}` is not a plain array.", access.node)

    def _find_stages(self, block: ir.Block) -> Iterator[Stage]:
        """Yield the stages, looking inside each `if` whose test reads no written array."""
        for statement in block:
            inside = set(ir.walk([statement]))
            accesses = [access for access in self.touching if access.statement in inside]
            if not accesses:
                if any(isinstance(s, ir.For | ir.While) for s in inside):
                    cause = f"The loop on line {statement.line} uses no array that is written here."
                    raise self.refuse(statement, cause)
                self.control.append(statement)
            elif isinstance(statement, ir.If) and all(
                x.statement is not statement for x in accesses
            ):
                yield from self._find_stages(statement.body + statement.orelse)
            else:
                yield Stage(statement, accesses)

    def _moving_axes(self, access: Access) -> list[int]:
        row = access.levels[0]
        return [axis for axis, place in enumerate(access.index) if _moves(place.value, row)]

    def _find_sweeps(self) -> None:
        """Take the deepest nest for a sweep, and then each loop that walks a sweep's rows."""
        waiting = [x for x in self.stages if isinstance(x.statement, ir.Loop)]
        waiting.sort(key=lambda stage: -max(len(access.levels) for access in stage.accesses))
        depth = max((len(access.levels) for x in waiting[:1] for access in x.accesses), default=0)
        for stage in waiting * 2:  # A later sweep may show that an earlier loop is one too.
            inside = [access for access in stage.accesses if access.levels]
            moving = [(self.array_of(x.base), self._moving_axes(x)) for x in inside]
            known = [self.axes[name] in axes for name, axes in moving if name in self.axes]
            if any(known) or not known and max((len(x.levels) for x in inside), default=0) == depth:
                stage.kind = "sweep"
                self.axes = {name: axes[0] for name, axes in moving if axes} | self.axes
        if not self.sweeps:
            raise self.refuse(self.block[0], "It has no loop over the rows of an array.")

    def _measure_sweep(self, stage: Stage) -> None:
        loop, level = stage.loop, self.effects.levels[stage.statement]
        if loop.stride != 1 or loop.orelse or syntax.type_of(loop.target) != syntax.INT64:
            raise self.refuse(loop, "It does not count rows in steps of 1.")
        if loop.variable in flow.assigned(loop.body) or loop.mapped or loop.unrolled or loop.staged:
            raise self.refuse(loop, "Its index is assigned, or another step has changed it.")
        if loop.vectorized or not all(
            flow.is_invariant(x, flow.assigned([loop])) for x in loop.bounds
        ):
            raise self.refuse(loop, "It has lanes, or its bounds are not plain arithmetic.")
        stage.row = level.index
        for access in stage.accesses:
            footprint = self._measure(access, level) if access.levels else None
            if footprint is None:
                cause = (
                    f"The row of `{access.base.label}` is not `{loop.name}` plus a small offset."
                )
                raise self.refuse(loop, cause, access.node)
            stage.footprints.append(footprint)

    def _measure(self, access: Access, level: Level) -> Footprint | None:
        array = self.array_of(access.base)
        if array not in self.axes:
            return None
        place = access.index[self.axes[array]]
        if place.needs or place.within != TRUE or not (found := _unwrap(place.value, level)):
            return None
        core, lows, highs, is_periodic = found
        inner, offset = access.levels[1:], core - level.index
        low, high = (extremes.extreme(offset, inner, highest) for highest in (False, True))
        if low is None or high is None or not all(map(extremes.is_computable, (low, high))):
            return None
        if not is_periodic and place.wraps and not self.nest.is_nonnegative(access, place.value):
            if lows or highs:
                return None
            extent = access.base.extent(self.axes[array])
            lows, highs = [Affine()], [extent + apply_op("min", [level.start, Affine()])]
        return Footprint(access, array, low, high, tuple(lows), tuple(highs), is_periodic)

    def _measure_point(self, stage: Stage) -> None:
        """Find the row of a statement that is no sweep. One with distant rows is a border."""
        rows = []
        for access in stage.accesses:
            if (axis := self.axes.get(self.array_of(access.base))) is not None:
                place = access.index[axis]
                if not extremes.is_computable(place.value) or place.needs or place.within != TRUE:
                    cause = f"It is not known which row of `{access.base.label}` it touches."
                    raise self.refuse(stage.statement, cause, access.node)
                is_from_end = place.wraps and (place.value.value or 0) < 0
                rows.append(
                    (access, place.value + (access.base.extent(axis) if is_from_end else 0))
                )
        if rows and all((row - rows[0][1]).value is not None for _, row in rows):
            stage.kind, stage.row = "point", rows[0][1]
        for access, row in rows:
            offset, is_low = row - stage.row, row.value is not None
            ends = ((row,), ()) if is_low else ((), (row,))
            stage.footprints.append(
                Footprint(access, self.array_of(access.base), offset, offset, *ends)
            )

    def _require_private_rest(self) -> None:
        """Refuse two stages that share an array which has no rows, unless both are borders."""
        others = [(stage, x) for stage in self.stages for x in stage.accesses]
        others = [pair for pair in others if self.array_of(pair[1].base) not in self.axes]
        for (first, one), (second, other) in product(others, repeat=2):
            is_shared = self.array_of(one.base) == self.array_of(other.base) and one.writes
            if first is not second and is_shared and "point" in (first.kind, second.kind):
                if one.base != other.base or not are_plainly_disjoint(one, other):
                    cause = f"It shares `{one.base.label}` with a statement on another row."
                    raise self.refuse(second.statement, cause, other.node)


def is_near_end(stage: Stage) -> bool:
    """Whether a point's row is written as one near an end is, such as `1` or `n - 2`."""
    row = stage.row
    if row.value is not None:
        return row.value < _NEAR_END
    is_plain = len(row.terms) == 1 and isinstance(row.terms[0][0], Symbol) and row.terms[0][1] == 1
    return is_plain and -_NEAR_END < row.constant < 0


def _moves(value: Affine, level: Level) -> bool:
    dividends = (symbol.division.dividend for symbol in value.symbols() if symbol.division)
    return value.depends_on(level.symbol) or any(_moves(x, level) for x in dividends)


def _unwrap(value: Affine, level: Level) -> tuple[Affine, list[Affine], list[Affine], bool] | None:
    """Strip clamps and a `%` from an index. Return the rest, its `lows` and `highs`, and if `%`."""
    if value.slope(level.symbol) == 1 and not value.is_opaque:
        return value, [], [], False
    if len(value.terms) != 1 or value.constant or value.terms[0][1] != 1:
        return None
    atom = value.terms[0][0]
    if isinstance(atom, Apply) and atom.function in ("min", "max"):
        moving = [part for part in atom.arguments if _moves(part, level)]
        limits = [part for part in atom.arguments if part not in moving]
        found = _unwrap(moving[0], level) if len(moving) == 1 else None
        if found is None or found[3] or not all(map(extremes.is_computable, limits)):
            return None
        (found[1] if atom.function == "max" else found[2]).extend(limits)
        return found
    operands: Sequence[Affine] = ()
    if isinstance(atom, Apply) and atom.function == "%":
        operands = atom.arguments
    elif isinstance(atom, Symbol) and atom.division and atom.key.startswith("%"):
        operands = atom.operands
    if not operands or not extremes.is_computable(divisor := operands[1]):
        return None
    core = operands[0]
    if (
        divisor.terms
        and core.coefficient_of(divisor.terms[0][0])
        or core.constant >= divisor.constant > _NEAR_END
    ):
        core -= divisor  # as in `(i - 1 + n) % n`
    if core.slope(level.symbol) != 1 or core.is_opaque:
        return None
    return core, [Affine(), level.stop - divisor], [divisor, divisor + level.start], True
