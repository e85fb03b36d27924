"""The `skew` step."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ast_tools import ir, syntax
from ast_tools.analysis import flow
from ast_tools.analysis.integers import evaluate
from ast_tools.errors import UnsupportedError
from ast_tools.transforms import copies, guarding, prepare
from ast_tools.transforms.names import Names, find, is_called
from ast_tools.transforms.spelling import spelt


@dataclass(frozen=True)
class Skew:
    """Shift a loop by a multiple of an outer index. The order stays, for others to change.

    for i in range(m):                  for i in range(m):
        for j in range(n):       ->         for j in range(i, n + i):
            a[i, j] += a[i - 1, j + 1]          a[i, j - i] += a[i - 1, j - i + 1]
    """

    loop: str
    by: str
    factor: int = 1

    def __str__(self) -> str:
        return spelt("skew", self.loop, self.by, *([self.factor] if self.factor != 1 else []))

    def apply(self, function: ir.Function) -> ir.Function:
        find(function, self.by, self)
        named = find(function, self.loop, self)
        places = [at for at, loop in enumerate(named) if self.outer(function, loop)]
        if not places:
            raise UnsupportedError(
                f"{self} needs loop `{self.loop}` to be inside loop `{self.by}`",
                named[0].span,
                remedy="Name the inner loop first.",
            )
        for at in places:
            function = self.shift(function, find(function, self.loop, self)[at])
        return function

    def outer(self, function: ir.Function, loop: ir.For) -> ir.For | None:
        for owner, block in reversed(ir.route(function.body, loop)):
            if isinstance(owner, ir.For) and block is owner.body and is_called(owner, self.by):
                return owner
        return None

    def shift(self, function: ir.Function, old: ir.For) -> ir.Function:
        summary = f"{self} cannot shift loop `{old.name}`"
        prepare.require_movable(function, old, summary)
        function = guarding.guarded(function, [old])
        function, outer = prepare.prepared(function, self.outer(function, old) or old, summary)
        loop = prepare.counted_loop(old, summary)
        visible = copies.needs_assignment(loop, loop.target, flow.live_after(function, loop))
        before, loop = prepare.settled(loop, Names.at(function, outer), own_index=visible)
        shift = evaluate(outer.index) * self.factor
        start, stop = ((evaluate(bound) + shift).node() for bound in (loop.start, loop.stop))
        index = (evaluate(loop.index) - shift).node()
        body = ir.substitute(loop.body, {loop.variable: index})
        known = tuple(syntax.substitute(fact, {loop.variable: index}) for fact in loop.known)
        new = replace(loop, start=start, stop=stop, body=body, known=known)
        function = function.replacing([old], [*before, new])
        return function.noting(old, "step", f"skewed by {syntax.key(shift.node())}")
