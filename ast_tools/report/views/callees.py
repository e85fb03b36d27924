"""`find_callees` follows a kernel's calls to the other kernels that it reaches."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from ast_tools.backend.dispatch import Dispatcher
from ast_tools.backend.freezing import is_inlined_by_numba
from ast_tools.backend.provenance import dispatcher_of
from ast_tools.numba_api.internals import CPUDispatcher
from ast_tools.report.views.behaviour import Behaviour, bind, function_of, lines_of, measure_work
from ast_tools.report.views.shapes import is_known
from ast_tools.report.views.walkthrough import Call, Context

MAX_CALLEES = 40


@dataclass(frozen=True)
class Callee:
    function: FunctionType
    caller: Behaviour  # the nearest function above it that has code of its own
    line: int  # of the call in the first kernel that leads to it
    times: float  # about how often one call of that kernel calls it
    behaviour: Behaviour | None  # None if it has no rewrite of its own here
    remark: str = ""  # what becomes of it then


def find_callees(root: Behaviour) -> list[Callee]:
    """Return each kernel once, for its most frequent call, with callers before their callees."""
    found: dict[FunctionType, Callee] = {}
    # Each call has its line in the nearest caller that has code of its own, and in the root.
    pending = [
        (root, x, x.context.line, x.context.line, 1.0) for x in _by_frequency(root.work.calls)
    ]
    seen = {root.function}
    for caller, call, near, line, repeats in pending:
        function = function_of(call.callee)
        if function is None or function in seen or len(found) >= MAX_CALLEES:
            continue
        seen.add(function)
        times, (own, remark) = repeats * call.context.times, _resolve(caller, call, near)
        if isinstance(dispatcher_of(call.callee), CPUDispatcher):
            found[function] = Callee(function, caller, line, times, own, remark)
        work = (
            own.work
            if own
            else measure_work(function, bind(function, call.args, call.keywords), [])
        )
        for inner in _by_frequency(work.calls):
            pending.append((own or caller, inner, inner.context.line if own else near, line, times))
    return list(found.values())


def _by_frequency(calls: list[Call]) -> list[Call]:
    return sorted(calls, key=lambda call: -call.context.times)


def _resolve(caller: Behaviour, call: Call, line: int) -> tuple[Behaviour | None, str]:
    dispatcher, name = dispatcher_of(call.callee), caller.function.__name__
    # The rewritten module's own calls have the values that were given, where `call` has guesses.
    real = [x for x in caller.walk.calls if x.callee is call.callee]
    is_reached = caller.code is not None and any(caller.visits(lines_of(caller.statement_at(line))))
    if is_inlined_by_numba(dispatcher) or is_reached and not real:
        return None, f"inlined into `{name}`"
    if not isinstance(dispatcher, Dispatcher):
        return None, "Numba compiles it, since it has Numba's own decorator"
    if not dispatcher.overloads:
        return None, f"compiled with `{name}`, for the types that it is given there"
    actual = max(real, key=lambda x: x.context.times, default=Call(call.callee, (), {}, Context()))
    at = actual.context.line or line
    is_nested = caller.is_nested or caller.has_threads(range(at, at + 1))
    chosen = dispatcher.specialise(next(_signatures(dispatcher, actual)))
    variables = bind(chosen.captured.function, actual.args, actual.keywords) if real else {}
    return Behaviour(chosen, variables, is_nested), ""


def _signatures(dispatcher: Any, call: Call) -> Iterator[Any]:
    if is_known((*call.args, *call.keywords.values())):
        with suppress(TypeError, ValueError):
            if (exact := dispatcher.types_of(call.args, call.keywords)) in dispatcher.overloads:
                yield exact
    yield from reversed(dispatcher.overloads)
