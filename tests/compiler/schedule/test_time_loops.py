"""The nests of a time loop that cannot be tiled are planned one by one."""

import math

import numpy as np
from numba import prange
from support import check, floats, schedule_of

from ast_tools import njit, optimize


def adaptive(u, v, steps):
    for _ in range(steps):
        fastest = 0.0
        for i in prange(len(u)):
            for j in range(u.shape[1]):
                fastest = max(fastest, abs(u[i, j]))
        for k in range(len(u)):
            u[k, 0] = u[k, 1] * 0.5
        for y in prange(1, len(u)):
            for x in range(u.shape[1]):
                v[y, x] = u[y - 1, x] * fastest
                if u[y, x] > 2:
                    v[y, x] = math.exp(-u[y, x]) / (1 + abs(u[y, x]))
        u, v = v, u
        if fastest > 1e6:
            break


def grids():
    return floats(150, 201), floats(150, 201, seed=1), 4


def test_each_nest_has_a_cutoff_of_its_own():
    kernel = optimize(adaptive)
    check(kernel, grids)
    steps = " ".join(schedule_of(kernel, *grids()))
    assert 'cutoff("i"' in steps and 'cutoff("y"' in steps and 'vectorize("j"' in steps
    main = str(kernel.source()).rpartition("@native")[2]
    assert main.index("for _ in") < main.index("< 8192")


def test_the_changed_import_keeps_its_threads():
    kernel = njit(parallel=True)(adaptive)
    check(kernel, grids)
    assert str(kernel.source()).count("run_may(") >= 2


def test_rebound_arrays_make_one_loop():
    def leapfrog(x, v):
        x = x + 0.1 * v
        v = v - x / 2.0
        x = x + 0.2 * v
        v = v - x / 3.0
        return x * x + v * v

    kernel = njit(leapfrog)
    check(kernel, lambda: (floats(999), floats(999, seed=1)), lambda: (floats(1), floats(5)))
    assert str(kernel.source()).rpartition("@native")[2].count("np.empty") == 1


def test_a_costly_row_is_computed_once_and_then_broadcast():
    def brighten(image, x):
        image += np.exp(x)

    kernel = njit(brighten)
    check(kernel, lambda: (floats(30, 70), floats(70)))
    assert "np.exp(x[j" not in kernel.source()
