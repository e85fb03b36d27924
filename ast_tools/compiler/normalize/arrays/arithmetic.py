"""This module builds the scalar form of an array operator or ufunc, with the same type and result.

Numba compiles a whole expression of arrays as one function of scalars, under NumPy's error model.
An in-place operator is a ufunc instead, and converts its operands first.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import convert, expression
from ast_tools.compiler.ir.types import BOOL, INT64, Type, number_type
from ast_tools.compiler.ir.typing import operator_type
from ast_tools.compiler.normalize.arrays.values import Body, Unconvertible
from ast_tools.compiler.options import Options

UFUNCS: dict[type, np.ufunc] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide, ast.Mod: np.remainder, ast.Pow: np.power,
    ast.LShift: np.left_shift, ast.RShift: np.right_shift, ast.BitAnd: np.bitwise_and,
    ast.BitOr: np.bitwise_or, ast.BitXor: np.bitwise_xor,
}  # fmt: skip
_DIVISIONS = (ast.Div, ast.FloorDiv, ast.Mod)
# Numba compiles these ufuncs with a branch, and the operators without one.
_LOGICAL: dict[object, type[ast.operator]] = {np.logical_and: ast.BitAnd, np.logical_or: ast.BitOr}
_SAME_AS_UFUNC = (ast.Add, ast.Sub, ast.Mult, ast.BitAnd, ast.BitOr, ast.BitXor)


def type_of(node: ast.expr) -> Type:
    type_ = syntax.type_of(node)
    if type_ is None or not type_.is_number:
        raise Unconvertible
    return type_


def constant(node: ast.expr) -> Any:
    """Return the number that the node always evaluates to, or None."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        value = constant(node.operand)
        return -value if type(value) in (int, float) else None
    value = syntax.value_of(node)
    return value if isinstance(value, int | float | complex | np.number) else None


def build_operator(
    op: ast.operator, a: ast.expr, b: ast.expr, options: Options, body: Body
) -> ast.expr:
    left, right = type_of(a), type_of(b)
    if isinstance(op, ast.Pow):
        return _build_power(a, b, options)
    result = operator_type(op, left, right)
    if result is None:
        raise Unconvertible
    plain = syntax.copy_with(ast.BinOp(a, op, b), type=result)
    if not isinstance(op, _DIVISIONS) or constant(b):  # A nonzero constant divisor cannot raise.
        return plain
    if result.kind == "complex" or options.error_model == "numpy":
        return plain
    if isinstance(op, ast.Div) or isinstance(op, ast.FloorDiv) and result.is_integer:
        return _call_in_type(UFUNCS[type(op)], [a, b], result)
    # The ufunc cannot be called here. On floats it rounds differently from the operator, and on
    # integers `np.remainder` traps on the minimum modulo -1.
    a, b = body.let("dividend", a), body.let("divisor", b)
    if result.is_integer:
        by_zero = syntax.typed_literal(0, result)
    else:
        by_zero = _call_in_type(np.fmod if isinstance(op, ast.Mod) else np.divide, [a, b], result)
    usual = syntax.copy_with(ast.BinOp(a, op, b), type=result)
    return expression("usual if b != 0 else by_zero", usual=usual, b=b, by_zero=by_zero)


def can_fail(elements: Sequence[ast.expr]) -> bool:
    """Whether the expressions hold an operator that raises even under NumPy's error model.

    Those are a complex division by zero, and a power whose exponent is the least integer.
    """
    for node in (part for root in elements for part in syntax.walk(root)):
        if isinstance(node, ast.BinOp) and not constant(node.right):
            if isinstance(node.op, ast.Div) and type_of(node).kind == "complex":
                return True
            if isinstance(node.op, ast.Pow) and type_of(node.right).kind == "int":
                if constant(node.right) is None:
                    return True
    return False


