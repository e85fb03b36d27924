"""This module estimates one iteration of a flattened loop, in scalar code and in lanes.

Scalar code is bound by throughput, by the latency of recurrences and by mispredicted branches.
Vector code runs both arms of a divergent branch, runs a divergent loop until its last lane is done,
and pays for each lane of a gather or of a call that has no vector form.
"""

from __future__ import annotations

import ast
import math
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, varying
from ast_tools.compiler.analysis.cost.prices import FLOAT, FREE, INTEGER, LIBRARY
from ast_tools.compiler.analysis.cost.work import count_operations
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.strides import LaneStrides, memory_order
from ast_tools.compiler.edits import copies
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.lowering.masks import is_costly
from ast_tools.compiler.lowering.vectors import control, prefetching
from ast_tools.compiler.lowering.vectors.marks import AllLanes
from ast_tools.compiler.normalize.flattening.values import FlatBody
from ast_tools.compiler.schedule.cost.operations import Prices
from ast_tools.host.target import Host

UNIFORM_TRIPS, _DIVERGENT_TRIPS = 50, 12  # guesses, for loops whose trip count is not known
_BLEND = 0.5  # cycles for each register and variable that a divergent branch or loop must merge
_BRANCH, _LOOP_EXIT = 2.0, 7.0  # the mean cycles that mispredictions cost, where data decides
# The cycles to reach the next row of an array, when walking down a column. Scalar code finds most
# rows in the cache, where the column before has left them, but each vector needs new lines.
_NEW_ROW, _NEW_LINES = 16.0, 32.0
_LIKELY = 0.65  # how often a branch takes its longer arm
_NEEDED = 0.85  # how often some lane takes an arm that the others could skip
_OVERLAP = 0.4  # the share of an iteration's longest chain that the next iteration cannot hide
_WAITING = 0.12  # how much longer a divergent loop runs, for each doubling of the lanes
_SPILLING = 0.2  # how much slower arithmetic is, when the live vectors fill the registers twice


class _Context(NamedTuple):
    lanes: int  # 1 for scalar code
    active: float = 1.0  # the share of the lanes that run the statement
    runs: float = 1.0  # how often it runs in an iteration


