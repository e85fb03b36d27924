import numpy as np
from numba import njit, prange

# 2-D Poisson: conjugate gradients preconditioned by a red-black multigrid V-cycle.


@njit(parallel=True, fastmath=True)
def smooth(u, f, h2, sweeps, first):
    n = u.shape[0]
    for _ in range(sweeps):
        for half in range(2):
            colour = (first + half) % 2
            for i in prange(1, n - 1):
                for j in range(1 + (i + colour) % 2, n - 1, 2):
                    u[i, j] = 0.25 * (
                        u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + h2 * f[i, j]
                    )


@njit(parallel=True, fastmath=True)
def laplacian(u, h2):
    n = u.shape[0]
    out = np.zeros_like(u)
    for i in prange(1, n - 1):
        for j in range(1, n - 1):
            out[i, j] = (4.0 * u[i, j] - u[i - 1, j] - u[i + 1, j] - u[i, j - 1] - u[i, j + 1]) / h2
    return out


@njit(parallel=True, fastmath=True)
def restrict(r):
    m = r.shape[0] // 2 + 1
    out = np.zeros((m, m))
    for i in prange(1, m - 1):
        for j in range(1, m - 1):
            a, b = 2 * i, 2 * j
            out[i, j] = (
                0.25 * r[a, b]
                + 0.125 * (r[a - 1, b] + r[a + 1, b] + r[a, b - 1] + r[a, b + 1])
                + 0.0625 * (r[a - 1, b - 1] + r[a - 1, b + 1] + r[a + 1, b - 1] + r[a + 1, b + 1])
            )
    return out


@njit(parallel=True, fastmath=True)
def prolong_add(e, u):
    m = e.shape[0]
    for i in prange(m - 1):
        for j in range(m - 1):
            u[2 * i, 2 * j] += e[i, j]
            u[2 * i + 1, 2 * j] += 0.5 * (e[i, j] + e[i + 1, j])
            u[2 * i, 2 * j + 1] += 0.5 * (e[i, j] + e[i, j + 1])
            u[2 * i + 1, 2 * j + 1] += 0.25 * (
                e[i, j] + e[i + 1, j] + e[i, j + 1] + e[i + 1, j + 1]
            )


@njit
def vcycle(f, h2):
    u = np.zeros_like(f)
    if f.shape[0] <= 3:
        u[1, 1] = 0.25 * h2 * f[1, 1]
        return u
    smooth(u, f, h2, 2, 0)
    e = vcycle(restrict(f - laplacian(u, h2)), 4.0 * h2)
    prolong_add(e, u)
    smooth(u, f, h2, 2, 1)
    return u


@njit(parallel=True, fastmath=True)
def dot(a, b):
    s = 0.0
    for i in prange(a.shape[0]):
        for j in range(a.shape[1]):
            s += a[i, j] * b[i, j]
    return s


@njit
def solve(f, tol):
    h2 = 1.0 / (f.shape[0] - 1) ** 2
    x = np.zeros_like(f)
    r = f.copy()
    p = vcycle(r, h2)
    rz = dot(r, p)
    stop = tol * tol * dot(f, f)
    it = 0
    while dot(r, r) > stop and it < 50:
        q = laplacian(p, h2)
        alpha = rz / dot(p, q)
        x += alpha * p
        r -= alpha * q
        z = vcycle(r, h2)
        rz, old = dot(r, z), rz
        p = z + (rz / old) * p
        it += 1
    return x, it


def make(rng):
    f = np.zeros((513, 513))
    f[1:-1, 1:-1] = rng.standard_normal((511, 511))
    return f, 1e-9


def run(*args):
    return solve(*args)
