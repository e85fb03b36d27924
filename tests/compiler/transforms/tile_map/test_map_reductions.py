"""Reduce on variables: inferred from the loop, or stated.

PYTEST_DONT_REWRITE, since a kernel here holds an `assert`.
"""

import operator
from collections import namedtuple

import numpy as np
import pytest
from mapcases import refused, runs, zeros
from numba.extending import register_jitable
from support import check, floats, ints

from ast_tools import Blocks, DependenceError, Reduce, jit, tile_map


def awkward(n, seed=0, values=(0.0, -0.0, np.nan, 1.0, -1.0, np.inf, -np.inf)):
    return np.random.default_rng([n, seed]).choice(values, n)


def signed_zeros(n):
    return awkward(n, values=(0.0, -0.0))


def rare_nan(n):
    x = floats(n)
    x[n // 2 : n // 2 + 1] = np.nan
    return x


@runs(lambda n: (ints(n, low=0, high=2**62), 500), native=True)
@tile_map(Blocks(7))
def test_integer_operators_start_from_their_values(x, count):
    parity, seen, common, product, left, high, last = 0x5A5A, 1 << 62, -1, 7, 3, -3, 11
    for i in range(len(x)):
        assert x[i] >= 0, "negative"
        if x[i] % 3:
            count += 1
        parity ^= x[i]
        seen |= x[i] & 0xF0F0
        common &= x[i] | 0xFF00
        product *= x[i] | 1
        left = left - x[i] + i
        high = max(high, x[i])
        last = x[i]
    return count, parity, seen, common, product, left, high, last


@pytest.mark.quick
@runs(lambda n: (floats(n), floats(n, dtype=np.float32)), native=True, close=True)
@tile_map
def test_float_sums_have_the_same_bits_on_any_threads(x, y):
    total, narrow, widened = 0.5, np.float32(1), 0
    for i in range(len(x)):
        total += x[i]
        narrow += y[i]
        widened += y[i]
    return total, np.array([narrow]), widened


@runs(lambda n: (floats(n) + 1j * floats(n, seed=1),), close=True)
@tile_map(8)
def test_complex(z):
    total, phase = 0j, 1 + 0j
    for v in z:
        total += v
        phase *= v / abs(v)
    return total, phase


@runs(lambda n: (np.full(n, -0.0),))
@tile_map(8)
def test_a_sum_of_negative_zeros(x):
    total = -0.0
    for v in x:
        total += v
    return total


@runs(
    lambda n: (ints(n, dtype=np.uint8), ints(n, dtype=np.int32), ints(n, dtype=np.uint64)),
    native=True,
)
@tile_map(8)
def test_narrow_and_unsigned_variables_keep_their_types(a, b, c):
    byte, word, wide, least = np.uint8(3), np.int32(5), np.uint64(9), np.uint8(250)
    mixed, promoted = np.int16(1), np.int32(0)
    for i in range(len(a)):
        byte = np.uint8(byte + a[i])
        word = np.int32(word * (b[i] | 1))
        wide += c[i]
        least = min(least, a[i])
        mixed = np.int16(mixed ^ b[i])
        promoted += b[i]
    return (
        np.array([byte]),
        np.array([word]),
        np.array([wide]),
        np.array([least]),
        np.array([mixed]),
        promoted,
    )


@runs(lambda n: (ints(n),), lambda n: (zeros(n) + 1,))
@tile_map(8)
def test_booleans(x):
    every, some, odd, flag, count = True, False, False, False, 0
    for i in range(len(x)):
        every = every and x[i] > 0
        some = x[i] > 90 or some
        odd ^= x[i] > 0
        count += x[i] > 5
        if x[i] == 7:
            flag = True
    return every, some, odd, flag, count


@runs(
    lambda n: (awkward(n), -np.inf),
    lambda n: (signed_zeros(n), -0.0),
    lambda n: (rare_nan(n), 0.0),
    lambda n: (floats(n), np.nan),
    native=True,
)
@tile_map(4)
def test_every_spelling_of_min_and_max_is_exact(x, start):
    a = b = c = d = e = f = g = h = k = m = start
    for v in x:
        a = max(a, v)
        b = max(v, b)
        c = min(v, c)
        d = np.maximum(d, v)
        e = np.minimum(v, e)
        f = v if v >= f else f
        g = g if g > v else v
        h = h if h <= v else v
        if v < k:
            k = v
        if v > 0.5:
            m = min(v, m)
    return a, b, c, d, e, f, g, h, k, m


@pytest.mark.quick
@runs(lambda n: (awkward(n),), lambda n: (ints(n) // 50 * 1.0,), native=True)
@tile_map(4)
def test_arg_selection_breaks_ties_as_the_loop_does(x):
    high, first, low, last, masked, where, top = -np.inf, -1, np.inf, -1, -np.inf, (-1, 0.5), 0
    for i in range(len(x)):
        v = x[i]
        if v > high:
            high, first = v, i
        if low >= v:
            low = v
            last = i
        if i % 3 and v > masked:
            masked, where = v, (i, 2 * v)
        if x[i] > x[top]:
            top = i
    return high, first, low, last, masked, where, top


@runs(lambda n: (awkward(n + 1),), lambda n: (ints(n + 1) // 50 * 1.0,))
@tile_map(4)
def test_selection_by_the_score_of_a_position(x):
    at = 0
    for i in range(1, len(x)):
        if abs(x[at]) >= abs(x[i]):
            at = i
    return at


@runs(lambda n: (ints(n // 3, 7) // 30,), says="Reduce by min")
@tile_map({"i": 3, "j": 2})
def test_selection_over_a_split_nest(a):
    best, row, column = 1000, -1, -1
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            if a[i, j] < best:
                best, row, column = a[i, j], i, j
    return best, row, column


@runs(lambda n: (ints(n, 4), ints(4)), native=True)
@tile_map(16)
def test_rebound_arrays_leave_the_argument_alone(rows, opening):
    total, high = opening, opening
    for i in range(len(rows)):
        total = total + rows[i]
        high = np.maximum(high, rows[i])
    return total, high


Line = namedtuple("Line", "slope offset")


@register_jitable
def compose(first, second):
    return first[0] * second[0], first[1] * second[0] + second[1]


@register_jitable
def compose_lines(first, second):
    return Line(first.slope * second.slope, first.offset * second.slope + second.offset)


@register_jitable
def matmul(a, b):
    c = np.zeros((2, 2), np.int64)
    for i, j, k in np.ndindex(2, 2, 2):
        c[i, j] += a[i, k] * b[k, j]
    return c


@runs(lambda n: (ints(n) * 2 + 1, ints(n, seed=1)), native=True)
@tile_map(
    8,
    combine={
        "line": Reduce(compose, (1, 0)),
        "back": Reduce(compose, (1, 0)),
        "named": Reduce(compose_lines, Line(1, 0)),
        "rest": Reduce(lambda a, b: (a + b) % 1009, 0),
    },
)
def test_stated_operators_need_not_commute(slopes, offsets):
    line, back, named, rest = (3, 5), (7, 1), Line(3, 2), 4
    for i in range(len(slopes)):
        line = compose(line, (slopes[i], offsets[i]))
        back = compose((slopes[i], offsets[i]), back)
        named = compose_lines(named, Line(slopes[i], offsets[i]))
        rest = (rest + offsets[i]) % 1009
    return line, back, named, rest


def unimodular(n):
    steps = np.tile(np.eye(2, dtype=np.int64), (n, 1, 1))
    steps[::2, 0, 1], steps[1::2, 1, 0] = ints(len(steps[::2])), 3
    return steps


IDENTITY = Reduce(matmul, np.eye(2, dtype=np.int64))


@runs(lambda n: (unimodular(n), ints(2, 2), ints(2, 2), ints(3, 2, 2)), native=True)
@tile_map(8, combine={"product": IDENTITY, "held": IDENTITY, "groups": IDENTITY})
def test_stated_operators_on_arrays(steps, product, held, groups):
    for i in range(len(steps)):
        product = matmul(product, steps[i])
        held[:] = matmul(held, steps[i])
        groups[i % 3] = matmul(groups[i % 3], steps[i])
    return product


@register_jitable
def plus(a, b):
    return a + b


@runs(lambda n: (ints(n),))
@tile_map(
    8,
    combine={
        "total": Reduce(operator.add, 0),
        "g": Reduce(np.gcd, 0),
    },
)
def test_stated_library_operators(x):
    total, g = 5, 360
    for i in range(len(x)):
        total = plus(total, x[i])
        g = np.gcd(g, 12 * x[i])
    return total, g


@refused(
    lambda n: (ints(n),),
    "Iteration i=1 may read the value that iteration i=0 leaves",
    kind=DependenceError,
)
@tile_map
def test_a_recurrence_spelt_like_a_sum(x):
    state = 1
    for i in range(len(x)):
        state += (state * state + x[i]) % 1009
    return state


@refused(lambda n: (ints(n), zeros(n)), "may not depend on `total`")
@tile_map
def test_a_sum_that_steers_itself(x, out):
    total = 0
    for i in range(len(x)):
        if total < 50:
            total += x[i]
        out[i] = total


@refused(lambda n: (ints(n),), "modulus", "Reduce(lambda")
@tile_map
def test_a_modular_sum_needs_a_word(x):
    h = 0
    for v in x:
        h = (h + v) % 1009
    return h


@refused(lambda n: (ints(n),), "one operator")
@tile_map
def test_two_operators(x):
    t = 1
    for v in x:
        t += v
        t *= 3
    return t


@refused(lambda n: (ints(n),), "not what the loop does")
@tile_map(combine={"t": Reduce(operator.mul, 1)})
def test_a_stated_operator_that_the_loop_contradicts(x):
    t = 1
    for v in x:
        t += v
    return t


@refused(lambda n: (ints(n),), "neutral value (1, 0, 0)")
@tile_map(combine={"t": Reduce(compose, (1, 0, 0))})
def test_a_neutral_value_of_another_type(x):
    t = (1, 2)
    for v in x:
        t = compose(t, (v, v))
    return t


@refused(lambda n: (ints(n),), "`found`")
@tile_map
def test_a_skipped_operand_that_could_raise(x):
    found = False
    for v in x:
        found = found or 10 // v > 2
    return found


@refused(lambda n: (floats(n),), "search for the best")
@tile_map
def test_counting_records(x):
    best, at, records = -np.inf, 0, 0
    for i in range(len(x)):
        if x[i] > best:
            best, at = x[i], i
        records += at == i
    return records


@runs(lambda n: (np.where(ints(n) > 70, np.nan, floats(n)),))
@tile_map(4)
def test_a_resetting_max_in_a_conditional_expression(x):
    best = 0.0
    for i in range(len(x)):
        best = max(x[i], best) if i % 7 == 0 else best
    return best


@runs(lambda n: (ints(n),))
@tile_map(4)
def test_two_reductions_in_one_assignment(x):
    total, high = 0, 1
    for v in x:
        total, high = total + v, max(high, v)
    return total, high


@refused(lambda n: (n,), "leaves in `a`")
@tile_map
def test_fibonacci(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


@runs(lambda n: (floats(n, 3),), sizes=(1, 37), close=True)
@tile_map(4)
def test_rows_folded_into_arrays_and_a_scalar_array(a):
    total, low, first = np.zeros(3), a[0], np.zeros(())
    for row in a:
        total = total + row * 2
        low = np.minimum(row, low)
        first[()] += row[0]
    return total, low, first


def test_a_float_sum_inside_a_loop_that_carries_a_counter():
    def triangle(p, out):
        total, last = 0.0, 0
        for i in range(len(p)):
            last += i % 3
            out[i] = last
            for j in range(i + 1):
                total += p[j, i]
        return total

    kernel = jit(backend="python")(tile_map({"i": 4})(triangle))
    check(kernel, lambda: (floats(19, 19), ints(19)), reference=triangle, close=True)
