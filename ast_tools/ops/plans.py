"""A plan runs a scheduled nest on the user's arrays, through views and the padding layer."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ast_tools.ops import schedules
from ast_tools.ops.axes import Axis
from ast_tools.ops.layouts import SPATIAL, View, empty_aligned, make_dense
from ast_tools.ops.padding import AxisReads, Box, Copier, split_to_budget
from ast_tools.ops.tables import Tables, build_tables

_LEAST_BUDGET = 1 << 14  # bytes; smaller pieces would cost more in bookkeeping than they save


@dataclass(frozen=True)
class Problem:
    """A checked call, in the user's labels. Every layout has a `g` (see `Layout.with_group`)."""

    kind: str
    input: str
    filter: str
    output: str
    sizes: Mapping[str, int]  # of n and g, and of c and k in one group
    axes: Mapping[str, Axis]  # by label, in the order that the output has them
    output_shape: tuple[int, ...]
    input_dtype: np.dtype
    output_dtype: np.dtype


class _Piece(NamedTuple):  # one box of the output, which is computed by one call of the kernel
    batch: slice
    copier: Copier | None
    place: tuple[slice, ...]
    shape: tuple[int, ...]
    tables: Tables | None


def _shape_for_box(shape: tuple[int, ...], labels: str, box: Box) -> tuple[int, ...]:
    sides = dict(zip("n" + SPATIAL, map(len, box), strict=False))
    return tuple(map(sides.get, labels, shape))


