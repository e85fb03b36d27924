"""The conformance data in the `onnx` package, and onnxruntime for what that data leaves out."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from ops_reference import same, whole

from ast_tools import ops

OPERATORS = {"Conv", "ConvInteger", "QLinearConv", "ConvTranspose", "MaxPool", "AveragePool"}
RESHAPES = {"Unsqueeze": np.expand_dims, "Squeeze": np.squeeze}  # round PyTorch's AvgPool1d
DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"


def conformance_cases():
    for suite in "node", "pytorch-converted", "pytorch-operator":
        for folder in sorted((DATA / suite).iterdir()):
            if "conv" in folder.name.lower() or "pool" in folder.name.lower():
                used = {node.op_type for node in onnx.load(folder / "model.onnx").graph.node}
                if used & OPERATORS and used <= OPERATORS | set(RESHAPES):
                    yield folder


CASES = list(conformance_cases())


def tensor(path):
    return numpy_helper.to_array(onnx.load_tensor(path))


def test_every_operator_has_data():
    used = {n.op_type for case in CASES for n in onnx.load(case / "model.onnx").graph.node}
    assert used >= OPERATORS
    assert len(CASES) == 105


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_conformance(case):
    graph, data = onnx.load(case / "model.onnx").graph, case / "test_data_set_0"
    values = {item.name: numpy_helper.to_array(item) for item in graph.initializer}
    for at, name in enumerate([item.name for item in graph.input if item.name not in values]):
        values[name] = tensor(data / f"input_{at}.pb")
    for node in graph.node:
        inputs = [values[name] if name else None for name in node.input]
        if node.op_type in RESHAPES:
            result = RESHAPES[node.op_type](*inputs, tuple(node.attribute[0].ints))
        else:
            result = ops.from_onnx(node)(*inputs)
        values[node.output[0]] = result
    got, want = values[graph.output[0].name], tensor(data / "output_0.pb")
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-6)
    else:
        same(got, want)


def agrees_with_onnxruntime(operator, *inputs, **attributes):
    feeds = {f"input{at}": np.asarray(value) for at, value in enumerate(inputs)}
    node = helper.make_node(operator, list(feeds), ["y"], **attributes)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    graph = helper.make_graph([node], "case", declared, [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    same(ops.from_onnx(node)(*inputs), session.run(None, feeds)[0])


@pytest.mark.parametrize(
    "attributes",
    [
        {"auto_pad": "SAME_LOWER", "strides": [2, 2]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 3]},
        {"auto_pad": "VALID", "strides": [2, 1]},
        {"output_shape": [8, 9], "strides": [2, 2]},
        {"pads": [4, 0, 1, 2], "strides": [3, 2], "output_padding": [2, 1], "dilations": [2, 2]},
    ],
)
def test_conv_transpose(attributes):
    x, w = whole((2, 4, 4, 5)), whole((4, 3, 3, 3))
    agrees_with_onnxruntime("ConvTranspose", x, w, whole(6), group=2, **attributes)


def test_qlinear_conv_with_a_scale_for_each_channel_rounds_ties_to_even_and_saturates():
    x, w = whole((1, 2, 9, 9), "u1"), whole((3, 2, 2, 2), "u1") % 8
    x_scale, y_scale, w_scale = np.float32(0.5), np.float32(2), np.float32([2, 0.25, 0.125])
    inputs = x, x_scale, np.uint8(120), w, w_scale, np.uint8([4] * 3), y_scale, np.uint8(101)
    agrees_with_onnxruntime("QLinearConv", *inputs, np.int32([5, -70, 0]), pads=[1, 0, 0, 1])
