"""Large inputs are rewritten or refused, and neither hangs."""

import numpy as np
import pytest
from mapcases import notes, zeros
from support import assert_identical, ints, refusal

from ast_tools import UnsupportedError, jit, tile_map


def kernel_of(load_module, *body, helpers=""):
    lines = "".join(f"        {line}\n" for line in body)
    text = f"{helpers}\ndef f(x, out):\n    for i in range(len(out)):\n{lines}"
    return jit(backend="python")(tile_map({"i": 4})(load_module(text).f))


def assert_same(kernel, make):
    got, want = make(), make()
    kernel(*got)
    kernel.py_func(*want)
    assert_identical(got, want)


def test_a_sum_of_400_terms(load_module):
    kernel = kernel_of(load_module, "out[i] = " + " + ".join(f"x[i + {k}]" for k in range(400)))
    assert "several statements" in refusal(kernel, ints(500), zeros(9), kind=UnsupportedError)


def test_a_stencil_of_121_points(load_module):
    rows = (" + ".join(f"x[i + {p}, j + {q}]" for q in range(11)) for p in range(11))
    body = (f"    out[i, j] += {row}" for row in rows)
    kernel = kernel_of(load_module, "for j in range(out.shape[1]):", *body)
    assert_same(kernel, lambda: (ints(19, 13), zeros(9, 3)))


def test_many_stores(load_module):
    kernel = kernel_of(load_module, *(f"out[i, {k}] = x[i + {k}]" for k in range(100)))
    assert_same(kernel, lambda: (ints(109), zeros(9, 100)))


def test_many_stores_to_one_axis(load_module):
    kernel = kernel_of(load_module, *(f"x[48 * i + {k}] = out[i]" for k in range(48)))
    assert_same(kernel, lambda: (ints(48 * 9), ints(9)))


def test_an_index_whose_formula_doubles_with_each_statement(load_module):
    steps = ["k = k // 2 + k % 3 + min(k, i)"] * 30
    kernel = kernel_of(load_module, "k = i", *steps, "out[i] = x[k % 5]")
    assert_same(kernel, lambda: (ints(5), zeros(9)))


def test_many_branches(load_module):
    skips = (f"if i == {3 * k} or i == len(x) - {k}: continue" for k in range(20))
    kernel = kernel_of(load_module, *skips, "out[i] = x[i] + out[i]")
    assert_same(kernel, lambda: (ints(90), zeros(90)))


def test_helpers_that_fan_out(load_module):
    helpers = "def h0(v):\n    return v * 0.5\n" + "".join(
        f"def h{k}(v):\n    return {' + '.join([f'h{k - 1}(v)'] * 8)}\n" for k in range(1, 8)
    )
    kernel = kernel_of(load_module, "out[i] = h7(x[i])", helpers=helpers)
    assert notes(kernel, (np.zeros(3), np.zeros(3)), "combinator")


@pytest.mark.parametrize("depth", [11, 14])
def test_deep_nests(load_module, depth):
    loops = [f"{'    ' * k}for j{k} in range(1 + {k} % 2):" for k in range(depth)]
    total = " + ".join(f"j{k}" for k in range(depth))
    kernel = kernel_of(load_module, *loops, f"{'    ' * depth}out[i] += x[{total}]")
    if depth < 12:
        assert_same(kernel, lambda: (ints(9), zeros(5)))
    else:
        assert "The limit is" in refusal(kernel, ints(9), zeros(5), kind=UnsupportedError)
