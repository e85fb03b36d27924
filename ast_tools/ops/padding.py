"""The padding layer copies the input, so that an unpadded nest gives the padded answer.

A copy holds the padding and the holes of input dilation, and stores each axis as the nest's
`Slide` expects. Where one copy would be too large, the output is computed in pieces.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ast_tools.decorators import tile_map, vectorize
from ast_tools.ops.axes import Axis
from ast_tools.ops.layouts import empty_aligned, make_dense
from ast_tools.ops.nests import Slide, Storage

Box = tuple[range, ...]  # a part of the output: the batch, then each spatial axis

_BAND = 8  # rows that are filled and then copied into, while they are still in the cache
_SMALL_PLANE = 8192  # elements


@vectorize("j", 16)
@tile_map({"band": 1, "plane": 4, "depth": 1}, independent="copy")
def _copy_rows(
    x: np.ndarray,
    bands: np.ndarray,
    depths: np.ndarray,
    rows: np.ndarray,
    runs: np.ndarray,
    width: int,
    fill: np.generic,
    copy: np.ndarray,
) -> None:
    """Copy and pad. `depths` and `rows` give each row's source, or -1 for padding.

    A pixel has `width` elements. Each row of `runs` is a number of pixels to copy, their start and
    step in `copy`, and their start and step in `x`. `bands` are the rows at which
    the work is cut, before it is cut into planes.
    """
    for band in range(len(bands) - 1):
        for plane in range(copy.shape[0]):
            for depth in range(copy.shape[2]):
                layer = depths[depth]
                for phase in range(copy.shape[1]):
                    # `max` and `uint64` spare each access the test for a negative index.
                    count = runs[phase, 0] if layer >= 0 else 0
                    dst, dst_step = max(runs[phase, 1], 0), runs[phase, 2]
                    src, src_step = max(runs[phase, 3], 0), runs[phase, 4]
                    for row in range(max(bands[band], 0), bands[band + 1]):
                        for j in range(copy.shape[4]):
                            copy[plane, phase, depth, row, j] = fill
                    for row in range(max(bands[band], 0), bands[band + 1]):
                        line = rows[row]
                        if line >= 0 and dst_step == width and src_step == width:
                            for j in range(count * width):
                                value = x[plane, layer, line, src + j]
                                copy[plane, phase, depth, row, dst + j] = value
                        elif line >= 0 and width == dst_step == 1 and src_step == 2:
                            for j in range(count):  # A constant stride needs no gather.
                                value = x[plane, layer, line, src + 2 * j]
                                copy[plane, phase, depth, row, dst + j] = value
                        elif line >= 0:
                            for part in range(width):
                                for i in range(count):
                                    source = np.uint64(src + i * src_step + part)
                                    place = np.uint64(dst + i * dst_step + part)
                                    value = x[plane, layer, line, source]
                                    copy[plane, phase, depth, row, place] = value


@dataclass(frozen=True)
class AxisReads:
    """What a range of outputs reads along one axis: rows of evenly spaced (dilated) input."""

    axis: Axis
    storage: Storage
    starts: range
    step: int
    length: int
    shape: tuple[int, ...]

    @classmethod
    def of(cls, axis: Axis, slide: Slide, outputs: range) -> AxisReads:
        start, count = outputs.start * axis.stride - axis.before, len(outputs)
        if slide.storage == "plain":
            length = (count - 1) * axis.stride + axis.span
            return cls(axis, slide.storage, range(start, start + 1), 1, length, (length,))
        if slide.storage == "taps":
            starts = range(start, start + axis.span, axis.dilation)
        else:
            starts = range(start, start + axis.stride)
            count += (axis.window - 1) // axis.stride
        return cls(axis, slide.storage, starts, axis.stride, count, (len(starts), count))

    def runs(self) -> Iterator[tuple[range, range]]:
        """Yield, for each row, the places that hold input, and the input's indices there."""
        holes, step = self.axis.input_dilation, self.step
        period = holes // math.gcd(holes, step)
        for start in self.starts:
            low = max(-(start // step), 0)
            high = min(-((start - self.axis.extent) // step), self.length)
            hits = (at for at in range(low, low + period) if (start + at * step) % holes == 0)
            places = range(next(hits, high), high, period)
            first, stride = (start + places.start * step) // holes, period * step // holes
            yield places, range(first, first + len(places) * stride, stride)

    def taps(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the row of each tap of the first output, and the tap's place in that row."""
        reach = np.arange(self.axis.window) * self.axis.dilation
        if self.storage == "taps":
            return reach // self.axis.dilation, 0 * reach
        return reach % self.step, reach // self.step

    def sources(self) -> np.ndarray:
        """Return the input's index at each place of each row, or -1 for padding."""
        table = np.full((len(self.starts), self.length), -1, np.int64)
        for row, (places, indices) in zip(table, self.runs(), strict=True):
            row[places] = indices
        return table.ravel()


class Copier:
    """Builds the padded copy of a contiguous input of shape `(*leading, *spatial, *trailing)`."""

    def __init__(
        self, leading: Sequence[int], reads: Sequence[AxisReads], trailing: Sequence[int]
    ) -> None:
        *outer, last = reads
        planes, self.width = math.prod(leading), math.prod(trailing)
        absent = 2 - len(outer)
        self.tables = [np.zeros(1, np.int64)] * absent + [part.sources() for part in outer]
        runs = [(len(dst), dst.start, dst.step, src.start, src.step) for dst, src in last.runs()]
        self.tables.append(np.array(runs, np.int64) * (1, *[self.width] * 4))
        sizes = [1] * absent + [part.axis.size for part in outer]
        self.input_shape = (planes, *sizes, last.axis.size * self.width)
        depths, rows, phases = map(len, self.tables)
        self.rows_shape = (planes, phases, depths, rows, last.length * self.width)
        # A thread should copy what it will read: whole planes, unless the nest sums over them.
        is_small = rows * self.rows_shape[-1] <= _SMALL_PLANE
        height = rows if is_small and (math.prod(leading[:2]) > 1 or rows <= 2 * _BAND) else _BAND
        self.tables.insert(0, np.array([*range(0, rows, max(height, 1)), rows], np.int64))
        # The last axis's phases are outermost, so that the rows of each are adjacent.
        spatial = (*last.shape[:-1], *(size for part in outer for size in part.shape), last.length)
        self.shape = (*leading, *spatial, *trailing)

    def __call__(self, x: np.ndarray, fill: np.generic) -> np.ndarray:
        # Copy raw bits, so that one compiled kernel serves every dtype of a size.
        bits = np.dtype(f"u{x.itemsize}")
        copy = empty_aligned(self.rows_shape, bits)
        source = x.reshape(self.input_shape).view(bits)
        bands, depths, rows, runs = self.tables
        _copy_rows(source, bands, depths, rows, runs, self.width, fill.view(bits), copy)
        return make_dense(copy.view(x.dtype).reshape(self.shape))


def split_to_budget(whole: Box, cost: Callable[[Box], int], budget: int) -> list[Box]:
    """Cut the output into equal boxes that each cost no more than the budget, if any can."""
    box = list(whole)
    while cost(tuple(box)) > budget and any(len(side) > 1 for side in box):
        # The last axis is cut last, because the nest may be vectorized along it.
        long = [at for at, side in enumerate(box) if len(side) > 1]
        at = 0 if long[0] == 0 else max(long[:-1] or long, key=lambda at: len(box[at]))
        box[at] = range((len(box[at]) + 1) // 2)
    cuts = (
        [side[start : start + len(size)] for start in side[:: len(size)]]
        for side, size in zip(whole, box, strict=True)
    )
    return list(itertools.product(*cuts))
