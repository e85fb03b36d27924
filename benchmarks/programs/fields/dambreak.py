import numpy as np
from numba import njit, prange

# Circular dam break in a closed tank: 2-D shallow water, minmod reconstruction, HLL fluxes, Heun
# stepping.

GRAV = 9.81


@njit(inline="always", fastmath=True)
def minmod(a, b):
    if a * b <= 0.0:
        return 0.0
    return a if abs(a) < abs(b) else b


@njit(inline="always", fastmath=True)
def faces(q, i, j, di, dj):
    a, b, c, d = q[i - 2 * di, j - 2 * dj], q[i - di, j - dj], q[i, j], q[i + di, j + dj]
    return b + 0.5 * minmod(b - a, c - b), c - 0.5 * minmod(c - b, d - c)


@njit(fastmath=True)
def hll(hl, ml, tl, hr, mr, tr):
    ul, ur = ml / hl, mr / hr
    cl, cr = np.sqrt(GRAV * hl), np.sqrt(GRAV * hr)
    sl, sr = min(ul - cl, ur - cr), max(ul + cl, ur + cr)
    fl = (ml, ml * ul + 0.5 * GRAV * hl * hl, tl * ul)
    fr = (mr, mr * ur + 0.5 * GRAV * hr * hr, tr * ur)
    if sl >= 0.0:
        return fl
    if sr <= 0.0:
        return fr
    return (
        (sr * fl[0] - sl * fr[0] + sl * sr * (hr - hl)) / (sr - sl),
        (sr * fl[1] - sl * fr[1] + sl * sr * (mr - ml)) / (sr - sl),
        (sr * fl[2] - sl * fr[2] + sl * sr * (tr - tl)) / (sr - sl),
    )


@njit(fastmath=True)
def walls(U):
    for c in range(3):
        sx = -1.0 if c == 1 else 1.0
        sy = -1.0 if c == 2 else 1.0
        for g in range(2):
            U[c, g, :] = sx * U[c, 3 - g, :]
            U[c, -1 - g, :] = sx * U[c, g - 4, :]
            U[c, :, g] = sy * U[c, :, 3 - g]
            U[c, :, -1 - g] = sy * U[c, :, g - 4]


@njit(parallel=True, fastmath=True)
def max_speed(U):
    fastest = 0.0
    for i in prange(2, U.shape[1] - 2):
        for j in range(2, U.shape[2] - 2):
            h = U[0, i, j]
            fastest = max(fastest, max(abs(U[1, i, j]), abs(U[2, i, j])) / h + np.sqrt(GRAV * h))
    return fastest


@njit(parallel=True, fastmath=True)
def euler_stage(U, F, G, ratio):
    h, hu, hv = U[0], U[1], U[2]
    nx, ny = h.shape
    for i in prange(2, nx - 1):
        for j in range(2, ny - 1):
            hl, hr = faces(h, i, j, 1, 0)
            ul, ur = faces(hu, i, j, 1, 0)
            vl, vr = faces(hv, i, j, 1, 0)
            F[0, i, j], F[1, i, j], F[2, i, j] = hll(hl, ul, vl, hr, ur, vr)
            hl, hr = faces(h, i, j, 0, 1)
            ul, ur = faces(hu, i, j, 0, 1)
            vl, vr = faces(hv, i, j, 0, 1)
            G[0, i, j], G[2, i, j], G[1, i, j] = hll(hl, vl, ul, hr, vr, ur)
    for i in prange(2, nx - 2):
        for c in range(3):
            for j in range(2, ny - 2):
                U[c, i, j] -= ratio * (F[c, i + 1, j] - F[c, i, j] + G[c, i, j + 1] - G[c, i, j])


def make(rng):
    x, y = np.meshgrid(np.linspace(0, 20, 164), np.linspace(0, 20, 164), indexing="ij")
    cx, cy = rng.uniform(5, 8, 2)
    U = np.zeros((3, 164, 164))
    U[0] = 1.75 - 0.75 * np.tanh((np.hypot(x - cx, y - cy) - 3.0) / 0.3)
    return U, 20 / 163


def run(U0, dx):
    U, F, G = U0.copy(), np.zeros_like(U0), np.zeros_like(U0)
    t = 0.0
    for _ in range(30):
        dt = 0.4 * dx / max_speed(U)
        old = U.copy()
        for _stage in range(2):
            walls(U)
            euler_stage(U, F, G, dt / dx)
        U = 0.5 * (U + old)
        t += dt
    return U[:, 2:-2, 2:-2].copy(), t
