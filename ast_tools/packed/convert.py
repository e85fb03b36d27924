"""The two ways into a packed array: encode values, or reinterpret bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_tools.packed import codec, geometry
from ast_tools.packed.array import PackedArray, contiguous
from ast_tools.packed.encoding import Packed, bits_of, element_dtype, limits

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

ONE_BIT = Packed()


def pack(
    array: ArrayLike, encoding: Packed = ONE_BIT, dtype: DTypeLike | None = None
) -> PackedArray:
    """Encode booleans or integers into new storage. A value that does not fit is a `ValueError`.

    An array of `bool`, `uint8` or `int8` keeps its dtype. Any other gets the encoding's default.

    >>> pack([3, 0, 1], Packed(2)).storage
    array([19], dtype=uint8)
    """
    bits, values = bits_of(encoding), np.asarray(array)
    element = element_dtype(bits, dtype, values.dtype)
    if values.dtype.kind not in "biu" and values.size:
        raise TypeError(f"pack takes booleans or integers, not {values.dtype}: convert them first")
    if values.dtype.kind == "b" and bits == 1 and element.kind != "i":
        codes = values
    else:
        _check_fit(values, bits, element)
        codes = values.astype(np.uint8, copy=False)
    return contiguous(codec.encode(codes, bits), bits, element, values.shape)


def _check_fit(values: np.ndarray, bits: int, dtype: np.dtype) -> None:
    low, high = limits(bits, dtype)
    if values.size == 0:
        return
    if int(values.max()) <= high and (values.dtype.kind != "i" or int(values.min()) >= low):
        return
    first = np.argmax((values < low) | (values > high))
    index = tuple(map(int, np.unravel_index(first, values.shape)))
    hint = " Pass dtype=np.int8 for signed values." if values[index] < 0 == low else ""
    raise ValueError(
        f"the value {values[index]} at {list(index)} does not fit: "
        f"{bits}-bit {dtype} holds {low} to {high}.{hint}"
    )


def bitcast(
    bytes_array: Any,
    encoding: Packed,
    shape: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
) -> PackedArray:
    """View any contiguous buffer as packed elements, without a copy.

    With no shape, the result has one dimension and takes the whole buffer. It is read-only if the
    buffer is.

    >>> bitcast(bytes([0b11100100]), Packed(2)).tolist()
    [0, 1, 2, 3]
    """
    bits, storage = bits_of(encoding), _bytes_of(bytes_array)
    sizes = (len(storage) * 8 // bits,) if shape is None else geometry.as_shape(shape)
    needed = encoding.nbytes(sizes)
    if needed > len(storage):
        raise ValueError(
            f"the buffer is too short: shape {sizes} in {encoding} needs {needed} bytes, "
            f"and it has {len(storage)}"
        )
    return contiguous(storage[:needed], bits, element_dtype(bits, dtype), sizes)


def _bytes_of(buffer: Any) -> np.ndarray:
    if isinstance(buffer, PackedArray):
        raise TypeError("this array is already packed: bitcast its .storage, or pack it anew")
    if isinstance(buffer, np.ndarray):
        array = np.asarray(buffer)
    else:
        try:
            view = memoryview(buffer)
        except TypeError:
            raise TypeError(
                f"bitcast takes an array or a buffer of bytes, not {type(buffer).__name__}; "
                "pack encodes values"
            ) from None
        array = np.asarray(view)
    if array.dtype.hasobject:
        raise TypeError("bitcast cannot reinterpret an array of Python objects")
    if not array.flags.c_contiguous:
        raise ValueError("bitcast needs a C-contiguous buffer, since it makes no copy")
    return array.reshape(-1).view(np.uint8)
