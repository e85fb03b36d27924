"""A kernel calls private compiled copies of its helper functions.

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
from ast_tools.backend.freezing import Freezer, ModuleProxy
from ast_tools.backend.settings import Recipe
from ast_tools.compiler.frontend.source import bytecode
from ast_tools.compiler.frontend.source.capture import capture, lookup
from ast_tools.compiler.options import Options, implied_math
from ast_tools.host.frozen import is_copied
from ast_tools.numba_api import internals, replacing
from ast_tools.numba_api.callees import fastmath_of, is_jitable, overloads_of
from ast_tools.numba_api.dispatchers import fixed_signatures
from ast_tools.numba_api.pipelines import Emitted
from ast_tools.runtime.elementary.calls import replacement

Flags = Mapping[str, Any]


def _numba_flags(options: Options) -> dict[str, Any]:
    """Return Numba's options for a function of a kernel. All are stated, so none is inherited."""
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
    """Return the options that Numba would give an `@njit` helper whose caller has `flags`."""
    own = {name: value for name, value in helper.targetoptions.items() if value is not None}
    return {**flags, "boundscheck": False, **own, "nopython": True, "nogil": True}


def semantic_flags(flags: Flags) -> callees.Flags:
    """Return the options that change what statements mean, in a form that can be compared."""
    checks = internals.setting("BOUNDSCHECK")
    checks = flags["boundscheck"] if checks is None else checks
    return callees.Flags(fastmath_of(flags["fastmath"]), flags["error_model"], bool(checks))


def compile_definition(tree: ast.FunctionDef, filename: str) -> CodeType:
    """Compile a definition without running its decorators, defaults or annotations."""
    module = ast.fix_missing_locations(ast.Module([tree], []))
    compiled = compile(module, filename, "exec", dont_inherit=True)
    return [code for code in bytecode.walk_code(compiled) if code.co_name == tree.name][0]


class SelfReference:
    """A placeholder for the kernel in its own body and helpers, until its dispatcher exists."""

    dispatcher: Any = None

    @property
    def _numba_type_(self) -> Any:
        return self.dispatcher._numba_type_


