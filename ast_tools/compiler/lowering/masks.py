"""Running several iterations at once through code that branches.

A mask says which of them take the way that is being translated: it is a vector of bools for lanes,
and the bits of an integer for words.

if x[i] > 0 and y[k] > 0:           mask = x[i] > 0
    out[i] = 1               ->     mask2 = mask & (load(y, k, mask) > 0)
                                    store(out, i, 1, mask2)
"""

from __future__ import annotations

import ast
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.effects.raising import is_conversion
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL, Type

Mask = ast.expr | None  # None stands for every iteration

T = TypeVar("T")

WORD = Type("uint", "uint64")
ALL = syntax.call(syntax.runtime("bits.spread"), syntax.literal(True), type=WORD)
NONE = syntax.typed_literal(0, WORD)

ONE_INSTRUCTION = (
    len, min, max, abs, int, float, bool, math.fabs, math.sqrt, math.floor, math.ceil, math.isnan,
    math.isinf, math.isfinite, math.copysign, np.absolute, np.sqrt, np.floor, np.ceil, np.isnan,
    np.isinf, np.isfinite, np.minimum, np.maximum, math.trunc, np.trunc, np.rint, np.fabs,
    np.copysign, np.square, np.divide,
)  # fmt: skip
_STORE = 14  # operations, for one under a mask
_MANY_OPERATIONS = 32  # cost more than a test that is mispredicted


def _binary(left: ast.expr, operator: ast.operator, right: ast.expr) -> ast.expr:
    return syntax.noted(ast.BinOp(left, operator, right), type=syntax.type_of(left))


def inverse(mask: ast.expr) -> ast.expr:
    if mask in (ALL, NONE):
        return NONE if mask is ALL else ALL
    if isinstance(mask, ast.UnaryOp):
        return mask.operand
    return syntax.noted(ast.UnaryOp(ast.Invert(), mask), type=syntax.type_of(mask))


def both(left: Mask, right: ast.expr) -> ast.expr:
    if left is None or left is ALL or right is NONE:
        return right
    return left if right is ALL or left is NONE else _binary(left, ast.BitAnd(), right)


def either(left: ast.expr, right: ast.expr) -> ast.expr:
    if left is NONE or right is ALL:
        return right
    return left if right is NONE or left is ALL else _binary(left, ast.BitOr(), right)


def differing(left: ast.expr, right: ast.expr) -> ast.expr:
    for constant, other in ((left, right), (right, left)):
        if constant in (ALL, NONE):
            return inverse(other) if constant is ALL else other
    return _binary(left, ast.BitXor(), right)


def is_slow(node: ast.AST) -> bool:
    """Is this one operation a call of a library or a helper?"""
    if isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, ast.Pow):
        return syntax.integer_of(node.right if type(node) is ast.BinOp else node.value) is None  # type: ignore[union-attr]
    if not isinstance(node, ast.Call) or syntax.calls(node, *ONE_INSTRUCTION):
        return False
    return not is_conversion(syntax.bound_to(node.func))


def is_costly(nodes: Iterable[ast.AST]) -> bool:
    """Is it worth a test, to skip these when no iteration needs them?"""
    parts = list(nodes)
    operations = sum(isinstance(node, ast.BinOp | ast.AugAssign | ast.Call) for node in parts)
    stores = sum(isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Store) for x in parts)
    return operations + _STORE * stores >= _MANY_OPERATIONS or any(map(is_slow, parts))


class Masking(ABC):
    """Translates branches, short circuits and conditional expressions, keeping `mask` current."""

    def __init__(self) -> None:
        self.mask: Mask = None
        self.busy: tuple[Mask, ...] = ()  # the masks that are known to hold some iteration
        self.emitted: list[ir.Statement] = []

    @abstractmethod
    def plain_truth(self, node: ast.expr) -> ast.expr:
        """As `truth`, for what has no short circuit."""

    @abstractmethod
    def varies(self, node: ast.expr) -> bool:
        """Must it be taken apart? Otherwise `plain_truth` can have it whole."""

    @abstractmethod
    def kept(self, test: ast.expr, *users: ast.expr) -> ast.expr:
        """A form of the test that is cheap to repeat, if these need it as their mask."""

    @abstractmethod
    def narrowed(self, test: ast.expr, *users: ast.expr) -> Mask:
        """The mask for these, which only the iterations that pass the test evaluate."""

    @abstractmethod
    def any_of(self, mask: ast.expr) -> ast.expr:
        """Whether it holds some iteration."""

    @contextmanager
    def under(self, mask: Mask) -> Iterator[None]:
        outer, self.mask = self.mask, None if mask is ALL else mask
        yield
        self.mask = outer

    @contextmanager
    def apart(self) -> Iterator[list[ir.Statement]]:
        """Gives what is emitted meanwhile, for the caller to place."""
        outer, self.emitted = self.emitted, []
        yield self.emitted
        self.emitted = outer

    @property
    def may_be_idle(self) -> bool:
        return self.mask is not None and self.mask not in self.busy

    @contextmanager
    def unless_idle(self, worthwhile: bool = True) -> Iterator[None]:
        """What is emitted meanwhile is skipped when no iteration comes this way."""
        if self.mask is None or not (worthwhile and self.may_be_idle):
            yield
            return
        test, busy, self.busy = self.any_of(self.mask), self.busy, (*self.busy, self.mask)
        with self.apart() as block:
            yield
        self.busy = busy
        self.emitted.append(ir.If(test, tuple(block)))

    def truth(self, node: ast.expr) -> ast.expr:
        """The mask of the iterations in which `node` is true."""
        if not self.varies(node):
            return self.plain_truth(node)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return inverse(self.truth(node.operand))
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            links = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            tests = [syntax.noted(ast.Compare(a, [op], [b]), type=BOOL) for a, op, b in links]
            node = ast.BoolOp(ast.And(), [*tests])
        if not isinstance(node, ast.BoolOp):
            return self.plain_truth(node)
        every, result = isinstance(node.op, ast.And), self.truth(node.values[0])
        for operand in node.values[1:]:
            result = self.kept(result, operand)
            with self.under(self.narrowed(result if every else inverse(result), operand)):
                result = (both if every else either)(result, self.truth(operand))
        return result

    def choice(
        self, node: ast.IfExp, test: ast.expr, translate: Callable[[ast.expr], T]
    ) -> list[T]:
        """Both arms of a conditional expression, each translated under its own mask."""
        arms = []
        for arm, taken in ((node.body, test), (node.orelse, inverse(test))):
            with self.under(self.narrowed(taken, arm)):
                arms.append(translate(arm))
        return arms
