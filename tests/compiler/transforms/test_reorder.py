from itertools import permutations

import numpy as np
import pytest
from loop_cases import (
    DEFINITE,
    RODS,
    SIZES,
    SYRK,
    agrees,
    cholesky,
    gemm,
    headers,
    jacobi,
    lu,
    matmul,
    matmul_by_total,
    order,
    products,
    seidel,
    stacked,
    syrk,
    twice,
)
from support import check, floats, ints, refusal

from ast_tools import DependenceError, UnsupportedError, jit, reorder, tile, tile_map


@pytest.mark.parametrize("loops", list(permutations("ijk")))
@pytest.mark.parametrize("function", [matmul, matmul_by_total, gemm])
def test_every_order_of_a_product(function, loops):
    kernel = reorder(*loops)(function)
    agrees(kernel, *products())
    assert " ".join(loops).removeprefix("i ") in order(kernel, *products()[0]())


def test_a_total_lives_in_its_destination_when_that_has_its_type():
    kernel = reorder("i", "k", "j")(matmul_by_total)
    check(kernel, *products())
    assert "np.empty" not in kernel.source(*products()[0]())


def test_a_total_keeps_its_precision_beside_a_narrower_destination():
    kernel = reorder("i", "k", "j")(matmul_by_total)
    check(kernel, *products(np.float32))
    assert "np.float64" in kernel.source(*products(np.float32)[0]())


def test_a_destination_that_is_also_an_input_takes_the_plain_path():
    kernel = reorder("i", "k", "j")(matmul_by_total)
    agrees(kernel, lambda: (floats(5, 5), *twice(5, 5)), warns=1)
    agrees(kernel, lambda: (*twice(5, 5), np.zeros((5, 5))))


@pytest.mark.parametrize(
    "outer",
    ["range(n)", "range(n - 1, -1, -1)", "range(1, n, 3)"],
)
@pytest.mark.parametrize(
    "inner",
    [
        "range(i)", "range(i + 1, n)", "range(i, n, 2)", "range(i % 2, n, 2)", "range(i, -1, -3)",
        "range(i // 2, 2 * i)", "range(max(i - 2, 0), min(i + 3, n))", "range(max(i, 4))",
    ],
)  # fmt: skip
def test_bounds_visit_the_same_points(load_module, outer, inner):
    visit = load_module(f"""
        def visit(a, n):
            j = 0
            for i in {outer}:
                for j in {inner}:
                    a[i, j] += 1
    """).visit
    makers = [lambda n=n: (np.zeros((12, 24)), n) for n in (-1, 0, 1, 2, 7, 12)]
    for kernel in (reorder("j", "i")(visit), tile({"i": 2, "j": 3})(visit)):
        agrees(kernel, *makers)
        assert order(kernel, *makers[0]()) in ("j i", "i_outer j_outer i j")


def test_a_triangle_needs_no_test_in_its_body():
    def lower(a):
        for i in range(len(a)):
            for j in range(i):
                a[i, j] = i - j

    kernel = reorder("j", "i")(lower)
    assert headers(kernel, floats(4, 4))[1] == "for i in range(j + 1, len(a)):"
    assert " if " not in kernel.source(floats(4, 4))


@pytest.mark.parametrize("dtype", [np.int32, np.uint8])
def test_narrow_indices_keep_their_type(dtype):
    def lower(a, n):
        for i in range(n):
            for j in range(i):
                a[i, j] = np.float32(0.1) * i + j

    kernel = reorder("j", "i")(lower)
    check(kernel, lambda: (floats(9, 9), dtype(9)), lambda: (floats(9, 9), dtype(0)))
    assert "np.empty" not in kernel.source(floats(9, 9), dtype(9))


def test_every_sibling_loop_moves():
    def both(a, b):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                a[i, j] += i
            for j in range(1, a.shape[1]):
                b[i, j] = a[i, j] - a[i, j - 1]

    makers = [lambda m=m, n=n: (floats(m, n), floats(m, n, seed=1)) for m, n, _ in SIZES]
    for loops, expected in ((("j", "i"), "j i j i"), (("j#2", "i"), "i j j i")):
        agrees(kernel := reorder(*loops)(both), *makers)
        assert order(kernel, *makers[0]()) == expected


@pytest.mark.quick
@pytest.mark.parametrize(
    "function, makers, loops",
    [
        (syrk, SYRK, "kij"), (syrk, SYRK, "jki"), (lu, DEFINITE, "ji"), (lu, DEFINITE, "ikj"),
        (cholesky, DEFINITE, "kj"),
    ],
)  # fmt: skip
def test_triangular_algebra(function, makers, loops):
    agrees(kernel := reorder(*loops)(function), *makers)
    assert " ".join(loops) in order(kernel, *makers[0]())


def test_a_branch_between_the_loops():
    def sparse(a, b, c):
        for i in range(a.shape[0]):
            if a[i].sum() > 2:
                continue
            for k in range(a.shape[1]):
                factor = a[i, k]
                if factor > 0:
                    for j in range(b.shape[1]):
                        c[i, j] += factor * b[k, j]

    agrees(reorder("j", "k", "i")(sparse), *products())


