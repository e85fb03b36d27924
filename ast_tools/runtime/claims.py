"""The checks by which a call learns that iterations touch different elements.

An inspector runs through a loop's indices alone, and claims a bit for each element.
"""

from __future__ import annotations

import numba
import numpy as np
from numba.extending import register_jitable

__all__ = ["claim", "claim_range", "entry", "join", "unclaimed"]

_ONE, _ALL = np.uint64(1), np.uint64(2**64 - 1)


@register_jitable
def unclaimed(size: int) -> np.ndarray:
    """A clear bit for each of so many elements."""
    return np.zeros(size // 64 + 1, np.uint64)


@register_jitable(_nrt=False)
def claim(claimed: np.ndarray, shape: tuple[int, ...], index: tuple[int, ...]) -> bool:
    """Take one element. False if it was taken already, or lies out of bounds."""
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
    """Take `range(start, stop)` of one axis. False if any was taken, or counts from the end."""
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
    """The claims of two parts together. It is empty if either is, or if they share an element."""
    shared = np.uint64(len(claimed) != len(others))
    for word in range(min(len(claimed), len(others))):
        shared |= claimed[word] & others[word]
        claimed[word] |= others[word]
    return claimed[:0] if shared else claimed


@register_jitable(_nrt=False)
def entry(table: np.ndarray, *index: int) -> int:
    """`table[index]`, or 0 out of bounds: an inspector may read what the loop itself skips."""
    for axis in range(len(index)):
        if not -table.shape[axis] <= index[axis] < table.shape[axis]:
            return 0
    return int(np.int64(table[index]))
