"""This module measures one iteration of each loop of a nest: its operations and its accesses."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.cost import prices
from ast_tools.compiler.analysis.effects.folds import Fold
from ast_tools.compiler.analysis.effects.raising import may_raise_itself
from ast_tools.compiler.analysis.failures import divisor_of
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.options import Options
from ast_tools.compiler.schedule.cost.inner_loop import InnerLoop, Stride

_WHILE_TRIPS = 20  # the iterations that a `while` is assumed to run


@dataclass(frozen=True)
class Element:
    """An array element that a loop's body reads, writes, or both."""

    array: str
    size: int  # in bytes
    reads: bool
    writes: bool
    strides: dict[ir.Loop, Stride]
    # The loops that move it along each axis, the contiguous axis last.
    axes: tuple[frozenset[ir.Loop], ...]
    is_rare: bool  # whether it is touched only under a branch that is seldom taken


@dataclass
class Work:
    """The cost, in cycles, of the statements directly in one loop."""

    loops: tuple[ir.Loop, ...]  # that loop and those around it, outermost first
    elements: list[Element]
    vector: float = 0.0  # operations that vector code does for a whole register at once
    scalar: float = 0.0  # operations that it does for each number
    calls: float = 0.0  # calls of vector math, which LLVM cannot vectorize by itself
    wraps: float = 0.0  # `%` in an index, which vector code needs only at an edge
    branches: int = 0
    skipped: float = 0.0  # the fraction of the cost that is under a rare branch
    branch_calls: float = 0.0  # the part of `scalar` that is under a rare branch
    has_while: bool = False
    raises: bool = False  # It tests a varying divisor for zero, which keeps LLVM from vectorizing.


def measure_work(hot: InnerLoop) -> list[Work]:
    """Return the work of each loop, outermost first. Loops beside the innermost are left out."""
    found = []
    for depth, loop in enumerate(hot.loops, 1):
        own = [a for a in hot.nest.effects.accesses if a.levels and _owning_loop(a, hot) is loop]
        work = Work(tuple(hot.loops[:depth]), list(_elements(hot, own)))
        _measure(work, loop.body, 1.0, hot, under_branch=False)
        divisors = ((x, divisor_of(x)) for x in ir.nodes(loop.body if loop is hot.leaf else ()))
        varying = (x for x, by in divisors if by and syntax.names_read(by) & flow.assigned([loop]))
        work.raises = any(may_raise_itself(node, hot.function.options) for node in varying)
        work.skipped /= max(work.vector + work.scalar + work.calls, 1)
        found.append(work)
    return found


def _owning_loop(access: Access, hot: InnerLoop) -> ir.Statement | None:
    loops = [level.loop for level in access.levels if isinstance(level.loop, ir.For)]
    return hot.leaf if hot.leaf in loops else loops[-1] if loops else None


def _elements(hot: InnerLoop, accesses: list[Access]) -> Iterator[Element]:
    groups: dict[object, list[Access]] = {}
    for access in accesses:
        if access.base.type and access.base.type.kind == "array":
            opaque = any(place.value.is_opaque for place in access.index)
            place = syntax.key(access.node) if opaque else tuple(c.value for c in access.index)
            groups.setdefault((access.base, place), []).append(access)
    for first, *others in groups.values():
        assert first.base.type is not None
        writes = [access.writes for access in (first, *others)]
        strides = {loop: hot.stride(first, loop) for loop in hot.loops}
        order = -1 if first.base.type.layout == "F" else 1
        moving = [hot.loops_moving(first, axis) for axis in range(len(first.index))][::order]
        # Each loop counts along one axis only, since `a[i, i]` touches n elements, and not n * n.
        axes = tuple(loops.difference(*moving[:at]) for at, loops in enumerate(moving))
        size = first.base.type.element.itemsize if first.base.type.element.is_number else 8
        rare = all(_is_under_rare_branch(hot, access.statement) for access in (first, *others))
        yield Element(first.base.name, size, not all(writes), any(writes), strides, axes, rare)


def _is_under_rare_branch(hot: InnerLoop, statement: ir.Statement) -> bool:
    branches = (s for s in ir.walk(hot.leaf.body) if _may_be_rare(s, hot))
    return any(statement in ir.walk(branch.blocks[0]) for branch in branches)


