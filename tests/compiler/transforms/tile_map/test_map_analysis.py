"""The integer reasoning beneath the dependence analysis, against plain arithmetic."""

import ast
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ast_tools.compiler.analysis.accesses.views import WHOLE, Coordinate, Slice
from ast_tools.compiler.analysis.ranges import integers, solver
from ast_tools.compiler.analysis.ranges.affine import Affine, apply_op, at_most, equal, every, less
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import INT64

pytestmark = pytest.mark.quick

i = Affine.of(integers.fresh_index(syntax.name("i", INT64)))
n = integers.parameter(syntax.name("n", INT64))
small = st.integers(-9, 9)


def python_value(formula, **values):
    return eval(ast.unparse(formula.node()), values)


@settings(max_examples=60)
@given(small, small, st.integers(1, 5), small, small)
def test_formulas_and_conditions_print_as_they_compute(a, b, divisor, at, size):
    formula = apply_op("min", [(i * a + n) // divisor, (i - b) % divisor]) - n
    want = min((at * a + size) // divisor, (at - b) % divisor) - size
    assert python_value(formula, i=at, n=size) == want
    assert python_value(~less(formula, b), i=at, n=size) == (want >= b)


@settings(max_examples=20)
@given(st.integers(1, 4), small)
def test_a_projection_holds_where_some_iteration_does(scale, offset):
    found = solver.project(at_most(0, i) & less(i, n) & equal(i * scale + offset, n))
    for size in range(-2, 20):
        assert python_value(found, n=size) == any(k * scale + offset == size for k in range(size))


@pytest.mark.parametrize(
    ("first", "second"), [*itertools.product((-7, -1, 0, 3, 8), (-4, 0, 2, 9))]
)
def test_what_is_assumed_of_a_division_is_true(first, second):
    quotient, remainder = integers.divide(i, n)
    values = [(n, 3), (i, first), (quotient, first // 3), (remainder, first % 3)]
    values += [(i.primed, second), (quotient.primed, second // 3), (remainder.primed, second % 3)]
    assert solver.is_satisfiable(every(equal(*pair) for pair in values))


def test_a_quotient_and_a_remainder_tell_iterations_apart():
    quotient, remainder = integers.divide(i, n)
    later, same = less(0, n) & less(i, i.primed), equal(remainder, remainder.primed)
    assert solver.is_satisfiable(later & same)
    assert not solver.is_satisfiable(later & same & equal(quotient, quotient.primed))


def test_an_index_into_a_slice_stays_inside_it():
    place = WHOLE.slice(Slice(i, i + 4, 1), n).at(n, signed=True)
    assert isinstance(place, Coordinate) and place.value == i + n
    assert solver.implies(place.within, less(n, 4))
    assert not solver.implies(place.within, less(n, 3))
