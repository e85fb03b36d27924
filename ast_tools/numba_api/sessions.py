"""A session is the time for which one of our dispatchers is compiling, its callees included.

For that time Numba makes lazy libraries, even for its own implementations of NumPy, and the garbage
collector runs less often. Outside a session, Numba works as it does without us.
"""

from __future__ import annotations

import contextlib
import itertools
import secrets
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import CompileResultCacheImpl
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.targetconfig import ConfigStack

from ast_tools.host import forks
from ast_tools.host.collector import collect_seldom
from ast_tools.numba_api import resolutions
from ast_tools.numba_api.internals import lock
from ast_tools.numba_api.libraries import Library

_FRAMES = 60  # more than the Python frames that we add to Numba's for each level of a call chain

_depth = 0
_last_actions: list[Callable[[], None]] = []


def is_outermost() -> bool:
    """Return whether nothing is being compiled, by us or by Numba. The caller holds the lock."""
    return not _depth and not ConfigStack()


def at_end(action: Callable[[], None]) -> None:
    """Run an action once, when the outermost session ends."""
    if action not in _last_actions:
        _last_actions.append(action)


@contextlib.contextmanager
def session() -> Iterator[None]:
    global _depth
    with lock, contextlib.ExitStack() as stack:
        if not _depth:
            stack.enter_context(collect_seldom())
            stack.enter_context(_prepare())
        sys.setrecursionlimit(sys.getrecursionlimit() + _FRAMES)
        _depth += 1
        try:
            yield
        finally:
            _depth -= 1
            sys.setrecursionlimit(sys.getrecursionlimit() - _FRAMES)


@contextlib.contextmanager
def _prepare() -> Iterator[None]:
    context = cpu_target.target_context
    codegen, subroutines = context.codegen(), context.cached_internal_func
    numbas_cache: Any = CompileResultCacheImpl
    may_save = numbas_cache.check_cachable

    def may_save_unless_lazy(cache: Any, result: Any) -> bool:
        """A lazy library drops an unused symbol that Numba writes to when it loads an entry."""
        return not isinstance(result.library, Library) and may_save(cache, result)

    try:
        numbas_cache.check_cachable = may_save_unless_lazy
        rtsys.initialize(context)  # Numba needs the machine code of its runtime at once.
        codegen._library_class, context.cached_internal_func = Library, resolutions.subroutines
        yield
    finally:
        try:
            while _last_actions:
                _last_actions.pop(0)()
        finally:
            numbas_cache.check_cachable = may_save
            vars(codegen).pop("_library_class", None)
            context.cached_internal_func = subroutines


def _renumber() -> None:
    """Start the numbers in Numba's symbols at random, so that no two processes share a symbol."""
    FunctionIdentity._unique_ids = itertools.count(secrets.randbits(62))


_renumber()
forks.run_in_child(_renumber)
