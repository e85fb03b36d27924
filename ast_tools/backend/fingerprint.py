"""A kernel's fingerprint hashes its code, steps, options and outer values, for its cache key.

It is computed from bytecode and values, without reading any source. A value is hashed completely or
not at all: one of an unknown kind raises `Unstable`, and the kernel is then not cached.
"""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import hashlib
import os
import struct
import sys
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from llvmlite import ir as llvm
from numba import types

from ast_tools.backend import cache, origins
from ast_tools.backend.callees import LARGEST_FROZEN_ARRAY, can_rebuild
from ast_tools.backend.reachability import outer_values
from ast_tools.backend.settings import Recipe
from ast_tools.compiler.frontend.source import bytecode
from ast_tools.declarations import declared_writes
from ast_tools.host.environment import VERIFYING
from ast_tools.host.target import host
from ast_tools.numba_api import callees, dispatchers, internals

# A macro's argument runs at compile time, and could read the outside world with these.
_IMPURE = (id, open, input, eval, globals, vars, __import__, np.load, np.loadtxt, np.fromfile)
# By calling one of these, an `@intrinsic` ties its code to the process that compiled it.
_LINKING = frozenset(("add_symbol", "address_of_symbol", "load_library_permanently"))
# The text of these types says everything about them.
_PLAIN_TYPES = (
    types.Number, types.Boolean, types.NoneType, types.UnicodeType, types.NPDatetime,
    types.NPTimedelta, types.Record, types.CharSeq, types.UnicodeCharSeq, types.SliceType,
    types.RangeType, types.NumPyRandomGeneratorType, types.RawPointer,
)  # fmt: skip


class Unstable(Exception):
    """A value cannot be hashed in a way that shows whether another process has the same value."""


def fingerprint(kernel: Recipe | FunctionType) -> str:
    """Hash a kernel, with every global and closure value that it can reach through any callee."""
    return _Digest(kernel).of(kernel)


def try_fingerprint(kernel: Recipe | FunctionType) -> str | None:
    try:
        return fingerprint(kernel)
    except Unstable:
        return None


def cache_key(state: str, is_reference: bool, arguments: internals.Arguments) -> str:
    """Hash the fingerprint `state` with the argument types, the target and the installation."""
    return _Digest().of((state, is_reference, arguments, internals.target(), installation()))


class FingerprintEntry(cache.Entry):
    """The cache entry for one signature of a kernel whose fingerprint is `state`.

    Its dependencies are the user's modules that extend Numba, because a kernel can use an
    `@overload` of a method or of a NumPy function without naming it. They are not in the key, which
    would then change with whatever else had been imported.
    """

    def __init__(
        self, kernel: Recipe, state: str, is_reference: bool, arguments: internals.Arguments
    ) -> None:
        super().__init__(cache.path_of(cache_key(state, is_reference, arguments)))
        self._kernel, self._state = kernel, state

    def save(self, result: Any, metadata: object) -> None:
        # Do not cache `objmode` blocks (`lifted`), or code whose globals changed while it compiled.
        if not result.lifted and try_fingerprint(self._kernel) == self._state:
            with contextlib.suppress(Unstable):
                self._store(result._replace(type_annotation=""), metadata, _list_extensions(result))

    def _are_current(self, dependencies: list[_Extension]) -> bool:
        """Return whether each file is unchanged, and each used overload is registered as it was."""
        present = callees.overloads_by_module()
        for module, used, path, stamp in dependencies:
            if module in sys.modules:
                path = getattr(sys.modules[module], "__file__", None)
            overloads = dict(enumerate(function for function, _ in present.get(module, ())))
            if _stamp(path) != stamp or not used.keys() <= overloads.keys():
                return False
            if any(_Digest().of(overloads[at]) != digest for at, digest in used.items()):
                return False
        return True


# A module's name, a digest of each used overload by position, its file, and that file's `_stamp`.
_Extension = tuple[str, dict[int, str], str | None, tuple[int, int] | None]


