"""This module builds run-time tests of the trip counts in a nest, for loop versioning.

For `for i in range(m): for j in range(n)`, the limits `(("i", 8), ("j", 4))` give the condition
`m <= 8 and n <= 4`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.ranges import extremes
from ast_tools.compiler.analysis.ranges.affine import Affine, Condition, at_most, every
from ast_tools.compiler.edits.names import has_name
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import OBJECT
from ast_tools.errors import UnsupportedError

TripCounts = tuple[tuple[str, int], ...]  # a number of iterations for each named loop


class ShortLoopGuard(ir.Guard):
    """A cutoff that keeps loops with few iterations on the plain code."""


class TrialGuard(ir.Guard):
    """A cutoff by the clock. Its test calls `start_trial`, and `lowering.trials` expands it."""


def build_trial(work: ast.expr, rates: Sequence[float], lengths: Iterable[ast.expr]) -> ir.Guard:
    """Return the guard for a nest of so many operations. See `runtime.trials.start_trial`."""
    given = work, syntax.tuple_of(*map(syntax.literal, rates)), *lengths
    start = syntax.call(syntax.runtime("trials.start_trial"), *given, type=OBJECT)
    why = "timing has found the plain loop faster on such sizes"
    return TrialGuard(start, why, silent=True, is_cost_check=True)


def find_lengths(function: ir.Function, root: ir.For) -> list[Affine]:
    """Return the trip counts of the nest that are not constant, and can be told before it."""
    levels, found = effects_of(function, [root]).levels, dict[Affine, Affine]()
    for loop in (loop for loop in ir.loops([root]) if loop in levels):
        around = [levels[s] for s, _ in ir.path_to((root,), loop) if s in levels]
        if (count := extremes.max_trips(levels[loop], around)) and count.value is None:
            found.setdefault(count - count.constant, count)
    return [*found.values()]


def short_condition(
    function: ir.Function, root: ir.For, most: TripCounts, summary: str
) -> Condition:
    """Return the condition, testable before `root`, that no named loop exceeds its limit."""
    levels, tests = effects_of(function, [root]).levels, []
    for name, limit in most:
        named = [loop for loop in ir.loops([root]) if has_name(loop, name)]
        if not named:
            remedy = "Name that loop itself, or loops inside it."
            raise UnsupportedError(summary, root.span, f"It holds no loop `{name}`.", remedy)
        for loop in named:
            around = [levels[s] for s, _ in ir.path_to((root,), loop) if s in levels]
            if (count := extremes.max_trips(levels[loop], around)) is None:
                cause = f"How long `{name}` is cannot be told before the nest starts."
                raise UnsupportedError(summary, loop.span, cause, f"Leave out `{name}`.")
            tests.append(at_most(count, limit))
    return every(tests)
