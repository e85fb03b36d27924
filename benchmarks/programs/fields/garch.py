import numpy as np
from numba import njit, prange

# Fit GARCH(1,1) on a likelihood grid, then simulate ten-day value at risk with a xorshift
# generator.

LOG_2PI = np.log(2.0 * np.pi)


@njit
def garch_filter(returns, omega, alpha, beta, h):
    nll = 0.0
    for r in returns:
        nll += 0.5 * (LOG_2PI + np.log(h) + r * r / h)
        h = omega + alpha * r * r + beta * h
    return nll, h


@njit(parallel=True)
def likelihood_grid(returns, alphas, betas):
    variance = returns.var()
    nll = np.full((len(alphas), len(betas)), 1e10)
    for i in prange(len(alphas)):
        for j in range(len(betas)):
            persistence = alphas[i] + betas[j]
            if persistence >= 0.9985:
                continue
            nll[i, j] = garch_filter(
                returns, variance * (1 - persistence), alphas[i], betas[j], variance
            )[0]
    return nll


@njit
def uniform(state):
    state ^= state >> np.uint64(12)
    state ^= state << np.uint64(25)
    state ^= state >> np.uint64(27)
    bits = (state * np.uint64(2685821657736338717)) >> np.uint64(11)
    return state, bits / 9007199254740992.0


@njit
def gaussian(state):
    while True:
        state, u = uniform(state)
        state, v = uniform(state)
        u, v = 2 * u - 1, 2 * v - 1
        s = u * u + v * v
        if 0.0 < s < 1.0:
            return state, u * np.sqrt(-2 * np.log(s) / s)


@njit(parallel=True)
def simulate_losses(seeds, omega, alpha, beta, h0, horizon):
    losses = np.empty(len(seeds))
    for path in prange(len(seeds)):
        state = seeds[path]
        h = h0
        total = 0.0
        for _day in range(horizon):
            state, z = gaussian(state)
            r = np.sqrt(h) * z
            total += r
            h = omega + alpha * r * r + beta * h
        losses[path] = -np.expm1(total)
    return losses


def make(rng):
    returns, h = np.empty(2500), 1e-4
    for t, z in enumerate(rng.standard_normal(2500)):
        returns[t] = np.sqrt(h) * z
        h = 3e-6 + 0.09 * returns[t] ** 2 + 0.88 * h
    return returns, rng.integers(1, 2**63, 150000, dtype=np.uint64)


def run(returns, seeds):
    alphas, betas = np.linspace(0.01, 0.2, 64), np.linspace(0.7, 0.97, 64)
    nll = likelihood_grid(returns, alphas, betas)
    i, j = np.unravel_index(nll.argmin(), nll.shape)
    alpha, beta = alphas[i], betas[j]
    omega = returns.var() * (1 - alpha - beta)
    best, h = garch_filter(returns, omega, alpha, beta, returns.var())
    losses = simulate_losses(seeds, omega, alpha, beta, h, 10)
    var99 = np.quantile(losses, 0.99)
    return np.array([alpha, beta]), best, nll[nll < 1e10], var99, losses[losses > var99].mean()
