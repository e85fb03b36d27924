"""This module defines the public names: `Packed`, `PackedArray`, `pack` and `bitcast`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_tools.packed import codec, geometry
from ast_tools.packed.elements import Elements
from ast_tools.packed.encoding import element_dtype, limits
from ast_tools.packed.geometry import View
from ast_tools.packed.protocols import apply_function, apply_ufunc

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike


@dataclass(frozen=True)
class Packed:
    """Elements of 1, 2 or 4 bits, back to back, least significant bit first, rows unpadded.

    >>> Packed(2).nbytes((3, 5)), Packed(2).offset((3, 5), (1, 2))
    (4, (1, 6))
    """

    bits: int = 1

    def __post_init__(self) -> None:
        if isinstance(self.bits, bool) or not isinstance(self.bits, (int, np.integer)):
            raise TypeError(f"bits must be the integer 1, 2 or 4, not {self.bits!r}")
        if self.bits not in (1, 2, 4):
            raise ValueError(f"bits must be 1, 2 or 4, not {self.bits}")
        object.__setattr__(self, "bits", int(self.bits))

    def nbytes(self, shape: int | Sequence[int]) -> int:
        """Return the number of bytes that an array of this shape takes."""
        return (math.prod(geometry.as_shape(shape)) * self.bits + 7) // 8

    def offset(self, shape: int | Sequence[int], index: int | Sequence[int]) -> tuple[int, int]:
        """Return the byte that holds an element, and the element's lowest bit in that byte."""
        sizes, indices = geometry.as_shape(shape), geometry.check_integers(index, "an index")
        if len(indices) != len(sizes):
            raise IndexError(f"shape {sizes} needs {len(sizes)} indices, not {len(indices)}")
        wrapped = map(geometry.wrap_index, indices, sizes, range(len(sizes)))
        return divmod(sum(map(operator.mul, wrapped, geometry.c_strides(sizes))) * self.bits, 8)

    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike | None = None) -> PackedArray:
        """Return a new array of zeros. The default dtype is `bool` for one bit, else `uint8`."""
        return bitcast(np.zeros(self.nbytes(shape), np.uint8), self, shape, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (self.bits,)


def _check_encoding(encoding: object) -> int:
    """Return the bits per element of an encoding that the user passed."""
    if not isinstance(encoding, Packed):
        raise TypeError(f"the encoding must be Packed(1), Packed(2) or Packed(4), not {encoding!r}")
    return encoding.bits


class PackedArray(Elements):
    """An array of `bool`, `uint8` or `int8` elements that take 1, 2 or 4 bits each.

    Made by `pack`, `bitcast` and `Packed.zeros`. Rows and slices are views, and a store keeps the
    value's low bits.
    """

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("make a PackedArray with pack(), bitcast() or Packed().zeros()")

    @property
    def encoding(self) -> Packed:
        """How the elements are stored."""
        return Packed(self._bits)

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **kwargs: Any) -> Any:
        return apply_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return apply_function(function, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds only public names and built-in types, so that any release opens it, with
        # any NumPy.
        data = bytearray(self._to_bytes().data)
        return bitcast, (data, self.encoding, self.shape, self._dtype.name)

    def __repr__(self) -> str:
        shape = f"shape={self.shape}, " if self._is_summarised() or not self.size else ""
        text = self._format(separator=", ", prefix="PackedArray(")
        return f"PackedArray({text}, {shape}dtype={self._dtype}, encoding={self.encoding})"


assemble = PackedArray._of
ONE_BIT = Packed()


def pack(
    array: ArrayLike, encoding: Packed = ONE_BIT, dtype: DTypeLike | None = None
) -> PackedArray:
    """Encode booleans or integers into new storage. A value that does not fit is a `ValueError`.

    An array of `bool`, `uint8` or `int8` keeps its dtype. Any other gets the encoding's default.

    >>> pack([3, 0, 1], Packed(2)).storage
    array([19], dtype=uint8)
    """
    bits, values = _check_encoding(encoding), np.asarray(array)
    element = element_dtype(bits, dtype, values.dtype)
    if values.dtype.kind not in "biu" and values.size:
        raise TypeError(f"pack takes booleans or integers, not {values.dtype}: convert them first")
    if values.dtype.kind == "b" and bits == 1 and element.kind != "i":
        codes = values
    else:
        _check_fit(values, bits, element)
        codes = values.astype(np.uint8, copy=False)
    return assemble(codec.encode(codes, bits), bits, element, View.whole(values.shape))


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
    bits, storage = _check_encoding(encoding), _bytes_of(bytes_array)
    sizes = (len(storage) * 8 // bits,) if shape is None else geometry.as_shape(shape)
    needed = encoding.nbytes(sizes)
    if needed > len(storage):
        raise ValueError(
            f"the buffer is too short: shape {sizes} in {encoding} needs {needed} bytes, "
            f"and it has {len(storage)}"
        )
    return assemble(storage[:needed], bits, element_dtype(bits, dtype), View.whole(sizes))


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
