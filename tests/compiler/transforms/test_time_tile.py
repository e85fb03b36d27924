import re

import numpy as np
import pytest
from numba import prange
from support import assert_golden, check, chose, floats, refusal

from ast_tools import njit, optimize, time_tile


def swapped(u, v, steps):
    n = min(len(u), len(v))
    for t in range(steps):
        for i in prange(1, n - 1):
            v[i] = 0.3 * (u[i - 1] + u[i] + u[i + 1])
        v[n // 2] += t
        u, v = v, u
    return u


def on_slices(u, v, steps):
    t = steps
    while t > 0:
        v[1:-1] = 0.25 * (u[:-2] + u[2:]) + 0.5 * u[1:-1]
        v[0] = v[-2]
        u, v = v, u
        t -= 1
    return u, t


def allocating(u, v, steps):
    n = len(u)
    for t in range(steps):
        new = np.empty_like(u)
        for i in range(n):
            new[i] = 0.5 * (u[i - 1] + u[(i + 1) % n]) + t * v[i]
        u = new
    return u


def staggered(u, v, steps):
    trace = np.zeros(max(steps, 0))
    for t in range(steps):
        for i in prange(len(u) - 1):
            v[i] += 0.5 * (u[i + 1] - u[i])
        for i in prange(1, len(u)):
            u[i] += 0.5 * (v[i] - v[i - 1])
        trace[t] = u[len(u) // 3]
    return trace


def red_black(u, v, steps):
    for t in range(steps):
        for colour in range(2):
            for i in prange(1, len(u) - 1):
                for j in range(1 + (i + colour) % 2, u.shape[1] - 1, 2):
                    u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + t)


def fields(shape, steps):
    return lambda: (floats(*shape), floats(*shape, seed=1), steps)


LINES = [fields((n,), steps) for n, steps in ((3, 2), (40, -1), (9001, 5), (200_003, 70))]
GRIDS = [fields(shape, steps) for shape, steps in (((2, 2), 1), ((40, 9), 3), ((611, 300), 21))]
CASES = [
    pytest.param(swapped, marks=pytest.mark.quick),
    on_slices,
    allocating,
    staggered,
    red_black,
]


@pytest.mark.parametrize("function", CASES)
def test_the_answer_is_that_of_the_plain_loop(function):
    check(time_tile("t")(function), *(GRIDS if function is red_black else LINES))


@pytest.mark.parametrize("function", [on_slices, staggered, red_black])
def test_the_changed_import_tiles_in_time(function):
    kernel, makers = njit(parallel=True)(function), GRIDS if function is red_black else LINES
    check(kernel, *makers)
    source = str(kernel.source())
    assert "windows(" in source and "run_may(" in source


def test_rows_of_any_rank_on_one_thread():
    kernel = optimize(threads=False)(on_slices)
    check(kernel, *GRIDS[1:])
    assert chose("time_tile", kernel, *GRIDS[0]()) and "run_may" not in kernel.source()


def test_buffers_that_overlap_or_differ_in_shape_take_the_plain_loop():
    def same():
        return (u := floats(20_000)), u, 5

    def longer():
        return floats(20_000), floats(20_007), 4

    check(time_tile("t")(swapped), same, longer)


def test_refusals():
    def seidel(u, v, steps):
        for t in range(steps):
            for i in range(1, len(u) - 1):
                u[i] = 0.5 * (u[i - 1] + u[i + 1]) + t

    def adaptive(u, v, steps):
        for t in range(steps):
            fastest = 0.0
            for i in range(len(u)):
                fastest = max(fastest, u[i])
            for i in range(1, len(u)):
                u[i] = v[i - 1] * fastest + t

    def converging(u, v, steps):
        for t in range(steps):
            for i in range(1, len(u)):
                v[i] = u[i - 1]
            if v[1] > t:
                break
            u, v = v, u

    for function, cause in ((seidel, "u["), (adaptive, "`fastest`"), (converging, "`break`")):
        assert cause in refusal(time_tile("t")(function), *LINES[0]())
        check(optimize(function), LINES[2])
    with pytest.raises(ValueError, match="least_work"):
        time_tile("t", least_work=-1)


def test_emitted_code():
    text = str(time_tile("t", threads=False)(allocating).source(*LINES[0]()))
    assert_golden("time_tile", re.sub(r", \d{5,}\)", ", CACHE_BYTES)", text))
