"""`conv` checks its arguments against one another, and builds a plan for them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ast_tools.ops.axes import Padding, PerAxis, make_axes
from ast_tools.ops.calls import Call, Op
from ast_tools.ops.layouts import SPATIAL, Labels, Layout, make_dense, to_key
from ast_tools.ops.plans import Plan, Problem

_INT32 = np.dtype(np.int32)


@Op
def conv(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    input_layout: Labels | None = None,
    filter_layout: Labels | None = None,
    output_layout: Labels | None = None,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    padding: Padding = 0,
    groups: int = 1,
    input_dilations: PerAxis = 1,
    input_zero_point: ArrayLike | None = None,
    filter_zero_point: ArrayLike | None = None,
) -> Call:
    """Slide the filter `w`, unflipped, over `x` in one to three dimensions, into a new array.

    A layout labels each dimension: `n` batch, `g` group, `c` input channel, `k` output channel and
    `0 1 2` spatial. The defaults are "nc01", "kc01" and an output laid out like the input.
    `padding` is a number, a number or `(before, after)` for each axis, "valid", "same_upper" or
    "same_lower". Both arrays are float32, float64, or 8-bit integers, which are summed into int32
    less their zero points. The filter's zero point may be given for each output channel.
    """
    x, w = np.asarray(x), np.asarray(w)
    plan = _plan(
        x.shape,
        x.dtype,
        w.shape,
        w.dtype,
        to_key(input_layout, "input_layout"),
        to_key(filter_layout, "filter_layout"),
        to_key(output_layout, "output_layout"),
        to_key(strides, "strides"),
        to_key(dilations, "dilations"),
        to_key(padding, "padding"),
        to_key(groups, "groups"),
        to_key(input_dilations, "input_dilations"),
    )
    accumulator = plan.problem.output_dtype
    operands = (
        make_dense(plan.filter(w)).reshape(plan.filter_shape),
        _per_channel(plan, None if bias is None else _convert(accumulator, bias, "bias"), "bias"),
    )
    if accumulator != _INT32:
        if input_zero_point is not None or filter_zero_point is not None:
            raise TypeError(f"zero points are for 8-bit integers, and the input is {x.dtype}")
        return Call(plan, x, x.dtype.type(0), operands)
    x_zero = _convert(x.dtype, input_zero_point, "input_zero_point")
    if x_zero.size != 1:
        raise ValueError(f"input_zero_point must be one number, but has shape {x_zero.shape}")
    w_zero = _convert(w.dtype, filter_zero_point, "filter_zero_point")
    w_zero = _per_channel(plan, w_zero, "filter_zero_point", may_be_one=True)
    return Call(plan, x, x_zero.flat[0], (*operands, np.int32(x_zero.item()), w_zero))


def _convert(dtype: np.dtype, given: ArrayLike | None, name: str) -> np.ndarray:
    values = np.asarray(0 if given is None else given)
    if values.dtype == dtype or not values.size:
        return values.astype(dtype, copy=False)
    if values.dtype.kind not in ("fiu" if dtype.kind == "f" else "iu"):
        raise TypeError(f"{name} is {values.dtype}, which does not convert to {dtype}")
    converted = values.astype(dtype)
    if dtype.kind != "f" and (lost := values[converted != values]).size:
        raise ValueError(f"{name} holds {lost[0]}, which is outside the range of {dtype}")
    return converted


def _per_channel(
    plan: Plan, values: np.ndarray | None, name: str, may_be_one: bool = False
) -> np.ndarray:
    g, k, accumulator = plan.problem.sizes["g"], plan.problem.sizes["k"], plan.problem.output_dtype
    if values is None:
        return make_dense(np.zeros(plan.channel_shape, accumulator))
    if may_be_one and values.size == 1:
        return make_dense(np.full(plan.channel_shape, values.item(), accumulator))
    if values.shape not in ((g * k,), (g, k)):
        raise ValueError(
            f"{name} has shape {values.shape}, but label 'k' has {g * k} channels in all: "
            f"it needs shape {(g * k,)} or {(g, k)}"
        )
    return make_dense(values.astype(accumulator, copy=False).reshape(plan.channel_shape))


@functools.lru_cache(maxsize=256)
def _plan(
    x_shape: tuple[int, ...],
    x_dtype: np.dtype,
    w_shape: tuple[int, ...],
    w_dtype: np.dtype,
    input_layout: Any,
    filter_layout: Any,
    output_layout: Any,
    strides: Any,
    dilations: Any,
    padding: Any,
    groups: Any,
    input_dilations: Any,
) -> Plan:
    accumulator = _accumulator(x_dtype, w_dtype)
    x = Layout.of_input(input_layout, x_shape)
    rank = len(x.spatial)
    given = "kc" + SPATIAL[:rank] if filter_layout is None else filter_layout
    w = Layout.parse(given, "filter", "kc", "g")
    out = _output_layout(x.labels if output_layout is None else output_layout)
    x_sizes, w_sizes = x.sizes(x_shape), w.sizes(w_shape)
    w.require_axes_of(x)
    out.require_axes_of(x)
    sizes = _channel_sizes(x_sizes, w_sizes, groups)
    if "n" not in out.labels and sizes["n"] != 1:
        raise ValueError(f"{out} lacks label 'n', which has size {sizes['n']} in the input")
    options = {"the filter's size": tuple(w_sizes[label] for label in SPATIAL[:rank])}
    options |= {"strides": strides, "dilations": dilations, "input_dilations": input_dilations}
    by_label = make_axes([x_sizes[label] for label in SPATIAL[:rank]], options, padding)
    axes = {label: by_label[int(label)] for label in out.spatial}
    lengths = sizes | {label: axis.outputs for label, axis in axes.items()}
    if "g" not in out.labels:
        lengths["k"] *= sizes["g"]
    shape = tuple(lengths[label] for label in out.labels)
    kind = "quantized conv" if accumulator == _INT32 else "conv"
    layouts = x.with_group("c"), w.with_group("k"), out.with_group("k")
    return Plan(Problem(kind, *layouts, sizes, axes, shape, x_dtype, accumulator))


def _output_layout(given: Any) -> Layout:
    """Parse the output's layout, whose channel label may be `k`, or `c` as in the input."""
    channel = "c" if isinstance(given, Sequence) and "c" in given and "k" not in given else "k"
    return Layout("output", Layout.parse(given, "output", channel, "ng").labels.replace("c", "k"))


