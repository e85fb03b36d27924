"""`vectorize` runs one whole iteration in each lane, with its helpers, loops and own arrays."""

import math
import pickle
import sys

import numba
import numpy as np
import pytest
from support import assert_golden, assert_identical, check, floats, ints, plain_njit, refusal

from ast_tools import DependenceError, jit, tile_map, unroll_by, vectorize

LENGTHS = (37, 8, 3, 0)


def in_lanes(function, *makers, has=(), lanes=4, min_trips=None):
    """Check the vectorized loop against Numba, and that its vector code has these texts."""
    kernel = vectorize("i", lanes, min_trips=min_trips)(function)
    source = str(kernel.source(*makers[0]()))
    body = source[source.index(f"def {function.__name__}(") :]
    assert [text for text in ("i = lanes(", *has) if text not in body] == []
    check(kernel, *makers)
    return kernel


@numba.njit
def relax(a, b):
    for _ in range(3):
        c = 0.25 * a * b + (a - 0.5) * (1 - b * b) - (a * 0.25 + b) * (b - 0.125 * a)
        b = 0.125 * (a + 1.5) * (b - 0.25) - (a - b) * (a - c) * (0.5 - a * a - b * b)
        if abs(c) + abs(b) > 2:
            return 0.125 * a
        a = c
    return a


