"""This module passes a launch's arrays to its body as borrowed references, which are not counted.

Each view of an array changes its reference count atomically, so threads that slice one array would
contend for one cache line. The caller keeps the arrays alive until the join, so the body needs no
count of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types

from ast_tools.runtime.lowering import Callee, tuple_members


def borrow_arguments(
    context: Any, builder: ir.IRBuilder, body: Callee, values: Sequence[ir.Value]
) -> Sequence[ir.Value]:
    """Return the arguments with each array's `meminfo` cleared, unless a view could escape.

    A view could outlast the launch as a result, in a list or an object among the arguments, or in a
    Python object.
    """

    def is_counted(kind: Any) -> bool:
        return bool(context.data_model_manager[kind].contains_nrt_meminfo())

    def can_hold_view(kind: Any) -> bool:
        if (members := tuple_members(kind)) is not None:
            return any(map(can_hold_view, members))
        if isinstance(kind, types.Optional):
            return can_hold_view(kind.type)
        return type(kind) is not types.Array and is_counted(kind)

    def clear_meminfo(kind: Any, value: ir.Value) -> ir.Value:
        if type(kind) is types.Array:
            array = context.make_array(kind)(context, builder, value)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        for at, member in enumerate(tuple_members(kind) or ()):
            part = clear_meminfo(member, builder.extract_value(value, at))
            value = builder.insert_value(value, part, at)
        return value

    if is_counted(body.returns) or any(map(can_hold_view, body.arguments)) or body.boxes_arrays:
        return values
    return [clear_meminfo(*pair) for pair in zip(body.arguments, values, strict=True)]
