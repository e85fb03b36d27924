"""A block holds the values of one box of an array, or says where a task can get them."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ast_tools.distributed import boxes
from ast_tools.distributed.boxes import Box, Shape
from ast_tools.distributed.memory import Array, ArraySpec

Inputs = Mapping[Hashable, Any]  # the results of the tasks that a task waited for


@dataclass(frozen=True)
class TaskOutput:
    """A block that is the output of the task `key`.

    If `whole` is set, that output covers the box `whole`, and the block is the box `part` of it.
    """

    key: Hashable
    whole: Box | None = None
    part: Box = ()
    uncut: TaskOutput | None = None  # if `key` is a `cut` task, the same block in its input chunk


@dataclass(frozen=True)
class Fill:
    """A block with the same value in every element."""

    value: np.ndarray


@dataclass(frozen=True)
class Stored:
    """A box of a Zarr array, read by whoever needs it."""

    array: Any
    box: Box


@dataclass(frozen=True)
class Changes:
    """A sparse block: the elements that one task changed, in a box that others write too."""

    shape: Shape
    bits: np.ndarray
    values: np.ndarray

    @staticmethod
    def where(mask: np.ndarray, values: np.ndarray) -> Changes:
        return Changes(mask.shape, np.packbits(mask, axis=None), values[mask])

    @staticmethod
    def between(old: Array, new: Array) -> Changes:
        """Return the elements whose bits differ: `-0.0` differs from `0.0`, but a NaN can match."""
        size = new.dtype.itemsize
        raw = f"u{size}" if size in (1, 2, 4, 8) else f"V{size}"
        after = np.asarray(new)
        return Changes.where(np.asarray(np.asarray(old).view(raw) != after.view(raw)), after)

    @property
    def mask(self) -> np.ndarray:
        count = int(np.prod(self.shape))
        return np.unpackbits(self.bits, count=count).view(np.bool_).reshape(self.shape)

    def __sizeof__(self) -> int:
        return self.bits.nbytes + self.values.nbytes


@dataclass(frozen=True)
class Patch:
    """A block, and its place in the array."""

    box: Box
    block: Any  # an array, or one of the classes above

    def cut(self, box: Box) -> Patch:
        """Return the part of this patch in `box`. The block must not be a `TaskOutput`."""
        block, inner = self.block, boxes.relative_to(box, self.box)
        at = boxes.index(inner)
        if box == self.box or isinstance(block, Fill):
            return Patch(box, block)
        if isinstance(block, Stored):
            return Patch(box, Stored(block.array, boxes.shift(inner, (s.start for s in block.box))))
        if isinstance(block, Changes):
            mask, values = block.mask, np.empty(block.shape, block.values.dtype)
            values[mask] = block.values
            return Patch(box, Changes.where(mask[at], values[at]))
        return Patch(box, block[at])

    def fetch(self, inputs: Inputs) -> Patch:
        """Return this patch with a `Stored` or `TaskOutput` block replaced by its values."""
        block = self.block
        if isinstance(block, Stored):
            block = np.asarray(block.array[boxes.index(block.box)])
        elif isinstance(block, TaskOutput):
            if block.whole is not None:
                whole = Patch(block.whole, TaskOutput(block.key)).fetch(inputs)
                return Patch(self.box, whole.cut(block.part).block)
            block = inputs[block.key]
            if np.shape(block) != boxes.shape_of(self.box):
                raise ValueError(
                    f"a chunk has the shape {np.shape(block)}, "
                    f"where its Dask array declares {boxes.shape_of(self.box)}"
                )
        return Patch(self.box, block)

    def write_to(self, target: Array) -> None:
        """Write a fetched patch into an array that has the full shape."""
        view, block = target[boxes.index(self.box)], self.block
        if isinstance(block, Changes):
            view[block.mask] = block.values
        else:
            view[...] = block.value if isinstance(block, Fill) else block


def keys_of(patches: Iterable[Patch]) -> list[Hashable]:
    return [patch.block.key for patch in patches if isinstance(patch.block, TaskOutput)]


def bypass_cut(patch: Patch, keys: Container[Hashable]) -> Patch:
    """Skip the patch's `cut` task if its whole chunk is among `keys`, which are sent anyway."""
    uncut = patch.block.uncut if isinstance(patch.block, TaskOutput) else None
    return Patch(patch.box, uncut) if uncut and uncut.key in keys else patch


def cut(patch: Patch, box: Box, inputs: Inputs) -> Any:
    """Cut a box out of a chunk. This runs as a task beside the chunk, so only the box moves."""
    block = patch.fetch(inputs).cut(box).block
    is_small = 2 * boxes.volume(box) < boxes.volume(patch.box)
    # A small view would keep the whole chunk in memory.
    return block.copy() if is_small and isinstance(block, np.ndarray) else block


def assemble(
    spec: ArraySpec, box: Box, patches: Sequence[Patch], inputs: Inputs, private: bool = False
) -> Any:
    """Build one contiguous block from the patches that cover a box. Later patches win.

    Unless `private` is set, the result may be one of the inputs, and must not be written.
    """
    patches = [patch.fetch(inputs) for patch in patches]
    only = patches[0].block if len(patches) == 1 else None
    if isinstance(only, np.ndarray) and not private and not spec.encoding:
        return np.require(only, spec.dtype, (spec.order, "A", "E"))
    if isinstance(only, Fill) and not any(only.value.tobytes()):
        return np.zeros(boxes.shape_of(box), spec.dtype, spec.order)
    block = spec.part(box).empty()
    for patch in patches:
        Patch(boxes.relative_to(patch.box, box), patch.block).write_to(block)
    return block
