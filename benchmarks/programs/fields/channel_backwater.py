# Backwater profiles behind weirs in trapezoidal river reaches by the standard step method.
import math

import numpy as np
from numba import njit, prange

G = 9.81


@njit
def section(y, width, side):
    """Flow area, wetted perimeter and top width at depth y."""
    area = (width + side * y) * y
    perimeter = width + 2.0 * y * math.sqrt(1.0 + side * side)
    return area, perimeter, width + 2.0 * side * y


@njit
def hydraulics(y, q, width, side, manning):
    """Specific energy, friction slope and squared Froude number."""
    area, perimeter, top = section(y, width, side)
    v = q / area
    friction = (manning * v) ** 2 / (area / perimeter) ** (4.0 / 3.0)
    return y + v * v / (2.0 * G), friction, v * v * top / (G * area)


@njit
def critical_depth(q, width, side):
    lo, hi = 1e-3, 20.0
    while hi - lo > 1e-7:
        mid = 0.5 * (lo + hi)
        area, _, top = section(mid, width, side)
        if q * q * top > G * area**3:
            lo = mid
        else:
            hi = mid
    return 0.5 * (lo + hi)


@njit
def step_upstream(y, rise, dx, yc, q, width, side, manning):
    energy, friction, _ = hydraulics(y, q, width, side, manning)
    target = energy + 0.5 * dx * friction - rise
    for _it in range(1, 31):
        e, sf, fr2 = hydraulics(y, q, width, side, manning)
        residual = e - 0.5 * dx * sf - target
        dy = residual / (1.0 - fr2 + 5.0 * dx * sf / (3.0 * y))
        y = max(y - dy, 1.01 * yc)
        if abs(dy) < 1e-7:
            return y, True
    return y, False


@njit(parallel=True)
def run(discharge, width, side, manning, weir_height, bed, bank_height, dx):
    n, stations = bed.shape
    stage = np.empty((n, stations))
    flooded_length = np.zeros(n)
    failures = 0
    for i in prange(n):
        q, b, m = discharge[i], width[i], side[i]
        yc = critical_depth(q, b, m)
        y = weir_height[i] + (q / (1.7 * b)) ** (2.0 / 3.0)
        stage[i, 0] = bed[i, 0] + y
        for j in range(1, stations):
            rise = bed[i, j] - bed[i, j - 1]
            y, ok = step_upstream(y, rise, dx, yc, q, b, m, manning[i])
            if not ok:
                failures += 1
            stage[i, j] = bed[i, j] + y
            if y > bank_height[i]:
                flooded_length[i] += dx
    return stage, flooded_length, np.array([failures])


def make(rng):
    n, stations, dx = 6000, 120, 50.0
    width = rng.uniform(8.0, 40.0, n)
    discharge = width * rng.uniform(1.0, 5.0, n)
    side = rng.uniform(1.0, 3.0, n)
    manning = rng.uniform(0.025, 0.05, n)
    weir_height = rng.uniform(1.0, 3.0, n)
    slope = rng.uniform(2e-4, 1.5e-3, n)
    bed = slope[:, None] * dx * np.arange(stations) + rng.normal(0.0, 0.02, (n, stations))
    bank_height = rng.uniform(2.5, 4.5, n)
    return discharge, width, side, manning, weir_height, bed, bank_height, dx
