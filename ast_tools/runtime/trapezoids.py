r"""These functions give the geometry of split tiling, for the code that `time_tile` emits.

    steps    /\      /\      /\
      ^     /  \ 1  /  \ 1  /  \
      |  1 / 0  \  / 0  \  / 0  \ 1
      +-------------------------------> rows

Rows are cut into tiles. In phase 0, each tile takes several steps, on fewer rows each time, so it
needs no neighbour. Phase 1 fills in the seams between the tiles. The seam of tile 0 is all that
lies beyond the first and last tiles.

A tile is swept in fronts of a few rows, which take all their steps while they are in the cache.
"""

from __future__ import annotations

from numba.extending import register_jitable

__all__ = ["count_fronts", "plan_tiles", "windows"]

Tiling = tuple[int, int, int, int, int]  # the first row, the end, tiles, rows a tile, rows a front
Window = tuple[int, int]

_FRONT_BYTES = 16384  # These stay in L1 from one step to the next.
_SMALL_BYTES = 65536  # Arrays of this size stay near enough to the core without tiles.
_TASK_BYTES = 1 << 19  # A thread must sweep this many bytes in a phase to repay its launch.
_FEWEST_STEPS, _MOST_STEPS = 4, 64
_FAR = 1 << 62  # beyond every row


@register_jitable
def plan_tiles(
    low: int, high: int, row_bytes: int, lag: int, threads: int, cache_bytes: int
) -> tuple[int, Tiling]:
    """Return the steps to take at once, and the tiling of the rows from `low` to `high`.

    `lag` is the number of rows that a tile loses at each end in one step.
    """
    rows, row_bytes = high - low, max(row_bytes, 1)
    tiles = max(min(rows // (4 * lag), threads), 1)
    steps = min(max(cache_bytes // (row_bytes * lag), _FEWEST_STEPS), _MOST_STEPS)
    while tiles > 1:
        height = rows // tiles
        if height * row_bytes * min(steps, height // (4 * lag)) >= _TASK_BYTES:
            break
        tiles //= 2
    if rows < 4 * lag or tiles == 1 and rows * row_bytes <= _SMALL_BYTES:
        return 16 * _MOST_STEPS, (low, high, 0, 0, 1)
    height = rows // tiles
    front = _FRONT_BYTES // row_bytes + 1
    front = front if front < 64 else front // 64 * 64  # Whole vectors leave no remainder loop.
    return min(steps, height // (4 * lag)), (low, high, tiles, height, front)


@register_jitable
def count_fronts(tiling: Tiling, phase: int, tile: int) -> int:
    """Return the number of fronts in a tile. The last tile is the tallest, and a seam has one."""
    low, high, tiles, height, front = tiling
    return 1 if phase else (high - low - (tiles - 1) * height + front - 1) // front


@register_jitable
def windows(tiling: Tiling, phase: int, tile: int, front: int, lag: int) -> tuple[Window, Window]:
    """Return the two ranges of rows that a front gives a statement which is `lag` rows behind."""
    low, high, tiles, height, rows = tiling
    edge = low + tile * height
    if phase == 0:
        end = high if tile == tiles - 1 else edge + height
        first = edge + front * rows - lag
        return (max(first, edge + lag), min(first + rows, end - lag)), (0, 0)
    if tile > 0:
        return (edge - lag, edge + lag), (0, 0)
    return ((-_FAR, low + lag), (high - lag, _FAR)) if tiles else ((-_FAR, _FAR), (0, 0))
