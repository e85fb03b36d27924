"""This module defines `exp`, its variants and the hyperbolic functions.

Each writes `e**x` as `2**k * e**r`, with `|r|` at most `log(2) / 2`.
"""

from __future__ import annotations

import math

from ast_tools.runtime.elementary import coefficients as fitted
from ast_tools.runtime.elementary.arithmetic import (
    nearest_integer,
    polynomial,
    power_of_two,
    times_power_of_two,
)
from ast_tools.runtime.elementary.routines import routine
from ast_tools.runtime.elementary.trigonometric import sin_and_cos
from ast_tools.runtime.elementary.values import (
    Real,
    at_least,
    at_most,
    copysign,
    mul_add,
    where,
    where_rare,
)

LOG2_E = 1 / math.log(2)


def reduce_argument(x: Real) -> tuple[Real, Real]:
    """Return `r`, and a float whose low bits hold `k`."""
    k, shifted = nearest_integer(x, LOG2_E)
    high, low = x.pick(fitted.LOG_2)
    return mul_add(k, -low, mul_add(k, -high, x)), shifted


def small_expm1(r: Real) -> Real:
    return mul_add(r * r, polynomial(r, r.pick(fitted.EXPM1)), r)


def scale_in_two_steps(value: Real, shifted: Real, x: Real, unit: float = math.log(2)) -> Real:
    """Return `value * 2**k`, for `k` near `x / unit`. The result may be subnormal or overflow."""
    format = x.format
    vanishes = x < -(format.bias + format.fraction_bits + 2) * unit
    # Choosing the zero first spares the slow path that some CPUs take on underflow.
    k = where(vanishes, 0.0, shifted - format.shifter)
    half, _ = nearest_integer(k, 0.5)
    result = where(vanishes, 0.0, value) * power_of_two(half) * power_of_two(k - half)
    return where(x.is_nan, x, where(x > (format.bias + 3) * unit, math.inf, result))


@routine
def exp(x: Real) -> Real:
    r, shifted = reduce_argument(x)
    small, power = small_expm1(r), times_power_of_two(x.like(1.0), shifted)
    usual, far = mul_add(power, small, power), ~(abs(x) < _largest_ordinary(x))
    return where_rare(usual, far, lambda: scale_in_two_steps(small + 1.0, shifted, x))


@routine
def exp2(x: Real) -> Real:
    k, shifted = nearest_integer(x, 1.0)
    r = x - k
    near_one = mul_add(r, polynomial(r, x.pick(fitted.EXP2)), 1.0)
    usual, far = times_power_of_two(near_one, shifted), ~(abs(x) < x.format.bias - 2.0)
    return where_rare(usual, far, lambda: scale_in_two_steps(near_one, shifted, x, unit=1.0))


def _ordinary_expm1(x: Real) -> tuple[Real, Real, Real]:
    """Return `e**x - 1`, `e**r - 1` and `shifted`. The first needs `2**k` to be a normal float."""
    r, shifted = reduce_argument(x)
    small, power = small_expm1(r), times_power_of_two(x.like(1.0), shifted)
    return mul_add(power, small, power - 1.0), small, shifted


def _largest_ordinary(x: Real) -> float:
    return (x.format.bias - 3) * math.log(2)


@routine
def expm1(x: Real) -> Real:
    usual, small, shifted = _ordinary_expm1(at_least(x, -40.0))
    huge = ~(x < _largest_ordinary(x))
    return copysign(where_rare(usual, huge, lambda: scale_in_two_steps(small + 1.0, shifted, x)), x)


@routine
def tanh(x: Real) -> Real:
    t, _, _ = _ordinary_expm1(at_most(2.0 * abs(x), 40.0))
    return copysign(t / (t + 2.0), x)


def _hyperbolic(a: Real, odd: bool) -> Real:
    """Return `sinh(a)` if `odd`, else `cosh(a)`, by the addition formulas on `k * log(2) + r`."""
    r, shifted = reduce_argument(a)
    square = r * r
    sinh_r = mul_add(r * square, polynomial(square, a.pick(fitted.SINH)), r)
    cosh_r_less_1 = square * polynomial(square, a.pick(fitted.COSH))
    half, step = a.like(0.5).bits, shifted.bits << a.format.fraction_bits
    rising, falling = (half + step).as_real, (half - step).as_real
    sinh_k, cosh_k = rising - falling, rising + falling
    same, other = (sinh_k, cosh_k) if odd else (cosh_k, sinh_k)
    usual = same + mul_add(other, sinh_r, same * cosh_r_less_1)

    def half_of_exp() -> Real:
        return scale_in_two_steps(1.0 + (sinh_r + cosh_r_less_1), shifted - 1.0, a)

    return where_rare(usual, ~(a < _largest_ordinary(a)), half_of_exp)


@routine
def sinh(x: Real) -> Real:
    return copysign(_hyperbolic(abs(x), odd=True), x)


@routine
def cosh(x: Real) -> Real:
    return _hyperbolic(abs(x), odd=False)


@routine
def complex_exp(x: Real, y: Real) -> tuple[Real, Real]:
    """Return the two parts of `e**(x + iy)`, with the special values of C's `cexp`."""
    sine, cosine = sin_and_cos(y)
    r, shifted = reduce_argument(x)
    near_one = small_expm1(r) + 1.0
    size = times_power_of_two(near_one, shifted)

    def part(factor: Real) -> Real:
        # `e**x` may overflow where its product with `factor` does not, so apply `2**k` in thirds.
        k = at_most(at_least(shifted - x.format.shifter, -2.0 * x.format.bias), 2.9 * x.format.bias)
        third, _ = nearest_integer(k, 1 / 3)
        step = power_of_two(third)
        value = where(abs(x) < 3.0 * x.format.bias, near_one, 1.0)
        return where(x.is_nan, x, factor * step * value * step * power_of_two(k - 2.0 * third))

    def special() -> tuple[Real, Real]:
        no_angle = ~(abs(y) < math.inf)
        vanishes = no_angle & x.equals(-math.inf)
        real = where(no_angle & x.equals(math.inf), x, part(cosine))
        return where(vanishes, 0.0, real), where(vanishes, 0.0, where(y.equals(0.0), y, part(sine)))

    return where_rare((size * cosine, size * sine), ~(abs(x) < _largest_ordinary(x)), special)
