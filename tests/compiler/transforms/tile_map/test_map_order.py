"""Concatenate and Overwrite: lists, counters, last values, scatters and scratch arrays."""

import numba
import numpy as np
import pytest
from mapcases import refused, runs, zeros
from numba.typed import Dict, List
from support import floats, ints

from ast_tools import Blocks, Concatenate, Overwrite, tile_map, unroll_by


def typed_list(*items):
    return List(items)


@runs(lambda n: (ints(n), typed_list(7)), native=True)
@tile_map(16)
def test_appends_keep_their_order(x, given):
    found = [-1]
    empty = []
    pairs = []
    fresh = List()
    for i in range(len(x)):
        if x[i] % 3 == 0:
            found.append(i)
            empty.append(x[i] / 2)
            found += [1, 2]
        if x[i] > 90:
            pairs.append((i, x[i]))
            given.append(i)
            fresh.append(i)
    return found, empty, pairs, fresh


@runs(lambda n: (ints(n, 3),))
@tile_map(4)
def test_appending_arrays_and_looping_over_a_list(rows):
    copies, sums, doubled = [], [0], [0]
    for row in rows:
        copies.append(row * 2)
        sums.extend([row.sum(), 1])
    for v in sums:
        doubled.append(2 * v + len(sums))
    return copies, doubled


@pytest.mark.quick
@runs(lambda n: (ints(n), ints(n + 1, 2)), native=True)
@tile_map(16)
def test_values_after_the_loop(x, rows):
    i, square, rare, widened, maybe, row = -1, -1, -1, 0.5, None, rows[0]
    for i in range(len(x)):
        square = i * i
        if x[i] > 95:
            rare, widened, maybe = i, np.float32(i), i
            row = rows[i]
    else:
        square += 1
    return i, square, rare, widened, maybe, row


@runs(lambda n: (ints(n), zeros(n), zeros(n), zeros(2 * n + 1)), native=True, says="counter")
@tile_map(16)
def test_counters(x, tickets, kept, pairs):
    issued, k, at = 100, 0, 0
    for i in range(len(x)):
        at += 1
        pairs[at] = x[i]
        pairs[at + 1] = -x[i]
        at += 1
        v = x[i]
        if v <= 0:
            continue
        tickets[i] = issued
        issued -= 3
        kept[k] = v
        k += 1
    return issued, k, at


