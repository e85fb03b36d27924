import numpy as np
from numba import njit, prange

# D2Q9 BGK channel flow past a cylinder: periodic, body force, bounce-back.
CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
W = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
OPP = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])


@njit(fastmath=True)
def equilibrium(k, rho, ux, uy):
    cu = 3.0 * (CX[k] * ux + CY[k] * uy)
    return W[k] * rho * (1.0 + cu + 0.5 * cu * cu - 1.5 * (ux * ux + uy * uy))


@njit(fastmath=True)
def moments(f, y, x):
    rho = 0.0
    ux = 0.0
    uy = 0.0
    for k in range(9):
        rho += f[k, y, x]
        ux += CX[k] * f[k, y, x]
        uy += CY[k] * f[k, y, x]
    return rho, ux / rho, uy / rho


@njit(parallel=True, fastmath=True)
def collide(f, post, solid, omega, force):
    _, ny, nx = f.shape
    for y in prange(ny):
        for x in range(nx):
            if solid[y, x]:
                for k in range(9):
                    post[k, y, x] = f[OPP[k], y, x]
            else:
                rho, ux, uy = moments(f, y, x)
                ux += force / (omega * rho)
                for k in range(9):
                    post[k, y, x] = f[k, y, x] + omega * (equilibrium(k, rho, ux, uy) - f[k, y, x])


@njit(parallel=True)
def stream(post, f):
    _, ny, nx = f.shape
    for y in prange(ny):
        for x in range(nx):
            for k in range(9):
                f[k, y, x] = post[k, (y - CY[k]) % ny, (x - CX[k]) % nx]


@njit(parallel=True, fastmath=True)
def speed(f):
    _, ny, nx = f.shape
    out = np.empty((ny, nx))
    for y in prange(ny):
        for x in range(nx):
            _, ux, uy = moments(f, y, x)
            out[y, x] = np.sqrt(ux * ux + uy * uy)
    return out


@njit
def simulate(f0, solid, omega, force, steps):
    f = f0.copy()
    post = np.empty_like(f)
    for _ in range(steps):
        collide(f, post, solid, omega, force)
        stream(post, f)
    return speed(f)


def make(rng):
    ny, nx = 130, 402
    y, x = np.mgrid[:ny, :nx]
    solid = (x - 100) ** 2 + (y - 63) ** 2 < 15**2
    solid[0] = solid[-1] = True
    f = W[:, None, None] * (1 + 0.01 * rng.standard_normal((9, ny, nx)))
    return f, solid, 1.6, 1e-5, 30


def run(*args):
    return simulate(*args)
