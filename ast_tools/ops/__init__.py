"""`conv` and `pool` handle every layout with a generated loop nest, which `optimize` schedules.

`convolution` and `pooling` check a call and look up its cached plan (`plans`). The plan chooses a
nest (`schedules`, `nests`), and runs it on views (`layouts`) or padded copies (`padding`).
"""

from ast_tools.ops.convolution import conv
from ast_tools.ops.onnx_nodes import from_onnx
from ast_tools.ops.pooling import pool

__all__ = ["conv", "from_onnx", "pool"]
