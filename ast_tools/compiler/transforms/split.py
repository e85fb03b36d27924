"""The `split` step does index-set splitting at the index of an outer loop.

for i in range(n):                  for i in range(n):
    for j in range(n):       ->         for j in range(i):
        a[i, j] += a[j, i]                  a[i, j] += a[j, i]
                                        for j in range(i, n):
                                            a[i, j] += a[j, i]
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges.affine import TRUE, alternatives
from ast_tools.compiler.analysis.ranges.integers import evaluate, evaluate_test
from ast_tools.compiler.edits import bands, guarding, prepare
from ast_tools.compiler.edits.bounds import Prover
from ast_tools.compiler.edits.index_sets import copy_subrange, prepare_split
from ast_tools.compiler.edits.names import find_loops
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.transforms.formatting import format_step


@dataclass(frozen=True)
class Split:
    """Split `loop` in two at the index of loop `at`, plus `offset`. The order is unchanged."""

    loop: str
    at: str
    offset: int = 0

    def __str__(self) -> str:
        return format_step("split", self.loop, self.at, *([self.offset] if self.offset else []))

    def apply(self, function: ir.Function) -> ir.Function:
        for place in bands.positions_inside(function, self.loop, self.at, self):
            function = self.split(function, find_loops(function, self.loop, self)[place])
        return function

    def split(self, function: ir.Function, old: ir.For) -> ir.Function:
        summary = f"{self} cannot cut loop `{old.name}`"
        function = guarding.add_guards(function, [old])
        around = bands.find_enclosing(function, old, self.at) or old
        function, outer = prepare.canonicalize_in(function, around, summary)
        before, loop = prepare_split(function, old, summary)
        prover = Prover(function, old, [loop])
        point = evaluate(outer.index) + self.offset
        stop = prover.extreme("min", evaluate(loop.stop), point)
        start = prover.extreme("max", evaluate(loop.start), point)
        rest = replace(loop, start=start.node(), orelse=(), comments=())
        new = ir.inherit_comments(
            old, [*before, copy_subrange(loop, "head", stop=stop.node()), rest]
        )
        function = function.replace_statements([old], [*new, *loop.orelse])
        for part in new[-2:]:
            function = _tighten(function, part)
        return function.record(
            decisions.Transformed(old.place, f"split at {ast.unparse(point.node())}")
        )


def _tighten(function: ir.Function, part: ir.Statement) -> ir.Function:
    """Remove the bounds and tests that earlier steps added and that this subrange makes moot."""

    def visit(old: ir.Statement) -> ir.Block:
        if not isinstance(old, ir.If | ir.Loop):
            return (old,)
        new = ir.map_blocks(old, lambda block: tuple(s for x in block for s in visit(x)))
        prover = Prover(function, old, [])
        if isinstance(new, ir.Loop):
            start, stop = _prune(prover, "max", new.start), _prune(prover, "min", new.stop)
            return (replace(new, start=start, stop=stop),)
        assert isinstance(new, ir.If)
        test = evaluate_test(new.test)
        for arm, condition in zip(new.blocks, (test.true, test.false), strict=True):
            if test.exact and _is_generated(new.test) and prover.implies(TRUE, condition):
                return ir.inherit_comments(new, arm)
        return (new,)

    return function.replace_statements([part], visit(part))


def _is_generated(test: ast.expr) -> bool:
    """Whether a step wrote the test. The user's branches stay, as they may decide a type."""
    comparisons = [node for node in syntax.walk(test) if isinstance(node, ast.Compare)]
    return bool(comparisons) and not any(syntax.info(node).source for node in comparisons)


def _prune(prover: Prover, op: str, bound: ast.expr) -> ast.expr:
    value = evaluate(bound)
    if syntax.info(bound).source or value.is_opaque or not alternatives(value, op)[1:]:
        return bound
    return prover.extreme(op, value).node()
