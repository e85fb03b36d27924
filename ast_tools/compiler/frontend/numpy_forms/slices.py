"""These forms call one of Numba's own functions on each row, or on each matrix of a stack."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ast_tools.compiler.frontend.numpy_forms.builder import Builder, form, indices, nest, subscript
from ast_tools.compiler.frontend.numpy_forms.operands import Operand, constant
from ast_tools.compiler.ir import syntax


def _each(
    b: Builder, call: str, a: Operand, outer: int, own: str, dtype: Any, **more: Any
) -> Operand:
    """Evaluate `call` on each `part` of the first `outer` axes. `own` is the shape of one value."""
    index = indices(outer)
    loops = ((name, f"x.shape[{at}]") for at, name in enumerate(index))
    steps = f"part = {subscript('x', index)}", f"{subscript('results', index)} = {call}"
    start = f"results = np.empty(x.shape[:{outer}] + {own}, dtype)"
    text = f"{start}\n{nest(loops, *steps, fuses=False)}\nreturn results"
    return b.expand(text, x=a, dtype=np.dtype(dtype), **more)


def _to_end(b: Builder, a: Operand, axis: Any) -> tuple[Operand, list[int]]:
    axes = b.axes(axis, a.ndim)
    order = [*(at for at in range(a.ndim) if at not in axes), *axes]
    return b.expand("np.transpose(a, axes)", a=a, axes=order), axes


def _statistic(
    function: Any, b: Builder, a: Operand, *given: Operand, axis: Any = None, keepdims: bool = False
) -> Operand | None:
    """Build a median, or one percentile, along some axes."""
    if len(given) != ("median" not in function.__name__):
        return None
    if any(b.array(x).is_array for x in given):
        if axis is None and not keepdims:
            return None
        raise b.refuse("It asks for several levels along an axis.", "Call it for each level.")
    moved, axes = _to_end(b, b.array(a), axis)
    dtype = function(moved.sample, *(type(x.sample)(0) for x in given)).dtype
    outer = moved.ndim - len(axes)
    if not outer:
        part = b.name(moved)
        if function in (np.percentile, np.quantile):
            b.require("x.size > 0", IndexError, "an empty array has no quantile", x=part)
        node = syntax.call(constant(function).node, part.node, *(x.node for x in given))
        value = b.cast(Operand(node, np.float64(2)), dtype)
        if not function.__name__.startswith("nan"):  # Numba's own sorts a NaN like a number.
            text = "dtype(np.nan) if np.any(np.isnan(x)) or not x.size else value"
            value = b.expand(text, x=part, value=value, dtype=dtype.type)
        return b.insert_axes(value, axes if keepdims else ())
    call = "f(part, *given)"
    found = _each(b, call, moved, outer, "()", dtype, f=function, given=given)
    return b.insert_axes(found, axes if keepdims else ())


def _ordering(
    function: Any, b: Builder, a: Operand, axis: Any = -1, kind: Any = None
) -> Operand | None:
    a = b.array(a)
    if axis is None or a.ndim == 1:
        a = b.expand("np.ravel(a)", a=a) if a.ndim != 1 else a
        if function is np.sort:
            return Operand(syntax.expression("np.sort(a)", a=a.node), np.ones(2, a.dtype))
        node = syntax.expression("np.argsort(a, kind='mergesort')", a=a.node)
        return Operand(node, np.ones(2, np.int64)) if kind or axis is None else None
    moved, (axis,) = _to_end(b, a, axis)
    dtype = a.dtype if function is np.sort else np.int64
    call = "f(part, kind='stable')" if kind else "f(part)"
    found = _each(b, call, moved, a.ndim - 1, "x.shape[-1:]", dtype, f=function)
    return b.expand("np.moveaxis(x, -1, axis)", x=found, axis=axis)


def _linear_algebra(function: Any, rank: int, b: Builder, a: Operand) -> Operand | None:
    """Apply a function of a matrix, whose value has this `rank`, to a stack of matrices."""
    if (a := b.array(a)).ndim < 3:
        return None
    a = b.name(a)
    rows, columns = b.shape(a)[-2:]
    text = "Last 2 dimensions of the array must be square"
    b.require("a == b", np.linalg.LinAlgError, text, a=rows, b=columns)
    dtype = function(np.eye(2, dtype=a.dtype)).dtype
    own = f"x.shape[{a.ndim - rank}:]"
    return _each(b, "f(part)", b.cast(a, dtype), a.ndim - 2, own, dtype, f=function)


for _name in ("median", "percentile", "quantile"):
    for _function in (getattr(np, _name), getattr(np, f"nan{_name}")):
        form(_function)(partial(_statistic, _function))
for _function in (np.sort, np.argsort):
    form(_function)(partial(_ordering, _function))
for _name, _rank in (("inv", 2), ("cholesky", 2), ("det", 0)):
    _function = getattr(np.linalg, _name)
    form(_function)(partial(_linear_algebra, _function, _rank))
