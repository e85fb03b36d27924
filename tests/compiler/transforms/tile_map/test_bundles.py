"""Arrays inside tuples, lists and objects, and arrays that may be None."""

from collections import namedtuple

import numba
import numpy as np
import pytest
from idiomcases import agrees, mapped, typed_list
from numba import literal_unroll
from numba.experimental import jitclass
from support import assert_golden, check, floats, ints, refusal

from ast_tools import Overwrite, tile_map, vectorize

State = namedtuple("State", "place counts")


def test_a_tuple_at_any_index():
    def filled(outputs, x):
        for i in range(len(x)):
            for k in range(len(outputs)):
                outputs[k][i] = 2 * outputs[k][i] + x[i]
            for out in outputs:
                out[i] += 1

    assert mapped(agrees(filled, lambda: (tuple(ints(3, 9)), ints(9)))) == ["i"]
    agrees(filled, lambda: ((a := ints(9), a, a), ints(9)))
    agrees(filled, lambda: (((a := ints(10))[1:], a[:-1], ints(9)), ints(9)), warns=1)


def test_a_tuple_of_several_types():
    def cleared(outputs, n):
        for i in range(n):
            for out in literal_unroll(outputs):
                out[i] = i

    assert mapped(agrees(cleared, lambda: ((ints(9), floats(9)), 9))) == ["i"]


def binned(state, x):
    for i in range(len(x)):
        state.place[i] += x[i]
        state.counts[x[i] % 4] += 1


@pytest.mark.quick
def test_a_member_is_reduced_like_any_array():
    kernel = agrees(binned, lambda: (State(ints(23), ints(4)), ints(23)))
    assert_golden("maps/members", str(kernel.source()))


def count(state, at):
    state.counts[at % 4] += 1


def test_no_member_is_copied_while_its_bundle_is_used_whole():
    def both_ways(state, x):
        for i in range(len(x)):
            state.counts[x[i] % 4] += 1
            count(state, i)

    assert "state.counts" in refusal(tile_map(both_ways), State(ints(9), ints(4)), ints(9))


def test_a_member_runs_in_lanes():
    def moved(pair, step):
        for i in range(len(pair[0])):
            pair[0][i] += step * pair[1][i]

    agrees(moved, lambda: (tuple(ints(2, 21)), 3), step=vectorize("i", 4))


def test_a_member_is_named_as_the_loop_spells_it():
    def latest(targets, index):
        for i in range(len(index)):
            targets[0][abs(index[i])] = i

    step = tile_map(2, combine={"targets[0]": Overwrite()})
    agrees(latest, lambda: ((ints(9), 1.5), ints(23, low=-8, high=9)), step=step)


def test_a_bundle_that_is_assigned_between_nests():
    def swapped(first, second):
        pair = (first, second)
        for i in range(len(first)):
            pair[0][i] += pair[1][i]
        pair = (second, first)
        for i in range(len(first)):
            pair[0][i] += pair[1][i]

    agrees(swapped, lambda: tuple(ints(2, 9)))


def test_a_list_of_arrays_along_their_elements():
    def mixed(fields):
        for i in range(len(fields[0])):
            for k in range(1, len(fields)):
                fields[k][i] += fields[k - 1][i]

    assert mapped(agrees(mixed, lambda: (typed_list(ints(3, 9)),))) == ["i"]
    agrees(mixed, lambda: (typed_list([(a := ints(10))[:-1], a[1:]]),), warns=1)

    def shifted(fields):
        for i in range(1, 9):
            for k in range(len(fields)):
                fields[k][i] += fields[0][i - 1]

    assert "fields[" in refusal(tile_map({"i": 2})(shifted), typed_list(ints(3, 9)))

    def replaced(fields, out):
        for i in range(1, len(fields)):
            out[i] = len(fields[i - 1])
            fields[i] = np.zeros(i, np.int64)

    assert "fields[" in refusal(tile_map(replaced), typed_list(ints(3, 9)), ints(3))


def test_two_lists_of_arrays():
    def shifted(sources, targets):
        for i in range(len(sources)):
            targets[i][0] = sources[i][0] + 1

    def make(first, second):
        table = ints(20, 2)
        return typed_list(table[first]), typed_list(table[second])

    agrees(shifted, lambda: make(slice(0, 20, 2), slice(1, 20, 2)))
    agrees(shifted, lambda: make(slice(0, 10), slice(9, 19)), warns=1)


