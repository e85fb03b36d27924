"""Helpers, arguments that are not arrays, and exceptions."""

from collections import namedtuple

import numba
import numpy as np
import pytest
from mapcases import refused, runs, zeros
from numba.experimental import jitclass
from numba.extending import register_jitable
from numba.typed import Dict, List
from support import assert_identical, floats, ints

from ast_tools import jit, random, tile_map, unroll_by

table = np.arange(10) ** 2
n = np.int64(3)


@register_jitable
def fill_powers(row, base, first=0):
    for i in range(first, len(row)):
        row[i] = base**i


@numba.njit
def row_of(a, i):
    if i % 2:
        return a[i, 1:]
    return a[i, :-1]


@register_jitable
def looked_up(v):
    return table[v % 10] + n


@numba.njit
def twice(v):
    return 2 * v


@numba.njit
def applied(function, pair):
    return function(pair[0]) + pair[1]


@numba.vectorize
def halved(v):
    return v // 2


@unroll_by(2)
def total_of(row):
    total = 0
    for v in row:
        total += v
    return total


@runs(lambda n: (ints(n), zeros(n, 4), zeros(n), twice), native=True)
@tile_map(16)
def test_helpers(x, out, table, given):
    for i in range(len(x)):
        fill_powers(out[i], base=x[i])
        row_of(out, i)[0] += looked_up(x[i])
        table[i] = applied(twice, (x[i], 1)) + given(i) + halved(x[i]) + total_of(out[i])


