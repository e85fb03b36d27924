"""Emitted code as a user sees it. Each size is stated, so that no file depends on the CPU."""

import numpy as np
import pytest
from support import assert_golden

from ast_tools import (
    Blocks,
    fuse,
    reorder,
    skew,
    specialize,
    stage,
    tile,
    tile_map,
    unroll_by,
    vectorize,
)
from benchmarks import workloads

pytestmark = pytest.mark.quick

VECTOR, MATRIX = np.zeros(3), np.zeros((3, 3))


def peak(x):
    best, at = -np.inf, -1
    for i in range(len(x)):
        if x[i] > best:  # the first of equals wins
            best, at = x[i], i
    return at


def spread(x, taps, out):
    for i in range(len(x)):
        for k in range(len(taps)):
            out[i + k] += x[i] * taps[k]


def column_sums(a, out):
    for j in range(a.shape[1]):
        total = 0.0
        for i in range(a.shape[0]):
            total += a[i, j]
        out[j] = total / len(a)


def clipped(x, out):
    for i in range(len(x)):
        if x[i] < 0:
            out[i] = 0
        else:
            out[i] = np.sqrt(x[i])


def positives(x, out):
    count = 0
    for i in range(len(x)):
        if x[i] > 0:
            out[count] = x[i]
            count += 1
    return count


def running_sum(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


def first_multiple(x, n):
    for i in range(len(x)):
        if n % x[i] == 0:
            return i
    return -1


def cheapest_path(cost):
    for i in range(1, cost.shape[0]):
        for j in range(1, cost.shape[1]):
            cost[i, j] += min(cost[i - 1, j], cost[i, j - 1])


# The steps of each are listed from the function outwards.
CASES = {
    "specialize_columns": (column_sums, [specialize("j", {"i": 4})], (MATRIX, VECTOR)),
    "maps/dot": (workloads.dot, [tile_map], (VECTOR, VECTOR)),
    "maps/histogram": (
        workloads.histogram,
        [unroll_by(4), tile_map(4096)],
        (np.zeros(3, np.uint8), np.zeros(3, np.int64)),
    ),
    "maps/transpose": (workloads.transpose, [tile_map({"i": 32, "j": 32})], (MATRIX, MATRIX)),
    "maps/peak": (peak, [tile_map(Blocks(8))], (VECTOR,)),
    "maps/overlap": (spread, [tile_map(1024)], (VECTOR, VECTOR, VECTOR)),
    "reorder_with_a_total": (column_sums, [reorder("i", "j")], (MATRIX, VECTOR)),
    "vectorize_branches": (clipped, [vectorize("i", 8)], (VECTOR, VECTOR)),
    "skew_and_jam": (
        workloads.gauss_seidel,
        [skew("j", "i"), unroll_by(2, "i", jam=True)],
        (MATRIX, 1),
    ),
    "maps/scan": (running_sum, [tile_map(4096)], (VECTOR,)),
    "vectorize_filter": (positives, [vectorize("i", 32)], (VECTOR, VECTOR)),
    "maps/search": (first_multiple, [vectorize("i", 8), tile_map(4096)], (VECTOR, 3)),
    "wavefront": (cheapest_path, [vectorize("i", 4), tile_map], (MATRIX,)),
    "fuse_sweeps": (workloads.jacobi, [fuse("i", shift=1)], (MATRIX, MATRIX, 1)),
    "register_tiled_matmul": (
        workloads.matmul,
        [
            tile({"i": 480, "j": 96, "k": 256}),
            stage("c", at="j_inner"),
            vectorize("j_inner", 16),
            unroll_by(3, "i_inner", jam=True),
            stage("b", at="k_outer"),
            tile_map({"i_outer": 1, "j_outer": 1}),
        ],
        (MATRIX, MATRIX, MATRIX),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_emitted_code(name):
    kernel, steps, arguments = CASES[name]
    for step in steps:
        kernel = step(kernel)
    assert_golden(name, str(kernel.source(*arguments)))
