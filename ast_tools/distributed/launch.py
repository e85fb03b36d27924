"""A launch runs one map on the cluster: it divides the parts among tasks, and applies results."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from ast_tools.distributed import blocks, code, partitioning, tasks
from ast_tools.distributed.blocks import Patch
from ast_tools.distributed.call import Call
from ast_tools.distributed.cluster import Graph
from ast_tools.distributed.footprints import Intervals, point_intervals
from ast_tools.distributed.maps import IN_PLACE, MERGED, Map
from ast_tools.distributed.memory import Array, arrays_in, identity
from ast_tools.distributed.operands import Operand
from ast_tools.runtime.guards import overlap
from ast_tools.runtime.threads import share

_Outputs = dict[Operand, list[Patch]]  # what the tasks wrote to each array

_TASKS_A_THREAD = 4
_TASK_BYTES = 2**26  # the limit on one task's share of the arrays, if there are enough parts
_SMALL_BYTES = 2**20  # A smaller chunk gets no task of its own. A smaller `Job` goes in each task.
_ALIGNED_BYTES = 2**22  # Copying a smaller chunk costs less than the tasks that would avoid it.
_PARTS_A_CHUNK = 64  # More parts shrink the one that straddles two chunks, whose data is copied.
_FAN_IN = 8  # a power of two, so that each merge is a subtree of `merge_tree`


def launch(call: Call, map_: Map, is_last: bool, *values: Any) -> Any:
    """Run a map on the cluster, as `run_may` would. The last map's writes need no backup."""
    call.flush_writes()
    result = _Launch(call, map_, *values).run(is_last)
    call.kept.append(result)
    return result


