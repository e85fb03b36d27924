"""Thirty functions in plain NumPy, each with a maker of its arguments."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

IDIOMS = []


def idiom(make):
    def register(function):
        IDIOMS.append((function, make))
        return function

    return register


def normal(*shapes, dtype=np.float64):
    return lambda rng: tuple(rng.standard_normal(shape, dtype) for shape in shapes)


@idiom(normal((64, 128, 256), dtype=np.float32))
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@idiom(normal((32, 28, 28, 64), 64, 64, dtype=np.float32))
def batch_norm(x, gain, bias):
    mean, var = x.mean(axis=(0, 1, 2)), x.var(axis=(0, 1, 2))
    return gain * (x - mean) / np.sqrt(var + 1e-5) + bias


@idiom(normal((4096, 512), 512, dtype=np.float32))
def layer_norm(x, gain):
    centred = x - np.mean(x, axis=1, keepdims=True)
    return gain * centred / np.sqrt(np.mean(centred**2, axis=1, keepdims=True) + 1e-5)


@idiom(normal((2000, 1000)))
def log_sum_exp(x):
    top = np.max(x, axis=1)
    return top + np.log(np.sum(np.exp(x - top[:, None]), axis=1))


@idiom(normal((20000, 60)))
def correlation(data):
    z = (data - data.mean(axis=0)) / data.std(axis=0, ddof=1)
    return z.T @ z / (len(data) - 1)


@idiom(normal((1200, 1200)))
def periodic_laplacian(u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u


@idiom(lambda rng: (rng.random((500, 500)), rng.random((500, 500)) / 4, 10))
def gray_scott(u, v, steps):
    def laplacian(z):
        rows = np.roll(z, 1, axis=0) + np.roll(z, -1, axis=0)
        return rows + np.roll(z, 1, axis=1) + np.roll(z, -1, axis=1) - 4 * z

    for _ in range(steps):
        reaction = u * v * v
        u = u + 0.16 * laplacian(u) - reaction + 0.035 * (1 - u)
        v = v + 0.08 * laplacian(v) + reaction - 0.1 * v
    return u, v


@idiom(lambda rng: (rng.random((700, 3)), rng.random(700)))
def pairwise_forces(position, mass):
    gap = position[None, :, :] - position[:, None, :]
    inverse = (np.sum(gap**2, axis=-1, keepdims=True) + 0.01) ** -1.5
    return np.sum(gap * inverse * mass[None, :, None], axis=1)


@idiom(normal((600, 32), (500, 32)))
def pairwise_distances(a, b):
    return np.linalg.norm(a[:, None] - b[None], axis=2)


@idiom(lambda rng: (rng.random((20000, 8)), rng.random((12, 8)), 3))
def k_means(points, centres, steps):
    centres = centres.copy()
    for _ in range(steps):
        labels = ((points[:, None, :] - centres) ** 2).sum(axis=2).argmin(axis=1)
        for k in range(len(centres)):
            centres[k] = points[labels == k].mean(axis=0)
    return centres


@idiom(lambda rng: (400, 30))
def mandelbrot(n, steps):
    y, x = np.ogrid[-1.2 : 1.2 : n * 1j, -2 : 0.6 : n * 1j]
    c = x + 1j * y
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=int)
    for step in range(steps):
        alive = abs(z) < 2
        counts[alive] = step
        z[alive] = z[alive] ** 2 + c[alive]
    return counts


@idiom(lambda rng: (rng.random((600, 600)) < 0.3, 8))
def game_of_life(board, steps):
    for _ in range(steps):
        near = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - board
        board = (near == 3) | board & (near == 2)
    return board


@idiom(normal((1200, 1200)))
def sobel(image):
    p = np.pad(image, 1, mode="edge")
    gx = p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:] - p[:-2, :-2] - 2 * p[1:-1, :-2] - p[2:, :-2]
    gy = p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:] - p[:-2, :-2] - 2 * p[:-2, 1:-1] - p[:-2, 2:]
    return np.sqrt(gx**2 + gy**2)


@idiom(normal(300_000))
def rolling_deviation(x):
    return sliding_window_view(x, 20).std(axis=-1)


@idiom(normal((600, 600), (5, 5)))
def filter_by_windows(image, weights):
    return np.einsum("ijkl,kl->ij", sliding_window_view(image, (5, 5)), weights)


@idiom(normal((8, 128, 128, 16), dtype=np.float32))
def max_pool(x):
    n, h, w, c = x.shape
    return x.reshape(n, h // 2, 2, w // 2, 2, c).max(axis=(2, 4))


@idiom(normal((100_000, 3, 3), (100_000, 3, 3)))
def small_matrices(a, b):
    return a @ b


@idiom(normal((50_000, 12), (12, 12)))
def quadratic_forms(x, a):
    return np.einsum("ni,ij,nj->n", x, a, x)


@idiom(normal((20000, 64), (20000, 64)))
def cosine_similarity(a, b):
    return np.einsum("ij,ij->i", a, b) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1))


@idiom(lambda rng: (rng.standard_normal((20000, 50)), rng.integers(0, 50, 20000)))
def cross_entropy(logits, labels):
    shifted = logits - logits.max(axis=1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return -logs[np.arange(len(labels)), labels].mean()


@idiom(lambda rng: (rng.random((500, 500)), *(498 * rng.random((2, 400_000)))))
def bilinear_samples(image, y, x):
    i, j = y.astype(int), x.astype(int)
    s, t = y - i, x - j
    top = image[i, j] * (1 - t) + image[i, j + 1] * t
    return top * (1 - s) + (image[i + 1, j] * (1 - t) + image[i + 1, j + 1] * t) * s


@idiom(lambda rng: (rng.random((500_000, 2)), rng.random(500_000)))
def deposit_on_a_grid(position, charge):
    cells = (position * 128).astype(int)
    density = np.zeros([128, 128])
    np.add.at(density, (cells[:, 0], cells[:, 1]), charge)
    return density


@idiom(lambda rng: (rng.random(1_000_000), rng.random(1_000_000)))
def radial_profile(radius, data):
    return np.histogram(radius, 200, weights=data)[0] / np.histogram(radius, 200)[0]


@idiom(lambda rng: (1200,))
def wave_on_a_grid(n):
    x, y = np.meshgrid(np.linspace(-3, 3, n), np.linspace(-2, 2, n))
    r = np.sqrt(x**2 + y**2)
    return np.cos(5 * r) * np.exp(-r)


@idiom(normal((2000, 500)))
def drawdowns(returns):
    wealth = np.cumprod(1 + 0.01 * returns, axis=0)
    return (1 - wealth / np.maximum.accumulate(wealth, axis=0)).max(axis=0)


@idiom(lambda rng: (np.where(rng.random((3000, 400)) < 0.1, np.nan, rng.random((3000, 400))),))
def anomalies(x):
    return (x - np.nanmean(x, axis=0)) / np.nanstd(x, axis=0)


@idiom(normal((1200, 1200)))
def total_variation(u):
    return np.abs(np.diff(u, axis=0)).sum() + np.abs(np.diff(u, axis=1)).sum()


@idiom(normal((1200, 1200)))
def leaky_activation(x):
    y = x.copy()
    y[y < 0] = np.expm1(y[y < 0])
    y[y > 2] = 2
    return y, np.count_nonzero(y == 2, axis=1)


@idiom(normal(2000, 1000))
def kernel_density(samples, points):
    gaps = np.subtract.outer(points, samples) / 0.3
    return np.exp(-0.5 * gaps**2).mean(axis=1) / (0.3 * np.sqrt(2 * np.pi))


@idiom(lambda rng: (rng.integers(0, 256, (500, 600, 3), np.uint8),))
def enlarge_in_grey(image):
    grey = (image * np.array([0.299, 0.587, 0.114])).sum(axis=-1, keepdims=True).squeeze(-1)
    return np.repeat(np.repeat(grey.astype(np.uint8), 2, axis=0), 2, axis=1)
