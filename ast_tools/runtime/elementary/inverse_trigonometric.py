"""This module defines `asin`, `acos`, `atan` and `atan2`."""

from __future__ import annotations

import math

from ast_tools.runtime.elementary import coefficients as fitted
from ast_tools.runtime.elementary.arithmetic import polynomial
from ast_tools.runtime.elementary.routines import routine
from ast_tools.runtime.elementary.values import (
    Mask,
    Real,
    copysign,
    mul_add,
    sqrt,
    where,
    where_rare,
)


def _small_asin(a: Real) -> tuple[Real, Mask]:
    """Return `asin(a)`, or `acos(a) / 2` where `a > 0.5`, and the mask of that condition."""
    large = a > 0.5
    square = where(large, mul_add(a, -0.5, 0.5), a * a)
    sine = where(large, sqrt(square), a)
    return mul_add(sine * square, polynomial(square, a.pick(fitted.ASIN)), sine), large


@routine
def asin(x: Real) -> Real:
    angle, large = _small_asin(abs(x))
    return copysign(where(large, mul_add(angle, -2.0, math.pi / 2), angle), x)


@routine
def acos(x: Real) -> Real:
    angle, large = _small_asin(abs(x))
    signed = copysign(angle, x)
    start = where(x < 0.0, x.like(math.pi), 0.0)
    return abs(where(large, mul_add(signed, 2.0, start), math.pi / 2 - signed))


def _first_quadrant(ratio: Real, steep: Mask) -> Real:
    """Return `atan(ratio)`, or `atan(1 / ratio)` where `steep`. `ratio` is at most 1."""
    square = ratio * ratio
    angle = mul_add(ratio * square, polynomial(square, ratio.pick(fitted.ATAN)), ratio)
    return where(steep, math.pi / 2 - angle, angle)


@routine
def atan(x: Real) -> Real:
    a = abs(x)
    return copysign(_first_quadrant(where(a > 1.0, 1.0 / a, a), a > 1.0), x)


@routine
def atan2(y: Real, x: Real) -> Real:
    rise, run = abs(y), abs(x)
    steep = rise > run
    ratio = where(steep, run, rise) / where(steep, rise, run)

    def limit() -> Real:
        """Return the ratio for two zeros, two infinities, or a NaN."""
        return where(rise.equals(run), where(run > 0.0, x.like(1.0), 0.0), math.nan)

    angle = _first_quadrant(where_rare(ratio, ratio.is_nan, limit), steep)
    return copysign(where(x.bits.top_bit, math.pi - angle, angle), y)
