"""These functions say which dtypes and values a packed element can hold."""

from __future__ import annotations

from typing import Any

import numpy as np

DTYPES = (np.dtype(np.bool_), np.dtype(np.uint8), np.dtype(np.int8))


def element_dtype(bits: int, dtype: Any = None, source: np.dtype | None = None) -> np.dtype:
    """Return `dtype`, else `source` if it is valid, else `bool` for one bit or `uint8` for more."""
    if dtype is None:
        return source if source is not None and source in DTYPES else DTYPES[bits > 1]
    if np.dtype(dtype) not in DTYPES:
        raise TypeError(f"a packed array holds bool, uint8 or int8, not {np.dtype(dtype)}")
    return np.dtype(dtype)


def limits(bits: int, dtype: np.dtype) -> tuple[int, int]:
    """Return the least and the greatest value that fit."""
    if dtype.kind == "i":
        return -(1 << bits - 1), (1 << bits - 1) - 1
    return 0, 1 if dtype.kind == "b" else (1 << bits) - 1


def is_bitwise(bits: int, dtype: np.dtype) -> bool:
    """Whether `& | ^` can work on the stored bits. In a wider bool, any nonzero code is True."""
    return bits == 1 or dtype.kind != "b"
