"""The result of rewriting a function: text for the backend, and notes for the report."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Topic = Literal[
    "step", "combinator", "floats", "guard", "memory", "vector", "machine code", "passed over"
]


@dataclass(frozen=True)
class Note:
    """One sentence of `explain()`, about the loop or group of sections that starts on `line`."""

    subject: str  # "loop `i`", "sections", or "" for the whole function
    line: int
    topic: Topic
    text: str


@dataclass(frozen=True)
class Rewritten:
    """The functions of an emitted module. The backend writes the imports above them."""

    body: str  # function definitions, each under `@<decorator>`, the entry last
    origins: tuple[int, ...]  # for each line of `body`, the user's line that it came from
    entry: str  # takes the user's parameters, without their defaults and annotations
    decorator: str  # the name that compiles a function with the kernel's options
    bindings: Mapping[str, object]  # each other global that `body` reads, builtins aside
    taken: frozenset[str]  # every name in use, which the header must not bind anew
    notes: tuple[Note, ...] = ()
    schedule: tuple[str, ...] = ()  # what `optimize` chose, as decorators, outermost first
