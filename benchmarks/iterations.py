"""Single kernels of `programs` whose iterations are vectorized whole, through each interface."""

from __future__ import annotations

import importlib
import runpy
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np

from ast_tools import optimize, tile_map, vectorize
from benchmarks.harness import Row, milliseconds, race
from benchmarks.program_runner import agree, with_our_import

PEER = "`parallel=True`"
Case = tuple[str, str, str, float, Callable[..., tuple[Any, ...]]]
# The program, its kernel, the loop for lanes, a speed that was reached by hand, and the kernel's
# arguments in terms of the program's.
CASES: tuple[Case, ...] = (
    ("ode", "lorenz_ensemble", "m", 50, lambda y0, params, *_: (y0, params, 0.005, 500)),
    ("ode", "pendulum_ensemble", "m", 10, lambda y0, params, q0, drive: (q0, drive, 10.0, 1e-6)),
    ("raytrace", "render", "x", 6, lambda *arguments: arguments),
    ("backtest", "rolling_z", "a", 7, lambda price, _: (price, 60)),
    ("lbm", "stream", "x", 3.3, lambda f, *_: (f, np.empty_like(f))),
    ("image", "blur", "x", 12, lambda image, taps: (image[:720, :1280, 0].copy(), taps)),
)


def rows() -> Iterator[Row]:
    for program, name, loop, by_hand, select in CASES:
        module = importlib.import_module(f"benchmarks.programs.{program}")
        theirs, arguments = getattr(module, name), select(*module.make(np.random.default_rng(0)))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"{program}.py")
            path.write_text(with_our_import(Path(module.__file__)), "utf-8")
            fastmath = theirs.targetoptions.get("fastmath", False)
            serial = numba.njit(fastmath=fastmath, error_model="numpy")  # as in a `prange`
            forms = {
                "`njit`": runpy.run_path(str(path))[name],
                "`optimize`": optimize(serial(theirs.py_func)),
                "`vectorize`": tile_map(vectorize(loop, 16)(serial(theirs.py_func))),
            }
            want = _outcome(theirs, arguments)
            assert all(agree(_outcome(form, arguments), want) for form in forms.values()), name
        *times, peer = race(*(partial(form, *arguments) for form in (*forms.values(), theirs)))
        for how, ours in zip(forms, times, strict=True):
            target = round(by_hand * 2 / 3, 1) if how == "`njit`" else None
            work = f"{program}: `{name}` under {how}"
            yield Row(work, PEER, peer / ours, target, detail=milliseconds(ours, peer))


def _outcome(kernel: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Return the kernel's result or, if it has none, what it leaves in a cleared last argument."""
    if (result := kernel(*arguments)) is not None:
        return result
    kernel(*arguments[:-1], out := np.zeros_like(arguments[-1]))
    return out
