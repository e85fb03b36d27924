"""A rewrite runs no read that the plain loop skips, unless the element is known to exist.

CPython checks every index, so there such a read is an `IndexError` where machine code may crash.
"""

import numpy as np
import pytest
from support import check, floats, ints, refusal

from ast_tools import fuse, jit, optimize, reorder, tile, tile_map, unroll_by, vectorize

pytestmark = pytest.mark.optimized

WILD = 10**12


def agrees(step, function, *makers, warns=0):
    check(jit(backend="python")(step(function)), *makers, reference=function, warns=warns)


def wild_after_the_first(n=40):
    return np.r_[0, np.full(n - 1, WILD)]


def any_indirect(a, at):
    found = False
    for i in range(len(at)):
        found = found or a[at[i]] >= 0
    return found


def all_through_a_temporary(a, at):
    every = True
    for i in range(len(at)):
        k = at[i]
        every = every and a[k] < 0
    return every


def any_in_a_row(a, at):
    found = False
    for i in range(len(at)):
        row = a.reshape(1, len(a))[at[i]]
        found = found or row[0] >= 0
    return found


def test_a_read_after_the_comparison_is_refused():
    def search(a, at):
        best = -1
        for i in range(len(at)):
            if -i > best and a[at[i]] >= 0:
                best = -i
        return best

    assert "out of bounds" in refusal(tile_map(4)(search), np.ones(3), wild_after_the_first())


def flags_by_key(a, at):
    flags = np.zeros(2, np.bool_)
    for i in range(len(at)):
        flags[i % 1] = flags[i % 1] or a[at[i]] >= 0
    return flags


def mark(flags, a, k):
    flags[0] = flags[0] or a[k] >= 0


def flags_in_a_helper(a, at):
    flags = np.zeros(2, np.bool_)
    for i in range(len(at)):
        mark(flags, a, at[i])
    return flags


@pytest.mark.parametrize(
    "function",
    [any_indirect, all_through_a_temporary, any_in_a_row, flags_by_key, flags_in_a_helper],
)
def test_an_index_from_data_is_refused(function):
    text = refusal(tile_map(4)(function), np.ones(3), wild_after_the_first())
    assert "out of bounds where the plain loop skips it" in text


def test_lanes_refuse_it_and_optimize_keeps_the_loop():
    assert "skips it" in refusal(vectorize("i", 4)(any_indirect), np.ones(3), ints(9))
    agrees(optimize, any_indirect, lambda: (np.ones(3), wild_after_the_first(100_000)))


def any_of_the_first(y, n):
    found = False
    for i in range(n):
        found = found or y[i] > 0
    return found


@pytest.mark.quick
@pytest.mark.parametrize("step", [tile_map(4), vectorize("i", 4)], ids=["tiles", "lanes"])
def test_an_affine_index_is_guarded(step):
    agrees(step, any_of_the_first, lambda: (-np.ones(30), 30), lambda: (floats(30), 21))
    agrees(step, any_of_the_first, lambda: (np.ones(3), 30), warns=1)


def test_a_byte_needs_a_table_of_256():
    def any_marked(table, text):
        found = False
        for i in range(len(text)):
            found = found or table[text[i]]
        return found

    text = np.arange(200, dtype=np.uint8)
    agrees(tile_map(8), any_marked, lambda: (np.arange(256) == 150, text))
    agrees(tile_map(8), any_marked, lambda: (np.ones(1, bool), text), warns=1)


def test_reads_that_are_made_anyway_need_no_guard():
    def search(x, at):
        found, best, signed = False, 0.0, 0.0
        for i in range(len(at)):
            k = at[i]
            v = x[k]
            found = found or x[k] > 1 or at[i] == 3
            if abs(x[at[i]]) > best:
                best, signed = abs(x[at[i]]), x[at[i]] + v
        return found, best, signed

    args = floats(9), ints(50, low=0, high=9)
    for step in (tile_map(4), vectorize("i", 4)):
        agrees(step, search, lambda: args)
        assert "guard_failed" not in step(search).source(*args)


