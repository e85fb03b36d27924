"""This module defines `pow`, `cbrt` and `hypot`."""

from __future__ import annotations

import math

from ast_tools.runtime.elementary import coefficients as fitted
from ast_tools.runtime.elementary.arithmetic import (
    exact_product,
    exact_sum,
    nearest_integer,
    polynomial,
    residual,
    times_power_of_two,
)
from ast_tools.runtime.elementary.exponential import LOG2_E, scale_in_two_steps
from ast_tools.runtime.elementary.logarithmic import is_not_positive_normal, split
from ast_tools.runtime.elementary.routines import routine
from ast_tools.runtime.elementary.values import (
    DOUBLE,
    SINGLE,
    Mask,
    Real,
    at_least,
    at_most,
    copysign,
    floor,
    is_constant,
    mul_add,
    sqrt,
    where,
    where_rare,
)


def power(x: Real, y: Real) -> Real:
    """Return `x ** y`. For a constant `y` such as 2.0 or 0.5, LLVM drops the call of `_pow`."""
    return where(is_constant(y) & _is_simple(y), _simple_power(x, y), _pow(x, y))


def _is_simple(y: Real) -> Mask:
    """Whether `y` is a multiple of 0.5 from -2 to 4, which `_simple_power` handles."""
    twice, _ = nearest_integer(at_most(at_least(y, -2.0), 4.0), 2.0)
    return twice.equals(y + y)


def _simple_power(x: Real, y: Real) -> Real:
    # Under a root, minus zero and minus infinity count as positive.
    size = where(x.equals(-math.inf), math.inf, x + 0.0)
    root, square, inverse = sqrt(size), x * x, 1.0 / x
    powers = {
        -2.0: inverse * inverse,
        -1.5: 1.0 / size / root,
        -1.0: inverse,
        -0.5: 1.0 / root,
        0.5: root,
        1.0: x,
        1.5: size * root,
        2.0: square,
        2.5: square * root,
        3.0: square * x,
        3.5: square * size * root,
        4.0: square * square,
    }
    result = x.like(1.0)
    for exponent, value in powers.items():
        result = where(y.equals(exponent), value, result)
    return result


@routine
def _pow(x: Real, y: Real) -> Real:
    size = _single_power(abs(x), y) if x.format is SINGLE else _double_power(abs(x), y)

    def special() -> Real:
        whole = floor(y).equals(y)
        odd = whole & ~floor(y * 0.5).equals(y * 0.5)
        result = where(abs(x).equals(1.0) & (y.is_infinite | x.equals(1.0)), 1.0, size)
        result = where(odd, copysign(result, x), result)
        result = where((x < 0.0) & (x > -math.inf) & ~whole | result.is_nan, math.nan, result)
        return where(_is_simple(y), _simple_power(x, y), result)

    return where_rare(
        size, is_not_positive_normal(x) | ~(abs(y) < math.inf) | _is_simple(y), special
    )


def _single_power(x: Real, y: Real) -> Real:
    """Compute a float32 power in doubles, which have enough digits and range for any result."""
    k, f = (part.to(DOUBLE) for part in split(x))
    s = f / (f + 2.0)
    logarithm = mul_add(s, polynomial(s * s, fitted.SINGLE_POW_LOG2[64]), k)
    exponent = at_most(at_least(logarithm * y.to(DOUBLE), -200.0), 200.0)
    whole, shifted = nearest_integer(exponent, 1.0)
    r = exponent - whole
    near_one = mul_add(r, polynomial(r, fitted.SINGLE_POW_EXP2[64]), 1.0)
    return (near_one * times_power_of_two(r.like(1.0), shifted)).to(SINGLE)


def _double_power(x: Real, y: Real) -> Real:
    high, low = _long_logarithm(x)
    exponent, error = exact_product(y, high)
    k, shifted = nearest_integer(exponent, LOG2_E)
    log_2_high, log_2_low = fitted.LOG_2[64]
    r_high, r_low = (
        mul_add(k, -log_2_high, exponent),
        mul_add(k, -log_2_low, mul_add(y, low, error)),
    )
    r = r_high + r_low
    # Rounding once, at the end, gives the exact power whenever a double can hold it.
    head, tail = exact_sum(1.0, r_high)
    near_one = head + (tail + mul_add(r * r, polynomial(r, fitted.EXPM1[64]), r_low))
    usual, far = times_power_of_two(near_one, shifted), ~(abs(exponent) < 700.0)
    return where_rare(usual, far, lambda: scale_in_two_steps(near_one, shifted, exponent))


def _long_logarithm(x: Real) -> tuple[Real, Real]:
    """Return `log(x)` as a sum of two doubles, since `pow` magnifies its error up to 745 times."""
    k, f = split(x)
    inverse = 1.0 / (f + 2.0)
    s = f * inverse
    s_low = residual(mul_add(s, -2.0, f), s, f) * inverse
    # 2 * atanh(s) is 2 * s + s**3 * (2/3 + ...), and only the rest of that series is small enough
    # for plain doubles.
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    two_thirds, two_thirds_low = fitted.TWO_THIRDS[64]
    rest = mul_add(square, polynomial(square, fitted.DOUBLE_POW_LOG[64]), two_thirds_low)
    series, series_low = exact_sum(two_thirds, rest)
    term, low = exact_product(cube, series)
    low = mul_add(cube, series_low, mul_add(mul_add(square_low, s, cube_low), series, low))
    slope = mul_add(mul_add(square, 2.0, 2.0), square, 2.0)
    log_2_high, log_2_low = fitted.LOG_2[64]
    high, first_error = exact_sum(k * log_2_high, s + s)
    high, second_error = exact_sum(high, term)
    return high, mul_add(k, log_2_low, mul_add(s_low, slope, low)) + (first_error + second_error)


@routine
def cbrt(x: Real) -> Real:
    k, f = split(abs(x))
    third, shifted = nearest_integer(k, 1 / 3)
    left = mul_add(third, -3.0, k)  # -1, 0 or 1
    target = times_power_of_two(f + 1.0, left + x.format.shifter)
    up, down = 2 ** (1 / 3), 2 ** (-1 / 3)
    root_of_left = polynomial(left, (1.0, (up - down) / 2, (up + down) / 2 - 1))
    guess = polynomial(f, x.pick(fitted.CBRT)) * root_of_left
    # One step of Halley's method trebles the digits.
    square = guess * guess
    step = residual(target, square, guess) / mul_add(square, guess + guess, target)
    root = times_power_of_two(mul_add(guess, step, guess), shifted)
    return where(abs(k) < math.inf, copysign(root, x), x)


@routine
def hypot(x: Real, y: Real) -> Real:
    format, total = x.format, mul_add(x, x, y * y)
    ordinary = (total > format.least_normal * 2.0**format.fraction_bits) & (total < math.inf)

    def rescaled() -> Real:
        step = 2.0 ** (format.bias * 3 // 4)
        scale = where(total > 1.0, x.like(1 / step), step)
        a, b = x * scale, y * scale
        result = sqrt(mul_add(a, a, b * b)) / scale
        return where(x.is_infinite | y.is_infinite, math.inf, where(total.is_nan, math.nan, result))

    return where_rare(sqrt(total), ~ordinary, rescaled)
