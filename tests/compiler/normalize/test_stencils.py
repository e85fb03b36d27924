"""Calls of `numba.stencil` as loops, against the same calls under plain `numba.njit`."""

import re

import numba
import numpy as np
import pytest
from support import (
    assert_golden,
    assert_identical,
    check,
    floats,
    ints,
    notes_of,
    plain_njit,
    sampled,
)

from ast_tools import jit, njit, optimize, tile_map, vectorize

WEIGHT = 2.0


@numba.stencil
def blur(a):
    """The mean of the four neighbours."""
    return 0.25 * (a[0, 1] + a[1, 0] + a[0, -1] + a[-1, 0])


@numba.stencil(cval=np.float32(0.1))
def ahead(a):
    return a[2] * WEIGHT - a[1]


WEIGHT = 5.0  # The decorator has frozen the value above.


@numba.stencil(neighborhood=((-2, 1),), standard_indexing=("taps",), cval=np.nan)
def filtered(a, taps, bias):
    total = 0
    for i in range(-2, 2):
        total += a[i] * taps[i + 2]
    return total + bias


@numba.stencil(neighborhood=((-1, 1), (0, 1)), cval=7)
def window_sum(a):
    return a[-1:2, 0:2].sum()


@numba.stencil
def ratio(a, b):
    if a[0] > 50:
        return 1  # saturated
    return a[-1] / b[1]


@numba.stencil
def lowest_of_cross(v):
    return min((v[0, 0, 0], v[1, 0, 0], v[-1, 0, 0], v[0, 1, 0], v[0, -1, 0], v[0, 0, -2]))


@numba.stencil
def rises(a):
    return a[1] > a[0]


def blurred(image):
    return blur(image)


def eroded(volume):
    return lowest_of_cross(volume)


def with_frozen_weight(x):
    return ahead(x)


def with_taps(x, taps):
    return filtered(x, taps[::-1], 3)


def with_slices(image):
    return window_sum(image)


def with_two_arrays(x, y):
    return ratio(x, y)


def into(x, out):
    ahead(x, out=out)


def in_place(image):
    return blur(image, out=image)


def relaxed(x, sweeps):
    for _ in range(sweeps):
        x = ahead(x)
    return x


def nested(x):
    return 2 * x + ahead(ahead(x))


def made_inside(x):
    @numba.stencil
    def central(a):
        return a[1] - a[-1]

    falls = numba.stencil(lambda a: a[-1] > a[0])
    return central(x), falls(x)


def made_with_a_width(x, w, out):
    def box(a, w):
        total = 0
        for k in range(-w, w + 1):
            total += a[k]
        return total

    numba.stencil(box, neighborhood=((-w, w),))(x, w, out=out)


LENGTHS = (0, 1, 2, 3, 4, 37)
SHAPES = ((0, 3), (1, 1), (2, 5), (3, 3), (5, 2), (9, 35))
LOOPS = {
    blurred: [(floats(*shape, dtype=np.float32),) for shape in SHAPES],
    eroded: [(ints(*s, low=0, dtype=np.uint16),) for s in ((4, 5, 70), (3, 3, 2), (1, 4, 4))],
    with_frozen_weight: [(floats(2 * n)[::2],) for n in (2, 3, 37)],
    with_taps: [(ints(n, dtype=np.int8), floats(4)) for n in LENGTHS],
    with_slices: [(ints(*shape, dtype=np.int16),) for shape in SHAPES],
    with_two_arrays: [
        (ints(9), ints(12, low=1)),
        (ints(9), ints(8, low=1)),  # too short
        (ints(9, high=50), np.zeros(9, int)),  # divides by zero
    ],
    into: [(floats(n), np.ones(n + 2)) for n in LENGTHS],
    in_place: [(floats(7, 40),)],
    relaxed: [(floats(9), n) for n in (0, 3)],
    nested: [(floats(9),)],
    made_inside: [(ints(n, dtype=np.uint8),) for n in LENGTHS],
    made_with_a_width: [(floats(9), w, np.ones(9)) for w in (-1, 0, 2, 5)],
}


def copied(arguments):
    return [
        x.copy() if isinstance(x, np.ndarray) and x.flags.c_contiguous else x for x in arguments
    ]


def stencil_notes(kernel, *arguments):
    notes = notes_of(kernel, *arguments)
    return [note.text for note in notes if note.text.startswith("the stencil")]


