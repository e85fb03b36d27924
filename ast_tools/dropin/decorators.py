"""Numba's own decorators, with the loops optimised. This module loads under any Numba."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numba
from numba import prange

from ast_tools import numba_api

__all__ = ["guvectorize", "njit", "prange"]


def njit(*args: Any, **options: Any) -> Any:
    """`numba.njit`, with its loops optimised. What cannot be improved goes to Numba as it is.

    With `parallel=True`, a `prange` loop runs on threads unless a dependence can be shown.
    The result is both a `Kernel` and one of Numba's dispatchers, and `explain()` says what ran how.
    """
    if options.get("nopython") is True:  # As code says that was written for `numba.jit`.
        del options["nopython"]
    return _decorator(numba.njit, args, options)


def numba_jit(*args: Any, **options: Any) -> Any:
    """The same for `numba.jit`, which is what `jit` means when it has Numba's own options."""
    return _decorator(numba.jit, args, options)


def _decorator(original: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    math = options.pop("math", None)
    if not _is_supported():
        return original(*args, **options)
    from ast_tools.backend.settings import Settings
    from ast_tools.jitted import Jitted
    from ast_tools.numba_api.offering import is_signature

    Settings(math=math)  # Checks the one option that is not Numba's.
    given = inspect.signature(numba.jit).bind(*args, **options).arguments
    first, cache = given.pop("signature_or_function", None), given.pop("cache", False)
    is_function = first is not None and not is_signature(first)
    signatures = None if is_function or first is None else first
    if signatures is not None and not isinstance(signatures, list):
        signatures = [signatures]
    pipeline = given.get("pipeline_class")
    lazily = original(**given.pop("options", {}), **given)

    def decorate(function: Any) -> Any:
        plain = lazily(function)  # Numba checks the function, and settles the options.
        if not Jitted.can_replace(plain):
            return original(signatures, cache=cache, **_without_call(options))(function)
        jitted: Any = Jitted(function, plain.locals, plain.targetoptions, pipeline)
        jitted = jitted if math is None else jitted._with_options(math=math)
        return jitted._ready(cache, signatures)

    return decorate(first) if is_function else decorate


def _without_call(options: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in options.items() if k not in ("signature_or_function", "cache")}


def guvectorize(*args: Any, **options: Any) -> Callable[[Any], Any]:
    """`numba.guvectorize`, with the loops of the core function optimised as `njit` would."""
    original = numba.guvectorize(*args, **options)
    is_ours = options.get("target", "cpu") in ("cpu", "parallel") and options.get("nopython", True)
    if not (is_ours and {*options} <= _GUFUNC_OPTIONS and _is_supported()):
        return original
    from ast_tools.jitted import Jitted
    from ast_tools.numba_api.offering import gufunc

    *listed, layout = args
    signatures = [listed[0]] if listed and isinstance(listed[0], str) else (listed or [()])[0]
    # The wrapper round the core is never cached, as it would outlive the core that it was made for.
    outer = {**({} if listed else {"is_dynamic": True}), **options, "cache": False}
    inner: dict[str, Any] = {
        name: options[name] for name in ("fastmath", "boundscheck") if name in options
    }
    inner.update(nopython=True, error_model="numpy", no_cpython_wrapper=True)

    def decorate(function: Any) -> Any:
        if not inspect.isfunction(function):
            return original(function)
        core = Jitted(function, {}, inner)
        made = gufunc(function, layout, outer, core)
        if options.get("cache"):
            core.enable_caching()
        for signature in signatures:
            made.add(signature)
        if len(signatures):
            made.disable_compile()
        return made.build_ufunc()

    return decorate


_GUFUNC_OPTIONS = {*"target identity cache writable_args nopython fastmath boundscheck".split()}


@functools.cache
def _is_supported() -> bool:
    if reason := numba_api.unsupported():
        message = f"Numba compiles your functions as they are written. {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return not reason