def grid(a, at):
    found = False
    for i in range(at.shape[0]):
        for j in range(at.shape[1]):
            found = found or a[at[i, j]] >= 0
    return found


def grid_of_flags(a, at):
    flags = np.zeros(1, np.bool_)
    for i in range(at.shape[0]):
        for j in range(at.shape[1]):
            flags[0] = flags[0] or a[at[i, j]] >= 0
    return flags


def two_passes(a, at):
    found = False
    for i in range(len(at)):
        found = found or at[i, 0] == 0
    for j in range(len(at)):
        found = found or a[at[j, 1]] >= 0
    return found


@pytest.mark.parametrize(
    "step, function",
    [
        (reorder("j", "i"), grid),
        (reorder("j", "i"), grid_of_flags),
        (tile({"i": 2, "j": 2}), grid),
        (unroll_by(2, "i", jam=True), grid),
        (fuse("i", "j"), two_passes),
    ],
    ids=["reorder", "reorder elements", "tile", "jam", "fuse"],
)
def test_a_new_order_on_one_thread_is_refused_too(step, function):
    assert "skips it" in refusal(step(function), np.ones(3), ints(4, 4))


def test_a_flag_of_each_iteration_is_no_concern_of_the_outer_loop():
    def rows(a, at, out):
        for i in range(at.shape[0]):
            found = False
            for j in range(at.shape[1]):
                found = found or a[at[i, j]] >= 0
            out[i] = found

    at = np.tile(wild_after_the_first(5), (9, 1))
    agrees(tile_map({"i": 2}), rows, lambda: (np.ones(3), at, np.zeros(9, bool)))


def named(x, at, names):
    best, name, where = -1.0, 0.0, -1
    for i in range(len(x)):
        shift = i % 2
        if x[i] > best:
            best, name = x[i], names[at[i] + shift]
            where = i
    return best, name, where


def test_companions_are_looked_up_after_the_merge():
    def first_is_best(n):
        return np.r_[9.0, floats(n - 1)], wild_after_the_first(n), floats(3)

    def ordinary(n):
        return floats(n), ints(n, low=0, high=9), floats(10)

    calls = [lambda: first_is_best(300_000), lambda: ordinary(300_000), lambda: ordinary(0)]
    check(optimize(named), *calls)
    assert "run_may" in optimize(named).source(*ordinary(9))
    assert "skips it" in refusal(vectorize("i", 4)(named), *ordinary(9))


def test_a_late_lookup_sees_what_the_plain_loop_saw():
    def overwriting(x, names, out):
        best, name = -9.0, 0.0
        for i in range(len(x)):
            if x[i] > best:
                best, name = x[i], names[i]
            out[i] = 7
        return name

    agrees(tile_map(4), overwriting, lambda: (np.r_[5, floats(20)], floats(1), floats(21)))
    agrees(tile_map(4), overwriting, lambda: (floats(20), *[floats(20)] * 2), warns=1)


def test_a_depth_buffer_reads_no_colour_of_a_hidden_point():
    def draw(z, key, at, palette, depth, colour):
        for i in range(len(z)):
            if z[i] < depth[key[i]]:
                depth[key[i]], colour[key[i]] = z[i], palette[at[i]]

    args = floats(9), ints(9), ints(9), floats(3), floats(4), floats(4)
    assert "skips it" in refusal(tile_map(4)(draw), *args)


def require(k, n):
    if k >= n:
        raise ValueError("out of range")


def test_a_prefix_pass_does_not_skip_a_check_in_a_helper():
    def gather(a, at, out):
        k = 0
        for i in range(len(at)):
            require(at[i], len(a))
            if a[at[i]] > 0:
                out[k] = i
                k += 1
        return k

    def leading(a, n, out):
        k = 0
        for i in range(n):
            require(i, len(a))
            if a[i] > 0:
                out[k] = i
                k += 1
        return k

    assert "`k`" in refusal(tile_map(4)(gather), floats(3), ints(9), ints(9))
    agrees(tile_map(4), leading, lambda: (floats(30), 30, ints(30)))
    agrees(tile_map(4), leading, lambda: (floats(30), 40, ints(40)), warns=1)