def test_a_value_that_the_inner_loop_overwrites_is_read_once():
    def scale(a):
        for i in range(a.shape[0]):
            first = a[i, 0]
            for j in range(a.shape[1]):
                a[i, j] -= first

    agrees(reorder("j", "i")(scale), lambda: (floats(4, 5),))


def test_a_value_from_between_the_loops_that_is_read_further_out():
    def late(a, u):
        for i in range(a.shape[0]):
            for j in range(3):
                w = 2.0 * j
                for k in range(a.shape[1]):
                    a[i, k] += w
            u[i] = w

    assert "`w` is read after" in refusal(reorder("i", "k", "j")(late), floats(4, 5), floats(4))


def test_an_inner_bound_is_computed_only_if_the_loop_is_reached():
    def blocks(a, size):
        for i in range(a.shape[0]):
            for j in range(a.shape[1] // size):
                a[i, j] += 1

    makers = [lambda m=m, size=size: (floats(m, 9), size) for m, size in ((4, 2), (0, 0), (4, 0))]
    agrees(reorder("j", "i")(blocks), *makers)


def test_exact_reductions_and_last_values_allow_any_order():
    def summary(a):
        total, last = 0, 0
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                last = a[i, j] * 2
                total += last
        return total, last

    agrees(reorder("j", "i")(summary), lambda: (ints(4, 5),), lambda: (ints(4, 0),))


def test_bounds_checks_stay_with_row_views():
    def rows(a, m, n):
        for i in range(m):
            row = a[i]
            for j in range(n):
                row[j] += 1

    kernel = stacked(rows, reorder("j", "i"), jit(boundscheck=True))
    kernel(a := np.zeros((3, 4)), 3, 4)
    assert (a == 1).all()
    with pytest.raises(IndexError):
        kernel(a, 4, 0)


def test_a_dependence_is_told_by_two_iterations():
    text = refusal(reorder("j", "i")(seidel), floats(6, 6), kind=DependenceError)
    assert "i=2, j=1" in text and "i=1, j=2" in text and 'skew("j", "i")' in text


@pytest.mark.parametrize(
    "body, words",
    [
        ("for j in range(n): s += a[i, j]", "rounds differently"),
        ("for j in range(int(a[i, 0])): a[i, j] = 1", "range of `j` changes"),
        ("for j in range(abs(i - 2)): a[i, j] = 1", "range of `j` changes"),
        ("for j in range(n):\n if a[i, j]: break", "this `break`"),
        ("for j in range(n): a[i, j] = 1\nelse: a[i, 0] = 2", "`else`"),
        ("for j in range(n): a[i, j] = 1\na[i, 0] = j", "`j` is read after"),
        ("for j in range(i): s = a[i, j]", "`s` is read after"),
        ("while a[i, 0] < 1:\n for j in range(n): a[i, j] += 1", "`while`"),
        ("for j in {1, 2}: a[i, j] = 1", "cannot be counted"),
    ],
)
def test_refusals(load_module, body, words):
    body = body.replace("\n", "\n  ")
    source = f"def f(a, n):\n s = 0.0\n for i in range(n):\n  {body}\n return s"
    assert words in refusal(reorder("j", "i")(load_module(source).f), floats(4, 4), 4)


def test_names_must_be_loops_of_one_nest():
    assert "`i`, `j`, `k`" in refusal(reorder("q", "i")(matmul), *products()[0]())
    assert "not inside one another" in refusal(reorder("i#2", "i#1")(jacobi), *RODS[0]())


def test_above_tile_map_it_works_within_a_tile():
    mapped = tile_map({"i": 3, "j": 4})(matmul_by_total)
    agrees(reorder("k", "i")(mapped), *products())
    for outer in ("i_outer", "j_outer"):
        text = refusal(reorder("k", outer)(mapped), *products()[0](), kind=UnsupportedError)
        assert "tile_map has already" in text


@pytest.mark.parametrize(
    "loops, error",
    [(("i",), TypeError), (("i", "i"), ValueError), (("i", 2), TypeError), (("i", ""), ValueError)],
)
def test_bad_options(loops, error):
    with pytest.raises(error):
        reorder(*loops)


def test_two_inner_nests_cannot_take_turns_with_one_total():
    def nest(a, out):
        for i in range(len(a)):
            total = 0.0
            for j in range(len(a)):
                total = total * 0.5 + a[i, j]
                for k in range(len(a)):
                    total += a[j, k]
            out[i] = total

    assert "`total`" in refusal(reorder("k", "j", "i")(nest), floats(4, 4), floats(4))


def test_an_object_that_the_inner_loop_changes_is_not_made_anew_inside_it():
    def listed(a, out):
        for j in range(len(a)):
            total = [0.0]
            for k in range(len(a)):
                total[0] += a[k, j]
                out[k, j] = total[0]

    def negated(a, out):
        for j in range(len(a)):
            total = -a[j]
            for k in range(len(a)):
                total[0] += a[k, j]
                out[k, j] = total[0]

    for function in (listed, negated):
        assert "total" in refusal(reorder("k", "j")(function), floats(4, 4), floats(4, 4))
