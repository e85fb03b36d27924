"""`report` compares the kernels of a program that has ended, and prints a row for each."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import json
import os
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from ast_tools.kernel import Kernel
from ast_tools.report.measure.comparison import format_duration, format_ratio
from ast_tools.report.profile import children, messages, recorder, verdicts
from ast_tools.report.profile.baseline import Baselines
from ast_tools.report.profile.tallies import CALLS, COMPILING, SECONDS, Definition, Tally
from ast_tools.report.profile.ufuncs import WatchedUfunc
from ast_tools.report.profile.verdicts import Verdict
from ast_tools.report.views import advice
from ast_tools.report.views.advice import Suggestion

_HEADINGS = ("kernel", "calls", "time", "share", "compile", "speed-up", "answer")
_WIDTH = 160
_NOISY = "A speed-up marked ? was timed while other work disturbed the machine."


@dataclass(frozen=True)
class Row:
    """One kernel. These fields are the keys of its JSON object."""

    name: str
    file: str
    line: int
    calls: int
    seconds: float
    share: float
    compile_seconds: float
    answer: str
    detail: str
    speedup: float | None
    noisy: bool
    suggestion: Suggestion | None


def report(seconds: float, folder: str, json_file: str | None) -> None:
    own = recorder.stop()
    seconds -= sum(tally.copying for tally in own.values())
    tallies = [x for x in _add_children(own, folder) if x.counters[CALLS]]
    tallies.sort(key=lambda tally: -tally.counters[SECONDS])
    with warnings.catch_warnings(), np.errstate(all="ignore"), messages.without_stdout():
        warnings.simplefilter("ignore")
        rows = list(_examine(tallies, seconds))
    messages.say(_format(rows, seconds))
    if json_file:
        kernels = [dataclasses.asdict(row) for row in rows]
        threads = numba.get_num_threads()
        text = json.dumps({"seconds": seconds, "threads": threads, "kernels": kernels}, indent=2)
        try:
            with open(json_file, "w", encoding="utf-8") as file:
                print(text, file=file)
        except OSError as error:
            messages.say(f"ast_tools: cannot write {json_file}: {error.strerror}")


def _add_children(own: dict[Definition, Tally], folder: str) -> list[Tally]:
    for theirs in children.collect(folder):
        tally = own.setdefault(theirs.definition, Tally(theirs.definition))
        for at, value in enumerate(theirs.counters):
            tally.counters[at] += value
        if theirs.sample is None:
            tally.obstacle = theirs.obstacle
        elif kernel := _find_kernel(theirs.definition, theirs.sample.kernel):
            tally.offer(theirs.sample._replace(kernel=kernel))
        else:
            tally.obstacle = "only a child process called it, and the main one has no equal kernel"
    return list(own.values())


def _find_kernel(definition: Definition, fingerprint: str | None) -> Any:
    """Return this process's kernel of that definition, with the same outer values, or None."""
    kernels = (x for x in gc.get_objects() if issubclass(type(x), Kernel | WatchedUfunc))
    found = [x for x in kernels if recorder.definition_of(x) == definition]
    found = [x for x in found if isinstance(x, WatchedUfunc)] or [x._dispatcher for x in found]
    return next(
        (x for x in found if fingerprint and children.fingerprint_of(x) == fingerprint), None
    )


def _examine(tallies: list[Tally], seconds: float) -> Iterator[Row]:
    progress, baselines, is_interrupted = messages.Progress(), Baselines(), False
    for at, tally in enumerate(tallies):
        sample, suggestion = tally.sample, None
        verdict = Verdict("unchecked", "comparing was interrupted" if sample else tally.obstacle)
        try:
            if sample and not is_interrupted:
                what = f"comparing {tally.definition.name} with Numba ({at + 1} of {len(tallies)})"
                progress.show(what, tally.counters[COMPILING] + 2 * sample.seconds)
                verdict = verdicts.judge(sample, baselines)
            if not is_interrupted:
                suggestion = _suggest(tally)
        except KeyboardInterrupt:
            is_interrupted = True
        tally.sample = None
        calls, own, compiling = tally.counters
        measured = {**dataclasses.asdict(verdict), "suggestion": suggestion}
        yield Row(*tally.definition, int(calls), own, own / seconds, compiling, **measured)


def _suggest(tally: Tally) -> Suggestion | None:
    sample = tally.sample
    kernel = sample.kernel if sample else tally.kernel
    with contextlib.suppress(Exception):  # The row is of use without it.
        if isinstance(kernel, WatchedUfunc):
            return advice.best_suggestion(kernel.core.latest(), None)
        if sample:
            call = sample.args, sample.kwargs
            return advice.best_suggestion(kernel.for_call(*call), call)
        return advice.best_suggestion(kernel.latest(), None) if kernel else None
    return None


def _format(rows: list[Row], seconds: float) -> str:
    opening = f"ast_tools: the run took {format_duration(seconds)}"
    if not rows:
        return f"{opening}, and Python called no kernel."
    running = format_duration(sum(row.seconds for row in rows))
    compiling = format_duration(sum(row.compile_seconds for row in rows))
    totals = f"kernels ran for {running} and compiled for {compiling}"
    lines = [f"{opening}. Over all its processes, {totals}."]
    cells = [_HEADINGS, *map(_format_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row, (name, *numbers, answer) in zip([None, *rows], cells, strict=True):
        figures = (text.rjust(size + 2) for text, size in zip(numbers, widths[1:], strict=False))
        lines.append(f"{name.ljust(widths[0])}{''.join(figures)}  {answer}")
        for note in _notes(row) if row else ():
            lines += textwrap.wrap(
                note, _WIDTH, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
            )
    return "\n".join([*lines, _NOISY] if any(row.noisy for row in rows) else lines)


def _format_cells(row: Row) -> tuple[str, ...]:
    speedup = "-" if row.speedup is None else format_ratio(row.speedup) + "?" * row.noisy
    return (
        f"{row.name} ({os.path.basename(row.file)}:{row.line})",
        f"{row.calls:,}",
        format_duration(row.seconds),
        f"{row.share:.1%}",
        format_duration(row.compile_seconds),
        speedup,
        row.answer,
    )


def _notes(row: Row) -> Iterator[str]:
    if row.detail:
        yield f"{row.answer}: {row.detail}"
    if change := row.suggestion:
        yield f"{os.path.basename(change.file)}:{change.line}: {change.text}"
