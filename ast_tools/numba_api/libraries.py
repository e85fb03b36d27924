"""A lazy library stands in for one of Numba's code libraries, and puts off each stage of its work.

Numba optimizes and emits a library as soon as it is lowered, though most are only ever inlined. A
lazy one is optimized when a caller links it, and emitted when its code is about to run. Wrappers
are libraries of their own, which are built when their symbols are asked for.
"""

from __future__ import annotations

import secrets
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.codegen import CodeLibrary, JITCodeLibrary, dump
from numba.core.environment import lookup_environment

from ast_tools.numba_api import images
from ast_tools.numba_api.allocator import redirect_allocations
from ast_tools.numba_api.images import RECURSION_PREFIX, Image, Slot
from ast_tools.numba_api.internals import setting

_ENVIRONMENT_PREFIX = "_ZN08NumbaEnv"
_ADDRESS_PREFIX = "numba.dynamic.globals."  # Numba adds the address, in hexadecimal.
_CFUNC_PREFIX = "cfunc."

_by_symbol: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Address:
    """A slot that Numba filled with an address: of a dispatcher, C function or array's data."""

    address: int


@dataclass(frozen=True, eq=False)
class Environment:
    """A slot for a function's environment, in which Numba keeps its Python constants."""

    value: Any

    @property
    def address(self) -> int:
        return id(self.value)


