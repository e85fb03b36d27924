"""What the analysis takes for unable to raise never does under Numba, on any awkward number."""

import itertools
import math
import operator

import numba
import numpy as np
import pytest
from numba.core.errors import NumbaError
from numba.core.registry import cpu_target
from support import check, floats, refusal, sampled
from typed_syntax import SCOPE, compiled, typed

from ast_tools import jit, tile_map, vectorize
from ast_tools.compiler.analysis.effects.raising import NEVER_RAISE, may_raise
from ast_tools.compiler.analysis.ranges.integers import operands
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.options import Options

REALS = [0.0, -0.0, 1, -1, 0.5, -2, 3, 1e-40, 1e38, -1e38, np.inf, -np.inf, np.nan]
NUMBERS = {
    "flag": np.array([False, True]),
    "byte": np.array([0, 1, -1, -2, 3, 127, -128], np.int8),
    "short": np.array([0, 1, -1, -2, 2**31 - 1, -(2**31)], np.int32),
    "whole": np.array([0, 1, -1, -2, 3, 64, 2**63 - 1, -(2**63)]),
    "unsigned": np.array([0, 1, 2, 2**63, 2**64 - 1], np.uint64),
    "single": np.array(REALS, np.float32),
    "double": np.array([*REALS, 1e308]),
    "pair": np.array([0, 1, -1, 1j, -2 + 0.5j, 1e308 + 1e308j, complex(np.inf, 0), np.nan]),
}
TYPES = {name: numba.from_dtype(values.dtype) for name, values in NUMBERS.items()}
OPERATORS = {
    "+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow",
    "<<": "lshift", ">>": "rshift", "&": "and_", "|": "or_", "^": "xor", "<": "lt", "==": "eq",
}  # fmt: skip
FUNCTIONS = [
    *"abs bool complex float int min max round".split(),
    *(f"math.{name}" for name, value in vars(math).items() if value in [*NEVER_RAISE]),
    *sorted({f"np.{f.__name__}" for f in NEVER_RAISE if isinstance(f, np.ufunc)}),
    *"np.bool_ np.int8 np.uint64 np.float32 np.complex64 numba.int32 numba.float32".split(),
]


def result_of(function, types):
    context = cpu_target.typing_context
    context.refresh()
    cpu_target.target_context.refresh()
    try:
        found = context.resolve_function_type(context.resolve_value_type(function), types, {})
    except (numba.TypingError, AssertionError, ValueError):  # It takes no such arguments.
        return None
    return found and found.return_type


def run_all(function, forms, error_model):
    """Evaluate each of these `(text, variables)` that is taken for safe, and give their count."""
    body = ["ones = 0"]
    for text, variables in forms:
        types = {variable: TYPES[source] for variable, source in variables.items()}
        if may_raise(tree := typed(text, types), Options(error_model=error_model)):
            continue
        given = tuple(syntax.type_of(operand).native for operand in operands(tree))
        if (result := result_of(function, given)) is None:
            continue
        value = f"({text})" + "[0]" * isinstance(result, numba.types.BaseTuple)
        for depth, (variable, source) in enumerate(variables.items()):
            body.append("    " * depth + f"for {variable} in {source}:")
        body.append("    " * len(variables) + f"ones += {value} == 1")
    every = compiled(NUMBERS, [*body, "return ones"], error_model=error_model)
    try:
        every.compile(tuple(map(numba.typeof, NUMBERS.values())))
    except (NumbaError, TypeError):  # Numba types a few calls for which it has no code.
        return sum(run_all(function, [form], error_model) for form in forms if len(forms) > 1)
    every(*NUMBERS.values())
    return len(body) - 1


def pairs():
    every = itertools.product(NUMBERS, repeat=2)
    alike = [(name, name) for name in ("whole", "double", "pair")]
    return [{"a": a, "b": b} for a, b in sampled(every, 3, [*alike, ("double", "whole")])]


@pytest.mark.parametrize("name", sampled(FUNCTIONS, 4, ["math.pow", "np.fmod", "np.remainder"]))
def test_safe_calls(name):
    function = eval(name, dict(SCOPE))
    counts = [function.nin] if isinstance(function, np.ufunc) else [1, 2]
    forms = [(f"{name}(a)", {"a": a}) for a in NUMBERS if 1 in counts and name not in "min max"]
    forms += [(f"{name}(a, b)", variables) for variables in pairs() if 2 in counts]
    assert run_all(function, forms, "python")


@pytest.mark.parametrize("sign", sampled(OPERATORS, 1, ["/", "%"]))
def test_safe_operators(sign):
    forms = [(f"a {sign} b", variables) for variables in pairs()]
    function = getattr(operator, OPERATORS[sign])
    by_constants = [(f"a {sign} {b}", {"a": a}) for a in NUMBERS for b in (2, 0.5)]
    assert run_all(function, forms, "numpy") + run_all(function, by_constants, "python")


VECTOR, EMPTY = np.ones(3), np.ones(0)


@pytest.mark.parametrize(
    "text, a, b",
    sampled(
        [
            ("math.pow(a, b)", 0.0, -2),
            ("a ** b", 0, -2),
            ("a / b", 1j, 0.0),
            ("round(a, b)", 1.0, -(2**63)),
            ("max(a)", EMPTY, 0),
            ("min(a)", EMPTY, 0),
            ("bool(a)", VECTOR, 0),
            ("1 if a else 2", VECTOR, 0),
            ("a @ b", VECTOR, EMPTY),
            ("len(a < b)", VECTOR, EMPTY),
            ("len(np.add(a, b))", VECTOR, EMPTY),
        ],
        2,
    ),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_raises_is_known_to(text, a, b):
    with pytest.raises((ValueError, ArithmeticError, AssertionError, StopIteration)):
        compiled("ab", [f"return {text}"], error_model="numpy" if "/" in text else "python")(a, b)
    types = {"a": numba.typeof(a), "b": numba.typeof(b)}
    assert may_raise(typed(text, types), Options(error_model="numpy"))


def test_an_optional_may_be_none():
    types = {"a": numba.optional(numba.float64), "b": numba.optional(numba.float64[:])}
    for text in ("a + 1", "abs(a)", "a > 1", "-a", "b.size", "len(b)"):
        assert may_raise(typed(text, types), Options())
    assert not may_raise(typed("a is None", types), Options())


def test_lanes_that_are_off_raise_nothing():
    def masked(x, z, d, out):
        for i in range(len(x)):
            if x[i] != 0:
                out[i] = math.pow(x[i], -2)
            if x[i] < 0:
                out[i] = abs(z / d)

    def make():
        return np.arange(21.0) % 3, 1j, 0.0, np.zeros(21)

    check(vectorize("i")(masked), make)
    reference = numba.njit(masked, error_model="numpy")
    check(jit(error_model="numpy")(vectorize("i")(masked)), make, reference=reference)


def test_a_companion_that_may_raise_is_refused():
    def peak(x, y):
        best, beside = -np.inf, 0.0
        for i in range(len(x)):
            if x[i] > best:
                best, beside = x[i], max(y[i:3])
        return best, beside

    assert "cannot raise" in refusal(tile_map(peak), floats(9), floats(9))
