"""Each operator and function against Numba's own, bit for bit, on awkward numbers.

The guards are taken away, so that it is the loops that answer. By default a few types run, and
under `make fuzz` all.
"""

from unittest.mock import patch

import numba
import numpy as np
import pytest
from array_support import body_of, in_loops, unscheduled
from support import FUZZ

from ast_tools.compiler.normalize.arrays import needs

# What each takes: any numbers, real ones, no booleans either, or integers.
ANY = """
    x + y; x * y - x; (x + y) * 0.1; x * 3 + 1; x == y; np.where(x != y, x, y); np.abs(x) + y
    x.astype(np.complex128) * y; np.outer(x[:, 0], y[0]); (x * y).sum(); x.sum(axis=0)
"""
REAL = """
    x / y; x / 3; (x + y) // 2; x // y; x % y; (x < y) & ~(y > 1); np.maximum(x, y) + 1
    np.sqrt(x) * y; np.exp(x / 50); (x + y).astype(np.float32) * 0.1; np.where(x > y, x + y, 2)
    x.prod(); x.mean(); x.var(); x.T.std(); x.T.sum(); x[:, ::-1].sum(); (x * y).T.sum(axis=1)
    x.min(); x.T.max(); x.T.argmin(); (x + y).argmax(); x.argmax(axis=1); x.any(); (x == x).all()
    np.nansum(x); np.nanprod(x); np.nanmean(x); np.nanstd(x); np.nanmin(x); np.nanmax(x)
    np.count_nonzero(x); x[0][y[1] > 1].mean(); x[1][x[1] > 99].mean(); x[0][y[0] != 0].sum()
"""
NUMBERS = (
    "-x - y; x ** 2 + y; (x - y) ** 3; x ** 0.5; np.clip(x, 1, 2.5); np.diff(x); z += y; z *= 3"
)
FLOATS = "z /= y; z -= x * y; z //= y; z %= y; z **= 2; z += 0.1; z[0] = y[1] * 0.1"
INTEGERS = "(x ^ y) >> 1; ~x | y; (x << 3) // 3; z //= 2; z %= x; z >>= 1; z[:] = x * 1.5; z &= x"
SAMPLE = """
    (x + y) // 2; x / y; x // y; x % y; (x - y) ** 3; np.where(x > y, x + y, 2); z += y
    x.T.std(); (x * y).T.sum(axis=1); x.T.max(); (x + y).argmax(); np.nanmean(x); x.T.sum()
"""
PAIRS = ["float32 int64", "uint8 uint8"] + bool(FUZZ) * [
    "float64 float64", "float32 float32", "float32 float64", "int32 int8", "int64 int64",
    "uint64 uint16", "int16 float32", "bool bool", "bool float32", "complex128 float64",
    "complex64 complex64",
]  # fmt: skip


def forms(first, second):
    kinds = {np.dtype(first).kind, np.dtype(second).kind}
    texts = [ANY] + [REAL] * ("c" not in kinds) + [NUMBERS] * (not kinds & {*"bc"})
    texts += [FLOATS] * (np.dtype(first).kind == "f") + [INTEGERS] * (kinds <= {*"iu"})
    found = (form.strip() for text in (texts if FUZZ else [SAMPLE]) for form in _split(text))
    # Numba refuses to store a float in place in integers, or a signed number in unsigned ones.
    refused = ["z += y"] * (np.dtype(first).kind in "iu" and "f" in kinds)
    refused += ["z *= 3", "z //= 2", "z >>= 1"] * ("u" in kinds)
    return [form for form in found if form and form not in refused]


def _split(text):
    return text.replace("\n", ";").split(";")


def awkward(dtype, seed, wild):
    random = np.random.default_rng(seed)
    values = (random.normal(size=(5, 7)) * 90).astype(np.int64 if "int" in dtype else np.float64)
    values = (
        values > 0 if dtype == "bool" else values + 1j * values[::-1] if "x" in dtype else values
    )
    values = values.astype(dtype)
    if wild:
        special = [np.nan, -0.0, np.inf, 0.0, -np.nan] if "float" in dtype else [0, 1, 1, 0, 0]
        if "int" in dtype:
            special[1:3] = np.iinfo(dtype).min if seed else 1, np.iinfo(dtype).max
        values.flat[random.permutation(values.size)[:5]] = special
    return values


@pytest.mark.parametrize("pair", PAIRS)
def test_loops_give_numbas_bits(pair, load_module):
    texts = forms(*pair.split())
    lines = [
        f"    z = x.copy()\n    {text}\n    r{at} = z" if text[0] == "z" else f"    r{at} = {text}"
        for at, text in enumerate(texts)
    ]
    results = ", ".join(f"r{at}" for at in range(len(texts)))
    source = "\n".join(["import numpy as np\ndef f(x, y):", *lines, f"    return {results}"])
    function = load_module(source).f
    kernel, reference = in_loops(function), numba.njit(function)
    for wild in (False, True):
        arguments = [awkward(dtype, seed, wild) for seed, dtype in enumerate(pair.split())]
        with unscheduled(), patch.object(needs, "build_guards", lambda _: ()):
            got, text = kernel(*arguments), body_of(kernel, *arguments)
        wrong = [
            (form, mine, theirs)
            for form, mine, theirs in zip(texts, got, reference(*arguments), strict=True)
            if _bits(mine) != _bits(theirs)
        ]
        assert not wrong
    assert text.count("# line") >= len(texts)


def _bits(value):
    """Which NaN comes of two, the compiler is free to choose."""
    array = np.asarray(value)
    plain = np.where(array != array, np.nan, array) if array.dtype.kind in "fc" else array
    return type(value), array.dtype, array.strides, plain.tobytes()
