"""Plain kernels that the tests of several steps share, and arguments of awkward sizes for them."""

import math

import numpy as np
from support import check, floats

from ast_tools import jit

SIZES = [(7, 9, 11), (8, 4, 16), (1, 1, 1), (0, 3, 2), (3, 0, 2), (3, 2, 0)]


def stacked(function, *steps):
    """The steps in the order in which they apply, which is from the function outwards."""
    for step in steps:
        function = step(function)
    return function


def agrees(kernel, *makers, **options):
    """`check` in CPython, which also checks every index, and costs no machine code."""
    check(jit(backend="python")(kernel), *makers, reference=kernel.py_func, **options)


def headers(kernel, *args):
    """The `for` lines of the path that runs when no guard fails."""
    lines = kernel.source(*args).splitlines()
    warned = [at for at, line in enumerate(lines) if line.lstrip().startswith("guard_failed(")]
    if warned:
        margin = len(lines[warned[0]]) - len(lines[warned[0]].lstrip()) - 4
        lines = lines[lines.index(" " * margin + "else:", warned[0]) :]
    return [line.strip() for line in lines if line.lstrip().startswith("for ")]


def order(kernel, *args):
    return " ".join(line.split()[1] for line in headers(kernel, *args))


def matmul(a, b, c):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


def matmul_by_total(a, b, c):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            c[i, j] = total


def gemm(a, b, c):
    for i in range(a.shape[0]):
        row = a[i]
        for j in range(b.shape[1]):
            total = 0
            for k in range(len(row)):
                total += row[k] * b[k, j]
            c[i, j] = 0.5 * c[i, j] + 1.5 * total


def products(dtype=np.float64):
    return [
        lambda m=m, n=n, k=k: tuple(floats(*s, dtype=dtype) for s in ((m, k), (k, n), (m, n)))
        for m, n, k in SIZES
    ]


def syrk(a, c):
    for i in range(a.shape[0]):
        for j in range(i + 1):
            c[i, j] *= 0.5
        for k in range(a.shape[1]):
            for j in range(i + 1):
                c[i, j] += a[i, k] * a[j, k]


SYRK = [lambda m=m, k=k: (floats(m, k), floats(m, m)) for m, _, k in SIZES]


def lu(a):
    n = len(a)
    for k in range(n):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]


def cholesky(a):
    for i in range(len(a)):
        for j in range(i):
            rest = a[i, j]
            for k in range(j):
                rest -= a[i, k] * a[j, k]
            a[i, j] = rest / a[j, j]
        for k in range(i):
            a[i, i] -= a[i, k] * a[i, k]
        a[i, i] = math.sqrt(a[i, i])


DEFINITE = [lambda n=n: (floats(n, n) + 4 * n * np.eye(n),) for n in (11, 8, 2, 1, 0)]


def seidel(a):
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            a[i, j] = (a[i - 1, j + 1] + a[i, j - 1] + a[i, j + 1] + a[i + 1, j - 1]) / 4


GRIDS = [lambda m=m, n=n: (floats(m, n),) for m, n in ((12, 17), (9, 4), (3, 3), (2, 5), (0, 0))]


def jacobi(u, v, steps):
    for t in range(steps):  # noqa: B007
        for i in range(1, len(u) - 1):
            v[i] = (u[i - 1] + u[i] + u[i + 1]) / 3
        for i in range(1, len(u) - 1):
            u[i] = (v[i - 1] + v[i] + v[i + 1]) / 3


RODS = [
    lambda n=n, steps=steps: (floats(n), floats(n, seed=1), steps)
    for n, steps in ((41, 11), (16, 4), (3, 9), (2, 2), (9, 0), (0, 1))
]


def transpose(a, b):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            b[j, i] = a[i, j]


TRANSPOSES = [lambda m=m, n=n: (floats(m, n), np.zeros((n, m))) for m, n, _ in SIZES]


def twice(*shape):
    a = floats(*shape)
    return a, a


def shifted(n):
    """Two views of one buffer, the second starting one element later."""
    a = floats(n + 1)
    return a[:-1], a[1:]
