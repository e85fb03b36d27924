"""Whether neighbouring iterations may advance together, as vector lanes and jammed copies do."""

from __future__ import annotations

from collections.abc import Callable

from ast_tools import limits
from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.dependences.nest import Nest, Reversal, earlier
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, Condition, every
from ast_tools.compiler.analysis.ranges.integers import Level


def in_lockstep(
    function: ir.Function,
    loop: ir.Loop,
    width: int,
    overtakes: Callable[[Access, Access], bool],
    aligned: Callable[[Level], bool] = lambda level: True,
) -> tuple[Nest, Reversal]:
    """The statements to ask about, and the dependences that `width` iterations at once reverse.

    `overtakes(a, b)`: with the inner loops at the same point, a later iteration's `b` runs before
    an earlier one's `a`. An inner loop that is `aligned` has the same index in every iteration.
    """
    around = [s for s in function.ancestors(loop) if in_flight(s) > 1]
    nest = Nest(function, [around[0] if around else loop])

    def reversal(first: Access, second: Access) -> Condition:
        levels = first.shared_levels(second)
        at = next((at for at, level in enumerate(levels) if level.loop is loop), None)
        if at is None:
            return FALSE
        outer, own, inner = levels[:at], levels[at], levels[at + 1 :]
        # Lanes and jammed copies of a loop further out are in flight too.
        together = every(level.within(in_flight(level.loop)) & _in_step(level) for level in outer)
        was = earlier(levels[: at + 1])
        known = next((at for at, level in enumerate(inner) if not aligned(level)), len(inner))
        tie = known < len(inner) or overtakes(first, second)
        now = earlier(inner[:known], tie=tie, sign=-1)
        apart = ~own.same() if outer else TRUE
        return together & was & apart & own.within(width) & now

    return nest, reversal


def _in_step(level: Level) -> Condition:
    return TRUE if in_flight(level.loop) > 1 else level.same()


def in_flight(statement: ir.Statement) -> int:
    """At most how many of its iterations advance together."""
    if not isinstance(statement, ir.For):
        return 1
    copies, lanes = statement.unrolled, getattr(statement, "vectorized", None)
    width = (lanes.lanes or limits.MAX_LANES) if lanes else 1
    return width * (copies.factor if copies and copies.jam else 1)
