"""Unroll-and-jam unrolls an outer loop, and fuses the copies of its inner loops.

for i in range(m):                  for i in range(0, m, 2):
    for j in range(n):       ->         for j in range(n):
        y[j] += a[i, j]                     y[j] += a[i, j]
                                            y[j] += a[i + 1, j]

This module checks that the new order is legal. `interleave.py` builds the code.
"""

from __future__ import annotations

from itertools import count

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, varying
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences.lockstep import lockstep_reversal, lockstep_width
from ast_tools.compiler.analysis.ranges.integers import Level
from ast_tools.compiler.edits import guarding, prepare
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.lowering.unrolling.interleave import has_loops
from ast_tools.errors import UnsupportedError, UntriedRemedy


def check(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """Refuse to jam the loop, or put it under the guards that jamming needs."""
    mark = loop.unrolled
    assert mark is not None
    summary = f"unroll_by cannot jam loop `{loop.name}`"
    prepare.require_movable(function, loop, summary)
    scalars.forbid_jumps(loop, summary)
    runs = _number_runs(loop.body)
    differing = varying.find_variables(loop)

    def overtakes(first: Access, second: Access) -> bool:
        return runs[second.statement] < runs[first.statement]

    def is_aligned(level: Level) -> bool:
        """Whether the copies' inner loops stay in step. Unrolled or vector ones need one range."""
        inner = level.loop
        if not isinstance(inner, ir.Loop) or not syntax.names_read(*inner.bounds) & differing:
            return True
        return not (inner.unrolled or inner.vectorized and not ir.loops(inner.body))

    nest, reversal = lockstep_reversal(function, loop, lockstep_width(loop), overtakes, is_aligned)
    carried, early = flow.loop_carried(loop), []
    for name in sorted(carried):
        fold = scalars.match_reduction(function, loop.body, name)
        may_reorder = fold is not None and (fold.is_exact or fold.regroups and mark.reassociate)
        users = [s for s in loop.body if scalars.mentions((s,), name)]
        in_one_run = len({runs[s] for s in users}) == 1 and not any(map(has_loops, users))
        if not (may_reorder or in_one_run):
            remedy = UntriedRemedy(
                "Pass reassociate=True to let a float sum be regrouped, or leave out jam=True."
            )
            raise scalars.carried_error(nest, loop, name, summary, remedy)
        if not in_one_run:
            early += scalars.skipped_reads(function, loop.body, [name])
    live = flow.live_after(function, loop) | flow.upward_exposed(loop.orelse)
    for name in sorted(flow.assigned([loop]) & live - carried - flow.assigned_first(loop.body)):
        raise UnsupportedError(
            summary,
            syntax.span_of(scalars.mentions((loop,), name)[0]) or loop.span,
            f"`{name}` is read after the loop, and each copy would have its own.",
            "Give it a new value after the loop, or leave out jam=True.",
        )
    remedy = UntriedRemedy("Skew the inner loop first, or leave out jam=True.")
    guards = nest.require_legal(reversal, summary, remedy) + nest.speculation_guards(early, summary)
    return guarding.add_guards(function, nest.block, guards)


def _number_runs(body: ir.Block) -> dict[ir.Statement, int]:
    """Number the loop-free runs of statements. In each, one copy ends before the next starts."""
    numbers, found = count(), {}

    def visit(block: ir.Block) -> None:
        current = next(numbers)
        for statement in block:
            if not has_loops(statement):
                found.update(dict.fromkeys(ir.walk([statement]), current))
                continue
            found[statement] = next(numbers)
            for inner in statement.blocks:
                visit(inner)
            current = next(numbers)

    visit(body)
    return found
