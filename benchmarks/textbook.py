"""`optimize` on textbook loops, against the better of `njit` and the best correct `prange`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from statistics import geometric_mean

import numpy as np
from numba import NumbaPerformanceWarning, njit

from ast_tools import jit, optimize
from benchmarks.harness import Row, milliseconds
from benchmarks.peers import compile_seconds, timed
from benchmarks.textbook_kernels import KERNELS

# A recurrence has no loop for `prange`, and Numba says so.
warnings.simplefilter("ignore", NumbaPerformanceWarning)


def rows(names: Iterable[str] = KERNELS) -> Iterator[Row]:
    gains, compiling = [], []
    for name in names:
        plain, maker = KERNELS[name]

        def make(maker=maker):
            return maker(np.random.default_rng(0))

        kernel = jit(cache=False)(optimize(plain))
        serial, parallel = njit(plain), njit(plain, parallel=True)
        compiling.append(compile_seconds(kernel, make) / compile_seconds(parallel, make))
        ours, alone, threaded = timed(serial, make, kernel, serial, parallel)
        best, peer = min((alone, "`njit`"), (threaded, "`prange`"))
        gains.append(best / ours)
        detail = f"{milliseconds(ours, best)}; {alone / ours:.1f}x `njit`"
        yield Row(f"`{name}`", peer, best / ours, detail=f"{detail}; compiles {compiling[-1]:.1f}x")
    yield Row("geometric mean", "the better peer", geometric_mean(gains), 7)
    yield Row("the slowest", "the better peer", min(gains), 0.95)
    yield Row("the longest compile time", "`parallel=True`", max(compiling), 10, at_most=True)
