"""This module tells which global arrays compiled code holds a copy of. It loads no Numba."""

from __future__ import annotations

import mmap

import numpy as np

_CLOSABLE = (mmap.mmap, memoryview)

LARGEST_FROZEN_ARRAY = 10**6
"""Numba copies a contiguous global array of up to this many bytes, and points to any other."""


def is_copied(value: object) -> bool:
    """Return whether this is an array or record whose contents Numba copies into machine code."""
    if not isinstance(value, np.ndarray | np.void) or is_released(value):
        return False
    return bool(value.flags.forc) and value.nbytes <= LARGEST_FROZEN_ARRAY


def owner_of(array: np.ndarray) -> object:
    """Return the object whose memory an array uses: an array, or a buffer such as an `mmap`."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array if array.base is None else array.base


def is_released(value: object) -> bool:
    """Return whether this is an array on a buffer that has been closed. Reading it would crash."""
    try:
        if isinstance(value, np.ndarray) and isinstance(owner := owner_of(value), _CLOSABLE):
            memoryview(owner).release()
    except ValueError:
        return True
    return False
