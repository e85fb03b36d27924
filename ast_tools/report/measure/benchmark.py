"""`compare` checks each contender's answer against plain `njit`, and then times them all.

If Numba cannot type the kernel's function, the reference is that function itself, run by NumPy.
"""

from __future__ import annotations

import inspect
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numba
import numpy as np

from ast_tools.compiler.ir import decisions
from ast_tools.errors import GuardWarning
from ast_tools.kernel import Kernel, as_kernel
from ast_tools.numba_api import internals
from ast_tools.report.measure import comparison, timing
from ast_tools.report.measure.comparison import INTERPRETER, NUMPY, REFERENCE, Comparison, Row
from ast_tools.report.measure.differences import Difference, find_differences
from ast_tools.report.views.copies import Copies
from ast_tools.runtime import threads
from ast_tools.runtime.native import pool

Function = Callable[..., Any]

INTERPRETER_SECONDS = 3.0  # the limit on one call in CPython, which tracing slows further
_INTERPRETER_FACTOR = 100  # CPython is usually at least this many times slower than `njit`.


def compare(
    kernel: Function | Sequence[Function] | Mapping[str, Function], /, *args: Any, **kwargs: Any
) -> Comparison:
    """Check a kernel's answer against plain `njit`, then time the two beside CPython.

    All that follows the kernel is its arguments. They are copied, with their strides and overlaps,
    and are left unchanged. For further contenders, give a list or a dict of names that starts with
    the kernel: `compare({"tiled": kernel, "numpy": np.dot}, x, y)`.
    """
    if internals.is_jit_disabled():
        raise RuntimeError("compare times compiled code: unset NUMBA_DISABLE_JIT")
    (name, first), *others = _name_contenders(kernel).items()
    main = as_kernel(first)
    pool.start()
    trial = _Trial(main, args, kwargs)
    rows = [trial.check(name, main), *(trial.try_check(*other) for other in others)]
    rows.insert(0, trial.reference)
    if trial.reference.name == REFERENCE:
        rows.insert(0, trial.check_interpreter())

    width = numba.get_num_threads()
    runners = {name: timing.Runner(function, width) for name, function in trial.to_time.items()}
    counts = [2**n for n in range((width - 1).bit_length())] if trial.uses_pool() else []
    fewer = {count: timing.Runner(main, count) for count in counts}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        timer = timing.Timer(Copies(args, kwargs), trial.changed)
        narrow = {f"{name} on {comparison.format_threads(n)}": r for n, r in fewer.items()}
        warning = timer.time_all({**runners, **narrow})

    base = float(np.median(runners[trial.reference.name].samples))
    rows = [_add_time(r, runners[r.name], base) if r.name in runners else r for r in rows]
    scaled = {**fewer, width: runners[name]} if fewer else {}
    scaling = {count: float(np.median(runner.samples)) for count, runner in scaled.items()}
    notes = (*trial.notes, warning) if warning else tuple(trial.notes)
    return Comparison(name, tuple(rows), width, scaling, notes, noisy=bool(warning))


def _name_contenders(given: Any) -> dict[str, Function]:
    if isinstance(given, Mapping):
        if reserved := {REFERENCE, INTERPRETER} & set(given):
            raise ValueError(f"compare has its own contender called {min(reserved)!r}")
        named = {str(name): function for name, function in given.items()}
    else:
        named = {}
        for function in given if isinstance(given, list | tuple) else [given]:
            stem = name = getattr(function, "__name__", type(function).__name__)
            number = 1
            while name in (*named, REFERENCE, INTERPRETER):
                number += 1
                name = f"{stem} #{number}"
            named[name] = function
    if not named:
        raise ValueError("compare needs a kernel")
    for function in named.values():
        if not callable(function):
            kind = type(function).__name__
            raise TypeError(f"compare takes the kernel and then its arguments, not {kind} first")
    return named


def _add_time(row: Row, runner: timing.Runner, base: float) -> Row:
    low, median, high = map(float, np.percentile(runner.samples, [25, 50, 75]))
    return replace(row, seconds=median, spread=(high - low) / 2 / median, speedup=base / median)


@dataclass(frozen=True)
class _Outcome:
    result: Any
    arguments: dict[str, Any]  # as the call left them
    seconds: float


