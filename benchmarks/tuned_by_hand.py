"""Hand-written rewrites of the loops in workloads.py. They fit the benchmark sizes only."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numba import njit, prange, uintp

from ast_tools.host.target import host
from ast_tools.runtime.scalars import assume
from ast_tools.runtime.vectors import fold, lanes, load, splat, store


def _register_tiled_matmul() -> Any:
    """Six rows of `c` stay in registers while `k` runs in its own order, so the bits are kept."""
    rows, depth = range(6), 240
    width = host().vector_registers // 8 * host().vector_bytes // 8
    lines = [
        "def matmul(a, b, c):",
        "  for block in prange(b.shape[1] // 96):",
        f"    panel = np.empty((96 // {width}, {depth}, {width}))",
        f"    for k0 in range(0, a.shape[1], {depth}):",
        f"      for k in range({depth}):",
        f"        for strip in range(96 // {width}):",
        f"          j = lanes(np.int64(block) * 96 + strip * {width}, {width})",
        f"          store(panel, (strip, k, lanes(0, {width})), load(b, (k0 + k, j)))",
        "      for i in range(0, a.shape[0], 6):",
        f"        for strip in range(96 // {width}):",
        f"          j = lanes(np.int64(block) * 96 + strip * {width}, {width})",
        *(f"          c{r} = load(c, (i + {r}, j))" for r in rows),
        f"          for k in range({depth}):",
        "            assume(k0 + k >= 0)",
        f"            row = load(panel, (strip, k, lanes(0, {width})))",
        *(f"            c{r} = c{r} + a[i + {r}, k0 + k] * row" for r in rows),
        *(f"          store(c, (i + {r}, j), c{r})" for r in rows),
    ]
    names = {"np": np, "prange": prange, "lanes": lanes, "load": load, "store": store}
    names["assume"] = assume
    exec("\n".join(lines), names)
    return njit(names["matmul"], parallel=True)


matmul = _register_tiled_matmul()


@njit
def dot(x, y):
    running = splat(0.0, 32)
    for i in range(0, len(x), 32):
        running = running + load(x, lanes(i, 32)) * load(y, lanes(i, 32))
    return fold(operator.add, running)


@njit(parallel=True)
def transpose(a, out):
    for block in prange(a.shape[0] // 64):
        i0 = block * 64
        buffer = np.empty((64, 64))
        for j0 in range(0, a.shape[1], 64):
            for i in range(64):
                for j in range(64):
                    buffer[i, j] = a[uintp(i0 + i), uintp(j0 + j)]
            for j in range(64):
                for i in range(64):
                    out[uintp(j0 + j), uintp(i0 + i)] = buffer[i, j]


@njit(parallel=True)
def transposed_matvec(a, x, y):
    half = a.shape[1] // 2
    for part in prange(2):
        for i in range(0, a.shape[0], 4):
            x0, x1, x2, x3 = x[i], x[i + 1], x[i + 2], x[i + 3]
            for j in range(uintp(part * half), uintp((part + 1) * half)):
                y[j] = y[j] + a[i, j] * x0 + a[i + 1, j] * x1 + a[i + 2, j] * x2 + a[i + 3, j] * x3


@njit(parallel=True)
def histogram(pixels, counts):
    partial = np.zeros((16, 512), np.int64)
    size = len(pixels) // 16
    for part in prange(16):
        mine = partial[part]
        for pixel in pixels[part * size : (part + 1) * size]:
            mine[pixel] += 1
    counts += partial.sum(axis=0)[:256]


@njit(inline="always")
def _sweep_row(source, target, i):
    above, row, below = source[i - 1, 1:], source[i], source[i + 1, 1:]
    right, out = row[2:], target[i, 1:]
    for j in range(len(right)):
        out[j] = 0.25 * (above[j] + below[j] + row[j] + right[j])


@njit
def jacobi(a, b, steps):
    """Skewed in time, so each row is used by every sweep while it is in cache. One thread only."""
    n = a.shape[0]
    for front in range(1, n - 1 + 2 * steps):
        for sweep in range(2 * steps):
            if 1 <= front - sweep < n - 1:
                if sweep % 2 == 0:
                    _sweep_row(a, b, front - sweep)
                else:
                    _sweep_row(b, a, front - sweep)


@njit
def gauss_seidel(a, steps):
    """Eight rows advance together, each a column behind the last. One thread only."""
    n = a.shape[0]
    for _ in range(steps):
        for top in range(1, n - 1, 8):
            for front in range(1, n + 6):
                for r in range(8):
                    i, j = top + r, front - r
                    if i < n - 1 and 1 <= j < n - 1:
                        up, down, left, right = (
                            uintp(i - 1),
                            uintp(i + 1),
                            uintp(j - 1),
                            uintp(j + 1),
                        )
                        i_, j_ = uintp(i), uintp(j)
                        a[i_, j_] = 0.25 * (a[up, j_] + a[down, j_] + a[i_, left] + a[i_, right])
