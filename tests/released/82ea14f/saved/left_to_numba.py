"""`left_to_numba`, rewritten by njit(parallel=True)."""

import numpy as np
from numba import prange

from ast_tools.backend import compiler
from ast_tools.runtime.guards import guard_failed, overlap
from ast_tools.runtime.scalars import assume
from ast_tools.runtime.threads import checkpoint, hot, run_may, share

native = compiler(fastmath=False, boundscheck=False, error_model="numpy")


@native
def left_to_numba_part(part, x, counts, i_size, parts, tiles):
    hot("counts", "x")
    if part:
        counts = np.zeros_like(counts)
    for tile in share(part, parts, tiles):
        checkpoint()
        i_outer = tile * i_size
        for i in range(i_outer, min(i_outer + i_size, len(x))):
            assume(i >= 0)
            counts[int(x[i])] += 1
    return counts


@native
def left_to_numba_merge(left, right):
    counts = left
    counts_part = right
    for at in range(counts.shape[0]):
        counts[at] += counts_part[at]
    return counts


@native
def left_to_numba(x, counts):
    if overlap(counts, x):
        guard_failed("left_to_numba ran untransformed: `counts` and `x` overlap")
        for i in range(len(x)):
            counts[int(x[i])] += 1
    else:
        i_size = max(min(len(x) // 32, 65536), 8192 // 8, 1)
        tiles = len(range(0, len(x), i_size))
        partial_size = max(counts.size, 1)
        parts_that_fit = min(max(524288 // partial_size, 2), 32)
        parts_that_pay = len(x) * 4 // (16 * partial_size) + 1
        parts = max(min(tiles, parts_that_fit, parts_that_pay), 1)
        run_may(
            left_to_numba_part,
            parts,
            (x, counts, i_size, parts, tiles),
            32 * len(x),
            left_to_numba_merge,
        )
    root = total = 0.0
    for i in prange(len(x)):
        if x[i] > 0:
            root = np.sqrt(x[i])
        if x[i] > 1:
            total += root
    return total
