"""The estimate of a loop's work fits an int64, however loose the bounds that it is made from."""

import ast
import math
import sys

import numpy as np
import pytest
from support import check

from ast_tools import optimize, parallel_sections, tile_map
from ast_tools.limits import MIN_WORK


def lengths_in_the_data(starts, out):
    for i in range(len(out)):
        for a in range(starts[i], starts[i + 1]):
            for b in range(starts[a], starts[a + 1]):
                for c in range(starts[b], starts[b + 1]):
                    for d in range(starts[c], starts[c + 1]):
                        for e in range(starts[d], starts[d + 1]):
                            out[i] += math.sqrt(e)


def test_deep_loops_of_unknown_length_compile():
    starts = np.minimum(np.arange(202), 200)
    check(optimize(lengths_in_the_data), lambda: (starts, np.zeros(200)))


def until_it_breaks(limit, out):
    for i in range(len(out)):
        for j in range(limit):
            for k in range(limit):
                out[i] += k
                if k > 2:
                    break
            if j > 2:
                break


def constant_limits(limit, out):
    for i in range(len(out)):
        for j in range(10**18):
            for k in range(10**18):
                out[i] += k
                if k > 2:
                    break
            if j > 2:
                break


def any_radius(limit, out):
    for i in range(len(out)):
        for j in range(max(i - limit, 0), min(i + limit, len(out))):
            for k in range(max(j - limit, 0), min(j + limit, len(out))):
                out[i] += k


@pytest.mark.parametrize("function", [until_it_breaks, constant_limits, any_radius])
@pytest.mark.parametrize("limit", [2**31, 2**61, sys.maxsize // 3])
def test_a_limit_that_is_never_reached_still_counts_as_much_work(function, limit):
    out = np.zeros(100_000)
    source = tile_map(function).source(1, out)
    launch = next(n for n in ast.walk(ast.parse(source)) if _calls(n, "run_may"))
    work = eval(ast.unparse(launch.args[3]), {"limit": limit, "out": out})
    assert MIN_WORK <= work < 2**63


def _calls(node, name):
    return isinstance(node, ast.Call) and ast.unparse(node.func) == name


def test_sections_with_such_limits_compile():
    def twice(one, other):
        for j in range(10**18):
            for k in range(10**18):
                one[0] += k
                if k > 2:
                    break
            if j > 2:
                break
        for i in range(len(other)):
            other[i] += 1

    check(parallel_sections(twice), lambda: (np.zeros(1), np.zeros(9)))
