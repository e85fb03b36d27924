"""This module estimates one iteration of a flattened loop, in scalar code and in lanes.

Scalar code is bound by throughput, by the latency of recurrences and by mispredicted branches.
Vector code runs both arms of a divergent branch, runs a divergent loop until its last lane is done,
and pays for each lane of a gather or of a call that has no vector form.
"""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, varying
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.edits import copies
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.lowering.vectors import control
from ast_tools.compiler.lowering.vectors.marks import AllLanes
from ast_tools.compiler.schedule.cost.body import is_scalar_call
from ast_tools.host.target import Host


@dataclass(frozen=True)
class Price:
    """The cycles of one operation: for a number, for a register, for each lane, and its latency."""

    scalar: float
    register: float
    lane: float = 0.0
    latency: float = 0.0


_FREE = Price(0, 0)
_INTEGER = Price(0.25, 0.4, latency=1)
_FLOAT = Price(0.4, 0.5, latency=3.5)
_DIVISION = Price(4, 9, latency=14)
_ROOT = Price(6, 14, latency=19)
_INTEGER_DIVISION = Price(7, 14, latency=16)
_VECTOR_MATH = Price(14, 24, latency=50)
_LIBRARY = Price(22, 2, 25, latency=50)
_LOAD, _STORE = Price(0.5, 0.8), Price(1, 1.5)
_STRIDED, _STRIDED_STORE = Price(0.6, 1, 1.1), Price(1, 1, 1.8)
_GATHER, _SCATTER = Price(0.8, 3, 1.8, latency=6), Price(1, 3, 3)
_BLEND = 0.5  # for each register and variable that a divergent branch or loop must merge
_MISPREDICTION = 14.0
_UNPREDICTABLE = 0.15  # how often a branch on an iteration's own data is mispredicted
_UNIFORM_TRIPS, _DIVERGENT_TRIPS = 50, 10  # guesses, for loops whose trip count is not known
_FORWARDING = 6.0  # the latency of a store and the load that reads it


