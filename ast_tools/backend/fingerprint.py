"""A fingerprint hashes a function's code with every outer value that it can reach.

It is computed from bytecode and values, without reading any source. A value is hashed completely or
not at all: one of an unknown kind raises `Unstable`, and the function is then not cached.
"""

from __future__ import annotations

import ctypes
import dataclasses
import enum
import functools
import hashlib
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from llvmlite import ir as llvm
from numba import set_num_threads, types

from ast_tools.backend import extensions, origins
from ast_tools.backend.callees import can_rebuild, is_unchanged
from ast_tools.backend.freezing import is_inlined_by_numba
from ast_tools.backend.reachability import outer_values
from ast_tools.backend.settings import Recipe
from ast_tools.compiler.frontend.source import bytecode
from ast_tools.declarations import declared_writes
from ast_tools.host.environment import VERIFYING
from ast_tools.host.frozen import is_copied
from ast_tools.host.target import host
from ast_tools.numba_api import callees, dispatchers, internals
from ast_tools.numba_api.registrations import Registration

# Code that runs at compile time, such as a macro's argument, could read the world with these.
_IMPURE = (id, open, input, eval, globals, vars, __import__, np.load, np.loadtxt, np.fromfile)
# By calling one of these, an `@intrinsic` ties its code to the process that compiled it.
_LINKING = frozenset(
    "add_symbol address_of_symbol load_library_permanently add_dynamic_addr".split()
)
_DATA = (bool, int, float, complex, str, bytes, tuple, np.ndarray, np.generic, type(None))
# The text of these types says everything about them.
_PLAIN_TYPES = (
    types.Number, types.Boolean, types.NoneType, types.UnicodeType, types.NPDatetime,
    types.NPTimedelta, types.Record, types.CharSeq, types.UnicodeCharSeq, types.SliceType,
    types.RangeType, types.NumPyRandomGeneratorType, types.NumPyRandomBitGeneratorType,
    types.RawPointer, types.Bytes, types.ByteArray, types.MemoryView, types.NestedArray,
    types.NumberClass, types.EllipsisType,
)  # fmt: skip


class Unstable(Exception):
    """A value cannot be hashed in a way that shows whether another process has the same value.

    The message completes the sentence "It is not cached, because".
    """


def fingerprint(kernel: Recipe) -> str:
    """Hash a kernel, with every global and closure value that it can reach through any callee."""
    return Digest(kernel).of(kernel)


def try_fingerprint(kernel: Recipe) -> str | None:
    try:
        return fingerprint(kernel)
    except Unstable:
        return None


def cache_key(*parts: object) -> str:
    """Hash some values with the target and the installation."""
    return Digest().of((parts, platform()))


def platform() -> str:
    """Describe all that machine code depends on, apart from the program."""
    return repr((internals.target(), installation()))


@functools.cache
def installation() -> str:
    """Describe this package's files, the libraries' versions, the host and the debugging modes."""
    versions = [sys.modules["ast_tools"].__version__, np.__version__, *internals.versions()]
    ours = sorted(_stamp_files(os.path.dirname(os.path.dirname(__file__))))
    text = repr((sys.version, sys.flags.optimize, VERIFYING, versions, ours, host()))
    return hashlib.sha256(text.encode()).hexdigest()


def _stamp_files(folder: str) -> Iterator[tuple[str, int, int]]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for name in names:
            status = os.stat(os.path.join(parent, name))
            yield name, status.st_size, status.st_mtime_ns


