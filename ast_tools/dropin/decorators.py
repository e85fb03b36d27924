"""These decorators take Numba's arguments. Where kernels cannot compile, they call Numba's."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numba
from numba import prange

from ast_tools import numba_api
from ast_tools.host.collector import collect_seldom

__all__ = ["guvectorize", "njit", "prange"]

_GUFUNC_OPTIONS = {*"target identity cache writable_args nopython fastmath boundscheck".split()}


def njit(*args: Any, **options: Any) -> Any:
    """Compile like `numba.njit`, with the loops optimised. Numba compiles the rest as it is.

    With `parallel=True`, a `prange` loop runs on threads unless a dependence can be shown.
    The result is both a `Kernel` and one of Numba's dispatchers, and `explain()` says what ran how.
    """
    if options.get("nopython") is True:  # Code that was written for `numba.jit` passes this.
        del options["nopython"]
    return _replace_decorator(numba.njit, args, options)


def numba_jit(*args: Any, **options: Any) -> Any:
    """Replace `numba.jit`. Our `jit` calls this when it gets an option that only Numba has."""
    return _replace_decorator(numba.jit, args, options)


def _replace_decorator(original: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    math = options.pop("math", None)
    if not _is_supported():
        return original(*args, **options)
    with collect_seldom():
        from ast_tools.backend.settings import Settings
        from ast_tools.dropin.dispatcher import Jitted
        from ast_tools.numba_api.dispatchers import is_signature

    Settings(math=math)  # This validates the one option that is not Numba's.
    given = inspect.signature(numba.jit).bind(*args, **options).arguments
    first, cache = given.pop("signature_or_function", None), given.pop("cache", None)
    is_function = first is not None and not is_signature(first)
    signatures = None if is_function or first is None else first
    if signatures is not None and not isinstance(signatures, list):
        signatures = [signatures]
    pipeline = given.get("pipeline_class")
    lazy_decorator = original(**given.pop("options", {}), **given)

    def decorate(function: Any) -> Any:
        plain = lazy_decorator(function)  # Numba checks the function, and normalizes the options.
        if not Jitted.can_replace(plain):
            rest = {k: v for k, v in options.items() if k not in ("signature_or_function", "cache")}
            return original(signatures, cache=bool(cache), **rest)(function)
        jitted: Any = Jitted(function, plain.locals, plain.targetoptions, pipeline)
        jitted = jitted if math is None else jitted._with_options(math=math)
        return jitted._configure(None if cache is None else bool(cache), signatures)

    return decorate(first) if is_function else decorate


def guvectorize(*args: Any, **options: Any) -> Callable[[Any], Any]:
    """Compile like `numba.guvectorize`, with the core function's loops optimised as by `njit`."""
    original = numba.guvectorize(*args, **options)
    is_ours = options.get("target", "cpu") in ("cpu", "parallel") and options.get("nopython", True)
    if not (is_ours and {*options} <= _GUFUNC_OPTIONS and _is_supported()):
        return original
    from ast_tools.dropin.dispatcher import Jitted
    from ast_tools.numba_api import gufuncs

    *listed, layout = args
    signatures = listed[0] if listed else ()
    if isinstance(signatures, str):
        signatures = [signatures]
    # Numba must not cache the outer loop, which could then outlive the core that it calls.
    outer = {**options, "cache": False}
    if not listed:
        outer["is_dynamic"] = True
    inner: dict[str, Any] = {
        name: options[name] for name in ("fastmath", "boundscheck") if name in options
    }
    inner.update(nopython=True, error_model="numpy", no_cpython_wrapper=True)

    def decorate(function: Any) -> Any:
        if not inspect.isfunction(function):
            return original(function)
        core = Jitted(function, {}, inner)._configure(options.get("cache"), None)

        def build() -> Any:
            builder = gufuncs.make_gufunc(function, layout, outer, core)
            for signature in signatures:
                builder.add(signature)
            if len(signatures):
                builder.disable_compile()
            return builder.build_ufunc()

        uncached = numba.guvectorize(*args, **{**options, "cache": False})
        return gufuncs.builder_hook(build, core, uncached)

    return decorate


@functools.cache
def _is_supported() -> bool:
    if reason := numba_api.unsupported():
        message = f"Numba compiles your functions as they are written. {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return not reason
