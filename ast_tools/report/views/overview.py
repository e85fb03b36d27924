"""The overview opens `explain()`: it says how each nest runs, and each kernel that is called."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterable, Sequence

from ast_tools.compiler.ir.decisions import (
    Decision,
    LeftToNumba,
    Parallelized,
    Place,
    Regrouped,
    Transformed,
    Vectorized,
    select,
)
from ast_tools.report.views.behaviour import Behaviour, lines_of, nests, place_of, thread_count
from ast_tools.report.views.callees import Callee
from ast_tools.report.views.notes import ON_THREADS, Compiled, format_subject

MOST_LINES = 6
_MOST_NAMES = 3
_ONE_THREAD = "on one thread"
Row = tuple[str, str]  # a place, and a few words


def overview(run: Behaviour, decisions: Sequence[Decision], callees: Sequence[Callee]) -> list[Row]:
    """Return a row for each outermost loop, array statement, helper and group of sections."""
    rows = []
    for subject, lines in _find_places(run, decisions):
        words = _summarize(run, lines, decisions, [x for x in callees if x.line in lines])
        rows.append((f"{subject}, line {lines[0]}", words, run.has_threads(lines)))
    found = [(place, words) for place, words, _ in rows]
    if len(found) <= MOST_LINES:
        return found
    rest = rows[MOST_LINES - 1 :]
    threaded = sum(has_threads for *_, has_threads in rest)
    return [*found[: MOST_LINES - 1], (f"{len(rest)} more", f"{threaded} of them with threads")]


def list_callees(root: Behaviour, callees: Sequence[Callee]) -> list[Row]:
    """Return a row for each callee, which describes the nest where it spends most of its time."""
    rows = []
    for callee in callees:
        code = callee.function.__code__
        is_elsewhere = code.co_filename != root.function.__code__.co_filename
        where = f"{os.path.basename(code.co_filename)}, " if is_elsewhere else ""
        words = _summarize_callee(callee.behaviour, callees) if callee.behaviour else callee.remark
        rows.append((f"`{code.co_name}`, {where}line {code.co_firstlineno}", words))
    return rows


def _summarize_callee(run: Behaviour, callees: Sequence[Callee]) -> str:
    decisions = run.chosen.rewritten.decisions
    own = [callee for callee in callees if callee.caller is run]
    for left in select(decisions, LeftToNumba):
        how = "with its own threads" if left.parallel else "as it is written"
        return f"Numba compiles it {how}: {left.reason.rstrip('.')}"
    if not (places := _find_places(run, decisions)):
        return "its array code runs as loops"
    subject, lines = max(places, key=lambda place: run.time(place[1], run.work))
    called = {call.callee for call in run.work.calls if call.context.line in lines}
    inner = [x for x in own if any(getattr(f, "py_func", f) is x.function for f in called)]
    return f"{subject} on line {lines[0]} runs {_summarize(run, lines, decisions, inner)}"


def _find_places(run: Behaviour, decisions: Sequence[Decision]) -> list[tuple[str, range]]:
    changed = [x.place for x in decisions if isinstance(x, Parallelized | Vectorized | Transformed)]
    places = []
    for node in nests(run.tree):
        lines = lines_of(node)
        own = [place for place in changed if place.line in lines and place.kind != "sections"]
        if isinstance(node, ast.For | ast.While):
            places.append((run.describe(place_of(node)), lines))
        elif own and (helpers := [place for place in own if place.kind == "helper"]):
            places.append((format_subject(helpers[0]), lines))
        elif any(place.line in lines for place in run.sites) or any(x.kind == "loop" for x in own):
            places.append((run.describe(place_of(node)), lines))
    for line in {place.line for place in changed if place.kind == "sections"}:
        places.append(("sections", range(line, lines_of(run.statement_at(line)).stop)))
    return sorted(places, key=lambda place: (place[1][0], place[0] != "sections"))


def _summarize(
    run: Behaviour, lines: range, decisions: Sequence[Decision], callees: Sequence[Callee]
) -> str:
    own = [x for x in decisions if x.place.line in lines and x.place.kind != "function"]
    contexts = [visit.context for visit in run.visits(lines) if visit.context.loop]
    is_fallback = bool(contexts) and all(context.is_fallback for context in contexts)
    words = [_describe_threads(run, lines, own, callees)]
    if not is_fallback:
        words += dict.fromkeys(x.summary for x in select(own, Transformed) if x.summary)
    words += _describe_vectors(run, lines, own)
    if select(own, Regrouped) and not is_fallback:
        words.append("with floats regrouped")
    if any(context.is_on_trial for context in contexts):
        words.append("unless timing finds the plain loop faster")
    reason = ""
    if is_fallback and not run.has_threads(lines):
        reason = "a guard or a cutoff gives these arguments the plain loop"
    elif select(own, Parallelized) and words[0] == _ONE_THREAD:
        is_alone = thread_count() == 1
        reason = (
            "Numba has only one thread" if is_alone else "these arguments are too small for threads"
        )
    return ", ".join(words) + (f" ({reason})" if reason else "")


def _describe_threads(
    run: Behaviour, lines: range, own: list[Decision], callees: Sequence[Callee]
) -> str:
    places = [decision.place for decision in select(own, Parallelized)]
    if run.is_nested:
        return "on its caller's threads"
    if run.has_threads(lines):
        threads = ON_THREADS if run.threads(lines) == "yes" else f"{ON_THREADS} if it is large"
        if any(place.line == lines[0] and place.kind == "sections" for place in places):
            return f"side by side, {threads}"
        if not places or any(place.line == lines[0] for place in places):
            return threads
        reached = (x for x in places if run.has_threads(lines_of(run.statement_at(x.line))))
        return f"in order, with {_join(_name(run, x) for x in reached) or 'a part'} {threads}"
    if threaded := [x for x in callees if x.behaviour and _uses_threads(x.behaviour)]:
        return f"in order, with threads in {_join(f'`{x.function.__name__}`' for x in threaded)}"
    return _ONE_THREAD


def _name(run: Behaviour, place: Place) -> str:
    """Name a place as the user knows it: a loop that the compiler made has only its line."""
    is_made = place.kind == "loop" and place_of(run.statement_at(place.line)).kind == "statement"
    return f"line {place.line}" if is_made else format_subject(place)


def _uses_threads(run: Behaviour) -> bool:
    by_numba = any(x.parallel for x in select(run.chosen.rewritten.decisions, LeftToNumba))
    return by_numba or run.has_threads(lines_of(run.tree))


def _describe_vectors(run: Behaviour, lines: range, own: list[Decision]) -> list[str]:
    """Say "in vectors" only if that is so for every innermost loop, and else name those loops."""
    compiled = {decision.place: decision for decision in select(own, Compiled)}
    sites = {place: visits for place, visits in run.sites.items() if place.line in lines}
    found: dict[Place, int] = {}  # each loop in vectors, with the length that it needs
    for place, visits in sites.items():
        if any(x.context.is_vector for x in visits) and not any(map(run.is_in_vectors, visits)):
            continue  # Its lanes take turns at the C library.
        if code := compiled.get(place):
            found.update({place: code.least_trips} if code.is_vectorized else {})
        elif any(run.is_in_vectors(visit) for visit in visits):
            found[place] = 0
    words = "in vectors if it is long" if all(found.values()) else "in vectors"
    if len(found) == len(sites) and all(place.kind == "loop" or len(lines) == 1 for place in found):
        return [words] if found else []
    listed = _join(str(place.line) for place in found)
    return (
        [f"with line{'s' * (len(found) > 1)} {listed} {words.replace('it is ', '')}"]
        if found
        else []
    )


def _join(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    if len(unique) > _MOST_NAMES:
        unique[_MOST_NAMES - 1 :] = [f"{len(unique) - _MOST_NAMES + 1} more"]
    return " and ".join(filter(None, [", ".join(unique[:-1]), *unique[-1:]]))
