import math

import numpy as np
from numba import njit, prange

# A supersampled Mandelbrot picture with smooth colouring and relief shading from the derivative.

BAILOUT = 1.0e4


@njit
def in_main_bulbs(c):
    q = (c.real - 0.25) ** 2 + c.imag**2
    return q * (q + c.real - 0.25) <= 0.25 * c.imag**2 or abs(c + 1) <= 0.25


@njit
def escape(c, max_iter):
    if in_main_bulbs(c):
        return -1.0, 0j
    z = 0j
    dz = 0j
    for n in range(max_iter):
        dz = 2 * z * dz + 1
        z = z * z + c
        size = z.real * z.real + z.imag * z.imag
        if size > BAILOUT:
            normal = z / dz
            return max(n + 2 - math.log2(0.5 * math.log(size)), 0.0), normal / abs(normal)
    return -1.0, 0j


@njit
def lookup(palette, t):
    position = (t % 1.0) * len(palette)
    k = int(position)
    f = position - k
    a, b = palette[k], palette[(k + 1) % len(palette)]
    return a[0] + f * (b[0] - a[0]), a[1] + f * (b[1] - a[1]), a[2] + f * (b[2] - a[2])


@njit(parallel=True)
def render(centre, span, width, height, max_iter, palette, light, samples=2):
    image = np.zeros((height, width, 3))
    pixel = span / width
    for row in prange(height):
        for col in range(width):
            red = green = blue = 0.0
            for s in range(samples * samples):
                sy, sx = divmod(s, samples)
                offset = complex(
                    col + (sx + 0.5) / samples - width / 2, row + (sy + 0.5) / samples - height / 2
                )
                count, normal = escape(centre + pixel * offset, max_iter)
                if count < 0:
                    continue
                shade = ((normal * light.conjugate()).real + 1.5) / 2.5
                r, g, b = lookup(palette, 0.15 * math.sqrt(count))
                red += shade * r
                green += shade * g
                blue += shade * b
            image[row, col, 0] = red
            image[row, col, 1] = green
            image[row, col, 2] = blue
    return (image / samples**2) ** (1 / 2.2)


def make(rng):
    return complex(-0.65, rng.uniform(-0.02, 0.02)), rng.uniform(0.05, 1.0, (12, 3))


def run(centre, palette):
    return render(centre, 3.0, 560, 420, 64, palette, np.exp(0.25j * np.pi))
