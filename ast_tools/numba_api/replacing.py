"""This module compiles one function with our own lowering of some built-ins, such as `math.exp`.

It does so through a private copy of Numba's target context, so no other function is affected.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import binding
from numba import from_dtype
from numba.core.cpu import CPUContext
from numba.core.registry import cpu_target

# Maps a function and its signature to `lower(context, builder, signature, values)`, or to None.
Replacements = Callable[[Any, Any], Any]


def compile_with(dispatcher: Any, replacements: Replacements) -> None:
    """Make a dispatcher use the replacements, in its own code and in its array expressions."""
    dispatcher._compiler.targetdescr = _Target(replacements)


def replacements_for(dispatcher: Any) -> Replacements | None:
    """Return what `compile_with` gave a dispatcher, if anything."""
    return getattr(dispatcher._compiler.targetdescr, "_replacements", None)


def context_with(context: Any, replacements: Replacements) -> Any:
    """Return a copy of a target context that uses the replacements."""
    context = _copy_as(_Context, context)
    context.replacements = replacements
    return context


def replacements_of(context: Any) -> Replacements | None:
    """Return the replacements that the function being lowered has, if any."""
    return context.replacements if isinstance(context, _Context) else None


def link(context: Any, module: str) -> None:
    """Link in a module of LLVM text, which the caller's `fastmath` does not touch."""
    context.active_code_library.add_linking_library(_library(module))


@functools.cache
def _library(text: str) -> Any:
    return _Library(text)


class _Library:
    """The part of a `CodeLibrary` that linking needs. A real one would emit machine code too."""

    _reload_init: frozenset[Any] = frozenset()

    def __init__(self, text: str) -> None:
        self._module = binding.parse_assembly(text)
        self._module.triple = binding.get_process_triple()
        self._module.data_layout = str(cpu_target.target_context.target_data)

    def _ensure_finalized(self) -> None:
        pass

    def _get_module_for_linking(self) -> Any:
        return self._module


class _Target(SimpleNamespace):
    def __init__(self, replacements: Replacements) -> None:
        super().__init__(options=cpu_target.options, typing_context=cpu_target.typing_context)
        self._replacements = replacements

    @property
    def target_context(self) -> Any:
        return context_with(cpu_target.target_context, self._replacements)


def _copy_as(kind: type, context: Any) -> Any:
    """Copy a context, sharing its registries as Numba's copies do, and change its class."""
    copy = context.subtarget()
    copy.__class__ = kind
    return copy


class _Context(CPUContext):
    replacements: Replacements

    def get_function(self, fn: Any, sig: Any, _firstcall: bool = True) -> Any:
        function = getattr(fn, "typing_key", fn)
        lower = None if isinstance(function, np.ufunc) else self.replacements(function, sig)
        if lower is None:
            return super().get_function(fn, sig, _firstcall)
        return lambda builder, values, loc=None: lower(self, builder, sig, values)

    def get_ufunc_info(self, ufunc_key: Any) -> Any:
        loops = dict(super().get_ufunc_info(ufunc_key))
        for loop in loops:
            *parameters, result = codes = loop.replace("->", "")
            if set(codes) <= set("fdFD"):
                result, *parameters = (from_dtype(np.dtype(code)) for code in (result, *parameters))
                loops[loop] = self.replacements(ufunc_key, result(*parameters)) or loops[loop]
        return loops

    def compile_subroutine(self, *args: Any, caching: bool = True, **kwargs: Any) -> Any:
        # A cached subroutine is shared by the whole process, so it must have no replacements.
        context: Any = _copy_as(CPUContext, self) if caching else super()
        return context.compile_subroutine(*args, caching=caching, **kwargs)
