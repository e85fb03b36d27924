"""A helper that stays a call gets the kernel's `optimize`."""

import numba
import numpy as np
from idiomcases import agrees
from support import assert_golden, check, floats, ints

from ast_tools import jit, optimize

SCALE = 3


def scale_into(x, out, shift=1):
    for i in range(len(x)):
        out[i] = SCALE * x[i] + shift


def twice(x, middle, out):
    scale_into(x, middle)
    scale_into(middle, out, shift=2)


def arrays(n=5000):
    return ints(n), ints(n, seed=1), ints(n, seed=2)


def test_a_kernel_that_only_calls():
    kernel = agrees(twice, arrays, lambda: arrays(3), step=optimize)
    assert_golden("optimized_helper", str(kernel.source()))
    assert "helper `scale_into`" in kernel.explain().splitlines()[1]
    assert ": on threads," in kernel.explain(*arrays(10**6)).splitlines()[1]


def test_a_helper_is_guarded_and_does_not_warn():
    def reference(x, middle, out):
        plain(x, middle)
        plain(middle, out, 2)

    plain = numba.njit(scale_into)
    makers = lambda: arrays(99_999), lambda: ((a := ints(5001))[:-1], a[1:], ints(5000))
    check(optimize(twice), *makers, reference=reference)


def test_a_helper_of_a_helper_with_other_globals(load_module):
    library = load_module("""
        SCALE = 5
        def inner(x):
            for i in range(len(x)):
                x[i] *= SCALE
        def outer(x, depth):
            inner(x)
            if depth:
                outer(x, depth - 1)
    """)
    outer = library.outer

    def kernel(x):
        outer(x, 1)
        return SCALE

    assert "inner_optimized_part" in agrees(kernel, lambda: (ints(9000),), step=optimize).source()


@numba.njit
def product(a, b, c):
    if len(b) != a.shape[1]:
        raise ValueError("the shapes differ")
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


def batched(a, b, c):
    for at in range(len(a)):
        product(a[at], b, c[at])


def test_no_threads_where_the_caller_has_them():
    kernel = jit(backend="python")(optimize(batched))
    makers = (lambda k=k: (floats(2, 17, k), floats(19, 21), floats(2, 17, 21)) for k in (19, 2))
    check(kernel, *makers, reference=batched)
    assert "product_optimized" in kernel.source() and kernel.source().count("run_may(") == 1


def test_a_helper_with_options_of_its_own_is_left_alone():
    @numba.njit(error_model="numpy")
    def inverted(x):
        for i in range(len(x)):
            x[i] = 1 / x[i]

    def kernel(x):
        inverted(x)

    assert "_optimized" not in optimize(kernel).source(np.zeros(3))
