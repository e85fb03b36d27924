"""This module prices the accesses of a flattened loop, and finds its chains of latency."""

from __future__ import annotations

import ast
import math

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, varying
from ast_tools.compiler.analysis.cost import prices
from ast_tools.compiler.analysis.cost.prices import Price
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.strides import LaneStrides, memory_order
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.options import Options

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
            self.known[node] = price or prices.price_operation(node, self.options)
        return self.known[node]

    def of_element(self, node: ast.Subscript) -> Price:
        *rows, last = self.strides.of_element(node) + [1] * (syntax.key(node.value) in self.private)
        stores = isinstance(node.ctx, ast.Store)
        if last is None and not stores and all(step == 0 for step in rows):
            if varying.is_almost_consecutive(memory_order(node)[-1], self.body, self.variables):
                return prices.WRAPPED_LOAD
        if last is None or None in rows:
            return prices.SCATTER if stores else prices.GATHER
        if any(rows) or abs(last) > (1 if stores else _WIDEST_SHUFFLE):
            return prices.STRIDED_STORE if stores else prices.STRIDED_LOAD
        return prices.STORE if stores else prices.LOAD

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
