"""These functions are the inspector's half of the inspector-executor scheme.

Before a loop with indirect writes goes on threads, an inspector runs through its indices alone. It
claims each written element by setting a bit, and a second claim shows that iterations conflict.
"""

from __future__ import annotations

import numba
import numpy as np
from numba.extending import register_jitable

__all__ = ["claim", "claim_range", "entry", "join", "unclaimed"]

_ONE, _ALL = np.uint64(1), np.uint64(2**64 - 1)


@register_jitable
def unclaimed(size: int) -> np.ndarray:
    """Return a bit set for `size` elements, with none claimed."""
    return np.zeros(size // 64 + 1, np.uint64)


@register_jitable(_nrt=False)
def claim(claimed: np.ndarray, shape: tuple[int, ...], index: tuple[int, ...]) -> bool:
    """Claim one element. Return False if it was claimed already, or lies out of bounds."""
    at = 0
    for axis in range(len(shape)):
        place = index[axis] + shape[axis] if index[axis] < 0 else index[axis]
        if not 0 <= place < shape[axis]:
            return False
        at = at * shape[axis] + place
    word, bit = np.uint64(at >> 6), _ONE << np.uint64(at & 63)
    before = claimed[word]
    claimed[word] = before | bit
    return not before & bit


@register_jitable(_nrt=False)
def claim_range(claimed: np.ndarray, size: int, start: int, stop: int) -> bool:
    """Claim `range(start, stop)` of one axis. Return False if any is claimed or negative."""
    if start < 0:
        return stop <= start
    stop = min(stop, size)
    while start < stop:
        count = min(64 - (start & 63), stop - start)
        word, bits = start >> 6, _ALL >> np.uint64(64 - count) << np.uint64(start & 63)
        if claimed[word] & bits:
            return False
        claimed[word] |= bits
        start += count
    return True


@numba.njit(nogil=True, boundscheck=False)
def join(claimed: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Merge the claims of two parts. An empty array, as input or result, means a conflict."""
    shared = np.uint64(len(claimed) != len(others))
    for word in range(min(len(claimed), len(others))):
        shared |= claimed[word] & others[word]
        claimed[word] |= others[word]
    return claimed[:0] if shared else claimed


@register_jitable(_nrt=False)
def entry(table: np.ndarray, *index: int) -> int:
    """Return `table[index]`, or 0 out of bounds: an inspector may read what the loop skips."""
    for axis in range(len(index)):
        if not -table.shape[axis] <= index[axis] < table.shape[axis]:
            return 0
    return int(np.int64(table[index]))
