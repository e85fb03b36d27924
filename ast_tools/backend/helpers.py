"""Private compiled copies of the functions that a kernel calls.

A Numba function takes `fastmath` and `error_model` from its first caller and keeps them. Sharing a
helper would make one kernel's answer depend on which other kernel ran first.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import sys
from collections.abc import Callable, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from ast_tools.backend import callees, origins
from ast_tools.backend.recipe import Recipe
from ast_tools.compiler.frontend.source import bytecode
from ast_tools.compiler.frontend.source.capture import capture, lookup
from ast_tools.compiler.options import Options, implied_math
from ast_tools.numba_api import internals, replacing
from ast_tools.runtime.elementary.calls import replacement

Flags = Mapping[str, Any]


def flags_of(options: Options) -> dict[str, Any]:
    """Numba's options for a function of this kernel. None is left to inheritance."""
    fastmath = options.fastmath
    return {
        "nopython": True,
        "nogil": options.nogil,
        "fastmath": fastmath if isinstance(fastmath, bool) else set(fastmath),
        "boundscheck": options.boundscheck,
        "error_model": options.error_model,
        "forceinline": False,
    }


def inherited_flags(helper: Any, flags: Flags) -> dict[str, Any]:
    """Numba's options for an `@njit` function, whose caller has these."""
    own = {name: value for name, value in helper.targetoptions.items() if value is not None}
    return {**flags, "boundscheck": False, **own, "nopython": True, "nogil": True}


def meaning_of(flags: Flags) -> callees.Flags:
    """Those of Numba's options that change what statements mean."""
    fastmath: Any = getattr(flags["fastmath"], "flags", flags["fastmath"])
    if isinstance(fastmath, dict):
        fastmath = {flag for flag, chosen in fastmath.items() if chosen}
    if not isinstance(fastmath, bool):
        fastmath = fastmath == {"fast"} or frozenset(fastmath) or False
    checks = internals.setting("BOUNDSCHECK")
    checks = flags["boundscheck"] if checks is None else checks
    return callees.Flags(fastmath, flags["error_model"], bool(checks))


def code_of(tree: ast.FunctionDef, filename: str) -> CodeType:
    """Compile a definition without running its decorators, defaults or annotations."""
    module = ast.fix_missing_locations(ast.Module([tree], []))
    compiled = compile(module, filename, "exec", dont_inherit=True)
    return [code for code in bytecode.nested(compiled) if code.co_name == tree.name][0]


class Itself:
    """Stands for the kernel in its own body and helpers, before its compiled form exists."""

    dispatcher: Any = None

    @property
    def _numba_type_(self) -> Any:
        return self.dispatcher._numba_type_


