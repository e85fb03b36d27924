"""Turns the functions of one rewritten module into dispatchers that can call each other."""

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
from ast_tools.numba_api import internals

# A kernel that runs its own module leaves a linker in the namespace, under this name.
LINKER = "__linker__"


class Linker:
    """Compiles with `helpers`' options. Only `entry`, if one is named, is called from Python."""

    def __init__(
        self,
        helpers: Helpers,
        entry: str = "",
        declared: Mapping[str, Any] | None = None,
        qualname: str = "",
    ) -> None:
        """`qualname` is that of the user's function, which the entry's symbol takes."""
        self._qualname = qualname
        self._helpers, self._entry, self._declared = helpers, entry, declared or {}
        self._scopes: list[tuple[list[str], dict[str, Any]]] = []  # each with the names it reads

    def __call__(self, function: FunctionType) -> Any:
        helpers, name = self._helpers, function.__name__
        flags = dict(helpers.flags)
        kind: Any = internals.Inner
        if name == self._entry:
            kind = internals.Delegating
            function.__qualname__ = self._qualname
        else:
            flags["no_cfunc_wrapper"] = not helpers.is_recursive
        # Numba never frees a dispatcher that its own globals hold, so each gets only what it reads.
        code, scope = function.__code__, dict[str, Any]()
        dispatcher = helpers.dispatcher(code, scope, flags, self._declared, function, kind)
        helpers.fill(dispatcher, lambda name: lookup(function, name))
        self._scopes.append((bytecode.global_reads(code), scope))
        for names, earlier in self._scopes:
            if name in names:
                earlier[name] = dispatcher
        return dispatcher


def interpreted(function: FunctionType, options: Options) -> Callable[..., Any]:
    """The function for CPython. NumPy's error state is each thread's own, so each call sets it."""
    if options.error_model != "numpy":
        return function

    @functools.wraps(function)
    def dividing_quietly(*args: Any, **kwargs: Any) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            return function(*args, **kwargs)

    return dividing_quietly


def decorator(options: Options) -> Callable[[Any], Any]:
    """See `ast_tools.backend.compiler`."""
    own = Linker(Helpers(options))

    def decorate(function: FunctionType) -> Any:
        if LINKER in function.__globals__:
            return function.__globals__[LINKER](function)
        if options.backend == "python" or internals.jit_disabled():
            return interpreted(function, options)
        with internals.lock:
            internals.load_extensions()
            runtime.prepare()
            return own(function)

    return decorate