class Library(JITCodeLibrary):
    """`slots` are those that the library's own code declares. `builders` make its wrappers."""

    _shared_module = None

    def __init__(self, codegen: Any, name: str) -> None:
        CodeLibrary.__init__(self, codegen, name)
        self._linking_libraries: list[Any] = []
        self._sources: list[Any] = []  # modules that are not yet optimized
        self._image: Image | None = None
        self._symbols: set[str] = set()
        self._environments: list[Any] = []
        self.slots: dict[str, Slot] = {}
        self.builders: dict[str, Callable[[Library], Library]] = {}
        self.wrappers: dict[str, Library] = {}
        self.is_wrapper = False

    @classmethod
    def of_image(cls, codegen: Any, name: str, image: Image) -> Library:
        library = cls(codegen, name)
        library._image, library._symbols = image, set(image.exports)
        library._reload_init.update(image.set_up)
        library._finalized = True
        return library

    def new_wrapper(self) -> Library:
        """Return an empty library that links this one."""
        wrapper = Library(self._codegen, self.name)
        wrapper.is_wrapper = True
        wrapper.add_linking_library(self)
        return wrapper

    # What Numba calls while it lowers a function

    def add_ir_module(self, module: ir.Module) -> None:
        self._raise_if_finalized()
        symbols = [function.name for function in module.functions if not function.is_declaration]
        if module.name == "wrapper" and not self.is_wrapper:
            self._become_eager([*self._sources, module])  # Python is about to call it.
        elif module.name == "cfunc_wrapper" and not self.is_wrapper:
            self.builders[symbols[0]] = lambda library: _wrap(library, module)
        else:
            self._sources.append(module)
            self._symbols.update(symbols)

    def add_llvm_module(self, module: Any) -> None:
        self._sources.append(module)
        self._symbols.update(x.name for x in module.functions if not x.is_declaration)

    def _set_compiled_object(self, code: bytes) -> None:
        self._become_eager([])  # Numba is loading it from its own cache.
        self._set_compiled_object(code)

    def _become_eager(self, modules: list[Any]) -> None:
        eager: Any = JITCodeLibrary(self._codegen, self.name)
        self.__class__ = JITCodeLibrary  # type: ignore[assignment]
        self._final_module = eager._final_module  # type: ignore[misc]
        self._shared_module, self._sources = None, []
        for module in modules:
            (self.add_ir_module if isinstance(module, ir.Module) else self.add_llvm_module)(module)

    def finalize(self) -> None:
        self._raise_if_finalized()
        self._finalized = True
        for library in self._linking_libraries:
            self._reload_init.update(library._reload_init)
        _by_symbol.update(dict.fromkeys(self._symbols, self))
        if any(map(images.is_awaited, self._symbols)):
            self.load()

    @property
    def codegen(self) -> Any:
        return _Codegen(self._codegen, self._environments)

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        if name in self.builders:
            return self.wrapper(name).get_pointer_to_function(name)
        if name not in self._symbols:
            return 0
        self.load()
        return images.address_of(name)

    # The stages

    def wrapper(self, symbol: str) -> Library:
        if symbol not in self.wrappers:
            self.wrappers[symbol] = self.builders[symbol](self)
        return self.wrappers[symbol]

    def image(self) -> Image:
        """Optimize the library, unless that is done, and return the result."""
        self._ensure_finalized()
        if self._image is None:
            self._image = self._optimize()
            self._sources = []
            if setting("DUMP_OPTIMIZED"):
                dump(f"OPTIMIZED DUMP {self.name}", self.get_llvm_str(), "llvm")
            if setting("DUMP_ASSEMBLY"):
                dump(f"ASSEMBLY {self.name}", self.get_asm_str(), "asm")
        return self._image

    def closure(self) -> list[Image]:
        """Return every image that this code can call, apart from its fallbacks."""
        while True:
            found = images.closure([self.image()])
            known = {symbol for image in found for symbol in image.exports}
            missing = [
                (image, _by_symbol[symbol])
                for image in found
                for symbol in image.recursive_calls - known
                if symbol in _by_symbol and symbol in _by_symbol[symbol].image().exports
            ]
            if not missing:
                return found
            for image, library in missing:
                image.requires.append(library.image())

    def load(self) -> None:
        images.load(self.closure())

    def _optimize(self) -> Image:
        # Numba's own library class runs the passes, so that they are exactly Numba's.
        worker: Any = JITCodeLibrary(self._codegen, self.name)
        worker._recorded_timings = self._recorded_timings
        self._codegen._check_llvm_bugs()
        for source in self._sources:
            worker._final_module.link_in(self._simplify(source))
        linked = list(dict.fromkeys(self._linking_libraries))
        for function in list(worker._final_module.functions):  # A first-class function needs one.
            if function.is_declaration and (name := function.name).startswith(_CFUNC_PREFIX):
                linked[:0] = [x.wrapper(name) for x in linked if name in getattr(x, "builders", ())]
        callees = [library.image() for library in linked if isinstance(library, Library)]
        redirect_allocations(worker._final_module)
        for library in linked:
            if isinstance(library, Library):
                worker._final_module.link_in(library.image().interface(), preserve=True)
            else:
                module = library._get_module_for_linking().clone()
                redirect_allocations(module)
                worker._final_module.link_in(module)
        worker._optimize_final_module()
        worker._final_module.verify()
        return self._make_image(worker._final_module, callees)

    def _simplify(self, source: Any) -> Any:
        """Parse a module, and run Numba's function passes on it."""
        if isinstance(source, ir.Module):
            for name, variable in source.globals.items():
                if name.startswith(_ENVIRONMENT_PREFIX):
                    variable.linkage = "linkonce"  # Unlike Numba's `common`, this goes if unused.
            module = binding.parse_assembly(cgutils.normalize_ir_text(str(source)))
            module.verify()
        else:
            module = source.clone()
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)
        return module

    def _make_image(self, module: Any, callees: list[Image]) -> Image:
        images.export_large_functions(module)
        declared, exports = set(), set()
        for function in module.functions:
            if function.is_declaration:
                declared.add(function.name)
            elif images.is_exported(function):
                exports.add(function.name)
        known = {name: slot for image in callees for name, slot in image.slots.items()} | self.slots
        slots, recursive_calls = {}, set()
        for variable in module.global_variables:
            name = variable.name
            if name in known:
                slots[name] = known[name]
            elif name.startswith(_ADDRESS_PREFIX):
                # In another process, the same address, and so the same name, means something else.
                variable.name = f"{name}.{secrets.token_hex(8)}"
                address = name.removeprefix(_ADDRESS_PREFIX).partition(".")[0]
                slots[variable.name] = Address(int(address, 16))
            elif name.startswith(_ENVIRONMENT_PREFIX) and (value := lookup_environment(name)):
                slots[name] = Environment(value)
            elif name.startswith(RECURSION_PREFIX):
                recursive_calls.add(name.removeprefix(RECURSION_PREFIX))
            elif variable.is_declaration:
                declared.add(name)
        offered = dict.fromkeys(x for image in callees for x in (image, *image.requires))
        requires = [image for image in offered if not declared.isdisjoint(image.exports)]
        imports = declared.difference(*(image.exports for image in requires))
        if unlinked := [name for name in imports if name.startswith("_ZN5numba")]:
            raise AssertionError(f"Symbol {unlinked[0]} not linked properly")
        return Image(
            module.as_bitcode(),
            frozenset(exports),
            frozenset(name for name in imports if not name.startswith("llvm.")),
            requires,
            slots,
            frozenset(recursive_calls),
            frozenset(self._reload_init),
        )

    # What Numba's own libraries and tools see: one module that needs nothing of ours

    @property
    def has_dynamic_globals(self) -> bool:
        return any(isinstance(x, Address) for each in self.closure() for x in each.slots.values())

    @property
    def _final_module(self) -> Any:
        parts = [self, *self.wrappers.values()]
        return _join([image for library in parts for image in library.closure()])

    def _get_module_for_linking(self) -> Any:
        if self._shared_module is None:
            self._shared_module = module = self._standalone_module()
            for function in filter(images.is_exported, module.functions):
                function.linkage = "linkonce_odr"
        return self._shared_module

    def _standalone_module(self) -> Any:
        """Return the code with its C wrapper, and with every fallback compiled and linked."""
        wrappers = [self.wrapper(name) for name in self.builders if name.startswith(_CFUNC_PREFIX)]
        libraries, fallbacks = [self, *wrappers], {}
        slot: Any
        for library in libraries:
            for slot in [x for image in _images_of(library) for x in image.slots.values()]:
                if hasattr(slot, "generate") and slot.pointer not in fallbacks:
                    compiled, fallbacks[slot.pointer] = slot.generate()
                    libraries.append(compiled)
        found = [image for library in libraries for image in _images_of(library)]
        # Numba fills a slot only in the library that first defined it.
        if any(map(_needs_loading, found)):
            images.load(found)
        module = _join(found)
        for library in libraries:
            if not isinstance(library, Library):
                module.link_in(library._final_module, preserve=True)
        for pointer, symbol in fallbacks.items():
            text = f'declare void @"{symbol}"()\n@"{pointer}" = global ptr @"{symbol}"'
            module.link_in(binding.parse_assembly(text))
            module.get_global_variable(pointer).linkage = "internal"
        return module

    def serialize_using_object_code(self) -> tuple[str, str, tuple[bytes, bytes]]:
        code = self._codegen._tm.emit_object(self._standalone_module())
        return self.name, "object", (code, self._get_module_for_linking().as_bitcode())


