"""The smallest form of each fault that the fuzzer has found."""

import numba
import numpy as np
from support import check, floats

from ast_tools import jit, peel, tile, tile_map, vectorize
from ast_tools.compiler.analysis.ranges import solver


def interpreted(kernel, *makers, **options):
    check(jit(backend="python")(kernel), *makers, reference=kernel.py_func, **options)


@numba.njit("uint8(int64)")
def low_byte(i):
    return i


def test_a_helper_that_narrows_wraps_round_in_cpython_too():
    def spread(x, out):
        for i in range(len(x)):
            out[low_byte(i * 64) // 64] += x[i]

    interpreted(tile({"i": 2})(spread), lambda: (floats(9), floats(4)))


def test_all_lanes_leave_an_inner_loop_together():
    def until_negative(x, a, out):
        for i in range(len(out)):
            for j in range(len(x)):
                if x[j] < 0:
                    break
                out[i] += a[j, i]

    def make(n):
        return lambda: (np.array([1.0, 2.0, -1.0, 3.0]), floats(4, n), floats(n))

    check(vectorize("i", 4)(until_negative), make(0), make(3), make(11))


def test_an_empty_map_keeps_the_last_values_of_the_map_before_it():
    def band(v, p, n, m):
        i = -1
        for i in range(1, m):
            for j in range(max(i - 2, 0), min(i + 2, n)):
                v[i] += p[i, j]
        return i

    kernel = tile_map(2)(tile_map({"i": 2})(peel("i")(band)))
    sizes = (11, 9), (0, 0), (4, 12)
    interpreted(kernel, *(lambda size=size: (floats(20), floats(20, 20), *size) for size in sizes))


def test_bounds_whose_proofs_are_slow_are_tested_by_the_code(monkeypatch):
    def triangle(a, n, m):
        for i in range(n - 2, 0, -2):
            for j in range(i, m):
                a[i, j] += i - j

    monkeypatch.setattr(solver, "prove_quickly", lambda question: False)
    kernel = tile({"i_inner": 2, "j_inner": 2})(tile({"i": 3, "j": 3})(triangle))
    sizes = (0, 0), (11, 7), (8, 12)
    interpreted(kernel, *(lambda size=size: (floats(12, 12), *size) for size in sizes))
