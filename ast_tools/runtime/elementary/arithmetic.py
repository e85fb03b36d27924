"""These functions evaluate polynomials, error-free sums and products, and powers of two."""

from __future__ import annotations

from collections.abc import Sequence

from ast_tools.runtime.elementary.values import Real, mul_add


def polynomial(x: Real, coefficients: Sequence[float]) -> Real:
    """Evaluate a polynomial at `x`. The coefficient of the lowest power comes first.

    Horner's rule alone would make each step wait for the last, so long polynomials first pair their
    terms, as in Estrin's scheme. Two rounds are enough, and higher powers would underflow.
    """
    terms = [x.like(coefficient) for coefficient in coefficients]
    for _ in range(2):
        if len(terms) > 3:
            paired = [mul_add(x, b, a) for a, b in zip(terms[::2], terms[1::2], strict=False)]
            terms, x = paired + terms[2 * len(paired) :], x * x
    total = terms.pop()
    for term in reversed(terms):
        total = mul_add(total, x, term)
    return total


def exact_sum(large: Real | float, small: Real) -> tuple[Real, Real]:
    """Return the rounded sum and its error (Fast2Sum).

    `large` must be zero, or have no lower exponent than `small`.
    """
    total = large + small
    return total, (large - total) + small


def exact_product(a: Real, b: Real | float) -> tuple[Real, Real]:
    """Return the rounded product and its error, by Dekker's method where there is no FMA."""
    product = a * b
    if a.trace.machine.has_fma:
        return product, mul_add(a, b, -product)
    (a_high, a_low), (b_high, b_low) = _split_halves(a), _split_halves(a.like(b))
    return product, (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low


def residual(target: Real | float, a: Real, b: Real | float) -> Real:
    """Return `target - a * b`, without the product's rounding error."""
    if a.trace.machine.has_fma:
        return mul_add(-a, b, target)
    product, error = exact_product(a, b)
    return (target - product) - error


def _split_halves(x: Real) -> tuple[Real, Real]:
    high = (x.bits & -(1 << (x.format.fraction_bits + 2) // 2)).as_real
    return high, x - high


def nearest_integer(x: Real, factor: float) -> tuple[Real, Real]:
    """Round `x * factor` to an integer `k`. Return `k`, and a float whose low bits hold `k`.

    The second is called `shifted` throughout this package.
    """
    shifted = mul_add(x, factor, x.format.shifter)
    return shifted - x.format.shifter, shifted


def times_power_of_two(x: Real, shifted: Real) -> Real:
    """Return `x * 2**k`, for the `k` in `shifted`. `x` and the result must be normal."""
    return (x.bits + (shifted.bits << x.format.fraction_bits)).as_real


def power_of_two(k: Real) -> Real:
    return times_power_of_two(k.like(1.0), k + k.format.shifter)
