"""An operand is one array of one launch. It works out which boxes each task reads and writes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from ast_tools.compiler.ir import syntax
from ast_tools.distributed import blocks, boxes
from ast_tools.distributed.blocks import Patch, Stored, TaskOutput
from ast_tools.distributed.boxes import Box
from ast_tools.distributed.cluster import Graph
from ast_tools.distributed.footprints import ArrayUse, Intervals
from ast_tools.distributed.maps import IN_PLACE, MERGED, SCRATCH, Map
from ast_tools.distributed.memory import Array, ArraySpec
from ast_tools.distributed.remote import Layer, RemoteArray
from ast_tools.distributed.tasks import OperandSlice


class Operand:
    """An array that a map is passed. If it has no uses, the map needs only its shape."""

    def __init__(self, map_: Map, array: Array, remote: RemoteArray | None) -> None:
        self.map, self.array, self.remote = map_, array, remote
        self.spec, self.whole = ArraySpec.of(array), boxes.whole(array.shape)
        self.name, self.kind, self.is_written = "", IN_PLACE[0], False
        self._uses: list[ArrayUse] = []
        self._place = remote.box_of(array) if remote else self.whole  # type: ignore[arg-type]
        self._sparse = self._is_read = False

    def add(self, use: ArrayUse, is_own: bool) -> None:
        """Add a use. `is_own` is false if the variable is a container that holds this array."""
        name, kind = syntax.key(use.node), self.map.kind(use)
        if use.writes or not self.is_written:
            self.name, self.kind, self.is_written = name, kind, use.writes
        self._uses.append(use if is_own and kind in IN_PLACE else ArrayUse(use.node))
        if self._place is None:
            raise self.map.refusal(
                f"`{name}` is a reshaped, transposed or strided view of a Dask or Zarr array.",
                "Take the view with Dask, before the call.",
            )
        if kind not in (*MERGED, SCRATCH):
            self._is_read |= not all(access.writes for access in use.accesses)

    @property
    def needs_lasting_cluster(self) -> bool:
        return bool(self.remote and not self.remote.store and self.kind not in MERGED)

    def footprint(self, known: Intervals | None, only_written: bool = False) -> list[Box]:
        if self.kind not in IN_PLACE:
            return [] if only_written else [self.whole]
        if known is None or only_written and not self.is_written:
            return []
        found = (use.footprint(self.spec.shape, known, only_written) for use in self._uses)
        return boxes.coalesce(box for own in found for box in own)

    def footprint_bytes(self, known: Intervals | None) -> int:
        return sum(self.spec.part(box).nbytes for box in self.footprint(known))

    @property
    def chunk_bytes(self) -> int:
        if self.remote is None:
            return self.spec.nbytes
        return self.remote.largest_chunk * self.spec.dtype.itemsize

    def edges(self, axis: int) -> list[int]:
        """Return the indices along an axis at which a chunk starts."""
        if self.remote is None or self._place is None:
            return []
        side = self._place[axis]
        return [at - side.start for at in self.remote.edges(axis) if at in side[1:]]

    def partition(self, graph: Graph, bounds: Sequence[Intervals | None]) -> list[OperandSlice]:
        """Return one slice for each run of parts, given the intervals of its tile indices."""
        given = [self.footprint(known) for known in bounds]
        written = [self.footprint(known, only_written=True) for known in bounds]
        if self.kind in (*MERGED, SCRATCH):  # Every other part allocates its own array.
            owner = len(bounds) - 1 if self.kind == SCRATCH else 0
            given = [[self.whole] if at == owner else [] for at in range(len(bounds))]
            written = given if self.kind == SCRATCH else written
        elif axes := self._axes_to_widen([box for own in given for box in own]):
            given, written = ([self._widen(own, axes) for own in x] for x in (given, written))
        layer = Layer([Patch(box, None) for own in written for box in own])
        self._sparse = any(len(layer.overlapping(patch.box)) > 1 for patch in layer.patches)
        if self.remote:
            self.remote.add_tasks_to(graph)
        users = Counter(box for own in given for box in own)
        sources = {box: self._patches(graph, box, count > 1) for box, count in users.items()}
        return [
            OperandSlice(
                self.spec,
                [(box, sources[box]) for box in own],
                writes,
                self.is_written,
                self._sparse,
                self.map.may_shift,
            )
            for own, writes in zip(given, written, strict=True)
        ]

    def _axes_to_widen(self, given: list[Box]) -> list[int]:
        """Return the inner axes on which all tasks touch one range, at least 3/4 of the axis.

        These are widened to the whole axis, because whole rows need no copy.
        """
        inner = range(len(self.whole))[slice(1, None) if self.spec.order == "C" else slice(-1)]
        sides = [(axis, {box[axis] for box in given}) for axis in inner]
        return [a for a, s in sides if len(s) == 1 and 4 * len(s.pop()) >= 3 * self.spec.shape[a]]

    def _widen(self, found: list[Box], axes: list[int]) -> list[Box]:
        return boxes.coalesce(
            tuple(self.whole[axis] if axis in axes else side for axis, side in enumerate(box))
            for box in found
        )

    def _patches(self, graph: Graph, box: Box, is_common: bool) -> list[Patch]:
        if self.remote:
            found = self.remote.patches(graph, self._to_remote_box(box))
            if self._is_read and any(isinstance(patch.block, Stored) for patch in found):
                self.remote.is_store_read = True
            patches = [Patch(boxes.relative_to(p.box, self._place or ()), p.block) for p in found]
        else:
            patches = [Patch(box, self.array[boxes.index(box)])]
        if not is_common:
            return patches
        # Several tasks need this box. As a task of its own, it is sent once to each worker.
        work = partial(blocks.assemble, self.spec, box, patches)
        return [Patch(box, TaskOutput(graph.add("common", work, blocks.keys_of(patches))))]

    def _to_remote_box(self, box: Box) -> Box:
        return boxes.shift(box, (side.start for side in self._place or ()))

    def add_layer(self, patches: Sequence[Patch], futures: Mapping[Hashable, Any]) -> None:
        assert self.remote is not None
        if patches:
            placed = [Patch(self._to_remote_box(patch.box), patch.block) for patch in patches]
            self.remote.layers.append(Layer(placed, futures, self._sparse))
