"""Affine expressions, and the solver's answers about conditions on them."""

import ast

import pytest
from ir_support import snippet

from ast_tools.compiler.analysis.ranges import integers, solver
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, Affine, at_most, equal, less


def parse(expression):
    return snippet(f"return {expression}").body[0].node.value


def affine(expression, changed=()):
    return integers.evaluate(parse(expression), changed)


def condition(test):
    return integers.evaluate_test(parse(test)).true


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("2 * (n + 3) - n", "n + 6"),
        ("n - n", "0"),
        ("(4 * n + 7) // 2", "2 * n + 3"),
        ("(4 * n + 7) % 2", "1"),
        ("(n + 1) // 2", "(n + 1) // 2"),
        ("n << 3", "8 * n"),
        ("n & 7", "n % 8"),
        ("~n", "-n - 1"),
        ("min(n, n + 1)", "n"),
        ("max(n, max(m, n + 1))", "max(n + 1, m)"),
        ("a.size + a.shape[0] - len(a)", "len(a)"),
        ("n * m - m * n", "0"),
    ],
)
def test_normal_forms(expression, expected):
    assert ast.unparse(affine(expression).node()) == expected


@pytest.mark.parametrize("expression", ["ints[0]", "n ^ 5", "n + m", "n * 2654435761 * m"])
def test_loads_bit_tricks_and_changed_variables_are_opaque(expression):
    assert affine(expression, changed={"m"}).is_opaque


@pytest.mark.parametrize(
    ("expression", "slope"), [("3 * n + m", 3), ("m", 0), ("n // 2", None), ("n * m", None)]
)
def test_slope_in_n(expression, slope):
    (n,) = affine("n").symbols()
    assert affine(expression).slope(n) == slope


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("0 < n < 2", True),
        ("0 < n < 1", False),  # Symbols are integers.
        ("2 * n == 2 * m + 1", False),
        ("n % 4 == 1 and n % 2 == 0", False),
        ("n % 4 == 1 and n % 3 == 0", True),
        ("len(a) < 0", False),
        ("n > 0 and m > 0 and n * m < 0", False),
        ("min(n, m) > n", False),
    ],
)
def test_satisfiability(test, expected):
    assert solver.is_satisfiable(condition(test)) == expected


@pytest.mark.parametrize(
    ("known", "wanted", "expected"),
    [
        ("0 <= n < m", "m >= 1", True),
        ("0 <= n < m", "m >= 2", False),
        ("n >= 0", "n // 2 <= n", True),
        ("n != 0", "n // 2 <= n", False),  # -2 // 2 is -1.
        ("n > 3 or n < -3", "n != 0", True),
    ],
)
def test_implication(known, wanted, expected):
    assert solver.implies(condition(known), condition(wanted)) == expected


def test_a_solution_is_the_smallest_that_is_not_negative():
    solution = solver.find_solution(condition("n % 5 == 3 and n % 3 == 1"))
    assert list(solution.values()) == [13]
    assert solver.find_solution(condition("0 < n < 1")) is None


def test_projection_eliminates_a_loop_index():
    i, n = Affine.of(integers.fresh_index()), affine("n")
    in_loop = at_most(0, i) & less(i, n)
    reaches_ten = in_loop & equal(i * 2, 10)
    assert ast.unparse(solver.project(reaches_ten).node()) == "n > 5"
    assert solver.project(reaches_ten, given=less(100, n)) == TRUE
    assert solver.project(reaches_ten, given=less(n, 3)) == FALSE
