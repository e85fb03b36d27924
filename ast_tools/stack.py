"""The names that a definition can see."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

__all__ = ["SymbolTable"]


@dataclass(eq=False)
class SymbolTable(Mapping[str, Any]):
    """A mapping that looks in `locals`, then in `globals`. A pass may add names to either."""

    locals: MutableMapping[str, Any]
    globals: MutableMapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.locals[name] if name in self.locals else self.globals[name]

    def __iter__(self) -> Iterator[str]:
        return iter({**self.globals, **self.locals})

    def __len__(self) -> int:
        return len(self.locals.keys() | self.globals.keys())
