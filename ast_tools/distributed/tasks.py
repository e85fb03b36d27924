"""What a worker does: run some parts of a map, or merge their results.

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
from ast_tools.distributed.memory import Array, Form
from ast_tools.host import forks


@dataclass(frozen=True)
class Program:
    """A map's part and merge functions, with the types that the local kernel calls them with."""

    module: code.Module  # Its entry takes the first part, a count of parts and their arguments.
    arguments: Any
    merge: str | None
    partial: Any
    helpers: dict[str, bytes]  # the digests of the client's

    @cached_property
    def run(self) -> Any:
        signature = (types.int64, types.int64, self.arguments)
        return self.module.compiled(self.module.rewritten.entry, signature)

    @cached_property
    def join(self) -> Any:
        assert self.merge is not None
        return self.module.compiled(self.merge, (self.partial, self.partial), self.partial)


_loading = forks.register_lock(threading.RLock())


@lru_cache(maxsize=128)
def _loaded(data: bytes) -> Program:
    program: Program = code.loads(data)
    imports.check_helpers(program.helpers, program.module.digest_helpers())
    return program


def _compiled(program: bytes, function: str) -> Any:
    with _loading:  # One thread of the worker compiles, and the others wait for it.
        return getattr(_loaded(program), function)


class Job(NamedTuple):
    """What all the tasks of one launch share, pickled."""

    program: bytes
    arguments: bytes  # without their arrays


class Report(NamedTuple):
    """The results of neighbouring runs of parts or, if a part failed, the first exception.

    Each result is pickled, and stands beside the number of its first part.
    """

    results: Sequence[tuple[int, bytes]] = ()
    error: bytes | None = None


@dataclass(frozen=True)
class Share:
    """What one task gets of one array, and what it gives back."""

    form: Form
    given: Sequence[tuple[Box, Sequence[Patch]]] = ()
    written: Sequence[Box] = ()
    private: bool = False  # the task writes to it
    sparse: bool = False  # other tasks write in the same boxes
    may_shift: bool = True

    def array(self, inputs: Inputs) -> Array:
        form = self.form
        if len(self.given) == 1 and self.may_shift and form.is_unbroken(box := self.given[0][0]):
            block = blocks.assemble(form, box, self.given[0][1], inputs, self.private)
            return block if block.shape == form.shape else form.around(block, box)
        array: Array = form.hollow()
        for patch in (patch for _, patches in self.given for patch in patches):
            patch.fetched(inputs).paint(array)
        return array


class Stretch(NamedTuple):
    """Neighbouring runs of parts, which work on the same arrays. Each run gives one result."""

    runs: Sequence[range]
    shares: Sequence[Share]

    @property
    def needs(self) -> list[Hashable]:
        return blocks.needs(p for s in self.shares for _, patches in s.given for p in patches)

    def from_chunks(self, keys: Container[Hashable]) -> Stretch:
        shares = []
        for share in self.shares:
            given = [(box, [blocks.from_chunks(p, keys) for p in own]) for box, own in share.given]
            shares.append(replace(share, given=given))
        return Stretch(self.runs, shares)


def run_parts(job: Job | Hashable, stretches: Sequence[Stretch], inputs: Inputs) -> tuple[Any, ...]:
    """Gives a report, and then a block for each box that is written."""
    program, arguments = job if isinstance(job, Job) else inputs[job]
    run = _compiled(program, "run")
    results, outputs = [], []
    for runs, shares in stretches:
        arrays = [share.array(inputs) for share in shares]
        outputs += [
            (view := array[boxes.index(box)], view.copy() if share.sparse else None, share)
            for array, share in zip(arrays, shares, strict=True)
            for box in share.written
        ]
        values = code.loads(arguments, arrays)
        try:
            results += [(parts.start, run(parts.start, len(parts), values)) for parts in runs]
        except Exception as error:  # It travels as a value, so that the earliest part's wins.
            unwritten = (None for _, own in stretches for share in own for _ in share.written)
            return Report(error=code.dumps(error)), *unwritten
    pickled = [(first, code.dumps(result)) for first, result in results]
    return Report(pickled), *(_written(*output) for output in outputs)


def _written(new: Array, old: Array | None, share: Share) -> Array | Changes:
    if old is not None:
        return Changes.between(old, new)
    is_compact = share.form.is_unbroken(boxes.whole(new.shape)) or share.form.encoding
    return new if is_compact else new.copy()


def pick(key: Hashable, at: int, inputs: Inputs) -> Any:
    return inputs[key][at]


def merge(job: Job | Hashable | None, keys: Sequence[Hashable], inputs: Inputs) -> tuple[Report]:
    """Join the results of neighbouring tasks. Without a job there are only failures to find."""
    reports: list[Report] = [inputs[key][0] for key in keys]
    if (failure := next((report for report in reports if report.error), None)) or job is None:
        return (failure or reports[0],)
    join = _compiled((job if isinstance(job, Job) else inputs[job]).program, "join")
    results = [(first, code.loads(data)) for each in reports for first, data in each.results]
    try:
        return (Report([(results[0][0], code.dumps(joined(join, results)))]),)
    except Exception as error:
        return (Report(error=code.dumps(error)),)


def joined(join: Callable[[Any, Any], Any], results: Sequence[tuple[int, Any]]) -> Any:
    """Where the results are those of subtrees of `merge_tree`, this is the rest of that tree."""
    if len(results) == 1:
        return results[0][1]
    # The last join is at the first part whose number has the most factors of two.
    middle = max(range(1, len(results)), key=lambda at: results[at][0] & -results[at][0])
    return join(joined(join, results[:middle]), joined(join, results[middle:]))


def report(key: Hashable, inputs: Inputs) -> tuple[Report]:
    """A task's report alone, so that its blocks need not move to where it is merged."""
    return (inputs[key][0],)


def constant(value: object, inputs: Inputs) -> object:
    return value
