"""Plain NumPy under `optimize`, with `reassociate=True` and vector math, against NumPy itself."""

from __future__ import annotations

import importlib
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from ast_tools import jit, optimize
from benchmarks.harness import Row, milliseconds, outcome, race
from benchmarks.numpy_idioms import IDIOMS

FORMULA_LINES = 190


def compile_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    return jit(math="vector")(optimize(function, reassociate=True))


def peak_bytes(run: Callable[[], Any]) -> int:
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Row, float, float]:
    """Return the row for one function, the seconds of its first call, and its share of memory."""
    kernel, start = compile_numpy(function), time.perf_counter()
    got = outcome(kernel, arguments)
    first = time.perf_counter() - start
    for mine, theirs in zip(got, outcome(function, arguments), strict=True):
        assert mine.dtype == theirs.dtype, function
        tolerance = np.finfo(theirs.dtype).eps ** 0.4 if theirs.dtype.kind == "f" else 0
        np.testing.assert_allclose(mine, theirs, tolerance, tolerance, err_msg=function.__name__)
    sides = partial(kernel, *arguments), partial(function, *arguments)
    ours, theirs = race(*sides)
    memory = peak_bytes(sides[0]) / peak_bytes(sides[1])
    detail = f"{milliseconds(ours, theirs)}; compiles in {first:.1f} s"
    return Row(f"`{function.__name__}`", "NumPy", theirs / ours, 0.9, detail=detail), first, memory


def write_formula() -> str:
    """Return a module whose function has an array statement on each line, like generated code."""
    rng, names, lines = np.random.default_rng(0), ["x", "y", "z"], []
    forms = ("{} * {} * 0.3", "0.5 * ({} + {})", "{} / (1.5 + {} ** 2)", "np.sqrt(abs({} - {}))")
    for at in range(FORMULA_LINES - 1):
        operands = names[-1], rng.choice(names[-12:-1])
        lines.append(f"    t{at} = {forms[rng.integers(len(forms))].format(*operands)}\n")
        names.append(f"t{at}")
    return (
        f"import numpy as np\ndef long_formula(x, y, z):\n{''.join(lines)}    return {names[-1]}\n"
    )


def formula_rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "formula.py").write_text(write_formula())
        sys.path.insert(0, folder)
        function = importlib.import_module("formula").long_formula
        row, first, _ = measure(function, tuple(np.random.default_rng(0).random((3, 200_000))))
    yield Row(f"a formula of {FORMULA_LINES} lines", "NumPy", row.ratio, 5, detail=row.detail)
    yield Row("its first call", "10 s", first / 10, 1, at_most=True)


def rows() -> Iterator[Row]:
    ratios, memories = [], {}
    for function, make in IDIOMS:
        row, _, memories[function.__name__] = measure(function, make(np.random.default_rng(0)))
        ratios.append(row.ratio)
        yield row
    yield Row("geometric mean", "NumPy", geometric_mean(ratios), 10)
    most = max(memories, key=memories.__getitem__)
    detail = f"`{most}`; the median is {np.median([*memories.values()]):.2f}x"
    yield Row("the highest peak memory", "NumPy", memories[most], 1.01, at_most=True, detail=detail)
    yield from formula_rows()
