"""This module estimates how many operations a block takes, as a formula in its parameters."""

from __future__ import annotations

import ast
from collections.abc import Collection

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access, Effects
from ast_tools.compiler.analysis.failures import divisor_of
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import TRUE, Affine, alternatives, apply_op
from ast_tools.compiler.analysis.ranges.extremes import extreme, is_computable, max_trips
from ast_tools.compiler.analysis.ranges.integers import Level
from ast_tools.compiler.analysis.ranges.typical_values import is_extent
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.blocks import rewritable_blocks

UNKNOWN_TRIPS = 64  # the usual guess for a trip count that is not known
CALL_OPERATIONS = 16  # the operations that a call of a library function counts as
_DIVISION = 4  # the operations that `count_operations` takes a division for
_SHORT_TRIPS = 16  # the trip count that `count_operations` assumes for every loop
_SATURATION = 2**24  # more operations than any decision needs, and far from overflowing an int64
_MAX_COEFFICIENT = 2**40
_ONE_PASS = (np.dot, np.vdot, np.sum, np.mean, np.min, np.max, np.abs, np.sqrt, np.linalg.norm)


def loop_work(count: Affine, each: Affine, level: Level | None) -> Affine:
    """Return the work of `count` iterations. `level` is None if the count is a guess.

    A true trip count is too small to overflow the result. A mere bound, such as `sys.maxsize` in a
    loop that breaks, is not, so the estimate then saturates.
    """
    if level is not None and _is_only_a_bound(count, level):
        total = integers.product(apply_op("min", [count, Affine.of(_SATURATION)]), each)
        is_small = each.value is not None and each.value <= 64
        return total if is_small and total.terms else _saturate(total)
    total = integers.product(count, each)
    if level is None and total.value is not None:
        return _saturate(total)
    terms = tuple((atom, _clamp(coefficient)) for atom, coefficient in total.terms)
    return Affine(terms, _clamp(total.constant))


def _is_only_a_bound(count: Affine, level: Level) -> bool:
    if any((option.value or _SATURATION) < _SATURATION for option in alternatives(count, "min")):
        return False
    clamped = len(alternatives(level.stop - level.start, "min")) > 1
    if clamped and not all(map(is_extent, count.symbols())):
        return True
    return any(not isinstance(jump, ast.Continue) for jump in flow.jumps(level.loop.blocks[0]))


def _saturate(work: Affine) -> Affine:
    return apply_op("min", [work, Affine.of(_SATURATION)])


def _clamp(coefficient: int) -> int:
    return max(min(coefficient, _MAX_COEFFICIENT), -_MAX_COEFFICIENT)


def leading_terms(work: Affine) -> Affine:
    """Keep only the terms of the highest degree, so that an estimate is short enough to read."""

    def degree(atom: object) -> int:
        factors = getattr(atom, "factors", ())
        return sum(max((degree(x) for x, _ in f.terms), default=0) for f in factors) or 1

    most = max((degree(atom) for atom, _ in work.terms), default=0)
    return Affine(tuple(x for x in work.terms if degree(x[0]) == most)) if most else work


def wordwise_speedup(loop: ir.Statement) -> int:
    """Return how many times faster a loop is on words of bits: less if an array is unpacked."""
    arrays = [syntax.type_of(n.value) for n in ir.nodes([loop]) if isinstance(n, ast.Subscript)]
    has_unpacked = any(type_ and type_.kind == "array" and not type_.packed for type_ in arrays)
    return 4 if has_unpacked else 512


