"""`explain()` says what each step did to each loop, and why that is safe."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ast_tools.compiler.ir.decisions import (
    AwaitsTypes,
    Decision,
    NeedsVectorMath,
    Place,
    Scalarized,
    select,
)
from ast_tools.report.views import advice, display
from ast_tools.report.views.display import View
from ast_tools.report.views.machine_code import inspect_loops
from ast_tools.report.views.notes import NotCached, Note, render
from ast_tools.report.views.overview import overview

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from rich.text import Text

    from ast_tools.backend.specialisation import Specialisation

Call = tuple[Sequence[Any], Mapping[str, Any]]

# The topics in the order that they are shown, each with its colour in a terminal and in HTML.
_TOPICS = {
    "untouched": ("yellow", "#9a6700"),
    "race": ("red", "#cf222e"),
    "in order": ("yellow", "#9a6700"),
    "step": ("green", "#1a7f37"),
    "arrays": ("green", "#1a7f37"),
    "trusted": ("yellow", "#9a6700"),
    "combinator": ("blue", "#0969da"),
    "floats": ("yellow", "#9a6700"),
    "guard": ("magenta", "#8250df"),
    "memory": ("blue", "#0969da"),
    "vector": ("cyan", "#1b7c83"),
    "machine code": ("cyan", "#1b7c83"),
    "not cached": ("yellow", "#9a6700"),
    "passed over": ("dim", "#656d76"),
}
_CHOSEN = "optimize chose these, which you can paste in its place:"
_BEST = "What would help most:"
_VECTOR_MATH = 'Put `@jit(math="vector")` on top: NumPy is faster than these scalar math calls.'
_PLAIN = ("", "inherit")


@dataclass(frozen=True)
class _Group:
    heading: str
    rows: list[tuple[str, str]]  # a label (a topic, or a loop and its line), and a sentence


class Explanation(View):
    """The text of `Kernel.explain`. `notes`, `schedule` and `suggestion` hold its facts as data."""

    notes: tuple[Note, ...]
    schedule: tuple[str, ...]
    suggestion: str | None
    _chosen: Specialisation
    _call: Call | None
    _groups: list[_Group]
    _awaits_types: bool

    def __new__(cls, chosen: Specialisation, call: Call | None, uncached: str = "") -> Explanation:
        """`uncached` is the reason, if any, that the code has no entry in the disk cache."""
        scalar = advice.find_scalar_math(chosen)
        lines = {decision.place.line for decision in scalar}
        own = (
            decision
            for decision in chosen.rewritten.decisions
            if not (isinstance(decision, NeedsVectorMath) and decision.place.line in lines)
        )
        decisions, schedule = (*own, *scalar, *inspect_loops(chosen)), chosen.rewritten.schedule
        if uncached:
            line = chosen.captured.function.__code__.co_firstlineno
            decisions += (NotCached(Place("function", line), uncached),)
        notes = tuple(map(render, decisions))
        groups = [*_summarize(chosen, decisions), *_group_notes(chosen, notes)]
        if scalar and any(isinstance(decision, Scalarized) for decision in decisions):
            groups.insert(0, _Group(_VECTOR_MATH, []))
        suggestion = advice.suggest(chosen, scalar)
        pieces = _styled_text(groups, schedule, suggestion)
        self = super().__new__(cls, "".join(text for text, _ in pieces))
        self.notes, self.schedule, self.suggestion = notes, schedule, suggestion
        self._chosen, self._call, self._groups = chosen, call, groups
        self._awaits_types = bool(select(decisions, AwaitsTypes))
        return self

    def plot(self, loop: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw the tiles of a nest's outer two loops, with an arrow for each dependence.

        `loop` names the nest's outermost loop. The default is the first nest that has tiles.
        """
        from ast_tools.report.views import plots, tiling

        if self._call is None:
            raise TypeError("tiles depend on sizes: pass the arguments, as in explain(x).plot()")
        return plots.plot_tiles(tiling.find_tiling(self._chosen, *self._call, loop), ax)

    def __rich__(self) -> Text:
        from rich.text import Text

        return Text.assemble(*_styled_text(self._groups, self.schedule, self.suggestion))

    def _repr_html_(self) -> str:
        rows: list[str] = []
        for group in self._groups:
            space = ";padding-top:.6em" if rows else ""
            rows.append(
                f'<th colspan="2" style="{display.CELL}{space}">{_to_html(group.heading)}</th>'
            )
            for topic, text in group.rows:
                style = f"padding-left:1em;white-space:nowrap;color:{_TOPICS.get(topic, _PLAIN)[1]}"
                rows.append(
                    f'<td style="{display.CELL};{style}">{_to_html(topic)}</td>'
                    f'<td style="{display.CELL};width:100%">{_to_html(text)}</td>'
                )
        wide = f'colspan="2" style="{display.CELL};padding-top:.6em"'
        if self.schedule:
            lines = display.python_html("".join(f"@{step}\n" for step in self.schedule))
            rows.append(f"<th {wide}>{_CHOSEN}</th>")
            rows.append(f"<td {wide}>{display.preformatted(chr(10).join(lines))}</td>")
        if self.suggestion:
            rows.append(f"<td {wide}><b>{_BEST}</b> {_to_html(self.suggestion)}</td>")
        return display.boxed(display.table(rows))


def _summarize(chosen: Specialisation, decisions: Sequence[Decision]) -> Iterator[_Group]:
    name = chosen.captured.function.__code__.co_name
    if not chosen.rewritten.decisions:
        yield _Group(f"{name} is compiled as it stands.", [])
    elif chosen.types is not None and (rows := overview(chosen.captured.tree(), decisions)):
        yield _Group(f"How {name} runs", rows)


def _group_notes(chosen: Specialisation, notes: Sequence[Note]) -> Iterator[_Group]:
    """Yield the notes on the whole function, and then those on each line of the user's source."""
    name = chosen.captured.function.__code__.co_name
    whole = [note for note in notes if not note.subject]
    if whole:
        yield _Group(f"{name}, line {whole[0].line}", _rows(whole, ""))
    for line in sorted({note.line for note in notes if note.subject}):
        own = [note for note in notes if note.subject and note.line == line]
        subject = min((note.subject for note in own), key=len)
        yield _Group(f"{subject}, line {line}", _rows(own, subject))


def _rows(notes: list[Note], subject: str) -> list[tuple[str, str]]:
    def format_note(note: Note) -> str:
        return note.text if note.subject == subject else f"{note.text} ({note.subject})"

    ordered = sorted(notes, key=lambda note: list(_TOPICS).index(note.topic))
    return [(note.topic, format_note(note)) for note in ordered]


def _styled_text(
    groups: list[_Group], schedule: Sequence[str], suggestion: str | None
) -> list[tuple[str, str]]:
    """Return the text in pieces, each with its style in a terminal."""
    pieces = []
    for group in groups:
        pieces += [("\n", ""), (group.heading, "bold")]
        for topic, text in group.rows:
            pieces += [("\n  ", ""), (f"{topic}:", _TOPICS.get(topic, _PLAIN)[0]), (f" {text}", "")]
    if schedule:
        pieces += [("\n", ""), (_CHOSEN, "bold"), *((f"\n@{step}", "cyan") for step in schedule)]
    if suggestion:
        pieces += [("\n", ""), (_BEST, "bold"), (f" {suggestion}", "")]
    return pieces[1:]


def _to_html(text: str) -> str:
    code = f'<code style="{display.MONOSPACE};background:#e9ecef;color:inherit">\\1</code>'
    return re.sub(r"`([^`]+)`", code, html.escape(text))
