"""A run of each of `benchmarks/programs` that is small enough for CPython.

Each takes the program's module and a random generator. Its arguments have the same types as those
of the full run, so that the same code is compiled.
"""

import numpy as np


def backtest(program, rng):
    price, sector = program.make(rng)
    return program.run(price[:150, :19].copy(), sector[:19] % 3)


def gbdt(program, rng):
    features, labels, edges, _, rate = program.make(rng)
    return program.run(features[:203, :3].copy(), labels[:203], edges[:3], 2, rate)


def image(program, rng):
    pixels = rng.integers(0, 256, (31, 47, 3), np.uint8)
    pixels[8:20, 10:30] //= 8
    taps = np.array([1, 2, 3, 4, 3, 2, 1], np.float32) / 16
    # These sizes make every weight a multiple of 1/16, so `fastmath` cannot change a rounding.
    resized = program.resize(pixels, 24, 32)
    # NumPy wraps the products of bytes, which Numba widens.
    grey = program.grey(resized if hasattr(program.grey, "py_func") else resized.astype(np.int64))
    edges = program.sobel(program.blur(program.median3(grey), taps))
    mask = (edges > program.otsu(edges)).view(np.uint8)
    return edges, program.morph(program.morph(mask, 1, True), 1, False)


def lbm(program, rng):
    f, solid, omega, force, _ = program.make(rng)
    return program.run(f[:, :7, :19].copy(), solid[:7, :19].copy(), omega, force, 3)


def md(program, rng):
    positions = np.indices((4, 4, 4)).reshape(3, -1).T * 1.1 + 0.03 * rng.standard_normal((64, 3))
    positions = np.ascontiguousarray(positions)
    return program.run(positions, 5 * rng.standard_normal((64, 3)), 9.0, 0.004, 5)


def montecarlo(program, rng):
    seed, _, _, _, strike, barrier = program.make(rng)
    return program.run(seed, 3, 20, 10, strike, barrier)


def multigrid(program, rng):
    f = np.zeros((17, 17))
    f[1:-1, 1:-1] = rng.standard_normal((15, 15))
    return program.run(f, 1e-9)


def ode(program, rng):
    return program.run(*(argument[:9] for argument in program.make(rng)))


def raytrace(program, rng):
    spheres, colours, _, _ = program.make(rng)
    return program.run(spheres[:24], colours[:24], 11, 19)
