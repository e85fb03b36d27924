"""The simplifier. It keeps values, types and effects, and leaves alone what it cannot shorten.

j - (i + 1) - 1     ->      j - i - 2
x > 0 and True      ->      x > 0
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import TypeGuard

from ast_tools.compiler.ir.constants import literal_integer
from ast_tools.compiler.ir.info import Node, bound_to, info, map_children, noted, type_of
from ast_tools.compiler.ir.types import BOOL, INT64

Term = tuple[ast.expr, int]  # with its factor


def simplified(node: Node) -> Node:
    """With every part folded, the innermost first."""
    return folded(map_children(node, simplified))


def folded(node: Node) -> Node:
    """One node whose operands are simple already."""
    new: ast.AST = node
    if isinstance(node, ast.BinOp | ast.UnaryOp) and _is_linear(node):
        new = _collected(node)
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        truth = decided(node.operand)
        new = node if truth is None else decision(not truth)
    elif isinstance(node, ast.Call) and (extreme := _extreme(node)):
        nested = [x for x in node.args if isinstance(x, ast.Call) and _extreme(x) is extreme]
        flat = [part for x in node.args for part in (x.args if x in nested else [x])]  # type: ignore[attr-defined]
        new = noted(node, args=flat) if nested else node
    elif isinstance(node, ast.BoolOp) and _is_boolean(node):
        new = _joined(node)
    elif isinstance(node, ast.IfExp) and (truth := decided(node.test)) is not None:
        arm = node.body if truth else node.orelse
        new = arm if type_of(arm) and type_of(arm) == type_of(node) else node
    return new  # type: ignore[return-value]


# Integers. Those of 64 bits wrap round, and so may be regrouped freely.


def integer(value: int) -> ast.expr:
    number = noted(ast.Constant(abs(value)), type=INT64)
    return number if value >= 0 else noted(ast.UnaryOp(ast.USub(), number), type=INT64)


def total(terms: Sequence[Term], constant: int = 0) -> ast.expr:
    """A sum as a person would write it: what is added, what is taken away, then the constant."""
    result: ast.expr | None = None
    if constant > 0 and all(factor < 0 for _, factor in terms):
        result, constant = integer(constant), 0
    parts = [
        (term if abs(factor) == 1 else _binary(integer(abs(factor)), ast.Mult(), term), factor)
        for term, factor in sorted(terms, key=lambda term: term[1] < 0)
    ]
    if not parts and result is None:
        return integer(constant)
    for part, sign in [*parts, *([(integer(abs(constant)), constant)] if constant else [])]:
        if result is not None:
            result = _binary(result, ast.Add() if sign > 0 else ast.Sub(), part)
        else:
            result = part if sign > 0 else noted(ast.UnaryOp(ast.USub(), part), type=INT64)
    assert result is not None
    return result


def _binary(left: ast.expr, op: ast.operator, right: ast.expr) -> ast.expr:
    return noted(ast.BinOp(left, op, right), type=INT64)


def _is_linear(node: ast.expr, vouched: bool = False) -> bool:
    """`vouched`: it is part of an int64 sum, in code that has no types."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        operands = [node.operand]
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub | ast.Mult):
        operands = [node.left, node.right]
        if isinstance(node.op, ast.Mult) and all(literal_integer(x) is None for x in operands):
            return False
    else:
        return False
    if type_of(node) != INT64 and not (vouched and type_of(node) is None):
        return False
    return all(type_of(operand) in (INT64, None) for operand in operands)


def _terms(node: ast.expr, factor: int) -> Iterator[tuple[ast.expr | None, int]]:
    """None stands for 1."""
    if (value := literal_integer(node)) is not None:
        yield None, factor * value
    elif not _is_linear(node, vouched=True):
        yield node, factor
    elif isinstance(node, ast.UnaryOp):
        yield from _terms(node.operand, -factor)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        scale = literal_integer(node.left)
        other = node.left if scale is None else node.right
        yield from _terms(
            other, factor * (literal_integer(node.right) or 0 if scale is None else scale)
        )
    elif isinstance(node, ast.BinOp):
        yield from _terms(node.left, factor)
        yield from _terms(node.right, factor if isinstance(node.op, ast.Add) else -factor)


