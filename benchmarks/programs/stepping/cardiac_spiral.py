"""Spiral re-entry in a sheet of scarred ventricle (Aliev-Panfilov model, S1-S2 protocol)."""

import numpy as np
from numba import njit, prange

K, A = 8.0, 0.15
EPS0, MU1, MU2 = 0.002, 0.2, 0.3
DX, DT = 0.5, 0.04
THRESHOLD = 0.5


@njit
def no_flux(u):
    ny, nx = u.shape
    for j in range(nx):
        u[0, j] = u[1, j]
        u[ny - 1, j] = u[ny - 2, j]
    for i in range(ny):
        u[i, 0] = u[i, 1]
        u[i, nx - 1] = u[i, nx - 2]


@njit(parallel=True)
def diffusion_current(u, cond, out):
    ny, nx = u.shape
    for i in prange(1, ny - 1):
        for j in range(1, nx - 1):
            east = 0.5 * (cond[i, j] + cond[i, j + 1]) * (u[i, j + 1] - u[i, j])
            west = 0.5 * (cond[i, j] + cond[i, j - 1]) * (u[i, j - 1] - u[i, j])
            north = 0.5 * (cond[i, j] + cond[i + 1, j]) * (u[i + 1, j] - u[i, j])
            south = 0.5 * (cond[i, j] + cond[i - 1, j]) * (u[i - 1, j] - u[i, j])
            out[i, j] = (east + west + 0.4 * (north + south)) / DX**2  # fibres run along x


@njit(parallel=True)
def membrane_step(u, w, i_diff):
    ny, nx = u.shape
    for i in prange(1, ny - 1):
        for j in range(1, nx - 1):
            v, r = u[i, j], w[i, j]
            i_ion = K * v * (v - A) * (v - 1.0) + v * r
            eps = EPS0 + MU1 * r / (v + MU2)
            u[i, j] = v + DT * (i_diff[i, j] - i_ion)
            w[i, j] = r + DT * eps * (-r - K * v * (v - A - 1.0))


@njit(parallel=True)
def mark_activations(u, excited, last_time, beats, t):
    for i in prange(u.shape[0]):
        for j in range(u.shape[1]):
            if u[i, j] > THRESHOLD and not excited[i, j]:
                excited[i, j] = True
                last_time[i, j] = t
                beats[i, j] += 1
            elif u[i, j] < 0.1:
                excited[i, j] = False


@njit(parallel=True)
def electrogram(i_diff, ex, ey, height):
    """Unipolar signal at an electrode held above the sheet."""
    phi = 0.0
    for i in prange(1, i_diff.shape[0] - 1):
        for j in range(1, i_diff.shape[1] - 1):
            phi += i_diff[i, j] / np.sqrt((j * DX - ex) ** 2 + (i * DX - ey) ** 2 + height**2)
    return phi * DX * DX


def make(rng):
    n = 256
    y, x = np.mgrid[:n, :n]
    cond = 1.0 + 0.1 * rng.uniform(-1, 1, (n, n))
    scar = (x - 170) ** 2 + (y - 150) ** 2 < 30**2
    cond[scar] *= rng.uniform(0.05, 0.5, scar.sum())
    u = 1e-3 * rng.random((n, n))
    return u, cond, 3000, 1000


def run(u0, cond, n_steps, s2_step):
    u = u0.copy()
    w = np.zeros_like(u)
    i_diff = np.zeros_like(u)
    excited = np.zeros(u.shape, dtype=np.bool_)
    last_time = np.full(u.shape, -1.0)
    beats = np.zeros(u.shape, dtype=np.int32)
    egm = []

    u[:, :6] = 1.0  # S1
    for step in range(n_steps):
        if step == s2_step:
            u[: u.shape[0] // 2, :60] = 1.0
        no_flux(u)
        diffusion_current(u, cond, i_diff)
        membrane_step(u, w, i_diff)
        if step % 5 == 0:
            mark_activations(u, excited, last_time, beats, step * DT)
        if step % 10 == 0:
            egm.append(electrogram(i_diff, 40.0, 64.0, 2.0))
    return u, last_time, beats, np.array(egm)
