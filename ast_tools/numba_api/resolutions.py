"""Numba passes two things from typing to lowering through global tables, which ignore the flags.

One is the implementation that each call resolved to, and the other is the code of its subroutines.
We type other functions between the two stages. Without this module, a strict function could then
get the `fastmath` version of `np.sum`, or an overload with another error model.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack

_lowering: list[tuple[Any, Any]] = []  # the flags and state of each function that we are lowering


class Resolutions:
    """The implementations that Numba last chose, for a typed function's calls or else for all."""

    def __init__(self, state: Any = None) -> None:
        known = cpu_target.typing_context._globals
        if state is None:
            kinds, wanted = known.copy().items(), None
        else:
            unary = {x.fn for x in state.calltypes if getattr(x, "op", "") == "unary"}
            kinds = [(key, known.get(key)) for key in map(weakref.ref, unary)]  # as Numba keys them
            kinds += [(None, kind) for kind in set(state.typemap.values())]
            wanted = {signature.args for signature in state.calltypes.values() if signature}
        self._saved = [
            (name, kind, {x: chosen[x] for x in chosen if wanted is None or x in wanted})
            for name, kind in kinds
            if (chosen := getattr(kind, "_impl_keys", None))
        ]

    def restore(self) -> None:
        current = cpu_target.typing_context._globals
        for name, kind, chosen in self._saved:
            kind._impl_keys.update(chosen)
            # A function gets a new type with each new overload, and an operator is looked up anew.
            getattr(current.get(name), "_impl_keys", {}).update(chosen)


@contextlib.contextmanager
def lowering(flags: Any, state: Any) -> Iterator[None]:
    """Make these the current flags, and note that they belong to this function."""
    _lowering.append((flags, state))
    try:
        with ConfigStack().enter(flags):
            yield
    finally:
        _lowering.pop()


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    """Compile something in the middle of another function's lowering, without disturbing that."""
    before = None
    if (top := ConfigStack.top_or_none()) is not None:
        before = Resolutions(next((state for flags, state in _lowering if flags is top), None))
    try:
        yield
    finally:
        if before:
            before.restore()


class _Subroutines(dict[Any, Any]):
    """Numba's table of subroutines, with a separate entry for each kind of `fastmath`."""

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(_with_fastmath(key), default)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(_with_fastmath(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(_with_fastmath(key), value)


def _with_fastmath(key: Any) -> Any:
    # A subroutine's own flags are blank, and it is lowered with those of the function below it.
    stated = (flags for flags in reversed(ConfigStack()._stk._stack) if flags.is_set("fastmath"))
    return key, next((frozenset(flags.fastmath.flags) for flags in stated), frozenset())


subroutines = _Subroutines()
