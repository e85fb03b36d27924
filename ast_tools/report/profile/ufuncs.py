"""A ufunc from `guvectorize` is no dispatcher, so the recorder needs a stand-in for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class WatchedUfunc:
    """A ufunc, with its core and the decorator of Numba's that ours stood in for."""

    ufunc: Any

    def __init__(self, core: Any, original: Callable[[Any], Any]) -> None:
        self.core, self.original, self.py_func = core, original, core.py_func
        self.__doc__, self.__module__ = core.py_func.__doc__, core.py_func.__module__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.ufunc(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "ufunc"), name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """This makes `isinstance(x, np.ufunc)` hold."""
        return type(vars(self).get("ufunc", self))

    def __repr__(self) -> str:
        return repr(self.ufunc)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unwrap, (self.ufunc,)


def _unwrap(ufunc: Any) -> Any:
    return ufunc
