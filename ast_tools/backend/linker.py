"""The linker turns the functions of a rewritten module into dispatchers that call each other."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from ast_tools import runtime
from ast_tools.backend.helpers import Helpers
from ast_tools.compiler.frontend.source import bytecode
from ast_tools.compiler.frontend.source.capture import lookup
from ast_tools.compiler.options import Options
from ast_tools.numba_api import internals, pipelines
from ast_tools.numba_api.fallbacks import FallbackFunction

# A kernel that executes its own module puts its linker in the namespace, under this name.
LINKER = "__linker__"


class Linker:
    """A decorator for each function of one module, which compiles it with the options of `helpers`.

    Python calls only the function that is named `entry`. Its symbol is named after `qualname`, the
    name of the user's function. `declared` is Numba's `locals` option.
    """

    def __init__(
        self,
        helpers: Helpers,
        entry: str = "",
        declared: Mapping[str, Any] | None = None,
        qualname: str = "",
    ) -> None:
        self._qualname = qualname
        self._helpers, self._entry, self._declared = helpers, entry, declared or {}
        self._scopes: list[tuple[list[str], dict[str, Any]]] = []  # names read, and their globals

    def __call__(self, function: FunctionType) -> Any:
        helpers, name = self._helpers, function.__name__
        is_fallback = getattr(function, "is_on_demand", False) and not helpers.is_recursive
        kind: Any = pipelines.Emitted
        if name == self._entry:
            kind = pipelines.EntryFunction
            function.__qualname__ = self._qualname
        elif is_fallback:
            kind = FallbackFunction
        # Each function gets only the globals that it reads. With the module's whole namespace, its
        # dispatcher would refer to itself, and would never be freed.
        code, scope = function.__code__, dict[str, Any]()
        given = code, scope, helpers.flags, self._declared, function, kind
        dispatcher = helpers.make_dispatcher(*given)
        helpers.fill_scope(dispatcher, lambda name: lookup(function, name))
        if is_fallback:  # It is compiled later, and must not see what has changed by then.
            attributes = bytecode.attribute_reads(code)
            scope.update({name: helpers.freezer.copy(x, attributes) for name, x in scope.items()})
        self._scopes.append((bytecode.global_reads(code), scope))
        for names, earlier in self._scopes:
            if name in names:
                earlier[name] = dispatcher
        return dispatcher


def wrap_for_cpython(function: FunctionType, options: Options) -> Callable[..., Any]:
    """Apply the error model in CPython. Each call sets NumPy's error state, which is per thread."""
    if options.error_model != "numpy":
        return function

    @functools.wraps(function)
    def ignore_division_errors(*args: Any, **kwargs: Any) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            return function(*args, **kwargs)

    return ignore_division_errors


def make_decorator(options: Options) -> Callable[[Any], Any]:
    """Return the decorator of `backend.compiler`. It defers to the module's `LINKER`, if any."""
    own = Linker(Helpers(options))

    def decorate(function: FunctionType) -> Any:
        if LINKER in function.__globals__:
            return function.__globals__[LINKER](function)
        if options.backend == "python" or internals.is_jit_disabled():
            return wrap_for_cpython(function, options)
        with internals.lock:
            internals.load_extensions()
            runtime.prepare()
            return own(function)

    return decorate
