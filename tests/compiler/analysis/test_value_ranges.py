"""The facts that hold at a statement, the extremes of an index, and trip counts."""

import ast

import pytest
from ir_support import snippet

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.ranges import context, extremes, integers, solver
from ast_tools.compiler.analysis.ranges.affine import every


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("for i in range(n): return 0 <= i < n", True),
        ("for i in range(n): return i < n - 1", False),
        ("for i in range(n, 0, -1): return i >= 1", True),
        ("for i in range(1, n, 2): return i % 2 == 1", True),
        ("if n > 3: return n >= 4", True),
        ("if n > 3: pass\nelse: return n >= 4", False),
        ("if n < 0: raise ValueError\nreturn n >= 0", True),
        ("if n < 0: x = 0.0\nreturn n >= 0", False),
        ("assert n > m\nreturn n != m", True),
        ("k = n + 1\nreturn k > n", True),
        ("k = n + 1\nn = m\nreturn k > n", False),
        ("rows, columns = grid.shape\nreturn columns >= 0", True),
        ("k = 0\nwhile flag:\n  if x > 0: return k == 0\n  k += 1", False),
    ],
)
def test_whether_the_facts_prove_the_returned_test(code, expected):
    function = snippet(code)
    (last,) = (s for s in ir.walk(function.body) if isinstance(s.leaves[0], ast.Return))
    wanted = integers.evaluate_test(last.node.value).true
    assert solver.implies(every(context.facts_at(function, last)), wanted) == expected


def text(value):
    return None if value is None else ast.unparse(value.node())


def store_in(code):
    function = snippet(code)
    return effects_of(function, function.body).accesses[-1]


@pytest.mark.parametrize(
    ("code", "lowest", "highest"),
    [
        ("for i in range(n): a[2 * i + 1] = 0", "1", "2 * n - 1"),
        ("for i in range(n): a[m - i] = 0", "m - n + 1", "m"),
        ("for i in range(n, 0, -1): a[i] = 0", "1", "n"),
        ("for i in range(n): a[i % 8] = 0", "0", "7"),
        ("for i in range(n): a[min(i, 5)] = 0", "0", "min(n - 1, 5)"),
        ("for i in range(n):\n  for j in range(i): a[i + j] = 0", "0", "2 * n - 3"),
        ("for i in range(ints[0]): a[i] = 0", "0", None),
        ("for i in range(n): a[ints[i]] = 0", None, None),
    ],
)
def test_extremes_of_an_index(code, lowest, highest):
    store = store_in(code)
    index = store.index[0].value
    assert text(extremes.extreme(index, store.levels, highest=False)) == lowest
    assert text(extremes.extreme(index, store.levels, highest=True)) == highest


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ("2, m", "m - 2"),
        ("0, 10, 3", "4"),
        ("10, 0, -3", "4"),
        ("0, m, 4", "(m + 3) // 4"),
        ("i", "n - 1"),
        ("i, i + 8", "8"),
        ("ints[i]", None),
        ("0, 10, m", None),
    ],
)
def test_the_largest_trip_count_of_an_inner_loop(bounds, expected):
    outer, inner = store_in(f"for i in range(n):\n  for j in range({bounds}): a[j] = 0").levels
    assert text(extremes.max_trips(inner, [outer])) == expected
