"""These functions make arrays by mapping indices, for the forms of NumPy that Numba lacks.

The array pass replaces most calls of them by the elements that they stand for.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable
from numpy.lib.stride_tricks import as_strided

from ast_tools.numba_api.extending import overload, to_fixed_tuple

__all__ = ["checked", "reshape", "strided", "tabulate", "windows"]

Shape = tuple[int, ...]


def tabulate(formula: str, shape: Shape, dtype: Any, *operands: Any) -> np.ndarray:
    """Return an array whose elements are given by `formula`, a lambda of indices and `operands`."""
    return _define_loops(formula, len(shape))(formula, shape, dtype, *operands)


@overload(tabulate, prefer_literal=True)
def _tabulate(formula: Any, shape: Any, dtype: Any, *operands: Any) -> Any:
    is_literal = isinstance(formula, types.StringLiteral)
    return _define_loops(formula.literal_value, len(shape)) if is_literal else None


@functools.cache
def _define_loops(formula: str, ndim: int) -> Callable[..., np.ndarray]:
    header, _, element = formula.removeprefix("lambda ").partition(": ")
    names = header.split(", ")
    lines = ["def loops(formula, shape, dtype, *operands):", " result = np.empty(shape, dtype)"]
    lines += [f" {name} = operands[{at}]" for at, name in enumerate(names[ndim:])]
    lines += [f"{' ' * at} for {x} in range(shape[{at}]):" for at, x in enumerate(names[:ndim])]
    lines += [f"{' ' * ndim} result[{', '.join(names[:ndim])}] = {element}", " return result"]
    scope: dict[str, Any] = {"np": np, "__name__": __name__}
    exec("\n".join(lines), scope)
    return scope["loops"]


@register_jitable
def checked(index: Any, length: int) -> Any:
    """Return the index, or the array of them, counted from the start. Raise if it is too far."""
    low, high = _extremes(index)
    if low < -length or high >= length:
        raise IndexError("an index is out of bounds")
    return index if low >= 0 else index % length


def _extremes(index: Any) -> tuple[int, int]:
    return np.min(index, initial=0), np.max(index, initial=-1)


@overload(_extremes)
def _compiled_extremes(index: Any) -> Any:
    def of_array(index: Any) -> tuple[int, int]:
        low, high = 0, -1
        for item in index.flat:
            low, high = min(low, item), max(high, item)
        return low, high

    return of_array if isinstance(index, types.Array) else lambda index: (index, index)


@register_jitable
def strided(array: np.ndarray, shape: Shape, strides: Shape) -> np.ndarray:
    """Return a view of some of the array's elements, such as a diagonal."""
    return as_strided(array, shape, strides)


@register_jitable
def windows(array: np.ndarray, shape: Shape, strides: Shape, axes: Shape) -> np.ndarray:
    """Return a view of sliding windows. Its last axes move along these `axes` of the array."""
    return as_strided(array, shape, strides)


def reshape(array: np.ndarray, shape: Shape) -> np.ndarray:
    """Like `np.reshape`, which Numba has only for a contiguous array."""
    return array.reshape(shape)


@overload(reshape)
def _reshape(array: Any, shape: Any) -> Any:
    ndim = len(shape)

    def restride(array: Any, shape: Any) -> Any:
        lengths = np.empty(array.size, np.bool_).reshape(shape).shape  # This resolves a -1.
        strides = np.zeros(ndim, np.int64)
        old, run, stride = array.ndim, 1, array.itemsize  # a run of evenly spaced elements
        for new in range(ndim - 1, -1, -1):
            while array.size and run % lengths[new]:
                old -= 1
                if run == 1:
                    stride = array.strides[old]
                elif array.shape[old] != 1 and array.strides[old] != stride * run:
                    return array.copy().reshape(lengths)
                run *= array.shape[old]
            strides[new], stride, run = stride, stride * lengths[new], run // max(lengths[new], 1)
        return as_strided(array, lengths, to_fixed_tuple(strides, ndim))  # type: ignore[call-arg]

    return reshape if array.layout == "C" else restride
