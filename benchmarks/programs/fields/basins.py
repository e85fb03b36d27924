import cmath

import numpy as np
from numba import njit, prange

# Newton fractal of a complex polynomial: basins of attraction, supersampled and shaded by iteration
# count.

PALETTE = (
    np.array([[230, 80, 60], [245, 190, 50], [70, 180, 110], [60, 130, 220], [160, 90, 200]])
    / 255.0
)
SUBPIXELS = ((0.25, 0.25), (0.75, 0.25), (0.25, 0.75), (0.75, 0.75))
MAX_ITER = 24


@njit
def horner(coeffs, z):
    p = coeffs[0]
    dp = 0j
    for c in coeffs[1:]:
        dp = dp * z + p
        p = p * z + c
    return p, dp


@njit
def norm2(z):
    return z.real * z.real + z.imag * z.imag


@njit
def nearest_root(roots, z):
    best = 0
    for k in range(1, len(roots)):
        if norm2(z - roots[k]) < norm2(z - roots[best]):
            best = k
    return best


@njit
def newton(coeffs, roots, z):
    for it in range(MAX_ITER):
        p, dp = horner(coeffs, z)
        if norm2(dp) < 1e-24:
            return -1, it
        step = p / dp
        z -= step
        if abs(step) < 1e-5:
            return nearest_root(roots, z), it
    return -1, MAX_ITER


@njit(parallel=True)
def draw(coeffs, roots, centre, span, angle, size):
    rgb = np.empty((size * size, 3))
    scale = cmath.rect(span / size, angle)
    lost = 0
    for pixel in prange(size * size):
        row = pixel // size
        col = pixel % size
        colour = np.zeros(3)
        for dx, dy in SUBPIXELS:
            z = centre + scale * complex(col + dx - size / 2, row + dy - size / 2)
            root, iterations = newton(coeffs, roots, z)
            if root >= 0:
                colour += PALETTE[root] * 0.92**iterations
            else:
                lost += 1
        rgb[pixel] = np.sqrt(colour / len(SUBPIXELS))
    return rgb.reshape((size, size, 3)), lost


def make(rng):
    roots = (
        np.exp(2j * np.pi * np.arange(5) / 5) + rng.normal(0, 0.1, 5) + 1j * rng.normal(0, 0.1, 5)
    )
    return np.poly(roots), roots


def run(coeffs, roots):
    return draw(coeffs, roots, 0.1 + 0.05j, 3.5, 0.3, 300)
