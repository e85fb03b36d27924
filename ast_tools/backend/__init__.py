"""The backend compiles the text of a rewrite with Numba, links it, and caches the machine code.

Start at `dispatch`. The two names that this file exports are those that rewritten modules import.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ast_tools.backend.registry import captured
from ast_tools.backend.settings import Settings

__all__ = ["captured", "compiler"]


def compiler(
    *,
    fastmath: bool | frozenset[str] = False,
    boundscheck: bool = False,
    error_model: str = "python",
    backend: str = "numba",
    math: str | None = None,
) -> Callable[[Any], Any]:
    """Return a decorator like `numba.njit(nogil=True, ...)` that compiles plain helpers too.

    With `backend="python"`, or under `NUMBA_DISABLE_JIT`, it leaves each function as it is.
    """
    from ast_tools.backend.linker import make_decorator

    settings = Settings(fastmath, boundscheck, error_model, backend=backend, math=math)
    return make_decorator(settings.options())
