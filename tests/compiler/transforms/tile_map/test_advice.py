"""The lines with which `explain()` opens and ends."""

import re

import numpy as np
from support import floats

from ast_tools import jit, optimize, tile_map, unroll_by

interpreted = jit(backend="python")


def three_nests(a, b, c, d, e):
    for i in range(len(a)):
        a[i], b[i] = c[i] + d[i], e[i]
    total = 0.0
    for j in range(len(a)):
        total += a[j]
    for _step in range(3):
        for k in range(len(a)):
            a[k] = a[k] * a[k] + b[k]
    return total


ARRAYS = tuple(floats(5, 200_000))  # enough work for threads


def opening(kernel):
    lines = interpreted(kernel).explain(*ARRAYS).splitlines()
    assert lines[0] == "How three_nests runs"
    return [line.partition(": ")[2] for line in lines[1:4]]


def test_it_opens_with_a_line_for_each_nest():
    first, second, third = opening(tile_map(three_nests))
    assert first == "on threads"
    assert second == "on threads, in vectors, with floats regrouped"
    assert third == "in order, with loop `k` on threads"


def test_one_line_covers_every_pair_of_arrays():
    told = interpreted(tile_map({"i": 4})(three_nests)).explain(*ARRAYS)
    assert [note.text for note in told.notes if note.topic == "guard"] == [
        "runs untransformed if `a` or `b` overlaps another of those, or `c`, `d` or `e`"
    ]


def test_it_ends_with_an_option_that_gives_threads():
    told = interpreted(optimize(three_nests)).explain(*ARRAYS)
    assert told.splitlines()[-1] == f"What would help most: {told.suggestion}"
    assert opening(optimize(three_nests))[1] == "on one thread"
    option = re.match(r"Pass `(.*?)`", told.suggestion)[1]
    assert opening(eval(f"optimize({option})")(three_nests))[1].startswith("on threads")


def test_it_ends_with_a_decorator_for_the_deepest_nest():
    kernel = unroll_by(2)(three_nests)
    added = re.match(r"Put `@(.*?)` on top", interpreted(kernel).explain(*ARRAYS).suggestion)[1]
    assert "`k` on threads" in opening(eval(added)(kernel))[2]


def test_a_recurrence_gets_no_suggestion():
    def smooth(x):
        for i in range(1, len(x)):
            x[i] = 0.5 * x[i - 1] + np.sin(x[i])

    assert interpreted(optimize(smooth)).explain(floats(5)).suggestion is None
