# Tracks cloud droplets in potential flow round a cylinder to find where they hit (icing).
import math

import numpy as np
from numba import njit, prange

RHO_AIR = 1.29
MU_AIR = 1.7e-5
RHO_WATER = 1000.0
X_START = -8.0  # lengths are in cylinder radii, speeds in free-stream units


@njit(fastmath=True)
def air_velocity(x, y):
    r2 = x * x + y * y
    r4 = r2 * r2
    return 1.0 - (x * x - y * y) / r4, -2.0 * x * y / r4


@njit(fastmath=True)
def drag_factor(re):
    """Cd * Re / 24 after Schiller and Naumann."""
    if re < 1000.0:
        return 1.0 + 0.15 * re**0.687
    return 0.44 * re / 24.0


@njit(fastmath=True)
def rhs(state, stokes, re0):
    x, y, u, v = state
    ua, va = air_velocity(x, y)
    du, dv = ua - u, va - v
    k = drag_factor(re0 * math.hypot(du, dv)) / stokes
    return u, v, k * du, k * dv


@njit(fastmath=True)
def advance(s, k, h):
    return s[0] + h * k[0], s[1] + h * k[1], s[2] + h * k[2], s[3] + h * k[3]


@njit(fastmath=True)
def track(y0, stokes, re0):
    u0, v0 = air_velocity(X_START, y0)
    s = (X_START, y0, u0, v0)
    gap = math.hypot(X_START, y0) - 1.0
    for _ in range(2000):
        h = min(0.02 + 0.1 * gap, 0.5 * stokes)
        k1 = rhs(s, stokes, re0)
        k2 = rhs(advance(s, k1, 0.5 * h), stokes, re0)
        new = advance(s, k2, h)
        new_gap = math.hypot(new[0], new[1]) - 1.0
        if new_gap <= 0.0:
            w = gap / (gap - new_gap)
            x, y, u, v = advance(s, k2, w * h)
            return True, math.atan2(y, -x), -(u * x + v * y)
        s, gap = new, new_gap
        if s[0] > 0.5:
            break
    return False, 0.0, 0.0


@njit(parallel=True, fastmath=True)
def run(offset, diameter, airspeed, radius, nbins):
    n = len(offset)
    hit = np.zeros(n, dtype=np.bool_)
    angle = np.zeros(n)
    impact_speed = np.zeros(n)
    for i in prange(n):
        d = diameter[i]
        stokes = RHO_WATER * d * d * airspeed / (18.0 * MU_AIR * radius)
        re0 = RHO_AIR * airspeed * d / MU_AIR
        struck, theta, vn = track(offset[i], stokes, re0)
        if struck:
            hit[i] = True
            angle[i] = theta
            impact_speed[i] = vn * airspeed

    # Local collection efficiency; droplets are released over two radii.
    beta = np.zeros(nbins)
    width = math.pi / nbins
    for i in range(n):
        if hit[i]:
            b = int((angle[i] + 0.5 * math.pi) / width)
            beta[min(max(b, 0), nbins - 1)] += 2.0 / (n * width)
    return hit, angle, impact_speed, beta


def make(rng):
    n = 16_000
    offset = rng.uniform(-1.0, 1.0, n)
    diameter = np.clip(rng.lognormal(np.log(20e-6), 0.35, n), 8e-6, 60e-6)
    return offset, diameter, 60.0, 0.04, 45
