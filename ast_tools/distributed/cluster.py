"""`Graph` builds a Dask task graph, and `Cluster` wraps the client that runs it."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import dask
import distributed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from ast_tools.distributed.blocks import Inputs

Key = tuple[Any, ...]
_LOOPBACK = "127.0.0.1"


class Graph:
    def __init__(self) -> None:
        self.tasks: dict[Any, Any] = {}
        self._token = uuid.uuid4().hex

    def add(
        self, name: str | Key, work: Callable[[Inputs], Any], needs: Iterable[Any] = ()
    ) -> Hashable:
        """Add a task that receives the results of `needs`. A string `name` gets a fresh key."""
        key = (f"{name}-{self._token}", len(self.tasks)) if isinstance(name, str) else name
        keys = list(dict.fromkeys(needs))
        self.tasks[key] = Task(key, partial(_with_inputs, work, keys), *map(TaskRef, keys))
        return key


def _with_inputs(work: Callable[[Inputs], Any], keys: list[Hashable], *values: Any) -> Any:
    return work(dict(zip(keys, values, strict=True)))


def local_cluster(**options: Any) -> Any:
    """Start worker processes that listen on loopback only, and have no dashboard."""
    hidden = {"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
    return distributed.LocalCluster(
        host=_LOOPBACK, dashboard_address=None, scheduler_kwargs=hidden, **options
    )


class Cluster(contextlib.ExitStack):
    """The cluster that one call uses. If there is none, a temporary one starts on first use."""

    def __init__(self, client: Any) -> None:
        super().__init__()
        if client is None:
            with contextlib.suppress(ValueError):
                client = distributed.get_client()
        if client is not None and client.asynchronous:
            raise ValueError("distribute needs a client that blocks, not an asynchronous one")
        self._given, self.is_temporary = client, client is None

    @cached_property
    def client(self) -> Any:
        if not self.is_temporary:
            return self._given
        cluster = self.enter_context(local_cluster())
        return self.enter_context(distributed.Client(cluster, set_as_default=False))

    @cached_property
    def threads(self) -> int:
        return max(sum(self.client.nthreads().values()), 1)

    def submit(self, graph: Graph, keys: Sequence[Hashable]) -> list[Any]:
        """Start the tasks, and return a future for each key."""
        # Dask would hash a plain dict of tasks, with every array in it.
        tasks = HighLevelGraph({"tile_map": graph.tasks}, {"tile_map": set()})
        # NumPy arguments travel in the graph on purpose: scattered data dies with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            return list(self.client.get(tasks, list(keys), sync=False))

    def compute(self, graph: Graph, keys: Sequence[Hashable]) -> list[Any]:
        return list(self.client.gather(self.submit(graph, keys))) if keys else []

    def persist(self, array: Any) -> Any:
        """Persist a Dask array, and wait until it is computed, so that its sources may change."""
        persisted = self.client.persist(array)
        futures = distributed.futures_of(persisted)
        for future in distributed.as_completed(futures, loop=self.client.loop):
            if future.status != "finished":
                future.result()
        return persisted