@runs(lambda n: (floats(n), np.zeros(n * n // 2)), sizes=(0, 1, 2, 37))
@tile_map(Blocks(5))
def test_condensed_distances(x, out):
    k = 0
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            out[k] = abs(x[i] - x[j])
            k = k + 1
    return k


def compact(x, out, k):
    for i in range(len(x)):
        if x[i] > 0:
            out[k] = -x[i]
            k += 1
    return k


@runs(lambda n: (ints(n), zeros(n), 0))
@unroll_by(3)
@tile_map(Blocks(3), run="must")
def test_a_counter_under_other_steps(x, out, k):
    for v in x:
        if v % 2:
            continue
        k += 1
        out[k - 1] = v
    return k


test_compaction_in_place = runs(
    lambda n: (x := ints(n), x, 0), lambda n: (ints(n), zeros(n), -3), warns=1, sizes=(37,)
)(tile_map(4)(compact))


@refused(lambda n: (ints(n), zeros(n + 1)), "out[")
@tile_map
def test_a_counter_whose_elements_are_read_back(x, out):
    k = 1
    for i in range(len(x)):
        out[k] = out[k - 1] + x[i]
        k += 1


@refused(lambda n: (ints(n), zeros(n)), "`k`")
@tile_map
def test_a_counter_that_steers_itself(x, out):
    k = 0
    for i in range(len(x)):
        if k < 3:
            k += 1
        out[i] = k


@refused(lambda n: (ints(n), zeros(n)), "`k`")
@tile_map
def test_a_counter_that_follows_what_the_loop_writes(x, out):
    k = 0
    for i in range(len(x)):
        x[i] -= 50
        if x[i] > 0:
            k += 1
        out[i] = k


@runs(
    lambda n: (ints(n, low=-9, high=9), ints(n, 3), ints(12), ints(12, 3), ints(12, 3)), native=True
)
@tile_map(16, combine=dict.fromkeys(("out", "rows", "heads"), Overwrite()))
def test_scatters_with_repeats(index, values, out, rows, heads):
    for i in range(len(index)):
        out[index[i]] = values[i, 0]
        rows[index[i]] = values[i]
        heads[index[i], :2] = i


@runs(lambda n: (np.random.default_rng(n).permutation(n), ints(n), ints(n)), says="Concatenate")
@tile_map(4, independent=("out",), combine={"inverse": Concatenate()})
def test_promised_scatters(order, out, inverse):
    for i in range(len(order)):
        out[order[i]] = out[order[i]] * 3 + i
        inverse[order[i]] = i


@runs(lambda n: (ints(n), zeros(1), np.ones(n, bool)))
@tile_map(4)
def test_repeated_stores_at_known_places(x, flag, prime):
    for i in range(2, len(x)):
        if x[i] > 50:
            flag[0] = i
        for j in range(2 * i, len(x), i):
            prime[j] = False


@runs(lambda n: (ints(n, 6), zeros(6), zeros(9), zeros(4), zeros(n)), native=True, says="fills it")
@tile_map(16)
def test_scratch_arrays(rows, scratch, longer, counts, out):
    window = np.empty(6, np.int64)
    for i in range(len(rows)):
        for j in range(len(scratch)):
            scratch[j] = rows[i, j] * rows[i, j]
        longer[:3] = rows[i, :3]
        counts.fill(0)
        for j in range(6):
            counts[rows[i, j] % 4] += 1
            window[j] = rows[i, 5 - j]
        window[0] += 1
        out[i] = scratch[0] - scratch[5] + longer[2] + counts.max() + window.sum()


@runs(lambda n: (ints(n, 6), ints(n, low=0, high=7), ints(6), zeros(n)))
@tile_map(4)
def test_scratch_filled_to_a_length_that_data_gives(rows, lengths, scratch, out):
    for i in range(len(rows)):
        count = lengths[i]
        for j in range(count):
            scratch[j] = 2 * rows[i, j]
        for j in range(count):
            out[i] += scratch[count - 1 - j] * j


@refused(lambda n: (ints(n, 6), ints(n, low=0, high=6), ints(6), zeros(n)), "scratch[")
@tile_map({"i": 4})
def test_scratch_read_past_its_length(rows, lengths, scratch, out):
    for i in range(len(rows)):
        for j in range(lengths[i]):
            scratch[j] = rows[i, j]
        for j in range(lengths[i - 1]):
            out[i] += scratch[j]


@refused(lambda n: (ints(n), zeros(2), zeros(n)), "scratch[1]")
@tile_map(combine={"scratch": Overwrite()})
def test_scratch_that_is_read_first(x, scratch, out):
    for i in range(len(x)):
        scratch[0] = x[i]
        out[i] = scratch[0] + scratch[1]
        scratch[1] = x[i]


@refused(lambda n: (ints(n, low=0, high=9), zeros(9)), 'independent=("out",)', "Overwrite()")
@tile_map
def test_a_scatter_that_no_check_covers_needs_a_word(index, out):
    for i in range(len(index)):
        out[index[i] ^ 1] = i


@refused(lambda n: (ints(n),), "Iteration i=2 reads x[1], which iteration i=1 writes")
@tile_map(independent=("x",))
def test_a_promise_that_is_plainly_false(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


@refused(lambda n: (ints(n), Dict.empty(*[numba.int64] * 2)), "table")
@tile_map(independent=("table",))
def test_no_promise_makes_a_dict_safe(x, table):
    for i in range(len(x)):
        table[i] = x[i]


@refused(lambda n: (ints(n), typed_list(1)), "found")
@tile_map(independent=("found",))
def test_no_promise_makes_inserting_safe(x, found):
    for i in range(len(x)):
        found.insert(0, x[i])


@refused(lambda n: (ints(n),), "found")
@tile_map
def test_a_list_that_is_read(x):
    found = [0]
    for v in x:
        if v not in found:
            found.append(v)
    return found


@runs(lambda n: (ints(n), zeros(n)))
@tile_map
def test_break(x, out):
    for i in range(len(x)):
        if x[i] == 0:
            break
        out[i] = x[i]


@runs(lambda n: (ints(n, 7), zeros(n), zeros(7), zeros(7)), says=("`window`: Over", "`work`: Over"))
@tile_map(4)
def test_scratch_filled_by_a_counter_or_a_ufunc(a, out, work, bits):
    window = np.zeros(9, np.int64)
    for i in range(len(a)):
        k = 0
        for p in range(3):
            for q in range(3):
                window[k] = a[i, p + q]
                k += 1
        np.multiply(a[i], 2, work)
        np.bitwise_or(bits, work, bits)
        window.sort()
        out[i] = window[4] + work.sum()


@refused(lambda n: (ints(n, 7), zeros(n), zeros(7)), "work[")
@tile_map({"i": 4})  # Left to choose, it takes the ufunc's own loop.
def test_a_ufunc_that_reads_its_output(a, out, work):
    for i in range(len(a)):
        np.add(work, a[i], work)
        out[i] = work[0]