class Digest:
    """A hash of one value and all that it refers to. `root` is the kernel being fingerprinted.

    Unless `is_deep`, the hash stops at a jitted callee, whose compiled code has an identity of its
    own. `objects` lists what was reached, in an order that is the same wherever the hash is.
    `indirect` holds the `id` of each that was reached through code that Numba compiles only once,
    such as an `@overload`.
    """

    def __init__(self, root: object = None, is_deep: bool = True) -> None:
        self._root, self._is_deep = root, is_deep
        self._hash = hashlib.sha256()
        self.objects: list[Any] = []
        self.indirect: set[int] = set()
        self._positions: dict[int, int] = {}
        self._modules: list[ModuleType] = []
        # Each global or attribute name in the code so far, with whether indirect code has it.
        self._names: dict[str, bool] = {}
        self.has_data = False  # Some indirect code reads an outer value that is not a function.
        self._strings: set[str] = set()
        self._is_indirect = False
        self._name = ""  # the outer name whose value is being hashed

    def of(self, value: object) -> str:
        extensions.refresh()
        try:
            self._add(value)
            self._add_implicit()
        except RecursionError:
            raise Unstable("its callees or values are nested too deeply") from None
        except Exception as error:  # Merely looking at the program's objects can raise anything.
            if isinstance(error, Unstable) or VERIFYING:
                raise
            raise self._refuse(f"an object that raises `{type(error).__name__}`") from None
        if linking := _LINKING & self._names.keys():
            raise Unstable(f"it uses code that calls `{min(linking)}`")
        # Numba compiles the size of its pool into this one function.
        if "set_num_threads" in self._names or id(set_num_threads) in self._positions:
            self._write(internals.setting("NUMBA_NUM_THREADS"))
        return self._hash.hexdigest()

    def _refuse(self, what: str) -> Unstable:
        subject = f"`{self._name}` holds" if self._name else "it depends on"
        return Unstable(f"{subject} {what}")

    def _write(self, *parts: object) -> None:
        self._hash.update(ascii(parts).encode())

    @contextmanager
    def _indirectly(self, is_indirect: bool = True) -> Iterator[None]:
        before, self._is_indirect = self._is_indirect, self._is_indirect or is_indirect
        yield
        self._is_indirect = before

    def _add_implicit(self) -> None:
        """Add what code can use without an outer name: modules' attributes, and some overloads."""
        if not self._names and not self._modules and not self.objects:
            return
        done: set[object] = set()
        while True:
            if self._names.keys() & {"getattr", "hasattr"}:
                self._names = (
                    dict.fromkeys(filter(str.isidentifier, self._strings), True) | self._names
                )
            # A module could be passed to any function, so every name is looked up in every one.
            names, count = sorted(self._names.items()), len(done)
            for module in list(self._modules):
                for name, is_indirect in names:
                    if (id(module), name, is_indirect) not in done:
                        done.add((id(module), name, is_indirect))
                        with self._indirectly(is_indirect):
                            self._add_attribute(module, name)
            for registration in extensions.implicit(self._names):
                if registration not in done:
                    done.add(registration)
                    self._add_implicit_registration(registration)
            if len(done) == count:
                return

    def _add_attribute(self, module: ModuleType, name: str) -> None:
        is_library, path = origins.is_library(module.__name__), f"{module.__name__}.{name}"
        if module.__name__ == "ast_tools":  # It gains its attributes as they are first read.
            return
        try:  # A library's `__getattr__` may import, or warn.
            value = vars(module)[name] if is_library else getattr(module, name)
        except (AttributeError, KeyError):
            return
        except Exception:
            raise Unstable(f"reading `{path}` raises an exception") from None
        if isinstance(value, ModuleType) and value.__name__ == path:
            # Its name is not hashed, since a submodule is absent until it is imported.
            if value not in self._modules:
                self._modules.append(value)
        elif is_library and not isinstance(value, (*_DATA, ModuleType)) and _is_librarys(value):
            if any(value is impure for impure in _IMPURE):
                raise Unstable(f"it calls `{path}`")
            self._write(path, getattr(value, "__name__", ""))
        else:
            self._add_outer(path, value)

    def _add_implicit_registration(self, registration: Registration) -> None:
        if registration.overload and not extensions.has_been_used(registration):
            try:
                Digest(is_deep=self._is_deep)._add_registration(registration)
            except Unstable:  # It is harmless so far. `provenance` checks that again afterwards.
                self._write(registration.attribute, registration.definition.__qualname__)
                return
        self._write(registration.attribute, getattr(registration.target, "__name__", ""))
        self._add_registration(registration)

    def _add_registration(self, registration: Registration) -> None:
        self._name = getattr(registration.definition, "__name__", "")
        if not extensions.is_current(registration):
            raise Unstable("an overload that it may use was compiled with other globals, or cached")
        with self._indirectly():
            self._add((registration.definition, registration.details))

    def _add(self, value: Any) -> None:
        kind = type(value)
        self._write(kind.__module__, kind.__qualname__)
        if value is None or value is ... or kind in (bool, str, bytes, range):
            self._write(value)
            if kind is str:
                self._strings.add(value)
        elif kind is int:
            self._write(hex(value))
        elif kind in (float, complex):
            self._write(struct.pack("dd", value.real, value.imag))
        elif isinstance(value, tuple) or kind is list:
            if kind not in (tuple, list):
                self._add(kind)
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
        elif isinstance(value, np.generic) or (kind is np.ndarray and is_copied(value)):
            self._add_layout(value)
            self._hash.update(value.tobytes())
        elif isinstance(value, types.Type):
            self._add_type(value)
        elif self._visit(value):
            self._add_object(value)

    def _visit(self, value: object) -> bool:
        """Number an object, and return whether it is new."""
        if self._is_indirect:
            self.indirect.add(id(value))
        if id(value) in self._positions:
            self._write(self._positions[id(value)])
            return False
        self._positions[id(value)] = len(self.objects)
        self.objects.append(value)
        return True

    def _add_layout(self, array: Any) -> None:
        if array.dtype.hasobject:
            raise self._refuse("an array of Python objects")
        self._write(array.dtype, array.shape, array.strides, array.flags.aligned)

    def _add_object(self, value: Any) -> None:
        self._write(declared_writes(value))
        if isinstance(value, ModuleType):
            self._write(value.__name__)
            self._modules.append(value)
        elif any(value is impure for impure in _IMPURE):
            raise self._refuse(f"`{value.__name__}`, whose result may change")
        elif (path := _library_path(value)) is not None:
            self._write(path)
        elif isinstance(value, Recipe | internals.CPUDispatcher):
            self._add_callee(value)
        elif registrations := extensions.registered_for(value):
            with self._indirectly():
                self._add_definition(value)
            for registration in registrations:
                self._add_registration(registration)
        else:
            self._add_definition(value)

    def _add_callee(self, callee: Any) -> None:
        if not self._is_deep:
            self._write(_label(callee.py_func))
        if not isinstance(callee, internals.CPUDispatcher):
            if self._is_deep:
                self._add_kernel(callee)
            return
        if self._is_deep and not can_rebuild(callee):
            raise self._refuse(
                "a function that was compiled with other globals, or another pipeline"
            )
        signatures = dispatchers.fixed_signatures(callee)
        self._add(signatures if self._is_deep else len(signatures))
        if self._is_deep or is_inlined_by_numba(callee):
            self._add(definition_of(callee))

    def _add_definition(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, type):
            self._add_class(value)
        elif type(value) is np.ndarray:  # Compiled code points to it, and so sees every change.
            self._add_layout(value)
        elif isinstance(value, ctypes._CFuncPtr):  # type: ignore[attr-defined]
            self._write(value.restype, value.argtypes)
        elif definition := callees.definition_of(value):
            if not all(is_unchanged(*compiled) for compiled in callees.compiled_parts(value)):
                raise self._refuse("a function that may have been compiled with other globals")
            with self._indirectly():
                self._add(definition)
        elif isinstance(value, llvm.Type | llvm.Constant):
            self._write(str(value))
        elif isinstance(value, enum.Enum):
            self._add((type(value), value.name))
        elif dataclasses.is_dataclass(value) and origins.is_library(type(value).__module__):
            self._add([getattr(value, field.name) for field in dataclasses.fields(value)])
        elif isinstance(value, dispatchers.Signature):
            self._add((value.return_type, value.args))
        elif isinstance(value, np.ufunc) and (path := origins.import_path(value)):
            self._write(path)
        elif callable(value) and extensions.registered_for(value):
            self._write(origins.import_path(value))  # Compiled code runs only its overloads.
        else:
            kind = type(value).__name__
            raise self._refuse(f"a `{kind}`, which cannot be compared between processes")

    def _add_kernel(self, kernel: Recipe) -> None:
        self._add_function(kernel.py_func)
        self._add((kernel._steps, kernel._settings))
        # A callee kernel's existing code is linked as it is, with the outer values that it froze.
        if self._root not in (None, kernel) and "_dispatcher" in vars(kernel):
            states = set(vars(kernel)["_dispatcher"].frozen.values())
            if states and states != {Digest().of(kernel)}:
                raise self._refuse("a kernel that was compiled with other globals")

    def _add_function(self, function: Any) -> None:
        code = function.__code__
        self._write(code.co_filename, function.__module__, function.__qualname__)
        self._write(bytecode.structural_key(code))
        self._add((function.__defaults__, function.__kwdefaults__))
        for part in bytecode.walk_code(code):
            self._strings.update(constant for constant in part.co_consts if type(constant) is str)
            for name in part.co_names:
                self._names[name] = self._is_indirect or self._names.get(name, False)
        for name in bytecode.imported_modules(code):
            if not origins.is_library(name):
                raise Unstable(f"`{code.co_name}` imports `{name}` as it runs")
        for name, value in outer_values(function).items():
            if name.isidentifier():  # pytest adds globals such as `@pytest_ar` to assertions.
                self._add_outer(name, value)
        self._name = ""

    def _add_outer(self, name: str, value: object) -> None:
        self._write(name)
        self._name = name
        self.has_data |= self._is_indirect and isinstance(value, _DATA)
        self._add(value)

    def _add_class(self, cls: Any) -> None:
        self._write(cls.__module__, cls.__qualname__)
        if isinstance(getattr(cls, "class_type", None), types.ClassType):
            self._add(cls.class_type)
            return
        if issubclass(cls, enum.Enum):
            self._add({name: member.value for name, member in cls.__members__.items()})
        elif issubclass(cls, tuple) and hasattr(cls, "_fields"):
            self._add((cls._fields, getattr(cls, "_field_defaults", None)))
        elif not issubclass(cls, BaseException):
            raise self._refuse(f"the class `{cls.__name__}`")
        # Compiled code holds a pickle of a class that cannot be imported, methods and all.
        if origins.import_path(cls) is None:
            for name, member in vars(cls).items():
                function = getattr(member, "__func__", None) or getattr(member, "fget", member)
                is_own = getattr(function, "__module__", None) == cls.__module__
                is_data = type(member) in _DATA and not name.startswith("_")
                if is_data or (isinstance(function, FunctionType) and is_own):
                    self._add((name, function))
        self._write([base.__qualname__ for base in cls.__mro__])

    def _add_type(self, native: Any) -> None:
        if not origins.is_library(type(native).__module__):
            raise self._refuse(f"the type `{native}`, which an extension of Numba defines")
        if isinstance(native, types.Omitted):
            self._add(native.value)
        elif isinstance(native, types.BaseTuple):
            members = tuple(native.types)  # type: ignore[attr-defined]
            self._add((getattr(native, "instance_class", None), members))
        elif isinstance(native, types.Literal) and not isinstance(native, types.Poison):
            self._add(native.literal_value)
        elif isinstance(native, types.EnumMember):
            self._add(native.instance_class)
        elif isinstance(native, _PLAIN_TYPES) or type(native).__module__.startswith("ast_tools."):
            self._write(str(native))
        elif isinstance(native, types.Array):
            self._add((str(native), native.dtype))
        elif isinstance(native, types.List | types.Set | types.DType | types.CPointer):
            extra = getattr(native, "reflected", None), getattr(native, "initial_value", None)
            self._add((native.dtype, *extra))
        elif isinstance(native, types.ListType):
            self._add(native.item_type)
        elif isinstance(native, types.DictType):
            self._add((native.key_type, native.value_type, native.initial_value))
        elif isinstance(native, types.Optional):
            self._add(native.type)
        elif isinstance(native, types.Module):
            self._add(native.pymod)
        elif isinstance(native, types.FunctionType):
            self._add(native.signature)
        elif isinstance(native, types.ExternalFunction):
            self._add((native.symbol, native.sig))
        elif type(native) is types.Function:
            self._add(native.typing_key)
        elif isinstance(native, types.Dispatcher):
            self._add(getattr(native.dispatcher, "_kernel", native.dispatcher))
        elif isinstance(native, types.ClassInstanceType):
            self._add(native.class_type)
        elif (parts := callees.parts_of_class(native)) is None:
            raise self._refuse(f"the type `{native}`")
        elif self._visit(native):  # A jitclass may contain itself.
            with self._indirectly():
                self._add(parts)


