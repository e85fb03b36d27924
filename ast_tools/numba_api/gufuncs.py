"""A generalized ufunc is Numba's loop over the outer dimensions, round a core that we compile."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.np.numpy_support import as_dtype
from numba.np.ufunc.decorators import GUVectorize
from numba.np.ufunc.gufunc import GUFunc as GUFunc
from numba.np.ufunc.wrappers import build_gufunc_wrapper

from ast_tools.numba_api import sessions
from ast_tools.numba_api.deferred import DeferredResult
from ast_tools.numba_api.dispatchers import parse_signature
from ast_tools.numba_api.internals import load_extensions


def builder_hook(build: Callable[[], Any], core: Any, original: Any) -> Any:
    """Return the ufunc that `build` makes. A profiler replaces this function to watch each one."""
    return build()


def make_gufunc(function: Any, layout: str, options: Mapping[str, Any], core: Any) -> Any:
    """Return the builder that `numba.guvectorize` uses, made to compile with dispatcher `core`."""
    builder: Any = GUVectorize(function, layout, **options)
    inner = getattr(builder, "gufunc_builder", builder)
    inner.nb_func.cache, build = _CoreAsCache(core), inner.build
    is_serial = options.get("target", "cpu") == "cpu"

    def build_loop(result: Any) -> Any:
        with sessions.session():  # The loop then links to the core, and does not copy it.
            if not (is_serial and isinstance(result, DeferredResult)):
                load_extensions()
                return build(result)
            # As one of the core's wrappers, the loop is kept in the core's entry of the cache.
            wrappers, symbol = result.library.wrappers, f"__gufunc__.{result.fndesc.mangled_name}"
            if layout not in wrappers:
                load_extensions()
                given = function, result, inner.sin, inner.sout
                wrappers[layout] = build_gufunc_wrapper(*given, False, False).library
                result.on_progress()
            kinds = [getattr(kind, "dtype", kind) for kind in result.signature.args]
            address = wrappers[layout].get_pointer_to_function(symbol)
            return [as_dtype(kind).num for kind in kinds], address, result.environment

    inner.build = build_loop
    return builder


class _CoreAsCache:
    """A ufunc asks its cache before it compiles. This fake cache always returns the core's code."""

    def __init__(self, core: Any) -> None:
        self._core = core

    def load_overload(self, signature: Any, context: Any) -> Any:
        self._core.compile(signature)
        return self._core.overloads[parse_signature(signature).args]
