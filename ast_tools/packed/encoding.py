"""The encoding: how many bits an element takes, and where each one is."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_tools.packed import geometry
from ast_tools.packed.registration import native

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from ast_tools.packed.array import PackedArray

DTYPES = (np.dtype(np.bool_), np.dtype(np.uint8), np.dtype(np.int8))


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
        """The bytes that an array of this shape takes."""
        return (math.prod(geometry.as_shape(shape)) * self.bits + 7) // 8

    def offset(self, shape: int | Sequence[int], index: int | Sequence[int]) -> tuple[int, int]:
        """The byte that holds an element, and the element's lowest bit within that byte."""
        sizes, indices = geometry.as_shape(shape), geometry.as_integers(index, "an index")
        if len(indices) != len(sizes):
            raise IndexError(f"shape {sizes} needs {len(sizes)} indices, not {len(indices)}")
        wrapped = map(geometry.wrap, indices, sizes, range(len(sizes)))
        return divmod(sum(map(operator.mul, wrapped, geometry.c_strides(sizes))) * self.bits, 8)

    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike | None = None) -> PackedArray:
        """A new array of zeros. The default dtype is `bool` for one bit, else `uint8`."""
        from ast_tools.packed.convert import bitcast

        return bitcast(np.zeros(self.nbytes(shape), np.uint8), self, shape, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (self.bits,)

    @property
    def _numba_type_(self) -> Any:
        return native().encoding_type(self.bits)


def bits_of(encoding: object) -> int:
    """The width of an encoding that the user passed."""
    if not isinstance(encoding, Packed):
        raise TypeError(f"the encoding must be Packed(1), Packed(2) or Packed(4), not {encoding!r}")
    return encoding.bits


def element_dtype(bits: int, dtype: Any = None, source: np.dtype | None = None) -> np.dtype:
    """The dtype asked for, else that of the `source` values if possible, else the default."""
    if dtype is None:
        return source if source is not None and source in DTYPES else DTYPES[bits > 1]
    if np.dtype(dtype) not in DTYPES:
        raise TypeError(f"a packed array holds bool, uint8 or int8, not {np.dtype(dtype)}")
    return np.dtype(dtype)


def limits(bits: int, dtype: np.dtype) -> tuple[int, int]:
    """The least and the greatest value that fit."""
    if dtype.kind == "i":
        return -(1 << bits - 1), (1 << bits - 1) - 1
    return 0, 1 if dtype.kind == "b" else (1 << bits) - 1


def is_bitwise(bits: int, dtype: np.dtype) -> bool:
    """Whether `& | ^` on the stored bits give the elements' results. A wide bool's do not."""
    return bits == 1 or dtype.kind != "b"