class _Launch:
    def __init__(
        self,
        call: Call,
        map_: Map,
        parts: int,
        arguments: Sequence[Any],
        used: Sequence[Any],
        parameters: Sequence[int],
        band: Sequence[tuple[int, int, int]],  # each tile loop's start, step and trip count
    ) -> None:
        self.call, self.map, self.band, self.graph = call, map_, band, Graph()
        self.known = point_intervals(map_.parameters, parameters)
        self.tiles, self.parts = math.prod(count for *_, count in band), parts
        self.operands: dict[object, Operand] = {}
        for use, value in zip(map_.uses, used, strict=True):
            for array in arrays_in(value):
                self.operand(array).add(use, is_own=array is value)
        self.check_operands()
        even = self.partition_evenly()
        aligned = self.partition_by_chunks(even)
        self.tasks = aligned or [[run] for run in even]  # each task's runs (ranges) of parts
        # If false, runs are cut into subtrees of `merge_tree` and merged last, to keep the bits.
        self.merges_early = not aligned or map_.is_split_invariant
        named = zip(map_.names, arguments, strict=True)
        values = tuple(self.parts if name == map_.mark.parts else value for name, value in named)
        self.arguments = code.dumps(values, self.operand_index)

    def operand(self, array: Array) -> Operand:
        if (key := identity(array)) not in self.operands:
            self.operands[key] = Operand(self.map, array, self.call.find_remote(array))
        return self.operands[key]

    def operand_index(self, array: Array) -> int:
        operand = self.operand(array)
        return [*self.operands.values()].index(operand)

    def check_operands(self) -> None:
        for written in (operand for operand in self.operands.values() if operand.is_written):
            for other in self.operands.values():
                if other is not written and overlap(written.array, other.array):
                    cause = f"`{written.name}` and `{other.name}` overlap."
                    raise self.map.refusal(cause, "Pass arrays that share no memory.")
            if written.needs_lasting_cluster and self.call.cluster.is_temporary:
                raise self.map.refusal(
                    f"`{written.name}` would stay on a cluster that closes when the call ends.",
                    "Start a distributed.Client first, or write into a NumPy or Zarr array.",
                )

    def bounds(self, parts: range) -> Intervals | None:
        """Return the interval of each tile loop's index over these parts, or None if empty."""
        first, last = (share(part, self.parts, self.tiles) for part in (parts[0], parts[-1]))
        return self.tile_bounds(first.start, last.stop - 1, parts)

    def tile_bounds(self, first: int, last: int, parts: range) -> Intervals | None:
        if last < first:
            return None
        known = {**self.known, self.map.part_symbol: (parts[0], parts[-1])}
        loops = zip(self.map.tile_symbols, self.band, strict=True)
        for symbol, (start, step, count) in reversed([*loops]):
            (first, low), (last, high) = divmod(first, count), divmod(last, count)
            ends = [start + step * at for at in ((low, high) if first == last else (0, count - 1))]
            known[symbol] = min(ends), max(ends)
        return known

    def partition_evenly(self) -> list[range]:
        """Return a run of 2**k parts for each task, to suit `merge_tree`. It may reset `parts`."""
        ends = [self.bounds(range(at, at + 1)) for at in (0, self.parts - 1)]
        everything = self.bounds(range(self.parts))
        wanted, size = min(_TASKS_A_THREAD * self.call.cluster.threads, self.parts), 0
        for operand in self.operands.values():
            varies = self.parts == 1 or operand.footprint(ends[0]) != operand.footprint(ends[1])
            if varies and operand.kind in IN_PLACE:
                size += (own := operand.footprint_bytes(everything))
                wanted = max(wanted, round(own / max(operand.chunk_bytes, _SMALL_BYTES)))
        wanted = max(wanted, math.ceil(size / _TASK_BYTES))
        if self.map.is_split_invariant:
            self.parts = max(min(wanted, self.tiles), 1)
        length = 1 << max(self.parts // wanted, 1).bit_length() - 1
        return [range(self.parts)[at : at + length] for at in range(0, self.parts, length)]

    def partition_by_chunks(self, even: list[range]) -> list[list[range]] | None:
        """Return runs that stay inside the largest array's chunks, or None to keep the even ones.

        This may reset `parts`. A task with a halo or an in-place write copies its chunk regardless.
        """
        operands = self.operands.values()
        if len(self.band) > 1 or any(o.is_written and o.kind in IN_PLACE for o in operands):
            return None
        large = [o for o in operands if o.remote and o.chunk_bytes >= _ALIGNED_BYTES]
        large.sort(key=lambda operand: -operand.spec.nbytes)
        edges = next(filter(None, map(self.edges, large)), [])
        starts = {share(run[0], self.parts, self.tiles).start for run in even}
        if starts.issuperset(edges):
            return None
        parts = self.parts
        if self.map.is_split_invariant:
            # Each part clears and merges a partial array, which must be a small share of its work.
            partial_bytes = sum(o.spec.nbytes for o in operands if o.kind not in IN_PLACE)
            each = min(large[0].chunk_bytes // max(16 * partial_bytes, 1), _PARTS_A_CHUNK)
            parts = min(each * (len(edges) + 1), self.tiles)
        if parts < max(4 * (len(edges) + 1), len(even)):
            return None
        if len(found := partitioning.split_at(edges, parts, self.tiles, len(even))) == 1:
            return None
        self.parts = parts
        return found

    def edges(self, operand: Operand) -> list[Fraction]:
        """Return the chunk boundaries, counted in tiles, or [] unless tiles step along an axis."""
        found = [operand.footprint(self.tile_bounds(at, at, range(self.parts))) for at in (1, 2)]
        if self.tiles < 4 or any(len(boxes) != 1 for boxes in found):
            return []
        for axis, (one, other) in enumerate(zip(found[0][0], found[1][0], strict=True)):
            step = other.start - one.start
            if abs(step) >= len(one):
                origin = one.start if step > 0 else one.stop
                edges = (1 + Fraction(edge - origin, step) for edge in operand.edges(axis))
                return sorted(edge for edge in edges if 0 < edge < self.tiles)
        return []

    def run(self, is_last: bool) -> Any:
        graph, cluster, operands = self.graph, self.call.cluster, [*self.operands.values()]
        job: Any = tasks.Job(self.map.program, self.arguments)
        shared: list[Hashable] = []
        if sum(map(len, job)) > _SMALL_BYTES:
            shared = [job := graph.add("job", partial(tasks.constant, job))]
        bounds = [self.bounds(parts) for runs in self.tasks for parts in runs]
        columns = [operand.partition(graph, bounds) for operand in operands]
        for operand in operands:
            if operand.remote and operand.is_written:
                operand.remote.check_writable()
        reports: list[Hashable] = []
        outputs: _Outputs = {operand: [] for operand in operands}
        rows = ([column[at] for column in columns] for at in range(len(bounds)))
        for runs in self.tasks:
            pieces = ([run] if self.merges_early else partitioning.to_subtrees(run) for run in runs)
            segments = [tasks.Segment(own, next(rows)) for own in pieces]
            received = {key for segment in segments for key in segment.needs}
            segments[1:] = [segment.bypass_cuts(received) for segment in segments[1:]]
            needs = [key for segment in segments for key in segment.needs]
            key = graph.add("tile_map", partial(tasks.run_parts, job, segments), needs + shared)
            written = [
                (operand, box)
                for segment in segments
                for operand, own in zip(operands, segment.slices, strict=True)
                for box in own.written
            ]
            for number, (operand, box) in enumerate(written, 1):
                block = graph.add("written", partial(tasks.pick, key, number), [key])
                outputs[operand].append(Patch(box, blocks.TaskOutput(block)))
            if written:  # Extract the report, so that the blocks need not move to the merge.
                key = graph.add("report", partial(tasks.pick, key, slice(1)), [key])
            reports.append(key)
        keys = [self.add_merge_tree(reports, job, shared)]
        keys += blocks.keys_of(patch for patches in outputs.values() for patch in patches)
        futures = dict(zip(keys, cluster.submit(graph, keys), strict=True))
        (report,) = futures[keys[0]].result()
        if report.error:
            raise code.loads(report.error)
        result = code.loads(report.results[0][1])
        self.commit(outputs, futures, result, is_last)
        return result

    def add_merge_tree(self, keys: list[Hashable], job: Any, shared: list[Hashable]) -> Hashable:
        """Add the tree of tasks that merges these reports, and return the key of its root."""
        if self.map.merge is None:
            job, shared = None, []
        graph, size = self.graph, _FAN_IN if self.merges_early else len(keys)
        while len(keys) > 1:
            groups = [keys[at : at + size] for at in range(0, len(keys), size)]
            keys = [graph.add("merge", partial(tasks.merge, job, g), g + shared) for g in groups]
        return keys[0]

    def commit(
        self, outputs: _Outputs, futures: dict[Any, Any], result: Any, is_last: bool
    ) -> None:
        """Apply the writes, once every task has succeeded. Fetch them all before writing any."""
        local = blocks.keys_of(p for o, patches in outputs.items() if not o.remote for p in patches)
        fetched = self.call.cluster.client.gather([futures[key] for key in local]) if local else []
        inputs = dict(zip(local, fetched, strict=True))
        results = result if len(self.map.results) > 1 else (result,)
        for operand, patches in outputs.items():
            if operand.kind in MERGED:
                patches = [Patch(operand.whole, results[self.map.results.index(operand.name)])]
            if operand.remote:
                operand.add_layer(patches, {key: futures[key] for key in blocks.keys_of(patches)})
                continue
            if not is_last:
                self.call.back_up(operand.array, [patch.box for patch in patches])
            for patch in patches:
                patch.fetch(inputs).write_to(operand.array)
