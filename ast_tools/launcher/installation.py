"""`install` puts our decorators in the place of Numba's, for all code that is not Numba's own."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ast_tools.host.imports import when_imported

_REPLACEMENTS = {"njit": "njit", "jit": "numba_jit", "guvectorize": "guvectorize"}
# These import the decorators from `numba` too, and need what Numba's own decorators return.
_INTERNAL = ("numba", "numba_cuda", "ast_tools")


@functools.cache
def install() -> None:
    """Make `numba.njit`, `numba.jit` and `numba.guvectorize` ours in this process, from now on.

    Call it before importing the modules that use them. It does not import Numba, so the program
    can still set Numba's environment variables.
    """
    when_imported("numba", _replace_decorators)


def _replace_decorators(numba: ModuleType) -> None:
    for name, replacement in _REPLACEMENTS.items():
        setattr(numba, name, _choose_by_caller(getattr(numba, name), replacement))


def _choose_by_caller(original: Callable[..., Any], replacement: str) -> Callable[..., Any]:
    @functools.wraps(original)
    def decorator(*args: Any, **options: Any) -> Any:
        module = sys._getframe(1).f_globals.get("__name__") or ""
        if module.partition(".")[0] in _INTERNAL and ".tests." not in module:
            return original(*args, **options)
        from ast_tools.dropin import decorators

        return getattr(decorators, replacement)(*args, **options)

    decorator.__module__ = "numba"  # where `pickle` finds it
    return decorator
