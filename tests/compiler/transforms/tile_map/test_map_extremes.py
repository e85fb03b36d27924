"""Loops at the limits of what the combinators assume."""

import sys

import numpy as np
import pytest
from support import check, floats, ints, refusal

from ast_tools import optimize, tile_map

pytestmark = pytest.mark.optimized


def test_a_value_after_the_loop_has_the_type_of_its_last_store():
    def rounded(x, out):
        last = 0
        for i in range(len(x)):
            last = abs(x[i]) * 10
            last = int(last)
            last += 2**60
            out[i] = last
        return last

    check(tile_map(7)(rounded), lambda: (floats(50), ints(50)))


def nearest(depths, keys, best, owner):
    for i in range(len(depths)):
        if depths[i] < best[keys[i]]:
            best[keys[i]] = depths[i]
            owner[keys[i]] = i


def test_a_best_value_and_its_owner_may_differ_in_shape():
    def make():
        return floats(999), ints(999, low=-4, high=0), np.full(4, np.inf), ints(6)

    check(tile_map(16)(nearest), make, warns=1)


def test_an_owner_may_be_a_list():
    def listed(depths, keys, best):
        owner = [0, 0, 0, 0]
        for i in range(len(depths)):
            if depths[i] < best[keys[i]]:
                best[keys[i]] = depths[i]
                owner[keys[i]] = i
        return owner

    check(optimize(listed), lambda: (floats(9999), ints(9999, low=0, high=4), np.full(4, np.inf)))


def test_a_counter_is_not_rehearsed_past_a_check_of_bounds():
    def kept(x, out, n):
        count = 0
        for i in range(n):
            if i >= len(x):
                raise IndexError("too short")
            if x[i] > 0:
                out[count] = x[i]
                count += 1

    check(tile_map(kept), lambda: (floats(9), floats(9), 10**9), warns=1)


@pytest.mark.parametrize("radius", [3, 10**12, sys.maxsize // 2])
def test_a_window_wider_than_its_array(radius):
    def spread(x, out, radius):
        for i in range(len(x)):
            for j in range(max(i - radius, 0), min(i + radius + 1, len(out))):
                out[j] += x[i]

    check(tile_map(16)(spread), lambda: (ints(200), ints(200, seed=1), radius))


def test_a_second_store_to_the_best_value_is_no_selection():
    def raised(x):
        best = 0
        for i in range(len(x)):
            if x[i] > best:
                best = x[i]
                best = x[i] + 500
        return best

    assert "`best`" in refusal(tile_map(raised), ints(9))
    check(optimize(raised), lambda: (ints(99_999, high=10_000),))
