"""How a rewritten module reaches a value that it can neither spell out nor import."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# An index is never given to a second value, so that an old text cannot get the wrong one.
_VALUES: dict[tuple[str, str], list[Callable[[], object]]] = {}


@dataclass(frozen=True, eq=False)
class _Box:
    """Holds a value, such as a tuple, that cannot be referred to weakly."""

    value: object


def register(function: str, name: str, value: object, held: list[object]) -> int:
    """Make a value available to `captured` for as long as `held` lives, and give its index."""
    known = _VALUES.setdefault((function, name), [])
    for index, reference in enumerate(known):
        if _unboxed(found := reference()) is value:
            held.append(found)
            return index
    try:
        known.append(weakref.ref(value))
    except TypeError:
        held.append(_Box(value))
        known.append(weakref.ref(held[-1]))
    return len(known) - 1


def _unboxed(found: object) -> object:
    return found.value if isinstance(found, _Box) else found


def captured(function: str, name: str, index: int = 0) -> Any:
    """The value that `name` had in the scope of `function`, when this process rewrote it.

    `index` tells apart functions of one name, such as the closures that a factory makes.
    """
    known = _VALUES.get((function, name), [])
    value = _unboxed(known[index]()) if index < len(known) else None
    if value is None:
        raise LookupError(
            f"`{name}` belongs to a kernel `{function}` that this process does not hold: "
            f"assign `{name}` its value in place of this call"
        )
    return value
