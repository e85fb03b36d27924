"""What only the call can tell: which arguments keep the fast path, and which warn once."""

import numba
import numpy as np
import pytest
from mapcases import LARGE, runs, zeros
from support import check, ints

from ast_tools import tile_map

pytestmark = [pytest.mark.quick, pytest.mark.optimized]


def mixed(x, y, out):
    for i in range(len(out)):
        out[i] = 3 * x[i] + y[i]
    for i in range(len(out)):
        out[i] += x[i]


MIXED = tile_map(64)(mixed)
PLAIN = numba.njit(mixed)


def strided(n):
    return ints(2 * n)[::2]


@pytest.mark.parametrize(
    ("make", "warns"),
    [
        (lambda a, n: (a[: 2 * n : 2], a[: 2 * n : 2], strided(n)), 0),
        (lambda a, n: (x := a[: 2 * n : 2], strided(n), x), 0),
        (lambda a, n: (a[: 2 * n : 2], a[1 : 2 * n : 2], a[2 * n :: 2]), 0),
        (lambda a, n: (a[: 2 * n : 2], strided(n), a[1 : 2 * n : 2]), 0),
        (lambda a, n: (a[: 2 * n : 2], strided(n), a[2 : 2 * n + 2 : 2]), 1),
        (lambda a, n: (a[:n][::-1], strided(n), a[: 2 * n : 2]), 1),
        (lambda a, n: (strided(n), strided(n), np.lib.stride_tricks.as_strided(a, (n,), (0,))), 1),
    ],
    ids=["read twice", "in place", "apart", "interleaved", "shifted", "reversed", "one element"],
)
def test_views_of_one_buffer(make, warns):
    check(MIXED, lambda: make(ints(4 * LARGE), LARGE), warns=warns, reference=PLAIN)


def test_a_compiled_caller_is_guarded():
    @numba.njit
    def caller(a):
        MIXED(a[:-2:2], a[:-2:2], a[2::2])

    check(
        caller,
        lambda: (ints(100),),
        warns=1,
        reference=lambda a: PLAIN(a[:-2:2], a[:-2:2], a[2::2]),
    )


def shifted(x, out, shift):
    for i in range(len(x)):
        out[i + shift] = x[i - 1] + x[-1]


test_offsets_that_do_not_collide = runs(
    lambda n: (ints(n), zeros(n + 3), 3), lambda n: (ints(n), zeros(n), -1), sizes=(1, 37)
)(tile_map(4)(shifted))
test_an_offset_that_wraps_onto_another = runs(
    lambda n: (ints(n), zeros(n - 2), -2), warns=1, sizes=(37,)
)(tile_map(4)(shifted))
test_a_stencil_in_place = runs(lambda n: (x := ints(n), x, 0), warns=1, sizes=(37,))(
    tile_map(4)(shifted)
)


def rows(out, n, m, width):
    for i in range(n):
        for j in range(m):
            out[i * width + j] = 2 * out[i * width + j] + i


test_rows_with_padding = runs(lambda n: (ints(5 * n), n, 3, 5))(tile_map(4)(rows))
test_rows_that_overlap = runs(lambda n: (ints(5 * n), n, 5, 3), warns=1, sizes=(37,))(
    tile_map(4)(rows)
)


@runs(lambda n: (x := ints(n, low=0, high=n), x), warns=1, sizes=(37,))
@tile_map(4)
def test_a_histogram_of_itself(x, counts):
    for i in range(len(x)):
        counts[x[i] % len(counts)] += 1


@runs(lambda n: (ints(n), found := [1], found), warns=1, sizes=(37,))
@tile_map(4)
def test_one_list_under_two_names(x, low, high):
    for v in x:
        low.append(v)
        high.append(-v)


@runs(lambda n: (ints(n, 3), ints(5), zeros(n), 4), warns=1, sizes=(37,))
@tile_map(4)
def test_scratch_that_is_filled_in_part(rows, scratch, out, used):
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            scratch[j] = rows[i, j]
        for j in range(used):
            out[i] += scratch[j]
