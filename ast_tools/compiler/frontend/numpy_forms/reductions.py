"""These forms reduce and accumulate along axes. `fold` builds the loops of them all."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ast_tools.compiler.frontend.numpy_forms import subscripts
from ast_tools.compiler.frontend.numpy_forms.builder import (
    FORMS,
    OPERATORS,
    Builder,
    form,
    indices,
    nest,
    subscript,
)
from ast_tools.compiler.frontend.numpy_forms.operands import Operand, constant, pack, sum_dtype
from ast_tools.compiler.ir import syntax

Axis = int | tuple[int, ...] | None

# The name of each fold's running value, and its update. Any other ufunc is simply called.
_UPDATES: dict[object, tuple[str, str]] = {
    np.add: ("total", "{0} += {1}"),
    np.multiply: ("product", "{0} *= {1}"),
    np.maximum: ("highest", "{0} = f({0}, {1})"),
    np.minimum: ("lowest", "{0} = f({0}, {1})"),
    np.logical_or: ("some", "{0} |= {1}"),
    np.logical_and: ("every", "{0} &= {1}"),
}
# For each extreme: its builtin, what sets the flag, and when the result is NaN.
_EXTREMES: dict[object, tuple[str, str, str]] = {
    np.maximum: ("max", "item != item", "flag"),
    np.minimum: ("min", "item != item", "flag"),
    np.fmax: ("max", "item == item", "not flag"),
    np.fmin: ("min", "item == item", "not flag"),
}
_EMPTY = "zero-size array to reduction operation which has no identity"
MASKED: set[object] = set()  # the forms that take a masked operand without selecting from it


def _neutral(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Any:
    """Return a value that the ufunc's first operation discards, or None if there is none."""
    if ufunc.identity is not None:
        return np.array(ufunc.identity).astype(dtype)[()]
    is_max = ufunc in (np.maximum, np.fmax)
    if not is_max and ufunc not in (np.minimum, np.fmin) or dtype.kind == "c":
        return None
    if dtype.kind == "f":
        return dtype.type(np.nan if ufunc in (np.fmax, np.fmin) else -np.inf if is_max else np.inf)
    if dtype.kind == "b":
        return np.bool_(not is_max)
    return dtype.type(np.iinfo(dtype).min if is_max else np.iinfo(dtype).max)


def _prepare(b: Builder, a: Operand, axis: Axis) -> tuple[Operand, list[int]]:
    """Return the operand in a variable, and the axes to reduce, which include all of its mask's."""
    a = b.array(a)
    axes = b.axes(axis, a.ndim)
    if a.mask and 0 in axes:
        hidden = a.mask.ndim - 1
        named = replace(b.name(replace(a, mask=None)), mask=a.mask)
        return named, [*range(hidden), *(each + hidden for each in axes)]
    return b.name(subscripts.select(b, a)), axes


def _count(b: Builder, a: Operand, axes: list[int]) -> Operand:
    """Return the number of elements that go into each result."""
    count = b.expand("np.count_nonzero(mask)", mask=a.mask) if a.mask else constant(1)
    for axis in (x for x in axes if not a.mask or x >= a.mask.ndim):
        length = b.shape(a)[axis]
        count = length if count.is_constant else b.expand("a * b", a=count, b=length)
    return count


