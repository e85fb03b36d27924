import math
from typing import NamedTuple

import numpy as np
from numba import njit

# Godunov's method for the 1-D Euler equations, with an exact Riemann solver at every cell face.

GAMMA = 1.4
Z = (GAMMA - 1) / (2 * GAMMA)
BETA = (GAMMA - 1) / (GAMMA + 1)


class Gas(NamedTuple):
    rho: float
    u: float
    p: float


@njit
def primitive(q):
    u = q[1] / q[0]
    return Gas(q[0], u, (GAMMA - 1) * (q[2] - 0.5 * q[1] * u))


@njit
def sound(w):
    return math.sqrt(GAMMA * w.p / w.rho)


@njit
def mirror(w):
    return Gas(w.rho, -w.u, w.p)


@njit
def wave_curve(p, w):
    if p > w.p:
        root = math.sqrt(2 / ((GAMMA + 1) * w.rho * (p + BETA * w.p)))
        return (p - w.p) * root, root * (1 - 0.5 * (p - w.p) / (p + BETA * w.p))
    c, power = sound(w), (p / w.p) ** Z
    return 2 * c / (GAMMA - 1) * (power - 1), c * power / (GAMMA * p)


@njit
def star_region(left, right):
    p = 0.5 * (left.p + right.p)
    for _ in range(40):
        fl, dfl = wave_curve(p, left)
        fr, dfr = wave_curve(p, right)
        dp = (fl + fr + right.u - left.u) / (dfl + dfr)
        p = max(p - dp, 1e-8)
        if abs(dp) < 1e-12 * p:
            break
    return p, 0.5 * (left.u + right.u + fr - fl)


@njit
def sample_left(w, p, u):
    """State on the face when the contact moves to the right."""
    c, ratio = sound(w), p / w.p
    if ratio > 1:
        if w.u > c * math.sqrt(1 + (1 - Z) * (ratio - 1)):
            return w
        return Gas(w.rho * (ratio + BETA) / (BETA * ratio + 1), u, p)
    if w.u > c:
        return w
    if u < c * ratio**Z:
        return Gas(w.rho * ratio ** (1 / GAMMA), u, p)
    f = 2 / (GAMMA + 1) + BETA * w.u / c
    return Gas(w.rho * f ** (2 / (GAMMA - 1)), c * f, w.p * f ** (1 / Z))


@njit
def face_flux(left, right):
    p, u = star_region(left, right)
    w = sample_left(left, p, u) if u >= 0 else mirror(sample_left(mirror(right), p, -u))
    mass = w.rho * w.u
    return mass, mass * w.u + w.p, w.u * (GAMMA / (GAMMA - 1) * w.p + 0.5 * mass * w.u)


@njit
def evolve(q0, t_end, cfl):
    q = q0.copy()
    n = q.shape[1]
    dx = 1.0 / n
    flux = np.empty((3, n + 1))
    t = 0.0
    while t < t_end - 1e-12:
        fastest = 0.0
        for i in range(n + 1):
            left = primitive(q[:, max(i - 1, 0)])
            right = primitive(q[:, min(i, n - 1)])
            flux[0, i], flux[1, i], flux[2, i] = face_flux(left, right)
            fastest = max(fastest, abs(right.u) + sound(right))
        dt = min(cfl * dx / fastest, t_end - t)
        q -= dt / dx * (flux[:, 1:] - flux[:, :-1])
        t += dt
    return q


def make(rng):
    x = (np.arange(700) + 0.5) / 700
    rho = np.where(x < 0.35, 1.0, 0.125 + 0.02 * np.sin(40 * x + rng.uniform(0, 6)))
    u = np.where(x < 0.35, rng.uniform(0.6, 0.8), 0.0)
    p = np.where(x < 0.35, 1.0, 0.1)
    return (np.array([rho, rho * u, p / (GAMMA - 1) + 0.5 * rho * u**2]),)


def run(q0):
    return evolve(q0, 0.2, 0.8)
