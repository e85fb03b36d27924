"""This analysis finds where statements may raise, themselves or in the helpers that they call."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.calls import Arguments
from ast_tools.compiler.analysis.accesses.values import Value
from ast_tools.compiler.analysis.accesses.walker import Walker
from ast_tools.compiler.analysis.effects.raising import may_raise_itself
from ast_tools.compiler.ir import syntax

_DIVISIONS = (ast.Div, ast.FloorDiv, ast.Mod)
_ALLOCATE_LIKE = (np.empty_like, np.zeros_like, np.ones_like, np.full_like, np.copy)


@dataclass(frozen=True, eq=False)
class Failure:
    node: ast.AST
    statement: ir.Statement  # the function's own statement, even if the node is in a helper
    helper: ir.Function | None  # the helper that holds the node, if any

    @property
    def divisor(self) -> ast.expr | None:
        return divisor_of(self.node)

    @property
    def is_check(self) -> bool:
        return isinstance(self.node, ast.Raise | ast.Assert)

    @property
    def kind(self) -> object:
        """A key that is equal for failures with the same exception and arguments, or None."""
        if self.divisor is not None:
            assert isinstance(self.node, ast.BinOp | ast.AugAssign)
            kinds = {type_.kind for x in syntax.children(self.node) if (type_ := syntax.type_of(x))}
            is_true = isinstance(self.node.op, ast.Div)
            return type(self.node.op), "complex" in kinds, is_true or "float" in kinds
        if isinstance(self.node, ast.Assert):
            return self.node
        return self.node if self.is_check and not syntax.names_read(self.node) else None


def divisor_of(node: ast.AST) -> ast.expr | None:
    """Return the right operand, if the node divides one number by another."""
    if not isinstance(node, ast.BinOp | ast.AugAssign) or not isinstance(node.op, _DIVISIONS):
        return None
    left, right = (node.left, node.right) if type(node) is ast.BinOp else (node.target, node.value)  # type: ignore[union-attr]
    types = map(syntax.type_of, (left, right))
    return right if all(type_ and type_.is_number for type_ in types) else None


def find_failures(function: ir.Function, block: Sequence[ir.Statement]) -> list[Failure]:
    """Return what may raise in the block. A call of unknown code counts; a MemoryError does not."""
    if not any(any(_own_failures(statement, function)) for statement in ir.walk(block)):
        return []
    finder = _Finder(function)
    finder.block(tuple(block))
    return [failure for failure in finder.found if failure.node not in finder.followed]


class _Finder(Walker):
    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        self.found: list[Failure] = []
        # Calls whose helper was analysed. Its statements are reported in place of the call.
        self.followed: set[ast.AST] = set()

    def run(self, statement: ir.Statement) -> None:
        helper = self.stack[-1] if self.stack else None
        own = self.statement if helper else statement
        self.found += [Failure(x, own, helper) for x in _own_failures(statement, self.function)]
        super().run(statement)

    def follow(self, helper: ir.Function, node: ast.expr, arguments: Arguments) -> Value:
        self.followed.add(node)
        self.pure_helpers.clear()  # Walk the helper again, since each call of it may fail.
        return super().follow(helper, node, arguments)


def _own_failures(statement: ir.Statement, function: ir.Function) -> Iterator[ast.AST]:
    if not isinstance(statement, ir.Guarded):
        nodes = (node for leaf in statement.leaves for node in syntax.walk(leaf))
        yield from (node for node in nodes if _may_fail(node, function))
    if isinstance(statement, ir.Loop) and not statement.stride:
        yield ast.Expr(statement.step)  # A step of zero raises.
    if isinstance(statement, ir.If | ir.While) and _is_array(statement.test):
        yield ast.Expr(statement.test)  # Testing an array raises unless it has one element.


def _may_fail(node: ast.AST, function: ir.Function) -> bool:
    if not may_raise_itself(node, function.options) or isinstance(node, ast.NamedExpr):
        return False
    if not isinstance(node, ast.Call):
        return True
    callee = syntax.bound_to(node.func)
    if isinstance(callee, syntax.Import) and callee.name.startswith("local_"):  # a stack allocation
        return not _is_nonnegative_size(node.args[0])
    if isinstance(callee, syntax.Import) or any(callee is like for like in _ALLOCATE_LIKE):
        return False
    if isinstance(callee, type) and issubclass(callee, BaseException | tuple):
        return False  # The enclosing `raise` is reported instead.
    if node.args and any(callee is known for known in (np.empty, np.zeros, np.ones, np.full)):
        return not _is_nonnegative_size(node.args[0])
    method = node.func if isinstance(node.func, ast.Attribute) else None
    if method and _is_array(method.value):
        return (
            method.attr not in ("copy", "fill", "sum") or method.attr == "sum" and bool(node.args)
        )
    return True


def _is_array(node: ast.AST) -> bool:
    return getattr(syntax.type_of(node), "kind", "") == "array"


def _is_nonnegative_size(node: ast.expr) -> bool:
    if isinstance(node, ast.Tuple):
        return all(map(_is_nonnegative_size, node.elts))
    whole = node.value if isinstance(node, ast.Subscript) else node
    is_length = flow.is_shape(whole) or syntax.is_call_to(node, len)
    return is_length or syntax.info(node).nonnegative or (syntax.integer_of(node) or -1) >= 0
