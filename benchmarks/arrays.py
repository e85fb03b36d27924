"""Array code under `optimize`, against the better of Numba's two forms and against spelt loops."""

from __future__ import annotations

import statistics
import tracemalloc
import warnings
from collections.abc import Iterator
from types import FunctionType

import numba

import ast_tools
from benchmarks import arrays_kernels as kernels
from benchmarks.harness import Row, milliseconds
from benchmarks.peers import Function, Maker, timed

_BETTER = "the better peer"


def rows() -> Iterator[Row]:
    ratios = []
    for function, spelt, make in kernels.EVERYDAY:
        ours, plain, parallel, loops = _raced(function, make, ast_tools.optimize(spelt))
        best = min(plain, parallel)
        ratios.append(best / ours)
        yield Row(function.__name__, _BETTER, ratios[-1], 0.9, detail=milliseconds(ours, best))
        yield Row(function.__name__, "`optimize` on loops", loops / ours, 0.8)
    yield Row("Everyday array code, geometric mean", _BETTER, statistics.geometric_mean(ratios), 4)
    ratios = []
    for function, make in kernels.POLYBENCH:
        ours, plain, parallel = _raced(function, make)
        best = min(plain, parallel)
        ratios.append(best / ours)
        yield Row(function.__name__, _BETTER, ratios[-1], detail=milliseconds(ours, best))
    yield Row(
        "PolyBench with slices, geometric mean", _BETTER, statistics.geometric_mean(ratios), 3
    )
    yield _memory()


def with_numba(function: Function, parallel: bool = False) -> Function:
    """Numba must be given the helper compiled."""
    names = {**function.__globals__, "product": numba.njit(kernels.product)}
    return numba.njit(FunctionType(function.__code__, names), parallel=parallel)


def _raced(function: Function, make: Maker, *more: Function) -> list[float]:
    plain, parallel = with_numba(function), with_numba(function, parallel=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
        try:
            parallel(*make())
        except (numba.NumbaError, AssertionError):  # It refuses some shapes that broadcast.
            parallel = plain
        return timed(plain, make, ast_tools.optimize(function), plain, parallel, *more)


def _memory() -> Row:
    arguments, peaks = kernels.uniform((2_000_000,), (2_000_000,))(), []
    for compiled in (ast_tools.optimize(kernels.chain), numba.njit(kernels.chain)):
        result = compiled(*arguments)
        tracemalloc.start()  # Numba allocates through CPython, which can trace it.
        compiled(*arguments)
        peaks.append(tracemalloc.get_traced_memory()[1] / result.nbytes)
        tracemalloc.stop()
    detail = f"`njit` takes {peaks[1]:.1f}x"
    return Row("Peak memory of a chain of operations", "its result", peaks[0], 1.01, True, detail)