class IterationModel:
    """The cost of an iteration of `loop`, whose flat body is `block`."""

    def __init__(self, function: ir.Function, loop: ir.Loop, block: ir.Block, host: Host) -> None:
        self.options, self.loop, self.host = function.options, loop, host
        carried = flow.loop_carried(loop)
        self.block = control.remove_jumps(block, carried, Names({*flow.assigned(block)}))
        self.private = varying.private_arrays(block)
        self.divergence = varying.Divergence(self.block, {loop.variable, *carried}, carried)
        self.ramps = self.find_ramps()
        self.prices: dict[ast.AST, Price] = {}
        self.chains: dict[ir.Statement, float] = {}
        self.losses: Counter[ast.AST] = Counter()  # the cycles that each node takes lane by lane

    @property
    def register_lanes(self) -> int:
        """The lanes that fill one register."""
        nodes = [
            x for x in ir.nodes(self.block) if isinstance(x, ast.BinOp | ast.Subscript | ast.Call)
        ]
        types = {
            t for x in nodes if (t := type_of(x)) and t.is_number and self.divergence.varies(x)
        }
        floats = [type_.itemsize for type_ in types if type_.kind == "float"]
        elements = [t.itemsize for x in nodes if type(x) is ast.Subscript and (t := type_of(x))]
        return (
            self.host.vector_bytes // max(floats or elements or [8], key=lambda n: n)
            if floats
            else self.host.vector_bytes // max(*elements, 2, 2)
            if elements
            else self.host.vector_bytes // 8
        )

    def find_ramps(self) -> dict[str, ast.expr]:
        """Return the variables that are assigned once, as a sum that includes the loop's index."""
        counts = Counter(
            x for s in ir.walk(self.block) for leaf in s.leaves for x in flow.rebound_names(leaf)
        )
        found: dict[str, ast.expr] = {}
        for node in (x for x in ir.nodes(self.block) if isinstance(x, ast.Assign)):
            name = getattr(node.targets[0], "id", "")
            if (
                counts[name] == 1
                and integers.is_integer(node.value)
                and name in self.divergence.variables
            ):
                found[name] = syntax.substitute(node.value, found)
                if self.slope(found[name], {}) is None:
                    del found[name]
        return found

    def slope(self, index: ast.expr, ramps: dict[str, ast.expr]) -> int | None:
        """Return how far an index moves from lane to lane, or None if that is not a constant."""
        if not self.divergence.varies(index):
            return 0
        if isinstance(index, ast.Name):
            return (
                self.loop.stride
                if index.id == self.loop.variable
                else self.slope(ramps[index.id], {})
                if index.id in ramps
                else None
            )
        if not isinstance(index, ast.BinOp):
            return None
        left, right = self.slope(index.left, ramps), self.slope(index.right, ramps)
        if left is None or right is None:
            return None
        if isinstance(index.op, ast.Add | ast.Sub):
            return left + right if isinstance(index.op, ast.Add) else left - right
        factor = syntax.integer_of(index.left) or syntax.integer_of(index.right)
        return (left + right) * factor if isinstance(index.op, ast.Mult) and factor else None

    # Operations

    def price(self, node: ast.AST) -> Price:
        if node not in self.prices:
            self.prices[node] = self.find_price(node)
        return self.prices[node]

    def find_price(self, node: ast.AST) -> Price:
        if isinstance(node, ast.Subscript):
            return self.price_access(node) if getattr(type_of(node.value), "ndim", 0) else _FREE
        if not isinstance(node, ast.BinOp | ast.AugAssign | ast.Call | ast.Compare | ast.IfExp):
            return _FREE
        if elementary.has_vector_form(node, self.options):
            return _VECTOR_MATH
        if syntax.calls_runtime(node, "local_empty"):
            return _FREE
        is_float = getattr(type_of(node), "kind", "") == "float"
        operator = getattr(node, "op", None)
        if is_scalar_call(node) or is_float and isinstance(operator, ast.Mod | ast.FloorDiv):
            return _LIBRARY
        name = getattr(syntax.bound_to(getattr(node, "func", node)), "__name__", "")
        divisor = getattr(node, "right", None) or getattr(node, "value", node)
        if isinstance(operator, ast.Div) or name == "divide":
            is_reciprocal = self.options.may_reassociate and not syntax.names_read(divisor)
            return _FLOAT if is_reciprocal else _DIVISION
        if isinstance(operator, ast.FloorDiv | ast.Mod) and syntax.integer_of(divisor) is None:
            return _INTEGER_DIVISION
        return _ROOT if name == "sqrt" else _FLOAT if is_float else _INTEGER

    def price_access(self, node: ast.Subscript) -> Price:
        parts, array, stores = (
            syntax.indices(node),
            type_of(node.value),
            isinstance(node.ctx, ast.Store),
        )
        assert array is not None
        slopes = [self.slope(part, self.ramps) for part in parts][
            :: -1 if array.layout == "F" else 1
        ]
        if syntax.key(node.value) in self.private:
            slopes.append(1)
        last = parts[0 if array.layout == "F" else -1]
        if slopes[-1] is None and not stores and not any(x != 0 for x in slopes[:-1]):
            if varying.is_almost_consecutive(last, self.block, self.divergence.variables):
                return Price(_LOAD.scalar, 3)
        if None in slopes:
            return _SCATTER if stores else _GATHER
        if any(slopes[:-1]) or abs(slopes[-1] or 0) > (1 if stores else 4):
            return _STRIDED_STORE if stores else _STRIDED
        return _STORE if stores else _LOAD

    # Statements

    def cycles(self, lanes: int) -> float:
        """Return the cycles for `lanes` iterations at once. With 1, they are the scalar code's."""
        self.losses.clear()
        own, nested = self.block_cycles(self.block, lanes, 1.0, 1.0)
        # The CPU overlaps the end of one iteration with the start of the next.
        return max(own, self.longest_chain(self.block, None) / (3 if lanes == 1 else 2)) + nested

    def block_cycles(
        self, block: ir.Block, lanes: int, active: float, runs: float
    ) -> tuple[float, float]:
        """Return the cycles of the block's own operations, and those of its loops.

        `active` is the share of the lanes that run the block, and `runs` is how often it runs.
        """
        own = nested = 0.0
        registers = max(lanes / self.width, 1)
        for statement in block:
            if isinstance(statement, ir.Loop | ir.While):
                nested += self.loop_cycles(statement, lanes, active, runs)
                continue
            own += self.leaf_cycles(statement, lanes, active, runs)
            if not isinstance(statement, ir.If) or syntax.mark_of(statement.test, AllLanes):
                continue
            diverges = self.divergence.varies(statement.test)
            is_flag = isinstance(statement.test, ast.Name) and statement.test.id.startswith("going")
            odds = (
                [1.0, 0.0]
                if is_flag
                else [0.0 if flow.always_exits(arm) else 0.5 for arm in statement.blocks]
            )
            odds = [x / sum(odds) if sum(odds) else 0 for x in odds]
            for arm, odd in zip(statement.blocks, odds, strict=True):
                share = float(odd > 0) if diverges and lanes > 1 else odd
                inside = self.block_cycles(
                    arm, lanes, active * (odd if diverges else 1), runs * share
                )
                own, nested = own + share * inside[0], nested + share * inside[1]
            if diverges and lanes > 1:
                own += registers * _BLEND * (1 + len(self.merged(statement)))
            elif diverges and not is_flag and all(odds):
                nested += _MISPREDICTION * _UNPREDICTABLE
        return own, nested

    def merged(self, statement: ir.Statement) -> Collection[str]:
        return flow.assigned([statement]) & self.divergence.live.after[statement]

    def leaf_cycles(self, statement: ir.Statement, lanes: int, active: float, runs: float) -> float:
        total, registers = 0.0, max(lanes / self.width, 1)
        for node in (x for leaf in statement.leaves for x in syntax.walk(leaf)):
            price = self.price(node)
            if price is _FREE:
                continue
            if lanes == 1 or not self.divergence.varies(node):
                total += price.scalar
                continue
            by_lane = price.lane * lanes * (active if price is _LIBRARY else 1)
            self.losses[node] += by_lane * runs
            total += price.register * registers * self.crowding(registers) + by_lane
        return total

    def loop_cycles(
        self, loop: ir.Loop | ir.While, lanes: int, active: float, runs: float
    ) -> float:
        breaks = copies.has_break(loop.body)
        diverges = (
            self.divergence.varies(*loop.leaves)
            or breaks
            and self.divergence.varies(*loop.body[-1].leaves)
        )
        known = copies.constant_trips(loop) if isinstance(loop, ir.Loop) else None
        guess = _DIVERGENT_TRIPS if diverges or breaks else _UNIFORM_TRIPS
        trips = guess if known is None else min(known, guess) if breaks else known
        waiting = 1 + 0.17 * math.log2(lanes) if diverges else 1
        inside = lanes, active / waiting, runs * trips * waiting
        own, nested = self.block_cycles(loop.body, *inside)
        own += self.leaf_cycles(loop, *inside) if isinstance(loop, ir.While) else 0.3
        if loop not in self.chains:
            self.chains[loop] = self.longest_chain(loop.body, loop)
        chain = self.chains[loop] * (1 if trips > 8 else 0.5)
        if lanes == 1 and not (diverges or nested) and trips >= 16 and self.vectorizes_alone(loop):
            return 10 + trips * own / (0.7 * self.width)
        exit_cost = _MISPREDICTION * (0.5 if diverges else 0)
        overhead = 1.0 + _BLEND * len(self.merged(loop)) if diverges and lanes > 1 else 0
        return trips * waiting * (max(own + overhead, chain) + nested) + exit_cost

    def vectorizes_alone(self, loop: ir.Loop | ir.While) -> bool:
        """Whether LLVM or the search would vectorize this inner loop, along its own index."""
        if not isinstance(loop, ir.Loop) or ir.loops(loop.body) or abs(loop.stride or 0) != 1:
            return False
        sums_only = self.options.may_reassociate and self.chains[loop] <= 2 * _FLOAT.latency
        nodes = list(ir.nodes(loop.body))
        if (
            self.chains[loop] > _INTEGER.latency
            and not sums_only
            or _LIBRARY in map(self.price, nodes)
        ):
            return False
        changing = flow.assigned(loop.body)
        for node in (x for x in nodes if isinstance(x, ast.Subscript)):
            *rows, last = syntax.indices(node)[
                :: -1 if getattr(type_of(node.value), "layout", "") == "F" else 1
            ]
            if (
                syntax.names_read(*rows) & {loop.variable, *changing}
                or integers.evaluate(last, changing).is_opaque
            ):
                return False
        return True

    @property
    def width(self) -> int:
        if "_width" not in vars(self):
            self._width = self.register_lanes
            live = (self.divergence.live.before[s] for s in ir.walk(self.block))
            self._pressure = max(
                (len(x & self.divergence.variables - self.private) for x in live), default=0
            )
        return self._width

    def crowding(self, registers: float) -> float:
        """Return the slowdown from spilling vectors that do not fit in the registers."""
        return 1 + 0.3 * min(max(registers * self._pressure / self.host.vector_registers - 1, 0), 2)

    def longest_chain(self, block: ir.Block, loop: ir.Loop | ir.While | None) -> float:
        """Return the latency of a loop's recurrence, or with None, that of the whole block."""
        carried = (
            flow.loop_carried(loop) | _recurrent_arrays(loop)
            if loop
            else flow.upward_exposed(block)
        )
        ready = dict.fromkeys(carried, 0.0)

        def finish(node: ast.AST) -> float:
            if isinstance(node, ast.Name):
                return ready.get(node.id, -math.inf)
            return (
                max(map(finish, syntax.children(node)), default=-math.inf)
                + self.price(node).latency
            )

        for statement in ir.walk(block):
            node = statement.leaves[0]
            if isinstance(node, ast.Assign | ast.AugAssign):
                done = finish(node if isinstance(node, ast.AugAssign) else node.value)
                for part in syntax.walk(node):
                    if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                        ready[part.id] = done
                    elif isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store):
                        if (name := syntax.key(part.value)) in carried:
                            ready[name] = max(done + _FORWARDING, ready[name])
        return max((ready[name] for name in (carried if loop else ready)), default=0.0)


def _recurrent_arrays(loop: ir.Loop | ir.While) -> set[str]:
    """Return the arrays in which an iteration of an innermost loop may read what the last wrote."""
    if not isinstance(loop, ir.Loop) or ir.loops(loop.body):
        return set()
    elements = [node for node in ir.nodes(loop.body) if isinstance(node, ast.Subscript)]
    stores = [node for node in elements if isinstance(node.ctx, ast.Store)]
    written = {syntax.key(node) for node in stores}
    fixed = {syntax.key(x.value) for x in stores if loop.variable not in syntax.names_read(x)}
    others = {
        syntax.key(x.value)
        for x in elements
        if syntax.key(x) not in written and loop.variable in syntax.names_read(x)
    }
    return fixed | others & {syntax.key(node.value) for node in stores}