def _label(function: Any, depth: int = 16) -> object:
    """Return what tells a callee from most others, so that their callers get separate entries."""
    code = function.__code__
    closed = [value for name, value in outer_values(function).items() if name in code.co_freevars]
    data = [value for value in closed if type(value) in (bool, int, float, str)]
    inner = next((x.py_func for x in closed if isinstance(x, internals.CPUDispatcher)), function)
    nested = _label(inner, depth - 1) if depth and inner is not function else None
    return code.co_filename, bytecode.structural_key(code), data, nested


def definition_of(dispatcher: Any) -> tuple[Any, ...]:
    """Return the function and options that define one of Numba's dispatchers."""
    options = {**dispatcher.targetoptions, **getattr(dispatcher.targetoptions, "ours", {})}
    if "fastmath" in options:
        options["fastmath"] = callees.fastmath_of(options["fastmath"])
    # As it compiles, Numba adds each SSA version of a declared variable, such as `total.1`.
    declared = {name: kind for name, kind in dispatcher.locals.items() if "." not in name}
    return dispatcher.py_func, sorted(options.items()), declared


def _is_librarys(value: object) -> bool:
    owner = getattr(value, "__self__", None)  # `np.random.rand` is a method of a hidden object.
    module = (
        getattr(value, "__module__", None) or type(value if owner is None else owner).__module__
    )
    return isinstance(module, str) and origins.is_library(module)


def _library_path(value: object) -> tuple[str, ...] | None:
    """Return a name for a function or class of a library, or None for any other value."""
    if not _is_librarys(value):
        return None
    if path := origins.import_path(value):
        return path
    name = getattr(value, "__name__", "")
    for module in ("random", "numpy.random"):
        if getattr(sys.modules.get(module), name, None) is value:
            return module, name
    return None