def settle(x, depth, out):
    for i in range(len(x)):
        a = x[i]
        trail = np.zeros(depth)
        count = 0
        while count < depth and abs(a) > 0.1:
            a = a - 0.5 * relax(a, 0.5)
            trail[count] = a
            count += 1
        out[i] = relax(trail[count // 2], 0.25) + relax(a, 0.75) * relax(x[i], 1.5)


SETTLING = [lambda n=n: (floats(n), 5, np.zeros(n)) for n in LENGTHS]


@pytest.mark.quick
def test_a_vectorized_iteration_reads_well():
    kernel = in_lanes(settle, *SETTLING, has=["relax_lanes(", "while any_lane(", "(depth, 4)"])
    source = str(kernel.source(*SETTLING[0]()))
    definitions = source[source.index("def ") :].split("\n\n\n")
    assert_golden("vectorize_iterations", "\n\n\n".join(x for x in definitions if "lanes(" in x))


def test_other_steps_and_backends_apply_to_whole_iterations(load_module):
    kernel = vectorize("i", 3, min_trips=5)(settle)
    threaded = tile_map({"i": 8})(kernel)
    assert "run_may(" in (source := threaded.source(*SETTLING[0]())) and "relax_lanes(" in source
    check(load_module(str(source)).settle, *SETTLING, reference=plain_njit(settle))
    stack = jit(backend="python")(unroll_by(2, "i")(kernel))
    check(pickle.loads(pickle.dumps(stack)), lambda: (floats(8), 2, np.zeros(8)))


def jumps(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        row, last, turns = x[i], 0, 0
        for t in range(6):
            j = 0
            while j < 3:
                j += 1
                if row[t] > j * 0.3:
                    continue
                last = j
                if row[j] > 1:
                    break
            else:
                turns += 10
                if row[t] < -1:
                    break
                continue
            last += 100
        for k in range(i % 4, -1, -1):
            if row[k] > 0.5:
                turns += math.exp(row[k]) > 2 + k
                break
        out[i] = last + 1000 * turns + 1e6 * t
    return out


def test_lanes_leave_loops_at_different_times():
    in_lanes(jumps, *(lambda n=n: (floats(n, 7),) for n in LENGTHS), has=["any_lane("])


def own_arrays(x, counts):
    out = np.zeros((len(counts), 2))
    for i in range(len(counts)):
        if counts[i] == 0:
            continue
        ordered = np.empty(counts[i])
        for k in range(counts[i]):
            key, j = x[i + k], k - 1
            while j >= 0 and ordered[j] > key:
                ordered[j + 1] = ordered[j]
                j -= 1
            ordered[j + 1] = key
        out[i, 0], out[i, 1] = ordered[counts[i] // 2], ordered[::-1][-1]
    return out


def test_each_lane_has_an_array_of_its_own_length():
    makers = [lambda n=n: (floats(n + 9), ints(n, low=0, high=9)) for n in LENGTHS]
    in_lanes(own_arrays, *makers, lambda: (floats(12), np.array([2, -1, 3])), has=["local_empty("])


def flags_after_a_search(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        is_positive = np.empty(x.shape[1], np.bool_)
        for k in range(x.shape[1]):
            is_positive[k] = x[i, k] > 0
        for start in range(3):
            j = start
            while j < x.shape[1] - 1 and abs(x[i, j]) < 0.7:
                j += 1
            if is_positive[j]:
                break
            out[i] += 1
    return out


def test_a_break_after_a_while_leaves_its_own_loop():
    in_lanes(flags_after_a_search, lambda: (floats(19, 7),))


@numba.njit
def checked_root(value):
    if value < 0:
        raise ValueError("negative")
    return math.sqrt(value), 1


def masked_hazards(x, picks, far, least):
    out = np.zeros(len(x))
    for i in range(len(x)):
        pair, own = (x[i], 2 * x[i]), np.zeros(3)
        own[i % 3] = 1
        if x[i] > 100:
            own[far] = x[far] + 1 // (far - far)
        if x[i] > least:
            out[i] = checked_root(x[i])[0]
        out[i] += pair[picks[i]] if picks[i] < 2 else own[picks[i] % 3]
        out[i] += 6 // picks[i] if picks[i] else 0
    return out


def test_only_an_active_lane_reads_writes_or_raises():
    def make(n=19, low=-2, least=0.0):
        return floats(n), ints(n, low=low, high=5), 10**12, least

    raising = [lambda: make(low=-9), lambda: make(least=-9.0)]
    in_lanes(masked_hazards, make, lambda: make(3), *raising, has=["where("])


@numba.njit
def escape_time(c):
    z = 0j
    for count in range(30):
        z = z * z + c
        if abs(z) > 2:
            return count, z
    return -1, z


def escapes(points, last):
    total, slowest, size = 0, -1, 0.0
    for i in range(len(points)):
        count, last[i] = escape_time(points[i])
        total += count
        slowest = max(slowest, count)
        size += points[i].real * count
    return total, slowest, size


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="Complex products then need fastmath")
def test_complex_numbers_early_returns_and_reductions():
    makers = [
        lambda n=n: (floats(n, 2).view(complex)[:, 0] / 2, np.zeros(n, complex)) for n in LENGTHS
    ]
    in_lanes(escapes, *makers, has=["# escape_time, in line", "add_in_order("])


def columns(prices, rates, counts, totals):
    for i in range(prices.shape[1]):
        column, level = prices[:, i], 0.0
        for t in range(len(column)):
            level = 0.9 * level + column[t]
            if level > rates[i]:
                counts[i] += 100
            totals[t] += level


def test_owned_elements_stay_in_registers_and_shared_sums_keep_their_order():
    def make(n):
        return floats(40, n), floats(n), np.zeros(n, np.uint8), np.zeros(40)

    has = ["prefetch(", "rates_i", "counts_i", "add_in_order(", "< 5"]
    in_lanes(columns, *(lambda n=n: make(n) for n in LENGTHS), has=has, min_trips=5)


def ranks(x, rates, counts):
    for i in range(len(rates)):
        for t in range(len(x)):
            value, rate = x[t], rates[i]
            if rate > value:
                counts[i] += 1.5


@pytest.mark.filterwarnings("ignore::ast_tools.GuardWarning")
def test_an_element_is_not_kept_in_a_register_if_another_array_overlaps_it():
    kernel = in_lanes(ranks, lambda: (floats(7), floats(11), np.zeros(11)), min_trips=2)
    got, want = floats(11), floats(11)
    kernel(floats(7), got, got)
    plain_njit(ranks)(floats(7), want, want)
    assert_identical(got, want)


def compound(x, totals):
    for i in range(len(x)):
        level = x[i]
        for t in range(len(totals)):
            level = 0.5 * level + 0.1
            totals[t] += level * totals[t]


def test_a_term_that_reads_its_own_element_is_not_a_shared_sum():
    kernel = vectorize("i", 4, min_trips=2)(compound)
    assert "add_in_order(" not in kernel.source(floats(13), np.ones(5))
    check(kernel, lambda: (floats(13), np.ones(5)))


def sums_in_a_while(x, totals):
    for i in range(len(x)):
        level = relax(x[i], 0.5)
        while level < 50:
            level = abs(level) * 1.7 + 3.3
            totals[0] += level


def stale_scratch(x, totals):
    kept = np.zeros(2)
    for i in range(len(x)):
        if x[i] > 0:
            kept[0] = x[i]
        totals[i] = kept[0]


@pytest.mark.parametrize(
    ("function", "element"), [(sums_in_a_while, "totals[0]"), (stale_scratch, "kept[0]")]
)
def test_iterations_that_share_an_element_are_refused(function, element):
    kernel = vectorize("i", 4)(function)
    assert element in refusal(kernel, floats(9), np.zeros(9), kind=DependenceError)


def draws(x):
    for i in range(len(x)):
        x[i] = relax(x[i], np.random.random())


@numba.njit
def median(row):
    return np.sort(row)[len(row) // 2]


def medians(x):
    for i in range(len(x)):
        x[i] = median(np.array([x[i], 1.0, -1.0]))


def test_a_refusal_names_the_line_and_the_value():
    message = refusal(vectorize("i", 4)(draws), floats(9))
    assert "random" in message and f".py:{draws.__code__.co_firstlineno + 2}" in message
    message = refusal(vectorize("i", 4)(medians), floats(9))
    assert "np.sort(row)" in message and "has no form as a loop" in message
    assert f".py:{median.py_func.__code__.co_firstlineno + 2}" in message


def test_min_trips_must_be_positive():
    with pytest.raises(ValueError, match="min_trips"):
        vectorize("i", 4, min_trips=0)


SHIFTS = np.array([-1, 0, 1])


@jit(error_model="numpy")
def periodic(x, row, period, out):
    for i in range(len(out)):
        for k in range(3):
            out[i] += x[(row + SHIFTS[k]) % len(x), (i + 1) % period] * k


def test_repeated_divisions_are_computed_once():
    makers = [lambda n=n: (floats(4, 9), 3, n, np.zeros(21)) for n in (9, 5, -4)]
    kernel = in_lanes(periodic, *makers, has=("row_mod3 = ", "i_mod = (i + 1) % period"))
    assert "i_mod2" not in kernel.source(*makers[0]())


@numba.njit
def positive(a):
    if a > 0:
        return a
    return -2 * a


def windows(x, width, out):
    for i in range(len(x)):
        recent = x[max(0, i - width) : i + 1]
        inside = -1 < x[i] < positive(recent.mean()) <= 1
        out[i] = inside + np.sum(x[i : i + width] * 2.0) + np.max(np.abs(recent))


def test_array_code_on_clipped_windows_and_a_chain_of_comparisons():
    in_lanes(windows, *(lambda n=n: (floats(n), 3, np.zeros(n)) for n in LENGTHS))


@numba.njit
def shift(v, times):
    for _ in range(times):
        if v[0] > 5:
            return
        v[0], v[1], v[2], v[3] = v[1], v[2], v[3], v[4]
        v[4], v[5], v[6], v[7] = v[5], v[6], v[7], v[8]
        v[8], v[9], v[10], v[11] = v[9], v[10], v[11], v[12]
        v[12], v[13], v[14], v[15] = v[13], v[14], v[15], v[16]
        v[16], v[17], v[18], v[19] = v[17], v[18], v[19], v[20]
        v[20], v[21], v[22], v[23] = v[21], v[22], v[23], v[24]
        v[24], v[25], v[26], v[27] = v[25], v[26], v[27], v[28]
        v[28], v[29], v[30], v[31] = v[29], v[30], v[31], v[0]


def shifts(x, times, out):
    for i in range(len(x)):
        v = np.array([x[i], 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20,
                      21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31])  # fmt: skip
        n = times[i]
        shift(v, n)
        shift(v, n)
        shift(v, n)
        shift(v, n)
        shift(v, n)
        shift(v, n)
        shift(v, n)
        out[i] = v[0]


def test_the_long_call_of_an_outlined_helper_is_not_outlined_again():
    kernel = in_lanes(shifts, lambda: (floats(9), np.arange(9) - 3, np.zeros(9)))
    assert str(kernel.source()).count("def shift_lanes") == 1
