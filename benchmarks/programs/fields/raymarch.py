import math
from collections import namedtuple

import numpy as np
from numba import njit, prange

# Sphere-traces a signed distance scene (blended blobs, a torus, a floor) with soft shadows.

Vec = namedtuple("Vec", "x y z")
ALBEDO = np.array([[0.6, 0.6, 0.55], [0.85, 0.3, 0.2], [0.2, 0.45, 0.8]])
SKY = (0.55, 0.7, 0.9)
FAR = 14.0


@njit(fastmath=True, inline="always")
def along(p, d, t):
    return Vec(p.x + t * d.x, p.y + t * d.y, p.z + t * d.z)


@njit(fastmath=True, inline="always")
def dot(a, b):
    return a.x * b.x + a.y * b.y + a.z * b.z


@njit(fastmath=True)
def unit(v):
    s = 1.0 / math.sqrt(dot(v, v))
    return Vec(s * v.x, s * v.y, s * v.z)


@njit(fastmath=True)
def smooth_min(a, b, k):
    h = max(k - abs(a - b), 0.0) / k
    return min(a, b) - 0.25 * k * h * h


@njit(fastmath=True)
def scene(p, blobs):
    blob = 1e3
    for b in blobs:
        q = Vec(p.x - b[0], p.y - b[1], p.z - b[2])
        blob = smooth_min(blob, math.sqrt(dot(q, q)) - b[3], 0.35)
    ring = math.sqrt((math.sqrt(p.x**2 + p.z**2) - 1.7) ** 2 + (p.y - 0.25) ** 2) - 0.22
    dist, material = p.y, 0
    if blob < dist:
        dist, material = blob, 1
    if ring < dist:
        dist, material = ring, 2
    return dist, material


@njit(fastmath=True)
def march(eye, ray, blobs):
    t = 0.0
    for _ in range(128):
        dist, material = scene(along(eye, ray, t), blobs)
        if dist < 1e-3:
            return t, material
        t += dist
        if t > FAR:
            break
    return FAR, -1


@njit(fastmath=True)
def normal(p, blobs):
    e = 1e-3
    d = scene(p, blobs)[0]
    return unit(
        Vec(
            scene(Vec(p.x + e, p.y, p.z), blobs)[0] - d,
            scene(Vec(p.x, p.y + e, p.z), blobs)[0] - d,
            scene(Vec(p.x, p.y, p.z + e), blobs)[0] - d,
        )
    )


@njit(fastmath=True)
def soft_shadow(p, sun, blobs):
    light, t = 1.0, 0.03
    while t < 5.0:
        dist, _ = scene(along(p, sun, t), blobs)
        if dist < 1e-4:
            return 0.0
        light = min(light, 8.0 * dist / t)
        t += min(max(dist, 0.03), 0.5)
    return light


@njit(parallel=True, fastmath=True)
def render(blobs, width, height):
    image = np.empty((height, width, 3))
    for row in prange(height):
        eye, sun = Vec(0.0, 2.2, -4.5), unit(Vec(0.6, 0.8, -0.4))
        for col in range(width):
            u, v = (col + 0.5 - width / 2) / height, (height / 2 - row - 0.5) / height
            ray = unit(Vec(u, 0.94 * v - 0.34, 0.34 * v + 0.94))
            t, material = march(eye, ray, blobs)
            if material < 0:
                image[row, col, :] = SKY
                continue
            p = along(eye, ray, t)
            n = normal(p, blobs)
            diffuse = max(dot(n, sun), 0.0)
            if diffuse > 0.0:
                diffuse *= soft_shadow(p, sun, blobs)
            fog = (t / FAR) ** 3
            for ch in range(3):
                lit = ALBEDO[material, ch] * (0.15 + 0.1 * n.y + 0.8 * diffuse)
                image[row, col, ch] = (1.0 - fog) * lit + fog * SKY[ch]
    return image


def make(rng):
    return rng.uniform([-0.8, 0.4, -0.8, 0.25], [0.8, 1.5, 0.8, 0.5], (6, 4)), 400, 300


def run(blobs, width, height):
    return render(blobs, width, height)