class Plan:
    """Everything that follows from shapes and options, so that a call only moves data."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.axes = problem, list(problem.axes.values())
        # With a one-pixel window the image is one long row, which wastes fewer vector lanes.
        self.is_flat = all(axis.is_pointwise for axis in self.axes)
        spatial, sizes = "".join(problem.axes), problem.sizes
        # For each label of the nest, the user's labels that it stands for.
        self.user_labels = dict(zip(SPATIAL, [spatial] if self.is_flat else spatial, strict=False))
        if not problem.filter:  # Pooling never mixes channels, so each is a group.
            self.user_labels["g"], sizes = "gc", {"g": sizes["g"] * sizes["c"], "c": 1, "k": 1}
        self.order, self.schedule = schedules.choose_nest(
            problem.kind,
            sizes,
            [Axis(math.prod(axis.size for axis in self.axes), 1)] if self.is_flat else self.axes,
            problem.output[-1] not in SPATIAL,
            problem.output_dtype,
        )
        self.kernel = schedules.make_kernel(self.schedule)
        nest, order = self.schedule.nest, self.order
        self.input, self.input_shape = self._view(problem.input, order.input, "size")
        self.filter, self.filter_shape = self._view(problem.filter, order.filter, "window")
        self.output, self.output_shape = self._view(problem.output, order.output, "outputs")
        self.channel_shape = tuple(sizes[label] for label in nest.channels)
        # How many dimensions of the output's view come before the spatial ones.
        self.leading = sum(len(self.user_labels.get(x, x)) for x in order.output.partition("0")[0])
        self.window = (1,) if self.is_flat else tuple(axis.window for axis in self.axes)
        self.has_tables = nest.has_tables
        if self.has_tables and order.filter:
            self.filter_shape = (*self.filter_shape[: -len(self.axes)], math.prod(self.window))
        self.depth = sizes["c"] * math.prod(self.window)
        self.pieces: list[_Piece] = []
        is_plain = all(slide.storage == "plain" for slide in order.slides)
        self.is_copied = not is_plain or any(axis.is_padded for axis in self.axes)
        if all(self.output_shape) and (self.is_copied or self.has_tables):
            whole = (range(problem.sizes["n"]), *(range(axis.outputs) for axis in self.axes))
            budget = self._budget()
            boxes = split_to_budget(whole, self._cost, budget) if self.is_copied else [whole]
            self.pieces = list(map(self._piece, boxes))

    def _view(self, labels: str, wanted: str, measure: str) -> tuple[View, tuple[int, ...]]:
        """Return the view from the user's labels to the nest's, and the shape for the nest."""
        spatial = {label: getattr(axis, measure) for label, axis in self.problem.axes.items()}
        sizes = {**self.problem.sizes, **spatial}
        parts = [self.user_labels.get(x, x) for x in wanted]
        shape = tuple(math.prod(sizes[label] for label in part) for part in parts)
        return View.between(labels, "".join(parts), sizes), shape

    def _budget(self) -> int:
        """Return the bytes that one piece may take: 7/8 of the input, filter and output together.

        Counting the output and any reordered copies, a call then allocates under twice that total.
        """
        elements = math.prod(self.input_shape) + math.prod(self.filter_shape)
        output = math.prod(self.output_shape) * self.problem.output_dtype.itemsize
        return max((elements * self.problem.input_dtype.itemsize + output) * 7 // 8, _LEAST_BUDGET)

    def _axis_reads(self, box: Box) -> list[AxisReads]:
        return list(map(AxisReads.of, self.axes, self.order.slides, box[1:]))

    def _cost(self, box: Box) -> int:
        """Return the bytes of a piece's copy, plus its output unless that is written in place."""
        places = math.prod(size for part in self._axis_reads(box) for size in part.shape)
        channels = self.problem.sizes["g"] * self.problem.sizes["c"]
        copy = len(box[0]) * channels * places * self.problem.input_dtype.itemsize
        shape = _shape_for_box(self.output_shape, self.order.output, box)
        in_place = shape[1:] == self.output_shape[1:] and self.output.keeps_order
        if (tables := self._tables(box)) and tables.steps:
            shape, in_place = (*shape[: -len(self.axes)], tables.length), False
        return copy + (0 if in_place else math.prod(shape) * self.problem.output_dtype.itemsize)

    def _tables(self, box: Box) -> Tables | None:
        if not self.has_tables:
            return None
        parts = self._axis_reads(box)
        lengths = [part.length if self.is_copied else part.axis.size for part in parts]
        # Joined rows need a buffer, and only copied pieces are budgeted. Depth 0 prevents joining.
        depth = self.depth if self.is_copied else 0
        return build_tables(parts, lengths, [*map(len, box[1:])], depth)

    def _piece(self, box: Box) -> _Piece:
        batch, *spatial = (slice(side.start, side.stop) for side in box)
        at = self.order.input.index("0")
        leading, trailing = self.input_shape[1:at], self.input_shape[at + len(spatial) :]
        parts = self._axis_reads(box)
        copier = Copier((len(box[0]), *leading), parts, trailing) if self.is_copied else None
        place = (batch, *[slice(None)] * (self.leading - 1), *spatial)
        shape = _shape_for_box(self.output_shape, self.order.output, box)
        return _Piece(batch, copier, place, shape, self._tables(box))

    def run(self, x: np.ndarray, fill: np.generic, operands: Sequence[Any]) -> np.ndarray:
        result = empty_aligned(self.problem.output_shape, self.problem.output_dtype)
        if not result.size:
            return result
        x, out = make_dense(self.input(x)).reshape(self.input_shape), self.output(result)
        if not self.pieces:
            self._compute(x, operands, out, self.output_shape)
        for batch, copier, place, shape, tables in self.pieces:
            compute = partial(self._compute_by_tables, tables) if tables else self._compute
            compute(copier(x[batch], fill) if copier else x, operands, out[place], shape)
        return result

    def _compute(
        self, x: np.ndarray, operands: Sequence[Any], out: np.ndarray, shape: tuple[int, ...]
    ) -> None:
        if out.flags.c_contiguous:
            self.kernel(x, *operands, out.reshape(shape))
        else:
            buffer = empty_aligned(shape, out.dtype)
            self.kernel(x, *operands, buffer)
            out[...] = buffer.reshape(out.shape)

    def _compute_by_tables(
        self,
        tables: Tables,
        x: np.ndarray,
        operands: Sequence[Any],
        out: np.ndarray,
        shape: tuple[int, ...],
    ) -> None:
        inputs, outputs = self.order.input.index("0"), self.order.output.index("0")
        x = x.reshape(*x.shape[:inputs], math.prod(x.shape[inputs:]))
        operands = tables.rows, tables.taps, *operands
        rows = (*shape[:outputs], len(tables.rows), tables.length)
        if not tables.steps:
            return self._compute(x, operands, out, rows)
        buffer = empty_aligned(rows, out.dtype)
        self.kernel(x, *operands, buffer)
        strides = (*buffer.strides[:outputs], *(step * buffer.itemsize for step in tables.steps))
        out[...] = np.ndarray(shape, buffer.dtype, buffer, strides=strides).reshape(out.shape)

    def example_arguments(self, operands: Sequence[Any]) -> tuple[Any, ...]:
        """Return empty arguments with the types that the kernel is called with."""
        nest = self.schedule.nest
        rank = len(nest.input) + sum(slide.storage == "taps" for slide in nest.slides)
        x = make_dense(np.empty((0,) * rank, self.problem.input_dtype))
        tables = [np.empty(0, np.int64)] * 2 if self.has_tables else []
        return x, *tables, *operands, np.empty((0,) * len(nest.output), self.problem.output_dtype)

    def __str__(self) -> str:
        problem, order, lines = self.problem, self.order, []
        for role, view, labels in (
            ("input", self.input, order.input),
            ("filter", self.filter, order.filter),
            ("output", self.output, order.output),
        ):
            how = "viewed" if view.keeps_order else "reordered"
            if labels:
                lines.append(f"{role}: {how} as {labels!r}")
        if self.is_flat:
            lines.append("window: one pixel, so the image is taken as one row")
        else:
            for (label, axis), slide in zip(problem.axes.items(), order.slides, strict=False):
                stored = "" if slide.storage == "plain" else f", stored by {slide.storage}"
                text = f"{axis.size} padded by {(axis.before, axis.after)} gives {axis.outputs}"
                lines.append(f"axis {label}: {text}{stored}")
        if self.pieces and (copier := self.pieces[0].copier):
            largest = math.prod(copier.shape) * problem.input_dtype.itemsize
            lines.append(f"padding layer: {len(self.pieces)} x a copy of up to {largest} bytes")
        else:
            lines.append("padding layer: no copy")
        lines += ["plain nest:", textwrap.indent(self.schedule.nest.text(), "    ")]
        return "\n".join(lines)
