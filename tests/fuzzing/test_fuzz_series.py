"""Random pipelines and time loops keep their answers when they are fused or tiled in time.

A seeded few run by default. AST_TOOLS_FUZZ=N runs N from fresh seeds, and with
AST_TOOLS_FUZZ_SEED=S, from S onwards.
"""

import os
from collections import Counter
from random import Random, getrandbits

import numpy as np
import pytest
from support import FUZZ, assert_identical, floats, outcome, schedule_of

import ast_tools
from ast_tools import TransformError, jit, njit, optimize
from ast_tools.compiler.lowering.threads import sizing
from ast_tools.compiler.schedule import series as planner
from ast_tools.compiler.transforms import fuse_tiles, time_tile
from ast_tools.runtime import trapezoids
from fuzzing import series

FIRST = int(os.environ.get("AST_TOOLS_FUZZ_SEED", getrandbits(32) if FUZZ else 0))


@pytest.fixture
def tiny_tiles(monkeypatch):
    """Make arrays of a few dozen rows take many tiles, fronts and parts."""
    for name, value in (("_FRONT_BYTES", 40), ("_SMALL_BYTES", 0), ("_TASK_BYTES", 0)):
        monkeypatch.setattr(trapezoids, name, value)
    monkeypatch.setattr(time_tile.threads, "capacity", lambda: 3)
    monkeypatch.setattr(fuse_tiles, "_MOST_ROWS", 4)
    monkeypatch.setattr(fuse_tiles, "_ROWS_PER_HALO", 1)
    monkeypatch.setattr(sizing, "TILE_WORK", 64)
    monkeypatch.setattr(planner, "LEAST_WORK", 0)


def compare(kernel, rank, sizes, source, close=False):
    for rows, steps in sizes:

        def make(rows=rows, steps=steps):
            return *(floats(*(rows, 3)[:rank], seed=seed) for seed in range(3)), steps

        want = outcome(kernel.py_func, make())
        assert not isinstance(want[0], type), source
        try:
            assert_identical(outcome(kernel, make()), want, close)
        except AssertionError as error:
            raise AssertionError(f"{rows} rows, {steps} steps of\n{source}") from error


def is_fused(kernel, rank):
    steps = schedule_of(kernel, *[np.zeros((1,) * rank)] * 3, 1)
    return any(step.startswith(("fuse_tiles", "time_tile")) for step in steps)


@pytest.mark.parametrize("interface", ["step", "optimize"])
def test_random_series_in_cpython(interface, load_module, tiny_tiles):
    tally, count = Counter(), FUZZ // 6 or 24
    for seed in range(FIRST, FIRST + count):
        source, rank, step = series.write(seed)
        decorator = eval(step, vars(ast_tools.decorators)) if interface == "step" else optimize
        kernel, random = jit(backend="python")(decorator(load_module(source).f)), Random(seed)
        sizes = [(series.SHORTEST, 3), (random.randint(8, 30), 0), (random.randint(30, 150), 7)]
        try:
            compare(kernel, rank, sizes, f"# seed {seed}: {step}\n{source}")
        except TransformError:
            assert interface == "step"
            continue
        tally["fused"] += interface == "step" or is_fused(kernel, rank)
    assert tally["fused"] >= 0.5 * count, tally


def test_random_series_natively(load_module):
    fused, count = 0, FUZZ // 40 or 4
    for seed in range(FIRST + 100, FIRST + 100 + count):
        source, rank, _ = series.write(seed)
        kernel = njit(parallel=seed % 2 == 0)(load_module(source).f)
        sizes = [(series.SHORTEST, 3), (30_011 // rank**2, 3)]
        compare(kernel, rank, sizes, f"# seed {seed}\n{source}")
        text = str(kernel.source())
        fused += "windows(" in text or "_end = min(" in text or "_item" in text
    assert fused >= 0.3 * count
