"""Running a scheduled nest on the user's arrays, through views and the padding layer."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ast_tools.ops import schedules
from ast_tools.ops.axes import Axis
from ast_tools.ops.layouts import SPATIAL, View, aligned, dense
from ast_tools.ops.padding import Box, Copier, Stretch, pieces

_LEAST_BUDGET = 1 << 14  # bytes; smaller pieces would cost more in bookkeeping than they save


@dataclass(frozen=True)
class Problem:
    """A checked call, in the user's labels. Each layout has a `g`, if only a part of a channel."""

    kind: str
    input: str
    filter: str
    output: str
    sizes: Mapping[str, int]  # of n and g, and of c and k in one group
    axes: Mapping[str, Axis]  # by label, in the order that the output has them
    output_shape: tuple[int, ...]
    input_dtype: np.dtype
    output_dtype: np.dtype


class _Piece(NamedTuple):
    batch: slice
    copier: Copier
    place: tuple[slice, ...]
    shape: tuple[int, ...]


def _resized(shape: tuple[int, ...], labels: str, box: Box) -> tuple[int, ...]:
    sides = dict(zip("n" + SPATIAL, map(len, box), strict=False))
    return tuple(map(sides.get, labels, shape))


class Plan:
    """All that can be worked out from shapes and options, so that a call only moves data."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.axes = problem, list(problem.axes.values())
        # Under a window of one pixel the image is one long row, which wastes fewer lanes.
        self.is_flat = all(axis.is_pointwise for axis in self.axes)
        spatial, sizes = "".join(problem.axes), problem.sizes
        # Which of the user's labels each of the nest's stands for.
        self.meanings = (
            {"0": spatial} if self.is_flat else dict(zip(SPATIAL, spatial, strict=False))
        )
        if not problem.filter:  # A pooling's channels never meet, so each is a group.
            self.meanings["g"], sizes = "gc", {"g": sizes["g"] * sizes["c"], "c": 1, "k": 1}
        self.schedule = schedules.chosen(
            problem.kind,
            sizes,
            [Axis(math.prod(axis.size for axis in self.axes), 1)] if self.is_flat else self.axes,
            problem.output[-1] not in SPATIAL,
            problem.output_dtype,
        )
        self.kernel = schedules.scheduled(self.schedule)
        nest = self.nest = self.schedule.nest
        self.input, self.input_shape = self._view(problem.input, nest.input, "size")
        self.filter, self.filter_shape = self._view(problem.filter, nest.filter, "window")
        self.output, self.output_shape = self._view(problem.output, nest.output, "outputs")
        self.channel_shape = tuple(sizes[label] for label in nest.channels)
        # How many dimensions of the output's view come before the spatial ones.
        self.leading = sum(len(self.meanings.get(x, x)) for x in nest.output.partition("0")[0])
        self.window = (1,) if self.is_flat else tuple(axis.window for axis in self.axes)
        self.pieces: list[_Piece] = []
        is_plain = all(slide.storage == "plain" for slide in nest.slides)
        if all(self.output_shape) and (not is_plain or any(a.is_padded for a in self.axes)):
            whole = (range(problem.sizes["n"]), *(range(axis.outputs) for axis in self.axes))
            self.pieces = [self._piece(box) for box in pieces(whole, self._cost, self._budget())]

    def _view(self, labels: str, wanted: str, measure: str) -> tuple[View, tuple[int, ...]]:
        """From the user's labels to the nest's, and the shape that the nest takes."""
        spatial = {label: getattr(axis, measure) for label, axis in self.problem.axes.items()}
        sizes, parts = {**self.problem.sizes, **spatial}, [self.meanings.get(x, x) for x in wanted]
        shape = tuple(math.prod(sizes[label] for label in part) for part in parts)
        return View.between(labels, "".join(parts), sizes), shape

    def _budget(self) -> int:
        """Twice the arrays, less the output, a reordered input and filter, and some slack."""
        elements = math.prod(self.input_shape) + math.prod(self.filter_shape)
        output = math.prod(self.output_shape) * self.problem.output_dtype.itemsize
        return max((elements * self.problem.input_dtype.itemsize + output) * 7 // 8, _LEAST_BUDGET)

    def _stretches(self, box: Box) -> list[Stretch]:
        return list(map(Stretch.of, self.axes, self.nest.slides, box[1:]))

    def _cost(self, box: Box) -> int:
        """The bytes of a piece's copy, and of its output if that cannot be written in place."""
        places = math.prod(size for part in self._stretches(box) for size in part.shape)
        channels = self.problem.sizes["g"] * self.problem.sizes["c"]
        copy = len(box[0]) * channels * places * self.problem.input_dtype.itemsize
        shape = _resized(self.output_shape, self.nest.output, box)
        in_place = shape[1:] == self.output_shape[1:] and self.output.keeps_order
        return copy + (0 if in_place else math.prod(shape) * self.problem.output_dtype.itemsize)

    def _piece(self, box: Box) -> _Piece:
        batch, *spatial = (slice(side.start, side.stop) for side in box)
        at = self.nest.input.index("0")
        leading, trailing = self.input_shape[1:at], self.input_shape[at + len(spatial) :]
        copier = Copier((len(box[0]), *leading), self._stretches(box), trailing)
        place = (batch, *[slice(None)] * (self.leading - 1), *spatial)
        return _Piece(batch, copier, place, _resized(self.output_shape, self.nest.output, box))

    def run(self, x: np.ndarray, fill: np.generic, operands: Sequence[Any]) -> np.ndarray:
        result = aligned(self.problem.output_shape, self.problem.output_dtype)
        if not result.size:
            return result
        x, out = dense(self.input(x)).reshape(self.input_shape), self.output(result)
        if not self.pieces:
            self._compute(x, operands, out, self.output_shape)
        for batch, copier, place, shape in self.pieces:
            self._compute(copier(x[batch], fill), operands, out[place], shape)
        return result

    def _compute(
        self, x: np.ndarray, operands: Sequence[Any], out: np.ndarray, shape: tuple[int, ...]
    ) -> None:
        if out.flags.c_contiguous:
            self.kernel(x, *operands, out.reshape(shape))
        else:
            held = aligned(shape, out.dtype)
            self.kernel(x, *operands, held)
            out[...] = held.reshape(out.shape)

    def specimens(self, operands: Sequence[Any]) -> tuple[Any, ...]:
        """Arguments with the types that the kernel is called with."""
        rank = len(self.nest.input) + sum(slide.storage != "plain" for slide in self.nest.slides)
        x = dense(np.empty((0,) * rank, self.problem.input_dtype))
        return x, *operands, np.empty((0,) * len(self.nest.output), self.problem.output_dtype)

    def __str__(self) -> str:
        problem, nest, lines = self.problem, self.nest, []
        for role, view, labels in (
            ("input", self.input, nest.input),
            ("filter", self.filter, nest.filter),
            ("output", self.output, nest.output),
        ):
            how = "viewed" if view.keeps_order else "reordered"
            lines += [f"{role}: {how} as {labels!r}"] * bool(labels)
        if self.is_flat:
            lines.append("window: one pixel, so the image is taken as one row")
        for (label, axis), slide in zip(problem.axes.items(), nest.slides, strict=False):
            stored = "" if slide.storage == "plain" else f", stored by {slide.storage}"
            text = f"{axis.size} padded by {(axis.before, axis.after)} gives {axis.outputs}"
            lines += [f"axis {label}: {text}{stored}"] * (not self.is_flat)
        if self.pieces:
            largest = math.prod(self.pieces[0].copier.shape) * problem.input_dtype.itemsize
            lines.append(f"padding layer: {len(self.pieces)} x a copy of up to {largest} bytes")
        else:
            lines.append("padding layer: no copy")
        return "\n".join([*lines, "plain nest:", textwrap.indent(nest.text(), "    ")])
