"""This module compiles vector accesses to a packed array, whose elements have no addresses."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from numba import types

from ast_tools.runtime.vectors.builder import VectorBuilder
from ast_tools.runtime.vectors.model import Value
from ast_tools.runtime.vectors.transfers import Reader, Writer


def transfer_packed(
    emit: VectorBuilder,
    array: Value,
    transfer: Reader | Writer,
    indices: Sequence[Value],
    mask: Any,
) -> Any:
    """Index the array once for each active lane, as scalar code would."""
    context, builder, dtype = emit.context, emit.builder, array.type.dtype
    key = types.UniTuple(types.int64, len(indices))
    axes = [emit.spill(emit.vector(index, types.int64)) for index in indices]
    buffer = transfer.buffer()
    with emit.each_lane(mask) as lane:
        places = [builder.load(builder.gep(axis, [lane])) for axis in axes]
        at, slot = context.make_tuple(builder, key, places), builder.gep(buffer, [lane])
        if isinstance(transfer, Reader):
            get = context.get_function(operator.getitem, dtype(array.type, key))
            context.pack_value(builder, dtype, get(builder, (array.llvm, at)), slot)
        else:
            put = context.get_function(operator.setitem, types.none(array.type, key, dtype))
            put(builder, (array.llvm, at, context.unpack_value(builder, dtype, slot)))
    return transfer.result(buffer)
