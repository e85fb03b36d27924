"""This module gives the operation count below which a schedule is not profitable.

A cutoff decides whether a float sum is regrouped, so no cache or register size may affect it.
"""

from __future__ import annotations

from ast_tools.compiler import ir
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.schedule.nests import ignores_index
from ast_tools.compiler.transforms.split import Split
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.compiler.transforms.vectorize import Vectorize

LEAST_WORK = 2**13  # the usual threshold, as for vectorized or unrolled loops
_FOR_SLOW_STARTS = 2**17  # for threads in a time loop, wide vectors of bytes, triangular blocks
_FOR_BLOCKS = 2**20  # Below this, the arrays are in cache without tiling.


def work_threshold(root: ir.For, steps: tuple[ir.Step, ...]) -> int:
    kinds = {type(step) for step in steps}
    in_registers = kinds & {Vectorize, UnrollBy}
    if Tile in kinds and not in_registers:
        return _FOR_BLOCKS
    types = [type_ for node in ir.nodes([root]) if (type_ := syntax.type_of(node))]
    on_bytes = any(type_.ndim and type_.element.itemsize <= 2 for type_ in types)
    on_bytes = on_bytes and Vectorize in kinds and all(type_.kind != "float" for type_ in types)
    slow_to_start = on_bytes or Split in kinds or ignores_index(root) and not in_registers
    return _FOR_SLOW_STARTS if slow_to_start else LEAST_WORK
