import numpy as np
import pytest
from loop_cases import (
    DEFINITE,
    GRIDS,
    SYRK,
    TRANSPOSES,
    agrees,
    gemm,
    lu,
    matmul,
    matmul_by_total,
    order,
    products,
    seidel,
    stacked,
    syrk,
    transpose,
    twice,
)
from support import check, floats, ints, refusal

from ast_tools import DependenceError, reorder, skew, unroll_by, vectorize


def jam(factor, loop, **options):
    return unroll_by(factor, loop, jam=True, **options)


def total_of(a):
    total = 0
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            total += a[i, j]
    return total


@pytest.mark.parametrize("function", [matmul, matmul_by_total, gemm])
def test_two_loops_at_once(function):
    agrees(stacked(function, jam(2, "i"), jam(3, "j")), *products())


@pytest.mark.quick
def test_the_copies_share_one_inner_loop():
    kernel = jam(4, "i")(transpose)
    check(kernel, *TRANSPOSES)
    check(kernel, lambda: twice(9, 9), warns=1)
    assert order(kernel, *TRANSPOSES[0]()) == "i j i j"


def test_a_sum_keeps_its_order():
    agrees(stacked(matmul, reorder("i", "k", "j"), jam(4, "k")), *products())


@pytest.mark.parametrize("function, makers", [(syrk, SYRK), (lu, DEFINITE)])
def test_triangles(function, makers):
    agrees(jam(3, "i")(function), *makers)


def test_only_a_float_sum_needs_permission():
    agrees(jam(2, "i")(total_of), lambda: (ints(7, 3),))
    assert "reassociate=True" in refusal(jam(2, "i")(total_of), floats(7, 3), kind=DependenceError)
    agrees(jam(2, "i", reassociate=True)(total_of), lambda: (ints(7, 3, dtype=np.float64),))


def test_a_dependence_is_refused_until_the_loop_is_skewed():
    text = refusal(jam(2, "i")(seidel), floats(9, 9), kind=DependenceError)
    assert "i=2, j=1" in text and "i=1, j=2" in text and "Skew" in text
    agrees(stacked(seidel, skew("j", "i"), jam(2, "i")), *GRIDS)


def test_bad_options():
    with pytest.raises(TypeError):
        unroll_by(2, "i", jam=1)
    with pytest.raises(ValueError):
        jam(0, "i")


@pytest.mark.parametrize("inner", [unroll_by(4, "j"), vectorize("j", 4)], ids=["unrolled", "lanes"])
def test_copies_whose_remainders_differ_may_share_no_element(inner):
    """One copy's remainder would run after the next copy's whole batches."""

    def decay(a, y):
        for i in range(len(a)):
            for j in range(i):
                y[j] = y[j] * 3 + a[i, j]

    def halve(a, y):
        for i in range(len(a)):
            for j in range(i):
                a[i, j] //= 2

    def make():
        return ints(23, 23), ints(23)

    check(unroll_by(3, "i", jam=True)(decay), make)
    check(unroll_by(3, "i", jam=True)(inner(halve)), make)
    assert "y[" in refusal(unroll_by(3, "i", jam=True)(inner(decay)), *make(), kind=DependenceError)


def test_a_constant_that_a_branch_also_assigns_is_set_in_every_copy():
    def weighted(a, y):
        for i in range(len(a)):
            total = 0.0
            for j in range(a.shape[1]):
                if a[i, j] < 0:
                    weight = 0.5
                    total += weight
                weight = 2.0
                total += weight * a[i, j]
            y[i] = total

    agrees(unroll_by(4, "i", jam=True)(weighted), lambda: (floats(9, 7), floats(9)))


def test_copies_and_lanes_are_in_flight_together():
    def far(a):
        for i in range(5, len(a)):
            for j in range(a.shape[1] - 1):
                a[i, j] += a[i - 5, j + 1]

    def oblique(a):
        for i in range(1, len(a)):
            for j in range(1, a.shape[1]):
                for k in range(a.shape[2] - 1):
                    a[i, j, k] += a[i - 1, j - 1, k + 1]

    for plain, jammed, shape in ((far, "i", (29, 6)), (oblique, "j", (9, 6, 5))):
        kernel = unroll_by(2, jammed, jam=True)(vectorize("i", 4)(plain))
        assert "reads a[" in refusal(kernel, floats(*shape))
