"""Overlap tests and the guard's warning, compiled and in CPython."""

import inspect
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit, typed
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from ast_tools import GuardWarning
from ast_tools.backend.linker import LINKER
from ast_tools.runtime.guards import guard_failed, overlap, same_view, self_overlap, warning_flag
from ast_tools.runtime.threads import run_must

BUFFER = np.zeros(4096, np.uint8)
reflected_lists = pytest.mark.filterwarnings("ignore::numba.NumbaPendingDeprecationWarning")


@njit
def compiled_overlap(a, b):
    return overlap(a, b)


@njit
def compiled_same_view(a, b):
    return same_view(a, b)


@njit
def compiled_self_overlap(a):
    return self_overlap(a)


@njit(["UniTuple(boolean, 2)(uint16[:, :, :], uint8[:, :])"])
def strided(a, b):
    return overlap(a, b), self_overlap(a)


def both(compiled, *args):
    answer = compiled(*args)
    assert compiled.py_func(*args) == answer
    return answer


@st.composite
def views(draw, dtype, ndim):
    size = np.dtype(dtype).itemsize
    shape = draw(st.tuples(*[st.sampled_from([1, 2, 3, 4, 5, 2, 3, 0])] * ndim))
    strides = draw(st.tuples(*[st.integers(-24, 24).map(lambda n: n * size)] * ndim))
    start = 2048 + size * draw(st.integers(-20, 20))
    return as_strided(BUFFER[start:].view(dtype), shape, strides)


@settings(max_examples=600, derandomize=True, deadline=None)
@given(views(np.uint16, 3), views(np.uint8, 2))
def test_small_views_are_judged_exactly(a, b):
    shared, tangled = both(strided, a, b)
    assert shared == overlap(b, a) == np.shares_memory(a, b)
    offsets = [np.dot(index, a.strides) for index in np.ndindex(a.shape)]
    assert tangled or len(set(offsets)) == len(offsets)


def test_disjoint_slices_of_large_arrays():
    a, m = np.zeros(10**6), np.zeros((1000, 1000))
    image, z = np.zeros((500, 700, 3), np.uint8), np.zeros(10**5, complex)
    for left, right in [
        (a[::2], a[1::2]),
        (a[::4], a[1::6]),
        (a[::-2], a[::2]),
        (m[:, :4], m[:, 4:]),
        (m[::2, :4], m[::3, 4:]),
        (m[:, 0], m[:, 1]),
        (m[::2, ::2], m[1::2, 1::2]),
        (image[..., 0], image[..., 1]),
        (z.real, z.imag),
    ]:
        assert not both(compiled_overlap, left, right)
        assert both(compiled_overlap, left, left[-1:])
        assert not both(compiled_self_overlap, left)


def test_a_search_that_gives_up_says_yes():
    memory = np.zeros(3 * 10**7, np.uint8)
    a = as_strided(memory, (3000, 3000), (4000, 3998))
    b = as_strided(memory[1:], (3000, 2), (4002, 12_000_001))
    assert np.shares_memory(a, b) and overlap(a, b) and overlap(b, a)


@reflected_lists
def test_containers():
    a, b, numbers = np.zeros(4), np.zeros(4), [1.0, 2.0]
    held, records = typed.List([b, a[2:]]), np.zeros(2, [("x", "f8")])
    for left, right, expected in [
        (numbers, numbers, True),
        (numbers, [1.0, 2.0], False),
        (a, numbers, False),
        (a, (1, (b, a[3:])), True),
        (a, (1, (b, b)), False),
        (a, [b, a[3:]], True),
        (a[:2], [b, a[3:]], False),
        (held, a, True),
        (held, a[:2], False),
        (held, held, True),
        (held, typed.List([a[:2]]), False),
        (held, typed.List([a]), True),
        (records, records[1], True),
        (records[:1], records[1], False),
        (a, None, False),
    ]:
        assert both(compiled_overlap, left, right) == expected, (left, right)


def test_optional_arrays():
    @njit
    def maybe(a, present):
        b = a if present else None
        return overlap(a, b), self_overlap(b)

    a = as_strided(np.zeros(1), (3,), (0,))
    assert both(maybe, a, True) == (True, True)
    assert both(maybe, a, False) == (False, False)


@pytest.mark.quick
@reflected_lists
def test_same_view():
    m = np.zeros((4, 4))
    assert both(compiled_same_view, m, m[:])
    for other in (m.T, m[:3], m.ravel(), m.copy(), m.view(np.int32)[:, ::2], [1]):
        assert not both(compiled_same_view, m, other)


def test_self_overlap():
    a = np.zeros(6)
    assert both(compiled_self_overlap, sliding_window_view(a, 2))
    assert both(compiled_self_overlap, np.broadcast_to(a, (2, 6)))
    assert not both(compiled_self_overlap, np.broadcast_to(a, (0, 6)))
    assert not both(compiled_self_overlap, sliding_window_view(a, 2)[::2])


@njit
def complain(index, flag):
    if index:
        guard_failed("größe overlaps", flag)


@njit(nogil=True)
def from_threads():
    run_must(complain, 4, (warning_flag(),))


@njit
def twice():
    guard_failed("größe overlaps")
    guard_failed("größe overlaps")


def test_warning_names_the_calling_line():
    for function, count in ((from_threads, 1), (from_threads, 1), (twice, 2)):
        with pytest.warns(GuardWarning, match="^größe overlaps$") as caught:
            line = (function(), inspect.currentframe().f_lineno)[1]
        assert [(w.filename, w.lineno) for w in caught] == [(__file__, line)] * count


def test_warning_skips_the_frames_of_a_rewritten_module():
    module = {LINKER: None, "guard_failed": guard_failed}
    with pytest.warns(GuardWarning) as caught:
        exec("guard_failed('overlaps')", module)
    assert caught[0].filename == __file__


def test_one_warning_a_flag_in_cpython():
    flag = warning_flag()
    with pytest.warns(GuardWarning) as caught:
        for index in range(4):
            complain.py_func(index, flag)
    assert len(caught) == 1


@pytest.mark.parametrize("function", [from_threads, twice, from_threads.py_func, twice.py_func])
def test_warnings_as_errors(function):
    with warnings.catch_warnings(), pytest.raises(GuardWarning, match="overlaps"):
        warnings.simplefilter("error")
        function()
