"""Emitted code and its arguments are pickled here, so that a worker can compile and run it."""

from __future__ import annotations

import io
import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numba import typed

from ast_tools import runtime
from ast_tools.backend.helpers import Helpers
from ast_tools.backend.linker import Linker
from ast_tools.compiler.emit.rewritten import Rewritten
from ast_tools.compiler.options import Options
from ast_tools.distributed import imports
from ast_tools.distributed.memory import Array
from ast_tools.numba_api import internals
from ast_tools.numba_api.pipelines import Emitted


@dataclass(frozen=True)
class Module:
    rewritten: Rewritten
    options: Options
    declared: Mapping[str, Any]  # Numba's `locals`

    def digest_helpers(self) -> dict[str, bytes]:
        names = frozenset(re.findall(r"\.(\w+)", self.rewritten.body))
        return imports.digest_helpers(self.rewritten.bindings, names)

    @cached_property
    def _namespace(self) -> dict[str, Any]:
        rewritten = self.rewritten
        linker = Linker(Helpers(self.options), declared=self.declared)
        namespace = {**rewritten.bindings, rewritten.decorator: linker}
        filename = f"<distributed {rewritten.entry}>"
        exec(compile(rewritten.body, filename, "exec", dont_inherit=True), namespace)
        return namespace

    def compile(self, name: str, arguments: Sequence[Any], returns: Any = None) -> Any:
        """Compile `name` to a function that converts its arguments to exactly these types.

        Boxing turns a `float32` into a Python float, which a dispatcher would type as `float64`.
        """
        with internals.compiling():
            internals.load_extensions()
            runtime.prepare()
            inner = self._namespace[name]
            outer = Emitted(inner.py_func, inner.locals, inner.targetoptions)
            entry = outer.compile(tuple(arguments) if returns is None else returns(*arguments))
        return lambda *values, owner=outer: entry(*values)  # `owner` keeps the machine code alive.


class _Pickler(internals.Pickler):
    number: Callable[[Array], int] | None = None

    def persistent_id(self, value: object) -> int | None:
        return self.number(value) if self.number and isinstance(value, Array) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, typed.List):
            return typed.List.empty_list, (value._dtype,), None, iter(value)
        if isinstance(value, typed.Dict):
            kind = value._numba_type_
            types = kind.key_type, kind.value_type
            return typed.Dict.empty, types, None, None, iter(value.items())
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    arrays: Sequence[Array] = ()

    def persistent_load(self, number: int) -> Array:
        return self.arrays[number]


def dumps(value: object, number: Callable[[Array], int] | None = None) -> bytes:
    """Pickle a value, even a typed container. With `number`, store `number(a)` for an array `a`."""
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    pickler.number = number
    pickler.dump(value)
    return stream.getvalue()


def loads(data: bytes, arrays: Sequence[Array] = ()) -> Any:
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.arrays = arrays
    return unpickler.load()
