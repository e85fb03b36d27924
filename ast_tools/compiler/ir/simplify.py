"""This module is the algebraic simplifier, for int64 sums and for tests that a rewrite has decided.

It preserves values, types and effects, and leaves alone any expression that it cannot shorten.

    j - (i + 1) - 1     ->      j - i - 2
    x > 0 and True      ->      x > 0
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import TypeGuard

from ast_tools.compiler.ir.constants import literal_integer
from ast_tools.compiler.ir.info import Node, bound_to, copy_with, info, type_of
from ast_tools.compiler.ir.types import BOOL, INT64

Term = tuple[ast.expr, int]  # an expression and its coefficient


def fold_node(node: Node) -> Node:
    """Simplify one node, whose operands are already simplified."""
    new: ast.AST = node
    if isinstance(node, ast.BinOp | ast.UnaryOp) and _is_linear(node):
        new = _collect_terms(node)
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        truth = decided_value(node.operand)
        new = node if truth is None else decided_constant(not truth)
    elif isinstance(node, ast.Call) and (extreme := _min_or_max(node)):
        nested = [x for x in node.args if isinstance(x, ast.Call) and _min_or_max(x) is extreme]
        flat = [part for x in node.args for part in (x.args if x in nested else [x])]  # type: ignore[attr-defined]
        new = copy_with(node, args=flat) if nested else node
    elif isinstance(node, ast.BoolOp) and _is_boolean(node):
        new = _fold_connective(node)
    elif isinstance(node, ast.IfExp) and (truth := decided_value(node.test)) is not None:
        arm = node.body if truth else node.orelse
        new = arm if type_of(arm) and type_of(arm) == type_of(node) else node
    return new  # type: ignore[return-value]


# Sums. Arithmetic on int64 wraps around, so it may be reassociated freely.


def _literal(value: int) -> ast.expr:
    number = copy_with(ast.Constant(abs(value)), type=INT64)
    return number if value >= 0 else copy_with(ast.UnaryOp(ast.USub(), number), type=INT64)


def build_sum(terms: Sequence[Term], constant: int = 0) -> ast.expr:
    """Build a sum as a person would write it: additions, subtractions, then the constant."""
    result: ast.expr | None = None
    if constant > 0 and all(coefficient < 0 for _, coefficient in terms):
        result, constant = _literal(constant), 0
    parts = [
        (_scale(term, abs(coefficient)), coefficient)
        for term, coefficient in sorted(terms, key=lambda term: term[1] < 0)
    ]
    if not parts and result is None:
        return _literal(constant)
    for part, sign in [*parts, *([(_literal(abs(constant)), constant)] if constant else [])]:
        if result is not None:
            result = _binary(result, ast.Add() if sign > 0 else ast.Sub(), part)
        else:
            result = part if sign > 0 else copy_with(ast.UnaryOp(ast.USub(), part), type=INT64)
    assert result is not None
    return result


def _scale(term: ast.expr, coefficient: int) -> ast.expr:
    return term if coefficient == 1 else _binary(_literal(coefficient), ast.Mult(), term)


def _binary(left: ast.expr, op: ast.operator, right: ast.expr) -> ast.expr:
    return copy_with(ast.BinOp(left, op, right), type=INT64)


def _is_linear(node: ast.expr, in_int64_sum: bool = False) -> bool:
    """Whether this is an int64 `+`, `-` or scaling. With `in_int64_sum`, it may be untyped."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        operands = [node.operand]
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub | ast.Mult):
        operands = [node.left, node.right]
        if isinstance(node.op, ast.Mult) and all(literal_integer(x) is None for x in operands):
            return False
    else:
        return False
    if type_of(node) != INT64 and not (in_int64_sum and type_of(node) is None):
        return False
    return all(type_of(operand) in (INT64, None) for operand in operands)


def _terms(node: ast.expr, coefficient: int) -> Iterator[tuple[ast.expr | None, int]]:
    """Yield the terms of a sum with their coefficients. The term None stands for 1."""
    if (value := literal_integer(node)) is not None:
        yield None, coefficient * value
    elif not _is_linear(node, in_int64_sum=True):
        yield node, coefficient
    elif isinstance(node, ast.UnaryOp):
        yield from _terms(node.operand, -coefficient)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        if (scale := literal_integer(node.left)) is not None:
            yield from _terms(node.right, coefficient * scale)
        else:
            yield from _terms(node.left, coefficient * (literal_integer(node.right) or 0))
    elif isinstance(node, ast.BinOp):
        yield from _terms(node.left, coefficient)
        yield from _terms(node.right, coefficient if isinstance(node.op, ast.Add) else -coefficient)


