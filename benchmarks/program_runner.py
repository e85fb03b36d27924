"""Running one of `benchmarks/programs` in a new process, and comparing its answers."""

from __future__ import annotations

import copy
import importlib
import multiprocessing
import os
import sys
import time
import traceback
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

PROGRAMS = sorted(Path(__file__).parent.glob("programs/[!_]*.py"))


def with_our_import(path: Path) -> str:
    text = path.read_text("utf-8")
    assert "from numba import njit" in text, f"{path} does not import `njit` from Numba"
    return text.replace("from numba import njit", "from ast_tools import njit")


class Process:
    """A new process that has imported a program and run it once. Its cache is beside the program.

    `first_call` is the seconds that the import and that run took together.
    """

    def __init__(self, path: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(path, theirs), daemon=True)
        self._process.start()
        theirs.close()
        try:
            reply = self._pipe.recv()
        except EOFError:
            self._process.join()
            reply = f"Its process died with status {self._process.exitcode}."
        if isinstance(reply, str):
            raise RuntimeError(f"The program failed. {reply}")
        self.answer, self.first_call = reply

    def seconds(self) -> float:
        """The best of three more runs."""
        time.sleep(0.15)  # The other side's threads may still be spinning.
        self._pipe.send(True)
        return self._pipe.recv()

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.is_alive():
            self._pipe.send(False)
        self._process.join()


def _serve(path: Path, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    os.environ["AST_TOOLS_CACHE_DIR"] = str(path.parent / "cache")
    sys.path.insert(0, str(path.parent))

    def timed_run() -> tuple[Any, float]:
        given, start = copy.deepcopy(arguments), time.perf_counter()
        return program.run(*given), time.perf_counter() - start

    try:
        start = time.perf_counter()
        program = importlib.import_module(path.stem)
        imported = time.perf_counter() - start
        arguments = program.make(np.random.default_rng(0))
        answer, seconds = timed_run()
    except Exception:
        pipe.send(traceback.format_exc())
        return
    pipe.send((answer, imported + seconds))
    while pipe.recv():
        pipe.send(min(timed_run()[1] for _ in range(3)))


def agree(got: Any, want: Any) -> bool:
    """Floats may be regrouped, and under `fastmath` a few integers may round the other way."""
    if isinstance(want, tuple | list):
        return len(got) == len(want) and all(map(agree, got, want))
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape or got.dtype != want.dtype:
        return False
    if want.dtype.kind not in "fc":
        return bool(np.mean(got != want) < 1e-3)
    tolerance = 1e-6 if np.finfo(want.dtype).bits > 32 else 1e-3
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
