"""Arguments for the functions of vector math, their true values, and errors in ULP.

Run it for the long measurement, whose table the manual gives:

    python tests/runtime/elementary/accuracy.py [--samples N] [--quick] [FUNCTION ...]
"""

import argparse
import itertools
import math

import mpmath
import numba
import numpy as np
from scipy import special

from ast_tools import jit

LIMIT = 4.0
UNARY = """exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh erf erfc
cbrt""".split()
BINARY = ["pow", "atan2", "hypot"]
NAMES = UNARY + BINARY

_UFUNCS = {
    **{name: getattr(np, name, None) for name in NAMES},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    "pow": np.power,
    "erf": special.erf,
    "erfc": special.erfc,
}
_IN_MPMATH = {
    "exp2": lambda x: mpmath.power(2, x),
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "pow": mpmath.power,
}


def every_function(x, y, out):
    """Row by row, in the order of `NAMES`."""
    for i in range(x.shape[1]):
        out[0, i] = math.exp(x[0, i])
        out[1, i] = np.exp2(x[1, i])
        out[2, i] = math.expm1(x[2, i])
        out[3, i] = np.log(x[3, i])
        out[4, i] = math.log2(x[4, i])
        out[5, i] = np.log10(x[5, i])
        out[6, i] = math.log1p(x[6, i])
        out[7, i] = np.sin(x[7, i])
        out[8, i] = math.cos(x[8, i])
        out[9, i] = np.tan(x[9, i])
        out[10, i] = math.asin(x[10, i])
        out[11, i] = np.arccos(x[11, i])
        out[12, i] = math.atan(x[12, i])
        out[13, i] = np.sinh(x[13, i])
        out[14, i] = math.cosh(x[14, i])
        out[15, i] = np.tanh(x[15, i])
        out[16, i] = math.erf(x[16, i])
        out[17, i] = math.erfc(x[17, i])
        out[18, i] = np.cbrt(x[18, i])
        out[19, i] = x[19, i] ** y[19, i]
        out[20, i] = math.atan2(x[20, i], y[20, i])
        out[21, i] = np.hypot(x[21, i], y[21, i])


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5,
        1,
        1.5,
        2,
        2.5,
        3,
        3.5,
        4,
        5,
        7.25,
        2**24 - 1,
    ]
    sizes = np.array([*sizes, 2**53 - 1, info.max, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


def hard_points(dtype):
    """Where a method changes, a result leaves the range, or digits cancel, with neighbours."""
    info, log_2 = np.finfo(dtype), math.log(2)
    exponents = [info.maxexp, info.minexp, info.minexp - info.nmant, info.minexp - info.nmant - 1]
    exponents = [e + step for e in exponents for step in range(-4, 5)]
    points = [
        *exponents,
        *(e * log_2 for e in [*exponents, 0.5, 1.5, 2.5]),
        *(math.sqrt(abs(e) * log_2) for e in exponents),
        *(k * math.pi / 4 for k in range(1, 20)),
        *(2.0**e for e in (-1, 0, 0.5, -0.5, 17, 20, 40, info.maxexp - 3, info.minexp)),
        *(math.sqrt(2) - 1, 1 - math.sqrt(0.5), 4, 6, 10.5, 20, 27.5, 40),
        # The floats that lie nearest to a multiple of pi / 2.
        16367173 * 2.0**72,
        6381956970095103 * 2.0**797 if dtype == np.float64 else 252.89820861816406,
    ]
    centres = np.abs(np.array(points, dtype)).view(f"i{info.bits // 8}")
    near = (centres[:, None] + np.arange(-1, 2, dtype=centres.dtype)).ravel().view(dtype)
    return np.concatenate([near, -near])


def samples(name, dtype, count, seed=0):
    """Two arrays of arguments. A function of one takes the first."""
    rng, info, part = np.random.default_rng(seed), np.finfo(dtype), count // 6 + 1

    def any_bits():
        return np.frombuffer(rng.bytes(part * info.bits // 8), dtype)

    def spread(low, high):
        return rng.choice([-1, 1], part) * 2 ** rng.uniform(low, high, part)

    def within(size):
        return rng.uniform(-size, size, part)

    with np.errstate(all="ignore"):
        first = [any_bits(), within(1), within(6), spread(-30, 5), 1 + spread(-30, -1)]
        second = [any_bits(), within(1), within(6), spread(-30, 5), spread(-2, 40)]
        wide, other = within(info.maxexp * 1.1), within(info.maxexp)
        if name in ("sin", "cos", "tan"):
            first[4], wide = spread(5, 45), np.rint(spread(0, 42)) * (np.pi / 2)
        elif name in ("erf", "erfc"):
            wide = within(math.sqrt(info.maxexp * 0.8))
        elif name == "pow":  # Results of every size, from bases whose logarithm is hardest.
            wide = 2 ** within(1.5)
            other = within(info.maxexp * 1.06) / np.log2(wide)
            second[0] = np.where(rng.random(part) < 0.5, np.rint(within(9)) / 2, within(1.1))
        elif name in BINARY:
            wide = any_bits()
            other = wide * within(2)
        return tuple(
            np.concatenate(x).astype(dtype)[:count] for x in ([wide, *first], [other, *second])
        )


def true_values(name, x, y):
    """In a wider type: as long doubles, or as pairs of doubles where those are no wider."""
    ufunc = _UFUNCS[name]
    arguments = (x, y)[: ufunc.nin]
    with np.errstate(all="ignore"):
        if x.dtype == np.float32:
            return ufunc(*(a.astype(np.float64) for a in arguments)), 0.0
        if np.finfo(np.longdouble).nmant > 52 and not name.startswith("erf"):
            return ufunc(*(a.astype(np.longdouble) for a in arguments)), 0.0
        high, low = ufunc(*arguments), np.zeros(len(x))
    # SciPy's erfc gives up before its result is subnormal.
    inexact = np.isfinite(high) & ((high != 0) | (name == "erfc") & (x < 28))
    inexact &= np.isfinite(arguments).all(axis=0) & (np.array(arguments) != 0).all(axis=0)
    if name.startswith("erf"):
        inexact &= abs(x) < 28
    function = _IN_MPMATH.get(name) or getattr(mpmath, name)
    with mpmath.workprec(100):
        for at in np.flatnonzero(inexact):
            value = function(*(mpmath.mpf(float(a[at])) for a in arguments))
            high[at] = float(value)
            low[at] = float(value - high[at])
    return high, low


def errors(got, true, correction=0.0):
    """In units of the last place. A wrong NaN or sign of zero is an infinite error."""
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        exponent = np.where(true == 0, info.minexp, np.frexp(true)[1] - 1)
        unit = np.ldexp(
            true.dtype.type(1), np.clip(exponent, info.minexp, info.maxexp) - info.nmant
        )
        error = np.abs((got - true - correction) / unit).astype(np.float64)
        rounded = true.astype(got.dtype)
    error = np.where(np.isfinite(rounded) & np.isfinite(got), error, np.inf)
    error[(got == rounded) & np.isinf(got)] = 0
    error[np.signbit(got) != np.signbit(true)] = np.inf
    error[np.isnan(got) & np.isnan(true)] = 0
    return error


def worst(name, got, x, y):
    """The largest error, and the arguments that give it."""
    error = errors(got, *true_values(name, x, y))
    at = error.argmax()
    return float(error[at]), (x[at], y[at])[: 1 + (name in BINARY)]


def arguments(dtype, count):
    """A row for each function: special values, hard points and `count` samples."""
    specials, hard = special_values(dtype), hard_points(dtype)
    first, second = (grid.ravel() for grid in np.meshgrid(specials, specials))
    rows = [samples(name, dtype, count) for name in NAMES]
    return (
        np.array([np.concatenate([first, hard, x]) for x, _ in rows]),
        np.array([np.concatenate([second, hard[::-1], y]) for _, y in rows]),
    )


def _on_arrays(name):
    function = getattr(math, name) if name.startswith("erf") else _UFUNCS[name]

    def unary(x, y, out):
        for i in range(len(x)):
            out[i] = function(x[i])

    def binary(x, y, out):
        for i in range(len(x)):
            out[i] = function(x[i], y[i])

    return jit(math="vector", cache=False)(binary if name in BINARY else unary)


@numba.njit(error_model="numpy")
def _furthest(got, wide):
    """The position of the largest error, by the rules of `errors`."""
    most = 0
    for i in range(len(got)):
        unit = np.int64(np.float64(wide[i]).view(np.int64) & 0x7FF << 52).view(np.float64)
        error = abs(got[i] - wide[i]) / max(unit, 2.0**-126)
        error = error if error < 1.0 else 1.0
        same = (got[i] == np.float32(wide[i])) | (got[i] != got[i]) & (wide[i] != wide[i])
        most = max(most, 0 if same else np.int64(np.float64(error).view(np.int64) >> 20 << 20 | i))
    return most & (1 << 20) - 1


def _suspects(kernel, size=2**15):
    """Of every float32, the one in each batch that is furthest from our own float64 result.

    The C library would take ten times as long to say which those are, and then judges them.
    """
    bits, found = np.arange(size, dtype=np.uint32), []
    x, got, wide = bits.view(np.float32), np.empty(size, np.float32), np.empty(size)
    for _ in range(2**32 // size):
        kernel(x, x, got)
        with np.errstate(invalid="ignore"):
            wide[:] = x
        kernel(wide, wide, out := np.empty(size))
        found.append(x[_furthest(got, out)])
        bits += size
    return np.array(found)


def _batches(name, dtype, count, size=2**18):
    if dtype == np.float64 and name.startswith("erf"):  # mpmath is a hundred times slower.
        count //= 100
    for seed in range(0, count, size):
        yield samples(name, dtype, min(size, count - seed), seed)


def main():
    parser = argparse.ArgumentParser(description="Measure the worst error of each function.")
    parser.add_argument("names", nargs="*", metavar="FUNCTION", default=NAMES)
    parser.add_argument("--samples", type=int, default=10**7, help="seeded ones, for each type")
    parser.add_argument("--quick", action="store_true", help="do not try every float32")
    options, passed = parser.parse_args(), True
    for name in options.names:
        kernel, cells = _on_arrays(name), []
        for dtype in (np.float32, np.float64):
            found, batches = [], _batches(name, dtype, options.samples)
            if dtype == np.float32 and name in UNARY and not options.quick:
                batches = itertools.chain(batches, [(_suspects(kernel),) * 2])
            for x, y in batches:
                kernel(x, y, out := np.empty_like(x))
                found.append(worst(name, out, x, y))
            error, where = max(found, key=lambda each: each[0])
            passed &= error <= LIMIT
            cells.append(f"{error:.2f} at {', '.join(map(str, where))}")
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    raise SystemExit(0 if passed else f"an error is over {LIMIT} ULP")


if __name__ == "__main__":
    main()
