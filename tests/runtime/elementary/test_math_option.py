"""Where `jit(math="vector")` reaches, where it does not, and what `optimize` makes of it."""

import math
import pickle
import re
import sys

import numba
import numpy as np
import pytest
from numba.extending import register_jitable
from support import assert_golden, assert_identical, floats

import ast_tools
from ast_tools import jit, optimize, vectorize
from ast_tools.backend.settings import Settings
from ast_tools.random import normal
from benchmarks import vector_math_kernels as kernels

X = floats(203)


def waves(x):
    return np.sin(x) + np.abs(x) ** 0.3


@numba.njit
def compiled_helper(x):
    return math.sin(x) + math.pow(abs(x), 0.3)


@register_jitable
def jitable_helper(x):
    return math.sin(x) + pow(abs(x), 0.3)


def spellings(x):
    out = np.empty((5, len(x)))
    for i in range(len(x)):
        out[0, i] = math.sin(x[i]) + np.power(abs(x[i]), 0.3)
        out[1, i], out[2, i] = waves(x[i]), compiled_helper(x[i])
        out[3, i] = jitable_helper(x[i])
    out[4] = np.sin(x) + np.abs(x) ** 0.3
    return out


def wave(x):
    return math.sin(x) + abs(x) ** 0.3


def test_every_spelling_gets_the_same_bits_and_nothing_else_does():
    got = jit(math="vector")(spellings)(X)
    assert (got == got[0]).all()
    libm = [wave(x) for x in X]
    assert got[0].tolist() != libm
    np.testing.assert_allclose(got[0], libm, atol=1e-15, rtol=1e-15)
    assert [compiled_helper(x) for x in X] == libm
    for kernel, want in [
        (jit(wave), libm),
        (jit(fastmath=True, math="libm")(wave), libm),
        (jit(fastmath=True)(wave), got[0].tolist()),
        (ast_tools.njit(fastmath=True)(wave), [*map(numba.njit(fastmath=True)(wave), X)]),
        (ast_tools.njit(math="vector")(wave), got[0].tolist()),
        (pickle.loads(pickle.dumps(jit(math="vector")(wave))), got[0].tolist()),
    ]:
        assert [kernel(x) for x in X] == want, kernel


@pytest.mark.parametrize(
    ("fastmath", "expected"),
    [
        (None, "libm"),
        (False, "libm"),
        ({"contract"}, "libm"),
        (True, "vector"),
        ({"afn"}, "vector"),
    ],
)
def test_what_fastmath_implies(fastmath, expected):
    settings = Settings(fastmath=fastmath)
    del vars(settings)["math"]  # as in a pickle that version 0.1.0 stored
    assert settings.options().math == expected


def test_an_unknown_value_lists_the_two():
    with pytest.raises(ValueError, match="math must be 'libm' or 'vector', not 'svml'"):
        jit(math="svml")
    with pytest.raises(ValueError, match="'libm' or 'vector'"):
        ast_tools.njit(math="svml")(wave)


def powers(x, y, out):
    for i in range(len(x)):
        out[0, i], out[1, i], out[2, i] = x[i] ** 2.0, x[i] ** 0.5, x[i] ** -1.5
        out[3, i], out[4, i], out[5, i] = x[i] ** y[0], x[i] ** y[1], x[i] ** y[2]


def test_a_constant_exponent_changes_no_bit():
    x = np.concatenate([X, [0.0, -0.0, np.inf, -np.inf, 1e-310, 1e308]])
    jit(math="vector")(powers)(x, (2.0, 0.5, -1.5), out := np.empty((6, len(x))))
    assert_identical(out[:3], out[3:])
    assert_identical(out[0, :-2], x[:-2] ** 2)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python gained math.cbrt in 3.11")
def test_cbrt_from_math():
    @jit(math="vector")
    def roots(x):
        return math.cbrt(x), math.cbrt(-27)

    assert roots(np.float32(3.375)) == (1.5, -3.0)


def rotated(angle, x, y):
    for i in range(len(angle)):
        if x[i] > 0:
            y[i] = np.exp(x[i]) * np.cos(angle[i]) - np.sin(angle[i])


