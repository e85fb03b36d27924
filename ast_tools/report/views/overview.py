"""The opening lines of `explain()`: how each nest of the user's source runs."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from ast_tools.compiler.ir.notes import ON_THREADS, Note

MOST_LINES = 6


def overview(tree: ast.FunctionDef, notes: Sequence[Note]) -> list[tuple[str, str]]:
    """A place and a few words on it, for each outermost loop, helper and group of sections."""
    sections = {note.line for note in notes if note.subject == "sections" and note.brief}
    rows = [(line, f"sections, line {line}", f"side by side, {ON_THREADS}") for line in sections]
    called = [note for note in notes if note.subject.startswith("helper ")]
    for subject, line in dict.fromkeys((note.subject, note.line) for note in called):
        own = [note for note in called if (note.subject, note.line) == (subject, line)]
        if not any(x.lineno <= line <= (x.end_lineno or 0) for x in _outermost(tree)):
            rows.append((line, f"{subject}, line {line}", _how(own, line)))
    for loop in _outermost(tree):
        own = [n for n in notes if n.subject and loop.lineno <= n.line <= (loop.end_lineno or 0)]
        how = _how([note for note in own if note.subject != "sections"], loop.lineno)
        rows.append((loop.lineno, f"{_subject(loop)}, line {loop.lineno}", how))
    found = [(place, how) for _, place, how in sorted(rows)]
    if len(found) <= MOST_LINES:
        return found
    rest = found[MOST_LINES - 1 :]
    threaded = sum(ON_THREADS in how for _, how in rest)
    return [*found[: MOST_LINES - 1], (f"{len(rest)} more", f"{threaded} of them {ON_THREADS}")]


def _outermost(node: ast.AST) -> Iterator[ast.For | ast.While]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.For | ast.While):
            yield child
        else:
            yield from _outermost(child)


def _subject(loop: ast.For | ast.While) -> str:
    if isinstance(loop, ast.While):
        return "a `while` loop"
    names = (node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name))
    return f"loop `{next(names, '_')}`"


def _how(notes: Sequence[Note], line: int) -> str:
    threaded = [note for note in notes if note.brief == ON_THREADS]
    if any(note.line == line for note in threaded):
        words = [ON_THREADS]
    elif threaded:
        words = [f"in order, with {' and '.join({n.subject: 0 for n in threaded})} {ON_THREADS}"]
    else:
        words = ["on one thread"]
    words += dict.fromkeys(note.brief for note in notes if note.brief not in ("", ON_THREADS))
    if any(note.topic == "vector" or note.text.startswith("vectorised") for note in notes):
        words.append("in vectors")
    if any(note.topic == "floats" for note in notes):
        words.append("with floats regrouped")
    return ", ".join(words)
