"""`optimize` on shapes and data that a schedule could lose on, and how near it comes to `tune`."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from functools import partial
from random import Random
from statistics import geometric_mean

import numpy as np
from numba import njit, prange

from ast_tools import optimize, tune
from benchmarks.harness import Row, agree, milliseconds, outcome, race
from benchmarks.peers import timed
from benchmarks.random_kernels import drawn
from benchmarks.textbook_kernels import KERNELS

DRAWS, SHAPES_EACH, WORST = range(100, 140), 4, 5
TUNED = ("scaled_product_ikj", "triangular_solve", "distances", "fir_filter", "heat_3d")


def spread_windows(image, weights, out):
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            for p in range(weights.shape[0]):
                for q in range(weights.shape[1]):
                    out[i + p, j + q] += image[i, j] * weights[p, q]


def rotate_points(points, rotation, out):
    for i in prange(points.shape[0]):
        for j in range(rotation.shape[1]):
            for k in range(points.shape[1]):
                out[i, j] += points[i, k] * rotation[k, j]


def sparse_times_dense(starts, columns, values, dense, out):
    for i in prange(len(starts) - 1):
        for j in range(dense.shape[1]):
            for at in range(starts[i], starts[i + 1]):
                out[i, j] += values[at] * dense[columns[at], j]


def small_wave(now, before, steps):
    n = len(now)
    for _ in range(steps):
        for i in prange(1, n - 1):
            for j in range(1, n - 1):
                around = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1]
                before[i, j] = 1.6 * now[i, j] - before[i, j] + 0.1 * around
        now, before = before, now


def damp(a, b):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] = 0.5 * a[i, j] + b[i, j]


def uniform(*items):
    rng = np.random.default_rng(0)
    return tuple(rng.random(item) if isinstance(item, tuple) else item for item in items)


def sparse_and_dense(rows=20_000):
    rng = np.random.default_rng(0)
    starts = np.concatenate(([0], np.cumsum(rng.integers(1, 40, rows))))
    columns = rng.integers(0, rows, starts[-1], np.int32)
    return starts, columns, *uniform((starts[-1],), (rows, 48), (rows, 48))


EVERYDAY = {
    spread_windows: partial(uniform, (500, 600), (5, 5), (504, 604)),
    rotate_points: partial(uniform, (1_000_000, 3), (3, 3), (1_000_000, 3)),
    sparse_times_dense: sparse_and_dense,
    small_wave: partial(uniform, (48, 48), (48, 48), 4000),
}


def everyday() -> Iterator[Row]:
    gains = []
    for plain, make in EVERYDAY.items():
        serial = njit(plain)
        peers = [serial, *[njit(plain, parallel=True)] * ("prange" in plain.__code__.co_names)]
        ours, *theirs = timed(serial, make, optimize(plain), *peers)
        gains.append(min(theirs) / ours)
        peer = "`njit`" if min(theirs) == theirs[0] else "`prange`"
        yield Row(
            f"`{plain.__name__}`", peer, gains[-1], 0.95, detail=milliseconds(ours, min(theirs))
        )
    yield Row("geometric mean", "the better peer", geometric_mean(gains), 2)


def beside_blas() -> Row:
    a, b, m = uniform((400, 400), (400, 400), (150, 150))

    def alternating(kernel):
        for _ in range(100):
            kernel(a, b)
            m @ m

    ours, theirs = race(*(partial(alternating, form(damp)) for form in (optimize, njit)))
    return Row("a kernel between threaded BLAS calls", "`njit`", theirs / ours, 0.9)


def scaled_product(a, b, c):
    c[:] = 1.5 * a @ b + 0.5 * c


def around_blas() -> Row:
    make = partial(uniform, *[(400, 400)] * 3)
    ours, theirs = timed(njit(scaled_product), make, optimize(scaled_product), njit(scaled_product))
    detail = milliseconds(ours, theirs)
    return Row("`c[:] = 1.5 * a @ b + 0.5 * c`", "`njit`", theirs / ours, 0.9, detail=detail)


def at_random() -> Iterator[Row]:
    rows = []
    for random in map(Random, DRAWS):
        nest = drawn(random)
        kernel, serial = optimize(plain := nest.function()), njit(plain)
        for lengths in (nest.lengths(random) for _ in range(SHAPES_EACH)):
            got, want = (outcome(form, nest.arguments(lengths)) for form in (kernel, serial))
            assert agree(got, want, exact=True), f"{nest} gives another answer on {lengths}"
            arguments = nest.arguments(lengths)
            calls = [partial(form, *arguments) for form in (kernel, serial)]
            times = race(*calls, seconds=0.06)
            if times[1] < 0.9 * times[0]:  # A miss is timed twice.
                times = list(map(min, times, race(*calls, seconds=0.06)))
            if times[1] >= 1e-5:
                work = f"{nest}, {'x'.join(map(str, lengths.values()))}"
                rows.append(
                    Row(work, "`njit`", times[1] / times[0], 0.9, detail=milliseconds(*times))
                )
    slow = f"{sum(not row.is_met for row in rows)} are under 0.9x"
    mean = geometric_mean(row.ratio for row in rows)
    yield Row(f"{len(rows)} random kernels and shapes, geometric mean", "`njit`", mean, detail=slow)
    yield from sorted(rows, key=lambda row: row.ratio)[:WORST]


def tuned() -> Iterator[Row]:
    gains = []
    for name in TUNED:
        plain, maker = KERNELS[name]

        def make(maker=maker):
            return maker(np.random.default_rng(0))

        with contextlib.redirect_stdout(io.StringIO()):
            kernel = tune(plain, *make())
        ours, first = timed(njit(plain), make, kernel, optimize(plain))
        gains.append(first / ours)
        yield Row(
            f"`tune` on `{name}`", "`optimize`", gains[-1], 0.95, detail=milliseconds(ours, first)
        )
    yield Row("`tune`, geometric mean", "`optimize`", geometric_mean(gains))


def rows() -> Iterator[Row]:
    yield from everyday()
    yield beside_blas()
    yield around_blas()
    yield from at_random()
    yield from tuned()
