"""Each function of vector math, against a wider type, and in every form that computes it."""

import cmath
import functools
import math
import platform
from pathlib import Path

import accuracy
import mpmath
import numpy as np
import pytest
from accuracy import LIMIT, NAMES, every_function

from ast_tools import jit, vectorize

DTYPES = [np.float32, np.float64]
scalar = jit(math="vector")(every_function)


def computed(kernel, x, y):
    kernel(x, y, out := np.empty_like(x))
    return out


@functools.cache
def measured(dtype):
    x, y = accuracy.arguments(dtype, 6000)
    return x, y, computed(scalar, x, y)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_within_the_limit_and_right_on_special_values(name, dtype):
    x, y, got = (rows[NAMES.index(name)] for rows in measured(dtype))
    error, where = accuracy.worst(name, got, x, y)
    assert error <= LIMIT, where


def test_the_measure_sees_what_is_wrong():
    true = np.array([1.0, 1.0, 0.0, np.nan, 1e39, 1e-45])
    got = np.array([1 + 5 * 2.0**-23, np.nan, -0.0, 1.0, 3e38, 1.4e-44], np.float32)
    assert (accuracy.errors(got, true) > LIMIT).all()


@pytest.mark.parametrize(("dtype", "lanes"), [(np.float32, 19), (np.float64, 3)])
def test_a_lane_and_a_tail_have_the_bits_of_a_scalar(dtype, lanes):
    x, y, want = measured(dtype)
    # Shuffled, so that lanes which need a slow path sit beside lanes which do not.
    order = np.random.default_rng(0).permutation(x.shape[1] // lanes * lanes - 1)
    got = computed(vectorize("i", lanes)(scalar), x[:, order].copy(), y[:, order].copy())
    bits = f"u{got.itemsize}"
    differing = got.view(bits) != np.ascontiguousarray(want[:, order]).view(bits)
    assert [name for name, row in zip(NAMES, differing, strict=True) if row.any()] == []


def test_fastmath_does_not_reach_inside():
    x, y, want = measured(np.float64)
    got = computed(jit(fastmath=True)(every_function), x, y)
    finite = np.isfinite(x) & np.isfinite(y) & np.isfinite(want)
    np.testing.assert_array_equal(got[finite], want[finite])


@pytest.mark.parametrize("dtype", DTYPES)
def test_results_that_are_floats_come_out_exactly(dtype):
    most = 10 if dtype == np.float32 else 22
    n = np.resize(np.arange(most + 1), 500)
    whole = np.arange(500) % 200 + 1
    tens, small = np.array([float(10 ** int(k)) for k in n]), np.resize(np.arange(2, 16), 500)
    cases = {
        "exp2": (n, n, 2.0**n),
        "log2": (2.0**-n, n, -n),
        "log10": (tens, n, n),
        "cbrt": (-(whole**3), n, -whole),
        "hypot": (3 * whole, 4 * whole, 5 * whole),
        "pow": (np.where(n > 6, 10, small), n, np.where(n > 6, tens, small ** np.minimum(n, 6))),
    }
    x, y = np.ones((2, len(NAMES), 500), dtype)
    for name, (first, second, _) in cases.items():
        x[NAMES.index(name)], y[NAMES.index(name)] = first, second
    got = computed(scalar, x, y)
    for name, (_, _, want) in cases.items():
        np.testing.assert_array_equal(got[NAMES.index(name)], want, name)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="every other CPU has FMA")
def test_within_the_limit_without_fma(run_script):
    script = """
        import sys

        sys.path.insert(0, sys.argv[1])
        import accuracy
        import numpy as np

        from ast_tools import jit
        from ast_tools.host.target import host

        assert not host().has_fma
        kernel, found = jit(math="vector", cache=False)(accuracy.every_function), []
        for dtype in np.float32, np.float64:
            x, y = accuracy.arguments(dtype, 3000)
            kernel(x, y, out := np.empty_like(x))
            found += [accuracy.worst(*row)[0] for row in zip(accuracy.NAMES, out, x, y)]
        print(max(found))
    """
    assert float(run_script(script, Path(__file__).parent, NUMBA_CPU_NAME="generic")) <= LIMIT


@jit(math="vector")
def both_exponentials(z):
    out = np.empty_like(z)
    for i in range(len(z)):
        out[i] = cmath.exp(z[i])
    return out, np.exp(z)


@pytest.mark.parametrize("dtype", DTYPES)
def test_complex_exp(dtype):
    specials = accuracy.special_values(dtype)
    x, y = (accuracy.samples(name, dtype, 900)[0] for name in ("exp", "sin"))
    limit = math.log(np.finfo(dtype).max)
    x = np.concatenate([np.repeat(specials, len(specials)), x, [limit + 0.2, limit + 30]])
    y = np.concatenate([np.tile(specials, len(specials)), y, [1.0, 1e-20]])
    z = np.empty(len(x), np.result_type(dtype, np.complex64))
    z.real, z.imag = x, y
    got, from_numpy = both_exponentials(z)
    np.testing.assert_array_equal(got.view(dtype), from_numpy.view(dtype))
    with np.errstate(all="ignore"):
        want = np.exp(z.astype(np.complex128))
    low, angled = np.zeros_like(want), np.isfinite(z.imag)
    with mpmath.workprec(100):
        for at in np.flatnonzero((abs(z.real) < 1500) & angled & (z.imag != 0)):
            true = mpmath.exp(complex(z[at]))
            want[at] = complex(true)
            low[at] = complex(true - want[at]) if np.isfinite(want[at]) else 0
    for part in (np.real, np.imag):
        errors = accuracy.errors(part(got)[angled], part(want)[angled], part(low)[angled])
        assert errors.max() <= LIMIT, z[angled][errors.argmax()]
        # Without an angle, C leaves the signs open.
        np.testing.assert_array_equal(abs(part(got)[~angled]), abs(part(want)[~angled]))
