"""A digest of all that a kernel's machine code depends on, made without reading any source.

Each kind of value is digested in full or not at all: for any other, `Unstable` is raised and the
kernel goes uncached.
"""

from __future__ import annotations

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

from ast_tools.backend import callees, origins
from ast_tools.backend.recipe import Recipe
from ast_tools.compiler.frontend.source import bytecode
from ast_tools.compiler.frontend.source.capture import lookup
from ast_tools.declarations import declared_writes
from ast_tools.host.environment import VERIFYING
from ast_tools.host.target import host
from ast_tools.numba_api import internals

# What a macro's argument could read the outside world with.
_IMPURE = (id, open, input, eval, globals, vars, __import__, np.load, np.loadtxt, np.fromfile)
# With these, an `@intrinsic` ties its code to the process that compiled it.
_LINKING = frozenset(("add_symbol", "address_of_symbol", "load_library_permanently"))
# The text of these types says everything about them.
_PLAIN_TYPES = (
    types.Number, types.Boolean, types.NoneType, types.UnicodeType, types.NPDatetime,
    types.NPTimedelta, types.Record, types.CharSeq, types.UnicodeCharSeq, types.SliceType,
    types.RangeType, types.NumPyRandomGeneratorType, types.RawPointer,
)  # fmt: skip


# A module, the digest of each of its overloads that Numba has used, its file and that file's stamp.
Extension = tuple[str, dict[int, str], str | None, tuple[int, int] | None]


class Unstable(Exception):
    """There is no telling whether this value is the same in another process."""


def fingerprint(kernel: Recipe) -> str:
    """Covers the kernel's code, steps and options, and every outer value that it can reach."""
    return _Digest(kernel).of(kernel)


def key(state: str, is_reference: bool, arguments: internals.Arguments) -> str:
    """The name of a cache entry, for a kernel whose fingerprint is `state`."""
    return _Digest().of((state, is_reference, arguments, internals.target(), installation()))


def extensions(result: Any) -> list[Extension]:
    """The modules whose additions to Numba may be in this compiled code.

    An `@overload` of a method, or of a NumPy function, is named nowhere in a kernel. These are kept
    beside the code and not in its key, which would then change with whatever else was imported.
    """
    found = []
    for module, overloads in sorted(internals.extension_modules(result).items()):
        if not origins.is_library(module):
            path = getattr(sys.modules.get(module), "__file__", None)
            used = {at: _Digest().of(f) for at, (f, is_used) in enumerate(overloads) if is_used}
            found.append((module, used, path, _stamp(path)))
    return found


def are_current(stored: list[Extension]) -> bool:
    """Is each unchanged, with all that its overloads call, and imported if Numba had used it?"""
    present = internals.extension_modules()
    for module, used, path, stamp in stored:
        if module in sys.modules:
            path = getattr(sys.modules[module], "__file__", None)
        overloads = dict(enumerate(function for function, _ in present.get(module, ())))
        if _stamp(path) != stamp or not used.keys() <= overloads.keys():
            return False
        if any(_Digest().of(overloads[at]) != digest for at, digest in used.items()):
            return False
    return True


@functools.cache
def installation() -> str:
    """The versions of this package and of those that it compiles with, the host, and the mode."""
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
    def __init__(self, root: object = None) -> None:
        self._root = root
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, object]] = {}  # holds each value, so that its id stays
        self._modules: list[ModuleType] = []
        self._names: set[str] = set()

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
        """A module can be renamed or passed on, so take each attribute that any code names."""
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
                except Exception:  # from the module's own `__getattr__`
                    raise Unstable from None
                path = f"{self._modules[index].__name__}.{name}"
                if isinstance(value, ModuleType) and value.__name__ == path:
                    # A package has its submodules only once something has imported them.
                    self._modules += [value] if value not in self._modules else []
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
            if value.dtype.hasobject or value.nbytes > callees.LARGEST_FROZEN_ARRAY:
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
        home = origins.home(value)
        self._write(declared_writes(value))
        if isinstance(value, Recipe) and not isinstance(value, internals.CPUDispatcher):
            self._add_kernel(value)
        elif isinstance(value, ModuleType):
            self._write(value.__name__)
            if not origins.is_library(value.__name__):
                self._modules.append(value)
        elif any(value is impure for impure in _IMPURE):
            raise Unstable
        elif home and origins.is_library(home[0]):
            self._write(home)
        elif isinstance(value, FunctionType):
            self._add_function(value)
            self._add(internals.overloads_of(value))
        elif isinstance(value, internals.CPUDispatcher):
            if not callees.can_rebuild(value):  # Its code is not what its source says today.
                raise Unstable
            self._add_function(value.py_func)
            signatures = internals.fixed_signatures(value)
            self._add((value.targetoptions, dict(value.locals), signatures))
        elif definition := internals.definition_of(value):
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
        elif internals.is_signature(value):
            self._add((value.return_type, value.args))
        else:
            raise Unstable

    def _add_kernel(self, kernel: Recipe) -> None:
        self._add_function(kernel.py_func)
        self._add((kernel._steps, kernel._settings))
        # What it has compiled already is linked as it is, with the outer values of that time.
        if self._root not in (None, kernel) and "_program" in vars(kernel):
            states = set(vars(kernel)["_program"].frozen.values())
            if states and states != {_Digest().of(kernel)}:
                raise Unstable

    def _add_function(self, function: Any) -> None:
        code = function.__code__
        self._write(code.co_filename, function.__module__, bytecode.essence(code))
        self._add((function.__defaults__, function.__kwdefaults__))
        for part in bytecode.nested(code):
            strings = [constant for constant in part.co_consts if isinstance(constant, str)]
            self._names.update(part.co_names, strings if "getattr" in part.co_names else ())
        for name in filter(str.isidentifier, (*code.co_freevars, *bytecode.global_reads(code))):
            try:
                value = lookup(function, name)
            except KeyError:
                continue
            self._write(name)
            self._add(value)

    def _add_class(self, cls: type) -> None:
        # Any other class is saved by value, and would come back as a different class.
        if origins.home(cls) is None:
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
