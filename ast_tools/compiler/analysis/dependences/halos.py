"""This analysis is bounds inference for overlapped tiling: the rows that each stage must compute.

A tile owns some rows of the results. Working backwards, a stage that fills a temporary computes the
rows that its readers need, which reach beyond the tile by its *halo*.

Where a read wraps round, the halo of the first or last tile lies beyond the end of the temporary.
Those rows are copies of rows at the other end, a whole `period` away, and are computed as such.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import combinations

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.dependences.stages import Footprint, Stage, StatementGraph
from ast_tools.compiler.analysis.failures import find_failures
from ast_tools.compiler.analysis.ranges import context, extremes, solver
from ast_tools.compiler.analysis.ranges.affine import FALSE, Affine, apply_op, equal, less

Halo = tuple[Affine, Affine]  # what is added to the tile's first row, and to its end
_NONE: Halo = Affine(), Affine()


class Halos:
    """The halo of each stage, and that of each temporary's buffer. The constructor may refuse."""

    def __init__(self, graph: StatementGraph, temporaries: Collection[str]) -> None:
        self.graph, self.temporaries = graph, temporaries
        self.guards: list[ir.Guard] = []
        self.of_stage: dict[Stage, Halo] = {}
        self.buffers: dict[str, Halo] = {}
        self.wrapped: list[Footprint] = []  # the reads of temporaries that wrap round
        self.offsets = {
            x: self._offsets(stage, x) for stage in graph.stages for x in stage.footprints
        }
        # These compute even the rows that nothing reads, so that no exception is lost.
        self.raising = [x for x in graph.stages if find_failures(graph.function, [x.statement])]
        needed: dict[str, Halo] = {}
        readers: dict[str, Stage] = {}  # for each temporary, the first stage that widens its halo
        for stage in reversed(graph.stages):
            halo = self.of_stage[stage] = self._find_halo(stage, needed, readers)
            for footprint in (x for x in stage.footprints if x.array in temporaries):
                name, (low, high) = footprint.array, self.offsets[footprint]
                rows = halo[0] + low, halo[1] + high
                self.buffers[name] = _hull(rows, self.buffers.get(name, rows))
                if not footprint.access.writes:
                    needed[name] = _hull(rows, needed.get(name, rows))
                    readers[name] = stage if rows != _NONE else readers.get(name, stage)
        self._require_own_rows()
        self.lapping = [
            stage for stage in graph.stages if self.wrapped and self._laps(stage, needed)
        ]

    def guard_period(self, period: Affine, lengths: Iterable[Affine]) -> None:
        """Require that all the temporaries have `period` rows, and that one lap covers a halo."""
        moduli = (x.highs[0] for x in self.wrapped if x.is_periodic)
        (start, stop), (low, high) = self.rows, _hull(*self.buffers.values(), _NONE)
        tests = [~equal(length, period) for length in (*lengths, *moduli)]
        tests += [less(start, 0), less(period, stop), less(period, high - low)]
        facts = context.facts_at(self.graph.function, self.graph.block[0])
        for test in dict.fromkeys(tests):
            if solver.is_satisfiable(test & context.relevant_facts(facts, test)):
                self.guards.append(ir.Guard(test.node(), "the periods differ", silent=True))

    def _laps(self, stage: Stage, needed: dict[str, Halo]) -> bool:
        """Whether the stage may have to compute rows beyond an end of a temporary."""
        written = (x.array for x in stage.footprints if x.access.writes)
        laps = any(needed.get(name, _NONE) != _NONE for name in written)
        if laps and self._has_results(stage):
            cause = "It has other results, and its rows are read round the end of an array."
            raise self.graph.refuse(stage.statement, cause)
        return laps or self.of_stage[stage] != _NONE

    @property
    def widest(self) -> Affine:
        """The most rows that a stage computes beyond a tile."""
        return apply_op("max", [high - low for low, high in self.of_stage.values()])

    @property
    def rows(self) -> tuple[Affine, Affine]:
        """The range of rows to cut into tiles, which covers the stages that have an effect."""
        ranges = []
        for stage in (x for x in self.graph.stages if x in self.raising or self._has_results(x)):
            level = self.graph.effects.levels[stage.statement] if stage.kind == "sweep" else None
            ranges.append((level.start, level.stop) if level else (stage.row, stage.row + 1))
        if not ranges or not all(extremes.is_computable(end) for ends in ranges for end in ends):
            raise self.graph.refuse(self.graph.block[-1], "The rows of its results are not known.")
        return _hull(*ranges)

    def _has_results(self, stage: Stage) -> bool:
        is_carried = stage.kind == "sweep" and flow.loop_carried(stage.loop)
        return bool(is_carried) or any(
            x.writes and x.base.name not in self.temporaries for x in stage.accesses
        )

    def _offsets(self, stage: Stage, footprint: Footprint) -> Halo:
        """Return the offsets, with a guard if a clamped or negative index could leave them."""
        graph, access = self.graph, footprint.access
        low, high = footprint.low, footprint.high
        may_wrap = footprint.array in self.temporaries and not access.writes
        if footprint.is_periodic and may_wrap and low == high:
            self.wrapped.append(footprint)
            return low, high
        if stage.kind == "border" or footprint.is_periodic:
            raise graph.refuse(stage.statement, "It reaches from one end of an array to the other.")
        row = access.index[graph.axes[footprint.array]].value
        if stage.kind == "point":
            outside = less(stage.row + low, 0)
        elif footprint.lows or footprint.highs:
            if row.slope(next(stage.row.symbols())) != 1:  # A clamp moves it towards its own row.
                (low, high), may_wrap = _hull((low, high), _NONE), False
            outside = less(row, 0) | less(row, stage.row + low) | less(stage.row + high, row)
        else:
            return low, high
        if graph.nest.is_possible(outside := access.domain & outside):
            fails = graph.nest.parameters_for(outside)
            if not graph.nest.is_avoidable(fails, access, access):
                if not may_wrap:
                    cause = "An index counts from the end."
                    raise graph.refuse(stage.statement, cause, access.node)
                self.wrapped.append(footprint)
            elif fails != FALSE:
                self.guards.append(ir.Guard(fails.node(), "an index is out of range", silent=True))
        return low, high

    def _find_halo(self, stage: Stage, needed: dict[str, Halo], readers: dict[str, Stage]) -> Halo:
        graph, demands = self.graph, []
        if stage.kind == "sweep" and not self._has_private_rows(stage):
            raise graph.refuse(stage.statement, "Its rows depend on each other.")
        for footprint in (x for x in stage.footprints if x.access.writes and x.array in needed):
            (first, end), (low, high) = needed[footprint.array], self.offsets[footprint]
            demands.append((first - high, end - low))
            if self._has_results(stage) and _hull(demands[-1], _NONE) != _NONE:
                cause = f"It reads rows of `{footprint.array}` whose loop has other results too."
                raise graph.refuse(readers[footprint.array].statement, cause)
        if stage in self.raising:
            demands.append(_NONE)
        return _NONE if self._has_results(stage) or not demands else _hull(*demands)

    def _has_private_rows(self, stage: Stage) -> bool:
        written = {x.array for x in stage.footprints if x.access.writes}
        own = {(x.array, *self.offsets[x]) for x in stage.footprints if x.array in written}
        return len(own) == len(written) and all(low == high for _, low, high in own)

    def _require_own_rows(self) -> None:
        """Refuse unless each row of an array that is kept is touched by one tile only."""
        shared = [
            (s, x)
            for s in self.graph.stages
            for x in s.footprints
            if x.array not in self.temporaries
        ]
        for (first, one), (second, other) in combinations(shared, 2):
            if first is not second and one.conflicts_with(other):
                (low, high), halos = (
                    self.offsets[one],
                    {self.of_stage[first], self.of_stage[second]},
                )
                if low != high or self.offsets[other] != (low, high) or halos != {_NONE}:
                    cause = f"It shares rows of `{one.array}` with other rows of an earlier loop."
                    raise self.graph.refuse(second.statement, cause, other.access.node)


def _hull(*halos: Halo) -> Halo:
    return apply_op("min", [low for low, _ in halos]), apply_op("max", [high for _, high in halos])
