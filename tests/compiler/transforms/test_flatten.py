"""`flatten` leaves only real numbers and array elements in a loop, and changes none of its bits."""

import itertools
import math
import re
import sys
from collections import namedtuple

import numba
import numpy as np
import pytest
from support import assert_golden, assert_identical, check, floats, ints, plain_njit, refusal

from ast_tools import flatten, jit

LENGTHS = (13, 1, 0)
Point = namedtuple("Point", "x y")
WEIGHTS = np.array([0.25, 0.5, 2.0])

exact_complex_products = pytest.mark.skipif(
    sys.version_info >= (3, 14), reason="Numba then recovers infinities from a NaN product"
)


def flat(function, *makers, gone=(), falls_back=()):
    """Check the flattened loop against Numba. No fallback may run, except for `falls_back`.

    To show that, the source runs again in the interpreter, with fallbacks that fail the test.
    """
    kernel = flatten("i")(function)
    source = str(kernel.source(*makers[0]()))
    body = source[source.index(f"def {function.__name__}(") :]
    code = "\n".join(line.partition("#")[0] for line in body.splitlines())
    assert [text for text in gone if text in code] == []
    check(kernel, *makers, *falls_back)
    if "_fallback(" in code:
        namespace = {}
        exec(source.replace("\n@native\n", "\n").replace("@on_demand\n", ""), namespace)
        namespace |= {name: pytest.fail for name in namespace if "_fallback" in name}
        for make in makers:
            with np.errstate(all="ignore"):
                namespace[function.__name__](*make())
    return kernel


@numba.njit
def advance(state, dt):
    new = np.empty(2)
    new[0] = state[0] + dt * state[1]
    new[1] = state[1] - dt * state[0]
    return new


@numba.njit
def to_polar(x, y):
    if x == 0:
        return abs(y), 0.0
    return math.sqrt(x * x + y * y), y / x


def orbits(start, out):
    for i in range(len(start)):
        x, y = start[i]
        state = advance(np.array([x, y]), 0.5)
        out[i], _ = to_polar(state[0], state[1])


@pytest.mark.quick
def test_a_flattened_loop_reads_well():
    makers = [lambda n=n: (floats(n, 2), np.zeros(n)) for n in LENGTHS]
    too_wide = [lambda: (floats(4, 3), np.zeros(4))]
    kernel = flat(orbits, *makers, gone=["advance(", "np.array"], falls_back=too_wide)
    source = str(kernel.source(*makers[0]()))
    assert_golden("flatten", re.sub(r"line \d+", "line N", source[source.index("def orbits(") :]))


@numba.njit
def first_above(row, limit=0.5):
    for k in range(len(row)):
        if row[k] > limit:
            return Point(k, row[k])
    return Point(-1, 0.0)


@numba.njit
def take(row, k):
    value = row[k]
    row[k] = 0
    return value, row[k]


def helpers(x):
    out = np.zeros((len(x), 5))
    for i in range(len(x)):
        row = x[i]
        out[i, 0] = first_above(row).x + first_above(limit=-1.0, row=row[1:]).y
        pair = (row[0], 1) if i % 2 else (2, row[1])
        out[i, 1] = min(pair[0], 1.0) + pair[1] + WEIGHTS[1] * WEIGHTS[i % 3]
        out[i, 2] = row[1] + take(row, 1)[0] + row[1]
        row[2] += take(row, 2)[0]
        out[i, 3] = row[0] > 0 and take(row, 3)[0] > 0
        row[0], out[i, 4] = row[3], row[0]
    return out


def test_helpers_and_tuples_keep_the_order_of_reads_and_writes():
    makers = [lambda n=n: (floats(n, 4),) for n in LENGTHS]
    flat(helpers, *makers, gone=["first_above(", "take(", "Point", "WEIGHTS[1]"])


def windows(x, low, high):
    out = np.zeros((len(low), 3))
    for i in range(len(low)):
        window = x[low[i] : high[i]]
        odd = window[::-1][1::2]
        out[i, 0] = len(window) + 100 * len(odd) + 1e4 * len(x[i - 3 : i]) + 1e6 * len(x[:-i])
        if len(odd):
            out[i, 1] = odd[-1] + 3 * odd[0]
        for value in x[i - 2 : i + 2][1:-1]:
            out[i, 2] += value
    return out


def test_slices_are_clamped_and_indices_wrap():
    ends = ints(2, 41, low=-12, high=12)
    makers = [lambda n=n: (floats(n), *ends) for n in (9, 1, 0)]
    flat(windows, *makers, gone=["::", "window["])


def shuffled_rows(x, y):
    for i in range(len(x)):
        x[i, 1:] = x[i, :-1]
        x[i, :2] = x[i, 1], x[i, 0]
        x[i] = y[i, ::-1]


def test_a_copy_between_overlapping_views_reads_before_it_writes():
    def twice():
        x = floats(5, 4)
        return x, x

    flat(shuffled_rows, lambda: (floats(5, 4), floats(5, 4, seed=1)), falls_back=[twice])


