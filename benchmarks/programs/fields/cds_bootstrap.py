# Bootstraps hazard curves from CDS quotes per issuer and marks a position with its CS01.
import math

import numpy as np
from numba import njit, prange

DT = 0.25  # quarterly premium payments


@njit
def discount(t, zero_times, zero_rates):
    """Discount factor from a linearly interpolated zero curve."""
    if t <= zero_times[0]:
        return math.exp(-zero_rates[0] * t)
    if t >= zero_times[-1]:
        return math.exp(-zero_rates[-1] * t)
    k = np.searchsorted(zero_times, t)
    w = (t - zero_times[k - 1]) / (zero_times[k] - zero_times[k - 1])
    return math.exp(-((1.0 - w) * zero_rates[k - 1] + w * zero_rates[k]) * t)


@njit
def legs(first, last, hazard, survival, df):
    """Risky annuity, default leg and final survival over periods of constant hazard."""
    decay = math.exp(-hazard * DT)
    annuity = 0.0
    protection = 0.0
    for q in range(first, last):
        defaulted = survival * (1.0 - decay)
        survival -= defaulted
        df_mid = 0.5 * (df[q] + df[q + 1])
        annuity += DT * (survival * df[q + 1] + 0.5 * defaulted * df_mid)
        protection += defaulted * df_mid
    return annuity, protection, survival


@njit
def bootstrap(spreads, bump, lgd, pillars, df, hazards):
    annuity, protection, survival = 0.0, 0.0, 1.0
    first = 0
    for k in range(len(pillars)):
        s = spreads[k] + bump
        h0 = s / lgd
        h1 = 1.2 * h0
        a, p, end = legs(first, pillars[k], h0, survival, df)
        f0 = lgd * (protection + p) - s * (annuity + a)
        for _ in range(40):  # secant iteration on the par condition
            a, p, end = legs(first, pillars[k], h1, survival, df)
            f1 = lgd * (protection + p) - s * (annuity + a)
            if abs(f1) < 1e-13 or f1 == f0:
                break
            h0, h1, f0 = h1, h1 - f1 * (h1 - h0) / (f1 - f0), f1
        hazards[k] = h1
        annuity += a
        protection += p
        survival = end
        first = pillars[k]


@njit
def mark(maturity, coupon, lgd, pillars, df, hazards):
    value, survival, first = 0.0, 1.0, 0
    for k in range(len(pillars)):
        last = min(pillars[k], maturity)
        a, p, survival = legs(first, last, hazards[k], survival, df)
        value += lgd * p - coupon * a
        if last == maturity:
            break
        first = last
    return value


@njit(parallel=True)
def run(spreads, recovery, maturity, coupon, pillars, zero_times, zero_rates):
    n, m = spreads.shape
    df = np.empty(pillars[-1] + 1)
    for q in range(len(df)):
        df[q] = discount(q * DT, zero_times, zero_rates)
    hazards = np.empty((n, m))
    pv = np.empty(n)
    cs01 = np.empty(n)
    for i in prange(n):
        lgd = 1.0 - recovery[i]
        bumped = np.empty(m)
        bootstrap(spreads[i], 0.0, lgd, pillars, df, hazards[i])
        bootstrap(spreads[i], 1e-4, lgd, pillars, df, bumped)
        pv[i] = mark(maturity[i], coupon[i], lgd, pillars, df, hazards[i])
        cs01[i] = mark(maturity[i], coupon[i], lgd, pillars, df, bumped) - pv[i]
    return hazards, pv, cs01


def make(rng):
    n = 40_000
    pillars = np.array([2, 4, 8, 12, 20, 28, 40])
    level = np.clip(rng.lognormal(np.log(0.011), 0.7, n), 0.001, 0.05)
    slope = rng.uniform(-0.05, 0.25, n)
    spreads = level[:, None] * (pillars * DT / 5.0) ** slope[:, None]
    recovery = rng.choice(np.array([0.25, 0.35, 0.4]), n)
    maturity = rng.integers(2, 41, n)
    coupon = np.where(level > 0.025, 0.05, 0.01)
    zero_times = np.array([0.25, 1.0, 2.0, 5.0, 10.0])
    zero_rates = np.array([0.045, 0.042, 0.039, 0.037, 0.039])
    return spreads, recovery, maturity, coupon, pillars, zero_times, zero_rates
