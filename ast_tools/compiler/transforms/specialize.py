"""The `specialize` step does loop versioning on trip counts, so that LLVM unrolls short loops.

for i in range(n):                  if m <= 4:
    for k in range(m):       ->         for i in range(n):
        y[i] += a[i, k]                     for k in range(min(m, 4)): ...
                                    else:
                                        ...  # as it was
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges.affine import apply_op
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import guarding, index_sets, prepare
from ast_tools.compiler.edits.names import find_loops, has_name
from ast_tools.compiler.edits.trip_counts import ShortLoopGuard, TripCounts, short_condition
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.transforms.formatting import format_step
from ast_tools.errors import UnsupportedError


@dataclass(frozen=True)
class Specialize:
    """Give the nest `loop` a second version, for when no loop exceeds its trip count in `most`."""

    loop: str
    most: TripCounts

    def __str__(self) -> str:
        return format_step("specialize", self.loop, dict(self.most))

    def apply(self, function: ir.Function) -> ir.Function:
        for at in range(len(find_loops(function, self.loop, self))):
            function = self.add_version(function, find_loops(function, self.loop, self)[at])
        return function

    def add_version(self, function: ir.Function, root: ir.For) -> ir.Function:
        summary = f"{self} cannot give loop `{root.name}` a second form"
        prepare.require_movable(function, root, summary)
        test = short_condition(function, root, self.most, summary)

        def cap_trips(loop: ir.Statement) -> ir.Block:
            most = min((n for name, n in self.most if has_name(loop, name)), default=None)
            if most is None or not isinstance(loop, ir.Loop) or loop.stride != 1:
                return (loop,)
            start, stop = evaluate(loop.start), evaluate(loop.stop)
            if start.is_opaque or stop.is_opaque:
                return (loop,)
            return (replace(loop, stop=apply_op("min", [stop, start + most]).node()),)

        if root.orelse:
            remedy = "Move it to after the loop."
            raise UnsupportedError(summary, root.span, "It has an `else`.", remedy)
        (copy,) = ir.transform((root,), cap_trips)
        short = index_sets.copy_subrange(prepare.require_counted(copy, summary), "short")  # type: ignore[arg-type]
        both = ir.Versions(test.node(), (short,), (root,), line=root.line)
        function = guarding.add_guards(function, [root]).replace_statements([root], [both])
        site = function.ancestors(both)[-1]
        if isinstance(site, ir.Guarded) and site.body == (both,):
            guards = tuple(_exempt_version(guard, both.test) for guard in site.guards)
            function = function.replace_statements([site], [replace(site, guards=guards)])
        return function.record(
            decisions.Transformed(root.place, f"has a second form for `{syntax.key(both.test)}`")
        )


def _exempt_version(guard: ir.Guard, taken: ast.expr) -> ir.Guard:
    """Keep a cutoff for short loops from failing when `taken` selects the second version."""
    if not isinstance(guard, ShortLoopGuard):
        return guard
    return replace(guard, fails=syntax.bool_op(ast.And(), [guard.fails, syntax.negate(taken)]))
