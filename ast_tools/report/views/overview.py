"""The overview is the opening of `explain()`: it says how each nest of the user's source runs."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from ast_tools.compiler.ir.decisions import (
    Decision,
    Parallelized,
    Regrouped,
    Transformed,
    Vectorized,
    select,
)
from ast_tools.report.views.notes import ON_THREADS, Compiled, format_subject

MOST_LINES = 6


def overview(tree: ast.FunctionDef, decisions: Sequence[Decision]) -> list[tuple[str, str]]:
    """Return a place and a few words for each outermost loop, helper and group of sections."""
    forks = {x.place.line for x in select(decisions, Parallelized) if x.place.kind == "sections"}
    rows = [(line, f"sections, line {line}", f"side by side, {ON_THREADS}", True) for line in forks]

    def add_row(subject: str, line: int, own: list[Decision]) -> None:
        has_threads = bool(select(own, Parallelized))
        rows.append((line, f"{subject}, line {line}", _summarize(own, line), has_threads))

    for call in dict.fromkeys(x.place for x in decisions if x.place.kind == "helper"):
        if not any(_contains(loop, call.line) for loop in _outermost_loops(tree)):
            add_row(format_subject(call), call.line, [x for x in decisions if x.place == call])
    for loop in _outermost_loops(tree):
        inside = (x for x in decisions if _contains(loop, x.place.line))
        own = [x for x in inside if x.place.kind in ("loop", "helper")]
        subject = f"loop `{loop_name(loop)}`" if isinstance(loop, ast.For) else "a `while` loop"
        add_row(subject, loop.lineno, own)
    rows.sort()
    found = [(place, words) for _, place, words, _ in rows]
    if len(found) <= MOST_LINES:
        return found
    rest = rows[MOST_LINES - 1 :]
    threaded = sum(has_threads for *_, has_threads in rest)
    return [*found[: MOST_LINES - 1], (f"{len(rest)} more", f"{threaded} of them {ON_THREADS}")]


def _contains(loop: ast.stmt, line: int) -> bool:
    return loop.lineno <= line <= (loop.end_lineno or 0)


def _outermost_loops(node: ast.AST) -> Iterator[ast.For | ast.While]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.For | ast.While):
            yield child
        else:
            yield from _outermost_loops(child)


def loop_name(loop: ast.For) -> str:
    return next((node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)), "_")


def _summarize(decisions: Sequence[Decision], line: int) -> str:
    threaded = [decision.place for decision in select(decisions, Parallelized)]
    if any(place.line == line for place in threaded):
        words = [ON_THREADS]
    elif threaded:
        inner = " and ".join(dict.fromkeys(map(format_subject, threaded)))
        words = [f"in order, with {inner} {ON_THREADS}"]
    else:
        words = ["on one thread"]
    words += dict.fromkeys(x.summary for x in select(decisions, Transformed) if x.summary)
    if select(decisions, Vectorized) or any(x.is_vectorized for x in select(decisions, Compiled)):
        words.append("in vectors")
    if select(decisions, Regrouped):
        words.append("with floats regrouped")
    return ", ".join(words)
