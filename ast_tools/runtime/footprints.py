"""A footprint is the memory that an array covers. This module emits the guards' tests on them.

Everything is counted in bits, so that packed arrays can take part. A packed array gives the fields
of its `Footprint` as integers from `_ast_tools_footprint()`. Its Numba type gives them as 64-bit
LLVM values from `footprint(context, builder, value)`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from ast_tools.numba_api.extending import cgutils
from ast_tools.numba_api.replacing import link
from ast_tools.runtime.lowering import I32, I64, call_by_name, field_reader
from ast_tools.runtime.native import assembly


class Footprint(NamedTuple):
    """The bit address of the first element, the shape, and the strides and item size in bits."""

    start: Any
    shape: Sequence[Any]
    strides: Sequence[Any]
    itemsize: Any


def has_footprint(kind: Any) -> bool:
    """Whether values of this Numba type are views of memory."""
    return isinstance(kind, types.Buffer | types.Record) or hasattr(kind, "footprint")


def footprint(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> Footprint:
    if hasattr(kind, "footprint"):
        return Footprint(*kind.footprint(context, builder, value))

    def bits(count: ir.Value) -> ir.Value:
        return builder.shl(count, I64(3))

    if isinstance(kind, types.Record):
        return Footprint(bits(builder.ptrtoint(value, I64)), (), (), I64(8 * kind.size))
    field = field_reader(context, builder, kind, value)
    return Footprint(
        bits(builder.ptrtoint(field("data"), I64)),
        cgutils.unpack_tuple(builder, field("shape"), kind.ndim),
        [bits(stride) for stride in cgutils.unpack_tuple(builder, field("strides"), kind.ndim)],
        bits(field("itemsize")),
    )


def _all(builder: ir.IRBuilder, conditions: Sequence[ir.Value]) -> ir.Value:
    return functools.reduce(builder.and_, conditions, cgutils.true_bit)


def _is_nonempty(builder: ir.IRBuilder, view: Footprint) -> ir.Value:
    sizes = (*view.shape, view.itemsize)
    return _all(builder, [builder.icmp_signed(">", size, I64(0)) for size in sizes])


def _axes(builder: ir.IRBuilder, view: Footprint) -> list[tuple[ir.Value, ir.Value]]:
    """Return each axis as its absolute stride and its number of steps (its size less one)."""
    return [
        (
            builder.select(builder.icmp_signed("<", stride, I64(0)), builder.neg(stride), stride),
            builder.sub(extent, I64(1)),
        )
        for extent, stride in zip(view.shape, view.strides, strict=True)
    ]


def _bounds(builder: ir.IRBuilder, view: Footprint) -> tuple[ir.Value, ir.Value]:
    """Emit the addresses of the lowest and the highest bit."""
    low, high = view.start, builder.add(view.start, builder.sub(view.itemsize, I64(1)))
    for extent, stride in zip(view.shape, view.strides, strict=True):
        span = builder.mul(stride, builder.sub(extent, I64(1)))
        backwards = builder.icmp_signed("<", span, I64(0))
        low = builder.add(low, builder.select(backwards, span, I64(0)))
        high = builder.add(high, builder.select(backwards, I64(0), span))
    return low, high


def emit_overlap(context: Any, builder: ir.IRBuilder, a: Footprint, b: Footprint) -> ir.Value:
    """Emit a test of whether two footprints share a bit.

    The bounds are compared inline. Only if they cross does the code call `overlap.ll`.
    """
    (a_low, a_high), (b_low, b_high) = _bounds(builder, a), _bounds(builder, b)
    crossing = [builder.icmp_signed("<=", a_low, b_high), builder.icmp_signed("<=", b_low, a_high)]
    near = _all(builder, [*crossing, _is_nonempty(builder, a), _is_nonempty(builder, b)])
    answer = cgutils.alloca_once_value(builder, cgutils.false_bit)
    with builder.if_then(near, likely=False):
        axes = _axes(builder, a) + _axes(builder, b)
        words = cgutils.pack_array(builder, [word for axis in axes for word in axis], I64)
        # The arrays meet if steps up from the bottom of `a`, and down from the top of `b`, add up
        # to the gap between those two ends, give or take the sizes of the items.
        gap = builder.sub(b_high, a_low)
        slack = builder.sub(builder.add(a.itemsize, b.itemsize), I64(2))
        equation = [cgutils.alloca_once_value(builder, words), I64(len(axes)), gap, slack]
        link(context, assembly.standalone_module("overlap.ll"))
        found = call_by_name(builder, "can_reach", equation)
        builder.store(builder.icmp_signed("!=", found, I32(0)), answer)
    return builder.load(answer)


def emit_same_view(builder: ir.IRBuilder, a: Footprint, b: Footprint) -> ir.Value:
    """Emit a test of whether two footprints are equal in every field."""
    if len(a.shape) != len(b.shape):
        return cgutils.false_bit
    words = [(view.start, view.itemsize, *view.shape, *view.strides) for view in (a, b)]
    return _all(builder, [builder.icmp_signed("==", *pair) for pair in zip(*words, strict=True)])


def emit_self_overlap(builder: ir.IRBuilder, view: Footprint) -> ir.Value:
    """Emit a test of whether some stride is less than the span of the axes with smaller strides."""
    axes = _axes(builder, view)
    answer = cgutils.false_bit
    for place, (stride, steps) in enumerate(axes):
        covered = view.itemsize
        for other, (other_stride, other_steps) in enumerate(axes):
            if other != place:
                inner = builder.icmp_signed("<=" if other < place else "<", other_stride, stride)
                span = builder.select(inner, builder.mul(other_stride, other_steps), I64(0))
                covered = builder.add(covered, span)
        moves = builder.icmp_signed(">", steps, I64(0))
        answer = builder.or_(answer, builder.and_(moves, builder.icmp_signed("<", stride, covered)))
    return builder.and_(answer, _is_nonempty(builder, view))
