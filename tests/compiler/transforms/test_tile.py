import numpy as np
import pytest
from loop_cases import (
    DEFINITE,
    RODS,
    SYRK,
    TRANSPOSES,
    agrees,
    cholesky,
    gemm,
    jacobi,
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
from support import check, floats, refusal

from ast_tools import DependenceError, reorder, tile, tile_map, unroll_by
from ast_tools.runtime.tiles import even_size


@pytest.mark.quick
@pytest.mark.parametrize("sizes", [{"i": 2, "j": 3, "k": 4}, {"k": 3, "i": 1}, {"j": 10**30}])
@pytest.mark.parametrize("function", [matmul, matmul_by_total, gemm])
def test_products(function, sizes):
    agrees(kernel := tile(sizes)(function), *products())
    assert " ".join(f"{name}_outer" for name in sorted(sizes)) in order(kernel, *products()[0]())


def test_native_on_every_layout():
    kernel = tile({"i": 4, "j": 3})(transpose)
    check(kernel, *TRANSPOSES, lambda: (floats(9, 14)[::-1, ::2], np.zeros((7, 9), order="F")))
    check(kernel, lambda: twice(9, 9), warns=1)


@pytest.mark.parametrize(
    "function, makers, sizes",
    [
        (syrk, SYRK, {"i": 3, "j": 2, "k": 4}),
        (lu, DEFINITE, {"i": 3, "j": 2}),
        (lu, DEFINITE, {"k": 4, "i": 4, "j": 4}),
        (cholesky, DEFINITE, {"j": 3, "k": 3}),
    ],
)
def test_triangular_algebra(function, makers, sizes):
    agrees(tile(sizes)(function), *makers)


def test_every_sibling_loop_is_split():
    kernel = tile({"i": 3, "j": 2})(syrk)
    assert order(kernel, *SYRK[0]()) == "i_outer j_outer i j i_outer j_outer i k j"


@pytest.mark.parametrize("function, makers", [(matmul_by_total, products()), (syrk, SYRK)])
def test_tiles_of_tiles(function, makers):
    coarse = tile({"i": 6, "j": 4, "k": 5})
    agrees(stacked(function, coarse, tile({"i": 2, "j": 3})), *makers)
    agrees(stacked(function, coarse, tile({"i_outer": 2, "j_outer": 2})), *makers)
    agrees(stacked(function, coarse, reorder("j_outer", "i_outer"), unroll_by(2)), *makers)


def test_steps_of_either_sign_that_only_the_call_knows():
    def walk(a, start, stop, step):
        last = -1
        for last in range(start, stop, step):
            a[last] += a[last - 1]
        else:
            a[0] = 5
        return last

    ranges = [(1, 20, 3), (19, 0, -2), (5, 5, 1), (3, 9, -1), (1, 9, 0)]
    agrees(tile({"last": 3})(walk), *(lambda r=r: (floats(20), *r) for r in ranges))


def test_loops_over_arrays():
    def weigh(a, out):
        for i, row in enumerate(a):
            for j, value in enumerate(row):
                out[j, i] = value * i

    agrees(tile({"i": 2, "j": 4})(weigh), *TRANSPOSES)


def test_either_side_of_tile_map():
    blocked = tile({"i": 2, "j": 3, "k": 4})
    agrees(stacked(matmul_by_total, blocked, tile_map({"i_outer": 1})), *products())
    agrees(stacked(matmul_by_total, tile_map({"i": 5}), blocked), *products())


def test_a_dependence_is_told_by_two_iterations():
    text = refusal(tile({"i": 4, "j": 4})(seidel), floats(9, 9), kind=DependenceError)
    assert "i=2, j=1" in text and "i=1, j=2" in text and "skew" in text


def test_sweeps_of_a_time_loop_must_be_fused_first():
    text = refusal(tile({"t": 4, "i": 8})(jacobi), *RODS[0](), kind=DependenceError)
    assert "t=0" in text and "t=1" in text and "fuse" in text


@pytest.mark.parametrize(
    "sizes, error",
    [(4, TypeError), ({}, ValueError), ({"i": 0}, ValueError), ({"i": 2.0}, TypeError),
     ({0: 4}, TypeError), ({"i": True}, TypeError)],
)  # fmt: skip
def test_bad_options(sizes, error):
    with pytest.raises(error):
        tile(sizes)


def test_even_tiles_follow_the_trip_count():
    agrees(kernel := tile({"i": 4, "j": 3}, even=2)(matmul), *products())
    assert "i_size = even_size(" in kernel.source(*products()[0]())
    assert "cannot be even" in refusal(tile({"i": 4, "j": 3}, even=2)(syrk), *SYRK[0]())
    rows = [even_size(trips, 480, 6, 1, 2) for trips in (0, 50, 400, 500, 1000, 5000)]
    assert rows == [6, 54, 204, 252, 252, 456]
    assert even_size(400, 480, 6, 4, 2) == 402  # The other loop has tiles enough.
