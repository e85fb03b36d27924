"""An image is one optimized LLVM module, which becomes machine code only when something runs it.

Numba links a copy of every callee into its caller, and then optimizes and emits that copy again.
An image offers its callers only the functions that LLVM might inline. It exports the large ones,
which callers reach by symbol, so each is optimized once and emitted once.

Code holds no address of this process. It reads each from a *slot*, a global variable that `load`
fills, so an image can be stored and then loaded by another process.
"""

from __future__ import annotations

import ctypes
import re
import secrets
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from llvmlite import binding
from numba.core.registry import cpu_target

# A function of more lines than this is far above every threshold of LLVM's inliner.
_LARGE = 400
_DEFINITION = re.compile(r'^define ([^@\n]*@("[^"]*"|[^(]*)\(.*) \{\n(?s:.*?)^\}$', re.M)
_ALWAYS_INLINE = re.compile(r"^attributes (#\d+) = \{.* alwaysinline ", re.M)
RECURSION_PREFIX = ".numba.unresolved$"  # Numba's pointer to a function that was not yet compiled

_loaded: set[str] = set()  # Numba's engine never unloads code.
by_id: weakref.WeakValueDictionary[str, Image] = weakref.WeakValueDictionary()
# All the code that names a slot shares one variable, so a name can have one value at a time.
slots_in_use: weakref.WeakValueDictionary[str, Slot] = weakref.WeakValueDictionary()


class Slot(Protocol):
    """What a slot points to. The object keeps that address valid."""

    @property
    def address(self) -> int: ...


@dataclass(eq=False)
class Image:
    bitcode: bytes
    exports: frozenset[str]
    imports: frozenset[str]  # the symbols that the process must supply, such as C functions
    requires: list[Image]  # the images whose exports this one calls
    slots: dict[str, Slot]
    recursive_calls: frozenset[str]  # the symbols that are called through Numba's pointers
    set_up: frozenset[Callable[[], None]]  # what a process must call before it loads the code
    object_code: bytes | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(32))
    is_loaded: bool = False  # Its code is in the engine, and its slots are filled.
    _interface: Any = None

    def __post_init__(self) -> None:
        by_id[self.id] = self
        slots_in_use.update(self.slots)

    def interface(self) -> Any:
        """Return the module for a caller to link, which only declares the large functions."""
        if self._interface is None:
            module = self.linkable()
            if large := _find_large(text := str(module)):
                module = binding.parse_assembly(_declare(text, large))
            self._interface = module
        return self._interface

    def linkable(self) -> Any:
        """Return a copy of the module whose functions may be linked any number of times."""
        module = binding.parse_bitcode(self.bitcode)
        for name in self.exports:
            module.get_function(name).linkage = "linkonce_odr"
        return module

    def emit(self) -> bytes:
        """Return the machine code as an object file."""
        if self.object_code is None:
            module = binding.parse_bitcode(self.bitcode)
            for function in module.functions:
                if not function.is_declaration and function.name not in self.exports:
                    function.linkage = "internal"
            self.object_code = _codegen()._tm.emit_object(module)
        return self.object_code


def is_exported(function: Any) -> bool:
    return not function.is_declaration and function.linkage.name in ("external", "weak_odr")


def export_large_functions(module: Any) -> None:
    """Give each large function of an optimized module a symbol that no other module has."""
    for name in _find_large(str(module)):
        function = module.get_function(name)
        if not is_exported(function):
            function.name = f"{name}.{secrets.token_hex(8)}"
            function.linkage = "external"


def _find_large(text: str) -> set[str]:
    if "!dbg" in text:  # A declaration cannot keep the debug information of a definition.
        return set()
    inlined = set(_ALWAYS_INLINE.findall(text))
    return {
        _name_in(found)
        for found in _DEFINITION.finditer(text)
        if found[0].count("\n") > _LARGE and inlined.isdisjoint(found[1].split())
        if "\\" not in found[2]  # LLVM prints some characters of a name as escapes.
    }


def _declare(text: str, names: set[str]) -> str:
    def declare(found: re.Match[str]) -> str:
        if _name_in(found) not in names:
            return found[0]
        header = re.sub(r"^(linkonce_odr |weak_odr |dso_local )*| (!|personality ).*", "", found[1])
        return f"declare {header}"

    return _DEFINITION.sub(declare, text)


def _name_in(definition: re.Match[str]) -> str:
    return definition[2].strip('"')


def closure(roots: Iterable[Image]) -> list[Image]:
    """Return these images, and all that they require."""
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        for image in pending.pop().requires:
            if image not in found:
                found[image] = None
                pending.append(image)
    return list(found)


def load(images: Iterable[Image]) -> None:
    """Put images into Numba's engine. They must include all that they require."""
    codegen, new = _codegen(), [image for image in images if not image.is_loaded]
    if not new:
        return
    for image in new:
        image.emit()
    engine = codegen._engine
    # This makes Numba allocate its pointers, which it fills as their functions are defined.
    pointers = {name for image in new for name in image.recursive_calls}
    lines = (f'@"{RECURSION_PREFIX}{name}" = external global ptr' for name in pointers)
    codegen._rtlinker.scan_unresolved_symbols(binding.parse_assembly("\n".join(lines)), engine)
    for image in (image for image in new if image.id not in _loaded):
        engine._ee.add_object_file(binding.ObjectFileRef.from_data(image.emit()))
        engine._defined_symbols.update(image.exports)
        codegen._rtlinker._defined.update(image.exports)
        _loaded.add(image.id)
    engine.finalize_object()
    codegen._rtlinker.resolve(engine)
    for image in new:
        for name, slot in image.slots.items():
            _store(name, slot.address)
            if pointer := getattr(slot, "pointer", None):  # It may lead to code with empty slots.
                _store(pointer, 0)
        image.is_loaded = True


def _store(variable: str, value: int) -> None:
    address = _codegen()._engine.get_global_value_address(variable)
    ctypes.c_void_p.from_address(address).value = value


def address_of(symbol: str) -> int:
    return _codegen()._engine.get_function_address(symbol)


def is_awaited(symbol: str) -> bool:
    """Return whether loaded code has a pointer that waits for this function to be defined."""
    return symbol in _codegen()._rtlinker._unresolved


def _codegen() -> Any:
    return cpu_target.target_context.codegen()
