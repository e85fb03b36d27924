"""The `skew` step does loop skewing, which can make a later interchange or tiling legal.

for i in range(m):                  for i in range(m):
    for j in range(n):       ->         for j in range(i, n + i):
        a[i, j] += a[i - 1, j + 1]          a[i, j - i] += a[i - 1, j - i + 1]
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import bands, copies, guarding, prepare
from ast_tools.compiler.edits.names import Names, find_loops
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.transforms.formatting import format_step


@dataclass(frozen=True)
class Skew:
    """Shift `loop` by `factor` times the index of the outer loop `by`. The order is unchanged."""

    loop: str
    by: str
    factor: int = 1

    def __str__(self) -> str:
        return format_step("skew", self.loop, self.by, *([self.factor] if self.factor != 1 else []))

    def apply(self, function: ir.Function) -> ir.Function:
        for at in bands.positions_inside(function, self.loop, self.by, self):
            function = self.shift(function, find_loops(function, self.loop, self)[at])
        return function

    def shift(self, function: ir.Function, old: ir.For) -> ir.Function:
        summary = f"{self} cannot shift loop `{old.name}`"
        prepare.require_movable(function, old, summary)
        function = guarding.add_guards(function, [old])
        around = bands.find_enclosing(function, old, self.by) or old
        function, outer = prepare.canonicalize_in(function, around, summary)
        loop = prepare.require_counted(old, summary)
        visible = copies.needs_assignment(loop, loop.target, flow.live_after(function, loop))
        before, loop = prepare.canonicalize(loop, Names.at(function, outer), own_index=visible)
        shift = evaluate(outer.index) * self.factor
        start, stop = ((evaluate(bound) + shift).node() for bound in (loop.start, loop.stop))
        index = (evaluate(loop.index) - shift).node()
        body = ir.substitute(loop.body, {loop.variable: index})
        known = tuple(syntax.substitute(fact, {loop.variable: index}) for fact in loop.facts)
        new = replace(loop, start=start, stop=stop, body=body, facts=known)
        function = function.replace_statements([old], [*before, new])
        return function.record(
            decisions.Transformed(old.place, f"skewed by {syntax.key(shift.node())}")
        )