def fold(
    b: Builder, ufunc: np.ufunc, a: Operand, axis: Axis, dtype: Any, keepdims: bool, initial: Any
) -> Operand:
    """Build `ufunc.reduce`. A sum of float32 runs in float64, where NumPy adds it pairwise."""
    a = b.array(a)
    dtype = ufunc.reduce(np.ones(2, a.dtype), dtype=dtype).dtype
    wide = sum_dtype(dtype) if ufunc is np.add else dtype
    ones = b.axes(axis, a.ndim) if keepdims else []
    if (neutral := _neutral(ufunc, wide)) is None:
        if initial or len(axes := b.axes(axis, a.ndim)) != 1:
            raise b.refuse(
                f"`{ufunc.__name__}` has no neutral value.", "Reduce one axis at a time."
            )
        steps = b.name(_accumulate(b, ufunc, subscripts.select(b, a), axes[0], dtype))
        b.require("n > 0", ValueError, _EMPTY, n=b.shape(steps)[axes[0]])
        return b.insert_axes(b.expand("np.array(x)", x=b.along(steps, axes[0], "-1")), ones)
    a, axes = _prepare(b, a, axis)
    if ufunc.identity is None and not initial:
        b.require("n > 0", ValueError, _EMPTY, n=_count(b, a, axes))
    index, (name, update) = (
        indices(np.ndim(a.sample)),
        _UPDATES.get(ufunc, ("value", "{0} = f({0}, {1})")),
    )
    update = "{0} = f({0}, {1})" if wide.kind == "b" and ufunc in OPERATORS else update
    loops = [(letter, f"x.shape[{at}]") for at, letter in enumerate(index)]
    kept = [at for at in range(len(index)) if at not in axes]
    is_inner = kept == list(
        range(len(kept))
    )  # Each result is then complete before the next starts.
    result = subscript(f"{name}s", (index[at] for at in kept))
    item = f"dtype({subscript('x', index)})"
    body = [update.format(name if is_inner else result, item)]
    start, end = [f"{name} = first"], [f"{result} = {name}"]
    if is_inner and wide.kind == "f" and ufunc in _EXTREMES and not initial:
        # Only the builtins are vectorized. They pass over a NaN, so a flag has to record it.
        builtin, flagged, nan = _EXTREMES[ufunc]
        body = [f"item = {item}", f"{name} = {builtin}({name}, item)", f"flag |= {flagged}"]
        start = [f"{name} = first", "flag = False"]
        end.insert(0, f"{name} = dtype(np.nan) if {nan} else {name}")
        neutral = wide.type(-np.inf if builtin == "max" else np.inf)
    if a.mask and ufunc is np.add and a.mask.ndim == len(index):  # This needs no branch.
        item = f"{item} if {subscript('mask', index)} else dtype(0)"
        body = [update.format(name if is_inner else result, f"({item})")]
    elif a.mask:
        body = [f"if {subscript('mask', index[: a.mask.ndim])}:", *(f"    {x}" for x in body)]
    if not kept:
        text = "\n".join([*start, nest(loops, *body), *end[:-1], f"return {name}"])
    elif is_inner:
        row = *start, nest(loops[len(kept) :], *body), *end
        text = f"{name}s = np.empty(shape, dtype)\n{nest(loops[: len(kept)], *row)}\nreturn {name}s"
    else:
        text = f"{name}s = np.full(shape, first)\n{nest(loops, *body)}\nreturn {name}s"
    first = b.cast(initial or constant(neutral), wide)
    given = {"shape": [b.shape(a)[at] for at in kept], "mask": a.mask, "f": ufunc}
    reduced = b.expand(text, x=replace(a, mask=None), first=first, dtype=dtype.type, **given)
    return b.insert_axes(b.cast(reduced, dtype), ones)


@form("reduce")
def _reduce(
    b: Builder, ufunc: np.ufunc, array: Operand, axis: Axis = 0, dtype: Any = None, *,
    keepdims: bool = False, initial: Any = None,
) -> Operand:  # fmt: skip
    return fold(b, ufunc, array, axis, dtype, keepdims, initial)


def _total(
    ufunc: np.ufunc, b: Builder, a: Operand, axis: Axis = None, dtype: Any = None, *,
    keepdims: bool = False, initial: Any = None,
) -> Operand | None:  # fmt: skip
    is_whole = axis is None and not (keepdims or initial or a.mask or dtype) and a.is_array
    if is_whole and ufunc in (np.logical_or, np.logical_and) and a.dtype == bool:
        # Numba's own stops at the first element that decides.
        function = syntax.expression("np.any" if ufunc is np.logical_or else "np.all")
        return Operand(syntax.call(function, a.node), np.True_)
    return fold(b, ufunc, a, axis, dtype, keepdims, initial)


