"""This module finds the extensions of Numba that a compilation may use, apart from libraries' own.

An `@overload` of the user's function is reached through that function. One of an operator, a method
or a NumPy function is *implicit*: code can use it without naming anything that leads to it.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from types import FunctionType
from typing import Any

import numpy as np
from numba import types

from ast_tools.backend import origins
from ast_tools.backend.callees import can_rebuild, is_same_scope
from ast_tools.backend.reachability import outer_values
from ast_tools.numba_api.registrations import Index, Registration

# Numba's own implementations may read any attribute that one of these has.
_BUILT_IN = (np.ndarray, int, float, complex, str, list, dict, set)


def _is_users(registration: Registration) -> bool:
    definition = getattr(registration.definition, "func", registration.definition)  # a `partial`
    module = getattr(definition, "__module__", None)
    if module == "numba.core.extending":  # This is the overload that `register_jitable` makes.
        module = getattr(registration.target, "__module__", module)
    return isinstance(module, str) and not origins.is_library(module)


_index = Index(_is_users)
_scopes: dict[Registration, dict[str, Any]] = {}  # each overload's outer values, until it is used
refresh = _index.refresh


def registered_for(function: object) -> list[Registration]:
    return _index.by_target.get(id(function), [])


def implicit(names: Container[str]) -> Iterator[Registration]:
    """Yield the implicit registrations that could affect code with these attribute names."""
    for each in _index.all:
        if each.attribute:
            applies = each.attribute in names or any(hasattr(x, each.attribute) for x in _BUILT_IN)
        else:
            module = getattr(each.target, "__module__", None) or type(each.target).__module__
            applies = origins.is_library(module)
        # A typing template has no effect without a lowering, which names the types that it is for.
        # Code that meets a type of an extension is never cached.
        if applies and (each.overload or (each.details and all(map(_is_numbas, each.details)))):
            yield each


def _is_numbas(kind: Any) -> bool:
    kind = kind.dtype if isinstance(kind, types.VarArg) else kind
    return origins.is_library((kind if isinstance(kind, type) else type(kind)).__module__)


def has_been_used(registration: Registration) -> bool:
    return bool(registration.dispatchers())


def is_current(registration: Registration) -> bool:
    """Return whether the code that Numba keeps for an overload is what it would compile now."""
    if not isinstance(registration.definition, FunctionType):
        return True
    scope, compiled = outer_values(registration.definition), registration.dispatchers()
    if not compiled:
        _scopes[registration] = scope
    is_same = is_same_scope(_scopes.setdefault(registration, scope), scope)
    # Code from Numba's own cache has no metadata, and may be older than any of its source.
    is_fresh = all(x.metadata is not None for each in compiled for x in each.overloads.values())
    return is_same and is_fresh and all(map(can_rebuild, compiled))
