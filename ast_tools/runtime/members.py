"""These guards check a list of arrays or of lists, in which the same memory could appear twice."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numba.extending import register_jitable

from ast_tools.runtime.guards import identity, overlap, self_overlap

__all__ = ["lists_overlap", "members_overlap", "members_repeat"]


@register_jitable
def _fill_bounds(arrays: Sequence[np.ndarray], lows: np.ndarray, highs: np.ndarray) -> None:
    """Fill in the first address of each array, and the one past its last."""
    for at, array in enumerate(arrays):
        lows[at] = array.ctypes.data
        highs[at] = lows[at] + array.itemsize
        for axis in range(array.ndim):
            span = array.strides[axis] * (array.shape[axis] - 1)
            lows[at] += min(span, 0)
            highs[at] += max(span, 0)


@register_jitable
def members_overlap(arrays: Sequence[np.ndarray]) -> bool:
    """Whether any two elements, of one array or of different ones, share a byte."""
    for array in arrays:
        if self_overlap(array):
            return True
    lows, highs = np.empty(len(arrays), np.int64), np.empty(len(arrays), np.int64)
    _fill_bounds(arrays, lows, highs)
    order = np.argsort(lows)
    for at in range(len(order)):
        for later in order[at + 1 :]:
            if lows[later] >= highs[order[at]]:
                break
            if overlap(arrays[order[at]], arrays[later]):
                return True
    return False


@register_jitable
def lists_overlap(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
    """Return `overlap` for two lists of arrays, without comparing every pair of members."""
    count, both = len(first), len(first) + len(second)
    lows, highs = np.empty(both, np.int64), np.empty(both, np.int64)
    _fill_bounds(first, lows[:count], highs[:count])
    _fill_bounds(second, lows[count:], highs[count:])
    order = np.argsort(lows)
    for at in range(both):
        for later in order[at + 1 :]:
            if lows[later] >= highs[order[at]]:
                break
            one, other = min(order[at], later), max(order[at], later)
            if one < count <= other and overlap(first[one], second[other - count]):
                return True
    return identity(first) == identity(second)


@register_jitable
def members_repeat(lists: Sequence[Sequence[object]]) -> bool:
    """Whether the same list appears twice among these."""
    seen = set()
    for member in lists:
        seen.add(identity(member))
    return len(seen) < len(lists)
