"""This module formats a step as the decorator that a user would write."""

from __future__ import annotations

import json
from collections.abc import Mapping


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
