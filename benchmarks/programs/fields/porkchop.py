from math import cos, cosh, pi, sin, sinh, sqrt

import numpy as np
from numba import njit, prange

# Earth-Mars porkchop plot: Kepler ephemerides and a universal-variable Lambert solver (AU, days).

MU = 2.959122e-4
KMS = 1731.457


@njit(fastmath=True, error_model="numpy")
def planet_state(elements, t):
    a, e, inc, peri, m0 = elements
    n = sqrt(MU / a**3)
    mean = (m0 + n * t) % (2 * pi)
    E, step = mean, 1.0
    while abs(step) > 1e-13:
        step = (E - e * sin(E) - mean) / (1 - e * cos(E))
        E -= step
    b = a * sqrt(1 - e * e)
    rate = n / (1 - e * cos(E))
    P = np.array([cos(peri), sin(peri) * cos(inc), sin(peri) * sin(inc)])
    Q = np.array([-sin(peri), cos(peri) * cos(inc), cos(peri) * sin(inc)])
    return a * (cos(E) - e) * P + b * sin(E) * Q, rate * (b * cos(E) * Q - a * sin(E) * P)


@njit(fastmath=True, error_model="numpy")
def stumpff(z):
    if z > 1e-3:
        s = sqrt(z)
        return (1 - cos(s)) / z, (s - sin(s)) / s**3
    if z < -1e-3:
        s = sqrt(-z)
        return (1 - cosh(s)) / z, (sinh(s) - s) / s**3
    return 1 / 2 - z / 24 + z * z / 720, 1 / 6 - z / 120 + z * z / 5040


@njit(fastmath=True)
def norm(v):
    return sqrt(v[0] ** 2 + v[1] ** 2 + v[2] ** 2)


@njit(fastmath=True, error_model="numpy")
def lambert(r1, r2, tof):
    d1, d2 = norm(r1), norm(r2)
    A = sqrt(d1 * d2 + np.sum(r1 * r2))
    if r1[0] * r2[1] - r1[1] * r2[0] < 0:
        A = -A
    lo, hi = -40.0, 4 * pi**2
    y = d1 + d2
    while hi - lo > 1e-11:
        z = 0.5 * (lo + hi)
        C, S = stumpff(z)
        y = d1 + d2 + A * (z * S - 1) / sqrt(C)
        if y < 0 or (y / C) ** 1.5 * S + A * sqrt(y) < sqrt(MU) * tof:
            lo = z
        else:
            hi = z
    f, g, gdot = 1 - y / d1, A * sqrt(y / MU), 1 - y / d2
    return (r2 - f * r1) / g, (gdot * r2 - r1) / g


@njit(parallel=True, fastmath=True, error_model="numpy")
def porkchop(origin, target, departures, flights):
    c3 = np.empty((departures.size, flights.size))
    vinf = np.empty_like(c3)
    for i in prange(departures.size):
        r1, v_origin = planet_state(origin, departures[i])
        for j, tof in enumerate(flights):
            r2, v_target = planet_state(target, departures[i] + tof)
            v1, v2 = lambert(r1, r2, tof)
            c3[i, j] = min((KMS * norm(v1 - v_origin)) ** 2, 200.0)
            vinf[i, j] = min(KMS * norm(v2 - v_target), 15.0)
    return c3, vinf


def make(rng):
    return np.linspace(1100, 1400, 200) + rng.random(), np.linspace(120, 420, 180)


def run(departures, flights):
    earth = (1.0, 0.0167, 0.0, 0.932, 6.240)
    mars = (1.5237, 0.0934, 0.0323, 5.000, 0.338)
    c3, vinf = porkchop(earth, mars, departures, flights)
    return c3, vinf, c3.min()