def _collect_terms(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.BinOp):
        neutral = 1 if isinstance(node.op, ast.Mult) else 0
        if literal_integer(node.right) == neutral:
            return node.left
    constant, found = 0, list[Term]()
    for term, coefficient in _terms(node, 1):
        if term is None:
            constant += coefficient
        else:
            found.append((term, coefficient))
    if all(_is_pure(term) for term, _ in found):
        like: dict[str, Term] = {}
        for term, coefficient in found:
            first, so_far = like.get(key := ast.dump(term) if found[1:] else "", (term, 0))
            like[key] = first, so_far + coefficient
        found = [term for term in like.values() if term[1]]
    elif found != sorted(found, key=lambda term: term[1] < 0) or not all(f for _, f in found):
        return node  # A term with effects may be neither moved nor dropped.
    if any(abs(number) >= 2**63 for number in (constant, *(c for _, c in found))):
        return node
    new = build_sum(found, constant)
    return new if _size(new) < _size(node) else node


def _size(node: ast.expr) -> int:
    """Count terms and operators, plus one for each bracket and each constant in mid-sum."""
    if literal_integer(node) is not None or not _is_linear(node, in_int64_sum=True):
        return 1
    size = 1 + sum(_size(part) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
    if not _is_sum(node):
        return size
    left, right = node.left, node.right
    return size + _is_sum(right) + (_is_sum(left) and literal_integer(left.right) is not None)


def _is_sum(node: ast.expr) -> TypeGuard[ast.BinOp]:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)


def _min_or_max(call: ast.Call) -> object:
    """Return the builtin `min` or `max`, if this calls it on several int64 values."""
    callee = bound_to(call.func)
    on_integers = len(call.args) > 1 and all(type_of(x) == INT64 for x in call.args)
    return callee if on_integers and (callee is min or callee is max) else None


def _is_pure(node: ast.AST) -> bool:
    """Return whether the form of an expression shows that it neither raises nor has effects."""
    if isinstance(node, ast.Subscript):
        owner = type_of(node.value)
        fixed = owner and owner.kind == "tuple" and literal_integer(node.slice) is not None
        return bool(fixed) and _is_pure(node.value)
    if isinstance(node, ast.Attribute):
        owner = type_of(node.value)
        return bool(owner and owner.kind in ("array", "tuple")) and _is_pure(node.value)
    if isinstance(node, ast.Call):
        is_len = bound_to(node.func) is len and (x := type_of(node.args[0])) and x.kind == "array"
        return bool(_min_or_max(node) or is_len) and all(map(_is_pure, node.args))
    if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.Add | ast.Sub | ast.Mult):
        divides = isinstance(node.op, ast.FloorDiv | ast.Mod | ast.RShift)
        return divides and (literal_integer(node.right) or 0) > 0 and _is_pure(node.left)
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.BoolOp):
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        return all(_is_pure(part) and not _is_aggregate(part) for part in parts)
    return isinstance(node, ast.Name | ast.Constant)


def _is_aggregate(node: ast.expr) -> bool:
    return (type_ := type_of(node)) is not None and not type_.is_number


# Tests. A `True` that the user wrote is kept, since its branch may decide a variable's type.


def decided_constant(truth: bool) -> ast.expr:
    """Build the constant for a test whose outcome a rewrite has proved."""
    return copy_with(ast.Constant(truth), type=BOOL, decided=True)


def decided_value(node: ast.expr) -> bool | None:
    return bool(node.value) if isinstance(node, ast.Constant) and info(node).decided else None


def _is_boolean(node: ast.expr) -> bool:
    return all(map(_is_boolean, node.values)) if type(node) is ast.BoolOp else type_of(node) == BOOL


def _fold_connective(node: ast.BoolOp) -> ast.expr:
    absorbing = isinstance(node.op, ast.Or)
    kept: list[ast.expr] = []
    for value in node.values:
        if decided_value(value) is absorbing and all(map(_is_pure, kept)):
            return value
        if decided_value(value) is not (not absorbing):
            kept.append(value)
    if len(kept) == len(node.values):
        return node
    if len(kept) < 2:
        return kept[0] if kept else decided_constant(not absorbing)
    return copy_with(ast.BoolOp(node.op, kept), type=BOOL)
