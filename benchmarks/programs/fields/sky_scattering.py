# Renders a sky panorama from single Rayleigh and Mie scattering integrals.
import math

import numpy as np
from numba import njit, prange

R_EARTH = 6360e3
R_TOP = 6420e3
H_RAYLEIGH = 7994.0
H_MIE = 1200.0
BETA_RAYLEIGH = (5.8e-6, 13.5e-6, 33.1e-6)


@njit(fastmath=True)
def dot(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@njit(fastmath=True)
def direction(azimuth, elevation):
    c = math.cos(elevation)
    return c * math.cos(azimuth), c * math.sin(azimuth), math.sin(elevation)


@njit(fastmath=True)
def chapman(r, mu, scale):
    """Column density towards the sun (Schueler's approximation of the Chapman function)."""
    c = math.sqrt(0.5 * math.pi * r / scale)
    local = math.exp((R_EARTH - r) / scale)
    grazing = scale * local * c / ((c - 1.0) * abs(mu) + 1.0)
    if mu >= 0.0:
        return grazing
    r0 = r * math.sqrt(1.0 - mu * mu)
    c0 = math.sqrt(0.5 * math.pi * r0 / scale)
    return 2.0 * scale * c0 * math.exp((R_EARTH - r0) / scale) - grazing


@njit(fastmath=True)
def phase_functions(mu, g):
    rayleigh = 3.0 / (16.0 * math.pi) * (1.0 + mu * mu)
    mie = (1.0 - g * g) / (4.0 * math.pi * (1.0 + g * g - 2.0 * g * mu) ** 1.5)
    return rayleigh, mie


@njit(fastmath=True)
def to_srgb(x):
    if x <= 0.0031308:
        return 12.92 * x
    return 1.055 * x ** (1.0 / 2.4) - 0.055


@njit(parallel=True, fastmath=True)
def run(width, height, sun_azimuth, sun_elevation, beta_mie, g, exposure, nodes, weights):
    image = np.empty((height, width, 3), dtype=np.float32)
    sun = direction(sun_azimuth, sun_elevation)
    eye = R_EARTH + 2.0
    for row in prange(height):
        elevation = 0.5 * math.pi * (1.0 - (row + 0.5) / height)
        for col in range(width):
            view = direction(2.0 * math.pi * (col + 0.5) / width, elevation)
            b = eye * view[2]
            length = math.sqrt(b * b + R_TOP * R_TOP - eye * eye) - b
            phase_r, phase_m = phase_functions(dot(view, sun), g)
            total_r = chapman(eye, view[2], H_RAYLEIGH)
            total_m = chapman(eye, view[2], H_MIE)
            colour = np.zeros(3)
            for k in range(len(nodes)):
                t = length * nodes[k]
                p = (t * view[0], t * view[1], eye + t * view[2])
                r = math.sqrt(dot(p, p))
                mu_sun = dot(p, sun) / r
                if mu_sun < 0.0 and r * r * (1.0 - mu_sun * mu_sun) < R_EARTH * R_EARTH:
                    continue  # in the Earth's shadow
                mu_view = dot(p, view) / r
                depth_r = total_r - chapman(r, mu_view, H_RAYLEIGH) + chapman(r, mu_sun, H_RAYLEIGH)
                depth_m = total_m - chapman(r, mu_view, H_MIE) + chapman(r, mu_sun, H_MIE)
                source_r = phase_r * math.exp((R_EARTH - r) / H_RAYLEIGH)
                source_m = phase_m * beta_mie * math.exp((R_EARTH - r) / H_MIE)
                for c in range(3):
                    tau = BETA_RAYLEIGH[c] * depth_r + 1.1 * beta_mie * depth_m
                    source = BETA_RAYLEIGH[c] * source_r + source_m
                    colour[c] += length * weights[k] * source * math.exp(-tau)
            for c in range(3):
                image[row, col, c] = to_srgb(1.0 - math.exp(-exposure * colour[c]))
    return image


def make(rng):
    x, w = np.polynomial.legendre.leggauss(16)
    u = 0.5 * (x + 1.0)  # t = u^2 puts more nodes in the dense air near the eye
    sun_azimuth = rng.uniform(0.0, 2.0 * np.pi)
    sun_elevation = np.radians(rng.uniform(3.0, 12.0))
    return 512, 128, sun_azimuth, sun_elevation, rng.uniform(1e-5, 2.5e-5), 0.76, 30.0, u * u, w * u