def _list_extensions(result: Any) -> list[_Extension]:
    found = []
    for module, overloads in sorted(callees.overloads_by_module(result).items()):
        if not origins.is_library(module):
            path = getattr(sys.modules.get(module), "__file__", None)
            used = {at: _Digest().of(f) for at, (f, is_used) in enumerate(overloads) if is_used}
            found.append((module, used, path, _stamp(path)))
    return found


@functools.cache
def installation() -> str:
    """Describe this package's files, the libraries' versions, the host and the debugging modes."""
    versions = [sys.modules["ast_tools"].__version__, np.__version__, *internals.versions()]
    ours = [_stamp(path) for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return repr((sys.version, sys.flags.optimize, VERIFYING, versions, ours, host()))


def _stamp(path: str | Path | None) -> tuple[int, int] | None:
    try:
        status = os.stat(path or "")
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class _Digest:
    """A hash of one value and all that it refers to. `root` is the kernel being fingerprinted."""

    def __init__(self, root: object = None) -> None:
        self._root = root
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, object]] = {}  # Keeping each value keeps its id unique.
        self._modules: list[ModuleType] = []
        self._names: set[str] = set()  # every global or attribute name in the code hashed so far

    def of(self, value: object) -> str:
        try:
            self._add(value)
            self._add_attributes()
        except RecursionError:
            raise Unstable from None
        if self._names & _LINKING:
            raise Unstable
        return self._hash.hexdigest()

    def _write(self, *parts: object) -> None:
        self._hash.update(ascii(parts).encode())

    def _add_attributes(self) -> None:
        """Look up all of `_names` in each user's module, which could be passed to any function."""
        done: set[tuple[int, str]] = set()
        while pending := [
            (index, name)
            for index in range(len(self._modules))
            for name in sorted(self._names)
            if (index, name) not in done
        ]:
            done.update(pending)
            for index, name in pending:
                try:
                    value = getattr(self._modules[index], name)
                except AttributeError:
                    continue
                except Exception:  # The module has its own `__getattr__`.
                    raise Unstable from None
                path = f"{self._modules[index].__name__}.{name}"
                if isinstance(value, ModuleType) and value.__name__ == path:
                    # Its name is not hashed, since a submodule is absent until it is imported.
                    if value not in self._modules:
                        self._modules.append(value)
                else:
                    self._write(path)
                    self._add(value)

    def _add(self, value: Any) -> None:
        kind = type(value)
        self._write(kind.__module__, kind.__qualname__)
        if value is None or value is ... or kind in (bool, str, bytes, range):
            self._write(value)
        elif kind is int:
            self._write(hex(value))
        elif kind in (float, complex):
            self._write(struct.pack("dd", value.real, value.imag))
        elif kind in (tuple, list):
            self._write(len(value))
            for member in value:
                self._add(member)
        elif kind is dict:
            self._add(list(value.items()))
        elif kind in (set, frozenset) and all(type(member) in (str, int) for member in value):
            self._write(sorted(map(repr, value)))
        elif kind is slice:
            self._add((value.start, value.stop, value.step))
        elif isinstance(value, np.dtype):
            self._write(value, value.descr if value.names is None else value.fields)
        elif kind is np.ndarray or isinstance(value, np.generic):
            if value.dtype.hasobject or value.nbytes > LARGEST_FROZEN_ARRAY:
                raise Unstable
            self._write(value.dtype, value.shape, value.strides, value.flags.aligned)
            self._hash.update(value.tobytes())
        elif isinstance(value, types.Type):
            self._add_type(value)
        elif id(value) in self._seen:
            self._write(self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add_object(value)

    def _add_object(self, value: Any) -> None:
        path = origins.import_path(value)
        self._write(declared_writes(value))
        if isinstance(value, Recipe) and not isinstance(value, internals.CPUDispatcher):
            self._add_kernel(value)
        elif isinstance(value, ModuleType):
            self._write(value.__name__)
            if not origins.is_library(value.__name__):
                self._modules.append(value)
        elif any(value is impure for impure in _IMPURE):
            raise Unstable
        elif path and origins.is_library(path[0]):
            self._write(path)
        elif isinstance(value, FunctionType):
            self._add_function(value)
            self._add(callees.overloads_of(value))
        elif isinstance(value, internals.CPUDispatcher):
            if not can_rebuild(value):  # Its machine code may differ from what its source says now.
                raise Unstable
            self._add_function(value.py_func)
            signatures = dispatchers.fixed_signatures(value)
            self._add((value.targetoptions, dict(value.locals), signatures))
        elif definition := callees.definition_of(value):
            self._add(definition)
        elif isinstance(value, llvm.Type | llvm.Constant):
            self._write(str(value))
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, enum.Enum):
            self._add((type(value), value.name))
        elif isinstance(value, tuple) and hasattr(value, "_fields"):
            self._add((type(value), tuple(value)))
        elif dataclasses.is_dataclass(value) and origins.is_library(type(value).__module__):
            self._add([getattr(value, field.name) for field in dataclasses.fields(value)])
        elif isinstance(value, dispatchers.Signature):
            self._add((value.return_type, value.args))
        else:
            raise Unstable

    def _add_kernel(self, kernel: Recipe) -> None:
        self._add_function(kernel.py_func)
        self._add((kernel._steps, kernel._settings))
        # A callee kernel's existing code is linked as it is, with the outer values that it froze.
        if self._root not in (None, kernel) and "_dispatcher" in vars(kernel):
            states = set(vars(kernel)["_dispatcher"].frozen.values())
            if states and states != {_Digest().of(kernel)}:
                raise Unstable

    def _add_function(self, function: Any) -> None:
        code = function.__code__
        self._write(code.co_filename, function.__module__, bytecode.structural_key(code))
        self._add((function.__defaults__, function.__kwdefaults__))
        for part in bytecode.walk_code(code):
            strings = [constant for constant in part.co_consts if isinstance(constant, str)]
            self._names.update(part.co_names, strings if "getattr" in part.co_names else ())
        for name, value in outer_values(function).items():
            if name.isidentifier():  # pytest adds globals such as `@pytest_ar` to assertions.
                self._write(name)
                self._add(value)

    def _add_class(self, cls: type) -> None:
        # A class that cannot be imported is pickled by value, and would load as a different class.
        if origins.import_path(cls) is None:
            raise Unstable
        self._write(cls.__module__, cls.__qualname__)
        if issubclass(cls, enum.Enum):
            self._add({name: member.value for name, member in cls.__members__.items()})
        elif issubclass(cls, tuple) and hasattr(cls, "_fields"):
            self._add((cls._fields, getattr(cls, "_field_defaults", None)))
        elif issubclass(cls, BaseException):
            self._write([base.__qualname__ for base in cls.__mro__])
        else:
            raise Unstable

    def _add_type(self, native: Any) -> None:
        if isinstance(native, types.Omitted):
            self._add(native.value)
        elif isinstance(native, types.Literal) and not isinstance(native, types.Poison):
            self._add(native.literal_value)
        elif isinstance(native, types.BaseTuple):
            members = tuple(native.types)  # type: ignore[attr-defined]
            self._add((getattr(native, "instance_class", None), members))
        elif isinstance(native, types.EnumMember):
            self._add(native.instance_class)
        elif type(native) in (types.Array, types.List, types.ListType, types.Set, types.DType):
            self._add((str(native), native.dtype))
        elif isinstance(native, types.DictType):
            self._add((str(native), native.key_type, native.value_type))
        elif isinstance(native, types.CPointer):
            self._add(native.dtype)
        elif isinstance(native, types.Optional):
            self._add(native.type)
        elif isinstance(native, _PLAIN_TYPES) or type(native).__module__.startswith("ast_tools."):
            self._write(str(native))
        else:
            raise Unstable
