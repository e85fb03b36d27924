"""These overloads work on whole packed arrays: copies, reductions and bulk assignment."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from ast_tools.numba_api.extending import as_dtype, overload, overload_method, tuple_setitem
from ast_tools.packed.encoding import is_bitwise
from ast_tools.packed.native import memory
from ast_tools.packed.native.access import SCALARS, require_mutable, type_basic_index
from ast_tools.packed.native.model import PackedArrayType
from ast_tools.packed.native.views import (
    as_shape,
    broadcast,
    bytes_needed,
    member_types,
    view_storage,
)


def is_packed(kind: Any) -> bool:
    return isinstance(kind, PackedArrayType)


def has_same_encoding(left: Any, right: Any) -> bool:
    """Whether two types are packed alike, so that their bits can be copied and combined."""
    if not (is_packed(left) and is_packed(right)):
        return False
    alike = left.packed_bits == right.packed_bits and left.dtype == right.dtype
    return alike and is_bitwise(left.packed_bits, as_dtype(left.dtype))


@register_jitable
def allocate(like: Any, bits: int, shape: Any) -> Any:
    """Return new zeros with the dtype and width of the packed type `like`. `bits` is that width."""
    return view_storage(like, np.zeros(bytes_needed(shape, bits), np.uint8), 0, shape)


def code_of(value: Any, like: Any) -> Any:
    """Return, as a `uint64`, the bits that an array of type `like` stores for `value`."""
    raise TypeError("only compiled code can call this")


@overload(code_of)
def _code_of(value: Any, like: Any) -> Any:
    mask = (1 << like.instance_type.packed_bits) - 1
    if like.instance_type.dtype == types.boolean:
        return lambda value, like: np.uint64(bool(value))
    return lambda value, like: np.uint64(np.int64(value) & mask)


@register_jitable
def encode(values: Any, like: Any, bits: int) -> Any:
    """Convert a plain or packed array to a new one of type `like`.

    The stores are not atomic, since no other thread can see the new array yet.
    """
    result = allocate(like, bits, values.shape)
    storage, bit = result._storage, 0
    for index in np.ndindex(values.shape):
        storage[np.uintp(bit >> 3)] |= code_of(values[index], like) << np.uint64(bit & 7)
        bit += bits
    return result


def unpack_all(value: Any) -> Any:
    """Unpack a packed array, or those within a tuple. Return anything else as it is."""
    raise TypeError("only compiled code can call this")


@overload(unpack_all)
def _unpack_all(value: Any) -> Any:
    if is_packed(value):
        return lambda value: value.unpack()
    if any(map(is_packed, member_types(value))):
        return lambda value: (unpack_all(value[0]),) + unpack_all(value[1:])
    return lambda value: value


@overload_method(PackedArrayType, "unpack")
def _unpack(array: Any) -> Any:
    def unpack(array: Any) -> Any:
        values = np.empty(array.shape, array.dtype)
        for index in np.ndindex(array.shape):
            values[index] = array[index]
        return values

    return unpack


@overload_method(PackedArrayType, "copy")
def _copy(array: Any) -> Any:
    like, bits = array.contiguous_type, array.packed_bits

    def copy_contiguous(array: Any) -> Any:
        result = allocate(like, bits, array.shape)
        count = array.size * bits
        memory.copy_bits(result._storage, 0, array._storage, array._offset * bits, count)
        return result

    if array.layout == "C":
        return copy_contiguous
    return lambda array: (
        _as_layout_c(array).copy() if array._contiguous else encode(array, like, bits)
    )


def _as_layout_c(array: Any) -> Any:
    """Give an array that is known to be contiguous a type that says so."""
    raise TypeError("only compiled code can call this")


@overload(_as_layout_c)
def _overload_as_layout_c(array: Any) -> Any:
    like = array.contiguous_type
    return lambda array: view_storage(like, array._storage, array._offset, array.shape)


def as_contiguous(array: Any) -> Any:
    """Return the array if it is contiguous, and otherwise a copy."""
    raise TypeError("only compiled code can call this")


@overload(as_contiguous)
def _as_contiguous(array: Any) -> Any:
    like, bits = array.contiguous_type, array.packed_bits
    if array.layout == "C":
        return lambda array: array
    return lambda array: _as_layout_c(array) if array._contiguous else encode(array, like, bits)


@overload_method(PackedArrayType, "ravel")
def _ravel(array: Any) -> Any:
    like = array.contiguous_type

    def ravel(array: Any) -> Any:
        run = as_contiguous(array)
        return view_storage(like, run._storage, run._offset, (run.size,))

    return ravel


@overload_method(PackedArrayType, "reshape")
def _reshape(array: Any, *shape: Any) -> Any:
    like = array.contiguous_type
    if len(shape) == 1 and isinstance(shape[0], types.StarArgTuple | types.StarArgUniTuple):
        shape = tuple(shape[0])
    if len(shape) != 1:
        return lambda array, *shape: array.reshape(as_shape(shape))

    def reshape(array: Any, *shape: Any) -> Any:
        sizes, known, free = as_shape(shape[0]), 1.0, -1
        for axis, size in enumerate(sizes):
            if size < 0 and free < 0:
                free = axis
            else:
                known *= max(size, 0)  # It is a float, so an overflow cannot match the size.
        if free >= 0 and known:
            sizes = tuple_setitem(sizes, free, int(array.size // known))
            known *= sizes[free]
        if known != array.size or min(sizes) < 0:
            raise ValueError("the new shape does not have the array's size")
        run = as_contiguous(array)
        return view_storage(like, run._storage, run._offset, sizes)

    return reshape


@overload_method(PackedArrayType, "fill")
def _fill(array: Any, value: Any) -> Any:
    require_mutable(array)
    like, bits = array.contiguous_type, array.packed_bits
    repeat = memory.ONES // np.uint64((1 << bits) - 1)

    def fill(array: Any, value: Any) -> None:
        if array._contiguous:
            pattern = code_of(value, like) * repeat
            memory.fill_bits(array._storage, array._offset * bits, array.size * bits, pattern)
        else:
            for index in np.ndindex(array.shape):
                array[index] = value

    return fill if isinstance(value, SCALARS) else None


@register_jitable
def _assign(target: Any, source: Any, bits: int) -> None:
    """Copy `source` into `target`. The source is a new array, so the two share no memory."""
    source = broadcast(source, target.shape)
    if target._contiguous and source._contiguous:
        count = target.size * bits
        memory.copy_bits(target._storage, target._offset * bits, source._storage, 0, count)
    else:
        for index in np.ndindex(target.shape):
            target[index] = source[index]


@overload(operator.setitem)
def _set_many(array: Any, index: Any, value: Any) -> Any:
    if not is_packed(array):
        if isinstance(array, types.Array) and any(map(is_packed, [*member_types(index), value])):
            return lambda array, index, value: operator.setitem(
                array, unpack_all(index), unpack_all(value)
            )
        return None
    require_mutable(array)
    found, like, bits = type_basic_index(array, index), array.contiguous_type, array.packed_bits
    if found is None:
        return _set_advanced
    if not is_packed(found[0]):
        return None
    if isinstance(value, SCALARS):
        return lambda array, index, value: array[index].fill(value)
    if has_same_encoding(array, value):
        return lambda array, index, value: _assign(array[index], value.copy(), bits)
    if is_packed(value) or isinstance(value, types.Array):
        return lambda array, index, value: _assign(array[index], encode(value, like, bits), bits)
    if isinstance(value, (types.Sequence, types.BaseTuple)):
        return lambda array, index, value: operator.setitem(array, index, np.array(value))
    return None


def _set_advanced(array: Any, index: Any, value: Any) -> None:
    # Only the chosen elements are stored, since other threads may be writing the rest.
    keys = unpack_all(index)
    values, chosen = np.empty(array.shape, array.dtype), np.zeros(array.shape, np.bool_)
    values[keys] = unpack_all(value)
    chosen[keys] = True
    for place in np.ndindex(array.shape):
        if chosen[place]:
            array[place] = values[place]


@overload(operator.getitem)
def _get_advanced(array: Any, index: Any) -> Any:
    if isinstance(array, types.Array) and any(map(is_packed, member_types(index))):
        return lambda array, index: array[unpack_all(index)]
    if not is_packed(array) or type_basic_index(array, index):
        return None
    like, bits = array.contiguous_type, array.packed_bits
    return lambda array, index: encode(array.unpack()[unpack_all(index)], like, bits)


@register_jitable
def _count_ones(array: Any) -> int:
    run = as_contiguous(array)
    return memory.count_bits(run._storage, run._offset, run.size)


@register_jitable
def _has_mismatch(array: Any, bits: int, pattern: Any) -> bool:
    run = as_contiguous(array)
    return memory.has_mismatch(run._storage, run._offset * bits, run.size * bits, pattern)


def is_omitted(kind: Any) -> bool:
    return kind is None or isinstance(kind, (types.NoneType, types.Omitted))


@overload(np.sum, target="cpu")
@overload_method(PackedArrayType, "sum")
def _sum(array: Any, axis: Any = None) -> Any:
    if not is_packed(array):
        return None
    if not is_omitted(axis):
        return lambda array, axis=None: array.unpack().sum(axis)
    if array.packed_bits > 1:
        return lambda array, axis=None: array.unpack().sum()
    total = np.uint64 if array.dtype == types.uint8 else np.int64
    sign = -1 if array.dtype == types.int8 else 1
    return lambda array, axis=None: total(sign * _count_ones(array))


@overload(np.count_nonzero, target="cpu")
def _count_nonzero(array: Any) -> Any:
    if is_packed(array) and array.packed_bits == 1:
        return lambda array: _count_ones(array)
    return (lambda array: np.count_nonzero(array.unpack())) if is_packed(array) else None


@overload(np.any, target="cpu")
@overload_method(PackedArrayType, "any")
def _any(array: Any) -> Any:
    if not is_packed(array):
        return None
    bits = array.packed_bits
    return lambda array: _has_mismatch(array, bits, np.uint64(0))


@overload(np.all, target="cpu")
@overload_method(PackedArrayType, "all")
def _all(array: Any) -> Any:
    if is_packed(array) and array.packed_bits == 1:
        return lambda array: not _has_mismatch(array, 1, memory.ONES)
    return (lambda array: array.unpack().all()) if is_packed(array) else None
