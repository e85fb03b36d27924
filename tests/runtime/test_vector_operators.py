"""Every lane has the type and the bits of Numba's scalar code, natively and in CPython."""

import itertools
import math
import operator

import numba
import numpy as np
import pytest
from numba import TypingError, njit

from ast_tools.runtime import vectors
from ast_tools.runtime.vectors import (
    any_lane,
    apply,
    apply_where,
    fold,
    lanes,
    last_lane,
    load,
    splat,
    store,
    where,
)

NAMES = {"np": np, "math": math, "operator": operator, **vars(vectors)}
ANY_TYPE = [f"x {sign} y" for sign in "+ - * / // % < <= > >= == !=".split()]
ANY_TYPE += ["-x", "+x", "x * 2.0", "3 - x", "x ** 3", "x // 4", "x % -3"]
INTEGERS = [f"x {sign} y" for sign in "& | ^ << >>".split()] + ["~x"]
FLOAT_CALLS = "abs np.abs math.sqrt np.sqrt math.fabs np.floor np.ceil np.trunc np.rint float bool "
FLOAT_CALLS += "math.isnan np.isinf math.isfinite math.exp np.tanh np.float32 operator.not_"


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype.startswith("float"):
        return np.array([0.0, -0.0, 1, -1, 0.1, 2.5, -7.5, 1e30, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    numbers = [0, 1, 2, 7, 65, limits.max, limits.max - 1, limits.min, -1, -7]
    return np.array([n for n in numbers if n >= limits.min], dtype)


def calls(functions, arguments):
    return [(f"{f}({arguments})", f"apply({f}, {arguments})") for f in functions.split()]


def check(expressions, xs, ys, *, count=5, interpreted=True):
    """Compare each scalar expression with its vector form, on all pairs from `xs` and `ys`."""
    pairs = [(e, e) if isinstance(e, str) else e for e in expressions]
    size = -(-len(xs) * len(ys) // count) * count
    xs, ys = (np.resize(grid, size) for grid in np.meshgrid(xs, ys))
    scalar = ["def scalar(x, y):", f"  return ({', '.join(e for e, _ in pairs)},)"]
    vector = ["def vector(xs, ys, outs):", f"  for first in range(0, len(xs), {count}):"]
    vector += [f"    j = lanes(first, {count}); x = load(xs, j); y = load(ys, j)"]
    vector += [f"    v{n} = {e}; store(outs[{n}], j, v{n})" for n, (_, e) in enumerate(pairs)]
    names = dict(NAMES)
    exec("\n".join(scalar + vector), names)
    reference = njit(names["scalar"], error_model="numpy")
    rows = [reference(x, y) for x, y in zip(xs, ys, strict=True)]
    kinds = [numba.types.unliteral(k) for k in reference.nopython_signatures[0].return_type]
    columns = zip(zip(*rows, strict=True), kinds, strict=True)
    wanted = [np.array(column, str(kind)) for column, kind in columns]

    compiled = njit(names["vector"], error_model="numpy")
    for function in [compiled, names["vector"]] if interpreted else [compiled]:
        outs = tuple(np.zeros_like(want) for want in wanted)
        with np.errstate(all="ignore"):
            function(xs, ys, outs)
        for (text, _), want, got in zip(pairs, wanted, outs, strict=True):
            assert list(map(repr, got)) == list(map(repr, want)), (text, function)
    typemap = compiled.overloads[compiled.signatures[0]].type_annotation.typemap
    assert [typemap[f"v{n}"].element for n in range(len(pairs))] == kinds


@pytest.mark.parametrize(
    "pair",
    "bool,bool int32,int32 int64,int64 uint64,int64 int8,uint64 uint8,uint32 uint16,bool "
    "float32,float32 float64,float32 float32,int16 uint64,float64".split(),
)
def test_operators(pair):
    expressions = ANY_TYPE + ([] if "float" in pair else INTEGERS)
    expressions += [("x if x > y else y", "where(x > y, x, y)"), ("bool(x)", "truth(x)")]
    expressions += [("x if y else 0", "where(truth(y), x, 0)")]
    check(expressions, *map(edges, pair.split(",")))


@pytest.mark.parametrize("pair", ["float32,float32", "int8,uint16", "int64,float32"])
def test_calls(pair):
    expressions = calls("min max np.minimum np.maximum", "x, y") + calls("max", "y, x, 1")
    expressions += calls(FLOAT_CALLS, "x") + calls("math.copysign", "x, y")
    check(expressions, *map(edges, pair.split(",")), count=16, interpreted=False)


def test_rounding_and_narrowing():
    functions = "int round math.floor math.ceil math.trunc np.int8 np.uint8 np.uint16 np.uint32"
    values = np.array([0.5, 1.5, -0.0, -2.5, 300.7, -129.2, 70000.0])
    check(calls(functions, "x"), values, values[:1], count=16)


def test_powers():
    expressions = ["x ** y", "x ** -2", "x ** 0", "x ** 2.0", "x ** 0.5", "2 ** y", "y ** 41"]
    bases = np.array([1, -1, 0.1, 2.5, -7.3, 1e30, np.inf, np.nan], np.float32)
    check(expressions, bases, np.array([-3, 0, 1, 5]), interpreted=False)


@pytest.mark.parametrize("count", [1, 7, 64])
def test_ramps_compare_with_scalars(count):
    relations = "< <= > >= == !=".split()
    forms = [f"{ramp} {r} y" for ramp in ("j", "-j", "2 * j") for r in relations] + ["y < j"]
    source = f"def compare(out, first, y):\n  j = lanes(first, {count})\n"
    source += "".join(f"  store(out, ({n}, j - first), {form})\n" for n, form in enumerate(forms))
    names, out = dict(NAMES), np.zeros((len(forms), count), bool)
    exec(source, names)
    compare = njit(names["compare"])
    for first, y in itertools.product((-3, 0, 5), (-(2**63), 2**63 - 1, *range(-70, 71))):
        compare(out, first, y)
        values = {"j": first + np.arange(count), "y": y}
        assert (out == [eval(form, values) for form in forms]).all(), (first, y)


@pytest.mark.parametrize("count", [1, 3, 64, 100, 256])
def test_any_lane_count(count):
    expressions = ["x * y + 1", ("abs(x) if y else 0.0", "apply_where(truth(y), abs, x)")]
    expressions += [("math.exp(x) if y else 0.0", "apply_where(truth(y), math.exp, x)")]
    check(expressions, edges("float64"), edges("bool"), count=count, interpreted=False)


def both(function):
    return njit(function), function


def test_ramps_stay_ramps_and_unify_with_vectors():
    def ramps(out, first, limit):
        j = lanes(first, 5)
        kept = 7 - (-j * 3 + lanes(2, 5, -1) - limit)
        total = j
        for _ in range(2):
            total += j * 0.5
        store(out, (0, lanes(0, 5)), kept)
        store(out, (1, lanes(0, 5)), total)
        store(out, (2, lanes(0, 5)), (j < limit) + 2 * (limit <= -j) + 4 * (j == lanes(1, 5, 2)))

    compiled, out = njit(ramps), np.zeros((3, 5))
    for function, first, limit in itertools.product(
        (compiled, ramps), (-3, 3, 2**40), (0, 5, 2**40 + 2, -(2**50))
    ):
        function(out, first, limit)
        n = np.arange(5)
        j = first + n
        tests = (j < limit) + 2 * (limit <= -j) + 4 * (j == 1 + 2 * n)
        assert (out == [5 + 3 * j + n + limit, 2 * j, tests]).all()
    typemap = compiled.overloads[compiled.signatures[0]].type_annotation.typemap
    assert str(typemap["kept"]) == "Ramp(5, 4)"


def test_only_active_lanes_raise():
    @njit
    def checked(x, offset=1):
        if x < 0:
            raise ValueError("negative")
        return x + offset

    def divide(first, limit):
        j = lanes(first, 4)
        active = j > limit
        quotients = apply_where(active, operator.floordiv, 12, j) + apply_where(active, checked, j)
        return fold(operator.add, quotients), last_lane(1.0 / (j - 9))

    for function in both(divide):
        assert function(-1, 0) == (12 + 6 + 2 + 3, -1 / 7)
        with pytest.raises(ZeroDivisionError):
            function(-1, -1)
        with pytest.raises(ZeroDivisionError):
            function(8, 0)
        with pytest.raises(ValueError, match="negative"):
            function(-5, -9)


@pytest.mark.quick
def test_folds_and_last_lanes():
    def reduce(x, limit):
        j = lanes(0, 7)
        v, active = load(x, j), j < limit
        folds = fold(operator.add, v), fold(max, v), fold(operator.add, active)
        return folds, last_lane(v, active), last_lane(v > 0, active), any_lane(active)

    x = np.array([1e8, 0.3, -1e8, 7.1, 1e-3, 5, -2], np.float32)
    total = ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + x[3])
    for function in both(reduce):
        assert function(x, 4) == ((total, x[0], 4), x[3], True, True)
        assert function(x, 0) == ((total, x[0], 0), 0, False, False)


def test_multiply_add_is_not_fused_by_default():
    def residue(x):
        return last_lane(splat(x, 8) * apply(abs, splat(x, 8)) - 1.0)

    x = 1 + 2.0**-30
    assert njit(residue)(x) == x * x - 1.0
    fast = njit(residue, fastmath=True)
    fast(x)
    assert "fmul fast" in fast.inspect_llvm(fast.signatures[0])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda n: lanes(0, n * 200), "lane count must be"),
        (lambda n: lanes(0, 4) + lanes(0, 5), "different lane counts"),
        (lambda n: where(lanes(0, 4), n, n), "mask holds bools"),
        (lambda n: splat(1j, 4), "a lane holds"),
    ],
)
def test_misuse_is_explained(function, message):
    for form in both(function):
        with pytest.raises((TypingError, TypeError, ValueError), match=message):
            form(2)
