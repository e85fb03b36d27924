"""One convolution and one pooling for every layout, scheduled by the public decorators."""

from ast_tools.ops.convolution import conv
from ast_tools.ops.onnx_nodes import from_onnx
from ast_tools.ops.pooling import pool

__all__ = ["conv", "from_onnx", "pool"]