class Helpers:
    """The helper copies of one specialisation. Any call of `kernel` is treated as recursion."""

    def __init__(self, options: Options, kernel: object = None) -> None:
        self.flags = _numba_flags(options)
        self.self_reference = SelfReference()
        self.is_recursive = False
        self._kernel, self._is_interpreted = kernel, options.backend == "python"
        self._has_vector_math = options.math == "vector"
        # A helper that is not copied inherits `fastmath` but not `math`, so the two must agree.
        self._shares = options.shares_callees and options.math == implied_math(options.fastmath)
        self._copies: dict[tuple[object, str], Any] = {}
        self.freezer = Freezer()  # Code may be generated long after it was typed.
        self._pending: list[tuple[Any, tuple[Any, ...]]] = []  # copies, with signatures to compile
        self._depth = 0

    def make_dispatcher(
        self,
        code: CodeType,
        scope: dict[str, Any],
        flags: Flags,
        declared: Mapping[str, Any],
        like: FunctionType | None = None,
        kind: Any = Emitted,
    ) -> Any:
        """Wrap `code`, with the globals `scope`, an empty closure and the defaults of `like`."""
        # Numba imports the named module. Profilers show it, and `objmode` finds its globals there.
        module = like.__module__ if like and like.__module__ in sys.modules else __name__
        scope.update(__name__=module, __builtins__=builtins)
        cells = tuple(CellType() for _ in code.co_freevars)
        function = FunctionType(code, scope, None, like and like.__defaults__, cells)
        function.__kwdefaults__ = like.__kwdefaults__ if like else None
        function.__qualname__ = like.__qualname__ if like else code.co_name
        dispatcher = kind(function, dict(declared), dict(flags))
        if self._has_vector_math:
            replacing.compile_with(dispatcher, replacement)
        return dispatcher

    def fill_scope(self, dispatcher: Any, find: Callable[[str], object]) -> None:
        """Give a new dispatcher the outer values that it reads, with helpers replaced by copies."""
        function, options = dispatcher.py_func, dispatcher.targetoptions
        flags = {**self.flags, **{name: options[name] for name in ("fastmath", "error_model")}}
        code = function.__code__
        self._depth += 1
        try:
            for name in bytecode.global_reads(code):
                with contextlib.suppress(KeyError):  # Numba reports an unbound name, if it is used.
                    function.__globals__[name] = self.resolve(find(name), flags)
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                with contextlib.suppress(KeyError):
                    cell.cell_contents = self.resolve(find(name), flags)
        finally:
            self._depth -= 1
        self._compile_pending()

    def resolve(self, value: Any, flags: Flags) -> Any:
        """Return what compiled code should see in place of an outer value: a copy, or itself."""
        if value is self._kernel and value is not None:
            self.is_recursive = True
            return self.self_reference
        if value is breakpoint and self._is_interpreted:  # Numba only types it, so a stub will do.
            return self.make_dispatcher(_nothing.__code__, {}, flags, {})
        if is_copied(value):
            return self.freezer.copy_array(value)
        if self.is_shared(value):
            return value
        if type(value) is tuple:
            return tuple(self.resolve(member, flags) for member in value)
        if not (_needs_copy(value) or (self._has_vector_math and _is_users_jitable(value))):
            return value
        key = (value, repr(flags))
        if key not in self._copies:
            if isinstance(value, ModuleType):
                self._copies[key] = ModuleProxy(value, lambda member: self.resolve(member, flags))
            else:
                self._copy(key, value, flags)
        return self._copies[key]

    def is_shared(self, value: Any) -> bool:
        """Return whether compiled code calls the user's own function, and not a private copy."""
        if self._shares or not isinstance(value, internals.CPUDispatcher):
            return self._shares
        if not _needs_copy(value) or not callees.can_rebuild(value):
            return True
        if not fixed_signatures(value):
            return False
        # A function with signatures was compiled at its definition, and so inherited no flags.
        compiled = callees.frozen_state(value.py_func, list(value.overloads.values())).flags
        return compiled != semantic_flags(inherited_flags(value, self.flags))

    def _copy(self, key: tuple[object, str], helper: Any, flags: Flags) -> None:
        function, declared, signatures = helper, {}, ()
        if isinstance(helper, internals.CPUDispatcher):
            function, declared = helper.py_func, helper.locals
            signatures = fixed_signatures(helper)
            flags = inherited_flags(helper, flags)
        elif _is_users_jitable(helper):
            stated = overloads_of(helper)[0][1]
            flags = {**flags, **{name: stated[name] for name in flags if name in stated}}
        code = function.__code__
        if bytecode.has_rewritten_asserts(code):
            code = compile_definition(capture(function).tree(), code.co_filename)
        copy = self._copies[key] = self.make_dispatcher(code, {}, flags, declared, function)
        if signatures:
            self._pending.append((copy, signatures))
        self.fill_scope(copy, lambda name: lookup(function, name))

    def _compile_pending(self) -> None:
        """Compile the copies' stated signatures, callees first, once every scope is complete."""
        while self._pending and not self._depth:
            copy, signatures = self._pending.pop()
            for signature in signatures:
                copy.compile(signature)
            copy.disable_compile()


def _nothing() -> None:
    pass


def _needs_copy(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return not origins.is_library(value.__name__) and not isinstance(value, ModuleProxy)
    if isinstance(value, Emitted):
        return False
    if isinstance(value, internals.CPUDispatcher):
        if isinstance(value, Recipe) and value.targetoptions.get("parallel"):
            return False  # A copy of our `njit` would run on Numba's threads, and could race.
        return not (origins.is_library(value.__module__) or value.targetoptions.get("forceobj"))
    return (
        isinstance(value, FunctionType)
        and not origins.is_library(value.__globals__.get("__name__"))
        and internals.constant_type(value) is None
    )


def _is_users_jitable(value: Any) -> bool:
    """Numba gives a `register_jitable` function its caller's flags, but not our vector math."""
    is_users = isinstance(value, FunctionType) and not origins.is_library(value.__module__)
    return is_users and is_jitable(value)
