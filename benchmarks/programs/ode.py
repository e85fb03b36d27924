import numpy as np
from numba import njit, prange

# Parameter sweeps: Lorenz by fixed-step RK4 on arrays, and a driven pendulum by adaptive
# Bogacki-Shampine on tuples.


@njit(fastmath=True)
def lorenz(y, p, out):
    out[0] = p[0] * (y[1] - y[0])
    out[1] = y[0] * (p[1] - y[2]) - y[1]
    out[2] = y[0] * y[1] - p[2] * y[2]


@njit(fastmath=True)
def rk4_step(y, p, dt, k1, k2, k3, k4, tmp):
    n = len(y)
    lorenz(y, p, k1)
    for d in range(n):
        tmp[d] = y[d] + 0.5 * dt * k1[d]
    lorenz(tmp, p, k2)
    for d in range(n):
        tmp[d] = y[d] + 0.5 * dt * k2[d]
    lorenz(tmp, p, k3)
    for d in range(n):
        tmp[d] = y[d] + dt * k3[d]
    lorenz(tmp, p, k4)
    for d in range(n):
        y[d] += dt / 6 * (k1[d] + 2 * k2[d] + 2 * k3[d] + k4[d])


@njit(parallel=True, fastmath=True)
def lorenz_ensemble(y0, params, dt, steps):
    out = np.empty_like(y0)
    for m in prange(len(y0)):
        y = y0[m].copy()
        k1, k2, k3, k4, tmp = np.empty(3), np.empty(3), np.empty(3), np.empty(3), np.empty(3)
        for _ in range(steps):
            rk4_step(y, params[m], dt, k1, k2, k3, k4, tmp)
        out[m] = y
    return out


@njit(fastmath=True)
def pendulum(t, q, v, drive):
    return v, -0.5 * v - np.sin(q) + drive * np.cos(2 / 3 * t)


@njit(fastmath=True)
def integrate(q, v, drive, t_end, tol):
    t, dt = 0.0, 0.01
    while t < t_end:
        dt = min(dt, t_end - t + 1e-12)
        a1, b1 = pendulum(t, q, v, drive)
        a2, b2 = pendulum(t + dt / 2, q + dt / 2 * a1, v + dt / 2 * b1, drive)
        a3, b3 = pendulum(t + 0.75 * dt, q + 0.75 * dt * a2, v + 0.75 * dt * b2, drive)
        qn = q + dt * (2 * a1 + 3 * a2 + 4 * a3) / 9
        vn = v + dt * (2 * b1 + 3 * b2 + 4 * b3) / 9
        a4, b4 = pendulum(t + dt, qn, vn, drive)
        eq = dt * (-5 * a1 / 72 + a2 / 12 + a3 / 9 - a4 / 8)
        ev = dt * (-5 * b1 / 72 + b2 / 12 + b3 / 9 - b4 / 8)
        err = max(abs(eq), abs(ev)) / tol + 1e-10
        if err <= 1.0:
            t, q, v = t + dt, qn, vn
        dt *= min(4.0, max(0.2, 0.9 * err ** (-1 / 3)))
    return q, v


@njit(parallel=True, fastmath=True)
def pendulum_ensemble(q0, drive, t_end, tol):
    out = np.empty((len(q0), 2))
    for m in prange(len(q0)):
        out[m, 0], out[m, 1] = integrate(q0[m], 0.0, drive[m], t_end, tol)
    return out


def make(rng):
    n = 4000
    params = np.column_stack([np.full(n, 10.0), rng.uniform(10, 30, n), np.full(n, 8 / 3)])
    return 1 + rng.random((n, 3)), params, rng.uniform(-1, 1, 2000), rng.uniform(0.5, 1.0, 2000)


def run(y0, params, q0, drive):
    return lorenz_ensemble(y0, params, 0.005, 500), pendulum_ensemble(q0, drive, 10.0, 1e-6)
