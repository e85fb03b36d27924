"""Numba has no `reversed`, so every form of a kernel has to spell it as a range."""

import numpy as np
import pytest

from ast_tools import compare, jit, unroll_by

pytestmark = pytest.mark.quick


def digits(x):
    number = 0
    for digit in reversed(x):
        number = number * 10 + digit
    return number


def test_under_jit_alone_and_in_the_reference_of_compare():
    x = np.array([1, 2, 3, 4, 5])
    assert jit(digits)(x) == 54321
    assert compare(unroll_by(2)(digits), x).agrees
