"""The sentences that rewrites leave for `explain()`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Topic = Literal[
    "step", "combinator", "floats", "guard", "memory", "vector", "machine code", "passed over",
    "race", "trusted", "arrays", "in order", "untouched",
]  # fmt: skip
ON_THREADS = "on threads"  # the `brief` of every note that deals work out to threads


@dataclass(frozen=True)
class Suggestion:
    """A change that the user could make. `explain()` ends with the one of greatest weight."""

    text: str  # a whole sentence, with whatever is to be pasted between backticks
    weight: float  # roughly how many times faster it would make the note's loop


@dataclass(frozen=True)
class Note:
    """One sentence of `explain()`, about the loop or group of sections that starts on `line`."""

    subject: str  # "loop `i`", "sections", or "" for the whole function
    line: int
    topic: Topic
    text: str
    brief: str = ""  # a few words for the opening lines, such as "on threads"
    suggestion: Suggestion | None = None
