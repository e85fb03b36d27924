"""The scheduler vectorizes whole iterations where that pays, and says why where it does not."""

import math

import numba
import numpy as np
import pytest
from support import assert_identical, check, chose, floats, notes_of, plain_njit

from ast_tools import njit, optimize, prange

LENGTHS = (1003, 67, 1, 0)


@numba.njit
def step(z, c):
    return z[0] * z[0] - z[1] * z[1] + c[0], 2 * z[0] * z[1] + c[1]


@numba.njit
def escape_time(c, limit):
    z = (0.0, 0.0)
    for count in range(limit):
        z = step(z, c)
        if z[0] * z[0] + z[1] * z[1] > 4:
            return count
    return limit


def render(x, y, out):
    for i in prange(len(x)):
        out[i] = escape_time((x[i], y[i]), 100)


POINTS = [lambda n=n: (floats(n), floats(n, seed=1), np.zeros(n, np.int64)) for n in LENGTHS]


def is_whole(kernel, *args):
    """Only a loop that is vectorized as whole iterations has this guard."""
    return any("too few iterations for vectors" in note.text for note in notes_of(kernel, *args))


@pytest.mark.parametrize(
    ("decorator", "has_threads"),
    [(njit, False), (njit(parallel=True), True), (optimize, True)],
    ids=["serial", "parallel", "optimize"],
)
def test_a_loop_of_helpers_gets_lanes(decorator, has_threads):
    kernel = decorator(render)
    check(kernel, *POINTS, reference=plain_njit(render))
    source = str(kernel.source(*POINTS[0]()))
    assert is_whole(kernel, *POINTS[0]()) and "# escape_time, in line" in source
    assert ("def render_part(" in source) is has_threads


def damped(x, out):
    for i in range(len(out)):
        out[i] = 0.01 * escape_time((x[i], 0.5), 100)


def test_overlapping_arguments_run_in_order():
    def shifted():
        whole = floats(201)
        return whole[:-1], whole[1:]

    kernel = njit(damped)
    check(kernel, lambda: (floats(201), np.zeros(201)), shifted, reference=plain_njit(damped))
    assert is_whole(kernel, *shifted())


def discounted(x, divisor, out):
    for i in range(len(x)):
        out[i] = escape_time((x[i], 0.5), 100)
        if i > 65:
            out[i] /= divisor


def test_an_exception_leaves_what_numba_leaves():
    kernel, results = njit(discounted), []
    check(kernel, lambda: (floats(200), 3.0, np.zeros(200)), reference=plain_njit(discounted))
    assert is_whole(kernel, floats(200), 3.0, np.zeros(200))
    for function in (kernel, plain_njit(discounted)):
        results.append(np.zeros(200))
        with pytest.raises(ZeroDivisionError):
            function(floats(200), 0.0, results[-1])
    assert_identical(*results)


@numba.njit
def project(matrix, vector):
    result = np.zeros(len(vector))
    for row in range(len(vector)):
        for column in range(len(vector)):
            result[row] += matrix[row, column] * vector[column]
        if result[row] > 5:
            return 0.0
    return result[0] - result[1]


def trajectory(matrix, n):
    x = 1.0
    for _ in range(n):
        x = 0.5 * project(matrix, np.array([x, 1.0]))
    return x


def test_a_recurrence_over_small_arrays_is_only_flattened():
    kernel = njit(trajectory)
    makers = [lambda n=n: (floats(2, 2), n) for n in (9, 0)]
    check(kernel, *makers, reference=plain_njit(trajectory))
    assert chose("flatten", kernel, *makers[0]()) and not chose("vectorize", kernel, *makers[0]())


@numba.njit
def wave(angle):
    for _ in range(3):
        angle = math.sin(angle)
        if angle < 0:
            return angle, 1.0
    return angle, math.exp(angle)


def waves(x, out):
    for i in range(len(x)):
        a, b = wave(x[i])
        out[i] = math.tan(a) + math.log(b)


def sorted_rows(x, out):
    for i in range(len(x)):
        least = np.sort(x[i : i + 3])[0]
        out[i] = escape_time((least, 0.5), 100)


def doubtful(x, out):
    for i in range(len(x)):
        z = x[i]
        while abs(z) > 0.01:
            z = 0.25 * z * z / (z * z + z)
        out[i] = z


@pytest.mark.parametrize(
    ("function", "reason"),
    [(waves, "Lanes would be no faster"), (sorted_rows, "no form as a loop"), (doubtful, "raise")],
)
def test_explain_says_why_a_loop_stays_scalar(function, reason):
    kernel, args = njit(function), (floats(9), np.zeros(9))
    assert not chose("vectorize", kernel, *args)
    assert any("vectorize(" in x.text and reason in x.text for x in notes_of(kernel, *args))


CACHED = """
    import sys
    import numpy as np
    from ast_tools import njit

    RATES = np.array([0.1, float(sys.argv[1])])

    @njit
    def pull(z):
        for t in range(200):
            z = z * z * RATES[0] + RATES[1]
            if z > 5:
                return 5.0
        return z

    @njit
    def settle(x, out):
        for i in range(len(x)):
            out[i] = pull(x[i])

    out = np.zeros(99)
    settle(np.zeros(99), out)
    print(round(out[-1], 3), len(settle.stats.cache_hits) or "i = lanes(" in settle.source())
"""


def test_the_cache_notices_a_change_in_a_table_that_was_folded(run_script):
    """Each run prints its result, and then its cache hits, or else whether it has lanes."""
    printed = [run_script(CACHED, rate, NUMBA_OPT="3") for rate in ("0.9", "0.9", "1.6")]
    assert printed == ["1.0 True", "1.0 1", "2.0 True"]


OFFSETS = (0.0, 0.01, 0.02, 0.03)


def supersample(x, y, out):
    for i in prange(len(x)):
        total = 0
        for offset in OFFSETS:
            total += escape_time((x[i] + offset, y[i]), 100)
        out[i] = total


def test_a_loop_over_a_short_tuple_is_not_the_one_in_lanes():
    kernel = njit(parallel=True)(supersample)
    check(kernel, *POINTS)
    assert "i = lanes(" in kernel.source(*POINTS[0]())


def fill_then_add(a, out):
    for i in range(len(a)):
        out[i] = 1.0
    else:
        for j in range(len(a)):
            out[j] += a[j]


def test_a_loop_in_the_else_of_another_is_priced():
    check(optimize(fill_then_add), lambda: (floats(9), np.zeros(9)))


@numba.njit
def shared_calls(x, y):
    known = both = 0
    for k in range(len(x)):
        if x[k] >= 0 and y[k] >= 0:
            known += 1
            both += x[k] * y[k]
    return both / (known + 1)


def test_an_inner_loop_that_counts_under_a_test_keeps_its_own_vectors():
    def linkage(calls, out):
        for j in range(1, len(calls)):
            out[j] = shared_calls(calls[0], calls[j])

    def make():
        return np.random.default_rng(0).integers(-1, 2, (40, 300), np.int8), np.zeros(40)

    kernel = njit(linkage)
    check(kernel, make, reference=plain_njit(linkage))
    assert not is_whole(kernel, *make())
    assert any("no faster" in note.text for note in notes_of(kernel, *make()))
