"""A remote array lives on the cluster or in a Zarr store, and has a proxy on the client."""

from __future__ import annotations

import math
import uuid
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import dask
import dask.array
import distributed
import numpy as np

from ast_tools.distributed import blocks, boxes
from ast_tools.distributed.blocks import Patch, Stored, TaskOutput
from ast_tools.distributed.boxes import Box, Shape
from ast_tools.distributed.cluster import Cluster, Graph, Key
from ast_tools.distributed.memory import ArraySpec
from ast_tools.distributed.stores import Store, is_zarr
from ast_tools.errors import UnsupportedError


@dataclass
class Layer:
    """Patches that were written together. Unless they are `sparse`, no two overlap."""

    patches: Sequence[Patch]
    tasks: Mapping[Hashable, Any] = field(default_factory=dict)  # these compute the blocks
    sparse: bool = False

    @cached_property
    def _corners(self) -> np.ndarray:
        ends = [[(side.start, side.stop) for side in patch.box] for patch in self.patches]
        return np.array(ends, np.int64).reshape(len(ends), len(ends[0]) if ends else 0, 2)

    def overlapping(self, box: Box) -> list[Patch]:
        if not self.patches:
            return []
        starts = np.maximum(self._corners[..., 0], [side.start for side in box])
        stops = np.minimum(self._corners[..., 1], [side.stop for side in box])
        return [self.patches[at] for at in np.flatnonzero((starts < stops).all(axis=1)).tolist()]


def is_remote(value: object) -> bool:
    return isinstance(value, dask.array.Array) or is_zarr(value)


