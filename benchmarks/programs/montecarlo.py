import numpy as np
from numba import njit, prange

# Heston Asian option with a knock-out, by np.random, as Numba users write it.
# Each block seeds its thread's generator, so the answer repeats on any thread count.


@njit(fastmath=True)
def heston_step(s, v, r, kappa, theta, xi, rho, dt):
    z1 = np.random.standard_normal()
    z2 = rho * z1 + np.sqrt(1 - rho * rho) * np.random.standard_normal()
    vp = max(v, 0.0)
    s *= np.exp((r - 0.5 * vp) * dt + np.sqrt(vp * dt) * z1)
    return s, v + kappa * (theta - vp) * dt + xi * np.sqrt(vp * dt) * z2


@njit(parallel=True, fastmath=True)
def price(seed, blocks, paths, steps, strike, barrier):
    dt = 1.0 / steps
    total = total2 = 0.0
    for block in prange(blocks):
        np.random.seed(seed + block)
        for _ in range(paths):
            s, v, mean, alive = 100.0, 0.04, 0.0, True
            for _t in range(steps):
                s, v = heston_step(s, v, 0.03, 1.5, 0.04, 0.4, -0.7, dt)
                mean += s / steps
                if s > barrier:
                    alive = False
                    break
            payoff = np.exp(-0.03) * max(mean - strike, 0.0) if alive else 0.0
            total += payoff
            total2 += payoff * payoff
    n = blocks * paths
    return total / n, np.sqrt((total2 / n - (total / n) ** 2) / n)


def make(rng):
    return int(rng.integers(1 << 30)), 32, 1000, 100, 100.0, 150.0


def run(*args):
    return price(*args)
