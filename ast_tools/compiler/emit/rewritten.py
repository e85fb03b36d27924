"""This module defines the compiler's result: text for the backend, and decisions for the report."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ast_tools.compiler.ir.decisions import Decision


@dataclass(frozen=True)
class Rewritten:
    """The functions of an emitted module. The backend writes the imports above them."""

    body: str  # function definitions, each under `@<decorator>`, the entry last
    origins: tuple[int, ...]  # for each line of `body`, the user's line that it came from
    entry: str  # takes the user's parameters, without their defaults and annotations
    decorator: str  # the name that compiles a function with the kernel's options
    bindings: Mapping[str, object]  # each other global that `body` reads, builtins aside
    taken: frozenset[str]  # every name in use, which the header must not bind anew
    decisions: tuple[Decision, ...] = ()
    schedule: tuple[str, ...] = ()  # what `optimize` chose, as decorators, outermost first
    converted: frozenset[str] = frozenset()  # variables of `locals=` that `body` casts explicitly

    def remaining_locals(self, declared: Mapping[str, object]) -> dict[str, object]:
        """Return the entries of `locals=` that explicit casts in `body` do not replace."""
        return {name: type_ for name, type_ in declared.items() if name not in self.converted}
