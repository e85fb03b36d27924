"""These views show a kernel's rewrite: its source, a diff, and its syntax tree."""

from __future__ import annotations

import ast
import difflib
import re
from itertools import zip_longest
from typing import TYPE_CHECKING

from ast_tools.report.views import display
from ast_tools.report.views.display import View

if TYPE_CHECKING:
    from rich.text import Text

    from ast_tools.backend.specialisation import Specialisation


class Code(View):
    """Python text, highlighted where it is shown."""

    def __rich__(self) -> Text:
        return display.python_text(str(self))

    def _repr_html_(self) -> str:
        return display.boxed(display.preformatted("\n".join(display.python_html(str(self)))))


class Diff(View):
    """A unified diff, which a notebook shows side by side."""

    _sides: tuple[list[str], list[str]]

    def __new__(cls, before: list[str], after: list[str]) -> Diff:
        whole = len(before) + len(after)
        lines = difflib.unified_diff(before, after, "before", "after", n=whole, lineterm="")
        self = super().__new__(cls, "\n".join(lines))
        self._sides = before, after
        return self

    def __rich__(self) -> Text:
        from rich.text import Text

        styles = {"-": "red", "+": "green", "@": "cyan"}
        return Text("\n").join(
            Text(line, "bold" if at < 2 else styles.get(line[:1], ""))
            for at, line in enumerate(self.split("\n"))
        )

    def _repr_html_(self) -> str:
        left, right = (display.python_html("\n".join(side) + "\n") for side in self._sides)
        rows = ["".join(f'<th style="{display.CELL}">{side}</th>' for side in ("before", "after"))]
        # Lines pair up whatever their depth, since most rewrites move the body into new loops.
        stripped = [[line.strip() for line in side] for side in self._sides]
        matcher = difflib.SequenceMatcher(None, stripped[0], stripped[1], autojunk=False)
        for kind, i, i_end, j, j_end in matcher.get_opcodes():
            tints = ("none", "none") if kind == "equal" else ("#ffebe9", "#dafbe1")
            for old, new in zip_longest(left[i:i_end], right[j:j_end]):
                rows.append(_cell(old, tints[0]) + _cell(new, tints[1]))
        return display.boxed(display.table(rows))


def _cell(html: str | None, tint: str) -> str:
    style = f"{display.CELL};padding:0 .8em 0 .3em;background:{'none' if html is None else tint}"
    return f'<td style="{style}">{display.preformatted(html or " ")}</td>'


def source(chosen: Specialisation) -> Code:
    return Code(chosen.source)


def diff(chosen: Specialisation) -> Diff:
    definition = chosen.captured.tree()
    lines = chosen.captured.lines[definition.lineno - 1 : definition.end_lineno]
    margin = re.split(r"\S", lines[0], maxsplit=1)[0]
    before = [line.removeprefix(margin) for line in lines]
    return Diff(before, chosen.rewritten.body.rstrip("\n").split("\n"))


def tree(chosen: Specialisation) -> Code:
    import astor

    return Code(astor.dump_tree(ast.parse(chosen.source)))
