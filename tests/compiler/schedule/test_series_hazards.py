"""Series that look like plain ones, and are not: each must keep its answer or be refused."""

import sys

import numpy as np
import pytest
from support import check, floats, ints

from ast_tools import TransformError, fuse_tiles, njit, optimize, time_tile

ROWS = 40_001


def under_a_test(x, out, k):
    t = np.zeros(len(x))
    for i in range(len(x)):
        t[i] = 2 * x[i]
    if k > 3:
        for m in range(len(x)):
            t[m] += 1
    else:
        t[5] = 9.0
    for j in range(1, len(x)):
        out[j] = t[j] - 3 * t[j - 1]


def under_a_test_of_a_result(x, out, k):
    t = np.zeros(len(x))
    top = 0.0
    for i in range(len(x)):
        t[i] = 2 * x[i]
        top = max(top, x[i])
    if top > k:
        for m in range(len(x)):
            t[m] += 1
    for j in range(len(x)):
        out[j] = t[j]


def length_from_a_loop(x, out, k):
    count = 0
    for i in range(len(x)):
        out[i] = x[i]
        count += 1
    t = np.ones(count)
    for j in range(len(x)):
        out[j] += t[j]
    return t


def length_is_reassigned(x, out, k):
    n = len(x)
    t = np.empty(n)
    for i in range(len(x)):
        t[i] = x[i]
    n = k
    size = len(t)
    for j in range(1, len(x)):
        out[j] = t[j - 1]
    return size, n


def window_may_be_empty(x, out, k):
    w, n = 1 if k > 3 else -2000, len(x)
    t = np.empty(n)
    for i in range(n):
        t[i] = 2 * x[i]
    for j in range(1, n - 1):
        out[j] = 0.0
        for m in range(-w, w + 1):
            out[j] += t[j + m]


def row_is_chosen(x, out, k):
    t = np.empty(len(x))
    for i in range(len(x)):
        t[i] = 2 * x[i]
    for j in range(1, len(x)):
        source = t if j % k else x
        out[j] = source[j - 1]


def set_outside_the_inner_loop(x, out, k):
    t = np.ones(len(x))
    for i in range(len(x)):
        out[i] = t[i]
        for m in range(k):
            t[i] = x[i] * m
        out[i] += t[i]


def vectors(k):
    return lambda: (floats(ROWS), np.zeros(ROWS), k)


def holds(step, function, *makers):
    """Check the scheduler's answer, and that of the step. Return whether the step applied."""
    check(njit(function), *makers)
    try:
        check(step(function), *makers)
    except TransformError:
        return False
    return True


@pytest.mark.parametrize(
    ("function", "is_fused"),
    [
        (under_a_test, True),
        (under_a_test_of_a_result, False),
        (length_from_a_loop, False),
        (length_is_reassigned, False),
        (window_may_be_empty, True),
        (row_is_chosen, False),
    ],
)
def test_pipelines(function, is_fused):
    assert holds(fuse_tiles("i", "j"), function, vectors(2), vectors(9)) == is_fused


def test_an_element_that_outlasts_the_inner_loop():
    assert holds(fuse_tiles("i"), set_outside_the_inner_loop, vectors(0), vectors(3))


def test_one_view_under_two_names_whose_elements_are_visited_twice():
    def spread(a, b, out):
        for i in range(len(a)):
            for x in range(3):
                a[i] += x
        for j in range(len(a)):
            for x in range(3):
                out[j, x] = b[j]

    assert holds(fuse_tiles("i", "j"), spread, lambda: ((a := floats(ROWS)), a, floats(ROWS, 3)))


@pytest.mark.parametrize(
    "step", [njit, optimize, fuse_tiles("i", "j")], ids=["njit", "optimize", "step"]
)
def test_a_row_that_nothing_reads_still_raises(step):
    def inverse(x):
        t = np.empty(len(x))
        for i in range(len(x)):
            t[i] = 1 / x[i]
        out = np.zeros(len(x))
        for j in range(3, len(x) - 3):
            out[j] = t[j + 1] + t[j + 2]
        return out

    def with_zero(at):
        x = ints(ROWS, low=1)
        x[at] = 0
        return lambda: (x,)

    check(step(inverse), with_zero(0), with_zero(-1), lambda: (ints(ROWS, low=1),))


