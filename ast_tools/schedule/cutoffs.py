"""How much work repays a schedule, in operations.

A cutoff decides whether a float sum is regrouped, so no cache or register size enters these.
"""

from __future__ import annotations

from ast_tools import ir, syntax
from ast_tools.schedule.threads import repeats
from ast_tools.transforms.split import Split
from ast_tools.transforms.tile import Tile
from ast_tools.transforms.unroll import UnrollBy
from ast_tools.transforms.unswap import Unswap
from ast_tools.transforms.vectorize import Vectorize

_FOR_REGISTERS = 2**13
_FOR_LONG_ROWS = 2**17  # threads in each sweep, wide lanes of bytes, and blocks of a triangle
_FOR_BLOCKS = 2**20  # Until then the arrays are in cache anyway.


def least_work(root: ir.For, steps: tuple[ir.Step, ...]) -> int:
    kinds = {type(step) for step in steps}
    in_registers = kinds & {Vectorize, UnrollBy}
    if Tile in kinds and not in_registers and Unswap not in kinds:
        return _FOR_BLOCKS
    facts = [fact for node in ir.nodes([root]) if (fact := syntax.type_of(node))]
    on_bytes = any(fact.ndim and fact.element.itemsize <= 2 for fact in facts)
    on_bytes = on_bytes and Vectorize in kinds and all(fact.kind != "float" for fact in facts)
    slow_to_start = on_bytes or Split in kinds or repeats(root) and not in_registers
    return _FOR_LONG_ROWS if slow_to_start else _FOR_REGISTERS
