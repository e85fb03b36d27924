"""What may raise, and which divisors are not zero. `test_raising.py` checks this against Numba."""

import ast

import pytest
from ir_support import snippet

from ast_tools.compiler.analysis import nonzero
from ast_tools.compiler.analysis.effects.raising import may_raise


@pytest.mark.parametrize(
    ("statement", "options", "expected"),
    [
        ("y = x * n + 1", {}, False),
        ("y = x / 2", {}, False),
        ("y = x / n", {}, True),
        ("y = x / n", {"error_model": "numpy"}, False),
        ("m = n % 0", {}, True),
        ("m = n**2", {}, False),
        ("m = n**m", {}, True),  # 0 ** -1
        ("y = math.sqrt(x)", {}, False),  # Compiled code gives a NaN.
        ("y = a[n]", {}, False),
        ("y = a[n]", {"boundscheck": True}, True),
        ("c = a[::2]", {}, False),
        ("c = a[::n]", {}, True),  # A step of zero raises.
        ("a[:] = x", {}, False),
        ("a[:] = b", {}, True),  # The lengths may differ.
        ("x, y = y, x", {}, False),
        ("x, y = a", {}, True),
        ("assert flag", {}, True),
    ],
)
def test_statements(statement, options, expected):
    function = snippet(statement, **options)
    assert may_raise(function.body[0].node, function.options) == expected


@pytest.mark.parametrize(
    ("divisor", "expected"),
    [
        ("1 + math.exp(a[i])", []),
        ("max(a[i], 0.5)", []),
        ("a[i] * a[i] + 1e-9", []),
        ("y", ["y == 0"]),
        ("math.sqrt(a[i] ** 2 + y)", ["not y >= 1e-12"]),
        ("math.exp(a[i])", None),  # It may underflow.
        ("a[i] * b[i] + 1", None),
        ("ints[i] * ints[i] + 1", None),  # The analysis bounds only floats.
    ],
)
def test_the_guards_that_keep_a_divisor_from_zero(divisor, expected):
    function = snippet(f"for i in range(n): x = 1 / ({divisor})")
    (loop,) = function.body
    (statement,) = loop.body
    tests = nonzero.zero_tests(function, statement, statement.node.value.right, loop)
    assert (tests and [ast.unparse(test) for test in tests]) == expected
