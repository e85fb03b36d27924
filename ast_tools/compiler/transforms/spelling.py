"""A step as the decorator that a user would write."""

from __future__ import annotations

import json
from collections.abc import Mapping


def spelt(name: str, *arguments: object, **keywords: object) -> str:
    """Keywords that are false or empty are at their defaults, and are left out."""
    given = [*map(_value, arguments), *(f"{k}={_value(v)}" for k, v in keywords.items() if v)]
    return f"{name}({', '.join(given)})" if given else name


def _value(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_value(k)}: {_value(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
