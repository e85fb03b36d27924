"""What a thing is follows from its type or its identity, never from what it is called."""

import functools
import math
from collections import namedtuple

import numba
import numpy as np
import pytest
from support import check, floats, refusal

from ast_tools import fuse, jit, tile_map, unroll_by
from ast_tools.backend.oracle import plain_type
from ast_tools.compiler.analysis.effects import library, objects

Box = namedtuple("Box", "shape size")


def agrees(step, function, *makers):
    check(jit(backend="python")(step(function)), *makers, reference=function)


def test_fields_called_size_shape_and_ndim_may_change():
    def drain(stacks, box, out):
        s = stacks[0]
        for i in range(s.size):
            out[i] += 1
            s.size -= 1
        for i in range(s.ndim):
            out[i] += 10
            s.ndim -= 1
        for i in range(box.shape[0]):
            out[i] += 100
            box.shape[0] -= 1

    def make():
        stacks = np.array([(11, 13)], [("size", "i8"), ("ndim", "i8")])
        return stacks, Box(np.array([15]), 0), np.zeros(40)

    check(unroll_by(4)(drain), make)


def test_a_field_called_shape_may_be_negative():
    def count(box, out):
        for i in range(box.shape[0]):
            out[i] += 1

    for step in (unroll_by(4), tile_map(4)):
        agrees(step, count, *(lambda n=n: (Box((n,), 0), np.zeros(9)) for n in (-3, 7)))


@pytest.mark.quick
def test_a_module_whose_name_starts_with_random(load_module):
    walks = load_module(
        """
        import numba

        @numba.njit
        def square(x):
            return x * x

        @numba.njit
        def halve(x, i):
            x[i] *= 0.5
        """,
        name="random_walks",
    )
    square, halve = walks.square, walks.halve

    def squares(x, out):
        for i in range(len(x)):
            out[i] = square(x[i])

    def halve_then_reverse(x, out):
        for i in range(len(x)):
            halve(x, i)
        for j in range(len(x)):
            out[j] = x[len(x) - 1 - j]

    assert "run_may" in tile_map(squares).source(floats(9), floats(9))
    assert "writes" in refusal(fuse("i", "j")(halve_then_reverse), floats(9), floats(9))


def test_a_wrapper_is_not_the_function_whose_name_it_carries():
    for function in (np.sum, np.random.rand, math.sqrt, abs):
        assert library.of_function(function) is not None
        assert library.of_function(functools.wraps(function)(lambda x: x)) is None


def test_named_tuples_that_are_called_like_types_of_numba():
    for name in ("Record", "Packed", "Module", "Generator", "Optional"):
        type_ = plain_type(numba.typeof(namedtuple(name, "a b")(np.ones(1), 2)))
        assert not (objects.is_record(type_) or objects.is_encoding(type_))
        assert not objects.is_optional_value(type_)