@numba.njit
def fill_halves(row, source, low, high):
    if high - low == 1:
        row[low] = source[low]
    elif high > low:
        fill_halves(row, source, low, (low + high) // 2)
        fill_halves(row, source, (low + high) // 2, high)


@runs(lambda n: (ints(5), zeros(n, 5)))
@tile_map(4)
def test_a_recursive_helper_writes_only_its_row(source, out):
    for i in range(len(out)):
        fill_halves(out[i], source, 0, 5)


@numba.njit
def draw_at_the_bottom(depth):
    if depth == 0:
        return np.random.random()
    return draw_at_the_bottom(depth - 1)


@refused(lambda n: (np.zeros(n),), "ast_tools.random.uniform")
@tile_map
def test_a_generator_deep_in_a_recursion(out):
    for i in range(len(out)):
        out[i] = draw_at_the_bottom(3)


@refused(lambda n: (np.zeros(n), np.random.default_rng(0)), "ast_tools.random.uniform")
@tile_map
def test_a_generator_object(out, rng):
    for i in range(len(out)):
        out[i] = rng.random()


@runs(lambda n: (42, n))
@tile_map(16)
def test_counter_based_random_numbers(seed, n):
    inside = 0
    for i in range(n):
        inside += random.uniform(seed, i) ** 2 + random.uniform(seed, i, draw=1) ** 2 < 1
    return inside


def pass_on(x, at):
    x[at + 1] = (x[at] * x[at] + x[at + 1]) % 1009


def calling(function, x, at):
    function(x, at)


@refused(lambda n: (ints(n),), "Iteration i=1 reads x[1], which iteration i=0 writes")
@tile_map
def test_a_helper_hides_a_recurrence(x):
    for i in range(len(x) - 1):
        calling(pass_on, x, i)


@refused(lambda n: (ints(n),), "print them after")
@tile_map
def test_printing(x):
    for v in x:
        print(v)


Model = namedtuple("Model", "scale source target")


@jitclass([("scale", numba.int64), ("calls", numba.int64)])
class Settings:
    def __init__(self):
        self.scale, self.calls = 3, 0

    @property
    def ticket(self):
        self.calls += 1
        return self.calls


def lookup():
    found = Dict.empty(numba.int64, numba.int64)
    found[1] = 5
    return found


@runs(
    lambda n: (Model(2, ints(n), zeros(n)), None), lambda n: (Model(2, ints(n), zeros(n)), ints(n))
)
@tile_map(4)
def test_named_tuples_and_optional_arguments(model, weights):
    for i in range(len(model.source)):
        model.target[i] = model.scale * model[1][i] + table[i % 10]
        if weights is not None:
            model.target[i] *= weights[i]


def test_dicts_and_objects_may_be_read():
    @tile_map(4)
    def scaled(x, known, settings, out):
        for i in range(len(x)):
            out[i] = settings.scale * (known[x[i]] if x[i] in known else 1)

    out = zeros(30)
    scaled(np.arange(30) % 2, lookup(), Settings(), out)
    assert_identical(out, np.tile([3, 15], 15))


@refused(lambda n: (n, Settings()), "`settings`")
@tile_map
def test_a_property_may_do_anything(n, settings):
    total = 0
    for i in range(n):
        total += i * settings.ticket
    return total


def double_all(arrays):
    for i in range(len(arrays)):
        for j in range(len(arrays[i])):
            arrays[i][j] = 2 * arrays[i][j] + i


DOUBLE_ALL = tile_map(1)(double_all)
test_a_list_of_arrays = runs(lambda n: (List(ints(3, n)),), native=True)(DOUBLE_ALL)
test_a_list_that_holds_an_array_twice = runs(
    lambda n: (List([x := ints(n), ints(n), x[1:]]),), native=True, warns=1, sizes=(37,)
)(DOUBLE_ALL)


@runs(lambda n: (n,), warns=1, sizes=(9,))
@tile_map({"i": 1})
def test_one_list_many_times_in_a_list(n):
    lists = [[0]] * n
    for i in range(n):
        lists[i].append(i)
    return lists


@register_jitable
def checked_root(v, at):
    if v < 0:
        raise ValueError("negative", at)
    if v > 1:
        raise IndexError("too large")
    return np.sqrt(v)


def faulty(n):
    x = np.full(n, 0.5)
    x[n // 2 :], x[n // 2 : n // 2 + 1] = 2, -1
    return x, np.ones(n, np.int64)


@pytest.mark.quick
@runs(faulty, lambda n: (np.ones(n), np.arange(n) - n + 5), native=True)
@tile_map(16)
def test_the_earliest_exception_arrives(x, divisors):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = checked_root(x[i], i) + 1000 // divisors[i]
    return out


def test_bounds_are_checked_on_request():
    @jit(boundscheck=True)
    @tile_map(4)
    def spread(x, counts, out):
        for i in range(len(x)):
            counts[x[i]] += 1
            out[i] += 1
            if i < 39:
                out[i + 3] += 1

    x = np.arange(41) % 5
    spread(x, zeros(5), zeros(42))
    for counts, out in ((zeros(4), zeros(42)), (zeros(5), zeros(41))):
        with pytest.raises(IndexError):
            spread(x, counts, out)
    with pytest.raises(IndexError):  # in the boundary of the last part
        spread(np.arange(43) % 5, zeros(5), zeros(42))


@runs(lambda n: (floats(n), np.zeros(n, np.float32)))
@tile_map(4)
def test_number_classes_in_variables(x, out):
    kind = out.dtype.type
    for i in range(len(x)):
        out[i] = kind(x[i]) + out.dtype.type(1)


@numba.njit
def keep(x, at):
    x[at] += 1


@numba.njit
def push(x, at):
    x[at + 1] += x[at] ** 2


@refused(lambda n: (ints(n),), "`step`")
@tile_map
def test_a_variable_that_holds_two_functions_in_turn(x):
    step = keep
    step(x, 0)
    step = push
    for i in range(len(x) - 1):
        step(x, i)


@refused(lambda n: (np.zeros(n), 42), "the random generator's state", "ast_tools.random.uniform")
@tile_map
def test_a_seeded_generator(out, seed):
    np.random.seed(seed)
    for i in range(len(out)):
        out[i] = np.random.random()
