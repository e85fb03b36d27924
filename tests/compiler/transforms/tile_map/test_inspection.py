"""Indices that data gives: a check at the call, with the plain loop behind it."""

import itertools

import numba
import numpy as np
import pytest
from idiomcases import agrees, mapped
from support import assert_golden, check, floats, ints, refusal

from ast_tools import jit, optimize, tile, tile_map
from ast_tools.runtime.claims import claim, claim_range, entry, unclaimed


def order(n, dtype=np.int64):
    return np.random.default_rng(n).permutation(n).astype(dtype)


def offsets(n, dtype=np.int64):
    return np.concatenate(([0], np.cumsum(ints(n, low=0, high=5)))).astype(dtype)


def rows(starts, values):
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            values[at] = 3 * values[at] + row


def rows_by_slices(starts, values):
    for row in range(len(starts) - 1):
        mine = values[starts[row] : starts[row + 1]]
        mine[:] = np.cumsum(mine) + row


def rows_with_a_recurrence(starts, values):
    for row in range(1, len(starts)):
        first, stop = starts[row - 1], starts[row]
        if stop > first:
            values[stop - 1] += values[first]
        for at in range(first + 1, stop):
            values[at] = 2 * values[at] + values[at - 1]


def rows_by_while(starts, values):
    for row in range(len(starts) - 1):
        at = starts[row] + 0
        while at < starts[row + 1]:
            values[at] = 3 * values[at] + row
            at += 1


def rows_by_lengths(starts, values):
    for row in range(len(starts) - 2, -1, -1):
        for k in range(starts[row + 1] - starts[row]):
            values[starts[row] + k] = 2 * values[starts[row] + k] + k + row


@pytest.mark.quick
@pytest.mark.parametrize(
    "function", [rows, rows_by_slices, rows_with_a_recurrence, rows_by_while, rows_by_lengths]
)
def test_offsets_that_rise(function):
    fine = (lambda n=n: (offsets(n, np.int32), ints(5 * n + 1)) for n in (0, 1, 23))
    assert mapped(agrees(function, *fine)) == ["row"]
    agrees(function, lambda: (np.int32([0, 3, 5, 2, 6, 1, 9]), ints(9)), warns=1)
    agrees(function, lambda: (np.int32([-3, -1, 2, 5, 9]), ints(9)), warns=1)


def segments(first, count, out):
    for i in range(len(first)):
        for k in range(count[i]):
            out[first[i] + k] = 2 * out[first[i] + k] + i


def segments_by_a_counter(first, count, out):
    for i in range(len(first)):
        at = first[i]
        for _ in range(count[i]):
            out[at] = 2 * out[at] + i
            at += 1


@pytest.mark.parametrize("segments", [segments, segments_by_a_counter])
def test_ranges_in_any_order(segments):
    agrees(segments, lambda: (order(30) * 70, ints(30, low=-3, high=71), ints(2100)))
    agrees(segments, lambda: (order(30) * 70, np.full(30, 71), ints(2101)), warns=1)


def placed(index, x, out):
    for i in range(len(x)):
        out[index[i]] = x[i]


@pytest.mark.parametrize(
    "step", [tile_map(2), lambda f: tile_map({"i_outer": 1})(tile({"i": 4})(f))]
)
def test_indices_that_are_distinct(step):
    fine = order(23), order(23) - 23, order(23) * 4
    agrees(placed, *(lambda at=at: (at, ints(23), ints(99)) for at in fine), step=step)
    for index in np.r_[order(22), 7], np.r_[order(22), 7 - 99]:
        agrees(placed, lambda at=index: (at, ints(23), ints(99)), step=step, warns=1)


def test_the_indices_may_not_be_written():
    agrees(placed, lambda: (at := order(23), order(23)[::-1].copy(), at), warns=1)

    def copied_first(index, other, out):
        for i in range(len(index)):
            other[i] = 0
            out[index[i]] = i

    agrees(copied_first, lambda: (at := order(23), at, ints(23)), warns=1)

    def changes_its_indices(index, out):
        for i in range(len(index)):
            index[i] = 0
            out[index[i]] = i

    assert "may write out[" in refusal(tile_map(changes_its_indices), order(5), ints(5))


def test_a_check_stays_inside_a_loop_that_may_change_the_indices():
    def sweeps(index, out):
        for step in range(3):
            for i in range(len(index)):
                out[index[i]] = 2 * out[index[i]] + i
            index[step] = index[-1]

    agrees(sweeps, lambda: (order(23), ints(23)), step=tile_map({"i": 2}), warns=1)


def test_a_test_on_the_index_is_part_of_the_check():
    def kept(place, wanted, x, out):
        for i in range(len(x)):
            if place[i] < 0 or not wanted[i]:
                continue
            out[place[i]] = x[i]

    def make(repeat):
        place, wanted = np.r_[-1, -1, 3, 3, order(3), -1], np.ones(8, bool)
        wanted[2] = repeat
        return place, wanted, ints(8), ints(5)

    agrees(kept, lambda: make(False))
    agrees(kept, lambda: make(True), warns=1)


