"""These tasks run on the workers. They run some parts of a map, or merge the results.

No task changes its inputs, so Dask may run any of them again.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from numba import types

from ast_tools.distributed import blocks, boxes, code, imports
from ast_tools.distributed.blocks import Changes, Inputs, Patch
from ast_tools.distributed.boxes import Box
from ast_tools.distributed.memory import Array, ArraySpec
from ast_tools.host import forks


@dataclass(frozen=True)
class Program:
    """A map's part and merge functions, with the types that the local kernel calls them with."""

    module: code.Module  # Its entry takes the first part, a count of parts and their arguments.
    arguments: Any
    merge: str | None
    partial: Any  # the Numba type of a part's result
    helpers: dict[str, bytes]  # digests of the helpers and constants on the client

    @cached_property
    def run(self) -> Any:
        signature = (types.int64, types.int64, self.arguments)
        return self.module.compile(self.module.rewritten.entry, signature)

    @cached_property
    def join(self) -> Any:
        assert self.merge is not None
        return self.module.compile(self.merge, (self.partial, self.partial), self.partial)


_loading = forks.register_lock(threading.RLock())


@lru_cache(maxsize=128)
def _load(data: bytes) -> Program:
    program: Program = code.loads(data)
    imports.check_helpers(program.helpers, program.module.digest_helpers())
    return program


def _compile(program: bytes, function: str) -> Any:
    with _loading:  # One thread of the worker compiles, and the others wait for it.
        return getattr(_load(program), function)


class Job(NamedTuple):
    """What all the tasks of one launch share, pickled."""

    program: bytes
    arguments: bytes  # without their arrays


class Report(NamedTuple):
    """The results of neighbouring runs of parts or, if a part failed, the first exception.

    Each result is pickled, and paired with the number of its first part.
    """

    results: Sequence[tuple[int, bytes]] = ()
    error: bytes | None = None


@dataclass(frozen=True)
class OperandSlice:
    """The boxes of one array that a task receives, and those that it writes and returns."""

    spec: ArraySpec
    given: Sequence[tuple[Box, Sequence[Patch]]] = ()
    written: Sequence[Box] = ()
    private: bool = False  # the task writes to it
    sparse: bool = False  # other tasks write in the same boxes
    may_shift: bool = True

    def array(self, inputs: Inputs) -> Array:
        spec = self.spec
        if len(self.given) == 1 and self.may_shift and spec.is_contiguous(box := self.given[0][0]):
            block = blocks.assemble(spec, box, self.given[0][1], inputs, self.private)
            return block if block.shape == spec.shape else spec.embed(block, box)
        array: Array = spec.reserve()
        for patch in (patch for _, patches in self.given for patch in patches):
            patch.fetch(inputs).write_to(array)
        return array


class Segment(NamedTuple):
    """Neighbouring runs of parts, which work on the same arrays. Each run gives one result."""

    runs: Sequence[range]
    slices: Sequence[OperandSlice]

    @property
    def needs(self) -> list[Hashable]:
        return blocks.keys_of(p for s in self.slices for _, patches in s.given for p in patches)

    def bypass_cuts(self, keys: Container[Hashable]) -> Segment:
        slices = []
        for slice_ in self.slices:
            given = [(box, [blocks.bypass_cut(p, keys) for p in own]) for box, own in slice_.given]
            slices.append(replace(slice_, given=given))
        return Segment(self.runs, slices)


def run_parts(job: Job | Hashable, segments: Sequence[Segment], inputs: Inputs) -> tuple[Any, ...]:
    """Run the parts. Return a report, and then a block for each box that was written."""
    program, arguments = job if isinstance(job, Job) else inputs[job]
    run = _compile(program, "run")
    results, outputs = [], []
    for runs, slices in segments:
        arrays = [slice_.array(inputs) for slice_ in slices]
        outputs += [
            (view := array[boxes.index(box)], view.copy() if slice_.sparse else None, slice_)
            for array, slice_ in zip(arrays, slices, strict=True)
            for box in slice_.written
        ]
        values = code.loads(arguments, arrays)
        try:
            results += [(parts.start, run(parts.start, len(parts), values)) for parts in runs]
        except Exception as error:  # Return it, so that the merge can pick the earliest error.
            unwritten = (None for _, own in segments for slice_ in own for _ in slice_.written)
            return Report(error=code.dumps(error)), *unwritten
    pickled = [(first, code.dumps(result)) for first, result in results]
    return Report(pickled), *(_output_block(*output) for output in outputs)


def _output_block(new: Array, old: Array | None, slice_: OperandSlice) -> Array | Changes:
    if old is not None:
        return Changes.between(old, new)
    is_compact = slice_.spec.is_contiguous(boxes.whole(new.shape)) or slice_.spec.encoding
    return new if is_compact else new.copy()


def pick(key: Hashable, at: int | slice, inputs: Inputs) -> Any:
    return inputs[key][at]


def merge(job: Job | Hashable | None, keys: Sequence[Hashable], inputs: Inputs) -> tuple[Report]:
    """Merge the results of neighbouring tasks. With no job, only pass on the first failure."""
    reports: list[Report] = [inputs[key][0] for key in keys]
    if (failure := next((report for report in reports if report.error), None)) or job is None:
        return (failure or reports[0],)
    join = _compile((job if isinstance(job, Job) else inputs[job]).program, "join")
    results = [(first, code.loads(data)) for each in reports for first, data in each.results]
    try:
        return (Report([(results[0][0], code.dumps(merge_subtrees(join, results)))]),)
    except Exception as error:
        return (Report(error=code.dumps(error)),)


def merge_subtrees(join: Callable[[Any, Any], Any], results: Sequence[tuple[int, Any]]) -> Any:
    """Finish `merge_tree`, given the results of its subtrees, each with its first part."""
    if len(results) == 1:
        return results[0][1]
    # The root splits the tree at the subtree whose first part has the most factors of two.
    middle = max(range(1, len(results)), key=lambda at: results[at][0] & -results[at][0])
    return join(merge_subtrees(join, results[:middle]), merge_subtrees(join, results[middle:]))


def constant(value: object, inputs: Inputs) -> object:
    return value
