"""The first call of each array kernel, and how compile time grows, each in a new process."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean

import ast_tools
from benchmarks import arrays_kernels as kernels
from benchmarks.arrays import with_numba
from benchmarks.harness import Row
from benchmarks.peers import compile_seconds

ARRAY_KERNELS = {entry[0].__name__: entry for entry in (*kernels.EVERYDAY, *kernels.POLYBENCH)}
SHORT, LONG = 8, 80
# The small function goes first, so that the time of imports is left out of the growth.
PROGRAM = """\
import time
import numpy as np
from ast_tools import njit

@njit
def first(x):
    return (x + 1.0).sum()

{definitions}

first(np.ones(9))
start = time.process_time()
work(np.ones(100))
print(time.process_time() - start)
"""


def temporaries(count: int) -> str:
    lines = [f"    t{k} = np.sqrt(t{k - 1}) + t{k - 2}" for k in range(2, count)]
    start = "@njit\ndef work(x):\n    t0 = x * 2.0\n    t1 = x + 1.0"
    return "\n".join([start, *lines, f"    return t{count - 1}"])


def loops(count: int) -> str:
    nest = (
        "    for i in range(1, len(x) - 1):\n        {}[i] = {other}[i - 1] + {other}[i + 1] * {}"
    )
    lines = [nest.format("yx"[k % 2], k, other="xy"[k % 2]) for k in range(count)]
    return "\n".join(["@njit\ndef work(x):\n    y = x.copy()", *lines, "    return y"])


def chain(count: int) -> str:
    names = [*(f"level{k}" for k in range(count - 1)), "work"]
    calls = ["0.0", *(f"{name}(x)" for name in names)]
    level = "@njit\ndef {}(x):\n    return {} + (x * {}).sum()\n"
    return "\n".join(level.format(name, calls[k], k) for k, name in enumerate(names))


def _run(*command: str | Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "AST_TOOLS_CACHE_DIR": folder}
        return float(subprocess.check_output([sys.executable, *command], env=environment))


def _growth(write: Callable[[int], str]) -> Row:
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for count in (SHORT, LONG):
            script = Path(folder, f"size_{count}.py")
            limit = "import sys; sys.setrecursionlimit(10_000)\n"  # Numba needs it for the chain.
            script.write_text(limit + PROGRAM.format(definitions=write(count)))
            times.append(_run(script))
    detail = f"{times[1]:.1f} s for {LONG} against {times[0]:.2f} s for {SHORT}"
    work = f"cost of ten times the {write.__name__.replace('chain', 'depth of calls')}"
    return Row(work, "itself", times[1] / times[0], 12, True, detail)


def rows() -> Iterator[Row]:
    ratios = []
    for name in ARRAY_KERNELS:
        ours, theirs = (_run("-m", __name__, name, how) for how in ("optimize", "njit"))
        ratios.append(theirs / ours)
        detail = f"{ours:.1f} s against {theirs:.1f} s"
        yield Row(f"first call of `{name}`", "`njit`", ratios[-1], 0.7, detail=detail)
    yield Row("first calls of array kernels, geometric mean", "`njit`", geometric_mean(ratios), 2)
    yield from map(_growth, (temporaries, loops, chain))


def first_call(name: str, how: str) -> float:
    """Return the seconds for the first call, including all that it imports, less a second call."""
    function, *_, make = ARRAY_KERNELS[name]
    compiled = with_numba(function) if how == "njit" else ast_tools.optimize(function)
    return compile_seconds(compiled, make)


if __name__ == "__main__":
    print(first_call(*sys.argv[1:]))
