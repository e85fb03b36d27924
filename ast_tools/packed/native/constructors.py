"""These overloads compile `Packed`, `pack`, `bitcast`, and `np.zeros_like` and its relatives."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import TypingError, from_dtype, types

from ast_tools.numba_api.extending import (
    as_dtype,
    overload,
    overload_attribute,
    overload_method,
    parse_dtype,
    register_view_function,
)
from ast_tools.packed.array import ONE_BIT, Packed, bitcast, pack
from ast_tools.packed.encoding import element_dtype, limits
from ast_tools.packed.native.bulk import allocate, encode, is_omitted, is_packed
from ast_tools.packed.native.model import EncodingType, PackedArrayType
from ast_tools.packed.native.views import as_bytes, as_shape, bytes_needed, view_storage


def _result_type(encoding: Any, dtype: Any, source: Any = None) -> PackedArrayType:
    """Return the 1-D packed type with the width and dtype that these arguments ask for."""
    encoding = encoding.value if isinstance(encoding, types.Omitted) else encoding
    if not isinstance(encoding, (EncodingType, Packed)):
        raise TypingError(f"the encoding must be Packed(1), Packed(2) or Packed(4), not {encoding}")
    wanted = None
    if isinstance(dtype, types.Function) and dtype.typing_key is bool:
        wanted = np.dtype(bool)
    elif not is_omitted(dtype):
        if (parsed := parse_dtype(dtype)) is None:
            raise TypingError(f"a packed array holds bool, uint8 or int8, not {dtype}")
        wanted = as_dtype(parsed)
    try:
        element = element_dtype(encoding.bits, wanted, source)
    except TypeError as error:
        raise TypingError(str(error)) from None
    return PackedArrayType(encoding.bits, from_dtype(element), 1)


@overload(Packed, prefer_literal=True)
def _packed(bits: Any = 1) -> Any:
    width = bits.value if isinstance(bits, types.Omitted) else getattr(bits, "literal_value", bits)
    if isinstance(width, types.Type):
        raise TypingError("Packed(bits) needs a constant here; or pass the encoding as an argument")
    try:
        encoding = Packed(width)
    except (TypeError, ValueError) as error:
        raise TypingError(str(error)) from None
    return lambda bits=1: encoding


@overload_attribute(EncodingType, "bits")
def _bits(encoding: Any) -> Any:
    bits = encoding.bits
    return lambda encoding: bits


@overload_method(EncodingType, "nbytes")
def _nbytes(encoding: Any, shape: Any) -> Any:
    return lambda encoding, shape: bytes_needed(as_shape(shape), encoding.bits)


@overload_method(EncodingType, "offset")
def _offset(encoding: Any, shape: Any, index: Any) -> Any:
    def offset(encoding: Any, shape: Any, index: Any) -> tuple[int, int]:
        sizes, indices, position = as_shape(shape), as_shape(index), 0
        if len(sizes) != len(indices):
            raise IndexError("the index needs one integer for each dimension")
        for axis, size in enumerate(sizes):
            if not -size <= indices[axis] < size:
                raise IndexError("index is out of bounds")
            position = position * size + indices[axis] % size
        return divmod(position * encoding.bits, 8)

    return offset


@overload_method(EncodingType, "zeros")
def _zeros(encoding: Any, shape: Any, dtype: Any = None) -> Any:
    like, bits = _result_type(encoding, dtype), encoding.bits
    return lambda encoding, shape, dtype=None: allocate(like, bits, as_shape(shape))


@overload(pack)
def _pack(array: Any, encoding: Any = ONE_BIT, dtype: Any = None) -> Any:
    if isinstance(array, (types.Sequence, types.BaseTuple)):
        return lambda array, encoding=ONE_BIT, dtype=None: pack(np.array(array), encoding, dtype)
    is_array = is_packed(array) or isinstance(array, types.Array)
    if not (is_array and isinstance(array.dtype, (types.Boolean, types.Integer))):
        raise TypingError(f"pack takes an array of booleans or integers, not {array}")
    like = _result_type(encoding, dtype, as_dtype(array.dtype))
    bits = like.packed_bits
    low, high = limits(bits, as_dtype(like.dtype))
    message = f"a value does not fit: {bits}-bit {like.dtype} holds {low} to {high}"

    def impl(array: Any, encoding: Any = ONE_BIT, dtype: Any = None) -> Any:
        for index in np.ndindex(array.shape):
            if not low <= array[index] <= high:
                raise ValueError(message)
        return encode(array, like, bits)

    return impl


@overload(bitcast)
def _bitcast(bytes_array: Any, encoding: Any, shape: Any = None, dtype: Any = None) -> Any:
    if not isinstance(bytes_array, types.Array):
        raise TypingError(f"in compiled code bitcast takes a NumPy array, not {bytes_array}")
    like = _result_type(encoding, dtype)
    bits = like.packed_bits
    if is_omitted(shape):
        return lambda bytes_array, encoding, shape=None, dtype=None: bitcast(
            bytes_array, encoding, bytes_array.size * bytes_array.itemsize * 8 // bits, dtype
        )

    def impl(bytes_array: Any, encoding: Any, shape: Any = None, dtype: Any = None) -> Any:
        if not bytes_array.flags.c_contiguous:
            raise ValueError("bitcast needs a C-contiguous buffer, since it makes no copy")
        storage, sizes = as_bytes(bytes_array), as_shape(shape)
        if bytes_needed(sizes, bits) > len(storage):
            raise ValueError("the buffer is too short for this shape")
        return view_storage(like, storage, 0, sizes)

    return impl


register_view_function("ast_tools", "bitcast")


@overload(np.empty_like, target="cpu")
@overload(np.zeros_like, target="cpu")
def _zeros_like(array: Any, dtype: Any = None) -> Any:
    if not is_packed(array):
        return None
    if not is_omitted(dtype):
        return lambda array, dtype=None: np.zeros(array.shape, dtype)
    like, bits = array.contiguous_type, array.packed_bits
    return lambda array, dtype=None: allocate(like, bits, array.shape)


@overload(np.ones_like, target="cpu")
def _ones_like(array: Any, dtype: Any = None) -> Any:
    def ones_like(array: Any, dtype: Any = None) -> Any:
        result = np.zeros_like(array, dtype)
        result.fill(1)
        return result

    return ones_like if is_packed(array) else None
