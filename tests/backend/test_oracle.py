import numba
import numpy as np
import pytest

from ast_tools.backend.oracle import NumbaOracle, native_type, plain_type
from ast_tools.compiler.frontend.source.capture import capture
from ast_tools.compiler.ir.types import BOOL, FLOAT64, INT64, Type

pytestmark = pytest.mark.quick

VECTOR = Type("array", "", 1, "C", (FLOAT64,))


def infer(function, *arguments):
    captured = capture(function)
    return NumbaOracle().infer(captured.tree(), captured, arguments)


def test_versions_are_merged_and_pruned_names_are_absent():
    def function(x, extra):
        total = 0
        for i in range(len(x)):
            total += x[i]
        if extra is not None:
            pruned = extra.nothing
            return pruned
        return total

    found = infer(function, VECTOR, NumbaOracle().type_of(None))
    assert set(found["total"]) == {INT64, FLOAT64}
    assert found["i"] == (INT64,)
    assert "pruned" not in found


def test_probes_survive_folding_and_closure_inlining():
    def half(v):
        return v / 2

    def function(x):
        squares = [k * k for k in range(3)]  # noqa: F841
        return 1 + (a := half(x[(b := len(x) - 1)])) if (c := x[0] > 0) else 0  # noqa: F841

    found = infer(function, VECTOR)
    assert (found["a"], found["b"], found["c"]) == ((FLOAT64,), (INT64,), (BOOL,))
    assert found["squares"][0].element == INT64


def test_a_closure_under_another_name_is_still_inlined():
    def function(x):
        def first():
            return x[0]

        alias = first
        value = alias()
        return value

    assert infer(function, VECTOR)["value"] == (FLOAT64,)


def test_whose_source_runs():
    plain, jitable, overloaded = (lambda a: a), (lambda a: a), (lambda a: a)
    numba.extending.register_jitable(jitable)
    numba.extending.overload(overloaded)(lambda a: lambda a: -a)
    answers = map(NumbaOracle().runs_source, (plain, jitable, overloaded, np.ones))
    assert list(answers) == [True, True, False, False]


def test_extra_names_in_scope():
    captured = capture(lambda: (made := extra))  # noqa: F821, F841
    found = NumbaOracle().infer(captured.tree(), captured.with_scope({"extra": 1.5}), ())
    assert found["made"] == (FLOAT64,)


def test_errors_name_the_users_line():
    def function(x):
        return x.missing

    line = function.__code__.co_firstlineno + 1
    with pytest.raises(numba.TypingError, match=rf'test_oracle.py", line {line}'):
        infer(function, VECTOR)


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (True, "bool"), (np.uint8(1), "uint"), (1j, "complex"), ("text", "constant"),
        (None, "constant"), (np, "constant"), (np.float32, "constant"), (len, "constant"),
        ((1, 2.0), "tuple"), ([1], "list"), (slice(1), "slice"), ({1}, "other"),
        (object(), "other"), (np.zeros((2, 2)).T, "array"),
    ],
)  # fmt: skip
def test_kinds(value, kind):
    assert NumbaOracle().type_of(value).kind == kind


def test_literal_and_omitted_have_their_values_type():
    assert plain_type(numba.types.literal(3)) == plain_type(numba.types.Omitted(3)) == INT64


def test_types_are_rebuilt_from_their_fields():
    assert native_type(BOOL) == numba.boolean
    assert native_type(VECTOR) == numba.float64[::1]
