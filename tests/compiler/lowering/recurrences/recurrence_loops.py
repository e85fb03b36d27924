"""Loops that seem serial. Each has a maker of arguments for a size, and says what takes it."""

from dataclasses import dataclass

import numba
import numpy as np
from support import floats, ints


@dataclass(frozen=True)
class Case:
    function: object
    make: object
    lanes: str | None  # the loop that `vectorize` takes
    close: bool  # it regroups floats


SCANS, FILTERS, SEARCHES, TABLES = {}, {}, {}, {}


def case(group, make, lanes="i", close=False):
    def add(function):
        group[function.__name__] = Case(function, make, lanes, close)
        return function

    return add


def filled(n, dtype=np.int64):
    """With a value that shows any stray write."""
    return np.full(n, 77, dtype)


def with_nans(n):
    return np.where(ints(n, seed=3) > 40, np.nan, floats(n))


def texts(n):
    lengths = (min(n, 21), 2 * n % 19) if n < 999 else (700, 1100)
    return tuple(ints(length, low=0, high=4, dtype=np.uint8) for length in lengths)


# Scans


@case(SCANS, lambda n: (ints(n), filled(n)))
def running_total(x, out):
    total = 5
    for i in range(len(x)):
        total += x[i]
        out[i] = total
    return total


@case(SCANS, lambda n: (ints(n) << 20, filled(n + 1, np.int32)))
def offsets_that_wrap(lengths, starts):
    for i in range(len(lengths)):
        starts[i + 1] = np.int32(starts[i] + lengths[i])


@case(SCANS, lambda n: (with_nans(n),))
def fill_forward_in_place(x):
    for i in range(1, len(x)):
        if np.isnan(x[i]):
            x[i] = x[i - 1]


@case(SCANS, lambda n: (with_nans(n), floats(n)))
def drawdown_and_its_age(prices, out):
    peak, worst, at = -np.inf, 0.0, -1
    for i in range(len(prices)):
        if prices[i] > peak:
            peak = prices[i]
            at = i
        out[i] = (peak - prices[i]) * (i - at)
        worst = max(worst, peak - prices[i])
    return worst, at


@case(SCANS, lambda n: (with_nans(n), floats(n)), lanes=None)
def maximum_that_a_nan_wipes(x, out):
    peak = 0.0
    for i in range(len(x)):
        if i % 11 < 3:
            peak = max(x[i], peak)
        out[i] = peak


@case(SCANS, lambda n: (ints(n), filled(n)))
def runs_from_the_right(x, out):
    run = 3
    for i in range(len(x) - 1, -1, -1):
        run = run + 1 if x[i] > -80 else 0
        out[i] = run
    return run


@case(SCANS, lambda n: (floats(n), floats(n, seed=1)), close=True)
def float_total(x, out):
    total = 0.5
    for i in range(len(x)):
        total += x[i]
        out[i] = total
    return total


# Filters


@case(FILTERS, lambda n: (floats(n), filled(n), floats(n, 2)))
def two_outputs(x, places, rows):
    count = 0
    for i in range(len(x)):
        if x[i] < 0.1 and i % 300 < 200 or i % 300 < 40:
            continue
        places[count] = i
        for column in range(2):
            rows[count, column] = x[i] * column
        count += 1
    return count


@case(FILTERS, lambda n: (floats(n), floats(2 * n), floats(n, seed=1)))
def partition(x, pairs, others):
    low = high = 0
    for i in range(len(x)):
        if x[i] < -1.2:
            pairs[low] = x[i]
            pairs[low + 1] = i
            low += 2
        else:
            high += 1
            others[high - 1] = x[i]
    return low, high


@case(FILTERS, lambda n: (ints(n, low=-1, high=4), filled(3 * n)))
def repeated(times, out):
    count = 0
    for i in range(len(times)):
        for _ in range(times[i]):
            out[count] = i
            count += 1
    return count


@case(FILTERS, lambda n: (np.sort(ints(n)),))
def unique_in_place(x):
    count = 1
    for i in range(1, len(x)):
        if x[i] != x[i - 1]:
            x[count] = x[i]
            count += 1
    return count


@case(FILTERS, lambda n: (np.sort(ints(n)), filled(n)))
def unique_by_the_last(x, out):
    count, last = 0, -1000
    for i in range(len(x)):
        if x[i] != last:
            out[count] = x[i]
            count += 1
        last = x[i]
    return count


# Searches


