"""The scheduler counts the code that it generates, and lowering repeats little of it."""

import numpy as np
import pytest
from support import check, chose, floats, ints, notes_of, schedule_of

from ast_tools import optimize, skew, stage, unroll_by, vectorize
from ast_tools.compiler.schedule import code_size
from benchmarks import workloads


def body_of(kernel, *args):
    return kernel._specialise(args, {}).rewritten.body


def two_biquads(x, sos, y):
    for c in range(x.shape[1]):
        u0 = w0 = u1 = w1 = 0.0
        for t in range(x.shape[0]):
            v = sos[0, 0] * x[t, c] + u0
            u0 = sos[0, 1] * x[t, c] - sos[0, 3] * v + w0
            w0 = sos[0, 2] * x[t, c] - sos[0, 4] * v
            out = sos[1, 0] * v + u1
            u1 = sos[1, 1] * v - sos[1, 3] * out + w1
            w1 = sos[1, 2] * v - sos[1, 4] * out
            y[t, c] = out


def test_a_large_body_is_vectorized_and_not_jammed():
    def make(times, channels):
        return lambda: (floats(times, channels), floats(2, 5) / 4, np.zeros((times, channels)))

    kernel = optimize(two_biquads)
    check(kernel, make(0, 3), make(301, 37), make(7, 1100))
    assert chose("vectorize", kernel, *make(9, 9)())
    assert not chose("unroll_by", kernel, *make(9, 9)())


def test_a_small_body_keeps_its_register_tile():
    arguments = floats(9, 9), floats(9, 9), floats(9, 9)
    assert chose("unroll_by(6", optimize(workloads.matmul), *arguments)


def smooth(x, taps, out):
    r = len(taps) // 2
    for i in range(len(x)):
        total = 0.0
        for k in range(-r, r + 1):
            total += taps[k + r] * x[min(max(i + k, 0), len(x) - 1)]
        out[i] = total


def signal(n, taps):
    return lambda: (floats(n), floats(taps), np.zeros(n))


def test_a_window_of_half_a_length_is_not_split():
    kernel = optimize(smooth)
    check(kernel, signal(0, 3), signal(5, 9), signal(2003, 7), signal(90, 201))
    assert 'peel("i")' in schedule_of(kernel, *signal(9, 3)())


def test_a_nest_stops_growing_at_the_limit_and_keeps_its_threads(monkeypatch):
    monkeypatch.setenv("AST_TOOLS_CACHE", "0")
    monkeypatch.setattr(code_size, "_FREE_GROWTH", 0)
    monkeypatch.setattr(code_size, "_NODES_PER_FUNCTION", 0)

    def shift(x, out):
        for i in range(len(x)):
            out[i] = x[max(i - 1, 0)] + x[min(i + 1, len(x) - 1)]

    def make():
        return floats(30_001), np.zeros(30_001)

    kernel = optimize(shift)
    check(kernel, make)
    assert chose("tile_map", kernel, *make()) and not chose("peel", kernel, *make())
    assert any("too much code" in note.text for note in notes_of(kernel, *make()))


def running_sums(a, state, out):
    for t in range(a.shape[0]):
        for c in range(a.shape[1]):
            state[c] = state[c] * 0.5 + a[t, c]
            out[t, c] = state[c]


def test_jammed_copies_share_one_remainder():
    def make(m, n):
        return lambda: (floats(m, n), floats(n), np.zeros((m, n)))

    kernel = unroll_by(4, "t", jam=True)(vectorize("c", 8)(running_sums))
    check(kernel, make(0, 3), make(3, 8), make(9, 5), make(14, 29))
    assert body_of(kernel, *make(1, 1)()).count("active = ") == 2  # in the jam and in its remainder


def test_unfused_iterations_run_in_a_loop_over_the_copies():
    def relax(a):
        for i in range(1, a.shape[0]):
            half = 0.5
            for j in range(1, a.shape[1] - 1):
                a[i, j] = half * (a[i - 1, j + 1] + a[i, j - 1])

    kernel = unroll_by(4, "i", jam=True)(skew("j", "i")(relax))
    check(kernel, *(lambda s=s: (floats(*s),) for s in ((1, 1), (9, 3), (14, 29))))
    assert body_of(kernel, floats(3, 3)).count("for i_row in") == 2


def test_a_jammed_start_that_is_a_variable_is_masked():
    def staircase(a, c):
        for i in range(8):
            first = i * 2
            for j in range(first, 40):
                for k in range(3):
                    c[i, j] += a[k, j]

    def make():
        return floats(3, 40), floats(8, 40)

    kernel = unroll_by(4, "i", jam=True)(vectorize("j", 8)(staircase))
    check(kernel, make)
    assert "for j_first in range(min(" in body_of(kernel, *make())


def test_a_body_that_is_masked_anyway_has_no_remainder():
    kernel = vectorize("j", 8)(workloads.mandelbrot)
    check(kernel, *(lambda n=n: (ints(3, n), 30) for n in (0, 1, 8, 29)))
    assert body_of(kernel, ints(1, 1), 1).count("while any_lane") == 1


@pytest.mark.parametrize("step", [vectorize("j", 8), unroll_by(4, "j")])
def test_a_whole_number_of_batches_has_no_remainder(step):
    def double_from(x, start):
        for j in range(start, start + 16):
            x[j] *= 2

    kernel = step(double_from)
    check(kernel, *(lambda start=start: (floats(40), start) for start in (0, 3, -20, -5)))
    assert "j_split" not in body_of(kernel, floats(40), 0)


def test_promoted_elements_share_one_test():
    def weigh(x, w, y):
        for c in range(x.shape[1]):
            for t in range(x.shape[0]):
                y[t, c] = w[c, 0] * x[t, c] + w[c, 1]

    def make(times):
        return lambda: (floats(times, 5), floats(5 if times else 0, 2), np.zeros((times, 5)))

    kernel = stage("w", at="c")(weigh)
    check(kernel, make(0), make(4))
    assert body_of(kernel, *make(1)()).count("if x.shape[0] > 0") == 1


def test_a_value_for_two_targets_is_computed_once():
    def both(x, y, z):
        for i in range(len(x)):
            y[i] = z[i] = x[i] * 3

    def make():
        return floats(13), floats(13, dtype=np.float32), floats(13, seed=1)

    kernel = vectorize("i", 4)(both)
    check(kernel, make)
    assert body_of(kernel, *make()).count("load(x, i)") == 1
