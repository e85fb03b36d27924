"""`find_suggestions` finds, for each slow nest, the small change that would help it most.

It makes each change that might apply, has the compiler plan the function again, and follows the new
module for the same arguments. A change is suggested only if the nest then gets threads or vectors.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ast_tools.backend.specialisation import Specialisation
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.ir.decisions import Parallelized, Regrouped, Vectorized, select
from ast_tools.errors import Declined, TransformError
from ast_tools.host.environment import VERIFYING
from ast_tools.numba_api import internals
from ast_tools.report.views.behaviour import Behaviour, bind, lines_of, nests, place_of
from ast_tools.report.views.callees import Callee, find_callees
from ast_tools.report.views.changes import Change, Remedy, propose_changes
from ast_tools.report.views.machine_code import inspect_loops
from ast_tools.report.views.notes import Compiled

_FOR_LLVM = {"fastmath", "error_model", "math"}
_LEAST_GAIN = 1.25  # the estimated speed-up of its nest
_LEAST_SHARE = 0.02  # of the function's estimated time
_REMEDY_GAIN = 0.15  # the share of its nest's time that a change which is not tried may save


@dataclass(frozen=True)
class Suggestion:
    text: str  # whole sentences, with whatever is to be pasted between backticks
    function: str  # the name of the function to change
    file: str
    line: int  # of the loop that gains


Scored = tuple[float, Suggestion]  # with the operations that it saves, discounted for its risk
_Tried = Sequence[tuple[Change | Remedy, Specialisation | None]]
_Followed = Sequence[tuple[Change | Remedy, Behaviour | None]]


def best_suggestion(
    chosen: Specialisation, call: tuple[Sequence[Any], Mapping[str, Any]] | None
) -> Suggestion | None:
    run = Behaviour(chosen, bind(chosen.captured.function, *call) if call else {})
    return choose_best(run, find_suggestions(run, is_called=True), find_callees(run))


def choose_best(run: Behaviour, own: list[Scored], callees: Sequence[Callee]) -> Suggestion | None:
    """Return the best change to the function or a callee. Light callees need not be planned."""
    best = max(own, key=lambda pair: pair[0], default=(0.0, None))
    runs = [(x.times, x.behaviour) for x in callees if x.behaviour]
    costs = [(times * _own_time(inner), times, inner) for times, inner in runs]
    least = _LEAST_SHARE * (sum(cost for cost, *_ in costs) + _own_time(run))
    for cost, times, inner in sorted(costs, key=lambda row: -row[0]):
        if cost <= max(best[0], least):
            break
        for saved, suggestion in find_suggestions(inner, is_called=True):
            if saved * times > best[0]:
                text = (
                    f"In `{suggestion.function}`, {suggestion.text[0].lower()}{suggestion.text[1:]}"
                )
                best = saved * times, replace(suggestion, text=text)
    return best[1]


def _own_time(run: Behaviour) -> float:
    return run.time(lines_of(run.tree), run.own_work)


def find_suggestions(run: Behaviour, is_called: bool = False) -> list[Scored]:
    """Return at most one suggestion for each nest. `is_called` says that the call is a real one."""
    if run.code is None or run.code.types is None:
        return []
    with suppress(TransformError, LimitExceeded), internals.compiling():
        tried = [(x, _apply(run.chosen, x)) for x in propose_changes(run, is_called)]
        found = _pick(run, _follow(run, tried), "")
        if not found and run.variables and not is_called:  # They may be only a small example.
            larger = Behaviour(run.chosen, {})
            found = _pick(larger, _follow(larger, tried), " for larger arguments")
        return found or _ask_llvm(run, tried)
    return []


def _apply(code: Specialisation, change: Change | Remedy) -> Specialisation | None:
    """Return the rewrite under a change. Where `njit` declines, that is the plain function."""
    if isinstance(change, Remedy):
        return None
    try:
        with suppress(Declined):
            return code.vary(change.steps, **change.options)
        math = change.options.get("math") if "fastmath" not in change.options else None
        return code.vary((), **{**change.options, "math": math or code.stated_math or "libm"})
    except Exception as error:
        if VERIFYING and not isinstance(error, TransformError):
            raise
        return None


def _follow(run: Behaviour, tried: _Tried) -> _Followed:
    return [
        (x, Behaviour(code, run.variables, run.is_nested) if code else None) for x, code in tried
    ]


def _ask_llvm(run: Behaviour, tried: _Tried) -> list[Scored]:
    """Compile with each option that may let LLVM vectorize a loop that the rewrite leaves alone."""
    wanted = [(x, y) for x, y in tried if isinstance(x, Change) and _FOR_LLVM & x.options.keys()]
    known = Behaviour(run.chosen, run.variables, run.is_nested)
    if not wanted or not any(code.is_scalar for code in _inspect(known)):
        return []
    followed = _follow(run, wanted)
    for _, variant in followed:
        if variant:
            _inspect(variant)
    return _pick(known, followed, "")


def _inspect(run: Behaviour) -> list[Compiled]:
    found = inspect_loops(run)
    visits = (visit for code in found if code.is_vectorized for visit in run.sites[code.place])
    run.llvm_lines = {visit.context.line for visit in visits}
    return found


def _pick(run: Behaviour, variants: _Followed, proviso: str) -> list[Scored]:
    work, code, found = run.own_work, run.function.__code__, []
    least = _LEAST_SHARE * run.time(lines_of(run.tree), run.work)
    for nest in nests(run.tree):
        lines, options = lines_of(nest), []
        if (before := run.time(lines, work)) <= least:
            continue
        for change, variant in variants:
            if isinstance(change, Remedy):
                if change.line in lines:
                    options.append((before * _REMEDY_GAIN, change.line, change.text))
            elif variant and (after := variant.time(lines, work)) * _LEAST_GAIN <= before:
                line, text = _describe(run, variant, nest, change, proviso)
                options.append(((before - after) * change.appeal, line, text))
        if options:
            saved, line, text = max(options, key=lambda option: option[0])
            found.append((saved, Suggestion(text, code.co_name, code.co_filename, line)))
    return found


def _describe(
    run: Behaviour, variant: Behaviour, nest: ast.stmt, change: Change, proviso: str
) -> tuple[int, str]:
    """Return the line of the loop that gains most, and the sentence that suggests the change."""
    work = run.own_work

    def saved(line: int) -> float:
        return run.time(range(line, line + 1), work) - variant.time(range(line, line + 1), work)

    line = max(lines_of(nest), key=saved)
    only = range(line, line + 1)
    gains_threads = variant.has_threads(only) and not run.has_threads(only)
    decisions = [x for x in variant.chosen.rewritten.decisions if x.place.line in lines_of(nest)]
    changed = {
        x.place.line for x in select(decisions, Parallelized if gains_threads else Vectorized)
    }
    loops = [
        x for x in ast.walk(nest) if isinstance(x, ast.For | ast.While) and line in lines_of(x)
    ]
    own = run.statement_at(line)
    chosen = (x for x in (own, *reversed(loops)) if x.lineno in changed)
    subject = place_of(next(chosen, own if gains_threads or not loops else loops[-1]))
    how = "on threads" if gains_threads else "in vectors"
    regrouped = {x.variable for x in select(run.chosen.rewritten.decisions, Regrouped)}
    regroups = any(x.variable not in regrouped for x in select(decisions, Regrouped))
    cost = change.cost or ("regroups its float sums" if regroups else "")
    name = re.sub(r"^(a |(?=array))", "the ", run.describe(subject))
    text = f"{change.text} to run {name} on line {subject.line} {how}{proviso}"
    return subject.line, f"{text}, which {cost}." if cost else f"{text}."
