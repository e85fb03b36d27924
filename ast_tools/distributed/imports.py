"""Checking that the modules which a worker imports hold the client's helpers and constants."""

from __future__ import annotations

import contextlib
import enum
import hashlib
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ast_tools.backend import origins
from ast_tools.compiler.frontend.source import bytecode
from ast_tools.compiler.frontend.source.capture import lookup
from ast_tools.errors import UnsupportedError
from ast_tools.numba_api import internals


def digest_helpers(bindings: Mapping[str, object], names: frozenset[str]) -> dict[str, bytes]:
    """A digest of each function and constant that code with these globals can reach, by its path.

    `names` holds the attributes that the code reads, any of which may be a module's.
    """
    digests: dict[str, bytes] = {}
    seen: set[object] = set()
    pending: list[tuple[str, Any, frozenset[str]]] = [(*pair, names) for pair in bindings.items()]
    for path, value, names in pending:
        value = value if isinstance(value, ModuleType) else getattr(value, "py_func", value)
        if isinstance(value, ModuleType):
            if not origins.is_library(value.__name__) and (value, names) not in seen:
                seen.add((value, names))
                members = sorted(names & vars(value).keys())
                pending += [(f"{path}.{name}", vars(value)[name], names) for name in members]
        elif _is_compiled_as_written(value):
            code = value.__code__
            if not bytecode.has_rewritten_asserts(code):
                digests[path] = _digest(bytecode.essence(code, with_lines=False))
            if value not in seen:
                seen.add(value)
                names = frozenset(bytecode.attribute_reads(code))
                pending.append((f"{path}.__defaults__", value.__defaults__, names))
                for name in (*code.co_freevars, *bytecode.global_reads(code)):
                    with contextlib.suppress(KeyError):
                        pending.append((f"{path}.{name}", lookup(value, name), names))
        elif isinstance(value, tuple):
            digests[path] = _digest(len(value))
            pending += [(f"{path}[{at}]", member, names) for at, member in enumerate(value)]
        elif isinstance(value, np.ndarray | np.generic):
            if not value.dtype.hasobject and not value.dtype.names:
                digests[path] = _digest((value.dtype.str, value.shape), value.tobytes())
        elif value is None or isinstance(value, int | float | complex | str | bytes | enum.Enum):
            digests[path] = _digest(bytecode.essence(value))
    return digests


def check_helpers(wanted: Mapping[str, bytes], found: Mapping[str, bytes]) -> None:
    for path, digest in wanted.items():
        if found.get(path, digest) != digest:
            raise UnsupportedError(
                "distribute cannot run this kernel on a worker whose modules differ",
                cause=f"`{path}` has other code, or another value, than it has on the client.",
                remedy="Install the same module on the workers and restart them. Pass a value "
                "that the client changes as an argument.",
            )


def _is_compiled_as_written(value: Any) -> bool:
    """Numba never runs the body of a library's function, or of one that has an `@overload`."""
    if not isinstance(value, FunctionType) or origins.is_library(value.__module__):
        return False
    return not internals.overloads_of(value) or internals.is_jitable(value)


def _digest(description: object, data: bytes = b"") -> bytes:
    return hashlib.sha256(ascii(description).encode() + data).digest()
