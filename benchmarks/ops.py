"""`ops.conv` against onnxruntime on the same threads, and the memory that it works in."""

from __future__ import annotations

import functools
import statistics
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numba
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from ast_tools import ops
from benchmarks.harness import Row, milliseconds, race

THREADS = min(2, numba.config.NUMBA_NUM_THREADS)


class Layer(NamedTuple):
    image: tuple[int, ...]
    filter: tuple[int, ...]
    stride: int
    padding: int
    groups: int

    def __str__(self) -> str:
        image, weights = ("x".join(map(str, shape)) for shape in (self.image, self.filter))
        return f"{image} by {weights}"


LAYERS = (
    Layer((64, 56, 56), (64, 64, 3, 3), 1, 1, 1),
    Layer((256, 56, 56), (64, 256, 1, 1), 1, 0, 1),
    Layer((3, 224, 224), (64, 3, 7, 7), 2, 3, 1),
    Layer((128, 56, 56), (128, 1, 3, 3), 1, 1, 128),
    Layer((256, 14, 14), (256, 256, 3, 3), 1, 1, 1),
    Layer((64, 56, 56), (128, 64, 3, 3), 2, 1, 1),
)


def peer(layer: Layer, x: np.ndarray, w: np.ndarray, threads: int) -> Callable[[], np.ndarray]:
    """The filter is a constant of the model, so onnxruntime repacks it only once."""
    node = helper.make_node(
        "Conv",
        ["x", "w"],
        ["y"],
        strides=[layer.stride] * 2,
        pads=[layer.padding] * 4,
        group=layer.groups,
    )
    graph = helper.make_graph(
        [node],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(w, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return lambda: session.run(None, {"x": x})[0]


def contenders(layer: Layer, threads: int) -> tuple[Any, Any, Any]:
    """Channels first, channels last and onnxruntime, checked against one another."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1, *layer.image), np.float32)
    w = rng.standard_normal(layer.filter, np.float32)
    conv = functools.partial(
        ops.conv, strides=layer.stride, padding=layer.padding, groups=layer.groups
    )
    first = functools.partial(conv, x, w)
    last = functools.partial(
        conv,
        x.transpose(0, 2, 3, 1).copy(),
        w.transpose(2, 3, 1, 0).copy(),
        input_layout="n01c",
        filter_layout="01ck",
    )
    theirs = peer(layer, x, w, threads)
    np.testing.assert_allclose(first(), theirs(), atol=1e-3)
    np.testing.assert_allclose(last().transpose(0, 3, 1, 2), theirs(), atol=1e-3)
    return first, last, theirs


def memory(run: functools.partial[np.ndarray]) -> float:
    """The peak of a call's allocations, its output included, over the size of its three arrays."""
    tracemalloc.start()
    try:
        result = run()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return peak / sum(array.nbytes for array in (*run.args, result))


def rows() -> Iterator[Row]:
    before, firsts, lasts, peaks = numba.get_num_threads(), [], [], []
    numba.set_num_threads(THREADS)
    try:
        for layer in LAYERS:
            runs = contenders(layer, THREADS)
            first, last, theirs = race(*runs, seconds=1.5)
            firsts.append(theirs / first)
            lasts.append(theirs / last)
            peaks += map(memory, runs[:2])
            detail = milliseconds(first, theirs)
            yield Row(f"conv {layer}, nc01", "onnxruntime", firsts[-1], 0.7, detail=detail)
            detail = milliseconds(last, theirs)
            yield Row(f"conv {layer}, n01c", "onnxruntime, nc01", lasts[-1], detail=detail)
    finally:
        numba.set_num_threads(before)
    yield Row("conv, nc01, geometric mean", "onnxruntime", statistics.geometric_mean(firsts), 0.9)
    yield Row("conv, n01c, geometric mean", "onnxruntime, nc01", statistics.geometric_mean(lasts))
    yield Row("conv, most working memory", "input, filter and output", max(peaks), 2, at_most=True)
