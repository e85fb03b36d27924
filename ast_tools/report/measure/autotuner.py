"""`tune` is an autotuner: it times schedules on the user's arguments, and keeps the fastest."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import inspect
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from typing import Any, ParamSpec, TypeVar

import numba
import numpy as np

from ast_tools.backend import cache, fingerprint
from ast_tools.compiler import pipeline
from ast_tools.compiler.schedule.alternatives import Alternatives, Schedule, Steps
from ast_tools.compiler.schedule.optimize import Optimize
from ast_tools.errors import TransformError
from ast_tools.kernel import Kernel, as_kernel
from ast_tools.numba_api import internals
from ast_tools.report.measure import noise, timing
from ast_tools.report.measure.comparison import format_ratio
from ast_tools.report.measure.differences import find_differences
from ast_tools.report.views import loops
from ast_tools.report.views.copies import Args, Copies, Kwargs
from ast_tools.runtime.native import pool
from ast_tools.steps import Request

P = ParamSpec("P")
R = TypeVar("R")

_GAIN = 1.03  # A smaller speed-up over the best so far is only noise.
_HOPELESS = 3.0  # A candidate that is this much slower is not timed again.
_SECONDS_EACH = 0.12


def tune(
    function: Callable[P, R], /, *args: Any, seconds: float = 30, **kwargs: Any
) -> Kernel[P, R]:
    """Time schedules on copies of these arguments, and return the fastest as a kernel.

    Its results equal `optimize`'s bit for bit, and its decorators are printed for you to paste. No
    candidate starts unless it should end within `seconds`. The choice is cached for these shapes.
    """
    if isinstance(seconds, bool) or not isinstance(seconds, Real):
        raise TypeError(f"seconds must be a number, not {seconds!r}")
    if not 0 < seconds < math.inf:
        raise ValueError(f"seconds must be positive and finite, not {seconds!r}")
    if internals.is_jit_disabled():
        raise RuntimeError("tune times compiled code: unset NUMBA_DISABLE_JIT")
    tuner = _Tuner(as_kernel(function), args, kwargs, time.perf_counter() + seconds)
    name = tuner.cache_key()
    kernel, how = tuner.load(name), "as tuned before"
    if kernel is None:
        kernel, how = tuner.search()
        if name and not tuner.warning:
            chosen = [(step.kind, step.fields) for step in kernel._steps[len(tuner.base._steps) :]]
            with contextlib.suppress(OSError):
                title = f"{kernel.py_func.__code__.co_filename}\t{kernel.__qualname__}, as tuned"
                cache.write(name, repr(chosen).encode(), title=title)
    decorators = [f"@{step}" for step in pipeline.format_steps(kernel._steps)[::-1]] or ["@jit"]
    notes = [f"# {tuner.warning} The choice is not cached."] if tuner.warning else []
    print(f"# {kernel.__name__}: {how}", *notes, *decorators, sep="\n")
    return kernel


class _Tuner:
    def __init__(self, given: Kernel[..., Any], args: Args, kwargs: Kwargs, end: float) -> None:
        self.args, self.kwargs, self.end = args, kwargs, end
        try:
            inspect.signature(given.py_func, follow_wrapped=False).bind(*args, **kwargs)
        except TypeError as error:
            message = f"tune passes all that follows the function to `{given.__name__}`: {error}"
            raise TypeError(message) from None
        self.base = given._without_optimize()
        (request,) = given._steps[len(self.base._steps) :] or [Request("Optimize", (False, True))]
        self.optimize, self.default = Optimize(*request.fields), self.make_kernel([request])
        self.copies = Copies(args, kwargs)
        self.changed: set[int] = set()
        self.longest = 0.0  # the most seconds that a candidate has taken, with its compilation
        self.tried: set[Schedule] = set()
        self.warning = ""  # why the last comparison could not be trusted, if it could not

    def make_kernel(self, requests: Sequence[Request]) -> Kernel[..., Any]:
        return Kernel(self.base.py_func, (*self.base._steps, *requests), self.base._settings)

    def cache_key(self) -> str | None:
        values = (*self.args, *(self.kwargs[name] for name in sorted(self.kwargs)))
        shapes = [v if type(v) is int else getattr(v, "shape", None) for v in values]
        if not cache.is_enabled():
            return None
        with contextlib.suppress(fingerprint.Unstable):
            state = f"tuned {fingerprint.fingerprint(self.default)} {shapes} {self.threads()}"
            arguments = self.base._dispatcher.types_of(self.args, self.kwargs)
            return fingerprint.cache_key(state, arguments)
        return None

    def threads(self) -> int:
        pool.start()
        return numba.get_num_threads()

    def load(self, name: str | None) -> Kernel[..., Any] | None:
        data = cache.read(name) if name else None
        with contextlib.suppress(TransformError, SyntaxError, ValueError, TypeError, KeyError):
            steps = ast.literal_eval((data or b"").decode())
            kernel = self.make_kernel([Request(*step) for step in steps])
            kernel._specialise(self.args, self.kwargs)
            return kernel
        return None

    def search(self) -> tuple[Kernel[..., Any], str]:
        start = time.perf_counter()
        self.want = self.run(self.default)  # An exception here goes to the caller.
        self.longest = time.perf_counter() - start
        if any(find_differences(self.run(self.default), self.want, "", typed=True)):
            return self.default, "its answer changes from call to call, so nothing was timed"
        plain = self.base._specialise(self.args, self.kwargs)
        function = plain.build_ir()
        every = loops.loops_of(function, loops.bind_copies(plain, self.args, self.kwargs))
        lengths = tuple((loop.name, loop.trips) for loop in every if loop.trips)
        options = Alternatives(function, self.optimize, lengths)
        self.best, self.schedule = self.default, (first := options.first)
        self.tried.add(self.schedule)
        with timing.progress_bar("tuning") as self.show, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.start = start
            if first[0] and options.is_all_exact and self.has_time():
                unfused = Alternatives(function, self.optimize, lengths, fuses=False)
                if unfused.is_all_exact and self.try_schedule(unfused.first):
                    options = unfused
            self.try_changes(options.ranked())
            while self.try_changes(options.nearby(self.schedule), until_better=True):
                pass
            gain = 1.0 if self.best is self.default else self.gain(self.best, self.default)
        if gain < _GAIN:
            kernel = self.make_kernel(_to_requests(first))
            return kernel, f"none of {len(self.tried)} schedules beat that of optimize"
        return self.best, f"{format_ratio(gain)} optimize, of {len(self.tried)} schedules"

    def has_time(self) -> bool:
        return time.perf_counter() + self.longest < self.end

    def try_changes(self, changes: Iterator[tuple[int, Steps]], until_better: bool = False) -> bool:
        """Try changes to the best schedule. With `until_better`, return True at the first gain."""
        while self.has_time():
            nest, steps = next(changes, (None, ()))
            if nest is None:
                break
            schedule = (*self.schedule[:nest], steps, *self.schedule[nest + 1 :])
            if schedule not in self.tried and self.try_schedule(schedule) and until_better:
                return True
        return False

    def try_schedule(self, schedule: Schedule) -> bool:
        """Time a schedule, and keep it if it is the best so far."""
        start = time.perf_counter()
        self.show((start - self.start) / (self.end - self.start))
        self.tried.add(schedule)
        kernel = self.make_kernel(_to_requests(schedule))
        is_better = self.agrees(kernel) and self.gain(kernel, self.best) > _GAIN
        self.longest = max(self.longest, time.perf_counter() - start)
        if is_better:
            self.best, self.schedule = kernel, schedule
        return is_better

    def run(self, kernel: Kernel[..., Any]) -> tuple[Any, ...]:
        copies = Copies(self.args, self.kwargs)
        with np.errstate(all="ignore"):
            result = kernel(*copies.args, **copies.kwargs)
        self.changed |= copies.changed()
        return result, copies.args, copies.kwargs

    def agrees(self, kernel: Kernel[..., Any]) -> bool:
        try:
            return not any(find_differences(self.run(kernel), self.want, "", typed=True))
        except TransformError:
            return False

    def gain(self, kernel: Kernel[..., Any], rival: Kernel[..., Any]) -> float:
        """Return how many times faster `kernel` is than `rival`, timing the two in turns."""
        timer, monitor = timing.Timer(self.copies, self.changed), noise.Monitor()
        ours, theirs = (timing.Runner(each, self.threads()) for each in (kernel, rival))
        for _ in range(3):
            for runner in (ours, theirs):
                with monitor.turn():
                    timer.take_turn(runner, _SECONDS_EACH / 3)
            if min(ours.samples) > _HOPELESS * min(theirs.samples):
                return min(theirs.samples) / min(ours.samples)
        self.warning = timing.describe_noise(monitor, {"a schedule": ours, "its rival": theirs})
        return min(theirs.samples) / min(ours.samples)


def _to_requests(schedule: Schedule) -> list[Request]:
    steps: list[Any] = [step for nest in schedule for step in nest]
    return [
        Request(type(step).__name__, tuple(getattr(step, f.name) for f in fields if f.compare))
        for step, fields in zip(steps, map(dataclasses.fields, steps), strict=True)
    ]
