import numpy as np
import pytest
from loop_cases import GRIDS, RODS, agrees, jacobi, seidel, shifted, stacked
from support import check, floats, refusal

from ast_tools import DependenceError, fuse, reorder, skew, tile, tile_map


@pytest.mark.parametrize("factor", [1, 3, -2])
def test_alone_it_keeps_the_order(factor):
    agrees(skew("j", "i", factor)(seidel), *GRIDS)


def test_the_index_is_unshifted_wherever_it_is_seen():
    def search(a, n):
        j = -1
        for i in range(n):
            for j in range(n - 1, 0, -2):
                if a[i, j] > 0:
                    break
            a[i, 0] = j
        return j

    agrees(skew("j", "i", 2)(search), *(lambda n=n: (floats(8, 8), n) for n in (8, np.int32(5), 1)))


def test_it_makes_tiles_legal():
    agrees(stacked(seidel, skew("j", "i"), tile({"i": 3, "j": 4})), *GRIDS)


def test_a_wavefront_of_points():
    agrees(stacked(seidel, skew("j", "i", 2), reorder("j", "i"), tile_map({"i": 2})), *GRIDS)


def test_a_wavefront_that_is_too_flat_is_refused():
    kernel = stacked(seidel, skew("j", "i"), reorder("j", "i"), tile_map({"i": 2}))
    assert "Iteration i=" in refusal(kernel, floats(9, 9), kind=DependenceError)


def wavefront_of_tiles(factor):
    return stacked(
        jacobi,
        fuse("i", shift=1),
        skew("i", "t", 2),
        tile({"t": 4, "i": 8}),
        skew("i_outer", "t_outer", factor),
        reorder("i_outer", "t_outer"),
        tile_map({"t_outer": 1}),
    )


@pytest.mark.quick
@pytest.mark.parametrize("factor", [1, 2, 3])
def test_a_wavefront_of_tiles(factor):
    agrees(wavefront_of_tiles(factor), *RODS)


@pytest.mark.quick
def test_a_wavefront_of_tiles_on_threads():
    kernel = wavefront_of_tiles(2)
    check(kernel, *RODS, lambda: (floats(3001), floats(3001, seed=1), 203))
    check(kernel, lambda: (*shifted(30), 9), warns=1)


def test_the_loop_must_be_the_inner_one():
    assert "Name the inner loop first" in refusal(skew("i", "j")(seidel), floats(4, 4))


@pytest.mark.parametrize(
    "options, error",
    [(("j", "j"), ValueError), (("j", "i", 0), ValueError), (("j", "i", 1.0), TypeError),
     (("j", "i", 2**40), ValueError), (("j", None), TypeError)],
)  # fmt: skip
def test_bad_options(options, error):
    with pytest.raises(error):
        skew(*options)
