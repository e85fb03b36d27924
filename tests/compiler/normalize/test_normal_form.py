"""Constants, conversions, helpers and nested functions mean in a rewrite what they do in njit."""

import math

import numba
import numpy as np
import pytest
from numba import literal_unroll
from support import assert_golden, check, floats, ints

from ast_tools import jit, optimize, parallel_sections, section, tile_map, unroll, vectorize

pytestmark = pytest.mark.optimized

N = 50_003


def positive(dtype=np.float64):
    return lambda: (np.abs(floats(N, dtype=dtype)), np.zeros(N))


def test_a_tile_sees_the_constants_of_its_function():
    @tile_map(1000)
    def roots(x, out, params):
        half = 1 / 2
        n, GAIN = half, 1
        for i in range(len(x)):
            out[i] = x[i] ** n * params[GAIN]

    check(roots, lambda: (*positive()(), (3, 0.5)))


def test_a_section_sees_them_too_but_only_while_they_hold():
    @parallel_sections
    def two(x, out):
        n = 0.5
        m = n
        n = x[0]
        with section():
            first = x[1] ** m
        with section():
            second = x[2] ** n
        return first, second

    check(two, positive(), reference=two._reference())
    assert "n = 0.5" not in two.source().split("def two(")[0]


def test_a_local_constant_gives_the_schedule_of_a_literal():
    def named(x, out):
        r = 2
        for i in range(r, len(x) - r):
            for k in unroll(range(-r, r + 1)):
                out[i] += x[i + k]

    def literal(x, out):
        for i in range(2, len(x) - 2):
            for k in unroll(range(-2, 3)):
                out[i] += x[i + k]

    one, other = (optimize(f)._specialise(positive()(), {}).rewritten for f in (named, literal))
    assert one.schedule == other.schedule != ()


@pytest.mark.parametrize("step", [tile_map(1000), vectorize("i", 8)], ids=["map", "lanes"])
def test_an_initialiser_that_is_never_read_still_gives_its_type(step):
    @step
    def squares(x, out):
        s = 0
        for i in range(len(x)):
            for k in range(3):
                s = x[i] * np.float32(k + 0.1)
            out[i] = s * s

    check(squares, positive(np.float32))


def test_literals_and_seeded_lists_leave_a_map_with_their_types():
    @tile_map(1000)
    def collect(x, out):
        status, found = 1, [0, 1]
        for i in range(len(x)):
            status = 0
            if x[i] > 3:
                found.append(x[i])
        return status, found

    check(collect, positive())


def test_literal_unroll():
    @optimize
    def columns(table, out):
        for column in literal_unroll(table):
            for i in range(len(out)):
                out[i] += column[i]

    @optimize
    def totals(table, out):
        total = 0
        for column in literal_unroll(table):
            total += column[0]
        for i in range(len(out)):
            out[i] = total
        return total

    for kernel in (columns, totals):
        check(kernel, lambda: ((ints(N) + 2**60, floats(N)), np.zeros(N)))
    assert "table_1[i]" in columns.source() and "run_may" in totals.source()


def test_declared_locals_become_casts():
    @numba.njit(locals={"s": numba.float32, "i": numba.int32, "m": numba.uint8, "t": numba.int8})
    def product(a, b, c, t):
        n, m = a.shape
        for i in range(n):
            for j in range(b.shape[1]):
                s = 0.0
                for k in range(m):
                    s += a[i, k] * b[k, j]
                c[i, j] = s + t

    kernel = optimize(product)
    check(
        kernel,
        lambda: (floats(90, 300), floats(300, 70), np.zeros((90, 70)), 200),
        reference=product,
    )
    assert "s = np.float32(" in kernel.source() and "run_may" in kernel.source()


@numba.njit("uint8(int64)")
def narrow_result(i):
    return i


@numba.njit("int64(uint8)")
def narrow_parameter(i):
    return i


@numba.njit(locals={"slot": numba.uint8})
def narrow_local(i):
    slot = i
    return slot


@pytest.mark.parametrize("helper", [narrow_result, narrow_parameter, narrow_local])
def test_an_index_that_a_helper_narrows_is_guarded(helper):
    @jit(backend="python")
    @tile_map(16, run="serial")
    def add(x, out):
        for i in range(len(x)):
            out[helper(i)] = out[helper(i)] * 0.5 + x[i]

    check(add, lambda: (floats(600), np.zeros(256)))
    assert "if len(x) > 256 or" in add.source()


SCALE = 3.0


def ramp(v, floor=0.0):
    if v > floor:
        return v
    return 0


def smooth(a, i):
    """Three points."""
    left = a[max(i - 1, 0)]
    right = a[min(i + 1, len(a) - 1)]
    return (left + a[i] + right) / SCALE


@pytest.mark.quick
def test_helpers_are_put_in_line_where_a_step_rewrites_the_loop():
    @optimize
    def blur(x, out):
        SCALE = 2
        for i in range(len(x)):
            out[i] = SCALE * ramp(x[i]) + smooth(x, i)
        for i in range(1, len(x)):
            out[i] = ramp(out[i - 1]) - out[i]

    check(
        blur,
        lambda: (floats(N), np.zeros(N)),
        lambda: (floats(1), np.zeros(1)),
        reference=blur._reference(),
    )
    assert any(step.startswith("peel") for step in blur._latest().rewritten.schedule)
    assert_golden("helpers_in_line", blur.source())


def bump(counts, k):
    counts[k] += 1
    return counts[k]


def inverse(d):
    quotient = 1 / d
    return quotient + 1


def test_effects_and_exceptions_keep_their_order():
    @jit(backend="python")
    @optimize
    def ordered(counts, d, out):
        for i in range(len(d)):
            out[i, 0] = counts[i] + bump(counts, i) + counts[i]
            out[i, 1] = d[i] != 0 and inverse(d[i]) > 1.2
            out[i, 2] = bump(counts, i) * 10 + bump(counts, i)

    check(
        ordered,
        lambda: (ints(3000), ints(3000, low=-3, high=3), np.zeros((3000, 3))),
        reference=ordered._reference("python"),
    )


def test_a_helper_with_other_options_stays_a_call():
    @numba.njit(error_model="numpy")
    def ratio(a, b):
        return a / b

    @vectorize("i", 4)
    def divide(x, out):
        for i in range(len(x)):
            out[i] = ratio(1.0, x[i])

    check(divide, lambda: (np.arange(9.0), np.zeros(9)))
    assert "ratio" in divide.source()


def test_lanes_call_a_helper_that_they_cannot_run_in_line():
    def phase(v):
        z = complex(v, 1.0)
        return abs(z * z)

    @jit(backend="python")
    @vectorize("i", 4)
    def phases(x, out):
        for i in range(len(x)):
            out[i] = phase(x[i])

    check(phases, lambda: (floats(9), np.zeros(9)), reference=phases.py_func)


def test_nested_functions_are_put_in_line():
    @tile_map(1000)
    def lengths(x, out):
        scale = 2.0

        def weight(v):
            return scale * v

        def length(i, power=2):
            total = 0.0  # so far
            for k in range(3):
                total += weight(x[(i + k) % len(x)]) ** power
            if total < 1:
                return 0
            return math.sqrt(total)

        scale = x[0]
        for i in range(len(x)):
            out[i] = length(i) + length(i, 3)

    check(lengths, positive())
    assert "def weight" not in lengths.source() and "def length(" not in lengths.source()
