import math

import numpy as np
from numba import njit, prange

# American options on a CRR tree with Greeks, and the Black-Scholes volatility implied by each
# price.


@njit(fastmath=True)
def payoff(spot, strike, is_call):
    if is_call:
        return max(spot - strike, 0.0)
    return max(strike - spot, 0.0)


@njit(fastmath=True)
def crr(spot, strike, expiry, rate, vol, is_call, steps):
    dt = expiry / steps
    up = math.exp(vol * math.sqrt(dt))
    down = 1.0 / up
    p = (math.exp(rate * dt) - down) / (up - down)
    disc = math.exp(-rate * dt)
    s = np.empty(steps + 1)
    value = np.empty(steps + 1)
    for j in range(steps + 1):
        s[j] = spot * up ** (2 * j - steps)
        value[j] = payoff(s[j], strike, is_call)
    delta = gamma = 0.0
    for level in range(steps - 1, -1, -1):
        for j in range(level + 1):
            s[j] *= up
            hold = disc * (p * value[j + 1] + (1 - p) * value[j])
            value[j] = max(hold, payoff(s[j], strike, is_call))
        if level == 2:
            hi = (value[2] - value[1]) / (s[2] - s[1])
            lo = (value[1] - value[0]) / (s[1] - s[0])
            gamma = 2 * (hi - lo) / (s[2] - s[0])
        elif level == 1:
            delta = (value[1] - value[0]) / (s[1] - s[0])
    return value[0], delta, gamma


@njit(fastmath=True)
def norm_cdf(x):
    return 0.5 * math.erfc(-x / math.sqrt(2.0))


@njit(fastmath=True)
def black_scholes(spot, strike, expiry, rate, vol, is_call):
    root_t = math.sqrt(expiry)
    d1 = (math.log(spot / strike) + (rate + 0.5 * vol**2) * expiry) / (vol * root_t)
    d2 = d1 - vol * root_t
    sign = 1.0 if is_call else -1.0
    price = sign * (
        spot * norm_cdf(sign * d1) - strike * math.exp(-rate * expiry) * norm_cdf(sign * d2)
    )
    return price, spot * root_t * math.exp(-0.5 * d1 * d1) / math.sqrt(2 * math.pi)


@njit(fastmath=True)
def implied_vol(target, spot, strike, expiry, rate, is_call):
    lo, hi, vol = 0.01, 3.0, 0.3
    for _ in range(60):
        price, vega = black_scholes(spot, strike, expiry, rate, vol, is_call)
        miss = price - target
        if abs(miss) < 1e-10:
            return vol
        if miss > 0:
            hi = vol
        else:
            lo = vol
        vol -= miss / max(vega, 1e-12)
        if not lo < vol < hi:
            vol = 0.5 * (lo + hi)
    return vol


@njit(parallel=True, fastmath=True)
def price_book(spot, strike, expiry, rate, vol, is_call, steps):
    n = strike.size
    price, delta, gamma = np.empty(n), np.empty(n), np.empty(n)
    for i in prange(n):
        price[i], delta[i], gamma[i] = crr(
            spot, strike[i], expiry[i], rate, vol[i], is_call[i], steps
        )
    return price, delta, gamma


@njit(parallel=True, fastmath=True)
def smile(price, spot, strike, expiry, rate, is_call):
    out = np.empty_like(price)
    for i in prange(price.size):
        out[i] = implied_vol(price[i], spot, strike[i], expiry[i], rate, is_call[i])
    return out


def make(rng):
    n = 6000
    return (
        rng.uniform(80, 120, n),
        rng.uniform(0.3, 2.0, n),
        rng.uniform(0.18, 0.5, n),
        rng.random(n) < 0.5,
    )


def run(strike, expiry, vol, is_call):
    price, delta, gamma = price_book(100.0, strike, expiry, 0.04, vol, is_call, 200)
    return price, delta, gamma, smile(price, 100.0, strike, expiry, 0.04, is_call)