class WorkEstimator:
    """An estimator of the operations in a block. It never depends on the machine."""

    def __init__(self, effects: Effects, unknown: int, wordwise: Collection[object] = ()) -> None:
        """`unknown` is the guess for a trip count that is not known. Using it clears `is_known`.

        The `wordwise` loops will process packed bits 64 at a time.
        """
        self.wordwise = wordwise
        self.effects, self.unknown, self.is_known = effects, unknown, True
        self.first_guess: ast.AST | None = None  # the first code whose length had to be guessed

    def count(self, block: ir.Block, around: tuple[Level, ...]) -> Affine:
        total = Affine()
        for statement in block:
            nodes = (node for leaf in statement.leaves for node in syntax.walk(leaf))
            total += self.count_row_pass(statement, around) or sum(map(self.count_node, nodes))
            level = self.effects.levels.get(statement)
            if level is None:
                for inner in rewritable_blocks(statement):
                    total += self.count(inner, around)
                continue
            count, each = (
                max_trips(level, around),
                self.count(statement.blocks[0], (*around, level)),
            )
            if count is None:
                self.first_guess = (
                    self.first_guess
                    or statement.leaves[-2 if isinstance(statement, ir.Loop) else -1]
                )
                count, level = Affine.of(self.guess_trips() if each.value is not None else 4), None
            if statement in self.wordwise:
                count = (count + wordwise_speedup(statement) - 1) // wordwise_speedup(statement)
            total = loop_work(count, each, level) + _drop_small_constant(total)
        return apply_op("max", [total, Affine.of(1)]) if total.value is not None else total

    def count_row_pass(self, statement: ir.Statement, around: tuple[Level, ...]) -> Affine | None:
        """Count a statement such as `np.dot(a[i], b[:n])` as the total length of its 1-D slices."""
        nodes = list(ir.nodes([statement])) if isinstance(statement, ir.Simple) else []
        calls = (node for node in nodes if isinstance(node, ast.Call))
        types = filter(None, map(syntax.type_of, (n for n in nodes if type(n) is ast.Subscript)))
        if not any(type_.ndim for type_ in types) or not all(map(_is_one_pass, calls)):
            return None
        lengths: list[Affine | None] = []
        for access in (a for a in self.effects.accesses if a.statement is statement):
            sliced = [axis for axis, place in enumerate(access.index) if place.within != TRUE]
            if sliced[1:]:
                return None
            lengths += [_length(access, axis, around) for axis in sliced]
        known = [length for length in lengths if length is not None and is_computable(length)]
        return sum(known, Affine()) if known and len(known) == len(lengths) else None

    def guess_trips(self) -> int:
        self.is_known = False
        return self.unknown

    def count_node(self, node: ast.AST) -> int:
        type_ = syntax.type_of(node)
        if _is_small_array(node):
            return 1
        whole = isinstance(node, ast.BinOp | ast.Call | ast.Slice | ast.AugAssign) and (
            isinstance(node, ast.Slice) or type_ is not None and not type_.is_immutable
        )
        if isinstance(node, ast.Call) and not syntax.is_call_to(node, len):
            owner = [node.func.value] if isinstance(node.func, ast.Attribute) else []
            types = map(syntax.type_of, [*owner, *node.args])
            whole = whole or any(f is not None and f.kind == "array" for f in types)
        if whole or node in self.effects.looping_calls or isinstance(node, syntax.COMPREHENSIONS):
            self.first_guess = self.first_guess or (node if syntax.info(node).source else None)
            return self.guess_trips()
        return scalar_operations(node)


def _is_small_array(node: ast.AST) -> bool:
    """Return whether this allocates an array on the stack, with a small constant length."""
    callee = syntax.bound_to(node.func) if isinstance(node, ast.Call) else None
    if not isinstance(callee, syntax.Import) or callee.name not in ("local_empty", "local_zeros"):
        return False
    return 0 < (syntax.integer_of(node.args[0]) or 0) <= UNKNOWN_TRIPS  # type: ignore[attr-defined]


def _is_one_pass(call: ast.Call) -> bool:
    callee = syntax.bound_to(call.func)
    if isinstance(call.func, ast.Attribute) and syntax.type_of(call.func.value):
        callee = getattr(np, call.func.attr, None)
    return any(callee is known for known in _ONE_PASS)


def _length(access: Access, axis: int, around: tuple[Level, ...]) -> Affine | None:
    if ends := access.index[axis].ends:
        return extreme(ends[1] - ends[0] + 1, around, highest=True)
    array = None if access.index[axis].inside else access.base.node
    return integers.extent(array, axis) if array else None


def _drop_small_constant(total: Affine) -> Affine:
    """Drop the few operations that are negligible beside a loop."""
    return total if total.value is not None and total.value > 64 else total - total.constant


def scalar_operations(node: ast.AST) -> int:
    """Return the cost of one node on numbers, without its operands."""
    if isinstance(node, ast.Call):
        return 1 if syntax.is_call_to(node, len, min, max, abs, int, float) else CALL_OPERATIONS
    return 1 if isinstance(node, ast.BinOp | ast.AugAssign | ast.Compare | ast.Subscript) else 0


def count_operations(block: ir.Block) -> int:
    """Return a count for comparing two blocks, in which every loop is taken to be short."""

    def price(node: ast.AST) -> int:
        if isinstance(node, ast.Subscript) and flow.is_shape(node.value):
            return 0
        return _DIVISION if divisor_of(node) is not None else scalar_operations(node)

    total = 0
    for statement in block:
        if not isinstance(statement, ir.Guarded) and not flow.always_exits([statement]):
            total += sum(price(node) for leaf in statement.leaves for node in syntax.walk(leaf))
        repeats = _SHORT_TRIPS if isinstance(statement, ir.For | ir.While) else 1
        total += repeats * sum(map(count_operations, rewritable_blocks(statement)))
    return total
