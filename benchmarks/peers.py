"""Racing a kernel against its peers, each on arguments of its own, once their answers agree."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.harness import agree, outcome, race

Function = Callable[..., Any]
Maker = Callable[[], tuple[Any, ...]]


def timed(
    plain: Function, make: Maker, kernel: Function, *peers: Function, exact: bool = True
) -> list[float]:
    """Seconds for the kernel and then each peer. Only the kernel must match `plain` exactly."""
    want = outcome(plain, make())
    for contender in (kernel, *peers):
        if not agree(outcome(contender, make()), want, exact and contender is kernel):
            raise AssertionError(f"a form of {plain.__name__} gives another answer: {contender}")
    arguments = make()  # shared, since where an array lies in memory changes its speed
    return race(*(partial(contender, *arguments) for contender in (kernel, *peers)))


def compile_seconds(function: Function, make: Maker) -> float:
    """How much longer the first call takes than the second."""
    times = []
    for arguments in (make(), make()):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return times[0] - times[1]
