"""The `specialize` step."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges.affine import applied
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import cutting, guarding, prepare
from ast_tools.compiler.edits.lengths import TOO_SHORT, Lengths, are_short
from ast_tools.compiler.edits.names import find, is_called
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.transforms.spelling import spelt
from ast_tools.errors import UnsupportedError


@dataclass(frozen=True)
class Specialize:
    """Give a nest a second form, for when some loops in it are short. The compiler unrolls those.

    for i in range(n):                  if m <= 4:
        for k in range(m):       ->         for i in range(n):
            y[i] += a[i, k]                     for k in range(min(m, 4)): ...
                                        else:
                                            ...  # as it was
    """

    loop: str
    most: Lengths

    def __str__(self) -> str:
        return spelt("specialize", self.loop, dict(self.most))

    def apply(self, function: ir.Function) -> ir.Function:
        for at in range(len(find(function, self.loop, self))):
            function = self.doubled(function, find(function, self.loop, self)[at])
        return function

    def doubled(self, function: ir.Function, root: ir.For) -> ir.Function:
        summary = f"{self} cannot give loop `{root.name}` a second form"
        prepare.require_movable(function, root, summary)
        test = are_short(function, root, self.most, summary)

        def bounded(loop: ir.Statement) -> ir.Block:
            most = min((n for name, n in self.most if is_called(loop, name)), default=None)
            if most is None or not isinstance(loop, ir.Loop) or loop.stride != 1:
                return (loop,)
            start, stop = evaluate(loop.start), evaluate(loop.stop)
            if start.is_opaque or stop.is_opaque:
                return (loop,)
            return (replace(loop, stop=applied("min", [stop, start + most]).node()),)

        if root.orelse:
            raise UnsupportedError(
                summary, root.span, "It has an `else`.", "Move it to after the loop."
            )
        (copy,) = ir.transform((root,), bounded)
        short = cutting.piece(prepare.counted_loop(copy, summary), "short")  # type: ignore[arg-type]
        both = ir.Versions(test.node(), (short,), (root,), line=root.line)
        function = guarding.guarded(function, [root]).replacing([root], [both])
        site = function.ancestors(both)[-1]
        if isinstance(site, ir.Guarded) and site.body == (both,):
            guards = tuple(_sparing(guard, both.test) for guard in site.guards)
            function = function.replacing([site], [replace(site, guards=guards)])
        return function.record(
            decisions.Transformed(root.place, f"has a second form for `{syntax.key(both.test)}`")
        )


def _sparing(guard: ir.Guard, taken: ast.expr) -> ir.Guard:
    """A cutoff for short loops leaves to the second form those that it takes."""
    if guard.reason != TOO_SHORT:
        return guard
    return replace(guard, fails=syntax.joined(ast.And(), [guard.fails, syntax.negation(taken)]))
