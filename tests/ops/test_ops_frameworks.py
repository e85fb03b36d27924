"""The rows of the table in docs/ops.md, each against its framework's own rule."""

import re
from pathlib import Path

import numpy as np
import ops_reference as reference
import pytest
from ops_reference import laid_out, same, whole

from ast_tools import ops


def first(x):
    return np.moveaxis(x, -1, 1)


def last(x):
    return np.moveaxis(x, 1, -1)


def test_each_row_of_the_table_names_a_test():
    here = Path(__file__).parent
    table = (here.parent.parent / "docs" / "ops.md").read_text().partition("## Frameworks")[2]
    rows = re.findall(r"^\| (?:ONNX|PyTorch|TOSA|StableHLO) `.*", table, re.MULTILINE)
    tests = "".join(path.read_text() for path in here.glob("test_*.py"))
    assert len(rows) > 15
    for row in rows:
        assert f"def {row.split('|')[-2].strip(' `')}(" in tests


def test_onnx_global_pool():
    x = whole((2, 3, 4, 8))
    same(ops.pool(x, x.shape[2:], "max", strides=1), x.max((2, 3), keepdims=True))
    same(ops.pool(x, x.shape[2:], "avg", strides=1), x.mean((2, 3), keepdims=True))


def test_torch_conv():
    x, w, bias = whole((1, 4, 7, 8)), whole((6, 2, 2, 4)), whole(6)
    options = {"strides": 2, "padding": (1, 2), "dilations": 2, "groups": 2}
    got = ops.conv(x, w, bias, **options)
    assert got.shape == (1, 6, (7 + 2 - 2 * 1 - 1) // 2 + 1, (8 + 4 - 2 * 3 - 1) // 2 + 1)
    same(got, reference.conv(x, w, bias, **options))
    unbatched = ops.conv(x[0], w, input_layout="c01", padding="same_upper", groups=2)
    same(unbatched, reference.conv(x, w, padding=[(0, 1), (1, 2)], groups=2)[0])


def test_torch_conv_transpose():
    x, w = whole((2, 4, 3, 4)), whole((4, 3, 3, 3))
    stride, padding, output_padding, dilation, groups = 3, 1, 2, 2, 2
    edge = dilation * (3 - 1) - padding
    got = ops.conv(
        x,
        np.flip(w, (2, 3)).reshape(groups, -1, *w.shape[1:]),
        filter_layout="gck01",
        input_dilations=stride,
        dilations=dilation,
        padding=[(edge, edge + output_padding)] * 2,
    )
    assert got.shape[2] == (3 - 1) * stride - 2 * padding + dilation * 2 + output_padding + 1
    cropped = [(padding, padding - output_padding)] * 2
    same(got, reference.conv_transpose(x, w, stride, cropped, dilation, groups))


@pytest.mark.quick
def test_torch_max_pool():
    x = np.float32([[[-1, -5, np.nan, -2, -3]]])
    # A fourth window would start in the padding on the right.
    same(ops.pool(x, 2, padding=1, ceil_mode=True), np.float32([[[-1, np.nan, -2]]]))
    same(ops.pool(x, 2, ceil_mode=True), np.float32([[[-1, np.nan, -3]]]))


def test_torch_avg_pool():
    x = np.float32([[[3, 6, 9, 12]]])
    options = {"strides": 2, "padding": 1, "ceil_mode": True}
    # The last window holds a pixel and a pad. What overhangs the pad never counts.
    same(ops.pool(x, 3, "avg", count_include_pad=True, **options), np.float32([[[3, 9, 6]]]))
    same(ops.pool(x, 3, "avg", **options), np.float32([[[4.5, 9, 12]]]))
    same(ops.pool(x, 3, "sum", **options) / 3, np.float32([[[3, 9, 4]]]))


@pytest.mark.parametrize(("spatial", "dtype"), [("01", "i1"), ("012", "f4")])
def test_tosa_conv(spatial, dtype):
    rank = len(spatial)
    x, w = whole((2, *[5] * rank, 3), dtype), whole((4, *[2] * rank, 3), dtype)
    bias, options = np.int32([1, 2, 3, 4]), {"padding": [(1, 0), (0, 2), (1, 1)][:rank]}
    options |= {"input_zero_point": -7, "filter_zero_point": 3} if dtype == "i1" else {}
    got = ops.conv(x, w, bias, input_layout=f"n{spatial}c", filter_layout=f"k{spatial}c", **options)
    same(got, last(reference.conv(first(x), first(w), bias, **options)))


def test_tosa_depthwise_conv():
    x, w = whole((1, 4, 5, 3)), whole((2, 2, 3, 2))
    got = ops.conv(x, w[..., None], input_layout="n01c", filter_layout="01gkc")
    want = np.zeros((1, 3, 4, 6), "f4")
    for row, column, c, m in np.ndindex(3, 4, 3, 2):
        window = x[0, row : row + 2, column : column + 2, c]
        want[0, row, column, c * 2 + m] = (window * w[:, :, c, m]).sum()
    same(got, want)


def test_tosa_transpose_conv():
    x, w, out_pad = whole((1, 3, 4, 2)), whole((3, 3, 2, 2)), np.array([(-1, 2), (1, 0)])
    got = ops.conv(
        x,
        w[:, ::-1, ::-1],
        input_layout="n01c",
        filter_layout="k01c",
        input_dilations=(2, 3),
        padding=out_pad + [[3 - 1], [2 - 1]],
    )
    assert got.shape == (1, 2 * 2 - 1 + 2 + 3, 3 * 3 + 1 + 0 + 2, 3)
    same(got, last(reference.conv_transpose(first(x), np.moveaxis(w, -1, 0), (2, 3), -out_pad)))


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_tosa_pool(kind):
    x = whole((1, 4, 5, 2))
    got = ops.pool(x, (2, 3), kind, layout="n01c", strides=1, padding=[(1, 0), (2, 1)])
    assert got.shape == (1, 4, 6, 2)
    for row, column in np.ndindex(4, 6):
        inside = x[0, max(row - 1, 0) : row + 1, max(column - 2, 0) : column + 1]
        same(got[0, row, column], (np.max if kind == "max" else np.mean)(inside, (0, 1)))


def test_stablehlo_convolution():
    x, w = whole((2, 4, 4, 5)), whole((6, 2, 2, 3))
    options = {"padding": [(-1, 2), (1, -2)], "input_dilations": 2, "groups": 2, "strides": 2}
    got = ops.conv(
        laid_out(x, "1cn0", "c"),
        laid_out(w, "01ck", "w"),
        input_layout="1cn0",
        filter_layout="01ck",
        output_layout="k0n1",
        **options,
    )
    same(got, laid_out(reference.conv(x, w, **options), "k0n1", "k"))
    assert ops.conv(x, whole((1, 4, 5, 5))).shape == (2, 1, 0, 1)


def test_stablehlo_batch_groups():
    x, w = whole((6, 2, 4, 4)), whole((4, 2, 2, 2))
    got = ops.conv(x.reshape(2, 3, 2, 4, 4), w, input_layout="gnc01", output_layout="nk01")
    same(got, np.concatenate(list(map(reference.conv, np.split(x, 2), np.split(w, 2))), 1))


@pytest.mark.quick
def test_stablehlo_window_reversal():
    x, w = whole((1, 1, 6)), whole((1, 1, 3))
    want = [x[0, 0, at : at + 3][::-1] @ w[0, 0] for at in range(4)]
    same(ops.conv(x, np.flip(w, 2)), np.float32([[want]]))


@pytest.mark.parametrize("kind", ["max", "sum"])
def test_stablehlo_reduce_window(kind):
    x = whole((7, 6))
    got = ops.pool(x[None], 2, kind, layout="c01", strides=2, dilations=3, padding=[(2, 1), 0])
    padded = np.pad(x, [(2, 1), (0, 0)], constant_values=-np.inf if kind == "max" else 0)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (4, 4))[::2, ::2, ::3, ::3]
    same(got[0], getattr(np, kind)(windows, (2, 3)))