def _accumulator(x: np.dtype, w: np.dtype) -> np.dtype:
    if x == w and x in (np.float32, np.float64):
        return x
    if x in (np.int8, np.uint8) and w in (np.int8, np.uint8):
        return _INT32
    raise TypeError(
        f"the input is {x} and the filter is {w}: "
        "both must be float32, both float64, or both 8-bit integers"
    )


def _channel_sizes(x: dict[str, int], w: dict[str, int], groups: Any) -> dict[str, int]:
    """Return the sizes of `n` and `g`, and those of `c` and `k` within one group."""
    if not isinstance(groups, int):
        raise TypeError(f"groups must be an integer, not {groups!r}")
    if groups < 1:
        raise ValueError(f"groups must be at least 1, not {groups}")
    claims = {f"in the {role}": s["g"] for role, s in (("input", x), ("filter", w)) if "g" in s}
    if groups != 1 or not claims:
        claims["by `groups`"] = groups
    if len(set(claims.values())) > 1:
        stated = " and ".join(f"{size} {where}" for where, size in claims.items())
        raise ValueError(f"label 'g' has size {stated}")
    g, c, k = next(iter(claims.values())), w["c"], w["k"]
    if x["c"] != (c if "g" in x else g * c):
        each = f" for each of {g} groups" if g != 1 and "g" not in x else ""
        raise ValueError(f"label 'c' has size {x['c']} in the input and {c} in the filter{each}")
    if "g" not in w:
        k = w["k"] // max(g, 1)
        if g * k != w["k"]:
            raise ValueError(
                f"label 'k' has size {w['k']} in the filter, which {g} groups do not divide"
            )
    return {"n": x.get("n", 1), "g": g, "c": c, "k": k}
