"""This module defines `effects`, with which the user declares what an opaque helper writes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any, TypeVar

T = TypeVar("T")
_WRITES = "_ast_tools_writes"
_MAX_ARGUMENTS = 256  # A written `*args` stands for every position up to this.


def effects(writes: Iterable[str | int] = ()) -> Callable[[T], T]:
    """Declare that a helper, which analysis cannot read, writes these parameters and nothing else.

    The helper may read any argument, and may run on several threads at once. `writes` holds names,
    or positions where parameters have no names, as under `ctypes`. Nothing checks the claim.
    """
    given = (writes,) if isinstance(writes, str) else writes
    if not isinstance(given, Iterable):
        hint = ": call it, as in @effects(writes=())" if callable(given) else ""
        raise TypeError(f"effects takes the names of parameters, not {writes!r}{hint}")
    wanted = tuple(given)
    for place in wanted:
        if type(place) not in (str, int):
            raise TypeError(f"writes must hold names or positions of parameters, not {place!r}")

    def declare(helper: T) -> T:
        if not can_declare(helper):
            raise TypeError(f"effects goes on a function of your own, not on {helper!r}")
        for place in wanted:
            _slots(helper, place)  # This raises if the helper has no such parameter.
        vars(helper)[_WRITES] = wanted  # Decorators above this one copy it.
        return helper

    return declare


def can_declare(helper: object) -> bool:
    return callable(helper) and isinstance(getattr(helper, "__dict__", None), dict)


def declared_writes(helper: object) -> tuple[str | int, ...] | None:
    """Return the names and positions that `effects` says a helper writes, or None if undeclared."""
    wanted = vars(helper).get(_WRITES) if can_declare(helper) else None
    return None if wanted is None else tuple(at for x in wanted for at in _slots(helper, x))


def _slots(helper: Any, place: str | int) -> list[str | int]:
    """Return the positions and the keyword by which a call can pass this parameter."""
    source = getattr(helper, "py_func", None) or getattr(helper, "__wrapped__", helper)
    if not isinstance(source, FunctionType):
        count = len(getattr(helper, "argtypes", None) or ())
        if isinstance(place, str) or place < 0 or count and place >= count:
            raise ValueError(f"{helper!r} has no parameter {place!r}: give a position, from 0")
        return [place]
    parameters = list(inspect.signature(source).parameters.values())
    if getattr(helper, "_defn", None) is source:  # An `@intrinsic` takes a typing context first.
        del parameters[0]
    for at, parameter in enumerate(parameters):
        if place in (at, parameter.name):
            starred = parameter.kind is parameter.VAR_POSITIONAL
            return [*range(at, _MAX_ARGUMENTS)] if starred else [at, parameter.name]
    names = ", ".join(f"`{parameter.name}`" for parameter in parameters) or "none"
    raise ValueError(f"`{source.__name__}` has no parameter {place!r}: it has {names}")
