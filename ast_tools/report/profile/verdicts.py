"""`judge` runs a kernel and its baseline on copies of a sample, and compares answers and times."""

from __future__ import annotations

import ast
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numba

from ast_tools.backend.reachability import walk
from ast_tools.compiler.frontend.source.capture import capture
from ast_tools.errors import TransformError
from ast_tools.kernel import Kernel
from ast_tools.numba_api import effects
from ast_tools.numba_api.internals import CPUDispatcher
from ast_tools.report.measure import timing
from ast_tools.report.measure.differences import Difference, find_differences
from ast_tools.report.profile.baseline import Baselines, Unchecked
from ast_tools.report.profile.tallies import Sample
from ast_tools.report.profile.ufuncs import WatchedUfunc
from ast_tools.report.views.behaviour import function_of
from ast_tools.report.views.copies import Copies
from ast_tools.runtime.sync import Barrier, Signal

_SECONDS_EACH = 0.15
_LONG_CALL = 1.0  # A longer call is timed only while its answer is checked.


@dataclass(frozen=True)
class Verdict:
    answer: Literal["identical", "close", "different", "unchecked"]
    detail: str = ""  # how the answers differ, or why they were not compared
    speedup: float | None = None
    noisy: bool = False


class _Call:
    """One call on fresh copies of the sample's arguments. Its code must be compiled already."""

    def __init__(self, function: Callable[..., Any], sample: Sample) -> None:
        self.copies, start = Copies(sample.args, sample.kwargs), time.perf_counter()
        self.result = function(*self.copies.args, **self.copies.kwargs)
        self.seconds = time.perf_counter() - start

    def differences(self, want: _Call, names: list[str], typed: bool) -> list[Difference]:
        pairs = [("the result", self.result, want.result)]
        labels = [
            *names,
            *(f"argument {at + 1}" for at in range(len(names), len(want.copies.args))),
        ]
        pairs += zip(labels, self.copies.args, want.copies.args, strict=False)
        pairs += [(name, x, want.copies.kwargs[name]) for name, x in self.copies.kwargs.items()]
        return [found for name, a, b in pairs for found in find_differences(a, b, name, typed)]


def judge(sample: Sample, baselines: Baselines) -> Verdict:
    try:
        return _compare(sample, baselines)
    except Unchecked as reason:
        return Verdict("unchecked", str(reason))
    except Exception as error:  # The program is over, and the other kernels are still of interest.
        first = str(error).strip().partition("\n")[0]
        return Verdict("unchecked", f"comparing it raised {type(error).__name__}: {first}")


def _compare(sample: Sample, baselines: Baselines) -> Verdict:
    kernel, code = sample.kernel, sample.kernel.py_func.__code__
    ours, theirs = _prepare(sample, baselines)
    got, want = _Call(ours, sample), _Call(theirs, sample)
    got.result = baselines.convert(got.result)  # It may hold a kernel.
    names, typed = list(code.co_varnames[: code.co_argcount]), theirs is not kernel.py_func
    if found := got.differences(want, names, typed):
        again = _Call(theirs, sample).differences(want, names, typed)
        if any(difference.error is None for difference in again):
            raise Unchecked(f"Numba's own answer changes from call to call: {again[0].text}")
    changed, is_long = got.copies.changed() | want.copies.changed(), sample.seconds > _LONG_CALL
    del got
    if is_long:
        speedup, noisy = want.seconds / sample.seconds, False
    else:
        del want
        runners = {
            name: timing.Runner(function, numba.get_num_threads())
            for name, function in (("ours", ours), ("Numba", theirs))
        }
        timer = timing.Timer(Copies(sample.args, sample.kwargs), changed)
        noisy = bool(timer.time_all(runners, _SECONDS_EACH))
        speedup = min(runners["Numba"].samples) / min(runners["ours"].samples)
    if not found:
        return Verdict("identical", "", speedup, noisy)
    if far := [difference for difference in found if difference.error is None]:
        return Verdict("different", far[0].text, speedup, noisy)
    error = max(difference.error or 0 for difference in found)
    return Verdict("close", f"floats are within {error:.1e} of Numba's, relatively", speedup, noisy)


def _prepare(sample: Sample, baselines: Baselines) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return the kernel and its baseline, once the latter's code has shown no side effect."""
    kernel, values = sample.kernel, (*sample.args, *sample.kwargs.values())
    scope = {
        kernel.py_func.__name__: kernel,
        **{f"argument {at + 1}": x for at, x in enumerate(values)},
    }
    for path, value in walk(scope, (), function_of):
        if effects.is_foreign(value):
            name = path.rpartition(".")[2]
            raise Unchecked(f"it calls foreign code, which may have side effects: {name}")
        if sample.is_shared and _may_wait(value):
            raise Unchecked("it may wait for another thread or process to change its arguments")
    if isinstance(kernel, WatchedUfunc):
        function = baselines.copy_function(kernel.core)
        probe = CPUDispatcher(function, {}, kernel.core.targetoptions)
        _require_no_effect(probe, kernel.core.signatures)
        return kernel.ufunc, kernel.original(function)
    plain = baselines.convert(kernel)
    args = baselines.convert(tuple(sample.args))
    kwargs = {name: baselines.convert(value) for name, value in sample.kwargs.items()}
    if plain is kernel.py_func:
        _require_no_effect(kernel, [kernel.types_of(sample.args, sample.kwargs)])
        return kernel, plain
    _require_no_effect(plain, [kernel.types_of(args, kwargs)])
    if not any(map(_holds_kernel, values)):
        return kernel, plain

    return _passing(kernel, sample.args, sample.kwargs), _passing(plain, args, kwargs)


def _passing(function: Callable[..., Any], args: Any, kwargs: Any) -> Callable[..., Any]:
    """Return the function, made to take these arguments in place of those that hold a kernel."""
    fixed = {at: x for at, x in (*enumerate(args), *kwargs.items()) if _holds_kernel(x)}

    def call(*given: Any, **named: Any) -> Any:
        positional = [fixed.get(at, value) for at, value in enumerate(given)]
        return function(*positional, **{name: fixed.get(name, named[name]) for name in named})

    return call


def _holds_kernel(value: object) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(map(_holds_kernel, value))
    return isinstance(value, CPUDispatcher | Kernel)


def _may_wait(value: object) -> bool:
    """Return whether this is a signal, or a function that has a `while` loop."""
    if (function := function_of(value)) is None:
        return isinstance(value, Signal | Barrier)
    try:
        return any(isinstance(node, ast.While) for node in ast.walk(capture(function).tree()))
    except TransformError:  # Its source is lost.
        return True


def _require_no_effect(dispatcher: Any, signatures: list[Any]) -> None:
    for arguments in signatures:
        if arguments not in dispatcher.overloads:
            dispatcher.compile(arguments)
        if effect := effects.find_effect(dispatcher.overloads[arguments]):
            raise Unchecked(effect)
