"""This module records each known version of a source file. `capture` picks the one that matches."""

from __future__ import annotations

import contextlib
import importlib.util
import linecache
from collections.abc import Iterable, Iterator, Mapping
from types import FunctionType
from typing import Any

# The texts of each file name, oldest first. The inner dictionary is an ordered set.
_SEEN: dict[str, dict[str, None]] = {}


def record_source(function: FunctionType) -> None:
    """Keep the text of the function's file, which may be edited or gone when it is needed."""
    filename = function.__code__.co_filename
    add(filename, [_read_linecache(filename, function.__globals__)])
    linecache.checkcache(filename)
    add(filename, [_read_linecache(filename, function.__globals__)])


def add(filename: str, texts: Iterable[str]) -> None:
    """Record texts of a file, the likeliest last."""
    seen = _SEEN.setdefault(filename, {})
    for text in filter(None, texts):
        seen.pop(text, None)
        seen[text] = None


def candidates(filename: str, scope: Mapping[str, Any]) -> Iterator[str]:
    """Yield each distinct text that the file may have had at import, the likeliest first."""
    tried = {""}
    for text in _texts(filename, scope):
        if text not in tried:
            tried.add(text)
            yield text


def _texts(filename: str, scope: Mapping[str, Any]) -> Iterator[str]:
    yield from reversed(list(_SEEN.get(filename, ())))
    yield _read_linecache(filename, scope)
    linecache.checkcache(filename)
    yield _read_linecache(filename, scope)
    # For a module in an archive, linecache assumes UTF-8 and ends lines at form feeds.
    with contextlib.suppress(AttributeError, KeyError, OSError, SyntaxError, ValueError):
        yield importlib.util.decode_source(scope["__loader__"].get_data(filename))


def _read_linecache(filename: str, scope: Mapping[str, Any]) -> str:
    try:
        lines = linecache.getlines(filename, scope if isinstance(scope, dict) else None)
    except (SyntaxError, ValueError):
        return ""
    text = "".join(line if line.endswith(("\n", "\r")) else line + "\n" for line in lines)
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
