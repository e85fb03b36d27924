"""This registry gives a rewritten module the values that have no literal and no import."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# Weak references, by function and variable. No index is reused, so an old module's call of
# `captured` can fail, but cannot get another value.
_VALUES: dict[tuple[str, str], list[Callable[[], object]]] = {}


@dataclass(frozen=True, eq=False)
class _Box:
    """A wrapper for a value, such as a tuple, that does not support weak references."""

    value: object


def register(function: str, name: str, value: object, keep_alive: list[object]) -> int:
    """Offer a value to `captured` while both it and `keep_alive` live. Return its index."""
    known = _VALUES.setdefault((function, name), [])
    for index, reference in enumerate(known):
        if _unbox(found := reference()) is value:
            keep_alive.append(found)
            return index
    try:
        known.append(weakref.ref(value))
    except TypeError:
        keep_alive.append(_Box(value))
        known.append(weakref.ref(keep_alive[-1]))
    return len(known) - 1


def _unbox(found: object) -> object:
    return found.value if isinstance(found, _Box) else found


def captured(function: str, name: str, index: int = 0) -> Any:
    """Return the value that `name` had in the scope of `function`, when this process rewrote it.

    `index` tells apart functions of one name, such as the closures that a factory makes.
    """
    known = _VALUES.get((function, name), [])
    value = _unbox(known[index]()) if index < len(known) else None
    if value is None:
        raise LookupError(
            f"`{name}` belongs to a kernel `{function}` that this process does not hold: "
            f"assign `{name}` its value in place of this call"
        )
    return value
