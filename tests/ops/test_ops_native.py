"""The compiled schedules, on sizes that leave a remainder in every loop."""

import ast
import pickle
import re
import tracemalloc

import numpy as np
import ops_reference as reference
import pytest
from numba.core import event
from ops_reference import laid_out, same, whole
from support import sampled

from ast_tools import ops

pytestmark = pytest.mark.filterwarnings("error::ast_tools.GuardWarning")


TUNED = [
    ("nc01", "f4", (2, 9, 5, 133), (67, 9, 3, 3), {"padding": 1}),
    ("nc01", "f4", (2, 9, 7, 37), (11, 9, 1, 1), {}),
    ("nc01", "f4", (1, 3, 9, 75), (13, 3, 7, 7), {"strides": 2, "padding": 3}),
    ("nc01", "f4", (1, 33, 70, 35), (33, 1, 3, 3), {"padding": 1, "groups": 33}),
    ("n01c", "f4", (2, 18, 3, 70), (70, 9, 3, 3), {"padding": 1, "groups": 2, "strides": 2}),
    ("n01c", "f4", (1, 133, 5, 11), (133, 1, 3, 3), {"padding": 1, "groups": 133}),
    ("nc0", "f8", (2, 9, 71), (5, 9, 9), {"dilations": 3, "input_dilations": 2}),
]


@pytest.mark.parametrize(("layout", "dtype", "image", "weights", "options"), sampled(TUNED, 3))
def test_tuned_convolutions(layout, dtype, image, weights, options):
    x, w, bias = whole(image, dtype), whole(weights, dtype), whole(weights[0], dtype)
    got = ops.conv(laid_out(x, layout, "c"), w, bias, input_layout=layout, **options)
    same(got, laid_out(reference.conv(x, w, bias, **options), layout, "c"))


@pytest.mark.parametrize(("layout", "x_type", "w_type"), [("nc0", "u1", "i1"), ("n0c", "i1", "u1")])
def test_bytes_are_summed_exactly_and_padding_holds_the_zero_point(layout, x_type, w_type):
    x, w = whole((1, 40, 37), x_type), whole((9, 40, 3), w_type)
    bias = np.arange(9, dtype="i4") + 2**30
    options = {"padding": 2, "input_zero_point": 99, "filter_zero_point": whole(9, w_type)}
    got = ops.conv(laid_out(x, layout, "c"), w, bias, input_layout=layout, **options)
    same(got, laid_out(reference.conv(x, w, bias, **options), layout, "c"))


@pytest.mark.parametrize(
    ("layout", "dtype", "kind"),
    [("nc01", "f4", "max"), ("n01c", "f8", "min"), ("n01c", "f4", "avg"), ("n01c", "i1", "sum")],
)
def test_tuned_poolings(layout, dtype, kind):
    x = whole((2, 35, 12, 70), dtype)
    if x.dtype.kind == "f":
        x.flat[::97], x.flat[::89] = np.nan, -np.inf
    options = {"strides": 2, "padding": 1, "ceil_mode": True}
    got = ops.pool(laid_out(x, layout, "c"), 3, kind, layout=layout, **options)
    same(got, laid_out(reference.pool(x, 3, kind, **options), layout, "c"))


def test_new_sizes_and_strided_arrays_do_not_recompile():
    w = whole((67, 9, 3, 3))
    ops.conv(whole((1, 9, 8, 8)), w, padding=1)
    x = whole((3, 9, 40, 50))
    unaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    repeated = np.broadcast_to(x[:1, :1], x.shape)
    with event.install_recorder("numba:compile") as compiles:
        for image in x, x[:1, :, :1, :1], x[:, ::-1, ::3, 1::2], x.copy("F"), unaligned, repeated:
            for weights in w, w[::-1, :, ::-1]:
                same(ops.conv(image, weights, padding=1), reference.conv(image, weights, padding=1))
    assert not compiles.buffer


@pytest.mark.parametrize(
    ("image", "weights"),
    [
        ((0, 2, 4, 4), (3, 2, 2, 2)),
        ((1, 2, 4, 4), (0, 2, 2, 2)),
        ((1, 2, 1, 4), (3, 2, 5, 2)),
        ((1, 0, 4, 4), (3, 0, 2, 2)),
        ((1, 2, 0, 4), (3, 2, 2, 2)),
    ],
)
def test_empty_arrays(image, weights):
    x, w, bias = whole(image), whole(weights), whole(weights[0])
    same(ops.conv(x, w, bias, padding=1), reference.conv(x, w, bias, padding=1))
    options = {"strides": 1, "padding": 1}
    same(ops.pool(x, weights[2:], **options), reference.pool(x, weights[2:], "max", **options))


@pytest.mark.parametrize(
    ("image", "weights", "options"),
    [
        ((1, 9, 64, 64), (67, 9, 3, 3), {"padding": 1}),
        ((1, 16, 33, 33), (1, 16, 3, 3), {"padding": 24, "dilations": 24}),
        ((1, 16, 32, 32), (1, 16, 4, 4), {"padding": 3, "input_dilations": 4}),
        ((64, 16, 4, 4), (1, 16, 9, 9), {"padding": 4}),
    ],
)
@pytest.mark.parametrize("output", ["nk01", "kn01"])
def test_memory_stays_within_twice_the_arrays(image, weights, options, output):
    x, w = whole(image)[..., ::-1], whole(weights)[..., ::-1]
    ops.conv(x, w, output_layout=output, **options)
    tracemalloc.start()
    got = ops.conv(x, w, output_layout=output, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    same(got, laid_out(reference.conv(x, w, **options), output, "k"))
    assert got.nbytes <= peak <= 2 * (x.nbytes + w.nbytes + got.nbytes)


def test_source_and_explain_take_the_arguments_of_the_op():
    x, w = whole((1, 9, 8, 8)), whole((67, 9, 3, 3))
    source = ops.conv.source(x, w, padding=1)
    compile(source, "conv", "exec")
    assert "def conv(" in source
    assert source == ops.conv.source(x[:0, :, :3], w, padding="valid")
    text = ops.conv.explain(x, w, padding=[(1, 0), 2])
    for part in (
        "8 padded by (1, 0) gives 7",
        "o1] * w[g, k, c, r1]",
        "lanes",
        "jam",
    ):
        assert part in text
    assert "def pool(" in ops.pool.source(x, 2, strides=1)
    assert "no copy" in ops.pool.explain(x, 2, strides=1)


def test_a_layer_of_64_channels_has_tiles_for_several_threads():
    x, w = whole((1, 8, 8, 64)), whole((3, 3, 64, 64))
    text = ops.conv.explain(x, w, input_layout="n01c", filter_layout="01ck")
    (threads,) = re.findall(r"^@tile_map\((\{.*\})", text, re.MULTILINE)
    sizes = ast.literal_eval("".join(re.findall(r"^@tile\((\{.*\})", text, re.MULTILINE)) or "{}")
    lengths = {"o0": 56, "o1": 56, "k": 64}
    shared = [name for name in lengths if f'"{name}' in threads]
    assert any(sizes.get(name, 1) < lengths[name] for name in shared), text


def test_ops_pickle_by_name():
    assert pickle.loads(pickle.dumps(ops.conv)) is ops.conv