@case(SEARCHES, lambda n: (np.arange(n) * 1.0, n * 0.7 + n % 2 * n))
def first_above(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            return i
    return -1


@case(SEARCHES, lambda n: (np.maximum(n // 2 + 1 - np.arange(n), 0), n % 2))
def zeros_after_the_match(x, wanted):
    """With nothing `wanted`, the plain loop reaches a zero and raises."""
    for i in range(len(x)):
        if 100 // int(x[i]) == 100 and wanted:
            return i
    return -1


@case(
    SEARCHES,
    lambda n: (
        np.where(np.arange(n) > n * 0.8, 10**12, np.arange(n)),
        np.arange(n) == int(n * 0.8),
        floats(n),
    ),
)
def wild_indices_after_the_match(at, flags, out):
    total = 0
    for i in range(len(at)):
        total += at[i]
        out[i] = 2.0 * i
        if flags[at[i]]:
            break
    else:
        total = -total
    return total


@case(SEARCHES, lambda n: (floats(n), floats(n, seed=1)))
def until_a_stored_value_is_large(x, out):
    i = -1
    for i in range(len(x) - 1, -1, -2):
        out[i] = 2 * x[i]
        if out[i] > 4.5:
            break
    return i


@case(SEARCHES, lambda n: (ints(n, low=0, high=3), np.array([0, 1, 2, 2])))
def substring(text, pattern):
    for i in range(len(text) - len(pattern) + 1):
        for j in range(len(pattern)):
            if text[i + j] != pattern[j]:
                break
        else:
            return i
    return -1


@case(SEARCHES, lambda n: (floats(n % 41, 11),), lanes="j")
def in_two_dimensions(a):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            if a[i, j] > 2.2:
                return i, j
    return -1, -1


@numba.njit
def is_wanted(value):
    if value < 0:
        raise ValueError("negative")
    return value == 0


@case(SEARCHES, lambda n: (n // 2 - np.arange(n) * (1 + n % 2),), lanes=None)
def helper_that_raises(x):
    for i in range(len(x)):
        if is_wanted(x[i]):
            return i
    return -1


# Tables


@case(TABLES, lambda n: (*texts(n), np.int32(1 if n % 2 else 2**27)))
def rows_that_swap(a, b, gap):
    above = np.arange(len(b) + 1).astype(np.int32)
    row = np.zeros_like(above)
    for i in range(len(a)):
        row[0] = i + 1
        for j in range(len(row) - 1):
            row[j + 1] = np.int32(min(above[j] + (a[i] != b[j]), above[j + 1] + gap, row[j] + gap))
        above, row = row, above
    return above, row


@case(TABLES, texts)
def a_new_row_each_time(a, b):
    above = np.zeros(len(b) + 1)
    for i in range(len(a)):
        row = np.zeros(len(b) + 1)
        row[0] = above[0] + 1
        for j in range(1, len(b) + 1):
            row[j] = min(above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i] != b[j - 1]))
        above = row
    return above


@case(TABLES, texts)
def a_copied_row_from_the_end(a, b):
    below, row = np.zeros(len(b) + 1, np.int64), np.zeros(len(b) + 1, np.int64)
    for i in range(len(a) - 1, -1, -1):
        below[:] = row
        for j in range(len(b) - 1, -1, -1):
            row[j] = below[j + 1] + 1 if a[i] == b[j] else max(below[j], row[j + 1])
    return below, row


@case(TABLES, texts)
def one_row(a, b):
    row = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        corner = row[0]
        row[0] = i
        for j in range(1, len(b) + 1):
            above = row[j]
            row[j] = min(above + 1, row[j - 1] + 1, corner + (a[i - 1] != b[j - 1]))
            corner = above
    return row


@case(TABLES, texts)
def edges_inside_the_loop(a, b):
    table = np.ones((len(a) + 1, len(b) + 1), np.int64)
    for i in range(len(a) + 1):
        for j in range(len(b) + 1):
            if i == 0 or j == 0:
                table[i, j] = 0
            elif a[i - 1] == b[j - 1]:
                table[i, j] = table[i - 1, j - 1] + 1
            else:
                table[i, j] = max(table[i - 1, j], table[i, j - 1])
    return table


@case(TABLES, texts)
def best_cell(a, b):
    score = np.zeros((len(a) + 1, len(b) + 1))
    best, row, column = 0.0, 0, 0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            match = 2.0 if a[i - 1] == b[j - 1] else -1.0
            value = max(0.0, score[i - 1, j - 1] + match, score[i - 1, j] - 1, score[i, j - 1] - 1)
            score[i, j] = value
            if value > best:
                best, row, column = value, i, j
    return best, row, column, score


@case(TABLES, lambda n: (floats(*map(len, texts(n))),))
def summed_area(image):
    sums, ends = np.zeros(image.shape), np.zeros(len(image))
    for i in range(1, image.shape[0]):
        run = 0.0
        for j in range(image.shape[1]):
            run += image[i, j]
            sums[i, j] = sums[i - 1, j] + run
        ends[i] = run
    return sums, ends


@case(TABLES, lambda n: (floats(*[n % 9 if n < 999 else 300] * 2) + 1.5,), lanes="j")
def relaxation_with_negative_cycles(d):
    for k in range(len(d)):
        for i in range(len(d)):
            for j in range(len(d)):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]


@case(
    TABLES, lambda n: (floats(k := n % 23 if n < 999 else 900, 2), floats(k, 2, seed=1)), "j", True
)
def each_pair_once(place, force):
    for i in range(len(place)):
        for j in range(i + 1, len(place)):
            x, y = place[j, 0] - place[i, 0], place[j, 1] - place[i, 1]
            pull = 1 / (x * x + y * y + 0.1)
            force[i, 0] += pull * x
            force[i, 1] += pull * y
            force[j, 0] -= pull * x
            force[j, 1] -= pull * y


CASES = SCANS | FILTERS | SEARCHES | TABLES