def narrow_elements(x):
    out = np.zeros((len(x), 4))
    for i in range(len(x)):
        byte, flag = np.zeros(2, np.uint8), np.zeros(1, np.bool_)
        single, whole = np.ones(2, np.float32), np.full(2, 2.7, np.int32)
        byte[1] = i * 77
        byte[1] += 200
        flag[0] = x[i]
        single[0] = 0.1
        single[1] *= x[i]
        whole[1] -= 3.5
        out[i, 0] = byte[0] - byte[1]
        out[i, 1] = flag[0] + flag[0]
        out[i, 2] = single[0] * single[1]
        out[i, 3] = whole[0] + whole[1]
    return out


def test_a_variable_converts_as_the_element_that_it_replaces():
    flat(narrow_elements, lambda: (floats(9),), gone=["byte[", "flag[", "single[", "whole["])


def rotated_buffers(x, steps):
    out = np.zeros((len(x), 2))
    scratch = np.empty(2)
    for i in range(len(x)):
        scratch[0], scratch[1] = x[i, 0], x[i, 1]
        old, new = scratch.copy(), np.zeros(2)
        for _ in range(steps):
            new[0] = old[1] + 1
            new[1] = old[0] * 2
            old, new = new, old
        if old[0] > 1:
            old = advance(old, 0.25)
        out[i, 0], out[i, 1] = old[0], new[1]
    return out


def test_arrays_that_are_swapped_rebound_or_reused_become_variables():
    makers = [lambda steps=steps: (floats(7, 2), steps) for steps in (0, 1, 4)]
    flat(rotated_buffers, *makers, gone=["old[", "new[", "scratch["])


def geometry(x, counts):
    out = np.zeros(len(x))
    for i in range(len(x)):
        points = np.linspace(x[i, 0], x[i, 1], counts[i])
        for k in range(len(points)):
            out[i] += points[k]
        out[i] += np.cross(x[i], x[0])[1] + np.trace(np.outer(x[i], x[1])) + np.eye(3)[1, i % 3]
    return out


def test_numpy_functions_become_loops():
    gone = ["linspace(", "cross(", "trace(", "outer(", "eye("]
    flat(geometry, lambda: (floats(19, 3), ints(19, low=0, high=9)), gone=gone)


def complex_parts(z, w):
    out = np.zeros((len(z), 5), np.complex128)
    for i in range(len(z)):
        out[i, 0] = z[i] * w[i].real
        out[i, 1] = z[i] ** 2
        out[i, 2] = -z[i].conjugate() - 1
        out[i, 3] = z[i] / w[i]
        out[i, 4] = abs(z[i]) < abs(w[i])
    return out.view(np.float64)


@exact_complex_products
def test_complex_arithmetic_keeps_its_special_values():
    parts = [0.0, -0.0, 1.3, -2.1, np.inf, np.nan, 1e200, 1e-200]
    rows = [row for row in itertools.product(parts, repeat=4) if row[2] or row[3]]
    z, w = np.array(rows).view(np.complex128).T.copy()
    flat(complex_parts, lambda: (z, w), lambda: (z[:2], np.zeros(2, complex)), gone=["conjugate"])


def reused_index(x, starts):
    out = np.zeros(len(x))
    for i in range(len(x)):
        row, k = x[i, 1:], starts[i]
        if k >= 0:
            for k in range(-2, 2):
                out[i] += row[k]
        k = starts[i]
        for j in range(k, 2):
            for k in range(3):
                out[i] += row[j] * k
    return out


def test_a_fact_about_a_variable_says_nothing_of_a_later_index_of_that_name():
    flat(reused_index, lambda: (floats(19, 6), ints(19, low=-3, high=2)), gone=["row["])


