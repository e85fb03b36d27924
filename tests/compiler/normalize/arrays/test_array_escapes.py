"""An array is left unmade, or put on the stack, only where nothing else can tell."""

import re

import numba
import numpy as np
import pytest
from array_support import body_of, in_loops, unscheduled
from support import assert_identical, check, floats, plain_njit, sampled

from ast_tools import njit

pytestmark = pytest.mark.optimized

HISTORY = []


def remember(position):
    HISTORY.append(position)


@numba.njit
def report(position):
    with numba.objmode():
        remember(position)


@numba.njit
def reject(point):
    if point[0] > 1:
        raise ValueError("outside the domain", point)


@numba.njit
def passes_on(point):
    reject(point[1:])


@numba.njit
def same(point):
    return point


@numba.njit
def bounded(point):
    if point[0] > 99:
        raise ValueError("too large")
    return point[0]


def test_arrays_that_reach_python_or_an_exception_keep_their_values():
    def walk(x):
        total = 0.0
        for i in range(len(x)):
            seen = np.array([x[i], 2.0])
            report(seen)
            own = np.array([x[i], 3.0])
            total += own[i % 2]
            point = np.array([x[i], 4.0])
            reject(point)
        return total

    kernel, x = njit(walk), np.array([0.25, 0.5, 1.5])
    HISTORY.clear()
    with pytest.raises(ValueError) as raised:
        kernel(x)
    assert_identical(raised.value.args[1], np.array([1.5, 4.0]))
    assert_identical(HISTORY, [np.array([value, 2.0]) for value in x])
    assert re.findall(r"(\w+) = local_", str(kernel.source(x))) == ["own"]


def test_which_arrays_go_on_the_stack():
    def uses(n):
        last = np.zeros(2)
        for i in range(n):
            indirect = np.zeros(2)
            passes_on(indirect)
            returned = np.zeros(2)
            last = same(returned)
            printed = np.zeros(2)
            print(printed)
            raised = np.zeros(2)
            if i > 99:
                raise ValueError(raised)
            result = np.zeros(2)
            if i > 98:
                return result[:1]
            lent = np.zeros(2)
            bounded(lent)
            viewed = np.zeros(2)
            alias = same(viewed)
            alias[0] = 1.0
        return last

    with unscheduled():
        assert re.findall(r"(\w+) = local_", body_of(in_loops(uses), 3)) == ["lent", "viewed"]


@numba.experimental.jitclass([("x", numba.float64[::1])])
class State:
    def __init__(self):
        self.x = np.zeros(1)

    def step(self):
        for i in range(len(self.x)):
            self.x[i] += 1.0


def length_of_a_list(a):
    seen = [0]
    shares = a / len(seen)
    seen.append(1)
    return shares.sum()


def array_in_an_object(a):
    state = State()
    x = np.cumsum(a)
    state.x = x
    before = x.copy()
    state.step()
    return (x - before).sum()


def array_in_a_list(a):
    held = [np.zeros(1)]
    x = np.cumsum(a)
    held.append(x)
    before = x * 2
    held[1][0] = 9.0
    return before.sum()


@pytest.mark.parametrize("function", [length_of_a_list, array_in_an_object, array_in_a_list])
def test_a_temporary_has_the_values_from_where_it_was_assigned(function):
    kernel = in_loops(function)
    with unscheduled():
        check(kernel, lambda: (floats(9),))
        assert "# line" in body_of(kernel, floats(9))


def test_a_store_through_a_list_cannot_change_a_private_array():
    def private(a, held):
        x = np.cumsum(a)
        doubled = x * 2
        held[0][0] = 9.0
        return doubled.sum()

    with unscheduled():
        assert "doubled_item" in body_of(in_loops(private), floats(9), [floats(2)])


def division_by_zero_part_way(a, out):
    out[:] = (a + 0j) / (a - 3 + 0j)


def division_before_a_store(a, out):
    ratios = (a + 0j) / (a - 3 + 0j)
    out[0] = 7.0
    return ratios.sum()


def earlier_operand_raises_first(a, out):
    out[0] = 1 // int(a[0]) + (a * bounded(a + 100)).sum()


RAISING = [division_before_a_store, earlier_operand_raises_first, division_by_zero_part_way]


@pytest.mark.parametrize("function", sampled(RAISING, 0, RAISING[:2]))
def test_the_exception_and_what_it_leaves_are_numbas(function):
    kernel, found = in_loops(function), []
    for subject in (kernel, plain_njit(function)):
        arguments = np.arange(6.0), np.zeros(6, complex)
        with unscheduled(), pytest.raises(ZeroDivisionError) as raised:
            subject(*arguments)
        found.append((raised.value.args, arguments))
    assert_identical(*found)
    assert "# line" in body_of(kernel, *arguments)
