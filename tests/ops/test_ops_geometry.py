"""Layouts, padding and pieces on random problems. The generated nests run as plain Python here,
which checks every index against its bounds and costs no compiling."""

import numpy as np
import ops_reference as reference
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ops_reference import laid_out, same, whole

from ast_tools import ops
from ast_tools.ops import convolution, padding, plans, pooling, schedules, tables


@pytest.fixture(scope="module", autouse=True)
def _interpreted():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schedules, "make_kernel", lambda schedule: schedule.nest.function())
        patch.setattr(padding, "_copy_rows", padding._copy_rows.py_func)
        # Small problems then reach every kind of nest, and are cut into pieces.
        patch.setattr(schedules, "_CHANNELS_WORTH_TUNING", 4)
        patch.setattr(schedules, "_CHANNELS_WORTH_VECTORIZING", 2)
        patch.setattr(tables, "_CROP", 4)
        patch.setattr(plans, "_LEAST_BUDGET", 0)
        for module in (convolution, pooling):
            patch.setattr(module, "_plan", module._plan.__wrapped__)
        yield


def layouts(rng, required, rank, batch):
    labels = [*required, *"012"[:rank], *"g"[: rng.integers(2)]]
    labels += ["n"] if batch > 1 or batch and rng.integers(2) else []
    return rng.permutation(labels).tolist()


def numbers(rng, rank, *choices):
    return rng.choice(choices, rank).tolist()


@settings(max_examples=400)
@given(st.integers(0, 2**32))
def test_any_convolution(seed):
    rng = np.random.default_rng(seed)
    rank, n, g, c, k = rng.integers(1, (4, 3, 4, 3, 4)).tolist()
    x_type, w_type = [("f4", "f4"), ("f8", "f8"), ("u1", "i1"), ("i1", "u1")][rng.integers(4)]
    x = whole((n, g * c, *rng.integers(1, 14 // rank + 1, rank)), x_type)
    w = whole((g * k, c, *rng.integers(1, 6 - rank, rank)), w_type)
    bias = whole(g * k).astype("i4") if rng.integers(2) else None
    options = {
        "strides": numbers(rng, rank, 1, 1, 2, 3),
        "dilations": numbers(rng, rank, 1, 1, 1, 2, 5),
        "input_dilations": numbers(rng, rank, 1, 1, 1, 2, 3),
        "padding": [numbers(rng, 2, 0, 0, 1, 3, -1) for _ in range(rank)],
    }
    if not rng.integers(6):
        options, w = {}, w[(..., *[slice(1)] * rank)]
    if x.dtype.kind != "f":
        options["input_zero_point"] = whole((), x_type).item()
        options["filter_zero_point"] = whole([(), g * k][rng.integers(2)], w_type)
    first, second = layouts(rng, "c", rank, n), layouts(rng, "kc", rank, 0)
    third = layouts(rng, "k", rank, n)
    got = ops.conv(
        laid_out(x, first, "c", g),
        laid_out(w, second, "w", g),
        bias,
        input_layout=first,
        filter_layout=second,
        output_layout=third,
        groups=1 if "g" in first + second else g,
        **options,
    )
    assert got.flags.c_contiguous
    same(got, laid_out(reference.conv(x, w, bias, groups=g, **options), third, "k", g))


@settings(max_examples=400)
@given(st.integers(0, 2**32))
def test_any_pooling(seed):
    rng = np.random.default_rng(seed)
    rank, n, g, c = rng.integers(1, (4, 3, 3, 4)).tolist()
    kind = ["max", "min", "sum", "avg"][rng.integers(4)]
    dtype = ["f4", "f8", "u1", "i2"][rng.integers(2 if kind == "avg" else 4)]
    x = whole((n, g * c, *rng.integers(1, 14 // rank + 1, rank)), dtype)
    window = numbers(rng, rank, 1, 2, 3)
    options = {
        "strides": numbers(rng, rank, 1, 2, 3) if rng.integers(3) else None,
        "dilations": numbers(rng, rank, 1, 1, 1, 2, 5),
        "padding": [numbers(rng, 2, 0, 0, 1, 3) for _ in range(rank)],
        "ceil_mode": bool(rng.integers(2)),
        "count_include_pad": bool(rng.integers(2)),
    }
    if not rng.integers(10):
        options, window = {}, 1
    layout = layouts(rng, "c", rank, n)
    got = ops.pool(laid_out(x, layout, "c", g), window, kind, layout=layout, **options)
    same(got, laid_out(reference.pool(x, window, kind, **options), layout, "c", g))


@pytest.mark.parametrize(
    ("size", "window", "stride", "dilation", "upper"),
    [(6, 2, 1, 1, (0, 1)), (6, 3, 2, 1, (0, 1)), (7, 3, 2, 2, (2, 2)), (6, 1, 4, 1, (0, 0))],
)
def test_same_padding(size, window, stride, dilation, upper):
    x, w = whole((1, 2, size)), whole((2, 2, window))
    options = {"strides": stride, "dilations": dilation}
    for name, pair in ("same_upper", upper), ("same_lower", upper[::-1]), ("valid", (0, 0)):
        want = reference.conv(x, w, padding=[pair], **options)
        same(ops.conv(x, w, padding=name, **options), want)
        want = reference.pool(x, window, "avg", padding=[pair], **options)
        same(ops.pool(x, window, "avg", padding=name, **options), want)


def test_suffixed_labels_mean_the_same():
    x, w = whole((2, 3, 4, 5)), whole((2, 4, 3, 2, 2))
    want = reference.conv(x.reshape(1, 6, 4, 5), w.reshape(8, 3, 2, 2), groups=2).reshape(
        2, 4, 3, 4
    )
    for first, third in (["gi", "c", "0i", "1i"], ["go", "k", "0o", "1o"]), ("gic0i1i", "gc01"):
        layout = ["g", "k", "c", "0", "1"]
        same(ops.conv(x, w, input_layout=first, filter_layout=layout, output_layout=third), want)


def test_options_may_be_numpy_values():
    x, w = whole((1, 2, 5, 5)), whole((2, 1, 2, 2))
    got = ops.conv(x, w, strides=np.array([1, 2]), padding=np.eye(2, dtype=int), groups=np.int8(2))
    same(got, reference.conv(x, w, strides=(1, 2), padding=[(1, 0), (0, 1)], groups=2))


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8"])
def test_wide_integers_are_pooled_exactly(dtype):
    top = np.iinfo(dtype).max // 2
    x = np.array([[[top, top - 1, 3]]], dtype)
    same(ops.pool(x, 2, "min", ceil_mode=True), x[..., 1:])
    same(ops.pool(x, 2, "sum"), np.array([[[2 * top - 1]]], dtype[0] + "8"))
