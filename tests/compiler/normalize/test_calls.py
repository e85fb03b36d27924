"""`ir.resolve_call` finds a call's target, binds its arguments, and reads its callee."""

import ast

import numba
import pytest
from numba.extending import overload

from ast_tools.backend.oracle import NumbaOracle
from ast_tools.compiler import ir
from ast_tools.compiler.frontend.reading import Reader
from ast_tools.compiler.frontend.source.capture import capture
from ast_tools.compiler.ir.types import FLOAT64, INT64
from ast_tools.compiler.options import Options


def returned_call(function):
    """Return the function typed for one float, and the call in its last statement."""
    caller = Reader(NumbaOracle(Options()), Options()).read_normalized(capture(function), [FLOAT64])
    return caller, caller.body[-1].node.value


def texts(arguments):
    return [(name, ast.unparse(node)) for name, node in arguments.items()]


@numba.njit
def affine(v, gain=2, offset=0.5):
    return v * gain + offset


@numba.njit
def first(v, weights=(1, 2)):
    return v * weights[0]


@numba.njit
def count(*values):
    return len(values)


def twice(v):
    raise NotImplementedError


@overload(twice)
def _twice(v):
    return lambda v: 2 * v


def test_arguments_are_in_order_of_evaluation_with_defaults_last():
    call = ir.resolve_call(*returned_call(lambda x: affine(offset=x + 1, v=x)))
    assert (call.name, call.parameters) == ("affine", ("v", "gain", "offset"))
    assert texts(call.arguments) == [("offset", "x + 1"), ("v", "x"), ("gain", "2")]
    assert call.callee.types["v"] == {FLOAT64} and call.callee.types["gain"] == {INT64}
    assert call.untyped_callee.types is None


def test_a_default_that_is_no_literal_can_be_analysed_but_not_written_out():
    call = ir.resolve_call(*returned_call(lambda x: first(x)))
    assert call.arguments is None and call.defaults == {"weights": (1, 2)}
    assert call.callee is not None


def test_a_nested_function_is_found_through_its_variable():
    def kernel(x):
        shift = lambda v, by=1: v + by  # noqa: E731
        return shift(x)

    call = ir.resolve_call(*returned_call(kernel))
    assert call.is_nested and call.name == "shift" and call.callee is None
    assert texts(call.arguments) == [("v", "x"), ("by", "1")]
    assert ast.unparse(call.untyped_callee.body[0].node) == "return v + by"


def test_an_overload_is_read_only_when_asked_for():
    caller, node = returned_call(lambda x: twice(x))
    assert ir.resolve_call(caller, node).callee is None
    call = ir.bind_call(caller, node, twice, {0: node.args[0]}, follow_overloads=True)
    assert ast.unparse(call.callee.body[0].node) == "return 2 * v"


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x: abs(x),
        lambda x: count(x, x),
        lambda x: affine(*(x, 3)),
    ],
)
def test_builtins_and_starred_calls_are_not_resolved(kernel):
    assert ir.resolve_call(*returned_call(kernel)) is None
