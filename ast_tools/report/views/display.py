"""One report, three looks: plain text, colours in a terminal, and HTML in a notebook."""

from __future__ import annotations

import io
import os
import sys
from typing import TYPE_CHECKING, Any

from ast_tools.report.views.printing import is_printing

if TYPE_CHECKING:
    from rich.text import Text

# Colours are fixed, background included, so that they suit light and dark notebooks alike.
BOX = (
    "background:#f8f8f8;color:#1f2328;padding:.6em .9em;margin:0;border-radius:4px;"
    "overflow-x:auto;line-height:1.4;text-align:left"
)
MONOSPACE = "font-family:ui-monospace,Menlo,Consolas,monospace;font-size:13px"
MUTED = "color:#656d76"
CELL = "text-align:left;vertical-align:top;border:0;padding:.1em 1.2em .1em 0"


class Shown:
    """`str()` is plain text. Only `print()` straight to a terminal adds colours to it."""

    def _plain(self) -> str:
        raise NotImplementedError

    def __rich__(self) -> Text:
        raise NotImplementedError

    def __str__(self) -> str:
        if wants_colour() and is_printing(sys._getframe().f_back):
            return _coloured(self.__rich__())
        return self._plain()

    def __repr__(self) -> str:
        return self._plain()


class View(Shown, str):
    """A string that also knows how to show itself."""

    def _plain(self) -> str:
        return str.__str__(self)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return str, (self._plain(),)


def wants_colour() -> bool:
    """Whether standard output is a terminal, and colours are welcome there."""
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    try:
        return sys.stdout.isatty()
    except (AttributeError, ValueError):  # there is no stream, or it is closed
        return False


def _coloured(text: Text) -> str:
    from rich.console import Console

    buffer = io.StringIO()
    console = Console(
        file=buffer, force_terminal=True, force_jupyter=False, color_system="standard"
    )
    console.print(text, soft_wrap=True, end="")
    return buffer.getvalue()


def python_text(code: str) -> Text:
    """Highlighted with the terminal's own sixteen colours, which suit its background."""
    from rich.syntax import Syntax

    text = Syntax(code, "python", theme="ansi_dark", background_color="default").highlight(code)
    text.justify = None
    if not code.endswith("\n"):
        text.rstrip()
    return text


def python_html(code: str) -> list[str]:
    """Each line, escaped and highlighted."""
    from pygments import highlight
    from pygments.formatters.html import HtmlFormatter
    from pygments.lexers.python import PythonLexer

    formatter = HtmlFormatter(nowrap=True, noclasses=True)
    return highlight(code, PythonLexer(stripnl=False), formatter).removesuffix("\n").split("\n")


def boxed(html: str) -> str:
    """The classes stop notebooks from reading a pair of `$` as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{BOX}">{html}</div>'


def preformatted(html: str) -> str:
    reset = "background:none;color:inherit;border:0;margin:0;padding:0;white-space:pre"
    return f'<pre style="{MONOSPACE};{reset}">{html}</pre>'


def table(rows: list[str], style: str = "") -> str:
    """Each of `rows` is the cells of one row."""
    body = "".join(f'<tr style="background:none">{row}</tr>' for row in rows)
    reset = "border:0;border-collapse:collapse;margin:0;color:inherit;font-size:13px"
    return f'<table style="{reset};table-layout:auto;{style}">{body}</table>'
