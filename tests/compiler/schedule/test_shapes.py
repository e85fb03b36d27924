"""Schedules that depend on lengths, branches and memory."""

import math

import numpy as np
import pytest
from support import check, chose, floats, ints, refusal, schedule_of

from ast_tools import cutoff, jit, optimize, specialize, vectorize
from benchmarks import workloads


def products(a, b, c):
    for n in range(a.shape[0]):
        for i in range(a.shape[1]):
            for j in range(b.shape[2]):
                for k in range(a.shape[2]):
                    c[n, i, j] += a[n, i, k] * b[n, k, j]


def row_sums(a, first, out):
    for i in range(len(a)):
        for k in range(first, a.shape[1]):
            out[i] += a[i, k]
    return k


def spread(x, taps, out):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            for p in range(taps.shape[0]):
                for q in range(taps.shape[1]):
                    out[i + p, j + q] += x[i, j] * taps[p, q]


def test_a_batch_of_tiny_matrices_has_a_form_of_its_own():
    def batch(n, i, j, k):
        return lambda: (floats(n, i, k), floats(n, k, j, seed=1), floats(n, i, j, seed=2))

    kernel = optimize(products)
    assert chose("specialize", kernel, *batch(1, 1, 1, 1)())
    shapes = (3000, 2, 2, 2), (900, 4, 4, 4), (900, 4, 5, 4), (3, 19, 21, 23), (4000, 3, 0, 3)
    check(kernel, *(batch(*shape) for shape in shapes))


def test_a_second_form_is_taken_only_within_its_bounds():
    cases = (1, 0), (3, 0), (4, 0), (5, 2), (6, 2), (2, -1)
    makers = (lambda n=n, at=at: (floats(5, n), at, floats(5)) for n, at in cases)
    check(specialize("i", {"k": 3})(row_sums), *makers)


def test_a_cutoff_keeps_the_plain_loop_for_short_rows():
    def total(a):
        result = 0.0
        for i in range(len(a)):
            for k in range(a.shape[1]):
                result += a[i, k]
        return result

    kernel = vectorize("k", 4, reassociate=True)(cutoff("i", 1, short=[{"k": 6}])(total))
    short, long = floats(500, 6), floats(500, 7)
    assert kernel(short) == total(short)
    assert kernel(long) != total(long) and kernel(long) == pytest.approx(total(long))


def test_lengths_must_be_those_of_loops_in_the_nest():
    arguments = floats(2, 2), 0, floats(2)
    assert "`z`" in refusal(specialize("i", {"z": 3})(row_sums), *arguments)
    with pytest.raises(TypeError, match="list of cases"):
        cutoff("i", 1, short={"k": 3})
    with pytest.raises(ValueError):
        specialize("i", {"k": 0})


def test_a_scatter_over_windows_becomes_a_gather_with_the_same_bits():
    def images(m, n, p, q):
        return lambda: (floats(m, n), floats(p, q, seed=1), floats(m + p, n + q, seed=2))

    kernel = optimize(spread)
    assert chose("vectorize", kernel, *images(1, 1, 1, 1)())
    check(kernel, images(37, 61, 3, 5), images(2, 900, 4, 2), images(40, 3, 7, 9))


def test_no_scalar_becomes_a_table_of_all_pairs():
    def smooth(x, y, v, out):
        for j in range(len(y)):
            for i in range(len(x)):
                w = math.sqrt(abs(x[i] - y[j]))
                for d in range(v.shape[1]):
                    out[i, d] += w * v[j, d]

    arguments = floats(4), floats(4), floats(4, 2), floats(4, 2)
    rewritten = optimize(smooth).source(*arguments)
    assert not [line for line in rewritten.splitlines() if "len(y)" in line and "empty" in line]


def test_work_that_a_branch_skips_gets_no_lanes():
    def near(x, y, out):
        for i in range(len(x)):
            for j in range(len(y)):
                if abs(x[i] - y[j]) < 1e-4:
                    out[i] += x[i] ** 2.5 + y[j] ** 1.7

    assert not chose("vectorize", optimize(near), floats(3), floats(3), floats(3))


def test_the_work_of_a_dot_product_is_the_length_of_its_rows():
    def scores(a, x, out):
        for t in range(len(a)):
            out[t] = np.dot(a[t], x[t])

    rewritten = optimize(scores).source(floats(3, 3), floats(3, 3), floats(3))
    assert "a.shape[1]" in rewritten.partition("run_may(")[2].partition("@native")[0]


def test_a_loop_that_the_compiler_does_well_gets_only_threads():
    def scaled(x, out):
        for i in range(len(x)):
            out[i] = 2 * x[i] + 1

    steps = schedule_of(optimize(scaled), floats(3), floats(3))
    assert {step.partition("(")[0] for step in steps} <= {"cutoff", "tile_map"}
    assert chose("stage", optimize(workloads.matmul), *[floats(3, 3) for _ in range(3)])


def test_a_cutoff_keeps_the_plain_loop_for_long_rows():
    def total(a):
        result = 0.0
        for i in range(len(a)):
            for k in range(a.shape[1]):
                result += a[i, k]
        return result

    kernel = vectorize("k", 4, reassociate=True)(cutoff("i", 1, long={"k": 6})(total))
    kernel, short, long = jit(backend="python")(kernel), floats(500, 6), floats(500, 7)
    assert kernel(long) == total(long)
    assert kernel(short) != total(short) and kernel(short) == pytest.approx(total(short))
    assert "long=" in schedule_of(optimize(spread), *[floats(1, 1) for _ in range(3)])[-1]


def test_a_loop_that_only_repeats_its_body_stays_in_order():
    def offsets(lengths, starts, repeats):
        for _ in range(repeats):
            total = 0
            for i in range(len(lengths)):
                starts[i] = total
                total += lengths[i]

    steps = schedule_of(optimize(offsets), ints(3), ints(3), 2)
    assert not [step for step in steps if '"_"' in step and not step.startswith("cutoff")]


def test_a_loop_that_reads_ahead_of_its_writes_is_not_jammed_as_a_recurrence():
    def roll_back(values, weights):
        for i in range(len(values)):
            for level in range(values.shape[1] - 1, 0, -1):
                for j in range(level):
                    values[i, j] = weights[i] * values[i, j + 1] + 0.5 * values[i, j]

    kernel = optimize(roll_back)
    check(kernel, lambda: (floats(40, 50), floats(40)))
    assert not chose("unroll_by", kernel, floats(40, 50), floats(40))


def test_short_nests_inside_a_time_loop_keep_their_plain_form():
    def adapt(samples, weights, matrices, out):
        for channel in range(len(weights)):
            row, matrix = weights[channel], matrices[channel]
            for t in range(len(samples)):
                count, sample = len(row), samples[t]
                for k in range(count):
                    row[k] += sample * matrix[k, k]
                for i in range(count):
                    for j in range(i + 1):
                        matrix[i, j] = (matrix[i, j] - row[i] * row[j]) / 1.01
                        matrix[j, i] = matrix[i, j]
                out[t] = out[t] * 0.5 + row[0]

    kernel, arguments = optimize(adapt), (floats(3), floats(4, 5), floats(4, 5, 5), floats(3))
    check(kernel, lambda: [x.copy() for x in arguments])
    schedule = " ".join(schedule_of(kernel, *arguments))
    assert "vectorize" in schedule and "short=" in schedule