@pytest.mark.parametrize(
    ("filling", "guarded"),
    [
        ("made = [np.zeros(len(row), np.int64) for row in rows]", False),
        ("made = []\n            for row in rows: made.append(row.copy())", False),
        ("made = [np.zeros(2, np.int64)] * len(rows)", True),
        ("made = [row.copy() for row in rows]; made[1] = made[-1]", True),
        ("made = [row.copy() for row in rows]; same = made; same[1] = same[-1]", True),
        ("one = rows[0].copy(); made = [np.asarray(one) for row in rows]", True),
    ],
)
def test_a_list_of_new_arrays_needs_no_guard(filling, guarded, load_module):
    function = load_module(f"""
        import numpy as np
        def f(rows):
            {filling}
            for i in range(len(rows)):
                made[i][0] = 2 * made[i][0] + rows[i, 0]
            return made
    """).f
    kernel = agrees(function, lambda: (ints(9, 2),), step=tile_map({"i": 2}), warns=int(guarded))
    assert ("overlap" in kernel.source()) == guarded


def test_a_list_of_lists():
    @tile_map({"i": 2})
    def extended(n, repeats):
        lists = [[k] for k in range(n)]
        if repeats:
            lists[1] = lists[-1]
        for i in range(n):
            lists[i].append(i)
        return lists

    check(extended, lambda: (9, False), reference=extended.py_func)
    check(extended, lambda: (9, True), warns=1, reference=extended.py_func)


def test_arrays_that_may_be_none():
    def squared(x, weights, keep):
        squares = np.zeros(len(x)) if keep else None
        scale = weights if keep else None
        for i in range(len(x)):
            x[i] += 1
            if squares is not None and scale is not None:
                squares[i - 1] = x[i] ** 2 * scale[i]
        return squares

    kernel = tile_map(2)(squared)
    check(kernel, *(lambda keep=keep: (floats(23), floats(23), keep) for keep in (True, False)))

    def summed(x, keep):
        sums = np.zeros(len(x)) if keep else None
        for i in range(1, len(x)):
            if sums is not None:
                sums[i] = sums[i - 1] / 2 + x[i]

    assert "reads sums[1]" in refusal(tile_map(summed), floats(5), True)


@jitclass([("values", numba.int64[::1]), ("spare", numba.int64[::1]), ("width", numba.int64)])
class Grid:
    def __init__(self, values, spare, width):
        self.values, self.spare, self.width = values, spare, width

    @property
    def height(self):
        return len(self.values) // self.width

    def put(self, row, column, value):
        self.values[row * self.width + column] += value

    def widen(self):
        self.width += 1

    def swap(self):
        self.values, self.spare = self.spare, self.values


@jitclass([("x", numba.int64)])
class Point:
    def __init__(self, x):
        self.x = x

    def doubled(self):
        return 2 * self.x


def test_methods_properties_and_new_objects():
    def painted(values, spare, x):
        grid = Grid(values, spare, 3)
        for row in range(len(x)):
            for column in range(grid.width):
                grid.put(row, column, Point(x[row]).doubled() + grid.height)
        for _ in range(2):
            for i in range(1, len(x)):
                grid.spare[i] = grid.values[i - 1] + x[i]
            grid.swap()

    kernel = agrees(painted, lambda: (ints(27), ints(27, seed=1), ints(9)))
    assert mapped(kernel) == ["row", "i"]
    agrees(painted, lambda: (a := ints(27), ints(27, seed=1), a[1:10]), warns=1)


def test_a_method_that_changes_its_object_is_refused():
    def widened(values):
        grid = Grid(values, values, 1)
        for row in range(3):
            grid.put(row, 0, 1)
            grid.widen()

    def swapped(values, spare):
        grid = Grid(values, spare, 1)
        for row in range(3):
            grid.values[row] = 1
            grid.swap()

    assert "grid" in refusal(tile_map(widened), ints(27))
    assert "tile_map cannot run loop `row`" in refusal(tile_map(swapped), ints(27), ints(27))
