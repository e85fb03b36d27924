"""This module counts the operations of a block, including those of the helpers that it calls."""

from __future__ import annotations

import ast
from functools import reduce

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.evaluator import Value, views_in
from ast_tools.compiler.analysis.accesses.views import AxisRange
from ast_tools.compiler.analysis.accesses.walker import Walker
from ast_tools.compiler.analysis.cost.work import WorkEstimator, loop_work
from ast_tools.compiler.analysis.ranges import extremes, integers
from ast_tools.compiler.analysis.ranges.affine import Affine
from ast_tools.compiler.ir import syntax

_PER_ELEMENT = 8  # the operations per element of any whole-array access: between a copy and a sort


class WorkWalker(Walker):
    """A walk that sums operations in `work`, which becomes None if they have no known bound."""

    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        self.seen: list[ir.Statement] = []
        self.work: Affine | None = Affine()
        self.repeats = False  # whether the block may loop, or go through a whole array
        self.prices = WorkEstimator(self.effects, unknown=1)

    def add_work(self, *factors: Affine) -> None:
        trips = [
            extremes.max_trips(level, self.levels[:at]) for at, level in enumerate(self.levels)
        ]
        known = [n for n in (*trips, *factors) if n is not None and extremes.is_computable(n)]
        if self.work is None or len(known) < len(trips) + len(factors):
            self.work = None
        else:
            each = reduce(integers.product, factors)
            for count, level in reversed(list(zip(known, self.levels, strict=False))):
                each = loop_work(count, each, level)
            self.work += each

    def run(self, statement: ir.Statement) -> None:
        self.seen.append(statement)
        nodes = [node for leaf in statement.leaves for node in syntax.walk(leaf)]
        self.repeats |= isinstance(statement, ir.For | ir.While)
        self.add_work(Affine.of(max(sum(map(self.prices.count_node, nodes)), 1)))
        obstacles = len(self.effects.obstacles)
        super().run(statement)
        unbounded = self.recursions or any(map(_is_superlinear, nodes))
        if unbounded or len(self.effects.obstacles) > obstacles:
            self.work, self.repeats = None, True

    def touch(
        self, value: Value, node: ast.AST, writes: bool = False, appends: bool = False
    ) -> None:
        for view in () if appends else views_in(value):
            axes = [at for at, part in enumerate(view.parts) if isinstance(part, AxisRange)]
            if axes:
                self.repeats = True
                is_array = view.base.type and view.base.type.kind == "array"
                sizes = map(view.base.extent, axes) if is_array else [integers.unknown()]
                self.add_work(Affine.of(_PER_ELEMENT), *sizes)
        super().touch(value, node, writes, appends)


def _is_superlinear(node: ast.AST) -> bool:
    home = getattr(syntax.bound_to(node), "__module__", None) or ""
    product = isinstance(node, ast.MatMult) or getattr(node, "attr", "") in ("dot", "convolve")
    return product or home.startswith("numpy.linalg") or isinstance(node, syntax.COMPREHENSIONS)
