"""This function sizes tiles at the call, for the code that `tile` emits."""

from __future__ import annotations

from numba.extending import register_jitable

__all__ = ["even_size"]

_TILES_PER_THREAD = 3  # With this many, a tile more or less for one thread matters little.
_LEAST_MULTIPLES = 8  # A smaller tile would not repay the packing of its operands.


@register_jitable
def even_size(trips: int, most: int, multiple: int, across: int, threads: int) -> int:
    """Return a size of up to about `most` that cuts `trips` iterations into equal tiles.

    Each is cut again into `across` tiles. If they are few, each thread gets the same number.
    """
    count = max(-(-trips // most), 1)
    finest = min(
        trips // (_LEAST_MULTIPLES * multiple), _TILES_PER_THREAD * threads // max(across, 1)
    )
    while count * across % threads and count < finest:
        count += 1
    return max(-(-trips // (count * multiple)), 1) * multiple