def _skipping_nan(
    function: Any,
    neutral: int,
    b: Builder,
    a: Operand,
    axis: Axis = None,
    dtype: Any = None,
    **more: Any,
) -> Operand | None:
    a = b.array(a)
    if a.dtype.kind in "fc":
        a = b.expand("np.where(np.isnan(a), neutral, a)", a=a, neutral=neutral)
    return FORMS[function](b, a, axis, dtype, **more)


def _moment(
    power: int, skips_nan: bool, b: Builder, a: Operand, axis: Axis = None, dtype: Any = None, *,
    ddof: Any = 0, keepdims: bool = False,
) -> Operand:  # fmt: skip
    """Build the mean for a `power` of 0, the deviation for 1 and the variance for 2."""
    a = b.array(a)
    dtype = np.dtype(dtype or (a.dtype if a.dtype.kind in "fc" else np.float64))
    a, axes = _prepare(b, subscripts.select(b, a) if power and a.ndim > 1 else a, axis)
    total, count = (np.nansum if skips_nan else np.sum), _count(b, a, axes)
    keeps = keepdims or bool(power) and len(axes) < np.ndim(a.sample)
    if skips_nan:
        count = b.expand("np.sum(a == a, axis, keepdims=keeps)", a=a, axis=axis, keeps=keeps)
    wide = sum_dtype(dtype)
    count = b.name(count, "count")
    sums = FORMS[total](b, a, axis, wide, keepdims=keeps)
    mean = b.cast(b.expand("np.divide(sums, count)", sums=sums, count=count), dtype)
    if not power:
        return mean
    gap = b.name(b.expand("x - mean", x=replace(a, mask=None), mean=b.name(mean, "mean")), "gap")
    square = b.expand("x.real**2 + x.imag**2" if gap.dtype.kind == "c" else "x**2", x=gap)
    if skips_nan:  # Only the NaN of the operand itself are skipped, and not those of `inf - inf`.
        square = b.expand("np.where(a == a, square, 0)", a=a, square=square)
        count = b.expand("np.sum(a == a, axis, keepdims=keeps)", a=a, axis=axis, keeps=keepdims)
    sums = fold(b, np.add, replace(square, mask=a.mask), axis, np.float64, keepdims, None)
    rest = "np.where(count > ddof, count - ddof, np.nan)" if skips_nan else "max(count - ddof, 0)"
    text = f"np.divide(sums, {rest})"
    spread = b.expand(f"np.sqrt({text})" if power == 1 else text, sums=sums, count=count, ddof=ddof)
    return b.cast(spread, np.ones(1, dtype).real.dtype)


def _position(
    function: Any, worst: float, b: Builder, a: Operand, axis: int | None = None, *,
    keepdims: bool = False,
) -> Operand:  # fmt: skip
    """Build `argmin` or `argmax` from Numba's. A `worst` other than 0 stands in for each NaN."""
    a = b.array(a)
    axes = b.axes(axis, a.ndim)
    if worst and a.dtype.kind == "f":
        a = b.name(a)
        test = "not np.any(np.all(np.isnan(a), axis))"
        b.require(test, ValueError, "All-NaN slice encountered", a=a, axis=axis)
        a = b.expand("np.where(np.isnan(a), worst, a)", a=a, worst=worst)
    sample = np.ones(np.delete(a.sample.shape, axes).astype(int), np.int64)[()]
    given = [a.node, *axes] if np.ndim(sample) else [a.node]
    node = syntax.call(syntax.expression(f"np.{function.__name__}"), *given)
    return b.insert_axes(b.name(Operand(node, sample), "place"), axes if keepdims else ())


