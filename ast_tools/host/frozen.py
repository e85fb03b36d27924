"""This module tells which global arrays compiled code holds a copy of. It loads no Numba."""

from __future__ import annotations

import numpy as np

LARGEST_FROZEN_ARRAY = 10**6
"""Numba copies a contiguous global array of up to this many bytes, and points to any other."""


def is_copied(value: object) -> bool:
    """Return whether this is an array or record whose contents Numba copies into machine code."""
    if not isinstance(value, np.ndarray | np.void):
        return False
    return bool(value.flags.forc) and value.nbytes <= LARGEST_FROZEN_ARRAY
