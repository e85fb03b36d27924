from collections import namedtuple

import numpy as np
from numba import njit, prange

# American puts by Crank-Nicolson in log-price with a Brennan-Schwartz sweep, one grid per contract.

Contract = namedtuple("Contract", ["spot", "strike", "expiry", "rate", "vol"])
NX = 121
N_RANNACHER = 2


@njit(fastmath=True)
def generator(c, dx):
    diffusion = 0.5 * c.vol**2 / dx**2
    drift = (c.rate - 0.5 * c.vol**2) / (2 * dx)
    return diffusion - drift, -2 * diffusion - c.rate, diffusion + drift


@njit(fastmath=True)
def brennan_schwartz(sub, diag, sup, rhs, payoff, pivot, v):
    n = len(v)
    pivot[n - 2] = diag
    for j in range(n - 3, 0, -1):
        w = sup / pivot[j + 1]
        pivot[j] = diag - w * sub
        rhs[j] -= w * rhs[j + 1]
    for j in range(1, n - 1):
        v[j] = max((rhs[j] - sub * v[j - 1]) / pivot[j], payoff[j])


@njit(fastmath=True)
def price_put(c, nt):
    width = 5 * c.vol * np.sqrt(c.expiry) + abs(np.log(c.strike / c.spot))
    dx = 2 * width / (NX - 1)
    dt = c.expiry / nt
    s = c.spot * np.exp(np.linspace(-width, width, NX))
    payoff = np.maximum(c.strike - s, 0.0)
    v = payoff.copy()
    rhs = np.zeros(NX)
    pivot = np.empty(NX)
    lo, mid, up = generator(c, dx)
    for step in range(nt):
        theta = 1.0 if step < N_RANNACHER else 0.5
        ex, im = (1 - theta) * dt, theta * dt
        rhs[1:-1] = v[1:-1] + ex * (lo * v[:-2] + mid * v[1:-1] + up * v[2:])
        brennan_schwartz(-im * lo, 1 - im * mid, -im * up, rhs, payoff, pivot, v)
    k = NX // 2
    return v[k], (v[k + 1] - v[k - 1]) / (s[k + 1] - s[k - 1])


@njit(parallel=True, fastmath=True)
def price_book(book, nt):
    out = np.empty((book.shape[0], 2))
    for i in prange(book.shape[0]):
        c = Contract(book[i, 0], book[i, 1], book[i, 2], book[i, 3], book[i, 4])
        price, delta = price_put(c, nt)
        out[i, 0] = price
        out[i, 1] = delta
    return out


def make(rng):
    n = 1000
    spot = rng.uniform(40, 160, n)
    columns = [
        spot,
        spot * rng.uniform(0.85, 1.2, n),
        rng.uniform(0.2, 2.0, n),
        rng.uniform(0.01, 0.07, n),
        rng.uniform(0.15, 0.5, n),
    ]
    return np.column_stack(columns), 100


def run(book, nt):
    return price_book(book, nt)
