"""Upward-exposed uses, loop-carried variables, liveness, jumps and invariants."""

import ast

import pytest
from ir_support import snippet

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x = y", "y"),
        ("x = 1.0; y = x", ""),
        ("x += 1", "x"),
        ("a[n] = x", "a n x"),  # A store reads the variable that holds the array.
        ("if flag: x = 1.0\ny = x", "flag x"),
        ("if flag: x = 1.0\nelse: x = 2.0\ny = x", "flag"),
        ("if flag: x = 1.0\nelse: return\ny = x", "flag"),
        ("for i in range(n): x = 1.0\ny = x", "n x"),  # The loop may be empty.
        ("for i in range(3): x = 1.0\ny = x", ""),
        ("y = flag and (x := 1.0) > 0\ny = x", "flag x"),
    ],
)
def test_upward_exposed_variables_may_be_read_before_they_are_assigned(code, expected):
    assert flow.upward_exposed(snippet(code).body) == set(expected.split())


@pytest.mark.parametrize(
    ("body", "carried", "assigned_first"),
    [
        ("x += a[i]", "x", ""),
        ("x = a[i]; b[i] = x", "", "x"),
        ("b[i] = x; x = a[i]", "x", ""),
        ("x, y = y, x", "x y", ""),
        ("b[i] = x", "", ""),  # Nothing assigns it.
        ("a += 1", "", ""),  # This changes the elements, and not the variable.
        ("if a[i] > 0: x = a[i]\n  b[i] = x", "x", ""),
        ("if flag: x = a[i]\n  else: x = 0.0\n  b[i] = x", "", "x"),
        ("if a[i] > 0: continue\n  x = a[i]\n  b[i] = x", "", ""),
    ],
)
def test_variables_of_a_loop(body, carried, assigned_first):
    (loop,) = snippet(f"for i in range(n):\n  {body}").body
    assert flow.loop_carried(loop) == set(carried.split())
    assert flow.assigned_first(loop.body) == set(assigned_first.split())


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x = 0.0\nreturn x + y", "x y"),
        ("x = 0.0\nx = y\nreturn x", "y"),
        ("x = 0.0\nif flag: x = y\nreturn x", "flag x y"),
        ("for i in range(n):\n  y = x\n  x = 0.0", "x"),  # The next iteration reads it.
        ("for i in range(n):\n  y = x\n  x = 0.0\n  break", ""),
        ("while flag:\n  x = 0.0", "flag"),
    ],
)
def test_liveness_after_the_assignment_of_zero(code, expected):
    function = snippet(code)
    (zero,) = (s for s in ir.walk(function.body) if ast.unparse(s.leaves[0]) == "x = 0.0")
    assert flow.live_after(function, zero) == set(expected.split())


def test_a_variable_that_only_the_loop_itself_reads_is_not_live_outside_it():
    function = snippet("for i in range(n):\n  for j in range(m): x += a[j]\nreturn y")
    inner = ir.loops(function.body)[1]
    assert flow.live_after(function, inner) == {"a", "m", "x", "y"}
    assert flow.live_outside(function, inner) == {"m", "y"}


@pytest.mark.parametrize(
    ("body", "jumps", "always_exits"),
    [
        ("x += 1", [], False),
        ("if flag: break", [ast.Break], False),
        ("if flag: break\n  else: continue", [ast.Break, ast.Continue], True),
        ("for j in range(m): break", [], False),
        ("for j in range(m): return", [ast.Return], False),
        ("raise ValueError", [], True),
    ],
)
def test_jumps_out_of_a_loop(body, jumps, always_exits):
    (loop,) = snippet(f"for i in range(n):\n  {body}").body
    assert [type(jump) for jump in flow.jumps(loop.body)] == jumps
    assert flow.always_exits(loop.body) == always_exits


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("2 * n + 1", True),
        ("min(len(a), grid.shape[1])", True),
        ("n // 2", True),
        ("n + m", False),
        ("2 // n", False),  # It may raise.
        ("ints[0]", False),  # A store may change it.
    ],
)
def test_invariance_in_a_loop_that_assigns_m(expression, expected):
    (statement,) = snippet(f"return {expression}").body
    assert flow.is_invariant(statement.node.value, {"m"}) == expected