def _collected(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.BinOp) and literal_integer(node.right) == int(
        type(node.op) is ast.Mult
    ):
        return node.left
    constant, found = 0, list[Term]()
    for term, factor in _terms(node, 1):
        if term is None:
            constant += factor
        else:
            found.append((term, factor))
    if all(_is_idle(term) for term, _ in found):
        like: dict[str, Term] = {}
        for term, factor in found:
            first, so_far = like.get(key := ast.dump(term) if found[1:] else "", (term, 0))
            like[key] = first, so_far + factor
        found = [term for term in like.values() if term[1]]
    elif found != sorted(found, key=lambda term: term[1] < 0) or not all(f for _, f in found):
        return node  # Each must be evaluated, and in its turn.
    if any(abs(number) >= 2**63 for number in (constant, *(factor for _, factor in found))):
        return node
    new = total(found, constant)
    return new if _size(new) < _size(node) else node


def _size(node: ast.expr) -> int:
    """Its terms and operators, with one more for each bracket and each constant in mid-sum."""
    if literal_integer(node) is not None or not _is_linear(node, vouched=True):
        return 1
    size = 1 + sum(_size(part) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
    if not _is_sum(node):
        return size
    left, right = node.left, node.right
    return size + _is_sum(right) + (_is_sum(left) and literal_integer(left.right) is not None)


def _is_sum(node: ast.expr) -> TypeGuard[ast.BinOp]:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)


def _extreme(call: ast.Call) -> object:
    """`min` or `max`, if this is one of them on several int64 values."""
    callee = bound_to(call.func)
    on_integers = len(call.args) > 1 and all(type_of(x) == INT64 for x in call.args)
    return callee if on_integers and (callee is min or callee is max) else None


def _is_idle(node: ast.AST) -> bool:
    """Is it plain that evaluating it neither raises nor changes anything?"""
    if isinstance(node, ast.Subscript):
        owner = type_of(node.value)
        fixed = owner and owner.kind == "tuple" and literal_integer(node.slice) is not None
        return bool(fixed) and _is_idle(node.value)
    if isinstance(node, ast.Attribute):
        owner = type_of(node.value)
        return bool(owner and owner.kind in ("array", "tuple")) and _is_idle(node.value)
    if isinstance(node, ast.Call):
        measured = bound_to(node.func) is len and (x := type_of(node.args[0])) and x.kind == "array"
        return bool(_extreme(node) or measured) and all(map(_is_idle, node.args))
    if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.Add | ast.Sub | ast.Mult):
        divides = isinstance(node.op, ast.FloorDiv | ast.Mod | ast.RShift)
        return divides and (literal_integer(node.right) or 0) > 0 and _is_idle(node.left)
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.BoolOp):
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        return all(_is_idle(part) and not _holds_many(part) for part in parts)
    return isinstance(node, ast.Name | ast.Constant)


def _holds_many(node: ast.expr) -> bool:
    return (type_ := type_of(node)) is not None and not type_.is_number


# Truth. A `True` that the user wrote stays, since its branch may decide the type of a variable.


def decision(truth: bool) -> ast.expr:
    """The outcome of a test that a rewrite has decided."""
    return noted(ast.Constant(truth), type=BOOL, decided=True)


def decided(node: ast.expr) -> bool | None:
    return bool(node.value) if isinstance(node, ast.Constant) and info(node).decided else None


def _is_boolean(node: ast.expr) -> bool:
    return all(map(_is_boolean, node.values)) if type(node) is ast.BoolOp else type_of(node) == BOOL


def _joined(node: ast.BoolOp) -> ast.expr:
    absorbing = isinstance(node.op, ast.Or)
    kept: list[ast.expr] = []
    for value in node.values:
        if decided(value) is absorbing and all(map(_is_idle, kept)):
            return value
        if decided(value) is not (not absorbing):
            kept.append(value)
    if len(kept) == len(node.values):
        return node
    if len(kept) < 2:
        return kept[0] if kept else decision(not absorbing)
    return noted(ast.BoolOp(node.op, kept), type=BOOL)