def unused_parts(z, d):
    out = np.zeros(len(z))
    for i in range(len(z)):
        out[i] = (z[i] + 1.0 / d[i, 0]).imag + len((1 // d[i, 1], 2)) + (1 % d[i, 2], 3)[1]
    return out


def test_a_part_that_is_not_used_still_raises():
    divisors = [np.ones((3, 3), np.int64), *(1 - np.diag(row) for row in np.eye(3, dtype=np.int64))]
    flat(unused_parts, *(lambda d=d: (floats(3) * 1j, d) for d in divisors), gone=["len(("])


def drawn_indices(x, seed):
    np.random.seed(seed)
    for i in range(len(x)):
        x[i, 1:][np.random.randint(-2, 2)] = np.random.random()
        x[i, 0] += (np.random.random(), np.random.random())[np.random.randint(2)]
        x[i, 1] += x.T[np.random.randint(3), np.random.randint(9)]
        x[i, 2] += x[np.random.randint(9), np.random.randint(2) :][0]


def test_random_draws_keep_their_order():
    flat(drawn_indices, lambda: (floats(9, 3), 1), gone=["x.T", ":]"])


def make_lookup(table):
    @numba.njit
    def lookup(k):
        return table[k], table[0]

    return lookup


small, large = make_lookup(np.array([1, 2])), make_lookup(np.array([30, 40]))


def namesakes(table):
    out = np.zeros((len(table), 3), np.int64)
    for i in range(len(table)):
        out[i] = small(i % 2)[0], large(i % 2)[0] + large(0)[1] // 7, table[i] + len(table)
    return out


def test_arrays_of_one_name_in_different_scopes_stay_apart():
    flat(namesakes, lambda: (ints(5),), gone=["small(", "large("])


LIMITS = np.array([-(2**63), 2**63 - 1])


def extreme_constants(x):
    for i in range(len(x)):
        x[i] = (LIMITS[0] // 7, LIMITS[1])[i % 2]


def test_the_extremes_of_a_table_become_constants():
    flat(extreme_constants, lambda: (ints(3),))


def scratch_of_two_passes(x):
    out, kept = np.zeros(len(x)), np.zeros(3)
    for turn in range(2):
        for i in range(len(x)):
            kept[turn] = x[i]
            out[i] += kept[0] + kept[turn]
    return out


def test_a_scratch_array_keeps_what_a_later_pass_reads():
    check(flatten("i")(scratch_of_two_passes), lambda: (floats(9),))


@numba.njit
def scaled(value, factor=None):
    if factor is None:
        return value, 1.0
    return value * factor, 2.5


def optional_factor(x):
    for i in range(len(x)):
        x[i] = scaled(x[i])[1] + scaled(x[i], 2)[0]


def test_a_test_for_none_is_decided():
    flat(optional_factor, lambda: (floats(9),), gone=["scaled(", " is "])


def optional_work(x, n):
    out = np.zeros(len(x))
    for i in range(len(x)):
        if n < 100:
            work = np.zeros(n)
            work[0] = x[i]
            out[i] += work[i % n]
    return out


def test_a_branch_that_is_not_taken_allocates_nothing():
    huge = [lambda: (floats(9), 2**61)]
    flat(optional_work, lambda: (floats(9), 3), gone=["zeros(n"], falls_back=huge)


def partly_done(x, out):
    for i in range(len(x)):
        out[i, 0], out[i, 1] = to_polar(x[i], 2.0)
        out[i] = np.array([1.0, 1.0 / (x[i] - 2)])


def test_an_exception_leaves_what_numba_leaves():
    results = []
    for kernel in (flatten("i")(partly_done), plain_njit(partly_done)):
        results.append(np.zeros((5, 2)))
        with pytest.raises(ZeroDivisionError):
            kernel(np.arange(5.0), results[-1])
    assert_identical(*results)


def carries_a_tuple(x):
    pair = (0.0, 1.0)
    for i in range(len(x)):
        pair = (pair[1], x[i, 0])
    return pair


def writes_one_of_two(x):
    for i in range(len(x)):
        row = x[i] if x[i, 0] > 0 else x[0]
        row[1] = 5


def changes_a_shared_array(x):
    for i in range(len(x)):
        own = np.zeros(2)
        either = own if x[i, 0] > 0 else np.ones(2)
        own[0] = 3
        x[i, 1] = either[0]


def shuffles_a_shared_array(x):
    other = x.copy()
    for i in range(len(x)):
        either = x if i % 2 else other
        np.random.shuffle(x)
        other[i, 0] = either[0, 0]


def stores_what_it_replaces(x):
    for i in range(len(x)):
        state = np.ones(2)
        for _ in range(len(x)):
            state, x[i] = state * 2, state


def sorts_a_row(x):
    for i in range(len(x)):
        x[i, 0] = np.sort(x[i])[0]


def multiplies_by_blas(x):
    for i in range(len(x)):
        x[i, 0] = np.dot(x[i], x[0])


def cubes(x):
    for i in range(len(x)):
        x[i, 0] = (complex(x[i, 0], 1.0) ** 3).real


@pytest.mark.parametrize(
    ("function", "offset", "cause"),
    [
        (carries_a_tuple, 3, "`pair` outlives an iteration"),
        (writes_one_of_two, 3, "may change an array from outside the loop"),
        (changes_a_shared_array, 5, "Two names share this array"),
        (shuffles_a_shared_array, 5, "Two names share this array"),
        (stores_what_it_replaces, 4, "replaces an array that it also stores"),
        (sorts_a_row, 2, "has no form as a loop"),
        pytest.param(cubes, 2, "A complex power other than a square", marks=exact_complex_products),
    ],
)
def test_a_refusal_names_its_line_and_cause(function, offset, cause):
    message = refusal(flatten("i")(function), floats(4, 2))
    assert "flatten cannot rewrite loop `i`" in message and cause in message
    assert f".py:{function.__code__.co_firstlineno + offset}\n" in message


def test_a_product_becomes_a_loop_only_under_fastmath():
    pytest.importorskip("scipy")
    assert "BLAS adds this up" in refusal(flatten("i")(multiplies_by_blas), floats(4, 2))
    kernel = jit(fastmath=True)(flatten("i")(multiplies_by_blas))
    check(kernel, lambda: (floats(4, 2),), close=True)
    assert "+= x[i, j] * x[0, j]" in kernel.source(floats(4, 2))


def test_boundscheck_is_refused():
    kernel = jit(boundscheck=True)(flatten("i")(orbits))
    assert "Under `boundscheck`" in refusal(kernel, floats(4, 2), np.zeros(4))
