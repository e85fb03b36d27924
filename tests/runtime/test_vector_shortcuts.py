"""The paths that vectors take only when every lane is small, or every index consecutive."""

import numpy as np
import pytest
from support import check, ints

from ast_tools import jit, vectorize


def divisions(x, y, out):
    for i in range(len(x)):
        out[0, i], out[1, i] = x[i] // y[i], x[i] % y[i]
        out[2, i], out[3, i] = x[i] // 7, x[i] % 7


@pytest.mark.parametrize("fastmath", [False, True])
def test_division_of_small_and_large_integers(fastmath):
    def make(low, high, least=1):
        y = np.maximum(ints(203, low=least, high=high, seed=1) >> ints(203, low=0, high=31), least)
        x = ints(203, low=low, high=high)
        x[::2] -= x[::2] % np.maximum(y[::2], 1)  # exact multiples, where rounding would show
        return lambda: (x, y, ints(4, 203))

    kernel = jit(fastmath=fastmath)(vectorize("i", 8)(divisions))
    check(kernel, make(0, 50), make(0, 2**31), make(0, 2**32), make(-9, 2**40), make(0, 9, least=0))


def test_indices_that_wrap_or_are_clamped():
    @vectorize("j", 8)
    def neighbours(x, out, reach):
        n = len(x)
        for j in range(n):
            left = (j - reach) % n
            out[j] = x[left] + 3 * x[min(j + reach, n - 1)] + 5 * x[max(j - reach, -1)]

    cases = [(n, reach) for n in (1, 8, 43) for reach in (0, 1, 11)]
    check(neighbours, *(lambda n=n, r=r: (ints(n), ints(n, seed=1), r) for n, r in cases))
    assert "load_run(" in neighbours.source()


def test_masks_on_a_lane_count_that_is_no_power_of_two():
    @vectorize("j", 24)
    def backwards(x, out):
        for j in range(len(x)):
            if x[j] > 0:
                out[len(x) - 1 - j] = x[j] + out[len(x) - 1 - j]

    check(backwards, *(lambda n=n: (ints(n), ints(n, seed=1)) for n in (5, 24, 61)))
