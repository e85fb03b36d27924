"""This module prices the single operations of a flattened loop, for `iterations.py`.

The prices only have to rank loops, and were fitted to timings on x86-64.
"""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, varying
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.strides import LaneStrides, memory_order
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.options import Options
from ast_tools.compiler.schedule.cost.body import is_scalar_call


@dataclass(frozen=True, eq=False)
class Price:
    """The cycles of an operation: for a number, for a register, for each lane, and its latency."""

    scalar: float
    register: float
    lane: float = 0.0
    latency: float = 0.0


FREE = Price(0, 0)
INTEGER = Price(0.25, 0.4, latency=1)
FLOAT = Price(0.4, 0.5, latency=3.5)
LIBRARY = Price(22, 2, 25, latency=45)  # a call of the C library, made for each active lane
_DIVISION = Price(4, 8, latency=14)
_ROOT = Price(6, 12, latency=19)
_INTEGER_DIVISION = Price(7, 14, latency=16)
_INTEGER_POWER = Price(12, 2, 14, latency=20)
_VECTOR_MATH = Price(16, 24, latency=50)
_LOAD, _WRAPPED_LOAD, _STORE = Price(0.5, 0.8), Price(0.5, 3), Price(1, 1.5)
_STRIDED_LOAD, _STRIDED_STORE = Price(0.6, 1, 1.1), Price(1, 1, 1.8)
_GATHER, _SCATTER = Price(1.8, 3, 1.3, latency=6), Price(2, 3, 3)
_FORWARDING = 6.0  # the latency of a store and of the load that reads it
_WIDEST_SHUFFLE = 4  # the longest stride that vector code loads as a block


class Prices:
    def __init__(
        self, body: ir.Block, divergence: varying.Divergence, strides: LaneStrides, options: Options
    ) -> None:
        self.body, self.variables, self.strides = body, divergence.variables, strides
        self.options, self.private = options, varying.private_arrays(body)
        self.known: dict[ast.AST, Price] = {}

    def of(self, node: ast.AST) -> Price:
        """Return the price of a node, apart from its operands."""
        if node not in self.known:
            price = self.of_element(node) if syntax.is_array_access(node) else None
            self.known[node] = price or self.of_operation(node)
        return self.known[node]

    def of_operation(self, node: ast.AST) -> Price:
        if not isinstance(node, ast.BinOp | ast.AugAssign | ast.Call | ast.Compare | ast.IfExp):
            return FREE
        if syntax.calls_runtime(node, "local_empty"):
            return FREE
        if elementary.is_root(node, self.options):
            return _ROOT
        if elementary.has_vector_form(node, self.options):
            return _VECTOR_MATH
        is_float, operator = syntax.kind_of(node) == "float", getattr(node, "op", None)
        right = node.value if isinstance(node, ast.AugAssign) else getattr(node, "right", node)
        if isinstance(operator, ast.Pow) and integers.is_integer(right):
            return FLOAT if syntax.integer_of(right) is not None else _INTEGER_POWER
        if is_scalar_call(node) or is_float and isinstance(operator, ast.Mod | ast.FloorDiv):
            return LIBRARY
        name = getattr(syntax.bound_to(getattr(node, "func", node)), "__name__", "")
        if isinstance(operator, ast.Div) or name == "divide":
            is_reciprocal = self.options.may_reassociate and not syntax.names_read(right)
            return FLOAT if is_reciprocal else _DIVISION
        if isinstance(operator, ast.FloorDiv | ast.Mod) and syntax.integer_of(right) is None:
            return _INTEGER_DIVISION
        return _ROOT if name == "sqrt" else FLOAT if is_float else INTEGER

    def of_element(self, node: ast.Subscript) -> Price:
        *rows, last = self.strides.of_element(node) + [1] * (syntax.key(node.value) in self.private)
        stores = isinstance(node.ctx, ast.Store)
        if last is None and not stores and all(step == 0 for step in rows):
            if varying.is_almost_consecutive(memory_order(node)[-1], self.body, self.variables):
                return _WRAPPED_LOAD
        if last is None or None in rows:
            return _SCATTER if stores else _GATHER
        if any(rows) or abs(last) > (1 if stores else _WIDEST_SHUFFLE):
            return _STRIDED_STORE if stores else _STRIDED_LOAD
        return _STORE if stores else _LOAD

    def latency(self, block: ir.Block, sources: set[str]) -> dict[str, float]:
        """Return when each variable and array that depends on the `sources` gets its last value."""
        ready = dict.fromkeys(sources, 0.0)

        def finish(node: ast.AST) -> float:
            if isinstance(node, ast.Name):
                return ready.get(node.id, -math.inf)
            return (
                max(map(finish, syntax.children(node)), default=-math.inf) + self.of(node).latency
            )

        for node in (statement.leaves[0] for statement in ir.walk(block)):
            if isinstance(node, ast.Assign | ast.AugAssign):
                done = finish(node if isinstance(node, ast.AugAssign) else node.value)
                ready |= dict.fromkeys(flow.rebound_names(node), done)
                for array in {syntax.key(x.value) for x in _stores([node])} & sources:
                    ready[array] = max(done + _FORWARDING, ready[array])
        return ready

    def recurrence(self, loop: ir.Loop | ir.While) -> float:
        """Return the latency of the longest chain from one iteration to the next."""
        carried = flow.loop_carried(loop) | _recurrent_arrays(loop)
        ready = self.latency(loop.body, carried)
        return max((ready[name] for name in carried), default=0.0)


def _stores(roots: list[ast.AST]) -> list[ast.Subscript]:
    nodes = (node for root in roots for node in syntax.walk(root))
    return [x for x in nodes if isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Store)]


def _recurrent_arrays(loop: ir.Loop | ir.While) -> set[str]:
    """Return the arrays in which an iteration of an innermost loop reads what an earlier wrote."""
    if not isinstance(loop, ir.Loop) or ir.loops(loop.body):
        return set()
    elements = [node for node in ir.nodes(loop.body) if isinstance(node, ast.Subscript)]

    def is_behind(read: ast.Subscript, store: ast.Subscript) -> bool:
        pairs = zip(syntax.indices(read), syntax.indices(store), strict=False)
        gaps = [(integers.evaluate(a) - integers.evaluate(b)).value for a, b in pairs]
        is_fixed = loop.variable not in syntax.names_read(store)
        return None not in gaps and (is_fixed or sum(filter(None, gaps)) * (loop.stride or 1) < 0)

    return {
        syntax.key(store.value)
        for store in elements
        if isinstance(store.ctx, ast.Store)
        if any(syntax.is_same(x.value, store.value) and is_behind(x, store) for x in elements)
    }