class IterationModel:
    """The cost of an iteration of `loop`, given its flat body."""

    def __init__(self, function: ir.Function, loop: ir.Loop, flat: FlatBody, host: Host) -> None:
        block, self.regroups = flat.block, flat.is_loose or function.options.may_reassociate
        self.options, self.host, self.index = function.options, host, loop.variable
        carried = flow.loop_carried(loop)
        self.block = control.remove_jumps(block, carried, Names(flow.assigned(block)))
        self.divergence = varying.Divergence(self.block, {loop.variable, *carried}, carried)
        variables = self.divergence.variables
        self.strides = LaneStrides(self.block, loop.variable, loop.stride or 1, variables)
        self.prices = Prices(self.block, self.divergence, self.strides, self.options)
        self.chains: dict[ir.Statement, tuple[float, float]] = {}
        self.losses = defaultdict[ast.AST, float](float)  # the cycles spent lane by lane

    @cached_property
    def width(self) -> int:
        """The lanes in one register: those of the widest float, or else of the widest element."""
        nodes = (x for x in ir.nodes(self.block) if isinstance(x, ast.BinOp | ast.Subscript))
        typed = [
            (x, t) for x in nodes if (t := type_of(x)) and t.is_number and self.divergence.varies(x)
        ]
        floats = [type_.itemsize for _, type_ in typed if type_.kind == "float"]
        elements = [max(t.itemsize, 2) for x, t in typed if isinstance(x, ast.Subscript)]
        return self.host.vector_bytes // max(floats or elements or [8])

    @cached_property
    def pressure(self) -> float:
        """The share of the registers that the live variables need, at one register each."""
        vectors = self.divergence.variables - self.prices.private
        most = max(
            (len(live & vectors) for live in self.divergence.live.before.values()), default=0
        )
        return most / self.host.vector_registers

    def cycles(self, lanes: int) -> float:
        """Return the cycles for `lanes` iterations at once. With 1, they are the scalar code's."""
        self.losses.clear()
        own, nested = self.block_cycles(self.block, _Context(lanes))
        return max(own, self.critical_path(self.block) * _OVERLAP) + nested

    def gathers(self, lanes: int) -> bool:
        """Whether accesses that go lane by lane take much of the time."""
        total = self.cycles(lanes)
        return sum(n for node, n in self.losses.items() if syntax.is_array_access(node)) > total / 5

    def critical_path(self, block: ir.Block) -> float:
        straight = tuple(s for s in block if not isinstance(s, ir.For | ir.While))
        return max(self.prices.latency(straight, flow.upward_exposed(straight)).values(), default=0)

    def registers(self, context: _Context) -> float:
        count = max(context.lanes / self.width, 1)
        return count * (1 + _SPILLING * min(max(count * self.pressure - 1, 0), 2))

    def block_cycles(self, block: ir.Block, context: _Context) -> tuple[float, float]:
        """Return the cycles of the block's own operations, and those that overlap with nothing."""
        own = nested = 0.0
        for statement in block:
            if isinstance(statement, ir.Loop | ir.While):
                nested += self.loop_cycles(statement, context)
                continue
            own += self.leaf_cycles(statement, context)
            if isinstance(statement, ir.If) and not syntax.mark_of(statement.test, AllLanes):
                arms = self.branch_cycles(statement, context)
                own, nested = own + arms[0], nested + arms[1]
        return own, nested

    def branch_cycles(self, branch: ir.If, context: _Context) -> tuple[float, float]:
        diverges, own, nested = self.divergence.varies(branch.test), 0.0, 0.0
        is_masked = diverges and context.lanes > 1
        # An arm that raises or that ends a loop is seldom taken.
        usual = [not (flow.always_exits(x) or varying.ends_loop(x)) for x in branch.blocks]
        usual[1] &= not varying.is_going_flag(branch.test)
        sizes = [count_operations(arm) for arm in branch.blocks]
        for arm, is_usual, size in zip(branch.blocks, usual, sizes, strict=True):
            # A test mostly guards the longer arm, which is then the usual one.
            larger = _LIKELY if 2 * size > sum(sizes) else 1 - _LIKELY
            odds = float(is_usual) if not all(usual) else 0.5 if sizes[0] == sizes[1] else larger
            share = odds
            if is_masked and not flow.always_exits(arm):
                share = _NEEDED if all(usual) and is_costly(ir.nodes(arm)) else 1.0
            active = context.active * (odds if diverges else 1)
            inside = self.block_cycles(arm, _Context(context.lanes, active, context.runs * share))
            own, nested = own + share * inside[0], nested + share * inside[1]
        if is_masked:
            own += self.registers(context) * _BLEND * (1 + len(self.divergence.merged(branch)))
        return own, nested + (_BRANCH if diverges and not is_masked and all(usual) else 0)

    def leaf_cycles(self, statement: ir.Statement, context: _Context) -> float:
        total, registers = 0.0, self.registers(context)
        for node in (x for leaf in statement.leaves for x in syntax.walk(leaf)):
            if (price := self.prices.of(node)) is FREE:
                continue
            if context.lanes == 1 or not self.divergence.varies(node):
                total += price.scalar
                continue
            by_lane = price.lane * context.lanes * (context.active if price is LIBRARY else 1)
            self.losses[node] += by_lane * context.runs
            total += price.register * registers + by_lane
        return total

    def loop_cycles(self, loop: ir.Loop | ir.While, context: _Context) -> float:
        breaks = copies.has_break(loop.body)
        diverges = self.divergence.varies(*loop.leaves, *(loop.body[-1].leaves if breaks else ()))
        known = copies.constant_trips(loop) if isinstance(loop, ir.Loop) else None
        guess = _DIVERGENT_TRIPS if diverges or breaks else UNIFORM_TRIPS
        trips = guess if known is None else min(known, guess) if breaks else known
        waiting = 1 + _WAITING * math.log2(context.lanes) if diverges else 1
        inside = _Context(context.lanes, context.active / waiting, context.runs * trips * waiting)
        own, nested = self.block_cycles(loop.body, inside)
        if loop not in self.chains:
            self.chains[loop] = self.prices.recurrence(loop), self.critical_path(loop.body)
        recurrence, path = self.chains[loop]
        if isinstance(loop, ir.While):
            own += self.leaf_cycles(loop, inside)
        elif not diverges and context.lanes == 1 and trips >= 16:
            if (not nested or _only_counts(loop)) and self.vectorizes_alone(loop, recurrence):
                return 10 + trips * own / (0.7 * self.width)
        if isinstance(loop, ir.Loop):
            columns = prefetching.find_columns(loop, self.strides, self.index)
            own += len(columns) * (_NEW_ROW if context.lanes == 1 else _NEW_LINES)
        if diverges and context.lanes > 1:
            own += 1 + self.registers(context) * _BLEND * len(self.divergence.merged(loop))
        chain = max(recurrence if trips > 8 else recurrence / 2, path * _OVERLAP)
        return trips * waiting * (max(own, chain) + nested) + (_LOOP_EXIT if diverges else 0)

    def vectorizes_alone(self, loop: ir.Loop, recurrence: float) -> bool:
        """Whether LLVM or the search would vectorize this inner loop, along its own index."""
        allowed = 2 * FLOAT.latency if self.regroups else INTEGER.latency
        nodes, changing = list(ir.nodes(loop.body)), flow.assigned(loop.body)
        if ir.loops(loop.body) or abs(loop.stride or 0) != 1 or recurrence > allowed:
            return False
        for node in (x for x in nodes if isinstance(x, ast.Subscript)):
            *rows, last = memory_order(node)
            if syntax.names_read(*rows) & {loop.variable, *changing}:
                return False
            if integers.evaluate(last, changing).is_opaque:
                return False
        return LIBRARY not in map(self.prices.of, nodes)


def _only_counts(loop: ir.Loop) -> bool:
    """Whether the loop only adds to integers, under tests that LLVM would turn into masks."""
    if any(isinstance(s, ir.While) for s in ir.walk(loop.body)) or any(flow.jumps(loop.body)):
        return False
    nodes = list(ir.nodes(loop.body))
    if any(isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Store) for x in nodes):
        return False
    types = ir.variable_types(loop.body)
    return all(name in types and types[name].kind != "float" for name in flow.loop_carried(loop))
