"""This module formats a step as the decorator that a user would write."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Shown:
    """The value of a keyword whose default is not false. It is left out if it has that default."""

    value: object
    default: object

    def __bool__(self) -> bool:
        return self.value != self.default

    def __repr__(self) -> str:
        return _format(self.value)


def format_step(name: str, *arguments: object, **keywords: object) -> str:
    """Format a call. Keywords that are false or empty are at their defaults, and are left out."""
    given = [*map(_format, arguments), *(f"{k}={_format(v)}" for k, v in keywords.items() if v)]
    return f"{name}({', '.join(given)})" if given else name


def _format(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_format(k)}: {_format(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