def _may_be_rare(statement: ir.Statement, hot: InnerLoop) -> bool:
    """Whether the statement is an `if` with no `else`, decided by data and not by indices alone."""
    if not isinstance(statement, ir.If) or statement.orelse:
        return False
    computed = flow.assigned(hot.loops[:1]) - {loop.variable for loop in hot.loops}
    reads = any(isinstance(node, ast.Subscript) for node in ast.walk(statement.test))
    return reads or bool(syntax.names_read(statement.test) & computed)


def _is_skipped(hot: InnerLoop, around: ir.Loop, loop: ir.Loop) -> bool:
    """Whether a rare branch in the enclosing loop `around` decides if `loop` runs."""
    path = [*hot.function.ancestors(loop), loop]
    between = path[path.index(around) + 1 :]
    block = next(block for block in around.blocks if between[0] in block)
    earlier = block[: block.index(between[0])]
    leaving = (s for s in earlier if isinstance(s, ir.If) and flow.jumps(s.body))
    return any(_may_be_rare(statement, hot) for statement in (*between, *leaving))


def _measure(
    work: Work, block: ir.Block, weight: float, hot: InnerLoop, under_branch: bool
) -> None:
    for statement in block:
        if isinstance(statement, ir.For):
            continue
        trips = _WHILE_TRIPS if isinstance(statement, ir.While) else 1
        before, lanewise = work.vector + work.scalar + work.calls, work.scalar
        for leaf in statement.leaves:
            _measure_node(work, leaf, weight * trips, hot.function.options)
        if under_branch:
            work.skipped += work.vector + work.scalar + work.calls - before
            work.branch_calls += work.scalar - lanewise
        work.has_while |= trips > 1
        work.branches += isinstance(statement, ir.If)
        for inner in ir.rewritable_blocks(statement):
            _measure(work, inner, weight * trips, hot, under_branch or _may_be_rare(statement, hot))


def _measure_node(work: Work, node: ast.AST, weight: float, options: Options) -> None:
    if isinstance(node, ast.Subscript):  # LLVM keeps a plain address in a register.
        found = (prices.price_operation(part, options) for part in syntax.walk(node.slice))
        work.wraps += weight * sum(x.register for x in found if x is prices.INTEGER_DIVISION)
        return
    price = prices.price_operation(node, options)
    if price is prices.VECTOR_MATH:
        work.calls += weight * price.scalar
    elif price.lane or price is prices.INTEGER_DIVISION:
        work.scalar += weight * (price.register + price.lane)
    elif price is not prices.FREE:
        work.vector += weight * max(price.scalar, prices.FLOAT.scalar)
    for child in syntax.children(node):
        _measure_node(work, child, weight, options)


def folds_over(hot: InnerLoop, loop: ir.Loop) -> list[Fold | None]:
    """Return, for each value that the innermost body carries along `loop`, its `Fold` or None."""
    carried = flow.loop_carried(loop) & flow.assigned(hot.leaf.body)
    folds = [scalars.match_reduction(hot.function, loop.body, name) for name in sorted(carried)]
    return folds + list({(a.base, a.index): a.fold for a in hot.accumulated(loop)}.values())


class Body:
    """What the model needs to know of a nest, whatever its schedule and its sizes."""

    def __init__(self, hot: InnerLoop) -> None:
        self.works = measure_work(hot)
        self.folds = {loop: folds_over(hot, loop) for loop in hot.loops}
        self.item, leaf = hot.item_bytes, self.works[-1]
        self.operations = len(leaf.elements) + 2 * (leaf.vector + leaf.scalar + leaf.calls)
        kept = flow.loop_carried(hot.leaf)
        folding = [s for s in ir.walk(hot.leaf.body) if not s.blocks and kept & flow.assigned([s])]
        folding += [access.statement for access in hot.accumulated(hot.leaf)]
        self.folds_are_rare = all(_is_under_rare_branch(hot, statement) for statement in folding)
        pairs = zip(hot.loops, hot.loops[1:], strict=False)
        skipped = (at for at, pair in enumerate(pairs, 1) if _is_skipped(hot, *pair))
        # The loops outside a rare branch that skips the rest.
        self.gating_loops = hot.loops[: next(skipped, 0)]
        self.written = {e.array for work in self.works for e in work.elements if e.writes}
        # Neighbouring elements of one array share cache lines.
        self.arrays: dict[object, list[Element]] = {}
        for element in (element for work in self.works[::-1] for element in work.elements):
            self.arrays.setdefault((element.array, element.axes), []).append(element)
