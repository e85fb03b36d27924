"""A frozen copy of a function keeps the outer values that it had at one moment.

Numba freezes globals when it types a function. We may generate the code much later, and it must
then hold those same values, whatever the program has done to its globals since.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from types import CellType, FunctionType, ModuleType
from typing import Any

from ast_tools.backend import origins
from ast_tools.backend.reachability import outer_values
from ast_tools.compiler.frontend.source import bytecode
from ast_tools.host.frozen import is_copied
from ast_tools.numba_api.internals import CPUDispatcher


def is_inlined_by_numba(value: object) -> bool:
    """Return whether this is a dispatcher whose source Numba may read as part of its caller."""
    return isinstance(value, CPUDispatcher) and value.targetoptions.get("inline") not in (
        None,
        "never",
    )


def unbound_copy(function: FunctionType) -> FunctionType:
    """Return a copy of a function that has no outer values until `bind` gives it some."""
    special = ("__name__", "__builtins__", "__loader__")
    scope = {name: function.__globals__[name] for name in special & function.__globals__.keys()}
    cells = tuple(CellType() for _ in function.__code__.co_freevars)
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, cells)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    copy.__module__ = function.__module__
    return copy


def bind(function: FunctionType, name: str, value: object) -> None:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if name in cells:
        cells[name].cell_contents = value
    else:
        function.__globals__[name] = value


class ModuleProxy(ModuleType):
    """A module that reads each attribute of another once, and passes it through `convert`."""

    def __init__(self, module: ModuleType, convert: Callable[[object], object]) -> None:
        super().__init__(module.__name__)
        self.__find = lambda name: convert(getattr(module, name))

    def __getattr__(self, name: str) -> object:
        return vars(self).setdefault(name, self.__find(name))

    def __reduce__(self) -> tuple[Any, ...]:
        read = {name: value for name, value in vars(self).items() if not name.endswith("__find")}
        return ModuleType, (self.__name__,), read


class InlinedCopy(CPUDispatcher):
    """The frozen copy of a function that Numba inlines."""


class Freezer:
    """A maker of frozen copies, which can tell whether their originals have changed since."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._checks: list[Callable[[], bool]] = []

    def is_current(self) -> bool:
        return all(check() for check in self._checks)

    def copy_function(self, function: FunctionType) -> FunctionType:
        code, values = function.__code__, outer_values(function)
        self._checks.append(lambda: _are_identical(values, outer_values(function)))
        copy = unbound_copy(function)
        self._copies[id(function)] = function, copy
        names = bytecode.attribute_reads(code)
        for name, value in values.items():
            bind(copy, name, self.copy(value, names))
        return copy

    def copy(self, value: Any, attributes: Collection[str]) -> Any:
        """Return a value that cannot change. `attributes` are those that the code reads."""
        if isinstance(value, ModuleType) and not origins.is_library(value.__name__):
            return self._copy_module(value, attributes)
        if isinstance(value, tuple):
            members = [self.copy(member, attributes) for member in value]
            is_same = all(new is old for new, old in zip(members, value, strict=True))
            return value if is_same else tuple.__new__(type(value), members)
        if is_inlined_by_numba(value) and not isinstance(value, InlinedCopy):
            known = self._copies.get(id(value.py_func))
            function = known[1] if known else self.copy_function(value.py_func)
            return InlinedCopy(function, value.locals, {**value.targetoptions})
        return self.copy_array(value)

    def copy_array(self, value: Any) -> Any:
        """Copy an array whose contents Numba would freeze. Return any other value as it is."""
        if not is_copied(value) or not value.flags.aligned:  # A copy would have another type.
            return value
        if id(value) not in self._copies:
            copy = value.copy(order="K")
            self._copies[id(value)] = value, copy
            self._checks.append(lambda: is_copied(value) and value.tobytes() == copy.tobytes())
        return self._copies[id(value)][1]

    def _copy_module(self, module: ModuleType, attributes: Collection[str]) -> ModuleType:
        if isinstance(module, ModuleProxy):
            return module
        if id(module) not in self._copies:
            self._copies[id(module)] = module, ModuleProxy(module, lambda member: member)
        proxy, members = self._copies[id(module)][1], vars(module)
        read = {x: members[x] for x in attributes if x in members and x not in vars(proxy)}
        self._checks.append(lambda: _are_identical(read, {x: members.get(x) for x in read}))
        vars(proxy).update(read)  # This stops the recursion, where two modules import each other.
        vars(proxy).update({name: self.copy(value, attributes) for name, value in read.items()})
        return proxy


def _are_identical(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Return whether each name of `one` has the same object in `other`."""
    return all(name in other and one[name] is other[name] for name in one)
