import numpy as np
from numba import njit, prange

# Whitted ray tracer over spheres: vectors are tuples; shadows and mirror bounces.


@njit(fastmath=True)
def dot(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@njit(fastmath=True)
def axpy(s, a, b):
    return s * a[0] + b[0], s * a[1] + b[1], s * a[2] + b[2]


@njit(fastmath=True)
def unit(a):
    s = 1.0 / np.sqrt(dot(a, a))
    return a[0] * s, a[1] * s, a[2] * s


@njit(fastmath=True)
def hit_sphere(o, d, spheres, k):
    oc = (o[0] - spheres[k, 0], o[1] - spheres[k, 1], o[2] - spheres[k, 2])
    b = dot(oc, d)
    disc = b * b - dot(oc, oc) + spheres[k, 3] ** 2
    if disc < 0:
        return 1e30
    t = -b - np.sqrt(disc)
    return t if t > 1e-6 else 1e30


@njit(fastmath=True)
def nearest(o, d, spheres):
    best, which = 1e30, -1
    for k in range(len(spheres)):
        t = hit_sphere(o, d, spheres, k)
        if t < best:
            best, which = t, k
    return best, which


@njit(fastmath=True)
def trace(o, d, spheres, colours, light):
    colour = (0.0, 0.0, 0.0)
    weight, depth = 1.0, 0
    while depth < 4 and weight > 0.02:
        t, k = nearest(o, d, spheres)
        if k < 0:
            return axpy(weight * (0.6 + 0.4 * d[1]), (0.5, 0.7, 1.0), colour)
        o = axpy(t, d, o)
        n = unit((o[0] - spheres[k, 0], o[1] - spheres[k, 1], o[2] - spheres[k, 2]))
        lit = 0.1
        if nearest(o, light, spheres)[1] < 0:
            lit += max(dot(n, light), 0.0)
        colour = axpy(weight * lit, (colours[k, 0], colours[k, 1], colours[k, 2]), colour)
        d = axpy(-2.0 * dot(d, n), n, d)
        weight *= colours[k, 3]
        depth += 1
    return colour


@njit(parallel=True, fastmath=True)
def render(spheres, colours, h, w):
    image = np.empty((h, w, 3))
    light = unit((0.5, 1.0, -0.4))
    for y in prange(h):
        for x in range(w):
            d = unit(((x - w / 2) / h, (h / 2 - y) / h - 0.15, 1.0))
            c = trace((0.0, 2.5, -9.0), d, spheres, colours, light)
            for ch in range(3):
                image[y, x, ch] = min(c[ch], 1.0) ** (1 / 2.2)
    return image


def make(rng):
    n = 64
    r = rng.uniform(0.2, 0.6, n)
    spheres = np.column_stack([rng.uniform(-6, 6, n), r, rng.uniform(-3, 8, n), r])
    spheres[0] = 0, -1000, 0, 1000
    colours = rng.random((n, 4)) * (1, 1, 1, 0.6)
    return spheres, colours, 360, 640


def run(*args):
    return render(*args)
