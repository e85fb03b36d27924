"""Operators and ufuncs get NumPy's dtypes, where Numba would promote their operands otherwise.

x * 0.5     ->     x * np.float32(0.5)             # if `x` is an array of float32
a + b       ->     (a + b).astype(np.uint8)        # if both are arrays of bytes
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ast_tools.compiler.frontend.numpy_forms import subscripts
from ast_tools.compiler.frontend.numpy_forms.builder import Builder, form
from ast_tools.compiler.frontend.numpy_forms.operands import Operand, Rebuild, blur, constant, join
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.normalize.arrays import arithmetic

COMPARISONS: dict[type, np.ufunc] = {
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.Eq: np.equal, ast.NotEq: np.not_equal,
}  # fmt: skip
UFUNCS: dict[type, np.ufunc] = {
    **arithmetic.UFUNCS, **COMPARISONS, ast.USub: np.negative, ast.UAdd: np.positive,
    ast.Invert: np.invert,
}  # fmt: skip
_ON_BOOLS = {np.add: "a | b", np.multiply: "a & b"}
_WIDEST = ("int64", "float64", "complex128")


def apply_ufunc(b: Builder, ufunc: np.ufunc, given: Sequence[Operand], build: Rebuild) -> Operand:
    """Apply an operator or a ufunc to arrays and numbers, some of which may be masked."""
    operands = [b.array(x) for x in given]
    if all(x.dtype.kind in "iub" for x in operands) and not all(x.is_weak for x in operands):
        operands = _check_integers(b, ufunc, operands)
    return _apply(b, ufunc, operands, build)


def _check_integers(b: Builder, ufunc: np.ufunc, operands: list[Operand]) -> list[Operand]:
    """Raise as NumPy does for a negative power, and for a Python integer that does not fit."""
    first, last = operands[0], operands[-1]
    if ufunc is np.power and last.dtype.kind == "i" and not last.is_constant:
        operands = [b.name(first), last := b.name(last, "exponent")]
        message = "Integers to negative integer powers are not allowed."
        b.require("not np.any(n < 0)" if last.is_array else "n >= 0", ValueError, message, n=last)
    typed = next(x for x in operands if not x.is_weak)
    is_narrow = typed.dtype.kind in "iu" and typed.dtype.itemsize < (8 if typed.is_array else 4)
    if is_narrow and ufunc not in COMPARISONS.values() and _keeps_dtype(ufunc, typed.dtype):
        limits, message = np.iinfo(typed.dtype), f"Python integer out of bounds for {typed.dtype}"
        for at, x in enumerate(operands):
            if x.is_weak and not x.is_constant and x.dtype.kind == "i":
                operands[at] = x = b.name(x, "number")
                b.require(f"{limits.min} <= n <= {limits.max}", OverflowError, message, n=x)
    return operands


def _keeps_dtype(ufunc: np.ufunc, dtype: np.dtype) -> bool:
    return ufunc.nin == 2 and ufunc.resolve_dtypes((dtype, int, None))[-1] == dtype


def _apply(b: Builder, ufunc: np.ufunc, given: list[Operand], build: Rebuild) -> Operand:
    operands, mask = subscripts.share_mask(b, given)
    if mask:
        return replace(_apply(b, ufunc, operands, build), mask=mask)
    kinds = [type(x.sample) if x.is_weak and x.dtype != bool else x.dtype for x in operands]
    *inputs, output = ufunc.resolve_dtypes((*kinds, None))
    with np.errstate(all="ignore"):
        sample = blur(ufunc(*(x.sample for x in operands)), keeps_ones=True)
    if simpler := _simplify(b, ufunc, operands, output):
        return simpler
    is_wide = inputs[0].name in _WIDEST and all(x.dtype != np.uint64 for x in operands)
    is_wide &= any(x.dtype == inputs[0] for x in operands)
    compares_integers = ufunc in COMPARISONS.values() and inputs[0].kind in "iu"
    if ufunc is np.power and _is_natural(operands[1]):
        operands[0] = b.cast(operands[0], inputs[0])
    elif not (is_wide and ufunc is not np.power or compares_integers):
        operands = list(map(b.cast, operands, inputs))
    node = build([x.node for x in operands])
    is_scalar = not any(x.is_array for x in operands)
    if ufunc is np.divide and (output.kind == "c" or is_scalar and not given[1].is_constant):
        node = syntax.call(syntax.expression("np.divide"), *(x.node for x in operands))
    if output.kind in "iu" and output.itemsize < 8:  # Numba would compute on in 64 bits.
        return b.cast(Operand(node, np.int64(sample)), output)
    return Operand(node, sample)


def _is_natural(exponent: Operand) -> bool:
    return exponent.is_constant and type(exponent.sample) is int and exponent.sample >= 0


def _simplify(b: Builder, ufunc: np.ufunc, operands: list[Operand], dtype: Any) -> Operand | None:
    """Return the cheaper operation that NumPy would run, or the one that Numba spells otherwise."""
    first, last = operands[0], operands[-1]
    if dtype.kind == "b" and ufunc in _ON_BOOLS:
        return b.expand(_ON_BOOLS[ufunc], a=first, b=last)
    if ufunc is not np.power or dtype.kind != "f" or not last.is_constant or _is_natural(last):
        return None
    if last.sample == 0.5:
        return b.expand("np.sqrt(x)", x=b.cast(first, dtype))
    if last.sample in (2, -1, -2):
        text = "x ** n" if last.sample > 0 else "1 / x ** n"
        return b.expand(text, x=b.cast(first, dtype), n=abs(int(last.sample)))
    return None


@form(abs)
def _abs(b: Builder, x: Operand, /) -> Operand | None:
    return b.expand("np.abs(x)", x=x) if x.is_array else None


def _extreme(function: Any, b: Builder, *given: Operand) -> Operand | None:
    """Give the builtin `min` or `max` of numbers one type, whichever number it picks."""
    if len(given) < 2 or any(x.is_array or not x.is_numeric for x in given):
        return None
    if all(x.is_constant for x in given):
        return None
    sample = reduce(join, (x.sample for x in given))
    nodes = (b.cast(x, np.asarray(sample).dtype).node for x in given)
    return Operand(syntax.call(syntax.expression(function.__name__), *nodes), sample)


form(min)(partial(_extreme, min))
form(max)(partial(_extreme, max))


@form(np.where)
def _where(b: Builder, condition: Operand, /, *choices: Operand) -> Operand | None:
    if not choices:
        return b.expand("np.nonzero(x)", x=condition)
    test, *arms = map(b.array, (condition, *choices))
    sample = blur(np.where(*(x.sample for x in (test, *arms))), keeps_ones=True)
    nodes = [b.cast(test, bool).node, *(b.cast(arm, sample.dtype).node for arm in arms)]
    if not isinstance(sample, np.ndarray):
        return Operand(ast.IfExp(*nodes), sample)
    return Operand(syntax.call(syntax.expression("np.where"), *nodes), sample)


@form(np.clip)
def _clip(
    b: Builder,
    a: Operand,
    a_min: Any = None,
    a_max: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Operand:
    for ufunc, limit in ((np.maximum, a_min or min), (np.minimum, a_max or max)):
        a = b.expand("f(a, limit)", f=ufunc, a=a, limit=limit) if limit else a
    return a


@form("outer")
def _ufunc_outer(b: Builder, ufunc: np.ufunc, left: Operand, right: Operand, /) -> Operand:
    left, right = b.array(left), b.array(right)
    if left.is_array:
        left = b.insert_axes(left, range(left.ndim, left.ndim + right.ndim))
    return b.expand("f(x, y)", f=constant(ufunc), x=left, y=right)


@form(np.outer)
def _outer(builder: Builder, a: Operand, b: Operand) -> Operand:
    return builder.expand("np.ravel(a)[:, None] * np.ravel(b)", a=a, b=b)
