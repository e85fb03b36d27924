import numpy as np
import pytest
from onnx import helper

from ast_tools import ops

pytestmark = pytest.mark.quick

X, W = np.zeros((2, 6, 5, 5), "f4"), np.zeros((4, 6, 3, 3), "f4")
BYTES = {"x": X.astype("u1"), "w": W.astype("i1")}


@pytest.mark.parametrize(
    ("given", "error", "text"),
    [
        ({"input_layout": "nchw"}, ValueError, "input layout 'nchw' has label 'h'"),
        ({"input_layout": ["nc", "0", "1"]}, ValueError, "has label 'nc'"),
        ({"input_layout": "nc00"}, ValueError, "label '0' twice"),
        ({"input_layout": "nc02"}, ValueError, "lacks label '1'"),
        ({"input_layout": "ng01"}, ValueError, "lacks label 'c'"),
        ({"input_layout": "c01"}, ValueError, r"3 labels.*4 dimensions: \(2, 6, 5, 5\)"),
        ({"input_layout": 3}, TypeError, "string or a list of labels"),
        ({"filter_layout": "nc01"}, ValueError, "filter layout 'nc01' has label 'n'"),
        ({"filter_layout": "gkc0"}, ValueError, "input layout 'nc01' has label '1'"),
        ({"output_layout": "nk012"}, ValueError, "output layout 'nk012' has label '2'"),
        ({"output_layout": "k01"}, ValueError, "lacks label 'n', which has size 2"),
        ({"x": X[0, 0]}, ValueError, r"shape \(5, 5\).*state its layout"),
        ({"w": W[:, :5]}, ValueError, "label 'c' has size 6 in the input and 5 in the filter"),
        ({"groups": 2}, ValueError, "label 'c' has size 6 .* and 6 .* each of 2 groups"),
        ({"w": W[:, :2], "groups": 3}, ValueError, "label 'k' has size 4 .* 3 groups"),
        (
            {"w": W[None], "filter_layout": "gkc01", "groups": 2},
            ValueError,
            "label 'g' has size 1 in the filter and 2 by `groups`",
        ),
        ({"w": W[..., :0]}, ValueError, "filter's size .* 0 for label '1'"),
        ({"groups": 0}, ValueError, "groups must be at least 1"),
        ({"groups": 1.0}, TypeError, "groups"),
        ({"groups": True}, TypeError, "groups"),
        ({"strides": (1, 0)}, ValueError, "strides .* 0 for label '1'"),
        ({"dilations": (1, 1, 1)}, ValueError, r"dilations .*\('0', '1'\), but has 3"),
        ({"input_dilations": "2"}, TypeError, "input_dilations"),
        ({"padding": "same"}, ValueError, "'same_upper'"),
        ({"padding": (1, 1, 1, 1)}, ValueError, "padding needs one entry .* has 4"),
        ({"padding": [0, (1, 2, 3)]}, ValueError, "padding for label '1'"),
        ({"padding": None}, TypeError, "padding for label '0'"),
        ({"bias": np.zeros(3)}, ValueError, r"bias has shape \(3,\).*'k' has 4"),
        ({"bias": np.zeros(4, complex)}, TypeError, "bias is complex128"),
        ({"w": W.astype("f8")}, TypeError, "input is float32 and the filter is float64"),
        ({"x": X.astype("f2"), "w": W.astype("f2")}, TypeError, "float16"),
        ({"input_zero_point": 1}, TypeError, "zero points are for 8-bit integers"),
        (BYTES | {"input_zero_point": -1}, ValueError, "holds -1.*range of uint8"),
        (BYTES | {"filter_zero_point": 128}, ValueError, "holds 128.*range of int8"),
        (BYTES | {"input_zero_point": [1, 2]}, ValueError, "one number"),
        (BYTES | {"filter_zero_point": [1, 2]}, ValueError, "'k' has 4"),
        (BYTES | {"bias": np.zeros(4)}, TypeError, "bias is float64"),
        (BYTES | {"bias": [2**31] * 4}, ValueError, "range of int32"),
    ],
)
def test_a_bad_convolution_is_explained(given, error, text):
    with pytest.raises(error, match=text):
        ops.conv(**{"x": X, "w": W} | given)


@pytest.mark.parametrize(
    ("given", "error", "text"),
    [
        ({"kind": "mean"}, ValueError, "'avg', not 'mean'"),
        ({"window": 0}, ValueError, "window .* 0 for label '0'"),
        ({"window": (2,)}, ValueError, "window needs one entry"),
        ({"layout": "nk01"}, ValueError, "has label 'k'"),
        ({"padding": [0, (0, -1)]}, ValueError, r"label '1' is \(0, -1\)"),
        ({"ceil_mode": "yes"}, TypeError, "ceil_mode"),
        ({"x": X.astype("u1"), "kind": "avg"}, TypeError, "rounding"),
        ({"x": X.astype(complex)}, TypeError, "complex128"),
    ],
)
def test_a_bad_pooling_is_explained(given, error, text):
    with pytest.raises(error, match=text):
        ops.pool(**{"x": X, "window": 2} | given)


@pytest.mark.parametrize(
    ("operator", "attributes", "text"),
    [
        ("Relu", {}, "and not Relu"),
        ("Conv", {"domain": "com.example"}, "not com.example.Conv"),
        ("Conv", {"ceil_mode": 1}, "no attribute 'ceil_mode'"),
        ("Conv", {"auto_pad": "SAME"}, "not SAME"),
        ("Conv", {"auto_pad": "VALID", "pads": [1] * 4}, "both pads and auto_pad"),
        ("Conv", {"pads": [1, 1]}, "pads needs 4 entries"),
        ("Conv", {"kernel_shape": [2, 2]}, r"the filter's is \[3, 3\]"),
        ("ConvTranspose", {"group": 3}, "label 'c' has size 4"),
        ("MaxPool", {}, "kernel_shape"),
    ],
)
def test_a_bad_node_is_explained(operator, attributes, text):
    with pytest.raises(ValueError, match=text):
        ops.from_onnx(helper.make_node(operator, ["x", "w"], ["y"], **attributes))(X, W)
