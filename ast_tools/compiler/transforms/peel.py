"""The `peel` step."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges.affine import applied
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import guarding
from ast_tools.compiler.edits.cutting import cuttable, piece
from ast_tools.compiler.edits.middle import FARTHEST, Middle
from ast_tools.compiler.edits.names import find
from ast_tools.compiler.ir import decisions
from ast_tools.compiler.ir.syntax import expression
from ast_tools.compiler.transforms.spelling import spelt
from ast_tools.errors import UnsupportedError

_HUGE = "a margin is so large that the middle's range could overflow"


@dataclass(frozen=True)
class Peel:
    """Give a loop's edges loops of their own, so that its middle needs no clamp, wrap or test.

    for i in range(n):                      for i in range(min(1, n)):
        b[i] = a[max(i - 1, 0)]      ->         b[i] = a[max(i - 1, 0)]
                                            for i in range(1, n):
                                                b[i] = a[i - 1]
    """

    loop: str

    def __str__(self) -> str:
        return spelt("peel", self.loop)

    def apply(self, function: ir.Function) -> ir.Function:
        found, before = find(function, self.loop, self), function
        for at in range(len(found)):
            again = find(function, self.loop, self)
            function = self.cut(function, again[at]) if at < len(again) else function
        if function is before:
            raise UnsupportedError(
                f"{self} found no edge in loop `{found[0].name}`",
                found[0].span,
                "No comparison, min, max, abs or % of its index changes near an end of its range.",
                "Name the loop whose index is clamped, wrapped or tested, or leave out peel.",
            )
        return function

    def cut(self, function: ir.Function, old: ir.For) -> ir.Function:
        summary = f"{self} cannot cut loop `{old.name}`"
        before, loop = cuttable(function, old, summary)
        middle = Middle(function, old, loop)
        if not middle.lows and not middle.highs:
            return function
        _require_assigned(function, old, middle, summary)
        start, stop = evaluate(loop.start), evaluate(loop.stop)
        low, high = applied("max", [start, *middle.lows]), applied("min", [stop, *middle.highs])
        inside = replace(loop, body=middle.body, orelse=(), comments=())
        new: list[ir.Statement] = [inside]
        if low != start:
            inside = replace(inside, start=low.node())
            new = [piece(loop, "edge", stop=applied("min", [low, stop]).node()), inside]
        if high != stop:
            new[-1] = replace(inside, stop=high.node())
            new.append(piece(loop, "edge", start=applied("max", [low, high]).node()))
        placed = ir.in_place_of(old, [*before, *new, *loop.orelse])
        guards = [
            ir.Guard(expression("not -m < n < m", n=number, m=FARTHEST), _HUGE, silent=True)
            for number in middle.typical.unbounded(*middle.lows, *middle.highs)
        ]
        function = guarding.guarded(function, [old], guards).replacing([old], placed)
        return function.record(
            decisions.Transformed(old.place, "its edges are peeled, and its middle simplified")
        )


def _require_assigned(function: ir.Function, loop: ir.For, middle: Middle, summary: str) -> None:
    """Compiled code may not read a variable that nothing before it assigns."""
    steps = ir.route(function.body, loop)
    owners = [*(owner for owner, _ in steps[1:]), loop]
    before = [
        s for (_, block), o in zip(steps, owners, strict=True) for s in block[: block.index(o)]
    ]
    assigned = flow.assigned([*before, *middle.body]) | {*function.parameters}
    for name in sorted(middle.unmerged & flow.read(middle.body) - assigned):
        cause = f"Only its edges assign `{name}`, which the rest of it reads."
        raise UnsupportedError(summary, loop.span, cause, "Give it a value before the loop.")
