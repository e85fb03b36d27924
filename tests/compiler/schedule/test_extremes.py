"""The min and max of floats run in vectors, with Numba's answer for NaN, ties and signed zeros."""

import numpy as np
import pytest
from support import check, floats, sampled

from ast_tools import jit, njit, optimize, vectorize


def by_library(x):
    return x.max(), np.min(x), np.ptp(x)


def places(x):
    return x.argmax(), np.argmin(x)


def skipping_nan(x):
    return np.nanmax(x), np.nanmin(x)


def of_a_difference(x):
    return np.abs(x[1:] - x[:-1]).max()


def first_of_equals(x):
    best, low = x[0], x[0]
    for i in range(1, len(x)):
        if x[i] > best:
            best = x[i]
        low = min(low, x[i])
    return best, low


def last_of_equals(x):
    best, at = -np.inf, -1
    for i in range(len(x)):
        if x[i] >= best:
            best, at = x[i], i
    return best, at


def reset_by_nan(x):
    best = low = x[0]
    for i in range(len(x)):
        best = max(x[i], best)
        low = low if low < x[i] else x[i]
    return best, low


def awkward(shape, dtype):
    """Makers of arrays that are plain, rising, constant, or strewn with zeros, NaN or infinity."""

    def strewn(base, *values):
        def make():
            x, rng = base(floats(*shape, dtype=dtype)), np.random.default_rng(len(values))
            x.flat[rng.integers(0, x.size, 8 * len(values))] = values * 8
            return (x,)

        return make

    def at(place, value):
        def make():
            x = floats(*shape, dtype=dtype)
            x.flat[place] = value
            return (x,)

        return make

    yield from (strewn(np.copy), strewn(np.sort), strewn(np.round), strewn(np.copy, np.nan))
    for zeros in ((0.0, -0.0), (-0.0, 0.0, -0.0)):
        yield from (strewn(np.abs, *zeros), strewn(lambda x: -np.abs(x), *zeros))
    yield from (at(0, np.nan), at(-1, np.nan), at(slice(None), np.nan), at(slice(None), -np.inf))
    yield strewn(np.copy, np.inf, -np.inf)


LIBRARY = [by_library, places, skipping_nan, of_a_difference]
LOOPS = [first_of_equals, last_of_equals, reset_by_nan]
CASES = [
    (function, shape, dtype, step)
    for function in LIBRARY + LOOPS
    for shape in [(100_003,), (331, 257)][: 1 + (function in LIBRARY)]
    for dtype in (np.float64, np.float32)
    for step in (njit, optimize)
]
ONE_OF_EACH = [[case for case in CASES if case[0] is f][at] for at, f in enumerate(LIBRARY)]
ONE_OF_EACH += [[case for case in CASES if case[0] is f][at] for at, f in enumerate(LOOPS)]


@pytest.mark.parametrize(("function", "shape", "dtype", "step"), sampled(CASES, 3, ONE_OF_EACH))
def test_extremes_run_in_vectors(function, shape, dtype, step):
    kernel = step(function)
    check(kernel, *awkward(shape, dtype), *awkward((2,) * len(shape), dtype))
    assert "lanes(" in kernel.source()


def test_an_empty_array_raises_numbas_error():
    for function in (by_library, places):
        check(njit(function), lambda: (np.zeros((3, 0)),))


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_the_order_is_kept_in_a_partial_vector(backend):
    kernel = jit(backend=backend)(vectorize("i", 8)(reset_by_nan))
    check(kernel, *(make for n in (1, 8, 21) for make in awkward((n,), np.float64)))


def test_an_axis_that_is_an_argument():
    def totals(x, axis):
        return np.sum(x, axis=axis) * 2, np.argmax(x, axis=axis)

    kernel = njit(totals)
    check(kernel, *(lambda axis=axis: (floats(9, 40, 70), axis) for axis in range(-4, 4)))
    assert "axis == 1 or axis == -2" in kernel.source()


def test_a_short_row_of_constant_length_is_one_vector():
    def ramps(base, out):
        for i in range(len(out)):
            for j in range(6):
                out[i, j] = base + i * 0.5 + j

    kernel = njit(ramps)
    check(kernel, lambda: (1.5, np.zeros((3001, 7), np.float32)))
    assert "lanes(j_first, 8)" in kernel.source()
