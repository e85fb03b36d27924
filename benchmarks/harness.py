"""Timing contenders fairly on a noisy machine."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from ast_tools.report.measure import timing
from ast_tools.report.views.copies import Copies

SECONDS_EACH = 0.75


@dataclass(frozen=True)
class Row:
    """One line of the table. `ratio` is speed over the peer's, or cost over it if `at_most`."""

    work: str
    peer: str
    ratio: float
    target: float | None = None
    at_most: bool = False
    detail: str = ""

    @property
    def is_met(self) -> bool:
        if self.target is None:
            return True
        return self.ratio <= self.target if self.at_most else self.ratio >= self.target


def race(*contenders: Callable[[], Any], seconds: float = SECONDS_EACH) -> list[float]:
    """Each contender's best seconds for a call. They take turns as they do in `compare`."""
    for run in contenders:
        run()  # It may have to compile.
    threads = numba.get_num_threads()
    runners = {f"side {n}": timing.Runner(run, threads) for n, run in enumerate(contenders, 1)}
    if warning := timing.Timer(Copies((), {}), set()).time_all(runners, seconds):
        print(f"(The next row) {warning}", file=sys.stderr)
    return [min(runner.samples) for runner in runners.values()]


def outcome(function: Callable[..., Any], arguments: Sequence[Any]) -> list[np.ndarray]:
    result = function(*arguments)
    results = result if isinstance(result, tuple) else () if result is None else (result,)
    return [np.asarray(value) for value in (*results, *arguments)]


def agree(got: Sequence[np.ndarray], want: Sequence[np.ndarray], exact: bool) -> bool:
    def same(mine: np.ndarray, theirs: np.ndarray) -> bool:
        if theirs.dtype.kind != "f":
            return np.array_equal(mine, theirs)
        if exact:
            return np.array_equal(mine, theirs, equal_nan=True)
        return np.allclose(mine, theirs, rtol=np.finfo(theirs.dtype).eps ** 0.5, equal_nan=True)

    return len(got) == len(want) and all(map(same, got, want))


def milliseconds(*seconds: float) -> str:
    return " against ".join(f"{value * 1e3:.3g} ms" for value in seconds)
