"""A worker imports helpers and constants by name. They must match those on the client."""

from __future__ import annotations

import enum
import hashlib
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ast_tools.backend import origins, reachability
from ast_tools.compiler.frontend.source import bytecode
from ast_tools.errors import UnsupportedError
from ast_tools.numba_api import callees


def digest_helpers(bindings: Mapping[str, object], names: frozenset[str]) -> dict[str, bytes]:
    """Hash each function and constant that code with these globals can reach, keyed by its path.

    `names` holds the attributes that the code reads, any of which may be a module's.
    """
    digests: dict[str, bytes] = {}
    for path, value in reachability.walk(bindings, names, _compiled_function):
        if function := _compiled_function(value):
            if not bytecode.has_rewritten_asserts(function.__code__):
                digests[path] = _digest(
                    bytecode.structural_key(function.__code__, with_lines=False)
                )
        elif isinstance(value, tuple):
            digests[path] = _digest(len(value))
        elif isinstance(value, np.ndarray | np.generic):
            if not value.dtype.hasobject and not value.dtype.names:
                digests[path] = _digest((value.dtype.str, value.shape), value.tobytes())
        elif value is None or isinstance(value, int | float | complex | str | bytes | enum.Enum):
            digests[path] = _digest(bytecode.structural_key(value))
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


def _compiled_function(value: Any) -> FunctionType | None:
    """Return the Python function if Numba runs its body: not a library's, nor an overload."""
    function = value if isinstance(value, ModuleType) else getattr(value, "py_func", value)
    if not isinstance(function, FunctionType) or origins.is_library(function.__module__):
        return None
    return function if not callees.overloads_of(function) or callees.is_jitable(function) else None


def _digest(description: object, data: bytes = b"") -> bytes:
    return hashlib.sha256(ascii(description).encode() + data).digest()