@form("accumulate")
def _accumulate(
    b: Builder, ufunc: np.ufunc, array: Operand, axis: int | None = 0, dtype: Any = None
) -> Operand:
    array = b.name(b.expand("np.ravel(x)", x=array) if axis is None else b.array(array))
    dtype = ufunc.accumulate(np.ones(2, array.dtype), dtype=dtype).dtype
    (axis,), index = b.axes(axis or 0, array.ndim), indices(array.ndim)
    loops = [(letter, f"x.shape[{at}]") for at, letter in enumerate(index)]
    own, here, item = index[axis], subscript("running", index), f"dtype({subscript('x', index)})"
    before = subscript("running", [*index[:axis], f"{own} - 1", *index[axis + 1 :]])
    combine = (f"{{}} {OPERATORS[ufunc]} {{}}" if ufunc in OPERATORS else "f({}, {})").format
    start = nest(loops[axis + 1 :], f"{here} = {item}")
    later = nest(loops[axis + 1 :], f"{here} = {combine(before, item)}")
    rows = (
        nest([(own, f"min(x.shape[{axis}], 1)")], start),
        nest([(own, f"1, x.shape[{axis}]")], later),
    )
    text = f"running = np.empty(x.shape, dtype)\n{nest(loops[:axis], *rows)}\nreturn running"
    return b.expand(text, x=array, dtype=dtype.type, f=ufunc)


def _running(
    ufunc: np.ufunc, b: Builder, a: Operand, axis: int | None = None, dtype: Any = None
) -> Operand:
    return _accumulate(b, ufunc, a, axis, dtype)


@form(np.diff)
def _diff(b: Builder, a: Operand, n: Any = None, axis: int = -1) -> Operand:
    a = b.array(a)
    if n and not (n.is_constant and n.sample >= 0):
        raise b.refuse("Its `n` is not a constant of 0 or more.", "Call it in a loop, with `n=1`.")
    (axis,), sign = b.axes(axis, a.ndim), "!=" if a.dtype == bool else "-"
    for _ in range(n.sample if n else 1):
        a = b.name(a)
        a = b.expand(f"a {sign} b", a=b.along(a, axis, "1:"), b=b.along(a, axis, ":-1"))
    return a


@form(np.linalg.norm)
def _norm(
    b: Builder, x: Operand, ord: Any = None, axis: Axis = None, keepdims: bool = False
) -> Operand | None:
    x = b.array(x)
    x = x if x.dtype.kind in "fc" else b.cast(x, np.float64)
    if ord not in (None, "fro") and len(b.axes(axis, x.ndim)) != 1:
        return None  # Numba has the norms of a matrix.
    squares = "x.real**2 + x.imag**2" if x.dtype.kind == "c" else "x**2"
    texts: dict[object, str] = {
        0: "np.sum(x != 0, {})",
        1: "np.sum(np.abs(x), {})",
        np.inf: "np.max(np.abs(x), {}, initial=0)",
        -np.inf: "np.min(np.abs(x), {})",
        **dict.fromkeys((None, "fro", 2), f"np.sqrt(np.sum({squares}, {{}}))"),
    }
    text = texts.get(ord, "np.sum(np.abs(x) ** p, {}) ** (1 / p)")
    given = {"x": x, "p": ord, "axis": axis, "keepdims": keepdims}
    return b.cast(b.expand(text.format("axis, keepdims=keepdims"), **given), x.sample.real.dtype)


