import math

import numpy as np
from numba import njit, prange

# Black-Scholes implied volatility and Greeks for an option chain, by Newton safeguarded with
# bisection.

SQRT_2PI = math.sqrt(2.0 * math.pi)
VOL_MIN, VOL_MAX = 1e-3, 4.0


@njit
def norm_cdf(x):
    return 0.5 * math.erfc(-x / math.sqrt(2.0))


@njit
def norm_pdf(x):
    return math.exp(-0.5 * x * x) / SQRT_2PI


@njit
def black(fwd, strike, t, vol, is_call):
    """Undiscounted price, vega and d1."""
    sd = vol * math.sqrt(t)
    d1 = math.log(fwd / strike) / sd + 0.5 * sd
    d2 = d1 - sd
    if is_call:
        price = fwd * norm_cdf(d1) - strike * norm_cdf(d2)
    else:
        price = strike * norm_cdf(-d2) - fwd * norm_cdf(-d1)
    return price, fwd * norm_pdf(d1) * math.sqrt(t), d1


@njit
def implied_vol(target, fwd, strike, t, is_call, tol=1e-10, max_iter=60):
    """Returns -1 for a quote that breaks the no-arbitrage bounds."""
    intrinsic = max(fwd - strike, 0.0) if is_call else max(strike - fwd, 0.0)
    if target <= intrinsic or target >= (fwd if is_call else strike):
        return -1.0
    lo, hi = VOL_MIN, VOL_MAX
    vol = min(max(math.sqrt(2.0 * abs(math.log(fwd / strike)) / t), 0.1), 2.0)
    for _ in range(max_iter):
        price, vega, d1 = black(fwd, strike, t, vol, is_call)
        diff = price - target
        if abs(diff) < tol:
            return vol
        if diff > 0.0:
            hi = vol
        else:
            lo = vol
        if vega > 1e-12 and lo < vol - diff / vega < hi:
            vol -= diff / vega
        else:
            vol = 0.5 * (lo + hi)
    return vol


@njit(parallel=True)
def solve_chain(quote, strike, expiry, is_call, spot, rate, div):
    n = quote.size
    iv, delta, gamma = np.zeros(n), np.zeros(n), np.zeros(n)
    rejected = 0
    for i in prange(n):
        t = expiry[i]
        fwd = spot * math.exp((rate - div) * t)
        vol = implied_vol(quote[i] * math.exp(rate * t), fwd, strike[i], t, is_call[i])
        if vol < 0.0:
            rejected += 1
            continue
        d1 = black(fwd, strike[i], t, vol, is_call[i])[2]
        carry = math.exp(-div * t)
        iv[i] = vol
        delta[i] = carry * (norm_cdf(d1) if is_call[i] else -norm_cdf(-d1))
        gamma[i] = carry * norm_pdf(d1) / (spot * vol * math.sqrt(t))
    return iv, delta, gamma, rejected


def make(rng):
    n, spot, rate, div = 200_000, 100.0, 0.04, 0.015
    expiry = rng.uniform(0.05, 2.0, n)
    z = rng.uniform(-2.0, 2.0, n)
    fwd = spot * np.exp((rate - div) * expiry)
    strike = fwd * np.exp(0.22 * z * np.sqrt(expiry))
    smile = 0.22 - 0.03 * z + 0.012 * z**2
    is_call = rng.random(n) < 0.5
    rows = zip(fwd, strike, expiry, smile, is_call, strict=True)
    quote = np.round(np.exp(-rate * expiry) * np.array([black(*row)[0] for row in rows]), 2)
    quote[rng.random(n) < 0.01] = 0.0  # no bid
    return quote, strike, expiry, is_call, spot, rate, div


def run(quote, strike, expiry, is_call, spot, rate, div):
    return solve_chain(quote, strike, expiry, is_call, spot, rate, div)