def two_names(u, v, steps):
    for t in range(steps):
        old = u
        for i in range(1, len(u) - 1):
            u[i] = 0.5 * (old[i - 1] + old[i + 1]) + t


def two_names_on_slices(u, v, steps):
    for t in range(steps):
        old = u
        u[1:-1] = 0.5 * (old[:-2] + old[2:]) + t


def two_names_along_a_row(u, v, steps):
    for t in range(steps):
        old = u[:, :]
        u[:, 1:] = old[:, :-1] + t
        u, v = v, u


def second_name_is_read(u, v, steps):
    for t in range(steps):
        old = u
        v[1:-1] = 0.5 * (old[:-2] + old[2:]) + t
        u, v = v, u


def chosen_by_parity(u, v, steps):
    for t in range(steps):
        a = u if t % 2 else v
        for i in range(1, len(u) - 1):
            u[i] = 0.5 * (a[i - 1] + a[i + 1])


def chosen_in_branches(u, v, steps):
    for t in range(steps):
        if t % 2:
            a, b = u, v
        else:
            a, b = v, u
        for i in range(1, len(u) - 1):
            b[i] = 0.5 * (a[i - 1] + a[i + 1])


def snapshot(u, v, steps):
    keep = v
    for t in range(steps):
        new = np.zeros_like(u)
        for i in range(1, len(u) - 1):
            new[i] = 0.5 * (u[i - 1] + u[i + 1])
        if t == 2:
            keep = new
        u = new
    return keep, u


def view_of_an_early_step(u, v, steps):
    keep = v[1:]
    for t in range(steps):
        new = np.zeros_like(u)
        for i in range(1, len(u) - 1):
            new[i] = 0.5 * (u[i - 1] + u[i + 1])
        keep = new[1:] if t == 2 else keep
        u = new
    return keep, u


def colours_follow_the_time(u, v, steps):
    for t in range(steps):
        for colour in range(t, t + 2):
            for i in range(1, len(u) - 1):
                v[i] = 0.5 * (u[i - 1] + u[i + 1]) + colour
            u, v = v, u


def fields(steps):
    return lambda: (floats(ROWS), floats(ROWS, seed=1), steps)


@pytest.mark.parametrize(
    "function",
    [
        two_names,
        two_names_on_slices,
        second_name_is_read,
        chosen_by_parity,
        chosen_in_branches,
        snapshot,
        view_of_an_early_step,
        colours_follow_the_time,
    ],
)
def test_time_loops(function):
    assert holds(time_tile("t"), function, fields(9)) == (function is second_name_is_read)


def test_a_view_that_overlaps_along_a_row():
    def grids():
        return floats(900, 70), floats(900, 70, seed=1), 4

    assert holds(time_tile("t"), two_names_along_a_row, grids)


def test_a_loop_that_does_not_run_allocates_nothing():
    def smooth(u, n, steps):
        for t in range(steps):
            new = np.zeros(n)
            for i in range(1, n):
                new[i] = u[i - 1] + t
            for i in range(n):
                u[i] = new[i]

    makers = (lambda: (floats(9), 2**56, 0)), lambda: (floats(ROWS), ROWS, 3)
    assert holds(time_tile("t"), smooth, *makers)


def test_counters_whose_limits_are_extreme():
    def search(x, k, limit):
        while k <= limit:
            if x[k % 7] > 0:
                break
            k += 1
        first, k = k, -5
        while k < limit:
            if x[k % 7] > 0:
                break
            k += 1
        return first, k

    def count(x, k, limit):
        while k < limit:
            x[k] += 1
            k += 1
        return k

    x = np.arange(-5.0, 2)
    check(njit(search), lambda: (x, 0, sys.maxsize), lambda: (x, 1, -sys.maxsize - 1))
    check(njit(count), lambda: (x.copy(), 1, -sys.maxsize - 1), lambda: (x.copy(), 1, 5))
