"""These are the package's errors and warnings. A refusal shows a line, a cause and a remedy."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Span:
    """A place in the user's source. Columns count characters of `text`, from zero."""

    file: str
    line: int
    text: str = ""
    start: int = 0
    end: int = 0

    def __str__(self) -> str:
        place = f"  {self.file}:{self.line}"
        shown = self.text.strip()
        if not shown:
            return place
        indent = len(self.text) - len(self.text.lstrip())
        lead = _width(self.text[indent : self.start])
        carets = max(_width(self.text[self.start : self.end].rstrip()), 1)
        return f"{place}\n      {shown}\n      {' ' * lead}{'^' * carets}"


def _width(text: str) -> int:
    """Return the number of terminal columns that a text takes."""
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)


class TransformError(Exception):
    """A rewrite cannot be shown to keep the answer. This is raised before anything runs."""

    _shared_array = ""  # the array or list that iterations share, if that is the cause

    def __init__(
        self, summary: str, span: Span | None = None, cause: str = "", remedy: str = ""
    ) -> None:
        super().__init__(summary, span, cause, remedy)
        self.summary, self.span, self.cause, self.remedy = summary, span, cause, remedy

    def __str__(self) -> str:
        lines = [self.summary, str(self.span)] if self.span else [self.summary]
        return "\n".join(lines + [f"  {text}" for text in (self.cause, self.remedy) if text])


class UntriedRemedy(str):
    """A remedy that may not work. The compiler tries it, or finds another, before showing it."""


class PasteableRemedy(str):
    """A remedy that is a small piece of code to paste, and so is worth showing as a suggestion."""


class DependenceError(TransformError):
    """Two iterations or sections share a value, and the rewrite would change their order."""


class UnsupportedError(TransformError):
    """The code uses something that the rewrite does not understand, or is past a limit."""


class UntranslatableError(UnsupportedError):
    """Numba cannot type the function, and its NumPy cannot be translated."""


class SourceError(TransformError):
    """The function's source cannot be found, or is no longer what was imported."""


class GuardError(TransformError):
    """A guard failed under `run="must"`, which has no serial path to take."""


class Declined(Exception):
    """`njit` leaves the function to Numba. `explain()` shows the reason and the decisions.

    A function that `was_analysed` is compiled for one thread. Any other keeps `parallel=True`.
    """

    def __init__(
        self, reason: str, decisions: tuple[Any, ...] = (), was_analysed: bool = False
    ) -> None:
        super().__init__(reason)
        self.reason, self.decisions, self.was_analysed = reason, decisions, was_analysed


class GuardWarning(RuntimeWarning):
    """These arguments could break the rewrite, so the call ran the untransformed loop."""


class RaceWarning(RuntimeWarning):
    """Iterations of a `prange` loop depend on each other, so it runs in order, on one thread."""


# Tracebacks and pickles name the place that users import these from.
for _public in (*TransformError.__subclasses__(), TransformError, GuardWarning, RaceWarning):
    _public.__module__ = "ast_tools"
