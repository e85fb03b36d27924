"""A `Call` holds the state of one distributed call: its remote arrays, and the client's writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array
import numpy as np

from ast_tools.compiler.analysis.ranges.affine import Symbol
from ast_tools.compiler.ir import syntax
from ast_tools.distributed import boxes, stores
from ast_tools.distributed.blocks import Changes, Fill, Patch
from ast_tools.distributed.boxes import Box
from ast_tools.distributed.cluster import Cluster, Graph
from ast_tools.distributed.footprints import ArrayUse, point_intervals
from ast_tools.distributed.memory import Array, arrays_in
from ast_tools.distributed.remote import Layer, RemoteArray, is_remote
from ast_tools.errors import UnsupportedError
from ast_tools.runtime.guards import overlap


@dataclass(frozen=True)
class ClientStatement:
    """A statement outside the maps, which the client runs, and the arrays that it uses."""

    uses: Sequence[ArrayUse]
    parameters: Sequence[Symbol]
    refusal: Callable[[str, str], Exception]


class Call:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.kept: list[object] = []  # keeps launches' results alive for the compiled entry
        self._remotes: list[RemoteArray] = []
        self._arguments: list[Array] = []
        self._fetched: list[tuple[RemoteArray, Patch]] = []
        self._backups: list[tuple[Array, Patch]] = []

    def add_argument(self, value: Any) -> Any:
        """Register an argument, and return it with a proxy for each Dask or Zarr array."""
        if isinstance(value, tuple):
            return _map_members(value, self.add_argument)
        if not is_remote(value):
            self._arguments += arrays_in(value)
            return value
        for remote in self._remotes:
            if stores.is_same_array(remote.source, value):
                return remote.proxy
        return self._register(RemoteArray.of(value, self.cluster))

    def note_stores_read_by_dask(self) -> None:
        """Mark the Zarr arguments that the tasks of a Dask argument read."""
        stored = [remote for remote in self._remotes if remote.store]
        lazy = (remote.source for remote in self._remotes if stored and not remote.store)
        for array in (array for source in lazy for array in stores.arrays_read_by(source)):
            for remote in stored:
                remote.is_store_read |= stores.is_same_array(remote.source, array)

    def find_remote(self, array: object) -> RemoteArray | None:
        return next((remote for remote in self._remotes if remote.is_viewed_by(array)), None)

    def allocate(self, dtype: np.dtype, shape: Any, value: Any) -> np.ndarray:
        shape = shape if isinstance(shape, tuple) else (shape,)
        if min(shape, default=0) < 0:
            raise ValueError("negative dimensions not allowed")
        fill = np.asarray(value).astype(dtype)
        if not self._remotes:
            return np.full(shape, fill)
        return self._register(RemoteArray.from_block(shape, dtype, Fill(fill)))

    def copy(self, array: np.ndarray) -> np.ndarray:
        self.flush_writes()
        if not self._remotes:
            return array.copy()
        if (remote := self.find_remote(array)) is None:
            return self._register(RemoteArray.from_block(array.shape, array.dtype, array.copy()))
        remote.is_store_read = True
        copy = RemoteArray.of(self._as_dask(remote, array), self.cluster)
        copy.source = None
        return self._register(copy)

    def fill(self, array: Any, value: Any) -> bool:
        """Fill the array if it is remote, and return whether it was."""
        self.flush_writes()
        if (remote := self.find_remote(array)) is None or (box := remote.box_of(array)) is None:
            return False
        remote.layers.append(Layer([Patch(box, Fill(np.asarray(value, array.dtype)))]))
        return True

    def prepare_statement(
        self, statement: ClientStatement, values: Sequence[Any], parameters: Sequence[int]
    ) -> None:
        """Fetch the remote elements that a statement may touch, and back up the local ones."""
        self.flush_writes()
        known = point_intervals(statement.parameters, parameters)
        wanted: dict[RemoteArray, list[Box]] = {}
        for use, value in zip(statement.uses, values, strict=True):
            for array in arrays_in(value):
                array_use = use if array is value else ArrayUse(use.node)
                if (remote := self.find_remote(array)) is None:
                    self.back_up(array, array_use.footprint(array.shape, known, only_written=True))
                    continue
                assert isinstance(array, np.ndarray)
                views = (array[boxes.index(box)] for box in array_use.footprint(array.shape, known))
                found = [remote.box_of(view) or remote.bounding_box(view) for view in views]
                found = wanted[remote] = boxes.coalesce([*wanted.get(remote, ()), *found])
                size = boxes.volume(*found) * remote.spec.dtype.itemsize
                if size > stores.client_limit():
                    raise statement.refusal(
                        f"Outside the map, this would bring {dask.utils.format_bytes(size)} of "
                        f"`{syntax.key(use.node)}` to the client.",
                        "Do it in a mapped loop or with Dask, or raise Dask's array.chunk-size.",
                    )
        graph = Graph()
        for remote in wanted:
            remote.add_tasks_to(graph)
        places = [(remote, box) for remote, found in wanted.items() for box in found]
        keys = [remote.block(graph, box) for remote, box in places]
        for (remote, box), block in zip(places, self.cluster.compute(graph, keys), strict=True):
            Patch(box, block).write_to(remote.proxy)
            self._fetched.append((remote, Patch(box, block)))

    def flush_writes(self) -> None:
        """Record, as new layers, the client's writes to the fetched parts of proxies."""
        for remote, old in self._fetched:
            new = remote.proxy[boxes.index(old.box)]
            if (changes := Changes.between(old.block, new)).values.size:
                remote.layers.append(Layer([Patch(old.box, changes)], sparse=True))
        self._fetched.clear()

    def back_up(self, array: Array, written: Sequence[Box]) -> None:
        """Save boxes of an argument before they are written, so that a failure can restore them."""
        if written and any(overlap(array, argument) for argument in self._arguments):
            for box in written:
                self._backups.append((array, Patch(box, array[boxes.index(box)].copy())))

    def roll_back(self) -> None:
        for array, patch in reversed(self._backups):
            if Changes.between(patch.block, array[boxes.index(patch.box)]).values.size:
                patch.write_to(array)

    def finish(self, result: Any) -> Any:
        """Update the Dask and Zarr arguments, and return the result without proxies."""
        self.flush_writes()
        for remote in self._remotes:
            if remote.is_written:
                remote.check_writable()
        result = self._replace_proxies(result)
        for remote in self._remotes:
            remote.write_back(self.cluster)
        return result

    def _replace_proxies(self, value: Any) -> Any:
        if type(value) is list or isinstance(value, tuple):
            has_proxy = any(map(self.find_remote, arrays_in(value)))
            return _map_members(value, self._replace_proxies) if has_proxy else value
        if (remote := self.find_remote(value)) is None:
            if any(map(self.find_remote, arrays_in(value))):
                raise _unreturnable_error(f"in a {type(value).__name__}")
            return value
        if remote.source is not None and remote.box_of(value) == boxes.whole(remote.spec.shape):
            return remote.source
        array = self._as_dask(remote, value)
        is_dask_slice = remote.source is not None and not remote.store and not remote.is_written
        return array if is_dask_slice else self._compute(array)

    def _compute(self, array: Any) -> Any:
        """Compute a Dask array now. A lazy one would see later writes to a Zarr store."""
        if not self.cluster.is_temporary:
            return self.cluster.persist(array)
        if not stores.fits_client(array):
            raise UnsupportedError(
                "distribute cannot return this array from a cluster that closes when the call ends",
                remedy="Start a distributed.Client first, or raise Dask's array.chunk-size.",
            )
        return dask.array.from_array(self.cluster.client.compute(array).result(), array.chunks)

    def _as_dask(self, remote: RemoteArray, view: np.ndarray) -> Any:
        if (box := remote.box_of(view)) is None:
            raise _unreturnable_error("reshaped, transposed or strided")
        return remote.as_dask()[boxes.index(box)]

    def _register(self, remote: RemoteArray) -> np.ndarray:
        self._remotes.append(remote)
        return remote.proxy


def _map_members(value: Any, change: Callable[[Any], Any]) -> Any:
    return getattr(type(value), "_make", type(value))(map(change, value))


def _unreturnable_error(how: str) -> UnsupportedError:
    return UnsupportedError(
        f"distribute cannot hand on a Dask or Zarr array that is {how}",
        remedy="Pass or return the array as it is, and do the rest with Dask.",
    )
