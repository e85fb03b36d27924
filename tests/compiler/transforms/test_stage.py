import numpy as np
import pytest
from loop_cases import GRIDS, SYRK, agrees, matmul, products, seidel, stacked, syrk, twice
from support import check, floats, ints, refusal

from ast_tools import reorder, stage, tile, tile_map, unroll_by, vectorize


@pytest.mark.quick
@pytest.mark.parametrize("array", "abc")
@pytest.mark.parametrize("at", ["i_outer", "k_outer", "j"])
def test_any_array_at_any_level(array, at):
    agrees(stacked(matmul, tile({"i": 3, "j": 4, "k": 5}), stage(array, at)), *products())


def test_a_register_rounds_as_the_array_would():
    def mixed(m=7, n=5, k=9):
        return floats(m, k), floats(k, n), floats(m, n, dtype=np.float32)

    check(stage("c", "j")(matmul), mixed, lambda: mixed(k=0))


def test_a_register_wraps_as_the_array_would():
    def sums(a, out):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                out[i] += a[i, j]
                out[i] //= 2

    check(stage("out", "i")(sums), lambda: (ints(4, 9, high=900), ints(4, dtype=np.int8)))


def test_an_element_that_is_never_touched_need_not_exist():
    def sometimes(x, out):
        for i in range(len(x)):
            for j in range(3):
                if x[i] > 0:
                    out[i] += j

    agrees(stage("out", "i")(sometimes), lambda: (np.array([1.0, -1, 2, -1, -1]), np.zeros(3)))


def test_triangles_and_stencils():
    agrees(stacked(syrk, tile({"i": 3, "j": 2}), stage("a", "i_outer")), *SYRK)
    agrees(stage("a", "i")(seidel), *GRIDS)


def test_a_packed_and_blocked_product_on_threads():
    kernel = stacked(
        matmul,
        tile({"i": 8, "j": 4, "k": 8}),
        reorder("j_outer", "k_outer", "i_outer"),
        stage("b", "k_outer"),
        vectorize("j", 4),
        unroll_by(2, "i", jam=True),
        stage("c", "j"),
        tile_map({"j_outer": 1}),
    )
    check(kernel, *products(), lambda: (floats(61, 47), floats(47, 53), floats(61, 53)))
    check(kernel, lambda: (floats(9, 9), *twice(9, 9)), warns=1)


@pytest.mark.parametrize(
    "array, body, words",
    [
        ("y", "x[i] += 1", "no use of `y`"),
        ("n", "x[i] += n", "no use of `n`"),
        ("z", "z = y[i:]\n  z[0] = 1", "not a plain array"),
        ("y", "y[int(x[i])] += 1", "not known beforehand"),
        ("y", "y[i] += 1\n  if x[i] > 0: break", "`break`"),
    ],
)
def test_refusals(load_module, array, body, words):
    source = f"def f(x, y, n):\n for i in range(n):\n  {body}"
    assert words in refusal(stage(array, "i")(load_module(source).f), floats(4), floats(4), 4)


def test_bad_options():
    with pytest.raises(TypeError):
        stage(np.zeros(3), "i")
    with pytest.raises(ValueError):
        stage("a[0]", "i")


def test_the_value_of_an_index_before_its_loop_proves_nothing():
    def nest(x, out):
        i = -1
        for i in range(0, len(x), 2):
            out[0] += x[i - 1]
        return i

    agrees(stage("out", "i")(nest), lambda: (floats(9), floats(1)))


def test_an_index_that_moves_before_the_write_back_is_refused():
    def packed_together(x, out):
        count = 0
        for i in range(len(x)):
            out[count] = x[i]
            count += 1

    assert "not known beforehand" in refusal(
        stage("out", "i")(packed_together), floats(5), floats(5)
    )
