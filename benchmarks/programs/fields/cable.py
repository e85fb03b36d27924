import numpy as np
from numba import njit, prange

# Conduction velocity of Hodgkin-Huxley axons: implicit cable equation, one tridiagonal solve per
# step.

G_NA, G_K, G_LEAK = 120.0, 36.0, 0.3
E_NA, E_K, E_LEAK = 50.0, -77.0, -54.4


@njit(fastmath=True)
def vtrap(x, y):
    if abs(x / y) < 1e-6:
        return y * (1 - 0.5 * x / y)
    return x / (np.exp(x / y) - 1)


@njit(fastmath=True)
def rates(v):
    m = (0.1 * vtrap(-(v + 40), 10.0), 4 * np.exp(-(v + 65) / 18))
    h = (0.07 * np.exp(-(v + 65) / 20), 1 / (1 + np.exp(-(v + 35) / 10)))
    n = (0.01 * vtrap(-(v + 55), 10.0), 0.125 * np.exp(-(v + 65) / 80))
    return m, h, n


@njit(fastmath=True)
def relax(gate, rate, dt):
    alpha, beta = rate
    return (gate + dt * alpha) / (1 + dt * (alpha + beta))


@njit(fastmath=True)
def solve_cable(off, diag, rhs, v):
    n = len(v)
    for i in range(1, n):
        f = off / diag[i - 1]
        diag[i] -= f * off
        rhs[i] -= f * rhs[i - 1]
    v[-1] = rhs[-1] / diag[-1]
    for i in range(n - 2, -1, -1):
        v[i] = (rhs[i] - off * v[i + 1]) / diag[i]


@njit(fastmath=True)
def axon(diam, celsius, nseg, dx, dt, trace):
    coupling = 1e3 * diam * 1e-4 / (4 * 100.0 * dx**2)
    dt_gate = dt * 3.0 ** ((celsius - 6.3) / 10)
    v = np.full(nseg, -65.0)
    m, h, n = np.full(nseg, 0.053), np.full(nseg, 0.596), np.full(nseg, 0.318)
    diag, rhs = np.empty(nseg), np.empty(nseg)
    near, far = nseg // 4, 3 * nseg // 4
    t_near = t_far = -1.0
    for step in range(len(trace)):
        for i in range(nseg):
            rm, rh, rn = rates(v[i])
            m[i] = relax(m[i], rm, dt_gate)
            h[i] = relax(h[i], rh, dt_gate)
            n[i] = relax(n[i], rn, dt_gate)
            gna, gk = G_NA * m[i] ** 3 * h[i], G_K * n[i] ** 4
            diag[i] = 1 / dt + gna + gk + G_LEAK + 2 * coupling
            rhs[i] = v[i] / dt + gna * E_NA + gk * E_K + G_LEAK * E_LEAK
        diag[0] -= coupling
        diag[-1] -= coupling
        if step * dt < 0.49:
            rhs[0] += 600.0
        old_near, old_far = v[near], v[far]
        solve_cable(-coupling, diag, rhs, v)
        if old_near < 0 <= v[near]:
            t_near = dt * (step + old_near / (old_near - v[near]))
        if old_far < 0 <= v[far]:
            t_far = dt * (step + old_far / (old_far - v[far]))
        trace[step] = v[far]
    if t_far < 0:
        return 0.0
    return 10 * (far - near) * dx / (t_far - t_near)


@njit(parallel=True, fastmath=True)
def nerve(diam, celsius, nseg, dx, dt, nsteps):
    traces = np.empty((len(diam), nsteps))
    speed = np.empty(len(diam))
    for k in prange(len(diam)):
        speed[k] = axon(diam[k], celsius[k], nseg, dx, dt, traces[k])
    return speed, traces


def make(rng):
    return rng.uniform(2, 8, 96), rng.uniform(6, 18, 96)


def run(diam, celsius):
    return nerve(diam, celsius, 48, 0.01, 0.025, 400)
