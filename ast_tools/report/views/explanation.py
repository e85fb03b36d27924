"""`explain()` says what each step did to each loop, and why that is safe."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ast_tools.compiler.emit.wrapping import wrap_line
from ast_tools.compiler.ir.decisions import (
    AwaitsTypes,
    Decision,
    Place,
    select,
)
from ast_tools.report.views import advice, display
from ast_tools.report.views.behaviour import Behaviour, bind, place_of
from ast_tools.report.views.callees import Callee, find_callees
from ast_tools.report.views.display import View
from ast_tools.report.views.machine_code import inspect_loops
from ast_tools.report.views.notes import NotCached, Note, Suggested, render
from ast_tools.report.views.overview import list_callees, overview
from ast_tools.report.views.scalar_loops import explain_scalar_loops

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
    "would help": ("green", "#1a7f37"),
}
_CHOSEN = "optimize chose these, which you can paste in its place:"
_BEST = "What would help most:"
_WIDTH = 180  # A longer line goes on below, indented.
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
        run = Behaviour(chosen, bind(chosen.captured.function, *call) if call else {})
        decisions, schedule = chosen.rewritten.decisions, chosen.rewritten.schedule
        has_types = chosen.arguments is not None
        callees = find_callees(run) if has_types else []
        decisions += tuple(inspect_loops(run))
        decisions += tuple(explain_scalar_loops(run, decisions))
        if uncached:
            line = chosen.captured.function.__code__.co_firstlineno
            decisions += (NotCached(Place("function", line), uncached),)
        helpful = advice.find_suggestions(run)
        best = advice.choose_best(run, helpful, callees)
        suggestion = best.text if best else None
        others = (found for _, found in helpful if found is not best)
        decisions += tuple(Suggested(place_of(run.statement_at(x.line)), x.text) for x in others)
        notes = tuple(dict.fromkeys(map(render, decisions)))
        groups = [*_summarize(run, decisions, callees), *_group_notes(run, notes)]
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


def _summarize(
    run: Behaviour, decisions: Sequence[Decision], callees: Sequence[Callee]
) -> Iterator[_Group]:
    name = run.function.__code__.co_name
    if not run.chosen.rewritten.decisions:
        yield _Group(f"{name} is compiled as it stands.", [])
    elif run.code and run.code.types is not None and (rows := overview(run, decisions, callees)):
        yield _Group(f"How {name} runs", rows)
    if callees:
        yield _Group(f"What {name} calls", list_callees(run, callees))


def _group_notes(run: Behaviour, notes: Sequence[Note]) -> Iterator[_Group]:
    """Yield the notes on the whole function, and then those on each line of the user's source."""
    whole = [note for note in notes if not note.subject]
    if whole:
        yield _Group(f"{run.function.__code__.co_name}, line {whole[0].line}", _rows(whole, ""))
    for line in sorted({note.line for note in notes if note.subject}):
        own = [note for note in notes if note.subject and note.line == line]
        subject = min((note.subject for note in own), key=lambda x: ("`" not in x, len(x)))
        if subject == "statement":
            subject = run.describe(Place("statement", line))
        yield _Group(f"{subject}, line {line}", _rows(own, subject))


def _rows(notes: list[Note], subject: str) -> list[tuple[str, str]]:
    def format_note(note: Note) -> str:
        return (
            note.text if note.subject in (subject, "statement") else f"{note.text} ({note.subject})"
        )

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
            label = f"{topic}:", _TOPICS.get(topic, _PLAIN)[0]
            pieces += [("\n  ", ""), label, (_wrap(f" {text}", len(topic) + 3), "")]
    if schedule:
        pieces += [
            ("\n", ""),
            (_CHOSEN, "bold"),
            *((f"\n{_wrap_step(x)}", "cyan") for x in schedule),
        ]
    if suggestion:
        pieces += [("\n", ""), (_BEST, "bold"), (_wrap(f" {suggestion}", len(_BEST)), "")]
    return pieces[1:]


def _wrap(text: str, column: int) -> str:
    """Wrap text that starts at a column."""
    lines = textwrap.wrap(
        text, _WIDTH, initial_indent=" " * column, subsequent_indent="    ", break_on_hyphens=False
    )
    return "\n".join(lines)[column:]


def _wrap_step(step: str) -> str:
    return "@" + "\n".join(wrap_line(step, _WIDTH, "    "))


def _to_html(text: str) -> str:
    code = f'<code style="{display.MONOSPACE};background:#e9ecef;color:inherit">\\1</code>'
    return re.sub(r"`([^`]+)`", code, html.escape(text))
