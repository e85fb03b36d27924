"""This analysis finds how far an array access moves from one lane of a vector to the next."""

from __future__ import annotations

import ast
from collections import Counter

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges.integers import is_integer
from ast_tools.compiler.ir import syntax


class LaneStrides:
    """The strides in `body`, where `index` moves by `step` and only `varying` differ by lane."""

    def __init__(self, body: ir.Block, index: str, step: int, varying: set[str]) -> None:
        self.varying, self.ramps = varying, {index: step}
        leaves = [leaf for statement in ir.walk(body) for leaf in statement.leaves]
        counts = Counter(name for leaf in leaves for name in flow.rebound_names(leaf))
        for node in (leaf for leaf in leaves if isinstance(leaf, ast.Assign)):
            name = getattr(node.targets[0], "id", "")
            if name in varying and counts[name] == 1 and is_integer(node.value):
                if slope := self.of_index(node.value):
                    self.ramps[name] = slope

    def of_index(self, index: ast.expr) -> int | None:
        """Return the step of an index from lane to lane, or None if that is not a constant."""
        if self.varying.isdisjoint(syntax.names_read(index)):
            return 0
        if not isinstance(index, ast.BinOp):
            return self.ramps.get(syntax.key(index))
        left, right = self.of_index(index.left), self.of_index(index.right)
        if left is None or right is None:
            return None
        if isinstance(index.op, ast.Add | ast.Sub):
            return left + right if isinstance(index.op, ast.Add) else left - right
        factor = syntax.integer_of(index.left) or syntax.integer_of(index.right)
        return (left + right) * factor if isinstance(index.op, ast.Mult) and factor else None

    def of_element(self, node: ast.Subscript) -> list[int | None]:
        return [self.of_index(index) for index in memory_order(node)]


def memory_order(node: ast.Subscript) -> list[ast.expr]:
    """Return an element's indices, with that of the contiguous axis last."""
    is_fortran = getattr(syntax.type_of(node.value), "layout", "") == "F"
    return syntax.indices(node)[:: -1 if is_fortran else 1]
