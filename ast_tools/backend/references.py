"""An entry of the cache refers to the program's own objects by number, and never copies them.

A fingerprint lists the objects that it reached: dispatchers, classes, large arrays, C functions.
Another process with the same fingerprint lists its counterparts in the same order. So stored code
raises that process's exception class, and points to that process's array.
"""

from __future__ import annotations

import ctypes
import hashlib
import io
import pickle
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba import types

from ast_tools.backend.fingerprint import Unstable
from ast_tools.backend.freezing import InlinedCopy
from ast_tools.backend.provenance import Provenance
from ast_tools.backend.settings import Recipe
from ast_tools.numba_api import callees, fallbacks, internals, serializing, threads
from ast_tools.numba_api.fallbacks import Fallback
from ast_tools.numba_api.images import Image
from ast_tools.numba_api.libraries import Address
from ast_tools.numba_api.pipelines import Emitted


class Mismatch(Exception):
    """A stored entry does not fit this process."""


class References:
    """The objects of a function and of its callees so far, with their addresses."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.images: dict[str, Image] = {}
        self._addresses: list[int] = []
        self._positions: dict[int, int] = {}  # by address
        self._object_at: dict[int, int] = {}  # by `id`
        self._seen: set[Provenance] = set()
        # This hashes which of the objects are one and the same, since the code may rely on that.
        self._pattern = hashlib.sha256()

    def add_own(self, provenance: Provenance) -> None:
        self._seen.add(provenance)
        pattern: list[object] = [provenance.key]
        for reference in provenance.objects:
            value = reference()
            self._object_at.setdefault(id(value), len(self.objects))
            self.objects.append(value)
            for address in _addresses_of(value):
                pattern.append(self._positions.setdefault(address, len(self._addresses)))
                self._addresses.append(address)
        self._pattern.update(repr(pattern).encode())

    def add_callee(self, provenance: Provenance) -> None:
        pending = [provenance]
        while pending:
            if (found := pending.pop()) not in self._seen:
                self.add_own(found)
                pending += [x.provenance for x in found.uses[: found.typing_uses] if x.provenance]

    def dumps(self, value: object) -> bytes:
        return self._pattern.digest() + _dumps(value, self._name)

    def loads(self, data: bytes) -> Any:
        if data[:32] != self._pattern.digest():
            raise Mismatch
        return _loads(data[32:], self._find)

    def _name(self, value: object) -> tuple[Any, ...] | None:
        if isinstance(value, Image):
            return "image", value.id
        if isinstance(value, Address):
            if value.address in self._positions:
                return "address", self._positions[value.address]
            for name, address in threads.pool_functions().items():
                if address == value.address:
                    return "pool", name
            raise Unstable("its code holds an address that only this process has")
        if isinstance(value, Fallback):
            return "fallback", value.pointer, *self._pack(value)
        if (position := self._position(value)) is not None:
            return "object", position
        return None

    def _position(self, value: object) -> int | None:
        if value is None or isinstance(value, ModuleType):
            return None
        if id(value) not in self._object_at and _must_be_shared(value):
            raise Unstable(f"its code refers to {value!r}, which another process could not find")
        return self._object_at.get(id(value))

    def _find(self, name: tuple[Any, ...]) -> Any:
        kind, first, *others = name
        if kind == "image":
            return self.images[first]
        if kind == "address":
            return Address(self._addresses[first])
        if kind == "pool":
            numba.get_num_threads()  # This starts the pool, as compiling the call would.
            return Address(threads.pool_functions()[first])
        if kind == "fallback":
            data, positions = others
            return _unpack(first, data, [self.objects[at] for at in positions])
        return self.objects[first]

    def _pack(self, fallback: Fallback) -> tuple[bytes, list[Any]]:
        """Pickle a fallback on its own, so that loading an entry need not unpickle it."""
        if fallback.packed is None:
            shared: list[Any] = []

            def name(value: object) -> int | None:
                if self._position(value) is None:
                    return None
                shared.append(value)
                return len(shared) - 1

            fallback.packed = _dumps(fallback.find(), name), shared
        data, shared = fallback.packed
        return data, [self._position(value) for value in shared]


def _unpack(pointer: str, data: bytes, shared: list[Any]) -> Fallback:
    if (known := fallbacks.by_pointer.get(pointer)) is not None:
        if known.packed is None or list(map(id, known.packed[1])) != list(map(id, shared)):
            raise Mismatch
        return known
    fallback = Fallback(pointer, lambda: _loads(data, shared.__getitem__))
    fallback.packed = data, shared
    return fallback


def _addresses_of(value: Any) -> list[int]:
    if isinstance(value, np.ndarray):
        return [id(value), value.ctypes.data]
    if isinstance(value, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return [id(value), ctypes.cast(value, ctypes.c_void_p).value or 0]
    return [id(value), *callees.code_addresses(value)]


def _must_be_shared(value: object) -> bool:
    """Return whether a copy of this value, made by pickling it, would not do in its place."""
    if isinstance(value, Emitted | InlinedCopy):
        return False
    return isinstance(value, Recipe | internals.CPUDispatcher | types.ClassType)


class _Pickler(internals.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return serializing.reduce(value) or super().reducer_override(value)


def _dumps(value: object, name: Callable[[object], Any]) -> bytes:
    class Pickler(_Pickler):
        persistent_id = staticmethod(name)  # type: ignore[assignment]

    Pickler(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


def _loads(data: bytes, find: Callable[[Any], Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        persistent_load = staticmethod(find)  # type: ignore[assignment]

    return Unpickler(io.BytesIO(data)).load()
