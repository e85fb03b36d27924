"""What array code becomes, and that it keeps Numba's answers where they are easy to lose."""

import re

import numba
import numpy as np
import pytest
from array_support import body_of, in_loops, unscheduled
from support import assert_golden, assert_identical, check, floats

import ast_tools
from ast_tools import jit, optimize, tile_map
from benchmarks import arrays_kernels as kernels

VECTOR, MATRIX = np.ones(4), np.ones((4, 4))


def text_of(function, *arguments, **options):
    with unscheduled():
        return body_of(in_loops(function, **options), *arguments)


def gravity(place, mass, out):
    for i in range(len(place)):
        force = np.zeros(3)
        for j in range(len(place)):
            gap = place[j] - place[i]
            force += mass[j] * gap / (np.sum(gap * gap) + 0.01)
        out[i] = force


def chunks(x, out):
    for at in range(0, len(x), 4):
        out[at // 4] = x[at : at + 4].sum()


GOLDEN = {
    "arrays/stencil": (kernels.jacobi_2d, MATRIX, MATRIX, 1),
    "arrays/triangle": (kernels.syrk, 1.0, 1.0, MATRIX, MATRIX),
    "arrays/per_iteration": (gravity, MATRIX, VECTOR, MATRIX),
    "arrays/chunks": (chunks, VECTOR, VECTOR),
}


@pytest.mark.quick
@pytest.mark.parametrize("name", GOLDEN)
def test_emitted_code(name):
    assert_golden(name, re.sub(r"# line \d+", "# line N", text_of(*GOLDEN[name])))


def test_a_chain_makes_only_its_result():
    def chain(a, b):
        gap = a - b
        scaled = gap * gap + 1.0
        scaled += a
        return np.sqrt(scaled)

    assert text_of(chain, VECTOR, VECTOR).count("np.empty") == 1


def test_what_broadcasts_is_computed_once():
    def grid(x):
        return np.sin(x)[:, None] * x + np.cos(x)

    assert "np.cos(x[i" in text_of(grid, VECTOR) and "np.cos(x[j" not in text_of(grid, VECTOR)


def test_products_become_loops_only_where_sums_may_be_regrouped():
    def lengths(a, out):
        for i in range(len(a)):
            out[i] = a[i] @ a[i]

    assert "@ a[i]\n" in text_of(lengths, MATRIX, VECTOR)
    assert "+= a[i, j] * a[i, j]" in text_of(lengths, MATRIX, VECTOR, fastmath=True)


def test_an_array_that_outlives_its_iteration_stays_on_the_heap():
    def kept(n):
        rows, last = [], np.zeros(2)
        for i in range(n):
            row, spare = np.zeros(2), 0.0
            stored = np.zeros(2)
            rows.append(stored[:1])
            carried = np.zeros(2)
            carried[0], last = last[0] + i, carried
            own = np.zeros(2)
            own[0] = row[0] + spare
        return rows, last

    assert re.findall(r"(\w+) = local_", text_of(kept, 3)) == ["own"]


def test_numbas_answers_where_numpy_has_others():
    @optimize
    def awkward(x, y, small):
        x[1:] += x[:-1]  # It sees its own stores.
        x[1:] += x[:-1] * 1.0  # This does not.
        x /= x[2]
        total = small + small  # It wraps round, though it is never made.
        whole = x + 1.0
        part = whole[1:]
        part += 1.0  # It shows in `whole`.
        return x + y, total // 2, (small + small) // 2, small // (small - small), whole

    def make(length):
        return lambda: (floats(9), floats(length), np.arange(120, 136, dtype=np.uint8))

    with unscheduled():
        check(awkward, make(9), make(1), make(5))  # The last does not broadcast.


def test_small_arrays_on_threads_and_large_ones_on_the_heap():
    def windows(x, out):
        for i in numba.prange(len(out)):
            window = np.zeros(len(x) - len(out))
            window += x[i : i + len(window)]
            window[i % len(window)] = 0.0
            out[i] = window.sum()

    kernel = ast_tools.njit(parallel=True)(windows)
    sizes = ((5003, 5000), (900, 300), (1, 0))
    check(kernel, *(lambda n=n, m=m: (floats(n), np.zeros(m)) for n, m in sizes))
    text = str(kernel.source(VECTOR, VECTOR))
    assert "local_zeros" in text and "run_may" in text


def test_a_function_without_loops_is_work_for_tile_map_and_njit():
    def ratio(a):
        return (a / a[0]).sum()

    kernel = ast_tools.njit(parallel=True)(ratio)
    for made in (kernel, tile_map(ratio)):
        assert "run_may" in str(made.source(VECTOR))
    assert kernel(np.arange(1.0, 5.0)) == 10 and np.isnan(kernel(np.zeros(4)))


def test_a_bare_tile_map_keeps_to_the_loops_that_were_written():
    @tile_map
    def rows(a, out):
        for i in range(len(a)):
            out[i] = a[i].sum()
        return out.sum()

    text = body_of(rows, MATRIX, VECTOR)
    assert text.count("run_may(") == 1 and "return out.sum()" in text
    assert "total += a[i, j]" in str(rows.source(MATRIX, VECTOR))


def test_a_printed_schedule_can_be_pasted_back():
    arguments = floats(9, 7), floats(7, 8), floats(9, 8)
    chosen = optimize(kernels.matmul_by_rows)
    pasted = kernels.matmul_by_rows
    steps = re.findall(r"^\s*@(\w+\(.*\))$", str(chosen.explain(*arguments)), re.M)
    for step in reversed(steps):
        pasted = eval(step, {name: getattr(ast_tools, name) for name in ast_tools.__all__})(pasted)
    assert any('"j' in step for step in steps)
    assert body_of(pasted, *arguments) == body_of(chosen, *arguments)


def smoothed(x):
    return (x[1:] + x[:-1]) / 2


def test_a_helpers_array_code_becomes_loops():
    @jit(backend="python")
    @optimize
    def outer(x):
        return smoothed(x)

    assert_identical(outer(floats(7)), smoothed(floats(7)))
    assert "(x[i + 1] + x[i]) / 2" in str(outer.source(VECTOR))
