"""One call of a distributed kernel: its remote arrays, and what the client has changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array
import numpy as np

from ast_tools.compiler.analysis.ranges.affine import Symbol
from ast_tools.compiler.ir import syntax
from ast_tools.distributed import boxes
from ast_tools.distributed.blocks import Changes, Fill, Patch
from ast_tools.distributed.boxes import Box
from ast_tools.distributed.cluster import Cluster, Graph
from ast_tools.distributed.footprints import Known, Reach
from ast_tools.distributed.memory import Array, arrays_in
from ast_tools.distributed.remote import Layer, Remote, is_remote
from ast_tools.distributed.stores import arrays_read_by, fits_client, home, is_zarr
from ast_tools.errors import UnsupportedError
from ast_tools.runtime.guards import overlap


@dataclass(frozen=True)
class Visit:
    """A statement outside the maps, which the client runs."""

    reaches: Sequence[Reach]
    parameters: Sequence[Symbol]
    refusal: Callable[[str, str], Exception]


def exactly(symbols: Sequence[Symbol], values: Sequence[int]) -> Known:
    return {symbol: (value, value) for symbol, value in zip(symbols, values, strict=True)}


class Call:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.kept: list[object] = []  # results that compiled code refers to without owning them
        self._remotes: list[Remote] = []
        self._arguments: list[Array] = []
        self._fetched: list[tuple[Remote, Patch]] = []
        self._undo: list[tuple[Array, Patch]] = []

    def argument(self, value: Any) -> Any:
        """The value, with a stand-in for each Dask or Zarr array."""
        if isinstance(value, tuple):
            return _rebuilt(value, self.argument)
        if not is_remote(value):
            self._arguments += arrays_in(value)
            return value
        known = next((r for r in self._remotes if _is_same(r.source, value)), None)
        return known.stand_in if known else self._adopt(Remote.of(value, self.cluster))

    def note_stores_read_by_dask(self) -> None:
        """Mark the Zarr arguments that the tasks of a Dask argument read."""
        stored = [remote for remote in self._remotes if remote.store]
        lazy = (remote.source for remote in self._remotes if stored and not remote.store)
        for array in (array for source in lazy for array in arrays_read_by(source)):
            for remote in stored:
                remote.is_store_read |= _is_same(remote.source, array)

    def remote(self, array: object) -> Remote | None:
        return next((remote for remote in self._remotes if remote.holds(array)), None)

    def allocate(self, dtype: np.dtype, shape: Any, value: Any) -> np.ndarray:
        shape = shape if isinstance(shape, tuple) else (shape,)
        if min(shape, default=0) < 0:
            raise ValueError("negative dimensions not allowed")
        fill = np.asarray(value).astype(dtype)
        if not self._remotes:
            return np.full(shape, fill)
        return self._adopt(Remote(shape, dtype, Layer([Patch(boxes.whole(shape), Fill(fill))])))

    def copy(self, array: np.ndarray) -> np.ndarray:
        self.settle()
        if not self._remotes:
            return array.copy()
        if (remote := self.remote(array)) is None:
            layer = Layer([Patch(boxes.whole(array.shape), array.copy())])
            return self._adopt(Remote(array.shape, array.dtype, layer))
        remote.is_store_read = True
        copy = Remote.of(self._as_dask(remote, array), self.cluster)
        copy.source = None
        return self._adopt(copy)

    def fill(self, array: Any, value: Any) -> bool:
        """Fill the array if it is remote, and say whether it was."""
        self.settle()
        if (remote := self.remote(array)) is None or (box := remote.place(array)) is None:
            return False
        remote.layers.append(Layer([Patch(box, Fill(np.asarray(value, array.dtype)))]))
        return True

    def visit(self, visit: Visit, values: Sequence[Any], parameters: Sequence[int]) -> None:
        """Fetch the remote elements that a statement may touch, and save the local ones."""
        self.settle()
        known, wanted = exactly(visit.parameters, parameters), dict[Remote, list[Box]]()
        limit = dask.utils.parse_bytes(dask.config.get("array.chunk-size"))
        for reach, value in zip(visit.reaches, values, strict=True):
            for array in arrays_in(value):
                own = reach if array is value else Reach(reach.node)
                if (remote := self.remote(array)) is None:
                    self.save(array, own.boxes(array.shape, known, only_written=True))
                    continue
                assert isinstance(array, np.ndarray)
                views = (array[boxes.index(box)] for box in own.boxes(array.shape, known))
                found = [remote.place(view) or remote.rows_of(view) for view in views]
                found = wanted[remote] = boxes.joined([*wanted.get(remote, ()), *found])
                if (size := boxes.volume(*found) * remote.form.dtype.itemsize) > limit:
                    raise visit.refusal(
                        f"Outside the map, this would bring {dask.utils.format_bytes(size)} of "
                        f"`{syntax.key(reach.node)}` to the client.",
                        "Do it in a mapped loop or with Dask, or raise Dask's array.chunk-size.",
                    )
        graph = Graph()
        for remote in wanted:
            remote.lend(graph)
        places = [(remote, box) for remote, found in wanted.items() for box in found]
        keys = [remote.block(graph, box) for remote, box in places]
        for (remote, box), block in zip(places, self.cluster.compute(graph, keys), strict=True):
            Patch(box, block).paint(remote.stand_in)
            self._fetched.append((remote, Patch(box, block)))

    def settle(self) -> None:
        """Take in what the client has written to stand-ins since they were last fetched."""
        for remote, old in self._fetched:
            new = remote.stand_in[boxes.index(old.box)]
            if (changes := Changes.between(old.block, new)).values.size:
                remote.layers.append(Layer([Patch(old.box, changes)], sparse=True))
        self._fetched.clear()

    def save(self, array: Array, written: Sequence[Box]) -> None:
        """Keep the caller's values, in case a task fails after these boxes are written."""
        if written and any(overlap(array, argument) for argument in self._arguments):
            self._undo += [(array, Patch(box, array[boxes.index(box)].copy())) for box in written]

    def undo(self) -> None:
        for array, patch in reversed(self._undo):
            if Changes.between(patch.block, array[boxes.index(patch.box)]).values.size:
                patch.paint(array)

    def finish(self, result: Any) -> Any:
        """Update the Dask and Zarr arguments, and give the result without stand-ins."""
        self.settle()
        for remote in self._remotes:
            if len(remote.layers) > 1:
                remote.check_writable()
        result = self._result(result)
        for remote in self._remotes:
            remote.write_back(self.cluster)
        return result

    def _result(self, value: Any) -> Any:
        if type(value) is list or isinstance(value, tuple):
            holds = any(map(self.remote, arrays_in(value)))
            return _rebuilt(value, self._result) if holds else value
        if (remote := self.remote(value)) is None:
            if any(map(self.remote, arrays_in(value))):
                raise _unreturnable(f"in a {type(value).__name__}")
            return value
        if remote.source is not None and remote.place(value) == boxes.whole(remote.form.shape):
            return remote.source
        array = self._as_dask(remote, value)
        is_dask_slice = remote.source is not None and not remote.store and len(remote.layers) == 1
        return array if is_dask_slice else self._computed(array)

    def _computed(self, array: Any) -> Any:
        """A Dask array that has its values now. A lazy one would follow later writes to a store."""
        if not self.cluster.is_temporary:
            return self.cluster.persist(array)
        if not fits_client(array):
            raise UnsupportedError(
                "distribute cannot return this array from a cluster that closes when the call ends",
                remedy="Start a distributed.Client first, or raise Dask's array.chunk-size.",
            )
        return dask.array.from_array(self.cluster.client.compute(array).result(), array.chunks)

    def _as_dask(self, remote: Remote, view: np.ndarray) -> Any:
        if (box := remote.place(view)) is None:
            raise _unreturnable("reshaped, transposed or strided")
        return remote.as_dask()[boxes.index(box)]

    def _adopt(self, remote: Remote) -> np.ndarray:
        self._remotes.append(remote)
        return remote.stand_in


def _is_same(one: Any, other: Any) -> bool:
    return one is other or is_zarr(one) and is_zarr(other) and home(one) == home(other)


def _rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    return getattr(type(value), "_make", type(value))(map(change, value))


def _unreturnable(how: str) -> UnsupportedError:
    return UnsupportedError(
        f"distribute cannot hand on a Dask or Zarr array that is {how}",
        remedy="Pass or return the array as it is, and do the rest with Dask.",
    )
