"""If-conversion turns branches into masks, so that several iterations can run together.

if x[i] > 0:                mask = load(x, i) > 0
    out[i] = y[i]    ->     store(out, i, load(y, i, mask), mask)

A mask says which iterations are active: those that take the path being translated. It is a vector
of bools in a vectorized loop, and a 64-bit word in a bit-sliced one. The operators on masks fold
the constant words `ALL` and `NONE`.
"""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.cost.prices import ONE_INSTRUCTION
from ast_tools.compiler.analysis.effects.raising import is_conversion
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL, Type

Mask = ast.expr | None  # None stands for every iteration

T = TypeVar("T")

WORD = Type("uint", "uint64")
ALL = syntax.call(syntax.runtime("bits.spread"), syntax.literal(True), type=WORD)
NONE = syntax.typed_literal(0, WORD)

_STORE_COST = 14  # A masked store costs about this many operations.
_BRANCH_COST = 32  # This many operations cost more than a mispredicted branch.


def _binary(left: ast.expr, operator: ast.operator, right: ast.expr) -> ast.expr:
    return syntax.copy_with(ast.BinOp(left, operator, right), type=syntax.type_of(left))


def invert(mask: ast.expr) -> ast.expr:
    if mask in (ALL, NONE):
        return NONE if mask is ALL else ALL
    if isinstance(mask, ast.UnaryOp):
        return mask.operand
    return syntax.copy_with(ast.UnaryOp(ast.Invert(), mask), type=syntax.type_of(mask))


def and_(left: Mask, right: ast.expr) -> ast.expr:
    if left is None or left is ALL or right is NONE:
        return right
    return left if right is ALL or left is NONE else _binary(left, ast.BitAnd(), right)


def or_(left: ast.expr, right: ast.expr) -> ast.expr:
    if left is NONE or right is ALL:
        return right
    return left if right is NONE or left is ALL else _binary(left, ast.BitOr(), right)


def xor(left: ast.expr, right: ast.expr) -> ast.expr:
    for constant, other in ((left, right), (right, left)):
        if constant in (ALL, NONE):
            return invert(other) if constant is ALL else other
    return _binary(left, ast.BitXor(), right)


def expand_update(node: ast.AugAssign) -> ast.expr:
    """Return `a + b` for `a += b`."""
    value = ast.BinOp(syntax.as_load(node.target), node.op, node.value)
    return syntax.copy_with(value, type=syntax.type_of(node))


def is_slow(node: ast.AST) -> bool:
    """Return whether this node, apart from its operands, calls a library or a helper."""
    if isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, ast.Pow):
        return syntax.integer_of(node.right if type(node) is ast.BinOp else node.value) is None  # type: ignore[union-attr]
    if not isinstance(node, ast.Call) or syntax.is_call_to(node, *ONE_INSTRUCTION):
        return False
    return not is_conversion(syntax.bound_to(node.func))


def is_costly(nodes: Iterable[ast.AST]) -> bool:
    """Return whether it pays to branch around these nodes when no iteration is active."""
    parts = list(nodes)
    operations = sum(isinstance(node, ast.BinOp | ast.AugAssign | ast.Call) for node in parts)
    stores = sum(isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Store) for x in parts)
    return operations + _STORE_COST * stores >= _BRANCH_COST or any(map(is_slow, parts))


class IfConverter(ABC):
    """Tracks the current mask while translating short circuits and conditional expressions."""

    def __init__(self) -> None:
        self.mask: Mask = None
        self.nonempty: tuple[Mask, ...] = ()  # masks known to have an active iteration
        self.emitted: list[ir.Statement] = []

    @abstractmethod
    def simple_to_mask(self, node: ast.expr) -> ast.expr:
        """Like `to_mask`, for an expression that has no short circuit or does not vary."""

    @abstractmethod
    def varies(self, node: ast.expr) -> bool:
        """Return whether the node differs between iterations, and so is translated in parts."""

    @abstractmethod
    def save_test(self, test: ast.expr, *users: ast.expr) -> ast.expr:
        """Return the test in a form that is cheap to repeat, if `users` need it as their mask."""

    @abstractmethod
    def narrow_mask(self, test: ast.expr, *users: ast.expr) -> Mask:
        """Return the mask for `users`, which only the iterations that pass the test evaluate."""

    @abstractmethod
    def any_active(self, mask: ast.expr) -> ast.expr:
        """Return a scalar test of whether the mask has an active iteration."""

    @contextmanager
    def under_mask(self, mask: Mask) -> Iterator[None]:
        outer, self.mask = self.mask, None if mask is ALL else mask
        yield
        self.mask = outer

    @contextmanager
    def capture(self) -> Iterator[list[ir.Statement]]:
        """Collect what is emitted in the block into a list, for the caller to place."""
        outer, self.emitted = self.emitted, []
        yield self.emitted
        self.emitted = outer

    @property
    def may_be_empty(self) -> bool:
        return self.mask is not None and self.mask not in self.nonempty

    @contextmanager
    def skip_if_empty(self, is_profitable: bool = True) -> Iterator[None]:
        """Put what is emitted in the block under a test that some iteration is active."""
        if self.mask is None or not (is_profitable and self.may_be_empty):
            yield
            return
        test, nonempty = self.any_active(self.mask), self.nonempty
        self.nonempty = (*nonempty, self.mask)
        with self.capture() as block:
            yield
        self.nonempty = nonempty
        self.emitted.append(ir.If(test, tuple(block)))

    def to_mask(self, node: ast.expr) -> ast.expr:
        """Return the mask of the iterations in which `node` is true."""
        if not self.varies(node):
            return self.simple_to_mask(node)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return invert(self.to_mask(node.operand))
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            links = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            tests = [syntax.copy_with(ast.Compare(a, [op], [b]), type=BOOL) for a, op, b in links]
            node = ast.BoolOp(ast.And(), [*tests])
        if not isinstance(node, ast.BoolOp):
            return self.simple_to_mask(node)
        is_and, result = isinstance(node.op, ast.And), self.to_mask(node.values[0])
        for operand in node.values[1:]:
            result = self.save_test(result, operand)
            with self.under_mask(self.narrow_mask(result if is_and else invert(result), operand)):
                result = (and_ if is_and else or_)(result, self.to_mask(operand))
        return result

    def translate_arms(
        self, node: ast.IfExp, test: ast.expr, translate: Callable[[ast.expr], T]
    ) -> list[T]:
        """Translate both arms of a conditional expression, each under its own mask."""
        arms = []
        for arm, taken in ((node.body, test), (node.orelse, invert(test))):
            with self.under_mask(self.narrow_mask(taken, arm)):
                arms.append(translate(arm))
        return arms
