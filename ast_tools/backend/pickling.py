"""A kernel that another process cannot import is pickled by value, with its helpers and source.

Stored pickles name `_initialise` and `_rebuild`, so those names must stay.
"""

from __future__ import annotations

import io
import pickle
from types import FunctionType
from typing import Any

from ast_tools.backend import origins
from ast_tools.backend.settings import Recipe
from ast_tools.compiler.frontend.source import texts
from ast_tools.numba_api import internals


def reduce_by_value(kernel: Recipe) -> tuple[Any, ...]:
    """Return a kernel's `__reduce__` value, using cloudpickle, which can store its functions."""
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    pickler.dump(kernel)
    return _rebuild, (stream.getvalue(), pickler.sources)


class _Pickler(internals.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        is_kernel = isinstance(value, Recipe) and not isinstance(value, internals.CPUDispatcher)
        if is_kernel and origins.import_path(value) is None:
            # The state is set after the object exists, since the function may refer to it.
            state = value.py_func, value._steps, value._settings
            return object.__new__, (type(value),), state, None, None, _initialise
        if isinstance(value, FunctionType) and origins.import_path(value) is None:
            filename = value.__code__.co_filename
            if filename not in self.sources:
                self.sources[filename] = list(texts.candidates(filename, value.__globals__))
        return super().reducer_override(value)


def _initialise(kernel: Recipe, state: tuple[Any, ...]) -> None:
    type(kernel).__init__(kernel, *state)


def _rebuild(data: bytes, sources: dict[str, list[str]]) -> Recipe:
    for filename, candidates in sources.items():
        texts.add(filename, reversed(candidates))
    return pickle.loads(data)
