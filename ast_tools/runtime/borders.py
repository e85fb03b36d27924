"""`fill_border` fills the border of a stencil's result, in compiled code and in CPython."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
from numba import TypingError, types

from ast_tools.numba_api.extending import cgutils
from ast_tools.runtime.vectors.builder import I64
from ast_tools.runtime.vectors.model import Plan, Value, lowered_by
from ast_tools.runtime.vectors.python import cast

__all__ = ["fill_border"]


def _plan_fill_border(typer: Any, array: Any, widths: Any, value: Any) -> Plan:
    if not isinstance(array, types.Array) or array.layout != "C" or not array.mutable:
        raise TypingError(f"fill_border takes an array in C order that can be written, not {array}")
    pairs = types.UniTuple(types.UniTuple(types.int64, 2), array.ndim)
    if typer.can_convert(widths, pairs) is None:
        raise TypingError(f"fill_border takes two widths for each axis, not {widths}")

    def generate(context: Any, builder: Any, into: Value, given: Value, stored: Value) -> None:
        fields = context.make_array(array)(context, builder, into.llvm)
        shape = cgutils.unpack_tuple(builder, fields.shape)
        item = context.cast(builder, stored.llvm, value, array.dtype)
        ends = cgutils.unpack_tuple(builder, context.cast(builder, given.llvm, widths, pairs))

        def fill(first: Any, count: Any) -> None:
            with cgutils.for_range(builder, count) as element:
                place = builder.gep(fields.data, [builder.add(first, element.index)])
                context.pack_value(builder, array.dtype, item, place, align=1)

        # For each index of the outer axes, each end of this axis is one contiguous run of elements.
        for axis, length in enumerate(shape):
            outer = reduce(builder.mul, shape[:axis], I64(1))
            inner = reduce(builder.mul, shape[axis + 1 :], I64(1))
            head, tail = (
                builder.mul(builder.select(builder.icmp_signed("<", x, length), x, length), inner)
                for x in cgutils.unpack_tuple(builder, ends[axis])
            )
            size = builder.mul(length, inner)
            with cgutils.for_range(builder, outer) as block:
                first = builder.mul(block.index, size)
                fill(first, head)
                fill(builder.add(first, builder.sub(size, tail)), tail)

    return types.none, generate


@lowered_by(_plan_fill_border)
def fill_border(array: np.ndarray, widths: tuple[tuple[int, int], ...], value: Any) -> None:
    """Store `value` in the first and the last elements along each axis of an array in C order.

    `widths` says how many at each end, as it does for `np.pad`. The two ends may overlap.
    """
    for axis, (head, tail) in enumerate(widths):
        rows = np.moveaxis(array, axis, 0)
        rows[:head] = rows[max(len(rows) - tail, 0) :] = cast(np.asarray(value), array.dtype)
