"""This module defines the logarithms.

Each writes `x` as `2**k * (1 + f)`, with `1 + f` from `sqrt(0.5)` to `sqrt(2)`.
"""

from __future__ import annotations

import math

from ast_tools.runtime.elementary import coefficients as fitted
from ast_tools.runtime.elementary.arithmetic import polynomial
from ast_tools.runtime.elementary.routines import routine
from ast_tools.runtime.elementary.values import Mask, Real, copysign, mul_add, where, where_rare


def _split_normal(x: Real) -> tuple[Real, Real]:
    """Return `k` and `f` for a positive normal number."""
    format, start = x.format, x.like(math.sqrt(0.5)).bits
    moved = x.bits + (x.like(1.0).bits - start)
    # AVX2 cannot convert 64-bit integers, so the exponent is laid into a float's lowest bits.
    exponent = ((moved >> format.fraction_bits) | x.like(format.shifter).bits).as_real
    significand = ((moved & (1 << format.fraction_bits) - 1) + start).as_real
    return exponent - (format.shifter + format.bias), significand - 1.0


def _split_any(x: Real) -> tuple[Real, Real]:
    """Return `k` and `f` for any number. An infinite or NaN logarithm is returned as `k`."""
    subnormal, digits = x < x.format.least_normal, x.format.fraction_bits
    k, f = _split_normal(where(subnormal, x * 2.0**digits, x))
    k = where(x < math.inf, where(subnormal, k - digits, k), x)
    return where(x < 0.0, math.nan, where(x.equals(0.0), -math.inf, k)), f


def is_not_positive_normal(x: Real) -> Mask:
    least = x.like(x.format.least_normal).bits
    return x.bits - least >= x.like(math.inf).bits - least


def split(x: Real) -> tuple[Real, Real]:
    return where_rare(_split_normal(x), is_not_positive_normal(x), lambda: _split_any(x))


def _correction(f: Real) -> tuple[Real, Real]:
    """Return two factors whose product is `log(1 + f) - f`.

    With `s = f / (2 + f)` the logarithm is `2 * atanh(s)`, and `2 * s` is `f - s * f`.
    """
    s = f / (f + 2.0)
    square = s * s
    return s, mul_add(square, polynomial(square, f.pick(fitted.LOG)), -f)


def _natural(k: Real, f: Real) -> Real:
    return mul_add(k, math.log(2), mul_add(*_correction(f), f))


@routine
def log(x: Real) -> Real:
    return _natural(*split(x))


@routine
def log2(x: Real) -> Real:
    k, f = split(x)
    return mul_add(mul_add(*_correction(f), f), 1 / math.log(2), k)


@routine
def log10(x: Real) -> Real:
    """Use `log10(2)` in two parts, so that the logarithm of a power of ten is a whole number."""
    k, f = split(x)
    high, low = x.pick(fitted.LOG10_2)
    return mul_add(k, high, mul_add(mul_add(*_correction(f), f), math.log10(math.e), k * low))


@routine
def log1p(x: Real) -> Real:
    rounded = x + 1.0
    k, _ = _split_normal(rounded)
    # `f` comes from `x` itself, since `1 + x` has lost digits.
    shifted = (x.format.shifter + x.format.bias) - k
    scale = (shifted.bits << x.format.fraction_bits).as_real
    ordinary = (x > -1.0) & (x < 2.0 ** (x.format.bias - 2))
    k, f = where_rare((k, mul_add(x, scale, scale - 1.0)), ~ordinary, lambda: _split_any(rounded))
    return copysign(_natural(k, f), x)
