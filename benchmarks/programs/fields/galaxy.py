import numpy as np
from numba import njit, prange

# Disc stars in a bulge + disc + NFW halo potential, by leapfrog with the force law passed in (kpc,
# Myr).

G = 4.4985e-12


@njit(fastmath=True)
def hernquist(x, y, z, mass, a):
    r = np.sqrt(x * x + y * y + z * z)
    k = -G * mass / (r * (r + a) ** 2)
    return k * x, k * y, k * z


@njit(fastmath=True)
def miyamoto_nagai(x, y, z, mass, a, b):
    zb = np.sqrt(z * z + b * b)
    k = -G * mass * (x * x + y * y + (a + zb) ** 2) ** -1.5
    return k * x, k * y, k * z * (a + zb) / zb


@njit(fastmath=True)
def nfw(x, y, z, mass, rs):
    r = np.sqrt(x * x + y * y + z * z)
    s = r / rs
    k = -G * mass * (np.log1p(s) - s / (1 + s)) / r**3
    return k * x, k * y, k * z


@njit(fastmath=True)
def milky_way(q, pars, acc):
    x, y, z = q[0], q[1], q[2]
    bulge = hernquist(x, y, z, pars[0], pars[1])
    disc = miyamoto_nagai(x, y, z, pars[2], pars[3], pars[4])
    halo = nfw(x, y, z, pars[5], pars[6])
    for k in range(3):
        acc[k] = bulge[k] + disc[k] + halo[k]


@njit(fastmath=True)
def orbit(force, q, v, pars, dt, nsteps):
    acc = np.zeros(3)
    force(q, pars, acc)
    peri, apo, zmax = 1e30, 0.0, 0.0
    for _ in range(nsteps):
        for k in range(3):
            v[k] += 0.5 * dt * acc[k]
            q[k] += dt * v[k]
        force(q, pars, acc)
        for k in range(3):
            v[k] += 0.5 * dt * acc[k]
        radius = np.hypot(q[0], q[1])
        peri = min(peri, radius)
        apo = max(apo, radius)
        zmax = max(zmax, abs(q[2]))
    return (apo - peri) / (apo + peri), zmax


@njit(parallel=True, fastmath=True)
def integrate_catalogue(force, w0, pars, dt, nsteps):
    n = w0.shape[0]
    w = np.empty((n, 6))
    ecc = np.empty(n)
    zmax = np.empty(n)
    for i in prange(n):
        q = w0[i, :3].copy()
        v = w0[i, 3:].copy()
        ecc[i], zmax[i] = orbit(force, q, v, pars, dt, nsteps)
        w[i, :3] = q
        w[i, 3:] = v
    return w, ecc, zmax


def make(rng):
    n = 3000
    R, phi = rng.uniform(5, 14, n), rng.uniform(0, 2 * np.pi, n)
    pos = np.column_stack([R * np.cos(phi), R * np.sin(phi), rng.normal(0, 0.2, n)])
    vel = 0.23 * np.column_stack([-np.sin(phi), np.cos(phi), np.zeros(n)]) + rng.normal(
        0, 0.018, (n, 3)
    )
    return np.hstack([pos, vel]), np.array([5e9, 1.0, 6.8e10, 3.0, 0.28, 5.4e11, 15.6])


def run(w0, pars):
    return integrate_catalogue(milky_way, w0, pars, 0.5, 800)