class RemoteArray:
    """An array's initial contents, with a layer on top for each time that the kernel wrote to it.

    Compiled code on the client holds `proxy`, which has values only where they were fetched.
    """

    def __init__(self, shape: Shape, dtype: Any, layer: Layer, source: Any = None) -> None:
        self.spec, self.layers, self.source = ArraySpec(shape, np.dtype(dtype)), [layer], source
        self.proxy: np.ndarray = self.spec.reserve()
        self.store: Store | None = None  # if the source is a Zarr array
        self.is_store_read = False  # A task reads the store, and Dask may rerun it at any time.

    @staticmethod
    def from_block(shape: Shape, dtype: Any, block: Any, source: Any = None) -> RemoteArray:
        return RemoteArray(shape, dtype, Layer([Patch(boxes.whole(shape), block)]), source)

    @staticmethod
    def of(source: Any, cluster: Cluster) -> RemoteArray:
        if any(math.isnan(size) for size in source.shape):
            raise ValueError("a Dask array has chunks of unknown size: call compute_chunk_sizes()")
        shape = tuple(map(int, source.shape))
        if np.dtype(source.dtype).hasobject:
            raise TypeError(f"a kernel cannot take an array of {source.dtype}")
        if is_zarr(source):
            block = Stored(source, boxes.whole(shape))
            remote = RemoteArray.from_block(shape, source.dtype, block, source)
            remote.store = Store(source, cluster)
            return remote
        if type(chunk := dask.array.utils.meta_from_array(source)) is not np.ndarray:
            raise TypeError(f"a Dask array's chunks must be NumPy arrays, not {type(chunk)}")
        (array,) = dask.optimize(source)
        grid = boxes.grid(array.chunks)
        patches = [Patch(box, TaskOutput((array.name, *at))) for at, box in grid]
        # `dask.optimize` drops the futures of a persisted array, so take them from the source.
        tasks = {future.key: future for future in distributed.futures_of(source)}
        tasks.update(array.__dask_graph__())
        return RemoteArray(shape, source.dtype, Layer(patches, tasks), source)

    @property
    def is_written(self) -> bool:
        return len(self.layers) > 1

    def is_viewed_by(self, array: object) -> bool:
        start = self.proxy.ctypes.data
        size = max(self.spec.nbytes, 1)
        return isinstance(array, np.ndarray) and start <= array.ctypes.data < start + size

    def box_of(self, view: np.ndarray) -> Box | None:
        """Return the box that a view of the proxy covers, or None unless it is a plain slice."""
        own = self.proxy
        if view.dtype != own.dtype or view.ndim != own.ndim:
            return None
        if not view.size:
            return boxes.whole(view.shape)
        steps = zip(view.shape, view.strides, own.strides, strict=True)
        if any(size > 1 and mine != theirs for size, mine, theirs in steps):
            return None
        box = boxes.shift(boxes.whole(view.shape), self._position(view.ctypes.data))
        return box if boxes.intersect(box, boxes.whole(own.shape)) == box else None

    def bounding_box(self, view: np.ndarray) -> Box:
        """Return a box that contains this non-empty view of the proxy, whatever its strides."""
        spans = [(size - 1) * step for size, step in zip(view.shape, view.strides, strict=True)]
        first = self._position(view.ctypes.data + sum(min(span, 0) for span in spans))
        last = view.ctypes.data + sum(max(span, 0) for span in spans) + view.itemsize - 1
        sides = [range(a, b + 1) for a, b in zip(first, self._position(last), strict=True)]
        kept = next((axis + 1 for axis, side in enumerate(sides) if len(side) > 1), len(sides))
        return (*sides[:kept], *boxes.whole(self.spec.shape)[kept:])

    def _position(self, address: int) -> Shape:
        number = (address - self.proxy.ctypes.data) // self.spec.dtype.itemsize
        return tuple(map(int, np.unravel_index(number, self.spec.shape)))

    def _chunks(self) -> list[Box]:
        """Return the boxes of the patches that are on the workers."""
        return [p.box for layer in self.layers for p in layer.patches if _is_on_workers(p)]

    @property
    def largest_chunk(self) -> int:
        """The largest chunk's element count. Tasks of about this size need not join chunks."""
        return max(map(boxes.volume, self._chunks()), default=math.prod(self.spec.shape))

    def edges(self, axis: int) -> list[int]:
        return sorted({box[axis].start for box in self._chunks()})

    def add_tasks_to(self, graph: Graph) -> None:
        for layer in self.layers:
            graph.tasks.update(layer.tasks)

    def patches(self, graph: Graph, box: Box) -> list[Patch]:
        """Return the patches that cover exactly this box, oldest first, for a task to use."""
        found = self._covering(graph, box)
        return [*map(self.store.resolve, found)] if self.store else found

    def _covering(self, graph: Graph, box: Box) -> list[Patch]:
        found: list[Patch] = []
        for layer in reversed(self.layers):
            met = [_cut(graph, p, boxes.intersect(p.box, box)) for p in layer.overlapping(box)]
            found[:0] = met
            if not layer.sparse and boxes.volume(*(p.box for p in met)) == boxes.volume(box):
                break
        return found

    def block(self, graph: Graph, box: Box, name: str | Key = "assemble") -> Hashable:
        """Add a task that assembles the values in the box, and return its key."""
        patches = self.patches(graph, box)
        work = partial(blocks.assemble, self.spec, box, patches)
        return graph.add(name, work, blocks.keys_of(patches))

    def as_dask(self, chunks: Any = None) -> Any:
        """Return a Dask array, by default in the chunks that tasks wrote, to avoid copies."""
        graph, name = Graph(), f"tile_map-{uuid.uuid4().hex}"
        self.add_tasks_to(graph)
        chunks = chunks or self._natural_chunks()
        for at, box in boxes.grid(chunks):
            self.block(graph, box, (name, *at))
        meta = np.empty((0,) * len(chunks), self.spec.dtype)
        return dask.array.Array(graph.tasks, name, chunks, meta=meta)

    def _natural_chunks(self) -> Any:
        by_layer = [[p.box for p in layer.patches if _is_on_workers(p)] for layer in self.layers]
        if not (most := max(by_layer, key=lambda found: boxes.volume(*found))):
            return dask.array.core.normalize_chunks("auto", self.spec.shape, dtype=self.spec.dtype)
        chunks = []
        for size, sides in zip(self.spec.shape, zip(*most, strict=True), strict=True):
            cuts = sorted({0, size, max(s.stop for s in sides), *(s.start for s in sides)})
            chunks.append(tuple(b - a for a, b in pairwise(cuts)) or (0,))
        return tuple(chunks)

    def check_writable(self) -> None:
        if self.store is None:
            return
        summary = "distribute cannot write to this Zarr array"
        if self.source.read_only:
            raise UnsupportedError(summary, None, "It is read-only.", 'Open it with mode="r+".')
        if self.is_store_read:
            cause = "Tasks read it too, so one that Dask ran again could see its own output."
            raise UnsupportedError(summary, None, cause, "Write into a second store.")

    def write_back(self, cluster: Cluster) -> None:
        """Update the caller's Dask or Zarr array with what the kernel wrote."""
        if self.source is None or not self.is_written:
            return
        if self.store is None:
            new = self.as_dask(self.source.chunks)
            # Persisting lets go of the old contents, which a loop of calls would pile up.
            _replace(self.source, new if cluster.is_temporary else cluster.persist(new))
            return
        graph = Graph()
        self.add_tasks_to(graph)
        written = self.layers[1:]
        changed = (b for b in self.store.split_by_files() if any(x.overlapping(b) for x in written))
        self.store.write(graph, self.spec, {box: self._covering(graph, box) for box in changed})


def _replace(old: Any, new: Any) -> None:
    """Make one Dask array stand for another, through the `out` of a reduction over no axes.

    `old[...] = new` would hold on to the old values, and a ufunc would copy the new ones.
    """
    meta = dask.array.utils.meta_from_array(new)
    dask.array.reduction(new, _keep, _keep, (), dtype=new.dtype, name="result", out=old, meta=meta)


def _keep(block: Any, **options: Any) -> Any:
    return block


def _is_on_workers(patch: Patch) -> bool:
    return isinstance(patch.block, TaskOutput)


def _cut(graph: Graph, patch: Patch, box: Box) -> Patch:
    if box == patch.box or not _is_on_workers(patch):
        return patch.cut(box)
    uncut = TaskOutput(patch.block.key, patch.box, box)
    if 8 * boxes.volume(box) >= 7 * boxes.volume(patch.box):  # A task to cut it is not worth it.
        return Patch(box, uncut)
    key = graph.add("cut", partial(blocks.cut, patch, box), [patch.block.key])
    return Patch(box, TaskOutput(key, uncut=uncut))
