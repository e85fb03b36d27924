"""A report is shown as plain text, in colour in a terminal, or as HTML in a notebook."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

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


class View(str):
    """A report whose `str` and `repr` are plain text, and which `rich` and notebooks colour."""

    def __repr__(self) -> str:
        return str(self)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return str, (str(self),)


def python_text(code: str) -> Text:
    """Highlight code in the terminal's own sixteen colours, which suit its background."""
    from rich.syntax import Syntax

    text = Syntax(code, "python", theme="ansi_dark", background_color="default").highlight(code)
    text.justify = None
    if not code.endswith("\n"):
        text.rstrip()
    return text


def python_html(code: str) -> list[str]:
    """Return each line of code as escaped and highlighted HTML."""
    from pygments import highlight
    from pygments.formatters.html import HtmlFormatter
    from pygments.lexers.python import PythonLexer

    formatter = HtmlFormatter(nowrap=True, noclasses=True)
    return highlight(code, PythonLexer(stripnl=False), formatter).removesuffix("\n").split("\n")


def boxed(html: str) -> str:
    """Wrap HTML in a box, whose classes stop notebooks from reading `$...$` as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{BOX}">{html}</div>'


def preformatted(html: str) -> str:
    reset = "background:none;color:inherit;border:0;margin:0;padding:0;white-space:pre"
    return f'<pre style="{MONOSPACE};{reset}">{html}</pre>'


def table(rows: list[str], style: str = "") -> str:
    """Build an HTML table. Each of `rows` is the HTML of one row's cells."""
    body = "".join(f'<tr style="background:none">{row}</tr>' for row in rows)
    reset = "border:0;border-collapse:collapse;margin:0;color:inherit;font-size:13px"
    return f'<table style="{reset};table-layout:auto;{style}">{body}</table>'
