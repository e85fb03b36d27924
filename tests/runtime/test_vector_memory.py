"""Loads and stores against plain indexing, the scalar helpers, and the code for other CPUs."""

import platform
import re
from pathlib import Path

import numpy as np
import pytest
from numba import TypingError, njit

from ast_tools.host.target import host
from ast_tools.runtime.scalars import aligned_empty, aligned_zeros, assume, convert, prefetch
from ast_tools.runtime.vectors import lanes, last_lane, load, store

COUNT, SIDE = 6, 26
INDICES = [
    "-2, j",
    "j, 3",
    "1, 20 - j",
    "2, 3 * j",
    "4, 22 - 2 * j",
    "j, j + 1",
    "j % 3 - 1, j // 4",
]
WRAPPING = ["0, j - 3", "2 - j, 1"]


def accesses(masked):
    mask = "active" if masked else "None"
    lines = ["def move(a, outs, values, flags, first):"]
    lines += [f"  j = lanes(first, {COUNT}); n = j - first; active = load(flags, n)"]
    for row, index in enumerate(INDICES + WRAPPING):
        options = f"{mask}, wrap={index in WRAPPING}"
        lines += [f"  store(outs, ({row}, n), load(a, ({index}), {options}))"]
        lines += [f"  store(a, ({index}), load(values, n) + {row}, {options})"]
    names = dict(globals())
    exec("\n".join(lines), names)
    return names["move"]


def move_plainly(a, outs, values, flags, first):
    for row, index in enumerate(INDICES + WRAPPING):
        places = {n: eval(index, {"j": first + n}) for n in range(COUNT) if flags[n]}
        for n, place in places.items():
            outs[row, n] = a[place]
        for n, place in places.items():
            a[place] = (values[n] + row).astype(a.dtype)


LAYOUTS = {
    "C": [lambda a: a[:SIDE, :SIDE].copy()],
    "F": [lambda a: a[:SIDE, :SIDE].copy("F")],
    "A": [lambda a: a.copy()[:SIDE, :SIDE], lambda a: a.copy()[::-2, ::2]],
}


def check_accesses(dtype, layout, masked):
    move, random = accesses(masked), np.random.default_rng(0)
    whole = random.integers(0, 2 if dtype == "bool" else 100, (2 * SIDE, 2 * SIDE)).astype(dtype)
    values = np.arange(COUNT) * 90 - 2
    cases = [(0, "111111"), (3, "111111")]
    if masked:
        cases += [(1, "101101"), (-2, "001111"), (10**12, "000000")]
    for function in njit(move), move:
        for view in LAYOUTS[layout]:
            for first, pattern in cases:
                flags = np.array([flag == "1" for flag in pattern])
                got, want = ((view(whole), np.zeros((9, COUNT), dtype)) for _ in range(2))
                function(*got, values, flags, first)
                move_plainly(*want, values, flags, first)
                assert all(map(np.array_equal, got, want)), (function, first, pattern)


@pytest.mark.parametrize(
    "case",
    [("float64", "C", True), ("uint8", "A", True), ("bool", "F", True), ("float32", "C", False)],
)
def test_accesses_match_plain_indexing(case):
    check_accesses(*case)


def test_bounds_are_checked_in_active_lanes_only():
    def read(a, row, first, limit):
        j = lanes(first, 4)
        return last_lane(load(a, (row, j), j < limit), j < limit)

    a = np.arange(12).reshape(2, 6)
    a.flags.writeable = False
    for function in njit(read, boundscheck=True), read:
        assert function(a, -1, 4, 6) == 11
        assert function(a, 9, 4, 0) == 0
        for arguments in (0, 4, 7), (2, 0, 4), (0, -7, 4):
            with pytest.raises(IndexError):
                function(a, *arguments)
    with pytest.raises(TypingError, match="read-only"):
        njit(lambda a: store(a, (0, lanes(0, 4)), 1))(a)
    with pytest.raises(TypingError, match="one integer index for each of 2 axes"):
        njit(lambda a: load(a, lanes(0, 4)))(a)


def test_scalar_helpers():
    def helpers(n, like):
        assume(n < 100)
        zeros, empty = aligned_zeros((n, 3), np.float32), aligned_empty(5, like.dtype)
        prefetch(zeros, (10**12, -5))
        casts = convert(n + 300, np.int8), convert(n - 3.5, like.dtype), convert(0.1, np.float32)
        return zeros, empty, (*casts, last_lane(convert(lanes(n, 255), np.uint8)))

    for function in njit(helpers), helpers:
        zeros, empty, casts = function(2, np.zeros(1, np.int16))
        assert zeros.tolist() == [[0] * 3] * 2 and zeros.strides == (12, 4)
        assert (empty.shape, empty.dtype) == ((5,), np.int16)
        assert zeros.ctypes.data % 64 == empty.ctypes.data % 64 == 0
        assert casts == (46, -1, np.float32(0.1), 0)
        with pytest.raises(ValueError, match="negative"):
            function(-1, np.zeros(1, np.int16))


def test_a_late_import_works_and_is_cached(run_script):
    script = """
        from numba import njit
        njit(lambda x: x + 1)(1)
        from ast_tools.runtime.vectors import apply, fold, lanes

        @njit(cache=True)
        def square(x):
            return x * x

        @njit(cache=True)
        def largest(first):
            return fold(max, apply(square, lanes(first, 4) + 1))

        again = njit(largest.py_func, cache=True)
        print(largest(1), again(1), len(again.stats.cache_hits))
    """
    assert run_script(script) == "25 25 1"


MICRO_KERNEL = """
def multiply(a, b, c):
    j = lanes(0, {count})
    {rows} = {loads}
    for k in range(a.shape[1]):
        assume(k >= 0)
        row = load(b, (k, j))
        {updates}
    {stores}
"""


def check_registers(count):
    """Six rows of accumulators need neither the stack nor a test for negative indices."""
    names, rows = dict(globals()), range(6)
    source = MICRO_KERNEL.format(
        count=count,
        rows=", ".join(f"c{r}" for r in rows),
        loads=", ".join(f"load(c, ({r}, j))" for r in rows),
        updates="; ".join(f"c{r} += a[{r}, k] * row" for r in rows),
        stores="; ".join(f"store(c, ({r}, j), c{r})" for r in rows),
    )
    exec(source, names)
    multiply = njit("(f8[:, ::1], f8[:, ::1], f8[:, ::1])")(names["multiply"])
    blocks = re.split(r"\n\tj\w+\t|\n\.?LBB", multiply.inspect_asm(multiply.signatures[0]))
    loops = [block for block in blocks if "mulpd" in block]
    assert loops and not any(re.search(r"mm.*\(%rsp|\(%rsp.*mm|cmov|sar", x) for x in loops)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")
@pytest.mark.parametrize(
    ("name", "features", "width", "checks"),
    [
        ("generic", "", 16, "check_accesses('float64', 'A', True)"),
        ("haswell", "+avx2", 32, "check_accesses('int32', 'C', True); check_registers(8)"),
        ("skylake-avx512", "+avx512f", 64, "check_registers(32)"),
    ],
)
def test_other_cpus(run_script, name, features, width, checks):
    if host().vector_bytes < width:
        pytest.skip("this CPU cannot run the code")
    script = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        from test_vector_memory import *
        {checks}
        print(host().vector_bytes, host().has_masks, 0 < host().l1_bytes <= host().l3_bytes)
    """
    printed = run_script(script, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)
    assert printed == f"{width} {width == 64} True"
