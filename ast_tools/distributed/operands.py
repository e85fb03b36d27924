"""One array of one launch, and the share of it that each task gets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from ast_tools.compiler.ir import syntax
from ast_tools.distributed import blocks, boxes
from ast_tools.distributed.blocks import Patch, Result, Stored
from ast_tools.distributed.boxes import Box
from ast_tools.distributed.cluster import Graph
from ast_tools.distributed.footprints import Known, Reach
from ast_tools.distributed.maps import IN_PLACE, MERGED, SCRATCH, Map
from ast_tools.distributed.memory import Array, Form
from ast_tools.distributed.remote import Layer, Remote
from ast_tools.distributed.tasks import Share


class Operand:
    """With no reaches, the map asks only for its shape."""

    def __init__(self, found: Map, array: Array, remote: Remote | None) -> None:
        self.map, self.array, self.remote = found, array, remote
        self.form, self.whole = Form.of(array), boxes.whole(array.shape)
        self.name, self.kind, self.is_written = "", IN_PLACE[0], False
        self._reaches: list[Reach] = []
        self._place = remote.place(array) if remote else self.whole  # type: ignore[arg-type]
        self._sparse = self._is_read = False

    def add(self, reach: Reach, is_own: bool) -> None:
        """`is_own`: the reach is of this array, and not of a container that holds it."""
        name, kind = syntax.key(reach.node), self.map.kind(reach)
        if reach.writes or not self.is_written:
            self.name, self.kind, self.is_written = name, kind, reach.writes
        self._reaches.append(reach if is_own and kind in IN_PLACE else Reach(reach.node))
        if self._place is None:
            raise self.map.refusal(
                f"`{name}` is a reshaped, transposed or strided view of a Dask or Zarr array.",
                "Take the view with Dask, before the call.",
            )
        if kind not in (*MERGED, SCRATCH):
            self._is_read |= not all(access.writes for access in reach.accesses)

    @property
    def needs_lasting_cluster(self) -> bool:
        return bool(self.remote and not self.remote.store and self.kind not in MERGED)

    def reached(self, known: Known | None, only_written: bool = False) -> list[Box]:
        if self.kind not in IN_PLACE:
            return [] if only_written else [self.whole]
        if known is None or only_written and not self.is_written:
            return []
        found = (reach.boxes(self.form.shape, known, only_written) for reach in self._reaches)
        return boxes.joined(box for own in found for box in own)

    def bytes_reached(self, known: Known | None) -> int:
        return sum(self.form.part(box).nbytes for box in self.reached(known))

    @property
    def chunk_bytes(self) -> int:
        if self.remote is None:
            return self.form.nbytes
        return self.remote.largest_chunk * self.form.dtype.itemsize

    def edges(self, axis: int) -> list[int]:
        """The indices along an axis at which a chunk starts."""
        if self.remote is None or self._place is None:
            return []
        side = self._place[axis]
        return [at - side.start for at in self.remote.edges(axis) if at in side[1:]]

    def shares(self, graph: Graph, bounds: Sequence[Known | None]) -> list[Share]:
        """One for each task, given the range of its tiles."""
        given = [self.reached(known) for known in bounds]
        written = [self.reached(known, only_written=True) for known in bounds]
        if self.kind in (*MERGED, SCRATCH):  # Every other part makes an array of its own.
            owner = len(bounds) - 1 if self.kind == SCRATCH else 0
            given = [[self.whole] * (at == owner) for at in range(len(bounds))]
            written = given if self.kind == SCRATCH else written
        elif axes := self._nearly_whole([box for own in given for box in own]):
            given, written = ([self._widened(own, axes) for own in x] for x in (given, written))
        layer = Layer([Patch(box, None) for own in written for box in own])
        self._sparse = any(len(layer.meeting(patch.box)) > 1 for patch in layer.patches)
        if self.remote:
            self.remote.lend(graph)
        users = Counter(box for own in given for box in own)
        sources = {box: self._patches(graph, box, count > 1) for box, count in users.items()}
        return [
            Share(
                self.form,
                [(box, sources[box]) for box in own],
                writes,
                self.is_written,
                self._sparse,
                self.map.may_shift,
            )
            for own, writes in zip(given, written, strict=True)
        ]

    def _nearly_whole(self, given: list[Box]) -> list[int]:
        """The inner axes of which all tasks reach the same, and most. Whole rows need no copy."""
        inner = range(len(self.whole))[slice(1, None) if self.form.order == "C" else slice(-1)]
        sides = [(axis, {box[axis] for box in given}) for axis in inner]
        return [a for a, s in sides if len(s) == 1 and 4 * len(s.pop()) >= 3 * self.form.shape[a]]

    def _widened(self, found: list[Box], axes: list[int]) -> list[Box]:
        return boxes.joined(
            tuple(self.whole[axis] if axis in axes else side for axis, side in enumerate(box))
            for box in found
        )

    def _patches(self, graph: Graph, box: Box, is_common: bool) -> list[Patch]:
        if self.remote:
            found = self.remote.patches(graph, self._in_remote(box))
            if self._is_read and any(isinstance(patch.block, Stored) for patch in found):
                self.remote.is_store_read = True
            patches = [Patch(boxes.within(p.box, self._place or ()), p.block) for p in found]
        else:
            patches = [Patch(box, self.array[boxes.index(box)])]
        if not is_common:
            return patches
        # As a task of its own, Dask sends it once to each worker.
        work = partial(blocks.assemble, self.form, box, patches)
        return [Patch(box, Result(graph.add("common", work, blocks.needs(patches))))]

    def _in_remote(self, box: Box) -> Box:
        return boxes.moved(box, (side.start for side in self._place or ()))

    def keep(self, patches: Sequence[Patch], futures: Mapping[Hashable, Any]) -> None:
        """Lay what the tasks wrote over a remote array."""
        assert self.remote is not None
        if patches:
            placed = [Patch(self._in_remote(patch.box), patch.block) for patch in patches]
            self.remote.layers.append(Layer(placed, futures, self._sparse))
