"""This module decides whether a compiled callee's source still describes its machine code.

Numba freezes the outer values that a function reads, and the contents of those that are arrays. We
therefore take a snapshot of them after each compilation. The analysis reads a callee in the scope
that it was compiled in, and inlines it only if that scope's contents are known to be unchanged.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from ast_tools.backend import origins
from ast_tools.backend.reachability import outer_values, walk
from ast_tools.compiler.frontend.source import bytecode
from ast_tools.host.frozen import is_copied
from ast_tools.numba_api import callees
from ast_tools.numba_api.callees import Flags
from ast_tools.numba_api.dispatchers import fixed_signatures

_SNAPSHOT = "ast_tools_snapshot"  # a key in the metadata of Numba's compile result


@dataclass(frozen=True)
class FrozenState:
    """The outer values and flags that some compile results of one function share."""

    scope: Mapping[str, object]
    flags: Flags | None  # None if they are unknown, or differ between the results
    is_confirmed: bool  # The scope's arrays and modules are known to be unchanged.
    is_stale: bool  # An array or module has changed, or the results had different scopes.


def frozen_state(function: Any, results: Sequence[Any]) -> FrozenState:
    """Return what Numba froze into these compile results of a Python function."""
    current = outer_values(function)
    scopes, is_confirmed, is_stale = [], bool(results), False
    for result in results:
        if snapshot := (result.metadata or {}).get(_SNAPSHOT):
            scope, contents = snapshot
            is_stale |= not is_same_scope(contents, _mutable_contents(function, scope))
        else:  # It was compiled before this module was imported, or came from Numba's cache.
            kept = callees.frozen_globals(result)
            scope = {name: kept.get(name, value) for name, value in current.items()}
            is_confirmed &= result.metadata is not None and not _mutable_contents(function, scope)
        scopes.append(scope)
    is_stale |= not all(is_same_scope(scope, scopes[0]) for scope in scopes)
    flags = {callees.flags_of(result) for result in results}
    shared = flags.pop() if len(flags) == 1 else None
    scope = scopes[0] if scopes else current
    return FrozenState(scope, shared, is_confirmed and not is_stale, is_stale)


def can_rebuild(dispatcher: Any) -> bool:
    """Return whether compiling a dispatcher's source now would give the code that it runs."""
    if callees.has_own_pipeline(dispatcher):
        return False
    state = frozen_state(dispatcher.py_func, list(dispatcher.overloads.values()))
    if state.is_stale or not is_same_scope(state.scope, outer_values(dispatcher.py_func)):
        return False
    return state.is_confirmed or not fixed_signatures(dispatcher)


def is_unchanged(function: Any, results: Sequence[Any]) -> bool:
    """Return whether compile results are known to have frozen the current outer values."""
    state = frozen_state(function, results)
    return state.is_confirmed and is_same_scope(state.scope, outer_values(function))


def _mutable_contents(function: FunctionType, scope: Mapping[str, object]) -> dict[str, object]:
    """Return, by path, a hash of each frozen array, and each value read from a user's module."""
    names = {name for code in bytecode.walk_code(function.__code__) for name in code.co_names}
    contents: dict[str, object] = {}
    for path, value in walk(scope, names):
        if "." in path:  # The value was reached through a module's attribute.
            contents[path] = value
        if is_copied(value):
            contents[f"{path}[...]"] = hashlib.sha256(value.tobytes()).hexdigest()
    return contents


def is_same_scope(one: Mapping[str, object], other: Mapping[str, object]) -> bool:
    def equal(a: object, b: object) -> bool:
        is_plain = type(a) is type(b) and type(a) in (int, float, complex, str)
        return a is b or (is_plain and repr(a) == repr(b))

    return one.keys() == other.keys() and all(equal(one[name], other[name]) for name in one)


def take_snapshot(dispatcher: Any, result: Any) -> None:
    function = dispatcher.py_func
    # A function with its own pipeline, as all emitted ones have, is never inlined or rebuilt.
    if result.metadata is None or callees.has_own_pipeline(dispatcher):
        return
    if isinstance(function, FunctionType) and not origins.is_library(function.__module__):
        scope = outer_values(function)
        result.metadata[_SNAPSHOT] = scope, _mutable_contents(function, scope)


callees.after_each_compilation(take_snapshot)
