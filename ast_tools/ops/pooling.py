"""`pool` checks its arguments, builds a plan for them, and turns sums into averages."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ast_tools.ops.axes import Padding, PerAxis, make_axes
from ast_tools.ops.calls import Call, Op
from ast_tools.ops.layouts import SPATIAL, Labels, Layout, to_key
from ast_tools.ops.plans import Plan, Problem


@Op
def pool(
    x: ArrayLike,
    window: PerAxis,
    kind: Literal["max", "min", "sum", "avg"] = "max",
    *,
    layout: Labels | None = None,
    strides: PerAxis | None = None,
    dilations: PerAxis = 1,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Call:
    """Reduce each window of each channel of `x`, into a new array with the same layout.

    `layout` and `padding` are as in `conv`, and `strides` default to the window. Padding never wins
    a "max" or "min", and counts towards an "avg" only with `count_include_pad`. `ceil_mode` keeps a
    last window that overhangs the end, unless it would start beyond the input.
    """
    x = np.asarray(x)
    if not isinstance(kind, str) or kind not in ("max", "min", "sum", "avg"):
        raise ValueError(f"kind must be 'max', 'min', 'sum' or 'avg', not {kind!r}")
    include_pad = _check_flag(count_include_pad, "count_include_pad")
    plan, neutral = _plan(
        x.shape,
        x.dtype,
        to_key(window, "window"),
        kind,
        to_key(layout, "layout"),
        to_key(strides, "strides"),
        to_key(dilations, "dilations"),
        to_key(padding, "padding"),
        _check_flag(ceil_mode, "ceil_mode"),
    )
    finish = functools.partial(_divide, plan, include_pad) if kind == "avg" else None
    return Call(plan, x, x.dtype.type(neutral), (plan.window, neutral), finish)


def _check_flag(value: object, name: str) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


@functools.lru_cache(maxsize=256)
def _plan(
    shape: tuple[int, ...],
    dtype: np.dtype,
    window: Any,
    kind: str,
    layout: Any,
    strides: Any,
    dilations: Any,
    padding: Any,
    ceil_mode: bool,
) -> tuple[Plan, np.generic]:
    neutral = _neutral(kind, dtype)
    x = Layout.of_input(layout, shape)
    given, rank = x.sizes(shape), len(x.spatial)
    strides = window if strides is None else strides
    options = {"window": window, "strides": strides, "dilations": dilations}
    by_label = make_axes([given[label] for label in SPATIAL[:rank]], options, padding)
    axes = {label: replace(by_label[int(label)], ceil_mode=ceil_mode) for label in x.spatial}
    for label, axis in axes.items():
        if min(axis.before, axis.after) < 0:
            raise ValueError(
                f"padding for label {label!r} is {(axis.before, axis.after)}, "
                "and a pooling's cannot be negative: slice the input"
            )
    labels = x.with_group("c")
    sizes = {"n": given.get("n", 1), "g": given.get("g", 1), "c": given["c"], "k": 1}
    result = tuple(axes[label].outputs if label in axes else given[label] for label in x.labels)
    reduction = "sum" if kind == "avg" else kind
    problem = Problem(reduction, labels, "", labels, sizes, axes, result, dtype, neutral.dtype)
    return Plan(problem), neutral


def _neutral(kind: str, dtype: np.dtype) -> np.generic:
    """Return the reduction's identity, in the result's type. Padding holds this value too."""
    if dtype in (np.float32, np.float64):
        return dtype.type({"max": -np.inf, "min": np.inf}.get(kind, 0))
    if dtype.kind not in "iu" or not dtype.isnative:
        raise TypeError(f"the input is {dtype}, and must be float32, float64 or integers")
    if kind == "avg":
        raise TypeError(
            f"an average of {dtype} needs a rule for rounding: "
            "convert to floats, or divide the result of kind='sum'"
        )
    if kind == "sum":
        return np.int32(0) if dtype.itemsize <= 2 else np.dtype(f"{dtype.kind}8").type(0)
    return dtype.type(np.iinfo(dtype).min if kind == "max" else np.iinfo(dtype).max)


def _divide(plan: Plan, include_pad: bool, sums: np.ndarray) -> None:
    counts = (axis.count_taps(include_pad).astype(sums.dtype) for axis in plan.axes)
    divisors = functools.reduce(np.multiply.outer, counts)
    view = plan.output(sums)
    trailing = view.ndim - plan.leading - len(plan.axes)
    with np.errstate(invalid="ignore"):  # A window wholly in the padding averages to NaN.
        view /= divisors.reshape(divisors.shape + (1,) * trailing)
