"""This module defines `erf` and `erfc`."""

from __future__ import annotations

from ast_tools.runtime.elementary import coefficients as fitted
from ast_tools.runtime.elementary.arithmetic import (
    exact_product,
    nearest_integer,
    polynomial,
    residual,
    times_power_of_two,
)
from ast_tools.runtime.elementary.exponential import (
    LOG2_E,
    reduce_argument,
    scale_in_two_steps,
    small_expm1,
)
from ast_tools.runtime.elementary.routines import routine
from ast_tools.runtime.elementary.values import Real, at_most, copysign, mul_add, where, where_rare


@routine
def erf(x: Real) -> Real:
    a = abs(x)

    def large() -> Real:
        """Compute `erf(a)` for `a > 1`, where the logarithm of `erfc` is nearly a polynomial."""
        beyond = at_most(a, x.pick(fitted.ERF_IS_ONE)) - 1.0
        r, shifted = reduce_argument(polynomial(beyond, x.pick(fitted.LOG_ERFC)))
        power = times_power_of_two(x.like(1.0), shifted)
        return mul_add(-power, small_expm1(r), 1.0 - power)

    small = mul_add(a, polynomial(a * a, x.pick(fitted.ERF)), a)
    return copysign(where_rare(small, a > 1.0, large), x)


@routine
def erfc(x: Real) -> Real:
    def large() -> Real:
        tail = _tail(at_most(abs(x), x.pick(fitted.ERFC_IS_ZERO)))
        return where(x < 0.0, 2.0 - tail, tail)

    small = 1.0 - mul_add(x, polynomial(x * x, x.pick(fitted.ERF_TO_A_HALF)), x)
    return abs(where_rare(small, abs(x) > 0.5, large))


def _tail(a: Real) -> Real:
    """Return `erfc(a)` as `exp(-a * a) * (1 + excess) / (1 + 2 * a)`.

    The excess is small and smooth, and so suits a polynomial.
    """
    centre = a.pick(fitted.ERFC_CENTRE)
    excess = polynomial((a - centre) / (a + centre), a.pick(fitted.ERFC))
    exponent, error = exact_product(-a, a)
    k, shifted = nearest_integer(exponent, LOG2_E)
    high, low = a.pick(fitted.LOG_2)
    small = small_expm1(mul_add(k, -high, exponent) + mul_add(k, -low, error))
    both = mul_add(small, excess, small + excess)
    # One refinement of the quotient cancels the rounding errors of `1 + both` and `1 + 2 * a`.
    inverse = 1.0 / mul_add(a, 2.0, 1.0)
    guess = mul_add(both, inverse, inverse)
    quotient = mul_add((residual(1.0, guess, a + a) - guess) + both, inverse, guess)
    # The quotient may be as small as 2**-7, so the result turns subnormal that much sooner.
    far = exponent < (10 - a.format.bias) / LOG2_E
    usual = times_power_of_two(quotient, shifted)
    return where_rare(usual, far, lambda: scale_in_two_steps(quotient, shifted, exponent))
