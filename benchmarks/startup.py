"""Whole processes that call one kernel once, beside `njit(parallel=True, cache=True)`."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row

PROGRAM = """\
import numpy as np
{header}
def total(x, out):
    result = 0
    for i in {loop}(len(x)):
        out[i] = 2 * x[i]
        result += x[i]
    return result

assert total(np.arange(10**6), np.empty(10**6)) == 499999500000
"""
FORMS = (
    {"header": "from ast_tools import tile_map\n@tile_map", "loop": "range"},
    {
        "header": "from numba import njit, prange\n@njit(parallel=True, cache=True)",
        "loop": "prange",
    },
)


def seconds(script: Path, cache: Path) -> float:
    """With Python's own bytecode cached, as it is for an installed package."""
    environment = {**os.environ, "AST_TOOLS_CACHE_DIR": str(cache), "NUMBA_CACHE_DIR": str(cache)}
    environment["PYTHONPYCACHEPREFIX"] = str(script.parent / "bytecode")
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    subprocess.run([sys.executable, script], env=environment, check=True)
    return time.perf_counter() - start


def rows() -> Iterator[Row]:
    best = [[float("inf")] * 2 for _ in FORMS]
    with tempfile.TemporaryDirectory() as name:
        scripts = [Path(name, f"form_{at}.py") for at in range(len(FORMS))]
        for script, form in zip(scripts, FORMS, strict=True):
            script.write_text(PROGRAM.format(**form))
        for turn in range(6):
            for times, script in zip(best, scripts, strict=True):
                cache = Path(name, f"cache_{script.stem}_{turn}")
                times[:] = [min(old, seconds(script, cache)) for old in times]
    for at, (work, target) in enumerate((("a first call", 1.4), ("a start from the cache", 1.3))):
        ours, theirs = best[0][at], best[1][at]
        detail = f"{ours:.2f} s against {theirs:.2f} s"
        yield Row(f"time of {work}", "`prange`", ours / theirs, target, True, detail)