@form(np.count_nonzero)
def _count_nonzero(b: Builder, a: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    return fold(b, np.add, b.cast(b.array(a), bool), axis, None, keepdims, None)


@form(np.average)
def _average(b: Builder, a: Operand, axis: Axis = None, weights: Any = None) -> Operand:
    if weights is None:
        return b.expand("np.mean(a, axis)", a=a, axis=axis)
    a, weights = b.name(b.array(a)), b.array(weights)
    dtype = np.result_type(a.dtype, weights.dtype, *(["f8"] if a.dtype.kind in "biu" else []))
    weights = b.name(b.cast(weights, dtype), "weights")
    axes = b.axes(axis, a.ndim)
    own = list(range(a.ndim)) if weights.ndim == a.ndim else axes
    for length, at in zip(b.shape(weights), own, strict=True):
        text = "Shape of weights must be consistent with shape of a along specified axis."
        b.require("a == b", ValueError, text, a=length, b=b.shape(a)[at])
    weights = b.expand("np.transpose(w, axes)", w=weights, axes=np.argsort(own).tolist())
    weights = b.name(b.insert_axes(weights, {*range(a.ndim)} - {*own}), "weights")
    scale = b.name(b.expand("np.sum(w, axis)", w=weights, axis=axis), "scale")
    b.require("np.all(x != 0)", ZeroDivisionError, "Weights sum to zero", x=scale)
    return b.expand("np.sum(a * w, axis) / scale", a=a, w=weights, axis=axis, scale=scale)


@form(np.gradient)
def _gradient(b: Builder, f: Operand, *spacings: Operand, axis: Axis = None) -> Operand:
    f = b.array(f)
    f, axes = b.name(f if f.dtype.kind in "fc" else b.cast(f, np.float64)), b.axes(axis, f.ndim)
    if any(b.array(spacing).is_array for spacing in spacings):
        raise b.refuse("Its spacings are arrays.", "Pass a number for each axis.")
    steps = [b.name(x, "spacing") for x in spacings or [constant(1)]]
    slopes = []
    for at, step in zip(axes, steps * len(axes) if len(steps) == 1 else steps, strict=True):
        text = "Shape of array too small to calculate a numerical gradient"
        b.require("n > 1", ValueError, text, n=b.shape(f)[at])
        template = """slope = np.empty(f.shape, f.dtype)
slope[{0}1:-1] = (f[{0}2:] - f[{0}:-2]) / (2.0 * h)
slope[{0}0] = (f[{0}1] - f[{0}0]) / h
slope[{0}-1] = (f[{0}-1] - f[{0}-2]) / h
return slope"""
        slopes.append(b.expand(template.format(":, " * at), f=f, h=step))
    return slopes[0] if len(slopes) == 1 else pack(*slopes)


@form(np.ptp)
def _ptp(b: Builder, a: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    text = "np.max(a, axis, keepdims=keeps) - np.min(a, axis, keepdims=keeps)"
    return b.expand(text, a=a, axis=axis, keeps=keepdims)


@form(sum)
def _builtin_sum(b: Builder, items: Operand, /, start: Any = None) -> Operand | None:
    if not items.ndim or start:
        return None
    return b.expand("np.sum(x, 0, dtype)", x=items, dtype=(0 + items.sample).dtype)


for _ufunc, *_functions in (
    (np.add, np.sum), (np.multiply, np.prod), (np.maximum, np.max, np.amax),
    (np.minimum, np.min, np.amin), (np.fmax, np.nanmax), (np.fmin, np.nanmin),
    (np.logical_or, np.any), (np.logical_and, np.all),
):  # fmt: skip
    MASKED.add(form(*_functions)(partial(_total, _ufunc)))
for _power, _name in enumerate(("mean", "std", "var")):
    MASKED.add(form(getattr(np, _name))(partial(_moment, _power, False)))
    form(getattr(np, f"nan{_name}"))(partial(_moment, _power, True))
for _name, _value in (("sum", 0), ("prod", 1), ("cumsum", 0), ("cumprod", 1)):
    form(getattr(np, f"nan{_name}"))(partial(_skipping_nan, getattr(np, _name), _value))
for _name, _worst in (("argmin", np.inf), ("argmax", -np.inf)):
    form(getattr(np, _name))(partial(_position, getattr(np, _name), 0))
    form(getattr(np, f"nan{_name}"))(partial(_position, getattr(np, _name), _worst))
form(np.cumsum)(partial(_running, np.add))
form(np.cumprod)(partial(_running, np.multiply))