@pytest.mark.quick
def test_source_keeps_the_names_and_runs_alone(load_module):
    kernel = vectorize("i", 8)(jit(math="vector")(rotated))
    source = str(kernel.source(X, X, X))
    assert_golden("vector_math", source)
    saved, scalar = load_module(source).rotated, jit(math="vector")(rotated)
    for shift in (-9, -1.3, 0, 9):  # from no active lane to all of them
        results = np.zeros((2, len(X)))
        saved(X, X + shift, results[0])
        scalar(X, X + shift, results[1])
        assert_identical(*results)
    llvm = saved.inspect_llvm(saved.signatures[0])
    entry = next(part for part in llvm.split("\ndefine ")[1:] if "rotated" in part.split("\n")[0])
    # The loop and its tail have 8 lanes each, for `sin` and `cos` together. LLVM may add its own.
    assert 16 <= sum(map(int, re.findall(r"call .*@ast_tools.sin_and_cos.v(\d+)f64", entry))) < 32


def mixture(x, centres):
    total = 0.0
    for i in range(len(x)):
        density = 0.0
        for k in range(len(centres)):
            density += math.exp(-((x[i] - centres[k]) ** 2))
        total += math.log(density)
    return total


def regression(rows, weights):
    loss = 0.0
    for i in range(len(rows)):
        score = 0.0
        for k in range(len(weights)):
            score += rows[i, k] * weights[k]
        loss += math.log1p(math.exp(score))
    return loss


def paths(out):
    for path in range(len(out)):
        price = 1.0
        for step in range(20):
            price += 0.01 * price * normal(1, path, step)
        out[path] = price


@pytest.mark.parametrize(
    ("function", "arguments", "loops"),
    [
        (kernels.softmax, [floats(2, 2)] * 2, "j#1 j#2"),
        (mixture, [X, X], "i"),
        (paths, [X], "path"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_optimize_chooses_lanes_and_threads(function, arguments, loops):
    kernel = optimize(jit(fastmath=True, backend="python")(function))
    # Small inputs and short rows have versions of their own.
    schedule = kernel.explain(*arguments).schedule
    steps = [step for step in schedule if not re.search("cutoff|specialize|_short", step)]
    assert steps[0].startswith("tile_map")
    assert [step.split('"')[:2] for step in steps[1:]] == [["vectorize(", x] for x in loops.split()]


def test_njit_chooses_lanes_too():
    for parallel in (False, True):
        kernel = ast_tools.njit(parallel=parallel, fastmath=True)(kernels.softplus)
        source = str(kernel.source(X, X))
        assert "apply(np.exp, load(x, i))" in source and ("run_" in source) == parallel


def test_short_rows_take_lanes_and_long_ones_do_not():
    kernel = optimize(threads=False)(jit(fastmath=True)(regression))
    assert "if len(weights) > 32:" in str(kernel.source(floats(2, 2), X))
    for width in (0, 5, 40):
        rows, weights = floats(1003, width), floats(width)
        assert kernel(rows, weights) == pytest.approx(np.logaddexp(0, rows @ weights).sum())


def sums(x):
    both, single, zero = 0, np.float32(0), -0.0
    for i in range(len(x)):
        if x[i] > 1:
            continue
        both += math.exp(x[i])
        if x[i] < 0:
            both = both - 1e6 * math.erf(x[i])
        single = np.float32(x[i]) + single
        both += 3
        if x[i] > 9:
            zero += 1.0
    return both, single, zero


def test_sums_of_costly_terms_keep_their_order_in_lanes():
    scalar = jit(math="vector")(sums)
    in_lanes = vectorize("i", 4)(scalar)
    for count in (0, 1, 4, 7, len(X)):
        assert_identical(in_lanes(X[:count]), scalar(X[:count]))
    with pytest.raises(ast_tools.TransformError, match="reassociate=True"):
        vectorize("i", 4)(sums)(X)


def recurrence(x):
    state = 0.0
    for i in range(len(x)):
        state = math.tanh(state + x[i])
    return state


def test_explain_names_the_option_only_where_it_would_help():
    for kernel in (optimize(kernels.gelu), ast_tools.njit(kernels.gelu)):
        told = kernel.explain(X, X.copy())
        assert "the C library's `tanh`" in told and 'jit(math="vector")' in told
    assert "math=" not in jit(recurrence).explain(X)
