"""The guards see packed views bit by bit, compiled and in CPython."""

import itertools

import numpy as np
import pytest
from numba import njit

from ast_tools import Packed, bitcast
from ast_tools.runtime.guards import overlap, same_view, self_overlap


@njit
def ask(a, b):
    return overlap(a, b), same_view(a, b), self_overlap(a)


both = pytest.mark.parametrize("run", [ask, ask.py_func], ids=["numba", "cpython"])


@both
def test_views_overlap_when_they_share_an_element(run):
    array, places = Packed(2).zeros(20), np.arange(20)
    keys = np.s_[:3, 3:, 2:4, 4:4, ::2, 1::2, ::-3, 19:]
    for one, other in itertools.product(keys, repeat=2):
        shared = bool(set(places[one]) & set(places[other]))
        assert run(array[one], array[other]) == (shared, one == other, False)
    assert run(array, array.copy()) == (False, False, False)


@both
def test_views_of_one_buffer_in_other_encodings(run):
    buffer = np.zeros(4, np.uint8)
    bits, pairs = bitcast(buffer, Packed()), bitcast(buffer, Packed(2))
    assert run(bits[:9], buffer[1:]) == (True, False, False)
    assert run(bits[:8], buffer[1:]) == (False, False, False)
    assert run(bits[:3], pairs[1:]) == (True, False, False)
    assert run(bits[:2], pairs[1:]) == (False, False, False)
