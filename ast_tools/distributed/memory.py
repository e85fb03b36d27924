"""An `ArraySpec` builds arrays that have their full shape, but memory behind only a part of it.

Compiled code therefore sees the lengths and the indices that it would see on one machine.
"""

from __future__ import annotations

import math
import mmap
import sys
from collections.abc import Iterator, Mapping, MutableSequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ast_tools.distributed import boxes
from ast_tools.distributed.boxes import Box, Shape
from ast_tools.packed import Packed, PackedArray, bitcast

Array = np.ndarray | PackedArray

# Linux would refuse a mapping larger than its memory. Python names the flag only from 3.13.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


@dataclass(frozen=True)
class ArraySpec:
    """Everything about an array except its values."""

    shape: Shape
    dtype: np.dtype
    order: Literal["C", "F"] = "C"
    encoding: Packed | None = None

    @staticmethod
    def of(array: Array) -> ArraySpec:
        if isinstance(array, PackedArray):
            return ArraySpec(array.shape, array.dtype, "C", array.encoding)
        return ArraySpec(array.shape, array.dtype, "F" if array.flags.fnc else "C")

    def part(self, box: Box) -> ArraySpec:
        return replace(self, shape=boxes.shape_of(box))

    @property
    def nbytes(self) -> int:
        if self.encoding:
            return self.encoding.nbytes(self.shape)
        return math.prod(self.shape) * self.dtype.itemsize

    def empty(self) -> Array:
        if self.encoding:
            return self.encoding.zeros(self.shape, self.dtype)
        return np.empty(self.shape, self.dtype, self.order)

    def reserve(self) -> Any:
        """Return an array of zeros that takes memory only for the pages that get written."""
        pages = mmap.mmap(-1, max(self.nbytes, 1), mmap.MAP_PRIVATE | _NO_RESERVE)
        if self.encoding:
            storage = np.frombuffer(pages, np.uint8, self.nbytes)
            return bitcast(storage, self.encoding, self.shape, self.dtype)
        return np.ndarray(self.shape, self.dtype, pages, order=self.order)

    def is_contiguous(self, box: Box) -> bool:
        """Return whether the box consists of whole rows, which are adjacent in memory."""
        inner = slice(1, None) if self.order == "C" else slice(None, -1)
        return not self.encoding and box[inner] == boxes.whole(self.shape)[inner]

    def embed(self, block: np.ndarray, box: Box) -> np.ndarray:
        """Return a full-shape view whose contiguous `box` is `block`. The rest is invalid."""
        return np.asarray(_Shifted(self, block, box)).view(self.dtype)


class _Shifted:
    def __init__(self, spec: ArraySpec, block: np.ndarray, box: Box) -> None:
        self.block = block  # The view's base is this object, which keeps the memory alive.
        strides, stride = [0] * len(box), spec.dtype.itemsize
        for axis in range(len(box))[:: -1 if spec.order == "C" else 1]:
            strides[axis], stride = stride, stride * spec.shape[axis]
        skipped = sum(side.start * step for side, step in zip(box, strides, strict=True))
        self.__array_interface__ = {
            "version": 3,
            "shape": spec.shape,
            "strides": tuple(strides),
            "typestr": f"|V{spec.dtype.itemsize}",
            "data": ((block.ctypes.data - skipped) % (2 * sys.maxsize + 2), False),
        }


def identity(array: Array) -> object:
    """Return a key that is equal for two arrays if they are the very same view."""
    if isinstance(array, PackedArray):
        return array._ast_tools_footprint(), array.dtype
    return array.ctypes.data, array.shape, array.strides, array.dtype


def arrays_in(value: object) -> Iterator[Array]:
    """Yield the value if it is an array, or else the arrays among its members."""
    if isinstance(value, Array):
        yield value
    elif isinstance(value, tuple | MutableSequence | Mapping):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from arrays_in(member)
