"""From a call's arguments to its result."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from ast_tools.distributed.call import Call
from ast_tools.distributed.cluster import Cluster
from ast_tools.distributed.entry import Entry
from ast_tools.kernel import Kernel
from ast_tools.numba_api import internals


class Driver:
    def __init__(self, kernel: Kernel[..., Any], client: Any) -> None:
        self._kernel, self._client = kernel, client
        self._signature = inspect.signature(kernel.py_func, follow_wrapped=False)
        self._entries: dict[object, Entry] = {}

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with Cluster(self._client) as cluster:
            call = Call(cluster)
            args = [call.argument(value) for value in args]
            kwargs = {name: call.argument(value) for name, value in kwargs.items()}
            call.note_stores_read_by_dask()
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            entry = self._entry(args, kwargs)
            try:
                return call.finish(entry.run(call, bound.arguments.values()))
            except BaseException:
                call.undo()
                raise

    def _entry(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Entry:
        local = self._kernel._specialise(args, kwargs)
        with internals.compiling():
            if local.arguments not in self._entries:
                self._entries[local.arguments] = Entry(self._kernel, local)
            return self._entries[local.arguments]
