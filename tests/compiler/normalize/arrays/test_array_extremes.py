"""Every converted operator and function against Numba's own, on the extremes of each type.

The operands hold every pair of extreme values. The guards are taken away, so that it is the loops
that answer. By default a few forms run, and under `make fuzz` all, on many pairs of types.
"""

from unittest.mock import patch

import numba
import numpy as np
import pytest
from array_support import body_of, in_loops, unscheduled
from numba.core.errors import NumbaError
from numba.np.ufunc_db import get_ufuncs
from support import FUZZ

from ast_tools.compiler.normalize.arrays import needs
from ast_tools.numba_api.inference import variable_types

pytestmark = pytest.mark.optimized

# `w` is `y` without -1, on which Numba's own remainder ufunc traps. `n` holds small counts, since
# a longer shift is undefined, as is anything that is computed from a signed overflow. `s` is a
# number of the type of `y`, and `z` starts as a copy of `x`.
OPERATORS = """
    x + y; x - y; x * y; x / y; x // y; x % y; x ** y; x ** n; x & y; x | y; x ^ y; x << n; x >> n
    x < y; x <= y; x == y; x != y; -x; +x; ~x; (-n) / 2; (~x) // 2; (x // 2 - n) / 2; n * n % 7
    x + s; s - x; x * s; x / s; s // x; x % s; x > s; x % -1; x // -1; x / 0; x // 0; x % 0.0
    x ** 0; x ** 2; x ** -1; x ** 0.5; x ** -0.5; x ** 2.0; 2 ** n; 2.0 ** x; x * 1j; x / 2j
    (x > y) + (x < y); (x > y) * x; np.abs(x // 2 - y // 2) / 2; np.minimum(x + y, x) * 0.5
    np.sqrt(n * n) + y; np.square(x) - y; np.negative(x) < y; (x + 1j) / (y + 1j)
"""
UPDATES = """
    z += y; z -= y; z *= y; z /= y; z //= y; z %= w; z **= n; z **= 2; z &= y; z |= y; z ^= y
    z <<= n; z >>= n; z += s; z /= s; z /= 3; z *= 0.1; z += 1; z -= x * y; z[:] = n * 1.5
    np.add(x, y, z); np.divide(x, y, z); np.maximum(x, y, z); np.sqrt(x, z); np.less(x, y, z)
"""
FUNCTIONS = """
    np.where(x, x, y); np.where(x > y, s, x); np.where(x == y, 1, 0.5); np.clip(x, s, 100)
    np.clip(x, -0.0, None); np.clip(x, y, x); np.clip(x, None, y); np.diff(x); x.real * 2
    x.imag - y; np.outer(x[:, 0], y[0]); x.astype(np.float32); x.astype(np.bool_)
    x.astype(y.dtype) if safely; (x + y).copy(); np.linspace(x[1, 0], s, 7) * 1
"""
REDUCTIONS = """
    sum prod min max mean var std nansum nanprod nanmin nanmax nanmean nanvar nanstd argmin argmax
    any all count_nonzero
"""
ALONG_AXES = "sum argmin argmax count_nonzero"
SAMPLE = {
    "int64 int64": "x % y; x // y; x % -1; x / y; (x + 1j) / y",
    "float32 int32": "np.outer(x[:, 0], y[0]); x % y; np.linspace(x[1, 0], s, 7) * 1; np.max(x)",
}
PAIRS = """
    int64 int64, float64 float64, uint8 uint8, float32 int32, uint64 int64, int8 int8, bool bool,
    float32 float32, complex128 complex128, int64 float32, uint64 uint64, int32 uint32,
    complex64 float64, bool int8, float64 uint64, float32 uint16, int16 bool, float32 complex64
"""
GROUP = 24  # forms in one function


def split(text, separator=";"):
    return [form.strip() for form in text.replace("\n", separator).split(separator) if form.strip()]


def every_form(first, second):
    forms = split(OPERATORS + UPDATES + FUNCTIONS)
    # A conversion of a float that does not fit its integer type is undefined.
    safely = np.dtype(first).kind not in "fc" or np.dtype(second).kind in "fc"
    forms = [form.removesuffix(" if safely") for form in forms if safely or "safely" not in form]
    for name in sorted({u.__name__ for u in get_ufuncs() if u.nout == 1 and not u.signature}):
        other = "n" if "shift" in name else "w" if name in ("remainder", "gcd", "lcm") else "y"
        if getattr(np, name).nin == 2:
            forms.append(f"np.{name}(x, {other})")
        elif first == second:
            forms.append(f"np.{name}(x)")
    if first == second:
        forms += [f"np.{name}(x)" for name in REDUCTIONS.split()]
        forms += [f"np.{name}(x, axis={axis})" for name in ALONG_AXES.split() for axis in (0, 1)]
        forms += [f"x[:, 0][y[0] != 0].{name}()" for name in ("sum", "prod", "mean", "all")]
    return forms


