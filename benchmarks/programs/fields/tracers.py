import numpy as np
from numba import njit, prange

# Dye (semi-Lagrangian) and floats (RK4) carried by a steady periodic eddy field, in single
# precision.

HALF = np.float32(0.5)
TWO = np.float32(2.0)
SIXTH = np.float32(1.0 / 6.0)


@njit("float32(float32[:, ::1], float32, float32)", fastmath=True)
def bilinear(field, x, y):
    ny, nx = field.shape
    xf, yf = np.floor(x), np.floor(y)
    tx, ty = x - xf, y - yf
    i0, j0 = int(xf) % nx, int(yf) % ny
    i1, j1 = (i0 + 1) % nx, (j0 + 1) % ny
    south = field[j0, i0] + tx * (field[j0, i1] - field[j0, i0])
    north = field[j1, i0] + tx * (field[j1, i1] - field[j1, i0])
    return south + ty * (north - south)


@njit(fastmath=True)
def velocity(u, v, x, y):
    # C grid: u lives on the west faces, v on the south faces
    return bilinear(u, x + HALF, y), bilinear(v, x, y + HALF)


@njit(fastmath=True)
def rk4(u, v, x, y, dt):
    u1, v1 = velocity(u, v, x, y)
    u2, v2 = velocity(u, v, x + HALF * dt * u1, y + HALF * dt * v1)
    u3, v3 = velocity(u, v, x + HALF * dt * u2, y + HALF * dt * v2)
    u4, v4 = velocity(u, v, x + dt * u3, y + dt * v3)
    return x + dt * SIXTH * (u1 + TWO * (u2 + u3) + u4), y + dt * SIXTH * (
        v1 + TWO * (v2 + v3) + v4
    )


@njit("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], f4, f4[:, ::1])", parallel=True, fastmath=True)
def advect_dye(dye, u, v, dt, out):
    for j in prange(dye.shape[0]):
        for i in range(dye.shape[1]):
            x, y = np.float32(i), np.float32(j)
            uc, vc = velocity(u, v, x, y)
            um, vm = velocity(u, v, x - HALF * dt * uc, y - HALF * dt * vc)
            out[j, i] = bilinear(dye, x - dt * um, y - dt * vm)


@njit(parallel=True, fastmath=True)
def drift(start, u, v, dt, nsteps):
    end = np.empty_like(start)
    travelled = np.zeros(len(start), dtype=np.float32)
    for p in prange(len(start)):
        x, y = start[p, 0], start[p, 1]
        for _ in range(nsteps):
            xn, yn = rk4(u, v, x, y, dt)
            travelled[p] += np.sqrt((xn - x) ** 2 + (yn - y) ** 2)
            x, y = xn, yn
        end[p, 0] = x
        end[p, 1] = y
    return end, travelled


def make(rng):
    n = 192
    y, x = np.mgrid[:n, :n] * (2 * np.pi / n)
    psi = sum(
        rng.uniform(3, 6) * np.sin(kx * x + ky * y + rng.uniform(0, 6))
        for kx, ky in [(1, 2), (2, -1), (3, 1), (0, 2), (1, -3)]
    )
    u, v = np.roll(psi, -1, 0) - psi, psi - np.roll(psi, -1, 1)
    dye = 1.5 + np.sin(2 * x) * np.cos(3 * y)
    return tuple(a.astype(np.float32) for a in (dye, u, v, rng.uniform(0, n, (5000, 2))))


def run(dye, u, v, start):
    dt = np.float32(1.0)
    a, b = dye.copy(), np.empty_like(dye)
    for _ in range(20):
        advect_dye(a, u, v, dt, b)
        a, b = b, a
    end, travelled = drift(start, u, v, dt, 30)
    return a, end, travelled
