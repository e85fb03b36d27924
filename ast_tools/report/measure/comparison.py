"""A `Comparison` is the result of `compare`. It shows as a table, a chart or plain data."""

from __future__ import annotations

import dataclasses
import html
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from ast_tools.report.views import display, plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from rich.text import Text

Answer = Literal[
    "reference", "identical", "regrouped", "close", "different", "unchecked", "skipped"
]

REFERENCE, INTERPRETER, NUMPY = "njit", "CPython", "plain NumPy"
_HEADINGS = ("", "time", "spread", "speed-up", "compile", "answer")
_BLUE, _PALE, _GREY, _RED = "#1f6fb5", "#8fb9de", "#b4b9bf", "#cf222e"
_COLOURS = {
    "identical": ("green", "#1a7f37"),
    "regrouped": ("yellow", "#9a6700"),
    "close": ("yellow", "#9a6700"),
    "different": ("bold red", "#cf222e"),
}


@dataclass(frozen=True)
class Row:
    """One contender. Times are in seconds, and None where it was not timed."""

    name: str
    answer: Answer
    detail: str = ""  # how the answer differs, or why there is none
    seconds: float | None = None  # the median for one call
    spread: float | None = None  # half the interquartile range, over the median
    speedup: float | None = None  # over the reference
    compile_seconds: float | None = None
    cached: bool = False  # If set, `compile_seconds` is the time to load from the disk cache.


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. Print it, plot it, or index it by a contender's name."""

    kernel: str
    rows: tuple[Row, ...]
    threads: int
    scaling: dict[int, float]  # the kernel's seconds on each number of threads, if it uses them
    notes: tuple[str, ...] = ()
    noisy: bool = False  # The times were disturbed, and a note says how.

    @property
    def agrees(self) -> bool:
        """Whether all gave `njit`'s answer, leaving out CPython, whose integers do not wrap."""
        answers = {row.answer for row in self.rows if row.name != INTERPRETER}
        return not answers & {"different", "unchecked"}

    def __getitem__(self, name: str) -> Row:
        rows = {row.name: row for row in self.rows}
        if name not in rows:
            raise KeyError(f"no contender is called {name!r}: choose from {', '.join(rows)}")
        return rows[name]

    def to_dict(self) -> dict[str, Any]:
        """Return every field, as data that `json.dumps` takes."""
        rows = [dataclasses.asdict(row) for row in self.rows]
        plain = {"rows": rows, "notes": list(self.notes), "agrees": self.agrees}
        return {**dataclasses.asdict(self), **plain}

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw each contender's speed-up over `njit`, and also the kernel's on fewer threads."""
        return _plot_speeds(self, ax)

    def _table(self) -> list[tuple[str, ...]]:
        return [_HEADINGS, *map(_format_row, self.rows)]

    def _footnotes(self) -> list[str]:
        lines = [f"{row.name}: {row.detail}" for row in self.rows if row.detail]
        if self.scaling:
            gains = (
                f"{format_threads(count)} {format_duration(seconds)}"
                + (f" ({format_ratio(self.scaling[1] / seconds)})" if count > 1 else "")
                for count, seconds in self.scaling.items()
            )
            lines.insert(0, f"{self.kernel} on {', '.join(gains)}")
        return [*lines, *self.notes]

    def __repr__(self) -> str:
        return self.__rich__().plain

    def __rich__(self) -> Text:
        from rich.cells import cell_len, set_cell_size
        from rich.text import Text

        cells = self._table()
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        lines = []
        for at, (name, *numbers, answer) in enumerate(cells):
            figures = (
                text.rjust(size + 2) for text, size in zip(numbers, widths[1:], strict=False)
            )
            label = set_cell_size(name, widths[0]), "bold" if name == self.kernel else ""
            verdict = answer, _COLOURS.get(answer, ("", ""))[0]
            lines.append(Text.assemble(label, *figures, "  ", verdict, style="" if at else "bold"))
        return Text("\n").join([*lines, *(Text(line, "dim") for line in self._footnotes())])

    def _repr_html_(self) -> str:
        rows = []
        for at, (name, *numbers, answer) in enumerate(self._table()):
            tag = "td" if at else "th"
            colour = _COLOURS.get(answer, ("", "inherit"))[1]
            styled = [
                (name, "font-weight:bold" if name == self.kernel else ""),
                *((number, "text-align:right;white-space:nowrap") for number in numbers),
                (answer, f"color:{colour}"),
            ]
            rows.append(
                "".join(
                    f'<{tag} style="{display.CELL};{style}">{html.escape(text)}</{tag}>'
                    for text, style in styled
                )
            )
        style = f"{display.MUTED};font-size:13px;margin-top:.3em"
        notes = (f'<div style="{style}">{html.escape(line)}</div>' for line in self._footnotes())
        return display.boxed(display.table(rows, "width:auto") + "".join(notes))


def _plot_speeds(comparison: Comparison, ax: Axes | None) -> Axes:
    reference = next(row for row in comparison.rows if row.answer == "reference")
    base = reference.seconds or 0.0
    bars: list[tuple[str, float, str]] = []
    for row in comparison.rows:
        name, colour = row.name, _GREY
        if name == comparison.kernel:
            fewer, colour = [*comparison.scaling.items()][:-1], _BLUE
            bars += [(f"{name}, {format_threads(count)}", time, _PALE) for count, time in fewer]
            if fewer:
                name += f", {format_threads(comparison.threads)}"
        if row.answer == "different":
            name, colour = f"{name} (another answer)", _RED
        if row.seconds is not None:
            bars.append((name, row.seconds, colour))
    ax = plots.get_axes(ax, 7, 0.9 + 0.4 * len(bars))
    names, seconds, colours = zip(*bars, strict=True)
    drawn = ax.barh(range(len(bars)), [base / s for s in seconds], color=colours, height=0.65)
    labels = [f"{format_ratio(base / s)}  ({format_duration(s)})" for s in seconds]
    ax.bar_label(drawn, labels, padding=4)
    ax.set_yticks(range(len(bars)), names, parse_math=False)
    label = f"speed, with {reference.name} as 1" + (
        " (on a noisy machine)" if comparison.noisy else ""
    )
    ax.set(xlabel=label, xlim=(0, 1.3 * base / min(seconds)))
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _format_row(row: Row) -> tuple[str, ...]:
    compiling = "-" if row.compile_seconds is None else format_duration(row.compile_seconds)
    return (
        row.name,
        "-" if row.seconds is None else format_duration(row.seconds),
        "-" if row.spread is None else f"±{row.spread:.0%}",
        "-" if row.speedup is None else format_ratio(row.speedup),
        "cached" if row.cached else compiling,
        row.answer,
    )


def format_duration(seconds: float) -> str:
    units = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))
    unit, size = next((pair for pair in units if seconds >= 0.9995 * pair[1]), ("ns", 1e-9))
    return f"{_format_three_digits(seconds / size)} {unit}"


def format_ratio(ratio: float) -> str:
    return f"{_format_three_digits(ratio) if ratio >= 0.1 else f'{ratio:.2g}'}x"


def format_threads(count: int) -> str:
    return f"{count} thread{'s' * (count > 1)}"


def _format_three_digits(value: float) -> str:
    decimals = 2 if value < 9.995 else 1 if value < 99.95 else 0
    return f"{value:.{decimals}f}"