def extremes(name):
    dtype = np.dtype(name)
    if dtype.kind == "b":
        return np.arange(16) % 3 == 0
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [low, low + 1, high, high - 1, high // 2 + 1, high // 3, 0, 1, 2, 3, 7, 100]
        return np.array(values + [v if low else high + 1 + v for v in (-1, -2, -7, -100)], dtype)
    limits = np.finfo(dtype)
    values = [np.nan, np.inf, -np.inf, limits.max, limits.min, limits.smallest_subnormal, 2.0**63]
    reals = np.array([*values, 0.0, -0.0, 1, -1, 0.1, -2.5, 3, 1e-20, 2**24 + 1], limits.dtype)
    result = reals.astype(dtype)
    if dtype.kind == "c":
        result.imag = np.roll(reals, 5)
        result[7:9].imag = 0.0
    return result


def operands(first, second):
    """All the extremes, then without NaN, then the finite ones, moderate ones, and few of those."""
    for kept in (slice(None), slice(1, None), slice(3, None), slice(9, None), slice(7, 9)):
        for step in (1, -1):
            sides = (extremes(name)[kept][::step] for name in (first, second))
            x, y = (np.ascontiguousarray(side) for side in np.meshgrid(*sides, indexing="ij"))
            n = (np.arange(x.size).reshape(x.shape) % 7).astype(second)
            yield x, y, np.where(y == -1, n, y), n, y[0, 0]


def source_of(forms):
    lines = ["import numpy as np", "def f(x, y, w, n, s):"]
    for at, form in enumerate(forms):
        updates = form.startswith("z") or form.endswith("z)")
        lines += [f"    z = x.copy(); {form}; r{at} = z" if updates else f"    r{at} = {form}"]
    results = "".join(f"r{at}, " for at in range(len(forms)))
    return "\n".join([*lines, f"    return {results}"]).replace("; ", "\n    ")


def answers(function, calls):
    """For each call, the bits of each result, or the exception."""
    found = []
    for call in calls:
        try:
            found.append([bits(result) for result in function(*call)])
        except (ArithmeticError, ValueError) as error:
            found.append([repr(error)])
    return found


def bits(value):
    """The compiler is free to choose which NaN comes of two."""
    array = np.asarray(value)
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    return type(value), array.dtype, array.shape, [repr(part.tolist()) for part in parts]


def is_typed(form, call, load_module):
    """Does Numba have it for these types?"""
    dispatcher = numba.njit(load_module(source_of([form])).f)
    try:
        variable_types(dispatcher, tuple(map(numba.typeof, call)), ())
    except Exception:  # Some of its refusals are internal errors.
        return False
    return True


def numbas_answers(forms, calls, load_module):
    """The forms in groups, each with Numba's answers. A form that raises is alone in its group."""
    if len(forms) <= GROUP:
        try:
            found = answers(numba.njit(load_module(source_of(forms)).f), calls)
        except (NumbaError, NotImplementedError):
            found = []
        if found and all(len(results) == len(forms) for results in found):
            return [(forms, found)]
    halves = (forms[: len(forms) // 2], forms[len(forms) // 2 :]) if forms[1:] else ()
    return [group for half in halves for group in numbas_answers(half, calls, load_module)]


@pytest.mark.parametrize("pair", split(PAIRS, ",") if FUZZ else SAMPLE)
def test_loops_give_numbas_bits_on_extremes(pair, load_module):
    forms = every_form(*pair.split()) if FUZZ else split(SAMPLE[pair])
    calls, wrong, converted = list(operands(*pair.split())), set(), 0
    forms = [form for form in forms if not FUZZ or is_typed(form, calls[0], load_module)]
    raising = [form for form in forms if "1j) /" in form or "complex" in pair and "/" in form]
    batches = [[form for form in forms if form not in raising], *([form] for form in raising)]
    for group, wanted in (x for part in batches for x in numbas_answers(part, calls, load_module)):
        kernel = in_loops(load_module(source_of(group)).f)
        with unscheduled(), patch.object(needs, "build_guards", lambda _: ()):
            got = answers(kernel, calls)
            converted += body_of(kernel, *calls[0]).count("# line")
        for mine, theirs in zip(got, wanted, strict=True):
            assert len(mine) == len(theirs), (group, mine)
            wrong |= {form for form, a, b in zip(group, mine, theirs, strict=True) if a != b}
    assert not wrong, sorted(wrong)
    assert converted >= (len(forms) // 2 if FUZZ else len(forms))
