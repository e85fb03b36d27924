"""`parallel_sections` on functions that mark no section."""

import numpy as np
import pytest
from support import assert_golden, check, floats, ints, refusal

from ast_tools import (
    DependenceError,
    UnsupportedError,
    jit,
    optimize,
    parallel_sections,
    tile_map,
    unroll_by,
)

LARGE = 200_001


def forks(kernel, *args):
    """How many launches and how many sections the rewrite has."""
    source = kernel.source(*args)
    return source.count("fork_may("), source.count(f"def {kernel.__name__}_section")


def agrees_in_python(kernel, *makers, **options):
    check(jit(backend="python")(kernel), *makers, reference=kernel.py_func, **options)


def sum_and_double(x, y, doubled):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    n = len(y)
    for i in range(n):
        doubled[i] = 2 * y[i]
    return total, n


@pytest.mark.quick
def test_independent_loops():
    kernel = parallel_sections(sum_and_double)
    check(kernel, *(lambda n=n: (floats(n), ints(n), ints(n)) for n in (0, LARGE)))
    assert_golden("sections_found", kernel.source().partition("@native")[2])
    first = sum_and_double.__code__.co_firstlineno
    grouping = f"loop `i` on line {first + 2} and loop `i` on line {first + 5} run side by side"
    assert grouping in " ".join(str(kernel.explain()).split())


def test_a_dependent_loop_joins_first():
    @parallel_sections
    def powers(x, squares, cubes, out):
        for i in range(len(x)):
            squares[i] = x[i] ** 2
        for i in range(len(x)):
            cubes[i] = x[i] ** 3
        for i in range(len(x)):
            out[i] = squares[len(x) - 1 - i] + cubes[len(x) - 1 - i]

    def shared():
        x, out = ints(LARGE), ints(LARGE)
        return x, out, out, ints(LARGE)

    check(powers, lambda: tuple(ints(LARGE, seed=seed) for seed in range(4)))
    check(powers, shared, warns=1)
    assert forks(powers) == (1, 2)


@pytest.mark.parametrize("other", [tile_map, tile_map(64), unroll_by(4), optimize])
def test_loops_that_other_steps_rewrote(other):
    for kernel in (
        other(parallel_sections(sum_and_double)),
        parallel_sections(other(sum_and_double)),
    ):
        assert forks(kernel, ints(1), ints(1), ints(1)) == (1, 2)
    agrees_in_python(kernel, lambda: (ints(131), ints(70), ints(70)))


def test_mapped_loops_inside_a_time_loop():
    @parallel_sections
    @tile_map(1000)
    def evolve(x, labels, counts):
        shift = 0
        for _ in range(3):
            for i in range(len(x)):
                x[i] = x[i] // 2 + shift
            for i in range(len(labels)):
                counts[labels[i]] += 1
            for i in range(len(counts)):
                shift += counts[i] * x[i]
        return shift

    check(evolve, lambda: (ints(LARGE), ints(LARGE, low=0, high=9), ints(9)))
    assert forks(evolve) == (1, 2)


def norm(x):
    total = 0
    for value in x:
        total += value * value
    return total


def calls(x, y):
    a = norm(x)
    b = np.sort(y)
    c = x.max()
    return a + b[0] + c


def calls_in_a_tuple(x, y):
    return norm(x), norm(y)


def calls_in_a_sum(x, y):
    return norm(x) - norm(y)


def one_temporary(x, y):
    total = 0
    for value in x:
        total += value
    mean = total / len(x)
    total = 1
    for value in y:
        total -= value
    return mean, total


def own_allocations(x, y):
    first = np.empty(len(x), np.int64)
    for i in range(len(x)):
        first[i] = x[i] + 1
    second, found = np.zeros(len(y), np.int64), []
    for i in range(len(y)):
        second[i] += y[i]
        found.append(i)
    return first, second, found


def own_containers(x, y):
    left = {}
    right = {}
    for i in range(len(x)):
        left[x[i]] = i
    for i in range(len(y)):
        right[y[i]] = i
    return len(left), right[y[0]]


def two_rounds(x, y):
    for i in range(1, len(x)):
        x[i] += x[i - 1]
    for i in range(1, len(y)):
        y[i] += y[i - 1]
    top, bottom = x[-1], y[-1]
    for i in range(len(x)):
        x[i] -= bottom
    for i in range(len(y)):
        y[i] -= top


def in_a_branch(x, y):
    if len(x) > 3:
        while x[0] < 500:
            x[0] += 7
        y[:] = 3


def division_between(x, y):
    for i in range(len(x)):
        if x[i] == 5:
            raise ValueError("five")
    share = 100 // int(x[0])
    for i in range(len(y)):
        y[i] = share


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (calls, (1, 3)),
        (calls_in_a_tuple, (1, 2)),
        (calls_in_a_sum, (1, 2)),
        (one_temporary, (1, 2)),
        (own_allocations, (1, 2)),
        (own_containers, (1, 2)),
        (two_rounds, (2, 4)),
        (in_a_branch, (1, 2)),
    ],
)
def test_groupings(function, expected):
    kernel = parallel_sections(function)
    agrees_in_python(kernel, *(lambda n=n: (ints(n), ints(n + 2)) for n in (1, 9)))
    assert forks(kernel, ints(1), ints(1)) == expected


def test_a_cheap_statement_that_raises_keeps_its_turn():
    kernel = jit(backend="python")(parallel_sections(division_between))
    with pytest.raises(ValueError, match="five"):
        kernel(np.array([0, 5]), ints(3))
    with pytest.raises(ZeroDivisionError):
        kernel(np.array([0, 4]), ints(3))


def needs_the_total(x, out):
    total = 0
    for i in range(len(x)):
        total += x[i]
    for i in range(len(x)):
        out[i] = x[i] - total


def needs_the_elements(x, out):
    for i in range(len(x)):
        out[i] = x[i]
    for i in range(len(x)):
        out[i] += 1


def one_loop(x, out):
    scale = 2
    for i in range(len(x)):
        out[i] = scale * x[i]


def returns_between(x, out):
    total = x.sum()
    if total < 0:
        return
    out[:] = 0


def checks_between(x, out):
    total = x.sum()
    assert len(out) > 7
    for i in range(8):
        out[i] = 0
    return total


def validates_first(x, out):
    for i in range(len(x)):
        if not 0 <= x[i] < len(out):
            raise IndexError("no such bin")
    for i in range(len(x)):
        out[x[i]] += 1


def draws(x, out):
    for i in range(len(x)):
        x[i] = 0
    for i in range(len(out)):
        out[i] = np.random.randint(5)


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (needs_the_total, DependenceError, "reads `total`, which loop `i` on line"),
        (needs_the_elements, DependenceError, "out[0]"),
        (one_loop, UnsupportedError, "no two costly statements"),
        (returns_between, UnsupportedError, "`return`"),
        (checks_between, UnsupportedError, "`assert`"),
        (validates_first, UnsupportedError, "`raise`"),
        (draws, UnsupportedError, "random state"),
    ],
)
def test_nothing_to_fork(function, kind, words):
    message = refusal(parallel_sections(function), ints(8), ints(8), kind=kind)
    assert "found no independent loops or calls" in message and words in message
