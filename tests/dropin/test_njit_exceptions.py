"""An exception leaves what it leaves under Numba, whatever the schedule."""

import gc
import weakref

import numba
import numpy as np
import pytest
from numba.extending import register_jitable
from support import assert_golden, assert_identical, floats, ints, plain_njit, schedule_of

from ast_tools import njit, optimize, prange, tile_map


def aftermath(function, args):
    """The result or the exception, and the arguments afterwards."""
    try:
        return function(*args), args
    except (ArithmeticError, AssertionError, ValueError) as error:
        return (type(error), error.args), args


def assert_as_numba(kernel, *makers):
    for make in makers:
        assert_identical(aftermath(kernel, make()), aftermath(plain_njit(kernel.py_func), make()))


def with_zero(at):
    def make():
        divisors = floats(200, 200, seed=1)
        if at:
            divisors[at] = 0
        return floats(200, 200), divisors, np.zeros(200)

    return make


def row_sums(a, d, out):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[i] += a[i, j] / d[i, j]


def scaled_column_sums(a, d, out):
    scale = d[103, 100]
    for j in range(a.shape[1]):
        for i in range(a.shape[0]):
            out[j] += a[i, j] / scale


def column_sums_by_row_weights(a, d, out):
    for j in range(a.shape[1]):
        for i in range(a.shape[0]):
            out[j] += a[i, j] / d[i, 100]


def new_column_sums(a, d, out):
    sums = np.zeros(a.shape[1])
    for j in range(a.shape[1]):
        for i in range(a.shape[0]):
            sums[j] += a[i, j] / (d[i, j] * a[i, j] * a[i, j])
    return sums


def softened_column_sums(a, d, out):
    softening = abs(d[103, 100])
    for j in range(a.shape[1]):
        for i in range(a.shape[0]):
            square = (a[i, j] - a[50, 60]) ** 2 + softening
            out[j] += 1 / (square * np.sqrt(square))
    later = out[0]
    square = a[0, 0] ** 2 + later  # No check before the loop may name `later`.
    return square


@pytest.mark.parametrize(
    ("function", "check"),
    [
        (row_sums, "row_sums_fails("),
        (scaled_column_sums, "scale == 0"),
        (column_sums_by_row_weights, "_fails("),
        (new_column_sums, "d.shape"),
        (softened_column_sums, "softening >="),
    ],
)
def test_a_loop_that_divides_is_scheduled_behind_a_check(function, check):
    kernel = njit(function)
    assert_as_numba(kernel, with_zero(None), with_zero((103, 100)))
    assert schedule_of(kernel, *with_zero(None)()) and check in kernel.source()


def test_the_dry_run_reads_well():
    kernel = njit(column_sums_by_row_weights)
    text = str(kernel.source(*with_zero(None)()))
    assert_golden("dry_run", text[text.index("def ") :].partition("\n\n")[0] + "\n")


def first_negative(a, d, out):
    for j in range(a.shape[1]):
        for i in range(a.shape[0]):
            if d[i, j] == 0:
                raise ValueError(i, j)
            out[j] += a[i, j]


def divides_by_its_own_results(a, d, out):
    for j in range(a.shape[1]):
        for i in range(a.shape[0]):
            out[j] += a[i, j]
            d[i, j] = out[j] / d[i, j]


@numba.njit
def checked(value, weight):
    if weight == 0:
        raise ValueError("no weight")
    return value * weight


def raises_in_a_helper(a, d, out):
    for j in range(a.shape[1]):
        for i in range(a.shape[0]):
            out[j] += checked(a[i, j], d[i, j])


def steps_by_data(a, d, out):
    steps = (d != 0).astype(np.int64)
    for j in range(a.shape[1]):
        for i in range(a.shape[0]):
            for _ in range(0, 1, steps[i, j]):
                out[j] += a[i, j]


def two_zeros():
    a, d, out = with_zero((150, 3))()
    d[2, 90] = 0
    return a, d, out


def test_a_dry_run_sees_into_a_helper():
    kernel = njit(raises_in_a_helper)
    assert_as_numba(kernel, two_zeros)
    assert_as_numba(kernel, with_zero(None))
    assert "raises_in_a_helper_fails(a, d)" in kernel.source(*two_zeros())


@pytest.mark.parametrize("function", [first_negative, divides_by_its_own_results, steps_by_data])
def test_a_loop_that_no_cheap_check_clears_keeps_its_order(function):
    kernel = njit(function)
    assert_as_numba(kernel, two_zeros)
    assert not any('"j"' in step for step in schedule_of(kernel, *two_zeros()))


