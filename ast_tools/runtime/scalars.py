"""Emitted code uses these optimizer hints, casts and allocators, compiled or in CPython."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import TypingError, types

from ast_tools.host.environment import VERIFYING
from ast_tools.numba_api.extending import cgutils
from ast_tools.runtime.checks import emit_assertion, format_failure
from ast_tools.runtime.vectors.builder import I1, I8, I32, I64, call_intrinsic
from ast_tools.runtime.vectors.memory import index_types, index_values, member_types
from ast_tools.runtime.vectors.model import (
    Lanes,
    Plan,
    Value,
    Vector,
    lowered_by,
    require_element,
    wrap_int64,
)
from ast_tools.runtime.vectors.python import PythonVector, cast

__all__ = [
    "aligned_empty",
    "aligned_zeros",
    "assume",
    "clear",
    "convert",
    "local_empty",
    "local_zeros",
    "on_demand",
    "prefetch",
]

_ALIGNMENT = 64
_STACK_BYTES = 2048  # A larger array goes on the heap, since filling it outweighs allocating it.


def _plan_assume(typer: Any, condition: Any, claim: Any) -> Plan:
    if not isinstance(condition, types.Boolean):
        raise TypingError(f"assume takes a bool, not {condition}")

    def generate(context: Any, builder: Any, value: Value, _: Value) -> None:
        if VERIFYING:
            emit_assertion(context, builder, builder.not_(value.llvm), claim)
        builder.assume(value.llvm)

    return types.none, generate


@lowered_by(_plan_assume)
def assume(condition: bool, claim: str = "") -> None:
    """Promise the compiler that `condition` holds.

    CPython checks it, and so does compiled code under `AST_TOOLS_VERIFY=1`. The error quotes
    `claim`, which is a constant.
    """
    assert condition, format_failure(claim)


_CACHE_LINE = 64  # bytes


def _plan_prefetch(typer: Any, array: Any, index: Any, count: Any) -> Plan:
    if any(isinstance(kind, Lanes) for kind in index_types(array, index)):
        raise TypingError("prefetch takes scalar indices")
    if not isinstance(count, types.IntegerLiteral):
        raise TypingError("prefetch takes a constant count")

    def generate(context: Any, builder: Any, source: Value, at: Value, _: Value) -> None:
        fields = context.make_array(array)(context, builder, source.llvm)
        indices = [
            context.cast(builder, x, kind, types.intp) for kind, x in index_values(builder, at)
        ]
        address = cgutils.get_item_pointer(context, builder, array, fields, indices)
        for_reading, every_cache_level, as_data = I32(0), I32(3), I32(1)
        first = builder.bitcast(address, I8.as_pointer())
        size = context.get_abi_sizeof(context.get_data_type(array.dtype))
        for offset in range(0, count.literal_value * size, _CACHE_LINE):
            hint = builder.gep(first, [I32(offset)]), for_reading, every_cache_level, as_data
            call_intrinsic(builder, "prefetch.p0", ir.VoidType(), *hint)

    return types.none, generate


@lowered_by(_plan_prefetch)
def prefetch(array: np.ndarray, index: int | tuple[int, ...], count: int = 1) -> None:
    """Start to cache `count` elements from `array[index]` on. They need not exist."""


def _element(dtype: Any) -> Any:
    if not isinstance(dtype, types.DTypeSpec):
        raise TypingError(f"expected a dtype such as np.float32 or array.dtype, not {dtype}")
    return dtype.dtype


def _plan_convert(typer: Any, value: Any, dtype: Any) -> Plan:
    result = _element(dtype)
    if isinstance(value, Lanes):
        result = Vector(require_element(result), value.count)
    if typer.can_convert(value, result) is None:
        raise TypingError(f"cannot store {value} in an array of {dtype.dtype}")

    def generate(context: Any, builder: Any, given: Value, _: Value) -> Any:
        converted = context.cast(builder, given.llvm, value, result)
        context.nrt.incref(builder, result, converted)
        return converted

    return result, generate


@lowered_by(_plan_convert)
def convert(value: Any, dtype: Any) -> Any:
    """Cast a scalar or a vector as storing it in an array of `dtype` would."""
    if isinstance(value, PythonVector):
        return PythonVector(cast(value.values, dtype))
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        value = wrap_int64(value)
    return cast(np.asarray(value), dtype)[()]


def _heap_alloc(context: Any, builder: Any, size: Any) -> tuple[Any, Any]:
    """Emit an aligned allocation, and return its `meminfo` and its address."""
    memory = context.nrt.meminfo_alloc_aligned(builder, size, _ALIGNMENT)
    return memory, context.nrt.meminfo_data(builder, memory)


def _local_alloc(context: Any, builder: Any, size: Any) -> tuple[Any, Any]:
    """Like `_heap_alloc`, but put a small array on the stack.

    Its `meminfo` is then null, so nothing frees it or counts its references.
    """
    room = cgutils.alloca_once(builder, I64, _STACK_BYTES // 8)
    room.align = _ALIGNMENT
    address, small = builder.bitcast(room, I8.as_pointer()), builder.basic_block
    with builder.if_then(builder.icmp_unsigned(">", size, I64(_STACK_BYTES)), likely=False):
        allocated, large = _heap_alloc(context, builder, size), builder.basic_block
    memory, data = (builder.phi(value.type) for value in allocated)
    for merged, own, other in zip(
        (memory, data), (memory.type(None), address), allocated, strict=True
    ):
        merged.add_incoming(own, small)
        merged.add_incoming(other, large)
    return memory, data


def _plan_allocation(shape: Any, dtype: Any, zeroed: bool, local: bool = False) -> Plan:
    kinds = member_types(shape)
    if not all(isinstance(kind, types.Integer) for kind in kinds):
        raise TypingError(f"a shape is an integer or a tuple of integers, not {shape}")
    array = types.Array(_element(dtype), len(kinds), "C")

    def generate(context: Any, builder: Any, given: Value, _: Value) -> Any:
        lengths = [
            context.cast(builder, length, kind, types.intp)
            for kind, length in index_values(builder, given)
        ]
        item = context.get_data_type(array.dtype)
        item_size = size = I64(context.get_abi_sizeof(item))
        strides, negative, too_big = [], I1(0), I1(0)
        for length in reversed(lengths):
            strides.append(size)
            size, overflow = cgutils.unpack_tuple(
                builder, builder.smul_with_overflow(size, length), 2
            )
            negative = builder.or_(negative, builder.icmp_signed("<", length, I64(0)))
            too_big = builder.or_(too_big, overflow)
        for fault, text in (
            (negative, "negative dimensions not allowed"),
            (too_big, "array is too big"),
        ):
            with builder.if_then(fault, likely=False):
                context.call_conv.return_user_exc(builder, ValueError, (text,))
        memory, data = (_local_alloc if local else _heap_alloc)(context, builder, size)
        if zeroed:
            cgutils.memset(builder, data, size, 0)
        fields = context.make_array(array)(context, builder)
        context.populate_array(
            fields,
            data=builder.bitcast(data, item.as_pointer()),
            shape=lengths,
            strides=strides[::-1],
            itemsize=item_size,
            meminfo=memory,
        )
        return fields._getvalue()

    return array, generate


@lowered_by(lambda typer, shape, dtype: _plan_allocation(shape, dtype, zeroed=False))
def aligned_empty(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Like `np.empty`, but aligned to 64 bytes, so that no vector straddles a cache line."""
    plain = np.empty(shape, dtype)
    spare = np.empty(plain.nbytes + _ALIGNMENT, np.uint8)
    return np.ndarray(plain.shape, dtype, spare.data, -spare.ctypes.data % _ALIGNMENT)


