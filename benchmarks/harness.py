"""Timing contenders fairly on a noisy machine."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# Long enough for the idle threads of the last contender's pool to stop spinning.
TURN_SECONDS = 0.25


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


def race(*contenders: Callable[[], Any], seconds: float = 1.5, rounds: int = 3) -> list[float]:
    """Each contender's best seconds for a call. They take turns, after one call to warm up."""
    batches = [max(1, int(0.005 / _timed(run, 1, warm=True))) for run in contenders]
    best, stop, done = [float("inf")] * len(contenders), time.perf_counter() + seconds, 0
    while done < rounds or time.perf_counter() < stop:
        for at, run in enumerate(contenders):
            turn_ends = time.perf_counter() + TURN_SECONDS
            while time.perf_counter() < turn_ends:
                best[at] = min(best[at], _timed(run, batches[at]))
        done += 1
    return best


def _timed(run: Callable[[], Any], calls: int, warm: bool = False) -> float:
    if warm:
        run()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - start) / calls


def outcome(function: Callable[..., Any], arguments: Sequence[Any]) -> list[np.ndarray]:
    result = function(*arguments)
    results = result if isinstance(result, tuple) else () if result is None else (result,)
    return [np.asarray(value) for value in (*results, *arguments)]


def agree(got: Sequence[np.ndarray], want: Sequence[np.ndarray], exact: bool) -> bool:
    def same(mine: np.ndarray, theirs: np.ndarray) -> bool:
        if exact or theirs.dtype.kind != "f":
            return np.array_equal(mine, theirs)
        return np.allclose(mine, theirs, rtol=np.finfo(theirs.dtype).eps ** 0.5)

    return len(got) == len(want) and all(map(same, got, want))


def milliseconds(*seconds: float) -> str:
    return " against ".join(f"{value * 1e3:.3g} ms" for value in seconds)