def test_numpys_error_model_gives_the_schedule_back():
    args = with_zero(None)()
    text = njit(divides_by_its_own_results).explain(*args)
    assert "may raise, so loop `j` keeps its order" in text and 'error_model="numpy"' in text
    assert schedule_of(njit(error_model="numpy")(divides_by_its_own_results), *args)


def test_loops_beside_a_statement_that_raises_are_still_scheduled():
    @njit
    def steps(a, d, out):
        for t in range(3):
            if d[t, 0] == 0:
                raise ValueError(t)
            for j in range(a.shape[1]):
                for i in range(a.shape[0]):
                    out[j] += a[i, j]
            d[t + 1, 0] *= out[0]

    assert_as_numba(steps, with_zero((2, 0)))
    assert schedule_of(steps, *with_zero(None)())


def test_optimize_reads_nothing_past_an_exception():
    @optimize
    def looked_up(at, table, out):
        for i in range(len(at)):
            if at[i] < 0:
                raise ValueError("the data ends early")
            out[i] = np.sin(table[at[i]]) + np.cos(table[at[i]])

    at, table, out = ints(2_000_000, low=0), floats(100), np.zeros(2_000_000)
    looked_up(at, table, out)
    assert "run_may(" in looked_up.source() and np.allclose(
        out, (np.sin(table) + np.cos(table))[at]
    )
    at[500_000], at[500_001:] = -1, 2**44
    with pytest.raises(ValueError, match="ends early"):
        looked_up(at, table, out)


@register_jitable
def ratio(a, b):
    return a / b


def test_only_the_body_of_a_prange_has_numpys_error_model():
    @njit(parallel=True)
    def divisions(x, whole, zero, case):
        scale = 1.0
        if case == 0:
            scale = ratio(1.0, zero)
        elif case == 1:
            scale = zero**-1
        elif case == 2:
            scale = len(x) // zero
        elif case == 3:
            scale = len(x) % zero
        try:
            scale /= zero
        except Exception:
            scale = 2.0
        for i in prange(len(x)):
            x[i] /= scale * zero
            whole[i] = whole[i] // zero + whole[i] % zero + divmod(i, zero)[1]

    serial = plain_njit(divisions.py_func)
    x, whole = np.ones(100_000), np.ones(100_000, int)
    for case in range(4):
        assert (
            aftermath(divisions, (x, whole, 0, case))[0]
            == aftermath(serial, (x, whole, 0, case))[0]
        )
    divisions(x, whole, 0, 4)
    assert np.isposinf(x).all() and not whole.any() and "numpy_errors()" in divisions.source()


def histogram(values, counts):
    for i in prange(len(values)):
        if values[i] < 0:
            raise ValueError("negative", i)
        counts[values[i]] += 1
    return counts


@pytest.mark.parametrize("decorator", [njit(parallel=True), tile_map])
def test_an_exception_releases_the_arguments(decorator):
    kernel, values = decorator(histogram), np.arange(500_000) % 10
    values[-7] = -1
    watched = weakref.ref(values)
    assert aftermath(kernel, (values, np.zeros(10, int)))[0] == (ValueError, ("negative", 499_993))
    del values
    gc.collect()
    assert watched() is None and "run_may(" in kernel.source()


def test_an_array_that_outlives_an_exception_is_not_released():
    @njit
    def kept(a, store):
        for i in range(len(a)):
            store.append(a[i])
        raise ValueError("late")

    @njit
    def carried(a):
        for i in range(len(a)):
            if a[i, 0] > 0:
                raise ValueError(a[i])

    @njit
    def listed(a):
        if a[0, 0] > 0:
            raise ValueError(numba.typed.List([a[0]]))

    a = np.ones((3, 2))
    watched, ((_, (rows,)), _) = weakref.ref(a), aftermath(listed, (a,))
    del a, _
    assert watched() is not None and rows[0].sum() == 2
    store, a = numba.typed.List([np.zeros(2)]), np.ones((3, 2))
    watched = weakref.ref(a)
    aftermath(kept, (a, store))
    del a
    assert watched() is not None and store[3].sum() == 2
    a = np.ones((3, 2))
    watched, ((_, (row,)), _) = weakref.ref(a), aftermath(carried, (a,))
    del a, _
    assert watched() is not None and row.sum() == 2


def test_a_prange_raises_the_exception_of_its_first_failing_iteration():
    @njit(parallel=True)
    def lowered(d, out):
        for j in prange(d.shape[1]):
            for i in range(d.shape[0]):
                if d[i, j] == 0:
                    raise ValueError(i, j)
                out[i, j] -= d[i, j]

    d = floats(700, 300)
    d[650, 3] = d[2, 9] = 0
    assert aftermath(lowered, (d, np.zeros_like(d)))[0] == (ValueError, (650, 3))
    assert "run_may(" in lowered.source()
