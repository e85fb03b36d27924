"""`from_onnx` implements ONNX's convolution and pooling nodes with `conv` and `pool`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ast_tools.ops.convolution import conv
from ast_tools.ops.layouts import SPATIAL
from ast_tools.ops.pooling import pool

Attributes = Mapping[str, Any]
_COMMON_ATTRIBUTES = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")


def from_onnx(node: Any) -> Callable[..., np.ndarray]:
    """Return a function from the inputs of an `onnx.NodeProto`, in order, to its output.

    It covers Conv, ConvInteger, QLinearConv, ConvTranspose, MaxPool and AveragePool. An optional
    input may be left off the end, or be `None`. MaxPool's indices are not computed.
    """
    from onnx import NodeProto, helper

    if not isinstance(node, NodeProto):
        raise TypeError(f"expected an onnx.NodeProto, not {type(node).__name__}")
    if node.op_type not in _OPERATORS or node.domain not in ("", "ai.onnx"):
        name = ".".join(filter(None, (node.domain, node.op_type)))
        raise ValueError(f"from_onnx covers {', '.join(_OPERATORS)}, and not {name}")
    function, own = _OPERATORS[node.op_type]
    attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    for name in attributes.keys() - {*_COMMON_ATTRIBUTES, *own}:
        raise ValueError(f"{node.op_type} has no attribute {name!r}")
    if "ceil_mode" in own and "kernel_shape" not in attributes:
        raise ValueError(f"{node.op_type} needs the attribute 'kernel_shape'")
    mode = attributes["auto_pad"] = attributes.get("auto_pad", b"").decode() or "NOTSET"
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"auto_pad must be NOTSET, VALID, SAME_UPPER or SAME_LOWER, not {mode}")
    if mode != "NOTSET" and any(attributes.get("pads", ())):
        raise ValueError(f"{node.op_type} has both pads and auto_pad={mode}")
    return functools.partial(function, attributes)


def _get_list(attributes: Attributes, name: str, length: int, default: int) -> Sequence[int]:
    values = attributes.get(name, [default] * length)
    if len(values) != length:
        raise ValueError(f"{name} needs {length} entries for this input, but is {values}")
    return values


def _pads(attributes: Attributes, rank: int) -> list[tuple[int, int]]:
    pads = _get_list(attributes, "pads", 2 * rank, 0)
    return list(zip(pads[:rank], pads[rank:], strict=True))


def _options(attributes: Attributes, x: ArrayLike) -> dict[str, Any]:
    mode = attributes["auto_pad"]
    return {
        "strides": attributes.get("strides", 1),
        "dilations": attributes.get("dilations", 1),
        "padding": _pads(attributes, np.ndim(x) - 2) if mode == "NOTSET" else mode.lower(),
    }


def _check_window(attributes: Attributes, w: ArrayLike) -> None:
    window = list(np.shape(w)[2:])
    if (stated := attributes.get("kernel_shape", window)) != window:
        raise ValueError(f"kernel_shape is {stated}, but the filter's is {window}")


def _conv(
    attributes: Attributes, x: ArrayLike, w: ArrayLike, bias: ArrayLike | None = None, **zeros: Any
) -> np.ndarray:
    _check_window(attributes, w)
    return conv(x, w, bias, groups=attributes.get("group", 1), **_options(attributes, x), **zeros)


def _conv_integer(
    attributes: Attributes,
    x: ArrayLike,
    w: ArrayLike,
    x_zero_point: ArrayLike | None = None,
    w_zero_point: ArrayLike | None = None,
) -> np.ndarray:
    return _conv(attributes, x, w, input_zero_point=x_zero_point, filter_zero_point=w_zero_point)


def _qlinear_conv(
    attributes: Attributes,
    x: ArrayLike,
    x_scale: ArrayLike,
    x_zero_point: ArrayLike,
    w: ArrayLike,
    w_scale: ArrayLike,
    w_zero_point: ArrayLike,
    y_scale: ArrayLike,
    y_zero_point: ArrayLike,
    bias: ArrayLike | None = None,
) -> np.ndarray:
    zero = np.asarray(y_zero_point)
    if zero.dtype not in (np.int8, np.uint8):
        raise TypeError(f"y_zero_point gives the output's type, int8 or uint8, not {zero.dtype}")
    for name, value in (("x_scale", x_scale), ("y_scale", y_scale), ("y_zero_point", zero)):
        if np.size(value) != 1:
            raise ValueError(f"{name} must be one number, but has shape {np.shape(value)}")
    sums = _conv(
        attributes, x, w, bias, input_zero_point=x_zero_point, filter_zero_point=w_zero_point
    )
    if np.size(w_scale) not in (1, sums.shape[1]):
        raise ValueError(
            f"w_scale has shape {np.shape(w_scale)}, but label 'k' has size {sums.shape[1]}"
        )
    scale = np.ravel(x_scale) * np.ravel(w_scale) / np.ravel(y_scale)
    scaled = sums * scale.reshape(-1, *[1] * (sums.ndim - 2))
    np.rint(scaled, out=scaled)
    scaled += zero.item()
    limits = np.iinfo(zero.dtype)
    return np.clip(scaled, limits.min, limits.max, out=scaled).astype(zero.dtype)


def _conv_transpose(
    attributes: Attributes, x: ArrayLike, w: ArrayLike, bias: ArrayLike | None = None
) -> np.ndarray:
    """Compute a transposed convolution: dilate the input, and flip the filter."""
    x, w, groups = np.asarray(x), np.asarray(w), attributes.get("group", 1)
    if w.ndim != x.ndim or x.ndim < 3:
        raise ValueError(f"an input of shape {x.shape} cannot take a filter of shape {w.shape}")
    if groups < 1 or len(w) % groups:
        raise ValueError(
            f"label 'c' has size {len(w)} in the filter, which {groups} groups do not divide"
        )
    _check_window(attributes, w)
    rank, mode = x.ndim - 2, attributes["auto_pad"]
    strides, dilations = (_get_list(attributes, name, rank, 1) for name in ("strides", "dilations"))
    extras, shape = (
        _get_list(attributes, name, rank, 0) for name in ("output_padding", "output_shape")
    )
    padding = []
    for at, (before, after) in enumerate(_pads(attributes, rank)):
        size, reach = x.shape[2 + at], (w.shape[2 + at] - 1) * dilations[at]
        if "output_shape" in attributes or mode.startswith("SAME"):
            wanted = shape[at] if "output_shape" in attributes else size * strides[at]
            total = (size - 1) * strides[at] + reach + 1 + extras[at] - wanted
            # If the output is longer than the input reaches, the extra goes at its end.
            before = max(total // 2 if mode == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        padding.append((reach - before, reach - after + extras[at]))
    flipped = np.flip(w, tuple(range(2, w.ndim)))
    return conv(
        x,
        flipped.reshape(groups, len(w) // groups, *w.shape[1:]),
        bias,
        filter_layout="gck" + SPATIAL[:rank],
        dilations=dilations,
        padding=padding,
        input_dilations=strides,
    )


def _pool(kind: Any, attributes: Attributes, x: ArrayLike) -> np.ndarray:
    return pool(
        x,
        attributes["kernel_shape"],
        kind,
        # Under auto_pad, the specification's sizes are the same with ceil_mode as without.
        ceil_mode=attributes["auto_pad"] == "NOTSET" and attributes.get("ceil_mode", 0),
        count_include_pad=attributes.get("count_include_pad", 0),
        **_options(attributes, x),
    )


# Each operator's function, and the attributes that it has beyond the common ones.
_OPERATORS: dict[str, tuple[Callable[..., np.ndarray], tuple[str, ...]]] = {
    "Conv": (_conv, ("group",)),
    "ConvInteger": (_conv_integer, ("group",)),
    "QLinearConv": (_qlinear_conv, ("group",)),
    "ConvTranspose": (_conv_transpose, ("group", "output_padding", "output_shape")),
    "MaxPool": (functools.partial(_pool, "max"), ("ceil_mode", "storage_order")),
    "AveragePool": (functools.partial(_pool, "avg"), ("ceil_mode", "count_include_pad")),
}
