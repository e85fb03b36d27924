"""These functions find the outer values that a function can reach, from its bytecode alone.

An outer value is a global, a closure variable or a built-in. Numba freezes all of them into the
machine code, along with the tuple members and module attributes that the function reads of them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from ast_tools.backend import origins
from ast_tools.compiler.frontend.source import bytecode
from ast_tools.compiler.frontend.source.capture import lookup


def outer_values(function: FunctionType) -> dict[str, Any]:
    """Return the current value of each outer name that a function reads, if the name is bound."""
    code, values = function.__code__, {}
    for name in (*code.co_freevars, *bytecode.global_reads(code)):
        with contextlib.suppress(KeyError):
            values[name] = lookup(function, name)
    return values


def walk(
    scope: Mapping[str, object],
    attributes: Iterable[str],
    callee_of: Callable[[Any], FunctionType | None] = lambda value: None,
) -> Iterator[tuple[str, Any]]:
    """Yield a path, such as `settings.taps[0]`, and a value for all that `scope` can reach.

    The walk enters tuples, and the `attributes` of the user's modules. Where `callee_of` returns a
    function for a value, it enters that function's defaults and outer values too.
    """
    seen: set[object] = set()
    pending = [(name, value, frozenset(attributes)) for name, value in scope.items()]
    for path, value, names in pending:
        yield path, value
        if isinstance(value, tuple):
            pending += [(f"{path}[{at}]", member, names) for at, member in enumerate(value)]
        elif isinstance(value, ModuleType):
            if not origins.is_library(value.__name__) and (value, names) not in seen:
                seen.add((value, names))
                members = sorted(names & vars(value).keys())
                pending += [(f"{path}.{name}", vars(value)[name], names) for name in members]
        elif (function := callee_of(value)) and function not in seen:
            seen.add(function)
            names = frozenset(bytecode.attribute_reads(function.__code__))
            inner = {"__defaults__": function.__defaults__, **outer_values(function)}
            pending += [(f"{path}.{name}", member, names) for name, member in inner.items()]
