"""Other ways to write a `prange` loop: `pndindex`, comprehensions, and inlined functions."""

import numba
import numpy as np
import pytest
from numba import pndindex, prange
from support import assert_golden, check, floats, ints, notes_of

from ast_tools import njit, optimize, tile_map
from ast_tools.backend.oracle import NumbaOracle, plain_type
from ast_tools.compiler import ir
from ast_tools.compiler.frontend.reading import Reader
from ast_tools.compiler.frontend.source.capture import capture
from ast_tools.compiler.options import Options


def normalized(function, *arguments):
    options = Options(honours_prange=True)
    types = [plain_type(numba.typeof(argument)) for argument in arguments]
    return Reader(NumbaOracle(options), options, inline=True).read_normalized(
        capture(function), types
    )


def marks(function, *arguments):
    """For each loop, whether it is a `prange`, and its line counted from the `def`."""
    loops = ir.loops(normalized(function, *arguments).body)
    return [(loop.prange, loop.line - function.__code__.co_firstlineno) for loop in loops]


def histogram(values, counts):
    for i, j in pndindex(values.shape):
        counts[values[i, j]] += 1


def masked_copy(a, b):
    for index in numba.pndindex(*a.shape):  # every element
        if a[index] < 0:
            continue
        i, j, _ = index
        b[index] = a[index] + index[-1] + i * j


def passing_the_tuple(a, b):
    index = (-1,)
    for index in pndindex(len(a)):
        b[index] = sum(index) + a[index]
    return index


def counting(n, m):
    count = 0
    for _ in np.ndindex(n, m):
        count += 1
    return count


def over_items_inside(a, taps, b):
    for index in pndindex(a.shape):
        for tap in taps:
            b[index] += tap * a[index]


def test_pndindex_is_a_nest_with_a_prange_outermost():
    assert marks(histogram, ints(2, 2), ints(2)) == [(True, 1), (False, 1)]
    assert marks(masked_copy, ints(2, 2, 2), ints(2, 2, 2)) == [(True, 1), (False, 1), (False, 1)]
    assert marks(over_items_inside, ints(2), ints(2), ints(2)) == [(True, 1), (False, 2)]
    assert marks(counting, 1, 1) == [(False, 2), (False, 2)]


def test_no_count_is_lost_on_threads():
    kernel = njit(parallel=True)(histogram)
    check(kernel, lambda: (ints(700, 700, low=0, high=4), np.zeros(4, int)))
    assert "run_may(" in kernel.source(ints(2, 2), ints(2))


def test_the_index_serves_whole_and_in_parts():
    shapes = (0, 2, 2), (3, 0, 2), (40, 30, 50)
    kernel = optimize(masked_copy)
    check(kernel, *(lambda s=s: (ints(*s), np.zeros(s, int)) for s in shapes))
    assert "run_may(" in kernel.source(ints(2, 2, 2), ints(2, 2, 2))
    check(tile_map(4)(passing_the_tuple), *(lambda n=n: (ints(n), ints(n)) for n in (0, 9)))


def test_an_axis_of_negative_length_has_one_index_as_in_numba():
    check(tile_map(4)(counting), *(lambda s=s: s for s in ((-3, 2), (2, -1), (0, -1), (3, 2))))


@numba.njit
def square(v):
    return v * v


def squares(x):
    i = 2
    return i + np.array([square(x[i]) for i in prange(len(x))])


def ramp(start, stop):
    halves = np.array([k / 2 for k in prange(start, stop)], dtype=np.int32)
    return halves


def ramp_total(start, stop):
    return np.array([k * k for k in prange(start, stop)]).sum()


@pytest.mark.parametrize(
    ("function", "cases"),
    [
        (squares, [(floats(n, dtype=np.float32),) for n in (0, 5)]),
        (ramp, [(-3, 6), (2, 2), (3, 1)]),
        (ramp_total, [(-3, 6), (3, 1)]),
    ],
)
def test_an_array_from_a_comprehension_is_filled_by_a_prange(function, cases):
    assert [is_prange for is_prange, _ in marks(function, *cases[0])] == [True]
    check(njit(parallel=True)(function), *(lambda case=case: case for case in cases))


@numba.njit(inline="always")
def count_into(values, counts, weight=1):
    for i in prange(len(values)):
        counts[values[i]] += weight
    return counts[0] + 1


def by_a_helper(values, counts):
    i = count_into(values, counts)
    return i, values[0]


def by_an_inner_function(values, counts):
    def count(weight):
        for i in prange(len(values)):
            counts[values[i]] += weight

    count(2)
    count(counts[0])


@pytest.mark.parametrize(
    ("function", "loops"),
    [(by_a_helper, [(True, 1)]), (by_an_inner_function, [(True, 5), (True, 6)])],
)
def test_the_prange_of_a_function_in_line_is_the_callers(function, loops):
    assert marks(function, ints(2), ints(2)) == loops
    kernel = njit(parallel=True)(function)
    check(kernel, lambda: (ints(400_000, low=0, high=4), np.zeros(4, int)))
    assert kernel.source(ints(2), ints(2)).count("run_may(") == len(loops)
    notes = notes_of(kernel, ints(2), ints(2))
    assert not any("did not become" in note.text for note in notes)


def test_emitted_code():
    cube = ints(2, 2, 2)
    assert_golden("pndindex", str(tile_map({"index": 8})(masked_copy).source(cube, cube)))
    assert_golden("comprehension", str(tile_map({"k": 4096})(ramp).source(0, 1)))
