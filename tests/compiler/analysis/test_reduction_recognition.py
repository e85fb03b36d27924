"""Recognising reductions, arg-selections, scans and counters."""

import math

import pytest
from ir_support import snippet

from ast_tools.compiler.analysis.combinators import counters, scalars, scans
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.effects import updates


def loop_with(body):
    function = snippet(f"for i in range(n):\n  {body}")
    return function, function.body[0]


@pytest.mark.parametrize(
    ("statement", "operator", "neutral", "is_exact"),
    [
        ("m += ints[i]", "+", 0, True),
        ("m = ints[i] + m - 1", "+", 0, True),
        ("x -= a[i]", "+", 0.0, False),
        ("x *= a[i]", "*", 1, False),
        ("m &= ints[i]", "&", -1, True),
        ("flag = flag or a[i] > 0", "|", False, True),
        ("m = max(m, ints[i])", "max", -(2**63), True),
        ("x = a[i] if a[i] < x else x", "min", math.inf, False),
        ("if a[i] > x: x = a[i]", "max", -math.inf, False),
        ("ints[order[i]] += 1", "+", 0, True),
    ],
)
def test_updates_with_a_known_operator(statement, operator, neutral, is_exact):
    fold = updates.match(loop_with(statement)[1].body[0]).fold
    assert (fold.operator, fold.neutral, fold.is_exact) == (operator, neutral, is_exact)


@pytest.mark.parametrize(
    "statement", ["x = a[i] - x", "x = 2 * x + a[i]", "x += x", "x /= a[i]", "ints[0] += a[i]"]
)
def test_updates_that_are_not_associative(statement):
    assert updates.match(loop_with(statement)[1].body[0]).fold.operator == "own"


@pytest.mark.parametrize("statement", ["x = a[i]", "a[i] = a[i - 1] + 1", "if a[i] > x: x = b[i]"])
def test_statements_that_are_not_updates(statement):
    assert updates.match(loop_with(statement)[1].body[0]) is None


@pytest.mark.parametrize(
    ("body", "is_reduction", "is_scan"),
    [
        ("x += a[i]\n  if flag: x -= b[i]", True, True),
        ("x += a[i]; b[i] = x", False, True),
        ("x += a[i]; x *= b[i]", False, False),
        ("if x < 10: x += a[i]", False, False),
    ],
)
def test_reductions_and_scans_of_x(body, is_reduction, is_scan):
    function, loop = loop_with(body)
    assert bool(scalars.match_reduction(function, loop.body, "x")) == is_reduction
    assert bool(scans.match_scan(Nest(function, [loop]), loop, "x")) == is_scan


@pytest.mark.parametrize(("store", "is_legal"), [("a[i]", True), ("a[i + 1]", False)])
def test_the_first_pass_of_a_scan_must_not_read_what_the_loop_stores(store, is_legal):
    function, loop = loop_with(f"x += a[i]; {store} = x")
    nest = Nest(function, [loop])
    reversal = scans.prefix_pass_reversal(loop.body, scans.match_scan(nest, loop, "x").statements)
    assert (nest.check(reversal).conflict is None) == is_legal


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if a[i] > x: x, m = a[i], i", ("max", False)),
        ("if x >= a[i]: x, m = a[i], i", ("min", True)),
        ("if a[i] > x: x, m = a[i], m + 1", None),  # This counts the records.
        ("if a[i] > x: x, m = a[i], i\n  b[i] = x", None),
    ],
)
def test_argmax_and_whether_the_last_of_equals_wins(body, expected):
    function, loop = loop_with(body)
    found = scalars.match_selection(function, loop.body, "x")
    assert (found and (found.fold.operator, found.fold.later_wins)) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if a[i] > 0: b[m] = a[i]; m += 1", [1]),
        ("m += 2; m = m - 1", [2, -1]),
        ("m += ints[i]", None),
        ("m += 1\n  if flag: m = 0", None),
    ],
)
def test_the_steps_of_a_counter(body, expected):
    steps = counters.increments(loop_with(body)[1], "m")
    assert (steps and [step.value for step in steps.values()]) == expected
