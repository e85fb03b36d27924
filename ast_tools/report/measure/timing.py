"""`Timer` times contenders fairly: in turns, on idle cores, with the same memory and values."""

from __future__ import annotations

import contextlib
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numba

from ast_tools.backend import origins
from ast_tools.report.measure import noise
from ast_tools.report.views.copies import Copies

SECONDS_EACH = 0.25  # the time for one contender, unless `_FEWEST_TURNS` take longer
_TURNS = 4  # A contender gets this many turns, or fewer if they use up its time.
_FEWEST_TURNS = 3
_STEADY = 1.25  # A steady contender's median turn takes at most this many times its best.
_SAMPLE_SECONDS = 0.005  # Quicker calls are timed in batches.
_QUIET_SECONDS = 2.0  # A shorter run shows no progress bar.


@dataclass
class Runner:
    """One contender, and the times that it has taken so far."""

    function: Callable[..., Any]
    threads: int
    turns: list[list[float]] = field(default_factory=list)  # each turn's samples, in seconds a call
    calls: int = 1  # the number of calls in one sample
    spent: float = 0.0

    @property
    def samples(self) -> list[float]:
        return [sample for turn in self.turns for sample in turn]

    @property
    def is_steady(self) -> bool:
        medians = [*map(statistics.median, self.turns)]
        return statistics.median_high(medians) <= _STEADY * min(medians)

    def progress(self, seconds: float) -> float:
        count = len(self.turns)
        return min(count / _FEWEST_TURNS, max(count / _TURNS, self.spent / seconds), 1)


class Timer:
    """Times all contenders on one set of arguments, which it restores before each call."""

    def __init__(self, copies: Copies, changed: set[int]) -> None:
        self.copies, self.changed = copies, [copies.blocks[at] for at in changed]

    def time_all(self, runners: Mapping[str, Runner], seconds: float | None = None) -> str:
        """Time each runner for about `seconds`. Return a warning if the times are noisy."""
        threads, seconds = numba.get_num_threads(), seconds or SECONDS_EACH
        monitor, every = noise.Monitor(), runners.values()
        try:
            with progress_bar("timing") as show:
                while waiting := [runner for runner in every if runner.progress(seconds) < 1]:
                    for runner in waiting:
                        with monitor.turn():
                            self.take_turn(runner, seconds / _TURNS)
                        show(sum(each.progress(seconds) for each in every) / len(every))
        finally:
            numba.set_num_threads(threads)
        return describe_noise(monitor, runners)

    def take_turn(self, runner: Runner, seconds: float) -> None:
        numba.set_num_threads(runner.threads)
        stop, samples = time.perf_counter() + seconds, [self.take_sample(runner)]
        while time.perf_counter() < stop:
            samples.append(self.take_sample(runner))
        # Drop the first sample, which warmed up threads and caches, unless it filled the turn.
        runner.turns.append(samples[1:] or samples)

    def take_sample(self, runner: Runner) -> float:
        start, calls = time.perf_counter(), runner.calls
        if self.changed or self.copies.has_objects:
            seconds = sum(self.time_calls(runner.function, 1) for _ in range(calls))
        else:
            seconds = self.time_calls(runner.function, calls)
        elapsed = time.perf_counter() - start  # with the time to restore the arguments
        runner.spent += elapsed
        runner.calls = math.ceil(calls * _SAMPLE_SECONDS / max(elapsed, 1e-7))
        return seconds / calls

    def time_calls(self, function: Callable[..., Any], calls: int) -> float:
        for block in self.changed:
            block.restore()
        if self.copies.has_objects:
            self.copies.renew()
        args, kwargs, repeats = self.copies.args, self.copies.kwargs, range(calls)
        start = time.perf_counter()
        for _ in repeats:
            function(*args, **kwargs)
        return time.perf_counter() - start


def describe_noise(monitor: noise.Monitor, runners: Mapping[str, Runner]) -> str:
    """Return a warning if the runners' times are noisy, and else an empty string."""
    causes = monitor.causes()
    if unsteady := [name for name, runner in runners.items() if not runner.is_steady]:
        causes.append(f"the times of {', '.join(unsteady)} changed from turn to turn")
    return f"Too noisy to tell close times apart: {'; '.join(causes)}." if causes else ""


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that redraws a bar. It uses no thread, as one would disturb the timing."""
    from rich.console import Console
    from rich.progress import Progress

    console, start = Console(stderr=True), time.perf_counter()
    is_terminal = bool(sys.stderr) and sys.stderr.isatty()
    bar = Progress(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    task = bar.add_task(title, total=1)

    def show(done: float) -> None:
        if is_terminal and time.perf_counter() - start > _QUIET_SECONDS:
            bar.start()
            bar.update(task, completed=done, refresh=True)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


class TooSlow(BaseException):
    """Raised by `time_limit`. The interrupted code's `except Exception` must not catch it."""


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise `TooSlow` in the user's interpreted code, once it has run this long on this thread."""
    deadline = time.perf_counter() + seconds

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        if time.perf_counter() > deadline:
            raise TooSlow
        return on_line

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        module = frame.f_globals.get("__name__") or ""
        is_standard = module.partition(".")[0] in sys.stdlib_module_names
        return None if is_standard or origins.is_library(module) else on_line

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(previous)
