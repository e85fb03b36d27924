import numpy as np
import pytest
from loop_cases import agrees, headers, stacked
from support import check, chose, floats, refusal

from ast_tools import optimize, reorder, split, tile

SYSTEMS = [lambda n=n: (floats(n, n) + 9 * n * np.eye(n), floats(n)) for n in (0, 1, 5, 17, 43)]


def substitute(a, x):
    for i in range(len(x)):
        for j in range(i):
            x[i] -= a[i, j] * x[j]
        x[i] /= a[i, i]


def eliminate(a, x):
    for k in range(len(x) - 1):
        for i in range(k + 1, len(x)):
            factor = a[i, k] / a[k, k]
            for j in range(k, len(x)):
                a[i, j] -= factor * a[k, j]
            x[i] -= factor * x[k]


def scale_then_update(a, x):
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k] /= a[k, k]
        for i in range(k + 1, len(a)):
            for j in range(k + 1, len(a)):
                a[i, j] = a[i, j] - a[i, k] * a[k, j]


@pytest.mark.quick
@pytest.mark.parametrize("offset", [0, 3, -2, 100])
def test_alone_it_keeps_the_order(offset):
    agrees(split("j", "i", offset)(eliminate), *SYSTEMS[:4])


def test_each_part_loses_the_tests_that_it_decides():
    kernel = stacked(substitute, tile({"i": 4}), reorder("j", "i_inner"), split("j", "i_outer"))
    agrees(kernel, *SYSTEMS)
    assert headers(kernel, *SYSTEMS[2]())[1] == "for j in range(i_outer):"
    assert kernel.source(*SYSTEMS[2]()).count("if j == i:") == 1


def test_a_name_that_two_parts_use_is_kept_for_each_of_its_iterations():
    cuts = split("i", "k_outer", 4), split("j", "k_outer", 4)
    agrees(stacked(eliminate, tile({"k": 4}), *cuts, reorder("i", "j", "k_inner")), *SYSTEMS[:4])


@pytest.mark.parametrize("function", [substitute, eliminate, scale_then_update])
def test_optimize_blocks_factorisations(function):
    kernel = optimize(function)
    check(kernel, *SYSTEMS, lambda: (floats(131, 131) + 999 * np.eye(131), floats(131)))
    assert chose("split(", kernel, *SYSTEMS[2]())


def test_the_loop_must_be_inside_the_other():
    assert "inside loop `j`" in refusal(split("i", "j")(substitute), *SYSTEMS[2]())
    with pytest.raises(TypeError, match="offset"):
        split("j", "i", 0.5)
