"""The verifier finds each kind of fault, and the IR's own types and simplifier agree with Numba."""

import ast
import itertools
import operator
from dataclasses import replace

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import check, floats

from ast_tools import jit, optimize, tile_map
from ast_tools.backend.oracle import NumbaOracle, native_type, plain_type
from ast_tools.compiler import ir, pipeline
from ast_tools.compiler.frontend.source.capture import capture
from ast_tools.compiler.ir import simplify, syntax, typing
from ast_tools.compiler.ir.types import INT64, number_type
from ast_tools.compiler.ir.verify import InvalidIR, verify
from ast_tools.compiler.options import Options


def total_of(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    return total


@pytest.fixture(scope="module")
def mapped():
    oracle = NumbaOracle()
    types = [oracle.type_of(np.zeros(1))]
    return pipeline.apply_steps(
        capture(total_of), tile_map(8)(total_of)._steps, Options(), oracle, types
    )


def test_walk_and_clone_reach_the_code_of_partial_results(mapped):
    texts = [syntax.key(leaf) for s in ir.walk(mapped.body) for leaf in s.leaves]
    assert "total += total_part" in texts
    twin = ir.clone(mapped.body)
    assert [syntax.key(leaf) for s in ir.walk(twin) for leaf in s.leaves] == texts
    verify(replace(mapped, body=mapped.body + twin))


def with_attribute(statement):
    (new,) = ir.clone((statement,))
    new.node.value.small = True
    return new


@pytest.mark.parametrize(
    ("extra", "fault"),
    [
        (lambda first: first, "two places"),
        (lambda first: ir.assign("other", first.node.value), "two places"),
        (lambda first: ir.assign("other", ast.Name("total", ast.Load())), "no type"),
        (with_attribute, "undeclared attribute `small`"),
    ],
)
def test_the_verifier_names_a_fault(mapped, extra, fault):
    with pytest.raises(InvalidIR, match=fault):
        verify(replace(mapped, body=(*mapped.body, extra(mapped.body[0]))))


NUMBERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64"
OPERATORS = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.BitAnd: operator.and_,
    ast.BitXor: operator.xor, ast.LShift: operator.lshift, ast.RShift: operator.rshift,
}  # fmt: skip


@pytest.mark.parametrize("op", OPERATORS)
def test_derived_types_are_numbas(op):
    context, asked = numba.njit(lambda: 0).typingctx, 0
    context.refresh()
    for pair in itertools.product(map(number_type, NUMBERS.split()), repeat=2):
        try:
            found = context.resolve_function_type(OPERATORS[op], tuple(map(native_type, pair)), {})
        except numba.TypingError:
            continue
        if found:
            asked += 1
            assert typing.operator_type(op(), *pair) == plain_type(found.return_type), pair
    assert asked >= 81


def integers(parts):
    def binary(left, op, right):
        return syntax.copy_with(ast.BinOp(left, op(), right), type=INT64)

    return st.builds(binary, parts, st.sampled_from([ast.Add, ast.Sub, ast.Mult]), parts)


def fold_tree(node):
    return simplify.fold_node(syntax.map_children(node, fold_tree))


LEAVES = st.sampled_from("ijk").map(lambda name: syntax.name(name, INT64))


@given(st.recursive(LEAVES | st.integers(-3, 3).map(syntax.literal), integers, max_leaves=8))
def test_the_simplifier_keeps_the_value(node):
    values = {"i": 1009, "j": -31, "k": 7}
    assert eval(syntax.key(fold_tree(node)), values) == eval(syntax.key(node), values)


def test_a_loop_is_not_taken_for_one_over_tiles_by_its_name():
    def plain(x, out):
        for i in range(len(x)):
            out[i] = 2 * x[i]

    def outer(x, out):
        for i_outer in range(len(x)):
            out[i_outer] = 2 * x[i_outer]

    def edge(x, out):
        for i_edge in range(len(x)):
            out[i_edge] = 2 * x[i_edge]

    def schedule(function):
        kernel = jit(backend="python")(optimize(function))
        check(kernel, lambda: (floats(9), floats(9, seed=1)), reference=function)
        steps = kernel._latest().rewritten.schedule
        return [step.replace("i_outer", "i").replace("i_edge", "i") for step in steps]

    assert schedule(plain) == schedule(outer) == schedule(edge) != []
