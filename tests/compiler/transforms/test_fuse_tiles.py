import numpy as np
import pytest
from loop_cases import agrees
from numba import prange
from support import assert_golden, check, chose, floats, ints, notes_of, refusal, schedule_of

import ast_tools
from ast_tools import fuse_tiles, njit, optimize


def two_passes(x, out):
    scaled = np.empty(len(x))
    for i in range(len(x)):
        scaled[i] = 2.0 * x[i] + 1.0
    for j in range(len(x)):
        out[j] = scaled[j] * x[j]


def blur(image, out):
    rows, columns = image.shape
    across = np.zeros((rows, columns))
    for i in prange(rows):
        for x in range(1, columns - 1):
            across[i, x] = image[i, x - 1] + image[i, x + 1]
    for j in prange(1, rows - 1):
        for x in range(columns):
            out[j, x] = across[j - 1, x] + across[j + 1, x]


def on_a_ring(q, out):
    n = len(q)
    slope, flux = np.empty(n), np.empty(n)
    for i in range(n):
        slope[i] = q[i] - q[i - 1]
    for k in range(n):
        flux[k] = q[k] + 0.5 * slope[(k + 1) % n]
    for j in range(n):
        out[j] = flux[j] - flux[j - 1]


def largest_step(x, out):
    smooth = np.zeros(len(x))
    for i in range(1, len(x)):
        smooth[i] = x[i] + x[i - 1]
    largest = 0.0
    for j in range(1, len(x)):
        largest = max(largest, smooth[j] - smooth[j - 1])
    return largest


def narrowed(x, out):
    small = np.empty(len(x), np.float32)
    for i in range(len(x)):
        small[i] = x[i] / 3
    for j in range(len(x)):
        out[j] = small[j] * 3.0


def pair(*shape):
    return lambda: (floats(*shape), np.zeros(shape))


VECTORS = [pair(n) for n in (0, 1, 2, 1023, 1025, 70_001)]
IMAGES = [pair(*shape) for shape in ((0, 3), (1, 3), (3, 0), (3, 3), (701, 130))]
CASES = [two_passes, blur, on_a_ring, largest_step, narrowed]


@pytest.mark.parametrize(
    "function", [pytest.param(two_passes, marks=pytest.mark.quick), *CASES[1:]]
)
@pytest.mark.parametrize("step", [fuse_tiles("i", "j"), optimize], ids=["step", "optimize"])
def test_the_temporaries_are_contracted(function, step):
    kernel = step(function)
    makers = IMAGES if function is blur else VECTORS
    check(kernel, *makers)
    assert any("contracted" in note.text for note in notes_of(kernel, *makers[0]()))


def test_overlapping_arguments_run_the_loops_in_turn():
    def shifted():
        x = floats(5000)
        return x[:-1], x[1:]

    def same():
        return (x := floats(5000)), x

    for function in (two_passes, on_a_ring):
        check(fuse_tiles("i", "j")(function), shifted, same)


def test_a_temporary_that_is_returned_keeps_all_its_rows():
    def both(x, out):
        scaled = np.zeros(len(x))
        for i in range(1, len(x)):
            scaled[i] = 2.0 * x[i]
        for j in range(len(x)):
            out[j] = scaled[j] + 1
        return scaled

    agrees(fuse_tiles("i", "j")(both), *VECTORS[:5])


def test_a_float_sum_keeps_its_order_unless_it_may_be_regrouped():
    def energy(x, out):
        squares = np.empty(len(x))
        for i in range(len(x)):
            squares[i] = x[i] * x[i]
        total = 0.0
        for j in range(1, len(x)):
            total += squares[j] - 0.5 * squares[j - 1]
        return total

    assert "`total` passes a value on" in refusal(fuse_tiles("i", "j")(energy), *pair(9)())
    check(fuse_tiles("i", "j", threads=False)(energy), *VECTORS)
    check(fuse_tiles("i", "j", reassociate=True)(energy), *VECTORS, close=True)


def test_njit_leaves_what_numba_leaves_after_an_exception():
    def ratios(x, out):
        inverse = np.empty(len(x))
        for i in range(len(x)):
            inverse[i] = 1 / x[i]
        for j in range(len(x)):
            out[j] = inverse[j] + 1

    x, out = ints(9000, low=1), np.zeros(9000)
    x[8000] = 0
    with pytest.raises(ZeroDivisionError):
        njit(ratios)(x, out)
    assert not out.any()


def test_refusals():
    def running(x, out):
        for i in range(1, len(x)):
            x[i] += x[i - 1]
        for j in range(len(x) - 1):
            out[j] = x[j + 1]

    def normalized(x, out):
        top = 0.0
        for i in range(len(x)):
            out[i] = 2 * x[i]
            top = max(top, out[i])
        for j in range(len(x)):
            out[j] -= top

    def mirrored(x, out):
        t = np.empty(len(x))
        for i in range(len(x)):
            t[i] = x[i]
        for j in range(len(x)):
            out[j] = t[len(x) - 1 - j]

    for function, cause in (
        (running, "Its rows depend on each other"),
        (normalized, "It changes what an earlier loop uses|Two loops share `top`"),
        (mirrored, "The row of `t` is not `j` plus a small offset"),
    ):
        text = refusal(fuse_tiles("i", "j")(function), *pair(9)())
        assert any(part in text for part in cause.split("|")), text
        check(optimize(function), pair(3000))
    with pytest.raises(TypeError, match="at least 1 loop"):
        fuse_tiles()


def test_array_statements_and_loops_are_fused_alike():
    def mixed(x, out):
        centred = x - 0.5
        power = centred * centred
        for j in range(len(x)):
            out[j] = power[j] + centred[j]

    kernel = optimize(mixed)
    check(kernel, *VECTORS)
    assert chose("fuse_tiles", kernel, *pair(3)())
    assert "empty" not in str(kernel.source()).rpartition("@native")[2]


def test_the_printed_schedule_can_be_pasted():
    kernel = blur
    for step in reversed(schedule_of(optimize(blur), *pair(3, 3)())):
        kernel = eval(step, vars(ast_tools.decorators))(kernel)
    check(kernel, *IMAGES)


@pytest.mark.parametrize("function", [two_passes, blur, on_a_ring])
def test_emitted_code(function):
    arguments = pair(*[3] * (1 + (function is blur)))()
    kernel = fuse_tiles("i", "j", threads=function is blur)(function)
    assert_golden(f"fuse_tiles_{function.__name__}", str(kernel.source(*arguments)))
