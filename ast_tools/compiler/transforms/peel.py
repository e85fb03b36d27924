"""The `peel` step does loop peeling, so that a loop's interior needs no clamp, wrap or test.

for i in range(n):                      for i in range(min(1, n)):
    b[i] = a[max(i - 1, 0)]      ->         b[i] = a[max(i - 1, 0)]
                                        for i in range(1, n):
                                            b[i] = a[i - 1]
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges.affine import apply_op
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import guarding
from ast_tools.compiler.edits.index_sets import copy_subrange, prepare_split
from ast_tools.compiler.edits.interior import MAX_MARGIN, Interior
from ast_tools.compiler.edits.names import find_loops
from ast_tools.compiler.ir import decisions
from ast_tools.compiler.ir.syntax import expression
from ast_tools.compiler.transforms.formatting import format_step
from ast_tools.errors import UnsupportedError

_HUGE = "a margin is so large that the middle's range could overflow"


@dataclass(frozen=True)
class Peel:
    """Give the iterations near each end of a loop's range a loop of their own."""

    loop: str

    def __str__(self) -> str:
        return format_step("peel", self.loop)

    def apply(self, function: ir.Function) -> ir.Function:
        found, before = find_loops(function, self.loop, self), function
        for at in range(len(found)):
            again = find_loops(function, self.loop, self)
            function = self.peel(function, again[at]) if at < len(again) else function
        if function is before:
            raise UnsupportedError(
                f"{self} found no edge in loop `{found[0].name}`",
                found[0].span,
                "No comparison, min, max, abs or % of its index changes near an end of its range.",
                "Name the loop whose index is clamped, wrapped or tested, or leave out peel.",
            )
        return function

    def peel(self, function: ir.Function, old: ir.For) -> ir.Function:
        summary = f"{self} cannot cut loop `{old.name}`"
        before, loop = prepare_split(function, old, summary)
        interior = Interior(function, old, loop)
        if not interior.lows and not interior.highs:
            return function
        _require_assigned(function, old, interior, summary)
        start, stop = evaluate(loop.start), evaluate(loop.stop)
        low, high = (
            apply_op("max", [start, *interior.lows]),
            apply_op("min", [stop, *interior.highs]),
        )
        inside = replace(loop, body=interior.body, orelse=(), comments=())
        new: list[ir.Statement] = [inside]
        if low != start:
            inside = replace(inside, start=low.node())
            new = [copy_subrange(loop, "edge", stop=apply_op("min", [low, stop]).node()), inside]
        if high != stop:
            new[-1] = replace(inside, stop=high.node())
            new.append(copy_subrange(loop, "edge", start=apply_op("max", [low, high]).node()))
        placed = ir.inherit_comments(old, [*before, *new, *loop.orelse])
        guards = [
            ir.Guard(expression("not -m < n < m", n=number, m=MAX_MARGIN), _HUGE, silent=True)
            for number in interior.typical.unbounded_parameters(*interior.lows, *interior.highs)
        ]
        function = guarding.add_guards(function, [old], guards).replace_statements([old], placed)
        return function.record(
            decisions.Transformed(old.place, "its edges are peeled, and its middle simplified")
        )


def _require_assigned(function: ir.Function, loop: ir.For, inside: Interior, summary: str) -> None:
    """Refuse if the interior reads a variable that only the edges assign: Numba cannot type it."""
    steps = ir.path_to(function.body, loop)
    owners = [*(owner for owner, _ in steps[1:]), loop]
    before = [
        s for (_, block), o in zip(steps, owners, strict=True) for s in block[: block.index(o)]
    ]
    assigned = flow.assigned([*before, *inside.body]) | {*function.parameters}
    for name in sorted(inside.unmerged & flow.read(inside.body) - assigned):
        cause = f"Only its edges assign `{name}`, which the rest of it reads."
        raise UnsupportedError(summary, loop.span, cause, "Give it a value before the loop.")