def test_a_lookup_that_the_loop_skips_is_not_made():
    def first_few(index, x, out):
        for i in range(len(x)):
            if x[i] > 0.5:
                out[index[i] + 1] = x[i]

    agrees(first_few, lambda: (order(5) + 1, np.r_[np.ones(5), 0.0], floats(9)))


def test_pairs_of_indices():
    def dense(row, column, x, out):
        for k in range(len(x)):
            out[row[k], column[k]] = x[k]

    agrees(dense, lambda: (*np.divmod(order(20), 5), ints(20), ints(4, 5)))
    agrees(dense, lambda: (*np.divmod(order(20) // 2, 5), ints(20), ints(4, 5)), warns=1)

    def exchanged(left, right, x):
        for k in range(len(left)):
            x[left[k]], x[right[k]] = x[right[k]] + k, x[left[k]]

    agrees(exchanged, lambda: (order(20)[:10], order(20)[10:], ints(20)))
    agrees(exchanged, lambda: (order(20)[:10], order(20)[1:11], ints(20)), warns=1)


def members_by_index(starts, members, out):
    for cell in range(len(starts) - 1):
        for at in range(starts[cell], starts[cell + 1]):
            out[members[at]] = 2 * out[members[at]] + cell


def members_by_slices(starts, members, out):
    for cell in range(len(starts) - 1):
        for member in members[starts[cell] : starts[cell + 1]]:
            out[member] = 2 * out[member] + cell


@pytest.mark.parametrize("function", [members_by_index, members_by_slices])
def test_lookups_inside_lookups(function):
    starts = offsets(15)
    size = starts[-1]
    assert mapped(agrees(function, lambda: (starts, order(size), ints(size)))) == ["cell"]
    agrees(function, lambda: (starts, order(size) // 2, ints(size)), warns=1)


def test_a_read_of_another_iterations_element_is_still_refused():
    def depths(nodes, parent, depth):
        for i in range(len(nodes)):
            depth[nodes[i]] = depth[parent[i]] + 1

    assert "may read depth[" in refusal(tile_map(depths), order(5), order(5), ints(5))


def test_a_histogram_needs_no_check():
    def counted(index, counts):
        for i in range(len(index)):
            counts[index[i]] += 1

    assert "collides" not in agrees(counted, lambda: (order(20) // 3, ints(9))).source()


def test_optimize_checks_only_where_the_loop_repays_it():
    def placed_rows(index, x, out):
        for i in range(len(x)):
            for j in range(x.shape[1]):
                out[index[i], j] = x[i, j]

    kernel = agrees(placed_rows, lambda: (order(99), ints(99, 50), ints(99, 50)), step=optimize)
    assert mapped(kernel) == ["i"]
    assert not mapped(agrees(placed, lambda: (order(9) // 2, ints(9), ints(9)), step=optimize))


def test_claims_against_sets():
    for first, second in itertools.product(
        itertools.combinations((0, 1, 63, 64, 65, 130), 2), repeat=2
    ):
        claimed = unclaimed(129)
        assert claim_range(claimed, 129, *first)
        apart = {*range(*first)}.isdisjoint(range(*second))
        assert claim_range(claimed, 129, *second) == apart
    claimed = unclaimed(12)
    taken = [claim(claimed, (3, 4), at) for at in [(2, 3), (-1, -1), (3, 0), (0, -5), (0, 0)]]
    assert taken == [True, False, False, False, True]
    assert [entry(np.array([[7, 8]]), 0, at) for at in (-3, -1, 0, 2)] == [0, 8, 7, 0]


def all_kinds(starts, index, first, n, values, out, spans):
    for i in range(n):
        for at in range(starts[i], starts[i + 1]):
            values[at] = 3 * values[at] + i
        if index[i] >= 0:
            out[index[i]] = i
        spans[first[i] : first[i] + 3] = i


def test_in_machine_code():
    n, kernel = 20_011, tile_map(all_kinds)

    def make(broken):
        tables = [offsets(n, np.uint32), order(n, np.int32), order(n) * 3]
        if broken is not None:
            tables[broken][5000] = tables[broken][17]
        return *tables, n, ints(5 * n), ints(n), ints(3 * n)

    plain = numba.njit(all_kinds)
    check(kernel, lambda: make(None), reference=plain)
    check(kernel, *(lambda at=at: make(at) for at in range(3)), warns=1, reference=plain)


@pytest.mark.parametrize("function", [rows, members_by_index])
def test_emitted_code(function):
    arguments = [order(3)] * function.__code__.co_argcount
    assert_golden(f"maps/{function.__name__}", str(jit(tile_map(function)).source(*arguments)))