class Helpers:
    """The copies that belong to one specialisation of one kernel."""

    def __init__(self, options: Options, kernel: object = None) -> None:
        self.flags = flags_of(options)
        self.itself = Itself()
        self.is_recursive = False
        self._kernel, self._is_interpreted = kernel, options.backend == "python"
        self._has_vector_math = options.math == "vector"
        # A shared helper inherits `fastmath` from Numba, but would not hear of a stated `math`.
        self._shares = options.shares_callees and options.math == implied_math(options.fastmath)
        self._copies: dict[tuple[object, str], Any] = {}
        self._made: list[Any] = []
        self._unsigned: list[tuple[Any, tuple[Any, ...]]] = []
        self._depth = 0

    def dispatcher(
        self,
        code: CodeType,
        scope: dict[str, Any],
        flags: Flags,
        declared: Mapping[str, Any],
        like: FunctionType | None = None,
        kind: Any = internals.Inner,
    ) -> Any:
        """A dispatcher for `code`, with the globals `scope`, empty cells and `like`'s defaults."""
        # Profilers show this module, and `objmode` finds its globals there. Numba imports it.
        module = like.__module__ if like and like.__module__ in sys.modules else __name__
        scope.update(__name__=module, __builtins__=builtins)
        cells = tuple(CellType() for _ in code.co_freevars)
        function = FunctionType(code, scope, None, like and like.__defaults__, cells)
        function.__kwdefaults__ = like.__kwdefaults__ if like else None
        function.__qualname__ = like.__qualname__ if like else code.co_name
        options = {**flags, "no_cpython_wrapper": kind is internals.Inner and not self.is_recursive}
        self._made.append(kind(function, dict(declared), options))
        if self._has_vector_math:
            replacing.compile_with(self._made[-1], replacement)
        return self._made[-1]

    def fill(self, dispatcher: Any, find: Callable[[str], object]) -> None:
        """Give a new dispatcher the outer values that it reads, with helpers replaced by copies."""
        function, options = dispatcher.py_func, dispatcher.targetoptions
        flags = {**self.flags, **{name: options[name] for name in ("fastmath", "error_model")}}
        code = function.__code__
        self._depth += 1
        try:
            for name in bytecode.global_reads(code):
                with contextlib.suppress(KeyError):  # Numba reports it, unless it is in dead code
                    function.__globals__[name] = self.resolve(find(name), flags)
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                with contextlib.suppress(KeyError):
                    cell.cell_contents = self.resolve(find(name), flags)
        finally:
            self._depth -= 1
        self._sign()

    def resolve(self, value: Any, flags: Flags) -> Any:
        """What compiled code should see in place of a global."""
        if value is self._kernel and value is not None:
            self.note_recursion()
            return self.itself
        if value is breakpoint and self._is_interpreted:  # Numba only has to give it a type.
            return self.dispatcher(_nothing.__code__, {}, flags, {})
        if self.is_shared(value):
            return value
        if type(value) is tuple:
            return tuple(self.resolve(member, flags) for member in value)
        if not (_needs_copy(value) or self._has_vector_math and _is_users_jitable(value)):
            return value
        key = (value, repr(flags))
        if key not in self._copies:
            if isinstance(value, ModuleType):
                self._copies[key] = _Module(value, lambda member: self.resolve(member, flags))
            else:
                self._copy(key, value, flags)
        return self._copies[key]

    def is_shared(self, value: Any) -> bool:
        """Whether compiled code calls this very function, not a copy with the kernel's flags."""
        if self._shares or not isinstance(value, internals.CPUDispatcher):
            return self._shares
        if not _needs_copy(value) or not callees.can_rebuild(value):
            return True
        if not internals.fixed_signatures(value):
            return False
        # It was compiled where it was defined, and so inherits nothing from a caller.
        compiled = callees.frozen(value.py_func, list(value.overloads.values())).flags
        return compiled != meaning_of(inherited_flags(value, self.flags))

    def note_recursion(self) -> None:
        """Numba can link a call back to a caller only if the two have the very same options."""
        self.is_recursive = True
        for dispatcher in self._made:
            dispatcher.targetoptions.update(no_cpython_wrapper=False, no_cfunc_wrapper=False)

    def _copy(self, key: tuple[object, str], helper: Any, flags: Flags) -> None:
        function, declared, signatures = helper, {}, ()
        if isinstance(helper, internals.CPUDispatcher):
            function, declared = helper.py_func, helper.locals
            signatures = internals.fixed_signatures(helper)
            flags = inherited_flags(helper, flags)
        elif _is_users_jitable(helper):
            stated = internals.overloads_of(helper)[0][1]
            flags = {**flags, **{name: stated[name] for name in flags if name in stated}}
        code = function.__code__
        if bytecode.has_rewritten_asserts(code):
            code = code_of(capture(function).tree(), code.co_filename)
        copy = self._copies[key] = self.dispatcher(code, {}, flags, declared, function)
        if signatures:
            self._unsigned.append((copy, signatures))
        self.fill(copy, lambda name: lookup(function, name))

    def _sign(self) -> None:
        """Compile explicit signatures, callees first, once every scope is complete."""
        while self._unsigned and not self._depth:
            copy, signatures = self._unsigned.pop()
            for signature in signatures:
                copy.compile(signature)
            copy.disable_compile()


def _nothing() -> None:
    pass


def _needs_copy(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return not origins.is_library(value.__name__) and not isinstance(value, _Module)
    if isinstance(value, internals.Inner | internals.Delegating):
        return False
    if isinstance(value, internals.CPUDispatcher):
        if isinstance(value, Recipe) and value.targetoptions.get("parallel"):
            return False  # A copy would be Numba's, with Numba's races.
        return not (origins.is_library(value.__module__) or value.targetoptions.get("forceobj"))
    return (
        isinstance(value, FunctionType)
        and not origins.is_library(value.__globals__.get("__name__"))
        and internals.constant_type(value) is None
    )


def _is_users_jitable(value: Any) -> bool:
    """Numba compiles a `register_jitable` function with the caller's flags, but its own math."""
    is_users = isinstance(value, FunctionType) and not origins.is_library(value.__module__)
    return is_users and internals.is_jitable(value)


class _Module(ModuleType):
    """A module as compiled code sees it, so that `module.helper` is a copy too."""

    def __init__(self, module: ModuleType, resolve: Callable[[object], object]) -> None:
        super().__init__(module.__name__)
        self.__find = lambda name: resolve(getattr(module, name))

    def __getattr__(self, name: str) -> object:
        return self.__find(name)
