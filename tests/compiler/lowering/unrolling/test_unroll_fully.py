"""`unroll` and `inline` under Numba."""

import itertools

import numpy as np
import pytest
from support import assert_golden, assert_identical, floats, ints, refusal

from ast_tools import UnsupportedError, inline, jit, unroll

MIXED = (2, 0.5, np.float32(3), True)
TAPS = np.array([0.1, -0.2, 0.3], np.float32)
VERBOSE = False


def agrees(function, *calls):
    """The compiled function gives what CPython gives."""
    kernel = jit(function)
    for arguments in calls:
        assert kernel(*arguments) == function(*arguments)
    assert "unroll" not in kernel.source().partition("@native")[2]
    return kernel


def test_nested_bounds_and_inline_read_an_outer_index():
    def triangle(x):
        total = 0
        for i in unroll(range(3)):
            for j in unroll(range(-1, i)):
                if inline(j):
                    total += x * j**2
                elif inline(VERBOSE):
                    print(x)
                else:
                    total -= i
        return total, i

    before = jit(triangle).source()
    assert_golden("unroll_fully", before[before.index("@native") :])
    agrees(triangle, (5,))


def test_tuples_of_mixed_types():
    def mixed(x, items):
        total = 0.0
        for value in unroll(MIXED):
            total += value * x
        for value in unroll((x, 1.5, x > 0)):
            total += value
        for item in unroll(items):
            total += item.sum()
        for at, item in unroll(enumerate(items[::-1], 1)):
            total += at * item.ndim
        for at in unroll(range(1, len(items))):
            total += items[at].size
        pair = (x, "text")
        for scale, member in unroll(zip((1, 2.5), pair)):  # noqa: B905
            total += scale * (member == x)
        return total

    assert "for item in items" in jit(mixed).source()
    agrees(mixed, (3, (ints(3), np.ones((2, 2)))))


def test_a_member_is_updated_in_place():
    @jit
    def bump(arrays):
        for array in unroll(arrays):
            array += 1

    arrays = np.zeros(2, int), np.zeros((1, 1))
    bump(arrays)
    assert [array.sum() for array in arrays] == [2, 1]


def test_tuple_targets_and_jumps():
    def search(n):
        total = 0
        for count, weight in unroll(((1, 0.5), (3, 2), (2, 4.0))):
            if count == n:
                continue
            for k in unroll(range(count)):
                if k + 4 == n:
                    break
                total += weight * (k + 1)
            else:
                total += 100
            if count == -n:
                break
        else:
            total = -total
        return total

    agrees(search, *((n,) for n in range(-3, 7)))


def test_values_keep_the_types_of_the_plain_loop():
    @jit
    def filtered(x):
        last, total = 0.0, np.float32(0)
        for at, tap in unroll(enumerate(TAPS)):
            total += tap * x[at]
            last = last * tap + x[at]
        for number in unroll([1, 2.5]):
            last += number / 3
        return total, last

    x = floats(3, dtype=np.float32)
    assert_identical(filtered(x), filtered._reference()(x))


def test_arithmetic_on_an_index_stays_that_of_compiled_code():
    def powers(out):
        for at, i in unroll(enumerate((-1, 3, 70))):
            out[at, 0] = 2**i
            out[at, 1] = 1.1**i
            out[at, 2] = i**0.5
            out[at, 3] = (i + 2) * 4611686018427387904

    got, want = np.zeros((2, 3, 4))
    jit(powers)(got)
    jit(powers)._reference()(want)
    assert_identical(got, want)
    assert got[0, 0] == 0 and "out[1, 0] = 2**3" in jit(powers).source(got)


def test_refusals():
    def unknown(n):
        for i in unroll(range(n)):
            n += i

    def endless(n):
        for i in unroll(itertools.count()):
            n += i

    def vast(n):
        for i in unroll(range(500)):
            for j in unroll(range(500)):
                for k in unroll(range(500)):
                    n += i * j * k

    def stray(n):
        return n if inline(VERBOSE) else 0

    assert "`n` has no value yet" in refusal(jit(unknown), 1)
    assert "endless" in refusal(jit(endless), 1)
    assert "the limit is" in refusal(jit(vast), 1)
    with pytest.raises(UnsupportedError, match=r"if inline\(condition\):"):
        jit(stray)(1)
