"""These functions work on Numba's dispatchers: their signatures, and their compile results.

A compile result is Numba's record of the machine code for one signature of one function.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from pickle import loads
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.core import caching, compiler, sigutils
from numba.core.dispatcher import OmittedArg
from numba.core.registry import cpu_target
from numba.core.serialize import dumps
from numba.core.typing.templates import Signature

from ast_tools.numba_api.internals import Arguments

__all__ = ["OmittedArg", "Signature", "dumps"]


def is_signature(value: object) -> bool:
    """Return whether `numba.jit` would read this first argument as one or more signatures."""
    return isinstance(value, list) or sigutils.is_signature(value)


def parse_signature(given: Any) -> Any:
    """Return the `Signature` for a string, tuple or signature. Its return type may be None."""
    arguments, returns = sigutils.normalize_signature(given)
    return Signature(returns, tuple(arguments), None)


def fixed_signatures(dispatcher: Any) -> tuple[Any, ...]:
    """Return the signatures that a dispatcher is limited to, or () if it can compile more."""
    return () if dispatcher._can_compile else tuple(dispatcher.nopython_signatures)


def best_signature(signatures: Sequence[Any], arguments: Arguments) -> Any:
    """Return the signature that Numba would choose for a call with these types, or None."""
    return cpu_target.typing_context.resolve_overload("", signatures, arguments, {})


def add_result(dispatcher: Any, result: Any) -> None:
    """Make a dispatcher run code that was compiled elsewhere, for Python and compiled callers."""
    dispatcher.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
    dispatcher.add_overload(result)


def is_relocatable(result: Any) -> bool:
    """Return whether a compile result is free of addresses that only this process has."""
    library = result.library
    # Numba links mutually recursive functions by address, after it has compiled them.
    variables = library._final_module.global_variables
    is_unresolved = any(variable.name.startswith(".numba.unresolved") for variable in variables)
    return not (library.has_dynamic_globals or is_unresolved)


def dump_result(result: Any) -> bytes:
    return dumps(result._reduce())


def load_result(data: bytes) -> Any:
    context = cpu_target.target_context
    context.refresh()
    result: Any = compiler.CompileResult._rebuild(context, *loads(data))
    # A caller that links this code may be cached too, and needs the same set-up before it loads.
    result.library._reload_init.update(result.reload_init or ())
    return result


class CacheRules:
    """Numba's rules for `cache=True`: where a function's files go, and when they are out of date.

    The constructor raises Numba's `RuntimeError` for a function that has no place for its files.
    """

    def __init__(self, function: Any) -> None:
        self._cache: Any = caching.FunctionCache(function)
        self.folder = Path(self._cache.cache_path)
        self.stem: str = self._cache._impl.filename_base  # as in "module.function-12.py311"
        self.source_stamp = self._cache._impl.locator.get_source_stamp()

    def key(self, signature: Any) -> Any:
        """Return Numba's key, which adds the CPU, the bytecode and the closure to a signature."""
        return self._cache._index_key(signature, cpu_target.target_context.codegen())

    def check_cacheable(self, result: Any) -> bool:
        """Return whether Numba would save this compile result. If not, issue Numba's warning."""
        return self._cache._impl.check_cachable(result)

    def log(self, action: str, path: Path) -> None:
        """Print the line that Numba would under `NUMBA_DEBUG_CACHE`."""
        caching._cache_log("[cache] data %s %r", action, str(path))
