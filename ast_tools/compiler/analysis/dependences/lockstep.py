"""This module gives the dependences that vectorizing or unroll-and-jam of a loop would reverse."""

from __future__ import annotations

from collections.abc import Callable

from ast_tools import limits
from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.dependences.nest import Nest, Reversal, runs_before
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, Condition, every
from ast_tools.compiler.analysis.ranges.integers import Level


def lockstep_reversal(
    function: ir.Function,
    loop: ir.Loop,
    width: int,
    overtakes: Callable[[Access, Access], bool],
    aligned: Callable[[Level], bool] = lambda level: True,
) -> tuple[Nest, Reversal]:
    """Return the nest to test, and the reversal caused by running `width` iterations in lockstep.

    `overtakes(a, b)` says whether a later iteration's `b` runs before an earlier one's `a`, when
    the inner loops are at the same point. An inner loop is `aligned` if it has the same index in
    all the iterations that run together.
    """
    around = [s for s in function.ancestors(loop) if lockstep_width(s) > 1]
    nest = Nest(function, [around[0] if around else loop])

    def reversal(first: Access, second: Access) -> Condition:
        levels = first.shared_levels(second)
        at = next((at for at, level in enumerate(levels) if level.loop is loop), None)
        if at is None:
            return FALSE
        outer, own, inner = levels[:at], levels[at], levels[at + 1 :]
        # The lanes and jammed copies of outer loops run at the same time too.
        together = every(
            level.within(lockstep_width(level.loop)) & _in_step(level) for level in outer
        )
        was = runs_before(levels[: at + 1])
        known = next((at for at, level in enumerate(inner) if not aligned(level)), len(inner))
        tie = known < len(inner) or overtakes(first, second)
        now = runs_before(inner[:known], tie=tie, sign=-1)
        apart = ~own.same() if outer else TRUE
        return together & was & apart & own.within(width) & now

    return nest, reversal


def _in_step(level: Level) -> Condition:
    """Return when two iterations of an outer loop may run at the same time."""
    return TRUE if lockstep_width(level.loop) > 1 else level.same()


def lockstep_width(statement: ir.Statement) -> int:
    """Return the most iterations of a loop that run in lockstep, as lanes or jammed copies."""
    if not isinstance(statement, ir.For):
        return 1
    copies, lanes = statement.unrolled, getattr(statement, "vectorized", None)
    width = (lanes.lanes or limits.MAX_LANES) if lanes else 1
    return width * (copies.factor if copies and copies.jam else 1)