class _Trial:
    """Calls each contender on its own copies of the arguments, and checks its answer."""

    def __init__(self, kernel: Kernel[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]):
        self.kernel, self.args, self.kwargs = kernel, args, kwargs
        self.changed: set[int] = set()  # the blocks of memory that any contender writes
        self.notes: list[str] = []
        self.signature = inspect.signature(kernel.py_func, follow_wrapped=False)
        try:
            self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(
                f"compare passes all that follows the kernel to `{kernel.py_func.__name__}`: "
                f"{error}. Further contenders go in a list, as in compare([kernel, other], x, y)"
            ) from None
        self.rewritten = kernel._specialise(args, kwargs).rewritten  # This may raise a refusal.
        if self.refers_to(threads.run_must, threads.fork_must):
            self.notes.append('Under run="must", njit and CPython keep the threads too.')
        is_numpy = decisions.select(self.rewritten.decisions, decisions.FollowsNumpy)
        name, reference = (NUMPY, kernel.py_func) if is_numpy else (REFERENCE, kernel._reference())
        self.to_time: dict[str, Function] = {name: reference}
        self.want = self.run(reference)
        again = self.run(reference)
        self.seconds = again.seconds
        self.is_repeatable = not self.find_differences(again, typed=True)
        if not self.is_repeatable:
            self.notes.append(
                "The untransformed function gives another answer on each call, so none is checked."
            )
        seconds, cached = kernel._native_reference.compile_time(args, kwargs)
        self.reference = Row(name, "reference", compile_seconds=seconds, cached=cached)

    def run(self, function: Function) -> _Outcome:
        copies = Copies(self.args, self.kwargs)
        with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
            warnings.simplefilter("always", GuardWarning)
            start = time.perf_counter()
            result = function(*copies.args, **copies.kwargs)
            seconds = time.perf_counter() - start
        guards = (str(w.message) for w in caught if issubclass(w.category, GuardWarning))
        self.notes += [text for text in dict.fromkeys(guards) if text not in self.notes]
        self.changed |= copies.changed()
        arguments = self.signature.bind(*copies.args, **copies.kwargs).arguments
        return _Outcome(result, dict(arguments), seconds)

    def find_differences(self, got: _Outcome, typed: bool) -> list[Difference]:
        pairs = [(name, value, self.want.arguments[name]) for name, value in got.arguments.items()]
        if typed or self.want.result is not None:  # NumPy's `out=` returns it; a kernel, None.
            pairs.insert(0, ("result", got.result, self.want.result))
        return [d for name, a, b in pairs for d in find_differences(a, b, name, typed)]

    def classify(self, name: str, function: Function, got: _Outcome) -> Row:
        """Classify an answer. A rewrite that cannot regroup must be exact. Others must be close."""
        self.to_time[name] = function  # Any contender that gave an answer gets timed.
        if not self.is_repeatable:
            return Row(name, "unchecked")
        is_rewrite = isinstance(function, Kernel) and function.py_func is self.kernel.py_func
        found = self.find_differences(got, typed=is_rewrite)
        if not found:
            return Row(name, "identical")
        if far := [difference for difference in found if difference.error is None]:
            return Row(name, "different", far[0].text)
        error, peer = max(d.error or 0 for d in found), self.reference.name
        detail = f"floats are within {error:.1e} of {peer}'s, relatively"
        if peer == NUMPY:
            return Row(name, "close", detail)
        if not (isinstance(function, Kernel) and is_rewrite) or function._dispatcher.is_interpreted:
            return Row(name, "close", detail)
        if self.may_regroup(function):
            return Row(name, "regrouped", detail)
        return Row(name, "different", found[0].text)

    def may_regroup(self, kernel: Kernel[..., Any]) -> bool:
        chosen = kernel._specialise(self.args, self.kwargs)
        fastmath = chosen.options.fastmath or self.kernel._settings.fastmath
        return bool(fastmath or decisions.select(chosen.rewritten.decisions, decisions.Regrouped))

    def check(self, name: str, function: Function) -> Row:
        compiled = len(getattr(function, "signatures", ()))
        got = self.run(function)
        row = self.classify(name, function, got)
        if isinstance(function, Kernel):
            seconds, cached = function._dispatcher.compile_time(self.args, self.kwargs)
            if seconds is not None:  # Our `njit` records no time, so it is measured below.
                return replace(row, compile_seconds=seconds, cached=cached)
        if len(getattr(function, "signatures", ())) > compiled:
            seconds = got.seconds - self.run(function).seconds
            return replace(row, compile_seconds=max(seconds, 0.0))
        return row

    def try_check(self, name: str, function: Function) -> Row:
        try:
            return self.check(name, function)
        except Exception as error:
            self.to_time.pop(name, None)
            return Row(name, "different", _format_error(error))

    def check_interpreter(self) -> Row:
        slow = Row(INTERPRETER, "skipped", "one call would take too long")
        if self.seconds * _INTERPRETER_FACTOR > INTERPRETER_SECONDS:
            return slow
        function = self.kernel._python_reference.for_call(self.args, self.kwargs).function

        def with_time_limit(*args: Any, **kwargs: Any) -> Any:
            with timing.time_limit(INTERPRETER_SECONDS):
                return function(*args, **kwargs)

        try:
            return self.classify(INTERPRETER, function, self.run(with_time_limit))
        except timing.TooSlow:
            return slow
        except Exception as error:
            return Row(INTERPRETER, "skipped", _format_error(error))

    def uses_pool(self) -> bool:
        kernels = (isinstance(value, Kernel) for value in self.rewritten.bindings.values())
        return any(kernels) or self.refers_to(threads.run_may, threads.fork_may)

    def refers_to(self, *functions: Function) -> bool:
        values = self.rewritten.bindings.values()
        return any(value is function for value in values for function in functions)


def _format_error(error: Exception) -> str:
    first = str(error).strip().partition("\n")[0]
    return f"raised {type(error).__name__}" + (f": {first}" if first else "")
