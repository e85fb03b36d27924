"""Whether the source of a compiled function still says what its machine code does.

Numba freezes the outer values that a function reads, and the contents of those that are arrays. A
callee is therefore read in the scope that it was compiled in, and put in line only where that
scope is confirmed.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ast_tools.backend import origins
from ast_tools.compiler.frontend.source import bytecode
from ast_tools.compiler.frontend.source.capture import lookup
from ast_tools.numba_api import callees, internals
from ast_tools.numba_api.callees import Flags

LARGEST_FROZEN_ARRAY = 10**6
"""In bytes. Numba refers to a larger global array by its address."""

_SNAPSHOT = "ast_tools_snapshot"  # a key in the metadata of Numba's compile result


@dataclass(frozen=True)
class Frozen:
    """What all the given compilations of one function agree on."""

    scope: Mapping[str, object]  # the outer values that it was compiled with
    flags: Flags | None  # None if they are not known, or differ between the compilations
    is_confirmed: bool  # its arrays and modules are known to hold what they held then
    is_lost: bool  # they are known to have changed, or the compilations had different scopes


def frozen(function: Any, compilations: Sequence[Any]) -> Frozen:
    """`compilations` are Numba's compile results."""
    today = _scope(function)
    scopes, is_confirmed, is_lost = [], bool(compilations), False
    for compiled in compilations:
        if snapshot := (compiled.metadata or {}).get(_SNAPSHOT):
            scope, contents = snapshot
            is_lost |= not _is_same(contents, _contents(function, scope))
        else:  # It was compiled before this package was loaded, or came from Numba's cache.
            kept = callees.frozen_globals(compiled)
            scope = {name: kept.get(name, value) for name, value in today.items()}
            is_confirmed &= compiled.metadata is not None and not _contents(function, scope)
        scopes.append(scope)
    is_lost |= not all(_is_same(scope, scopes[0]) for scope in scopes)
    flags = {callees.flags_of(compiled) for compiled in compilations}
    agreed = flags.pop() if len(flags) == 1 else None
    return Frozen(scopes[0] if scopes else today, agreed, is_confirmed and not is_lost, is_lost)


def can_rebuild(dispatcher: Any) -> bool:
    """Whether compiling its source again, today, gives what its callers would otherwise get."""
    if callees.has_own_pipeline(dispatcher):
        return False
    found = frozen(dispatcher.py_func, list(dispatcher.overloads.values()))
    if found.is_lost or not _is_same(found.scope, _scope(dispatcher.py_func)):
        return False
    return found.is_confirmed or not internals.fixed_signatures(dispatcher)


def _scope(function: FunctionType) -> dict[str, object]:
    code, scope = function.__code__, {}
    for name in (*code.co_freevars, *bytecode.global_reads(code)):
        with contextlib.suppress(KeyError):
            scope[name] = lookup(function, name)
    return scope


def _contents(function: FunctionType, scope: Mapping[str, object]) -> dict[str, object]:
    """A digest of each array in the scope, and each attribute that is read of a user's module."""
    names = sorted({name for code in bytecode.nested(function.__code__) for name in code.co_names})
    seen: set[ModuleType] = set()

    def inside(path: str, value: Any) -> Iterator[tuple[str, object]]:
        if isinstance(value, np.ndarray | np.void) and value.nbytes <= LARGEST_FROZEN_ARRAY:
            yield f"{path}[...]", hashlib.sha256(value.tobytes()).hexdigest()
        elif isinstance(value, tuple):
            for at, member in enumerate(value):
                yield from inside(f"{path}[{at}]", member)
        elif isinstance(value, ModuleType) and not origins.is_library(value.__name__):
            if value not in seen:
                seen.add(value)
                for name in filter(vars(value).__contains__, names):
                    yield f"{path}.{name}", vars(value)[name]
                    yield from inside(f"{path}.{name}", vars(value)[name])

    return dict(pair for name, value in scope.items() for pair in inside(name, value))


def _is_same(one: Mapping[str, object], other: Mapping[str, object]) -> bool:
    def equal(a: object, b: object) -> bool:
        is_plain = type(a) is type(b) and type(a) in (int, float, complex, str)
        return a is b or is_plain and repr(a) == repr(b)

    return one.keys() == other.keys() and all(equal(one[name], other[name]) for name in one)


def _take_snapshot(dispatcher: Any, compiled: Any) -> None:
    function = dispatcher.py_func
    is_copy = isinstance(dispatcher, internals.Inner | internals.Delegating)
    if isinstance(function, FunctionType) and compiled.metadata is not None and not is_copy:
        if not origins.is_library(function.__module__):
            scope = _scope(function)
            compiled.metadata[_SNAPSHOT] = scope, _contents(function, scope)


callees.after_each_compilation(_take_snapshot)