class _Codegen:
    """Numba's code generator, without the step that would need a lazy library's machine code."""

    def __init__(self, codegen: Any, environments: list[Any]) -> None:
        self._codegen, self._environments = codegen, environments

    def set_env(self, name: str, environment: Any) -> None:
        self._environments.append(environment)  # This keeps it alive until it has a slot.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)


def _wrap(library: Library, module: ir.Module) -> Library:
    wrapper = library.new_wrapper()
    wrapper.add_ir_module(module)
    return wrapper


def _images_of(library: Any) -> list[Image]:
    return library.closure() if isinstance(library, Library) else []


def _needs_loading(image: Image) -> bool:
    slots = image.slots.values()
    return bool(image.recursive_calls) or any(isinstance(x, Address | Environment) for x in slots)


def _join(found: list[Image]) -> Any:
    """Link images into one module. Where two define a function, the first is kept."""
    first, *others = dict.fromkeys(found)
    module = binding.parse_bitcode(first.bitcode)
    exports = set(first.exports)
    for image in others:
        other = binding.parse_bitcode(image.bitcode)
        for name in image.exports & exports:
            other.get_function(name).linkage = "linkonce_odr"
        module.link_in(other)
        exports |= image.exports
    return module


def imports_symbol(library: Any, symbol: str) -> bool:
    """Return whether a library's code, or any that it calls, uses a symbol of the process."""
    if isinstance(library, Library):
        return any(symbol in image.imports for image in library.closure())
    return any(function.name == symbol for function in library._get_module_for_linking().functions)


def linked_modules(library: Any) -> Iterator[Any]:
    """Yield the LLVM of all that a wrapper, which is about to be added to a library, may call."""
    if not isinstance(library, Library):
        yield library._final_module
    else:
        yield from map(library._simplify, library._sources)
    for other in set(library._linking_libraries):
        if isinstance(other, Library):
            yield from (binding.parse_bitcode(image.bitcode) for image in other.closure())
        else:
            yield other._get_module_for_linking()
