"""Operation counts: an operator or a subscript is 1, and a call of a library function is `CALL`."""

import ast

import pytest
from ir_support import snippet

from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.cost.interprocedural import WorkWalker
from ast_tools.compiler.analysis.cost.work import CALL_OPERATIONS, WorkEstimator

GUESS = 50  # the trip count to assume where the real one is not known


def value_of(work):
    return eval(ast.unparse(work.node()), {"n": 1000, "m": 7, "a": range(30)})


@pytest.mark.parametrize(
    ("code", "expected", "is_known"),
    [
        ("pass", 1, True),
        ("a[0] = b[0] * x + y", 4, True),
        ("x = math.sin(y)", CALL_OPERATIONS, True),
        ("for i in range(n): a[i] = b[i] + 1", 1000 * 3, True),
        ("for i in range(0, n, 4): a[i] = 0", 250, True),
        ("for i in range(n):\n  for j in range(m): x += a[j]", 1000 * 7 * 2, True),
        ("for i in range(n):\n  for j in range(i): x += 1", 1000 * 999, True),  # an upper bound
        ("x = y + 1\nfor i in range(n): x += 1", 1000, True),  # The first line is negligible.
        ("for i in range(ints[0]): x += a[i]", GUESS * 2, False),
        ("while x > 0: x -= a[0]", GUESS * 2, False),
    ],
)
def test_the_work_of_a_block(code, expected, is_known):
    function = snippet(code)
    counter = WorkEstimator(effects_of(function, function.body), GUESS)
    assert value_of(counter.count(function.body, ())) == expected
    assert counter.is_known == is_known


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("for i in range(n): a[i] = b[i] + 1", 1 + 1000 * 3),  # The header counts as 1.
        ("for i in range(ints[0]): x += 1", None),
        ("while x > 0: x -= 1", None),
    ],
)
def test_the_interprocedural_count_never_guesses_a_trip_count(code, expected):
    function = snippet(code)
    counter = WorkWalker(function)
    counter.block(function.body)
    assert (counter.work and value_of(counter.work)) == expected
