"""These forms make and join arrays. Numba has most of them, but takes fewer of their spellings."""

from __future__ import annotations

import ast
from functools import partial
from typing import Any

import numpy as np

from ast_tools.compiler.frontend.numpy_forms.builder import Builder, form
from ast_tools.compiler.frontend.numpy_forms.operands import (
    Operand,
    blur,
    constant,
    pack,
    sum_dtype,
)
from ast_tools.compiler.frontend.numpy_forms.shapes import items_of
from ast_tools.compiler.ir import syntax


def _call(name: str, sample: Any, *arguments: Operand) -> Operand:
    return Operand(
        syntax.call(syntax.expression(f"np.{name}"), *(x.node for x in arguments)), sample
    )


def _allocate(
    name: str, b: Builder, shape: Operand, dtype: Any = None, order: str = "C", *, fill: Any = None
) -> Operand:
    lengths, dtype = items_of(b, shape), np.dtype(dtype)
    if order == "F" and len(lengths) > 1:
        return b.expand("x.T", x=_allocate(name, b, pack(*lengths[::-1]), dtype, fill=fill))
    own = [1 if length.is_constant and length.sample == 1 else 2 for length in lengths]
    sample = b.cast(Operand(shape.node, np.ones(own)), dtype).sample
    sizes = pack(*(x if x.is_weak else b.cast(x, np.int64) for x in lengths))
    return _call(name, sample, sizes, *([b.cast(fill, dtype)] if fill else []), constant(dtype))


@form(np.full)
def _full(
    b: Builder, shape: Operand, fill_value: Operand, dtype: Any = None, order: str = "C"
) -> Operand:
    value = b.array(fill_value)
    dtype = value.dtype if dtype is None else dtype
    if not value.is_array:
        return _allocate("full", b, shape, dtype, order, fill=value)
    text = "filled = np.empty(shape, dtype, order)\nfilled[...] = x\nreturn filled"
    return b.expand(text, shape=shape, dtype=np.dtype(dtype), order=order, x=value)


def _like(
    function: Any, b: Builder, a: Operand, *rest: Any, dtype: Any = None, shape: Any = None
) -> Operand:
    """Allocate in C order, as the loops run, and without computing the array that is imitated."""
    a, count = b.name(b.array(a)), int(function is np.full)
    dtype = rest[count].sample if rest[count:] else dtype
    given = {"shape": shape or b.shape(a), "dtype": np.dtype(a.dtype if dtype is None else dtype)}
    return b.expand("f(shape, *rest, dtype)", f=function, rest=rest[:count], **given)


def _array(copies: bool, b: Builder, a: Operand, dtype: Any = None) -> Operand | None:
    if a.is_numeric:
        if dtype is not None and np.dtype(dtype) != a.dtype or not a.is_array:
            return b.cast(a, a.dtype if dtype is None else dtype)
        return _call("copy", a.sample, a) if copies else a
    if not isinstance(a.sample, list | tuple) or not len(a.sample):
        return None
    sample = blur(np.array(blur(a.sample), dtype))
    if a.items and all(item.is_numeric and not item.is_array for item in a.items):
        items = (b.cast(item, sample.dtype).node for item in a.items)
        return _call("array", sample, Operand(ast.Tuple([*items], ast.Load())))
    if a.parts:
        rows = [b.expand("np.asarray(x, dtype)", x=x, dtype=sample.dtype) for x in a.parts]
        return _call("stack", sample, pack(*rows))
    if sample.ndim == 1:
        return None
    text = """stacked = np.empty((len(rows), *np.asarray(rows[0]).shape), dtype)
for i in range(len(rows)):
    row = np.asarray(rows[i])
    if row.shape != stacked[i].shape:
        raise ValueError("all input arrays must have the same shape")
    stacked[i] = row
return stacked"""
    b.require(
        "len(rows) > 0", ValueError, "an empty list has no rank to compile for", rows=b.name(a)
    )
    return b.expand(text, rows=a, dtype=sample.dtype)


def _join(function: Any, b: Builder, arrays: Operand, axis: int | None = 0) -> Operand | None:
    """Pass a tuple of arrays of one dtype, where NumPy also takes a list, and lists as arrays."""
    if arrays.items is None or isinstance(arrays.sample, list) and not arrays.parts:
        return _join_list(function, b, arrays, axis) if isinstance(arrays.sample, list) else None
    parts = list(map(b.array, (arrays if arrays.parts else b.name(arrays, "arrays")).items or ()))
    if axis is None or function is np.hstack:
        parts = [b.expand("np.ravel(x)", x=x) if axis is None or not x.ndim else x for x in parts]
    more = [axis or 0] if function in (np.stack, np.concatenate) else []
    sample = blur(function([blur(x.sample) for x in parts], *more))
    same = pack(*(b.cast(part, sample.dtype) for part in parts))
    return _call(function.__name__, sample, same, *map(constant, more))


