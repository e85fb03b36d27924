import math

import numpy as np
from numba import njit, prange

# Passes of a satellite catalogue over a ground station: Kepler propagation with secular J2 drift.

MU = 398600.4418  # km^3/s^2
R_EARTH = 6378.137
J2 = 1.08263e-3
OMEGA_EARTH = 7.2921159e-5


@njit(fastmath=True)
def eccentric_anomaly(M, e):
    M = M % (2.0 * math.pi)
    E = M if e < 0.6 else math.pi
    step = 1.0
    it = 0
    while abs(step) > 1e-12 and it < 30:
        step = (E - e * math.sin(E) - M) / (1.0 - e * math.cos(E))
        E -= step
        it += 1
    return E


@njit(fastmath=True)
def secular_rates(a, e, inc):
    n = math.sqrt(MU / a**3)
    k = 0.75 * n * J2 * (R_EARTH / (a * (1.0 - e * e))) ** 2
    c = math.cos(inc)
    return (
        -2.0 * k * c,
        k * (5.0 * c * c - 1.0),
        n + k * math.sqrt(1.0 - e * e) * (3.0 * c * c - 1.0),
    )


@njit(fastmath=True)
def rot_z(v, angle):
    c, s = math.cos(angle), math.sin(angle)
    return c * v[0] - s * v[1], s * v[0] + c * v[1], v[2]


@njit(fastmath=True)
def rot_x(v, angle):
    c, s = math.cos(angle), math.sin(angle)
    return v[0], c * v[1] - s * v[2], s * v[1] + c * v[2]


@njit(fastmath=True)
def look(r, up):
    dx, dy, dz = r[0] - R_EARTH * up[0], r[1] - R_EARTH * up[1], r[2] - R_EARTH * up[2]
    dist = math.sqrt(dx * dx + dy * dy + dz * dz)
    return math.asin((dx * up[0] + dy * up[1] + dz * up[2]) / dist), dist


@njit(parallel=True, fastmath=True)
def survey(elements, times, lat, lon, mask):
    nsat = elements.shape[1]
    up = (math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat))
    passes = np.zeros(nsat, dtype=np.int32)
    peak = np.empty(nsat)
    closest = np.empty(nsat)
    for s in prange(nsat):
        a, e, inc, raan, argp, M0 = elements[:, s]
        raan_dot, argp_dot, M_dot = secular_rates(a, e, inc)
        best, nearest, was_up = -math.pi, 1e9, False
        for t in times:
            E = eccentric_anomaly(M0 + M_dot * t, e)
            r = (a * (math.cos(E) - e), a * math.sqrt(1.0 - e * e) * math.sin(E), 0.0)
            r = rot_x(rot_z(r, argp + argp_dot * t), inc)
            r = rot_z(r, raan + (raan_dot - OMEGA_EARTH) * t)
            elevation, dist = look(r, up)
            is_up = elevation > mask
            if is_up and not was_up:
                passes[s] += 1
            was_up = is_up
            best = max(best, elevation)
            nearest = min(nearest, dist)
        peak[s] = math.degrees(best)
        closest[s] = nearest
    return passes, peak, closest


def make(rng):
    n = 600
    e = np.where(rng.random(n) < 0.85, rng.uniform(0, 0.02, n), rng.uniform(0.2, 0.74, n))
    a = (R_EARTH + rng.uniform(400, 1500, n)) / (1 - e)
    elements = np.vstack([a, e, rng.uniform(0.5, 1.75, n), rng.uniform(0, 2 * np.pi, (3, n))])
    return elements, np.arange(0.0, 86400.0, 90.0)


def run(elements, times):
    return survey(elements, times, math.radians(48.1), math.radians(11.3), math.radians(10.0))
