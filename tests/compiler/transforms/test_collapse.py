import numpy as np
import pytest
from loop_cases import agrees, headers
from support import check, chose, ints, refusal

from ast_tools import Blocks, GuardError, collapse, optimize, peel, tile_map
from benchmarks.textbook_kernels import KERNELS


def images(*shape):
    return lambda: tuple(ints(*shape, low=0, high=256, dtype=np.uint8, seed=s) for s in (0, 1))


def smear(image, out):
    for y in range(image.shape[0]):
        for x in range(image.shape[1] - 1):
            for c in range(image.shape[2]):
                total = 0
                for dx in range(-1, 2):
                    total += np.int64(image[y, x + dx, c])
                out[y, x, c] = total // 3


def three(image, out):
    for y in range(image.shape[0]):
        for x in range(1, image.shape[1]):
            for c in range(3):
                out[y, x, c] = image[y, x - 1, c]


def test_any_shape_and_an_index_that_wraps():
    shapes = (4, 9, 3), (2, 2, 5), (3, 1, 3), (0, 4, 3), (2, 3, 0)
    agrees(collapse("x", "c")(smear), *(images(*shape) for shape in shapes))


def test_a_longer_last_axis_takes_the_plain_loop():
    kernel = collapse("x", "c")(three)
    agrees(kernel, images(3, 5, 3), images(3, 5, 4))
    assert headers(kernel, *images(3, 5, 3)())[-1] == "for x in range(3, 3 * image.shape[1]):"


def test_optimize_runs_along_whole_rows():
    def in_place():
        image = images(40, 67, 3)()[0]
        return image, image

    def a_row_apart():
        image = images(41, 67, 3)()[0]
        return image[:-1], image[1:]

    kernel = optimize(smear)
    check(kernel, images(40, 67, 3), images(31, 33, 4), images(1, 2, 3), in_place)
    check(kernel, a_row_apart, warns=1)
    assert chose('collapse("x", "c")', kernel, *images(2, 2, 3)())


def test_refusals():
    def weighted(image, out):
        for x in range(image.shape[1]):
            for c in range(3):
                out[0, x, c] = image[0, x, c] >> c

    def imperfect(image, out):
        for x in range(image.shape[1]):
            out[0, x, 0] = 1
            for c in range(3):
                out[1, x, c] = 2

    image, out = images(3, 4, 3)()
    assert "last two axes" in refusal(collapse("x", "c")(weighted), image, out)
    assert "C order" in refusal(collapse("x", "c")(three), np.asfortranarray(image), out)
    assert "perfect pair" in refusal(collapse("x", "c")(imperfect), image, out)


def test_it_follows_peel_through_a_clamped_index():
    def blur(image, out):
        rows, columns, colours = image.shape
        for y in range(rows):
            for x in range(columns):
                for c in range(colours):
                    total = 0
                    for dx in range(-2, 3):
                        at = min(max(x + dx, 0), columns - 1)
                        total += np.int64(image[y, at, c])
                    out[y, x, c] = total // 5

    agrees(collapse("x", "c")(peel("x")(blur)), images(2, 9, 3), images(2, 3, 3), images(1, 1, 2))
    check(optimize(blur), images(70, 90, 3), images(9000, 2, 3))
    assert "run_may(" in optimize(blur).source(*images(2, 9, 3)())


@pytest.mark.quick
def test_its_guard_is_no_shortcut_that_threads_may_skip():
    kernel = tile_map({"y": Blocks(2)}, run="must")(collapse("x", "c")(three))
    assert "last axis" in refusal(kernel, *images(4, 5, 4)(), kind=GuardError)


def test_a_row_of_pixels_is_not_taken_for_a_whole_table():
    sharpen = optimize(KERNELS["sharpen_in_colour"][0])
    assert chose("vectorize", sharpen, *images(2, 2, 3)())