def _join_list(function: Any, b: Builder, arrays: Operand, axis: int | None) -> Operand | None:
    """Join a list of any length, which Numba cannot."""
    ndim = np.ndim(arrays.sample[0]) if arrays.sample else 0
    if function is np.stack or function is np.vstack and ndim == 1:
        return b.expand("np.moveaxis(np.array(x), 0, axis)", x=arrays, axis=axis)
    if not ndim or axis is None or function not in (np.concatenate, np.vstack, np.hstack):
        return None
    (axis,) = b.axes(min(ndim - 1, 1) if function is np.hstack else axis, ndim)
    text = f"""if len(parts) == 0:
    raise ValueError("need at least one array to concatenate")
first, end = parts[0].shape, 0
joined = np.empty((*first[:axis], sum(x.shape[axis] for x in parts), *first[axis + 1 :]), dtype)
for part in parts:
    if part[{":, " * axis}:0].shape != joined[{":, " * axis}:0].shape:
        raise ValueError("all the input array dimensions except for the axis must match exactly")
    joined[{":, " * axis}end : end + part.shape[axis]] = part
    end += part.shape[axis]
return joined"""
    return b.expand(text, parts=arrays, axis=axis, dtype=arrays.sample[0].dtype)


@form(np.linspace)
def _linspace(
    b: Builder,
    start: Operand,
    stop: Operand,
    num: Any = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
) -> Operand:
    start, stop, count = b.array(start), b.array(stop), b.name(constant(num), "count")
    if start.ndim or stop.ndim:
        raise b.refuse("Its ends are arrays.", "Write `start + (stop - start) * t[:, None]`.")
    b.require("n >= 0", ValueError, "Number of samples must be non-negative", n=count)
    exact = np.result_type(start.sample, stop.sample, 1.0)
    ends = [b.cast(end, np.result_type(exact, np.float64)) for end in (start, stop)]
    total = count if endpoint else b.expand("n + 1", n=count)
    points = _call("linspace", np.ones(2, ends[0].dtype), *ends, total)
    points = points if endpoint else b.expand("x[:-1]", x=points)
    dtype = np.dtype(exact if dtype is None else dtype)
    return b.cast(b.expand("np.floor(x)", x=points) if dtype.kind in "iu" else points, dtype)


_EVEN_BINS = """if bins < 1:
    raise ValueError("`bins` must be positive, when an integer")
if not (np.isfinite(first) and np.isfinite(last) and first <= last):
    raise ValueError("the range of the histogram must be finite, and in order")
margin = 0.5 if first == last else 0.0
edges = np.linspace(first - margin, last + margin, bins + 1, dtype=dtype)
return edges"""
_FIND_EVEN_BIN = """k = min(int((value - edges[0]) * scale), last)
        k -= value < edges[k]
        k += k != last and value >= edges[k + 1]"""
_COUNT = """last = len(edges) - 2
scale = (last + 1) / (np.float64(edges[-1]) - edges[0])
counts = np.zeros(last + 1, wide)
for i in range(len(x)):
    value = x[i]
    if edges[0] <= value <= edges[last + 1]:
        {find}
        counts[k] += {weight}
return counts"""


@form(np.histogram)
def _histogram(
    b: Builder, a: Operand, bins: Any = 10, range: Any = None, *, weights: Any = None
) -> Operand:
    a, bins = b.name(b.array(a)), b.array(constant(bins))
    x, edges = b.name(b.expand("np.ravel(a)", a=a), "values"), bins
    if not bins.is_array:
        found = "(x.min(), x.max()) if len(x) else (x.dtype.type(0), x.dtype.type(1))"
        first, last = items_of(b, range or b.expand(found, x=x))
        dtype = np.result_type(first.sample, last.sample, x.sample, 1.0)
        edges = b.expand(_EVEN_BINS, first=first, last=last, bins=bins, dtype=dtype)
    edges, dtype = b.name(edges, "edges"), np.dtype(np.int64)
    b.require("np.all(e[:-1] <= e[1:])", ValueError, "`bins` must increase monotonically", e=edges)
    if weights:
        weights = b.name(b.array(weights))
        text = "weights should have the same shape as a."
        b.require("a.shape == w.shape", ValueError, text, a=a, w=weights)
        weights, dtype = b.expand("np.ravel(w)", w=weights), weights.dtype
    search = "k = min(np.searchsorted(edges, value, 'right') - 1, last)"
    find = search if bins.is_array else _FIND_EVEN_BIN
    text = _COUNT.format(find=find, weight="weights[i]" if weights else 1)
    wide = sum_dtype(dtype)
    return pack(b.cast(b.expand(text, x=x, edges=edges, weights=weights, wide=wide), dtype), edges)


for _name in ("empty", "zeros", "ones"):
    form(getattr(np, _name))(partial(_allocate, _name))
for _name in ("empty", "zeros", "ones", "full"):
    form(getattr(np, f"{_name}_like"))(partial(_like, getattr(np, _name)))
for _function in (np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack):
    form(_function)(partial(_join, _function))
form(np.ndarray)(partial(_allocate, "empty"))
form(np.array)(partial(_array, True))
form(np.asarray, np.asanyarray)(partial(_array, False))
