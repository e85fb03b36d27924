import numpy as np
from numba import njit, prange

# Tadpole orbits about Jupiter's L4 in the restricted three-body problem, by adaptive Cash-Karp
# steps.

A = np.array(
    [
        [0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0],
        [3 / 10, -9 / 10, 6 / 5, 0, 0],
        [-11 / 54, 5 / 2, -70 / 27, 35 / 27, 0],
        [1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096],
    ]
)
B5 = np.array([37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771])
B4 = np.array([2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4])


@njit
def distances(s, mu):
    off_axis = s[1] ** 2 + s[2] ** 2
    return np.sqrt((s[0] + mu) ** 2 + off_axis), np.sqrt((s[0] - 1 + mu) ** 2 + off_axis)


@njit
def rhs(s, mu):
    x, y, z, vx, vy, vz = s
    r1, r2 = distances(s, mu)
    g1, g2 = (1 - mu) / r1**3, mu / r2**3
    ax = x + 2 * vy - g1 * (x + mu) - g2 * (x - 1 + mu)
    ay = y - 2 * vx - (g1 + g2) * y
    return np.array([vx, vy, vz, ax, ay, -(g1 + g2) * z])


@njit
def jacobi(s, mu):
    r1, r2 = distances(s, mu)
    return s[0] ** 2 + s[1] ** 2 + 2 * (1 - mu) / r1 + 2 * mu / r2 - np.sum(s[3:] ** 2)


@njit
def cash_karp(s, h, mu, k):
    for i in range(6):
        stage = s.copy()
        for j in range(i):
            stage += h * A[i, j] * k[j]
        k[i] = rhs(stage, mu)
    new = s.copy()
    err = np.zeros(6)
    for i in range(6):
        new += h * B5[i] * k[i]
        err += h * (B5[i] - B4[i]) * k[i]
    return new, np.abs(err).max()


@njit
def propagate(s0, mu, t_end, tol):
    s = s0.copy()
    k = np.empty((6, 6))
    hill = (mu / 3) ** (1 / 3)
    t, h = 0.0, 0.2
    while t_end - t > 1e-12:
        h = min(h, t_end - t)
        new, err = cash_karp(s, h, mu, k)
        if err <= tol:
            s[:] = new
            t += h
            if distances(s, mu)[1] < hill:
                return s, False
        h *= min(3.0, max(0.2, 0.85 * (tol / (err + 1e-30)) ** 0.2))
    return s, True


@njit(parallel=True)
def swarm(states, mu, t_end, tol):
    n = len(states)
    final = np.empty_like(states)
    C = np.empty(n)
    survived = np.empty(n, dtype=np.bool_)
    for p in prange(n):
        s, ok = propagate(states[p], mu, t_end, tol)
        final[p, :] = s
        C[p] = jacobi(s, mu)
        survived[p] = ok
    return final, C, survived


def make(rng):
    n, mu = 400, 9.537e-4
    angle = np.radians(rng.uniform(48, 80, n))
    states = rng.normal(0, 1, (n, 6)) * np.array([1e-3, 1e-3, 0.02, 1e-3, 1e-3, 0.02])
    states[:, 0] += np.cos(angle) - mu
    states[:, 1] += np.sin(angle)
    return states, mu


def run(states, mu):
    return swarm(states, mu, 12 * np.pi, 1e-9)
