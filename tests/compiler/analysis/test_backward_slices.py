"""The statements of a loop's body that the variable `x` depends on."""

import ast

import pytest
from ir_support import snippet

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import slicing


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = a[i]; y += t; x += t; b[i] = x", ["t = a[i]", "x += t"]),
        ("b[i] = x", []),
        ("x += y; y = a[i]", ["x += y", "y = a[i]"]),  # The next iteration reads `y`.
        ("t = a[i] > 0\n  if t: x += 1; b[i] = 0", ["t = a[i] > 0", "t", "x += 1"]),
        ("if flag: y += 1\n  else: x += 1", ["not flag", "x += 1"]),
        ("if flag: continue\n  x += 1", ["flag", "continue", "x += 1"]),
        ("x += 1\n  if flag: continue\n  y += 1", ["x += 1"]),
        ("while flag:\n    x += 1\n    if y > 0: break", ["flag", "x += 1", "y > 0", "break"]),
    ],
)
def test_the_statements_and_tests_that_are_kept(body, expected):
    (loop,) = snippet(f"for i in range(n):\n  {body}").body
    kept = slicing.extract(loop.body, slicing.backward_slice(loop.body, ["x"]))
    assert [ast.unparse(statement.leaves[0]) for statement in ir.walk(kept)] == expected
