"""This module does the index arithmetic of strided views. It counts in elements, not bytes."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]


class View(NamedTuple):
    """Element `index` of the view is element `offset + sum(index * strides)` of the buffer."""

    offset: int
    shape: Shape
    strides: Shape

    @classmethod
    def whole(cls, shape: Shape) -> View:
        """Return the C-contiguous view that starts at the buffer's first element."""
        return cls(0, shape, c_strides(shape))

    def is_contiguous(self) -> bool:
        expected = 1
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if size != 1 and stride != expected:
                return 0 in self.shape
            expected *= size
        return True

    def span(self) -> tuple[int, int]:
        """Return the lowest position that the view selects, and one past the highest."""
        if 0 in self.shape:
            return 0, 0
        reach = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(r, 0) for r in reach), sum(max(r, 0) for r in reach)
        return self.offset + low, self.offset + high + 1

    def select(self, keys: tuple[Any, ...]) -> View | None:
        """Apply a basic index (integers, slices, `None`, `...`). Return `None` for any other."""
        if not all(map(_is_basic, keys)):
            return None
        if sum(key is ... for key in keys) > 1:
            raise IndexError("an index can have only one ellipsis")
        used = sum(key is not None and key is not ... for key in keys)
        if used > len(self.shape):
            raise IndexError(f"too many indices: {used} for {len(self.shape)} dimensions")
        offset, axis = self.offset, 0
        shape: Shape = ()
        strides: Shape = ()
        for key in keys:
            if key is None:
                shape, strides = (*shape, 1), (*strides, 0)
                continue
            if key is ...:
                skipped = slice(axis, axis + len(self.shape) - used)
                shape, strides = shape + self.shape[skipped], strides + self.strides[skipped]
                axis = skipped.stop
                continue
            size, stride = self.shape[axis], self.strides[axis]
            if isinstance(key, slice):
                chosen = range(size)[key]
                offset += chosen.start * stride if chosen else 0
                shape += (len(chosen),)
                strides += (stride * chosen.step if len(chosen) > 1 else stride,)
            else:
                offset += wrap_index(operator.index(key), size, axis) * stride
            axis += 1
        return View(offset, shape + self.shape[axis:], strides + self.strides[axis:])

    def positions(self, keys: tuple[Any, ...] = (...,)) -> np.ndarray:
        """Return the buffer position of each element that any NumPy index selects."""
        # NumPy checks the index and shapes the result, on an array that takes no memory.
        total = np.array(np.broadcast_to(np.intp(self.offset), self.shape)[keys])
        if total.size == 0:
            return total
        for axis, coordinates in enumerate(self._coordinates(keys)):
            total += coordinates * self.strides[axis]
        return total

    def _coordinates(self, keys: tuple[Any, ...]) -> list[np.ndarray]:
        arrays = [np.asarray(key) for key in keys]
        kinds = [array.dtype.kind for array in arrays]
        # A full mask, and one integer array for each axis, are the common cases. They avoid
        # `np.indices`, which allocates a table as long as each axis.
        if kinds == ["b"] and arrays[0].ndim == len(self.shape) > 0:
            return list(arrays[0].nonzero())
        if len(keys) == len(self.shape) and set(kinds) <= {"i", "u"}:
            return [at.astype(np.intp) % size for at, size in zip(arrays, self.shape, strict=True)]
        grids = np.indices(self.shape, np.intp, sparse=True)
        return [np.broadcast_to(grid, self.shape)[keys] for grid in grids]


def _is_basic(key: object) -> bool:
    if isinstance(key, (bool, np.bool_, np.ndarray)):
        return False
    return key is None or key is ... or isinstance(key, slice) or hasattr(key, "__index__")


def wrap_index(index: int, size: int, axis: int) -> int:
    """Check an index against its axis, and make it non-negative."""
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")
    return index % size


def c_strides(shape: Shape) -> Shape:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(reversed(strides))


def check_integers(value: Any, what: str) -> Shape:
    """Return one integer, or a sequence of them, as a tuple."""
    try:
        return tuple(map(operator.index, value if np.iterable(value) else (value,)))
    except TypeError:
        raise TypeError(f"{what} is an integer or a tuple of integers, not {value!r}") from None


def as_shape(value: Any) -> Shape:
    """Return `value` as a tuple of sizes, none of which may be negative."""
    shape = check_integers(value, "a shape")
    if min(shape, default=0) < 0:
        raise ValueError(f"negative dimensions are not allowed: {shape}")
    return shape