@pytest.mark.parametrize("function", sampled(LOOPS, 6), ids=lambda function: function.__name__)
def test_the_loops_do_what_the_call_does(function):
    kernel, cases = njit(function), LOOPS[function]
    check(kernel, *(lambda case=case: copied(case) for case in cases))
    code = [line.partition("#")[0] for line in kernel.source(*cases[0]).splitlines()]
    assert stencil_notes(kernel, *cases[0])
    for call in "stencil(", "blur(", "ahead(":
        assert not any(call in line for line in code)


@pytest.mark.optimized
def test_the_loops_get_threads_and_vectors():
    kernel, volume = optimize(eroded), ints(40, 40, 200, low=0, dtype=np.uint16)
    check(kernel, lambda: (volume,))
    assert "run_may(" in kernel.source(volume)
    llvm = kernel._specialise((volume,), {}).result().library.get_llvm_str()
    assert "@llvm.umin.v" in llvm


def test_a_kernel_raises_inside_a_prange_loop_too():
    def ratios(a, b):
        for row in numba.prange(len(a)):
            a[row, 0] = ratio(a[row], b)[1]

    kernel, a = njit(parallel=True)(ratios), ints(4, 5, high=50)
    with pytest.raises(ZeroDivisionError):
        kernel(a, np.zeros(5, int))
    assert stencil_notes(kernel, a, a[0])


def test_cpython_runs_the_loops():
    kernel = jit(backend="python")(vectorize("j", 4)(blurred))
    check(kernel, *(lambda case=case: case for case in LOOPS[blurred]))


def test_a_result_has_the_layout_that_numba_gives_it():
    def mixed(image, gain):
        return blur(image) * gain

    image, gain = floats(5, 12)[:, ::2], floats(6, 5).T
    got, want = (f(image, gain) for f in (njit(mixed), plain_njit(mixed)))
    assert_identical(got, want)
    assert got.strides == want.strides


@numba.stencil
def with_dead_code(a):
    if False:
        return a[3]
    return a[1]


@numba.stencil
def under_another_name(a):
    b = a
    return b[1]


@numba.stencil(neighborhood=((0, 2),))
def first_positive(a):
    for k in range(3):
        if a[k] > 0:
            return k
    return -1


@numba.stencil
def with_a_variable_offset(a, k):
    return a[k]


@numba.stencil(cval=1j)
def with_a_complex_border(a):
    return a[1]


@numba.stencil
def assigning(a):
    a[0] = 1
    return a[1]


@numba.stencil
def with_a_reserved_name(a):
    out = a[1]
    return out


def bump(x):
    x[0] += 1
    return x


bumped = numba.njit(bump)
CALLS = {
    "dead code": (lambda x: with_dead_code(x), {}),
    "an alias": (lambda x: under_another_name(x), {}),
    "a return in a loop": (lambda x: first_positive(x), {}),
    "a variable offset": (lambda x: with_a_variable_offset(x, 1), {}),
    "a complex border": (lambda x: with_a_complex_border(x), {}),
    "a store": (lambda x: assigning(x), {}),
    "a reserved name": (lambda x: with_a_reserved_name(x), {}),
    "after a write": (lambda x: bumped(x) + ahead(x), {}),
    "in one arm": (lambda x: ahead(x) if len(x) > 3 else x, {}),
    "Fortran order": (lambda x: blur(x.reshape(2, 4).T), {}),
    "another dtype": (lambda x: ahead(x, out=x.astype(np.int32)), {}),
    "another error model": (lambda x: ratio(x, x), {"error_model": "numpy"}),
    "a test under fastmath": (lambda x: rises(x), {"fastmath": True}),
    "bounds checks": (lambda x: ahead(x), {"boundscheck": True}),
}


@pytest.mark.parametrize("name", CALLS)
def test_what_cannot_be_confirmed_stays_a_call(name):
    function, options = CALLS[name]
    assert not stencil_notes(optimize(jit(**options)(function)), floats(8))


def test_numbas_refusal_of_a_kernel_is_kept():
    with pytest.raises(numba.errors.NumbaError, match="'neighborhood' option required"):
        njit(CALLS["a variable offset"][0])(floats(8))


def smoothed(image, gain):
    smooth = blur(image)  # The border is zero.
    return smooth[1, 1] * gain


@pytest.mark.parametrize(
    ("name", "kernel", "arguments"),
    [
        ("stencil", tile_map({"i": 64})(smoothed), (floats(3, 3), 2.0)),
        ("stencil_of_two_arrays", vectorize("i", 8)(with_two_arrays), (ints(3), ints(3))),
    ],
)
def test_emitted_code(name, kernel, arguments):
    assert_golden(name, re.sub(r"# line \d+", "# line N", str(kernel.source(*arguments))))