@lowered_by(lambda typer, shape, dtype: _plan_allocation(shape, dtype, zeroed=True))
def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Like `np.zeros`, but starting on a 64-byte boundary."""
    array = aligned_empty(shape, dtype)
    array.fill(0)
    return array


@lowered_by(lambda typer, shape, dtype: _plan_allocation(shape, dtype, zeroed=False, local=True))
def local_empty(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Like `np.empty`, but on the stack if small: it is valid until this call site runs again."""
    return np.empty(shape, dtype)


@lowered_by(lambda typer, shape, dtype: _plan_allocation(shape, dtype, zeroed=True, local=True))
def local_zeros(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Like `local_empty`, and filled with zeros."""
    return np.zeros(shape, dtype)


def _plan_clear(typer: Any, array: Any) -> Plan:
    def generate(context: Any, builder: Any, given: Value) -> None:
        fields = context.make_array(array)(context, builder, given.llvm)
        cgutils.memset(builder, fields.data, builder.mul(fields.nitems, fields.itemsize), 0)

    return types.none, generate


@lowered_by(_plan_clear)
def clear(array: np.ndarray) -> None:
    """Fill a contiguous array with zeros."""
    array.fill(0)


def on_demand(function: Any) -> Any:
    """Mark a guard's fallback, so that it is compiled when it is first called, and not before."""
    function.is_on_demand = True
    return function
