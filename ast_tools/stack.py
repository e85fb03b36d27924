"""This module builds symbol tables, the names that a definition can see, from the call stack."""

from __future__ import annotations

import functools
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar

__all__ = ["SymbolTable", "get_symbol_table", "inspect_enclosing_env", "inspect_symbol_table"]

T = TypeVar("T")
_Functions = Iterable[Callable[..., Any]] | None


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


def copy_frame_locals(frame: FrameType) -> dict[str, Any]:
    """Copy a frame's variables, without leaving the frame extra references to their values.

    Before Python 3.13, reading a function's `f_locals` fills a dictionary that the frame keeps, so
    a value outlives `del`. Python refills the dictionary on demand, so we empty it if unused.
    """
    code, snapshot = frame.f_code, frame.f_locals
    found = dict(snapshot)
    if sys.version_info < (3, 13) and code.co_flags & inspect.CO_OPTIMIZED:
        # The three references are those of the frame, the variable and the argument.
        if sys.getrefcount(snapshot) == 3 and frame.f_trace is None:
            for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                snapshot.pop(name, None)
    return found


def get_symbol_table(decorators: _Functions = None, copy_locals: bool = False) -> SymbolTable:
    """Return the names of every frame on the stack except those of `decorators`. Inner frames win.

    With `copy_locals`, locals keep their present values. Writing to the table changes no frame.
    """
    skipped = {function.__code__ for function in (get_symbol_table, *(decorators or ()))}
    locals_: list[dict[str, Any]] = []
    globals_: dict[int, dict[str, Any]] = {}
    frame = inspect.currentframe()
    while frame:
        if frame.f_code not in skipped:
            locals_.append(copy_frame_locals(frame) if copy_locals else frame.f_locals)
            globals_.setdefault(id(frame.f_globals), frame.f_globals)
        frame = frame.f_back
    return SymbolTable(ChainMap({}, *locals_), ChainMap({}, *globals_.values()))


def inspect_symbol_table(
    fn: Callable[..., T], *, decorators: _Functions = None
) -> Callable[..., T]:
    """Wrap `fn`, so that each call gets the caller's table as an extra first argument."""
    skipped = list(decorators or ())

    @functools.wraps(fn)
    def with_table(*args: Any, **kwargs: Any) -> T:
        return fn(get_symbol_table([with_table, *skipped]), *args, **kwargs)

    return with_table


def inspect_enclosing_env(
    fn: Callable[..., T], *, decorators: _Functions = None, st: Mapping[str, Any] | None = None
) -> Callable[..., T]:
    """Wrap `fn` to get a dict of the caller's names first. `st` overrides locals and globals."""

    @functools.wraps(fn)
    def with_names(table: SymbolTable, /, *args: Any, **kwargs: Any) -> T:
        return fn({**table, **(st or {})}, *args, **kwargs)

    return inspect_symbol_table(with_names, decorators=decorators)