def _build_power(a: ast.expr, b: ast.expr, options: Options) -> ast.expr:
    left, right, exponent = type_of(a), type_of(b), constant(b)
    is_natural = right.kind == "uint" or right.is_integer and (exponent or -1) > 0
    if "bool" in (left.kind, right.kind):
        raise Unconvertible
    if right.is_integer and not (is_natural or exponent == 0 or options.error_model == "numpy"):
        raise Unconvertible  # Zero to a negative power would raise.
    if "complex" in (left.kind, right.kind) and not (left.name == "complex128" and is_natural):
        raise Unconvertible
    if exponent is not None and not syntax.is_bound(b) and constant(a) is not None:
        raise Unconvertible  # CPython would fold a power of constants by its own rules.
    keeps_type = left.kind == "float" and right.is_integer
    if keeps_type and right not in (INT64, number_type("int32")):
        raise Unconvertible
    result = left if keeps_type else operator_type(ast.Add(), left, right)
    return syntax.copy_with(ast.BinOp(a, ast.Pow(), b), type=result)


def _call_in_type(ufunc: np.ufunc, operands: Sequence[ast.expr], type_: Type) -> ast.expr:
    """Call the ufunc's loop for this type, converting the operands if they would select another."""
    if ufunc_loop(ufunc, [type_of(x) for x in operands])[0] != [type_] * len(operands):
        operands = [convert(operand, type_) for operand in operands]
    return call_ufunc(ufunc, operands)


def call_ufunc(
    ufunc: np.ufunc, operands: Sequence[ast.expr], name: ast.expr | None = None
) -> ast.expr:
    if ufunc in _LOGICAL and all(type_of(operand) == BOOL for operand in operands):
        return syntax.with_type(ast.BinOp(operands[0], _LOGICAL[ufunc](), operands[1]))
    result = ufunc_loop(ufunc, [type_of(operand) for operand in operands])[1]
    return syntax.call(name or expression(f"np.{ufunc.__name__}"), *operands, type=result)


def ufunc_loop(
    ufunc: np.ufunc, operands: Sequence[Type], out: Type | None = None
) -> tuple[list[Type], Type]:
    """Return the input and result types of the ufunc loop that Numba selects.

    If any operand is a float, an integer fits a float of any width.
    """
    inputs, result = _select_loop(ufunc, tuple(operands), out)
    return list(inputs), result


@lru_cache(maxsize=512)
def _select_loop(
    ufunc: np.ufunc, operands: tuple[Type, ...], out: Type | None
) -> tuple[list[Type], Type]:
    kinds = {operand.kind for operand in operands}
    mixed = bool(kinds & {"int", "uint"} and kinds & {"float", "complex"})

    def fits(given: Type, wanted: str, casting: Any) -> bool:
        widens = mixed and given.is_integer and np.dtype(wanted).kind in "fc"
        return widens or bool(np.can_cast(given.name, wanted, casting))

    for signature in ufunc.types:
        letters = signature.replace("->", "")
        if not set(letters) <= set("?bBhHiIlLqQfdFD"):
            continue
        *inputs, result = (number_type(np.dtype(letter).name) for letter in letters)
        if all(fits(a, b.name, "safe") for a, b in zip(operands, inputs, strict=True)):
            if out is None or fits(result, out.name, "same_kind"):
                return inputs, result
    raise Unconvertible


def apply_ufunc(
    ufunc: np.ufunc, operands: Sequence[ast.expr], out: Type, options: Options
) -> ast.expr:
    """Return the value that the ufunc stores in an array of `out`, before the final conversion."""
    inputs, result = ufunc_loop(ufunc, [type_of(operand) for operand in operands], out)
    op = next((kind() for kind, known in UFUNCS.items() if known is ufunc), None)
    cannot_raise = op and (constant(operands[1]) or options.error_model == "numpy")
    divides = isinstance(op, ast.Div) and cannot_raise and result.kind == "float"
    if op and (divides or isinstance(op, _SAME_AS_UFUNC) and result != BOOL):
        a, b = operands
        # Integers wrap round alike in any width.
        wraps = result.is_integer and out.is_integer and out.itemsize <= result.itemsize
        found = operator_type(op, type_of(a), type_of(b))
        if found != result and not (wraps and found and found.is_integer):
            a, b = map(convert, operands, inputs)
        value = syntax.with_type(ast.BinOp(a, op, b))
        return value if wraps else convert(value, result)
    if ufunc_loop(ufunc, [type_of(operand) for operand in operands]) != (inputs, result):
        operands = list(map(convert, operands, inputs))
    return call_ufunc(ufunc, operands)
