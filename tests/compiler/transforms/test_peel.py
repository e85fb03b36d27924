import sys

import numpy as np
import pytest
from loop_cases import agrees, headers, stacked
from support import assert_golden, check, chose, floats, ints, refusal

from ast_tools import optimize, peel, tile_map, vectorize

SHAPES = [(9, 41), (5, 5), (2, 3), (1, 1), (0, 4), (4, 0)]
IMAGES = [lambda s=s: (ints(*s), ints(*s, seed=1)) for s in SHAPES]
LINES = [lambda n=n: (floats(n), floats(n, seed=1)) for n in (0, 1, 2, 3, 4, 19)]


def smooth(a, b):
    n = len(a)
    for i in range(n):
        b[i] = a[max(i - 1, 0)] + a[i] + a[min(i + 1, n - 1)]


def wrapped(a, b):
    n = len(a)
    for i in range(n):
        left, right = (i - 1 + n) % n, (i + 2) % n
        b[i] = a[left] - a[right] + a[abs(i - 1) % n]


def branching(a, b):
    for i in range(len(a)):
        if i == 0 or i == len(a) - 1:
            b[i] = 0.0
            continue
        at = i - 2
        if at < 0:
            at = 0
        b[i] = a[at] + (a[i + 2] if i + 2 < len(b) else 1.0) * (not i >= 1)


def mean(image, out):
    rows, columns = image.shape
    for y in range(rows):
        for x in range(columns):
            total = count = 0
            for dy in range(-1, 2):
                for dx in range(-2, 3):
                    if 0 <= y + dy < rows and 0 <= x + dx < columns:
                        total += image[y + dy, x + dx]
                        count += 1
            out[y, x] = total // count


@pytest.mark.quick
@pytest.mark.parametrize("function", [smooth, wrapped, branching])
def test_the_middle_is_plain_for_any_length(function):
    kernel = peel("i")(function)
    agrees(kernel, *LINES)
    middle = kernel.source(*LINES[-1]()).split("for i in ")[2].partition("\n")[2]
    assert not any(word in middle for word in ("min(", "max(", "%", "abs(", "if "))


def test_emitted_text():
    assert_golden("peel", peel("i")(smooth).source(*LINES[-1]()))


def test_a_window_meets_the_edge_by_its_reach():
    kernel = stacked(mean, peel("y"), peel("x"))
    agrees(kernel, *IMAGES)
    assert "for x in range(2, columns - 2):" in headers(kernel, *IMAGES[0]())


def test_later_steps_take_the_middle():
    kernel = stacked(mean, peel("y"), peel("x"), vectorize("x", 8), tile_map({"y": 2}))
    check(kernel, *IMAGES)
    assert kernel.source(*IMAGES[0]()).count("run_may(") == 1


def test_a_value_keeps_the_type_that_a_dropped_branch_gave_it():
    def scaled(a, b):
        for i in range(len(a)):
            if i == 0:
                value = 0.0
            else:
                value = a[i - 1]
            other = a[i + 1] if i < len(a) - 1 else 0.0
            b[i] = value * value + other * other

    check(peel("i")(scaled), lambda: (floats(50, dtype=np.float32), floats(50)))


def test_the_index_and_else_survive():
    def last(a, b):
        i = -1
        for i in range(len(a)):
            b[i] = a[max(i - 3, 0)]
        else:
            i += 10
        return i

    agrees(peel("i")(last), *LINES)


def test_a_variable_that_changes_in_an_inner_loop_is_not_taken_for_the_index():
    def drifting(a, b):
        for i in range(len(a)):
            at = i
            for _ in range(3):
                b[i] += a[max(at - 1, 0)] + a[max(i - 1, 0)]
                at -= 2

    agrees(peel("i")(drifting), *LINES)


def test_refusals():
    def parity(a, b):
        for i in range(len(a)):
            b[i] = a[i % 2] + (i < len(a) // 2)

    def search(a, b):
        for i in range(len(a)):
            if a[max(i - 1, 0)] > 0:
                break

    def backwards(a, b):
        for i in range(len(a) - 1, -1, -1):
            b[i] = a[max(i - 1, 0)]

    for function, words in ((parity, "no edge"), (search, "`break`"), (backwards, "not 1")):
        assert words in refusal(peel("i")(function), *LINES[-1]())


def test_a_loop_that_the_user_calls_an_edge_is_still_optimised():
    def lengths(a, b):
        for i_edge in range(len(a)):
            b[i_edge] = 2 * a[i_edge]

    assert "run_may(" in optimize(lengths).source(*LINES[-1]())


def life(board, out):
    rows, columns = board.shape
    for y in range(rows):
        for x in range(columns):
            alive = 0
            for dy in (-1, 0, 1):
                for dx in [1, 0, -1]:
                    alive += board[(y + dy) % rows, (x + dx) % columns] > 0
            out[y, x] = alive == 3


def reflected(image, out, weights):
    rows, columns = image.shape
    for y in range(rows):
        for x in range(columns):
            total = 0
            for q in range(len(weights)):
                at = x + q - len(weights) // 2
                if at < 0:
                    at = -at
                elif at >= columns:
                    at = 2 * columns - 2 - at
                total += image[y, at] * weights[q]
            out[y, x] = total


@pytest.mark.parametrize(("function", "more"), [(life, ()), (reflected, (ints(5),))])
def test_optimize_peels_filters(function, more):
    kernel = optimize(function)
    shapes = (67, 131), (3000, 3), (1, 9000), (4, 4)
    check(kernel, *(lambda s=s: (ints(*s), ints(*s, seed=1), *more) for s in shapes))
    assert chose('peel("x")', kernel, ints(4, 4), ints(4, 4), *more)


def widened_by_the_last_edge(a, b):
    gain = a[0]
    for i in range(len(a)):
        if i == len(a) - 1:
            gain = gain / 2
        b[i] = a[i] * gain + a[i - 1]


def widened_by_a_jump(a, b):
    gain = a[0]
    for i in range(len(a)):
        b[i] = a[i] * gain + a[i - 1]
        gain = 0.1
        if i == len(a) - 1:
            continue
        gain = a[i]


def inverted(a, b):
    for i in range(len(a)):
        b[i] = a[i] if ~((i == 0) | (i == len(a) - 1)) else ((a[i] and 2.5) and i > 0)


@pytest.mark.parametrize("function", [widened_by_the_last_edge, widened_by_a_jump, inverted])
def test_the_middle_computes_as_the_whole_loop_did(function):
    check(peel("i")(function), lambda: (floats(50, dtype=np.float32), floats(50)))


def test_a_huge_margin_overflows_nothing():
    def inside(a, b, margin):
        for i in range(len(a)):
            if margin <= i < len(a) - margin and i <= sys.maxsize:
                b[i] = a[i]

    margins = 2, -3, sys.maxsize, -sys.maxsize - 1
    check(peel("i")(inside), *(lambda m=m: (floats(9), floats(9, seed=1), m) for m in margins))


def test_a_variable_that_only_an_edge_assigns():
    def closing(a, b):
        for i in range(len(a)):
            last = i == len(a) - 1
            if i == len(a) - 1:
                first = a[0]
            if last:
                b[i] = first

    assert "Only its edges assign `first`" in refusal(peel("i")(closing), *LINES[-1]())
    check(optimize(closing), lambda: (floats(9999), floats(9999, seed=1)))
