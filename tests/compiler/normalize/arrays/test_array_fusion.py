"""Array expressions end where Numba ends them, and broadcast as they do under Numba."""

import numba
import numpy as np
import pytest
from array_support import body_of, in_loops, unscheduled
from support import check, floats, ints, plain_njit, sampled

from ast_tools import njit, prange


@numba.njit
def divisor(row):
    if row % 2:
        return 2
    return 3


@numba.njit(inline="always")
def taps(n):
    if n % 2:
        return 2
    return 3


@numba.njit(inline="always")
def straight(n):
    return n % 2 + 2


def called_branch(a, b):
    out = np.zeros(a.shape, np.int64)
    for i in range(len(a)):
        out[i] = (a[i] + b[i]) // divisor(i)
    return out


def inlined_branch(a, b):
    return (a + b) // taps(len(a))


def inlined_branch_in_a_loop(a, b):
    out = np.zeros(a.shape, np.int64)
    for i in range(len(a)):
        out[i] = (a[i] + b[i]) // taps(i) + (a[i] + b[i]) // straight(i)
    return out


def branch_before_the_operand(a, b):
    return (2 if len(a) else 3) * (a + b) // 4


def pruned_branch(a, b, scale=None):
    return (a + b) // (2 if scale is None else scale)


def nested_closures(a, b):
    def half(x):
        return x // 2

    def mean(x, y):
        return half(x + y)

    out = np.zeros(a.shape, np.int64)
    for i in range(len(a)):
        out[i] = mean(a[i], b[i])
    return out


def ufunc_in_a_variable(a, b):
    root = np.sqrt
    difference = a - b
    return root(a + b) * 1.0, difference


BOUNDARIES = [
    called_branch, inlined_branch, inlined_branch_in_a_loop, branch_before_the_operand,
    pruned_branch, nested_closures, ufunc_in_a_variable,
]  # fmt: skip


@pytest.mark.parametrize("function", sampled(BOUNDARIES, 0, BOUNDARIES[:3:2]))
def test_bytes_wrap_where_they_do_under_numba(function):
    def images(width):
        return lambda: tuple(ints(4, n, low=128, high=256, dtype=np.uint8) for n in (9, width))

    kernel = in_loops(function)
    with unscheduled():
        check(kernel, images(9), images(1))  # The second call runs the statements as written.
        assert "# line" in body_of(kernel, *images(9)())


def test_a_branch_of_numbas_own_inlining_is_pinned():
    image = np.ones((2, 2), np.uint8)
    with unscheduled():
        text = body_of(in_loops(inlined_branch), image, image)
    assert "np.asarray(a + b)" in text and "np.uint8(a[i, j] + b[i, j])" in text


@numba.vectorize
def softsign(x, k):
    return x / (k + abs(x))


def test_vectorized_functions_and_linspace_become_loops():
    def curve(x, n):
        return softsign(x * 2, 3) + np.linspace(0.1, 7, n)

    kernel = in_loops(curve)
    with unscheduled():
        check(kernel, lambda: (floats(99), 99), lambda: (floats(5), 1))
        assert "softsign(x[i] * 2, 3)" in body_of(kernel, floats(9), 9)


def test_a_norm_is_scaled_where_its_squares_would_leave_the_range():
    def lengths(rows, out):
        for i in range(len(rows)):
            out[i] = np.linalg.norm(rows[i])

    rows = floats(5, 8) * np.array([1e170, 1e-170, 1.0, 0.0, 1e307])[:, None]
    kernel, got, want = in_loops(lengths, fastmath=True), np.ones(5), np.ones(5)
    with unscheduled():
        kernel(rows, got)
        assert "squares +=" in body_of(kernel, rows, got)
    plain_njit(lengths)(rows, want)
    np.testing.assert_allclose(got, want, rtol=1e-14)


def subtract_row(table, means):
    return (table - means) * 2.0


def dense_layer(x, bias):
    return np.maximum(x @ np.eye(x.shape[1]) + bias, 0.0)


def sorted_blocks(table, row):
    out = np.empty(3)
    for i in prange(3):
        block = (table + i) * row
        out[i] = np.sort(block.ravel())[2]
    return out


def accumulate(table, row):
    out = np.empty((3, 6, 5))
    for i in prange(3):
        scaled = np.where(table > 0, table, row) + i
        out[i] = row
        out[i] += scaled * 2
    return out


def complex_ratio(table, poles):
    return (table + 1j) / (poles + 1j)


def scaled_sums(table, row):
    out = np.empty(3)
    for i in prange(3):
        out[i] = ((table + i) * row).sum()
    return out


BROADCASTING = [subtract_row, scaled_sums, accumulate, dense_layer, sorted_blocks, complex_ratio]
SHAPES = [((6, 5), (6, 5)), ((6, 5), (1, 5)), ((6, 5), (6, 1)), ((1, 5), (6, 5)), ((6, 1), (1, 1))]


@pytest.mark.parametrize("function", sampled(BROADCASTING, 0, BROADCASTING[:2]))
def test_an_axis_of_length_one_broadcasts_on_threads(function):
    kernel = njit(parallel=True)(function)
    refused = [((0, 5), (1, 5)), ((6, 5), (2, 5))] if function is subtract_row else []
    makers = [lambda a=a, b=b: (floats(*a), floats(*b, seed=1)) for a, b in SHAPES + refused]
    check(kernel, *makers)
    # One threaded nest is for equal lengths, and one for every way to broadcast.
    parts = str(kernel.source(floats(6, 5), floats(1, 5))).split("@native")[1:-1]
    parts = [part for part in parts if "checkpoint()" in part]
    assert sorted(".shape[1] - 1, 1)" in part for part in parts) == [False, True]


def test_a_new_vector_has_the_fortran_layout_that_numba_gives_it():
    @njit
    def shifted(a, x):
        column = a[:, 0] * x[::-1] + 1
        return 1.0, column

    check(shifted, lambda: (np.asfortranarray(floats(300, 4)), floats(300)))
    assert "asfortranarray" in shifted.source()
