"""This module defines `sin`, `cos` and `tan`.

Each writes `x` as `k * pi / 2 + r`, with `|r|` up to about `pi / 4`.
"""

from __future__ import annotations

import math

from ast_tools.runtime.elementary import coefficients as fitted
from ast_tools.runtime.elementary.arithmetic import (
    exact_product,
    exact_sum,
    nearest_integer,
    polynomial,
    residual,
)
from ast_tools.runtime.elementary.routines import routine, scalar_routine
from ast_tools.runtime.elementary.values import (
    DOUBLE,
    SINGLE,
    Integer,
    Real,
    at_least,
    load_constant_bits,
    mul_add,
    where,
    where_rare,
)

_WINDOW = 192  # Reducing any one angle needs only this many consecutive bits of 2 / pi.


def _reduce_angle(a: Real) -> tuple[Real, Real]:
    """Return `r`, and a float whose lowest two bits are those of `k`. `a` is not negative."""
    has_fma = a.trace.machine.has_fma
    if a.format is SINGLE and not has_fma:
        return _reduce_as_double(a)
    # Cody and Waite's method: subtract pi / 2 in parts, the first of them without error.
    k, shifted = nearest_integer(a, 2 / math.pi)
    r = a
    for part in a.pick(fitted.HALF_PI if has_fma else fitted.HALF_PI_IN_SHORT_PARTS):
        r = mul_add(k, -part, r)
    if a.format is SINGLE:
        return where_rare((r, shifted), ~(a < 2.0**17), lambda: _reduce_as_double(a))
    return where_rare((r, shifted), ~(a < 2.0 ** (40 if has_fma else 20)), lambda: _reduce_huge(a))


def _reduce_as_double(a: Real) -> tuple[Real, Real]:
    r, shifted = _reduce_angle(a.to(DOUBLE))
    return r.to(SINGLE), shifted.bits.resize(32).as_real


@scalar_routine
def _reduce_huge(a: Real) -> tuple[Real, Real]:
    """Payne and Hanek's method: multiply the significand, as an integer, by part of 2 / pi.

    The bits above that part give multiples of a whole turn, and those below it are too small.
    """
    bits = at_least(a, 1.0).bits  # Small lanes come here too, and must not overrun the table.
    significand = (bits & (1 << 52) - 1) | 1 << 52
    # Take the bits of 2 / pi from here up, so that the product has two bits before the point.
    position = fitted.TWO_OVER_PI_BITS - (_WINDOW - 2) + 1075 - (bits >> 52)
    size = fitted.TWO_OVER_PI_BITS // 8 + 16
    factor = load_constant_bits("two_over_pi", fitted.TWO_OVER_PI, size, position, _WINDOW)
    product = factor * significand.resize(_WINDOW)
    k = ((product + (1 << _WINDOW - 3)) >> _WINDOW - 2).resize(64)

    def digits(count: int) -> Real:
        """Return the `count`th group of 52 bits after the point. The first has the sign."""
        group = (product >> _WINDOW - 2 - 52 * count).resize(52)
        return group.to_double(signed=count == 1) * 2.0 ** (-52 * count)

    turns, low = exact_sum(digits(1), digits(2))
    first, second, _ = fitted.HALF_PI[64]
    r, error = exact_product(turns, first)
    r = r + mul_add(low + digits(3), first, mul_add(turns, second, error))
    return where(a < math.inf, r, math.nan), k.as_real


def _flip_sign(x: Real, sign: Integer) -> Real:
    """Return `-x` where the top bit of `sign` is set, and `x` elsewhere."""
    return (x.bits ^ (sign & x.like(-0.0).bits)).as_real


@routine
def sin_and_cos(x: Real) -> tuple[Real, Real]:
    """Return both: an odd `k` swaps the two, so either needs nearly all the work of both."""
    r, k = _reduce_angle(abs(x))
    square = r * r
    sine = mul_add(r * square, polynomial(square, x.pick(fitted.SIN)), r)
    cosine = mul_add(square, polynomial(square, x.pick(fitted.COS)), 1.0)
    odd, opposite = k.bits << x.format.width - 1, k.bits << x.format.width - 2
    return (
        _flip_sign(where(odd.top_bit, cosine, sine), opposite ^ x.bits),
        _flip_sign(where(odd.top_bit, sine, cosine), opposite ^ odd),
    )


def sin(x: Real) -> Real:
    return sin_and_cos(x)[0]


def cos(x: Real) -> Real:
    return sin_and_cos(x)[1]


@routine
def tan(x: Real) -> Real:
    r, k = _reduce_angle(abs(x))
    square, odd = r * r, k.bits << x.format.width - 1
    # The sine and cosine come with their rounding errors, which refining the quotient cancels.
    sine = exact_sum(r, r * square * polynomial(square, x.pick(fitted.SIN)))
    cosine = exact_sum(1.0, square * polynomial(square, x.pick(fitted.COS)))
    top, top_error = (where(odd.top_bit, c, s) for s, c in zip(sine, cosine, strict=True))
    bottom, bottom_error = (where(odd.top_bit, s, c) for s, c in zip(sine, cosine, strict=True))
    inverse = 1.0 / bottom
    guess = top * inverse
    left = residual(top, guess, bottom) + mul_add(-guess, bottom_error, top_error)
    ratio = mul_add(left, inverse, guess)
    return _flip_sign(ratio, odd ^ x.bits)
