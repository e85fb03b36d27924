import numpy as np
import pytest
from loop_cases import RODS, TRANSPOSES, agrees, jacobi, order, shifted, stacked
from support import check, floats, ints, refusal

from ast_tools import DependenceError, fuse, tile, tile_map, unroll_by, vectorize

pytestmark = pytest.mark.quick


def chain(a, b, c):
    for i in range(len(a)):
        b[i] = 2 * a[i]
    for j in range(1, len(c)):
        c[j] = b[j] + b[j - 1]


CHAINS = [
    lambda n=n, m=m: (floats(n), floats(11, seed=1), floats(m, seed=2))
    for n, m in ((11, 11), (3, 9), (9, 3), (0, 5), (5, 0))
]


@pytest.mark.parametrize("shift", [0, 1, 20])
def test_loops_of_different_lengths(shift):
    agrees(kernel := fuse("i", "j", shift=shift)(chain), *CHAINS)
    assert order(kernel, *CHAINS[0]()) == "i"


def test_native_with_a_guard():
    kernel = fuse("i", "j")(chain)
    check(kernel, *CHAINS)
    check(kernel, lambda: (floats(9), *shifted(9)), warns=1)


def test_a_shift_lets_the_later_loop_read_ahead():
    text = refusal(fuse("i")(jacobi), *RODS[0](), kind=DependenceError)
    assert "i=1" in text and "i=2" in text and "shift=" in text
    agrees(fuse("i", shift=1)(jacobi), *RODS)


def test_descending_loops_with_a_step():
    def down(a, b):
        for i in range(14, 0, -2):
            a[i] += i
        for i in range(10, 3, -2):
            if a[i] < 6:
                continue
            b[i] = a[i - 2]

    agrees(fuse("i", shift=1)(down), lambda: (floats(15), floats(15, seed=1)))


def test_both_levels_of_two_nests():
    def both(a, b):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                a[i, j] *= 2
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                b[j, i] = a[i, j]

    blocked = tile({"i": 2, "j": 3})
    for kernel, expected in (
        (fuse("i")(both), "i j j"),
        (fuse("i", "j")(both), "i j"),
        (
            stacked(both, blocked, fuse("i_outer", "j_outer")),
            "i_outer j_outer i j i j",
        ),
    ):
        agrees(kernel, *TRANSPOSES)
        assert order(kernel, *TRANSPOSES[0]()) == expected


def test_statements_between_the_loops_move_aside():
    def moments(a, size):
        total = 0
        for i in range(len(a)):
            total += a[i]
        mean = total / max(len(a), 1)
        squares = np.zeros(len(a))
        for i in range(len(a) // size):
            squares[i] = a[i] * a[i]
        return mean, squares

    agrees(kernel := fuse("i")(moments), lambda: (ints(9), 1), lambda: (ints(9), np.int32(2)))
    assert order(kernel, ints(9), 1) == "i"


@pytest.mark.parametrize("step", [unroll_by(3), vectorize("i", 4), tile_map(2)])
def test_the_merged_loop_takes_further_steps(step):
    def pair(a, b):
        for i in range(len(a)):
            a[i] *= 2
        for i in range(len(a)):
            b[i] += a[i]

    agrees(stacked(pair, fuse("i"), step), lambda: (floats(11), floats(11, seed=1)))


@pytest.mark.parametrize(
    "first, second, words",
    [
        ("s += a[i]", "for j in range(n): a[j] /= s", "Both use `s`"),
        ("s += a[i]", "w = s / n\n for j in range(n): a[j] -= w", "shares `w`"),
        ("a[i] = 1", "a[1] = 2\n for j in range(n): s += a[j]", "a[1]"),
        ("a[i] = 1", "if n > 2: return s\n for j in range(n): a[j] += 1", "may leave"),
        ("a[i] = 1", "for j in range(0, n, 2): a[j] += 1", "same constant step"),
        ("a[i] = 1", "for j in range(int(a[0])): s += 1", "between the loops"),
        ("a[i] = 1", "for j in range(n):\n  if a[j]: break", "`break`"),
        ("a[i] = 1", "for k in range(n): s += 1\n for j in range(n): a[j] = 2", "no loop to merge"),
    ],
)
def test_refusals(load_module, first, second, words):
    source = f"def f(a, n):\n s = 0.0\n for i in range(n): {first}\n {second}\n return s"
    assert words in refusal(fuse("i", "j")(load_module(source).f), floats(4), 4)


def test_bad_options():
    with pytest.raises(TypeError):
        fuse()
    with pytest.raises(TypeError):
        fuse("i", shift=0.5)
    with pytest.raises(ValueError):
        fuse("i", "i")
