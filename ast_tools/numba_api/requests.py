"""A request is a caller's demand, while Numba types it, for a callee with certain argument types.

The first request compiles the callee, which then keeps the flags of that caller for good.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.core import compiler
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.targetconfig import ConfigStack

from ast_tools.numba_api import sessions
from ast_tools.numba_api.callees import fastmath_of
from ast_tools.numba_api.internals import lock
from ast_tools.numba_api.pipelines import defer_lowering


class CallerFlags(NamedTuple):
    """The flags that a function takes from its first caller, unless it states its own."""

    fastmath: bool | frozenset[str] = False
    error_model: str = "python"
    nrt: bool = True
    forceinline: bool = False

    @classmethod
    def current(cls) -> CallerFlags:
        if (top := ConfigStack.top_or_none()) is None:
            return cls()
        return cls(fastmath_of(top.fastmath), top.error_model, top.nrt, top.forceinline)

    def inherited_by(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the flags that a dispatcher with these options inherits."""
        stated = {name.removeprefix("_") for name in options}
        return {name: value for name, value in self._asdict().items() if name not in stated}

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Compile functions as a caller with these flags would."""
        flags: Any = compiler.Flags()
        flags.fastmath = self.fastmath if isinstance(self.fastmath, bool) else set(self.fastmath)
        flags.error_model, flags.nrt, flags.forceinline = self[1:]
        with ConfigStack().enter(flags):
            yield


def is_typing() -> bool:
    """Return whether Numba is inferring the types of some function."""
    return len(cpu_target.typing_context.callstack) > 0


def _is_numbas_overload(dispatcher: Any) -> bool:
    """Return whether Numba has just made this dispatcher for one of its own implementations."""
    is_numbas = str(dispatcher.py_func.__module__).startswith("numba.")
    is_private = dispatcher.targetoptions.get("no_cpython_wrapper") and not dispatcher.overloads
    return bool(is_numbas and is_private and not dispatcher.stats.cache_path)


@contextlib.contextmanager
def intercept(handle: Callable[[Any, Any, Callable[[], Any]], Any]) -> Iterator[None]:
    """Route each request to one of Numba's dispatchers through `handle(it, signature, compile)`.

    Numba has no event for a request that finds its callee compiled already. Its own implementations
    of NumPy's functions are only typed, since a rewrite often replaces their calls by loops.
    """
    if "compile" in vars(CPUDispatcher):
        yield
        return
    original = CPUDispatcher.compile

    def compile(self: Any, sig: Any) -> Any:
        if type(self) is not CPUDispatcher:
            return original(self, sig)
        with lock:  # Another thread waits here, and then finds nothing being compiled.
            if _is_numbas_overload(self) and not sessions.is_outermost():
                return defer_lowering(self).compile(sig)
            return handle(self, sig, lambda: original(self, sig))

    CPUDispatcher.compile = compile  # type: ignore[method-assign]
    try:
        yield
    finally:
        del CPUDispatcher.compile
