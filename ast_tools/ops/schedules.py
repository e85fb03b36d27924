"""A schedule is the nest chosen for a problem, with rough trip counts for `optimize`.

No choice here looks at the size of an image or a batch, so a new one never recompiles.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ast_tools.decorators import jit
from ast_tools.kernel import Kernel
from ast_tools.ops.axes import Axis
from ast_tools.ops.layouts import SPATIAL
from ast_tools.ops.nests import Nest, Slide, loop_of
from ast_tools.steps import Request

_CHANNELS_WORTH_TUNING = 32  # If g * c * k is less, all window sizes share one cheap nest.
_CHANNELS_WORTH_VECTORIZING = 8
_DEEP = 128  # With this many channels in and out, the filter no longer stays in the cache.
_SIDES = {1: 3072, 2: 40, 3: 28}  # each side of a typical output, by its number of axes
_JOINED_ROWS = {"0": 2, "1": 768}  # typical trip counts if rows may be joined (`Tables.steps`)
_LONGEST_CONSTANT_LOOP = 9
_WIDEST_PLAIN_DILATION = 4  # beyond it, the border of a padded copy can dwarf the image


class Arrangement(NamedTuple):
    """The order of each array's labels, and how each spatial axis of the input is stored."""

    input: str
    filter: str
    output: str
    slides: tuple[Slide, ...]


@dataclass(frozen=True)
class Schedule:
    """Everything that a kernel depends on. `lengths` are rough, so that problems share kernels."""

    nest: Nest
    lengths: tuple[tuple[str, int], ...]


def choose_nest(
    kind: str, sizes: Mapping[str, int], axes: Sequence[Axis], channels_last: bool, dtype: np.dtype
) -> tuple[Arrangement, Schedule]:
    """Choose the layouts and the nest. `sizes` has the groups `g`, and one group's `c` and `k`."""
    groups, inputs, outputs = sizes["g"], sizes["c"], sizes["k"]
    spatial, is_conv = SPATIAL[: len(axes)], kind.endswith("conv")
    tuned = groups * inputs * outputs >= _CHANNELS_WORTH_TUNING
    depthwise = inputs == outputs == 1
    channels_last &= (groups if depthwise else outputs) >= _CHANNELS_WORTH_VECTORIZING
    c, k = ("", "") if not is_conv or depthwise and (tuned or channels_last) else ("c", "k")
    if channels_last:
        # The nest sums in the filter's order. A short innermost loop is mostly overhead, unless
        # its length is a constant.
        is_short = inputs < axes[-1].window and not tuned
        summed = f"{spatial[:-1]}c{spatial[-1]}" if is_short else f"{spatial}c"
        labels = f"n{spatial}g{c}", f"g{summed}k" if k else f"{spatial}g", f"n{spatial}g{k}"
    else:
        labels = f"ng{c}{spatial}", f"g{k}{c}{spatial}", f"ng{k}{spatial}"
    slides = tuple(_choose_slide(axis, tuned, channels_last) for axis in axes)
    arrangement = Arrangement(labels[0], labels[1] if is_conv else "", labels[2], slides)
    trips = {label: axis.window for label, axis in zip(spatial, axes, strict=True)}
    sides = dict.fromkeys(spatial, _SIDES[len(axes)])
    if not channels_last and not all(axis.is_pointwise for axis in axes):
        labels, slides = (f"ng{c}1", f"g{k}{c}1", f"ng{k}01"), (Slide("tables"),) * 2
        trips = {"1": math.prod(trips.values())}
        sides = _JOINED_ROWS if k else dict.fromkeys("01", _SIDES[2])
    if c:
        trips[c] = inputs
    constants = {x: n for x, n in trips.items() if tuned and 0 < n <= _LONGEST_CONSTANT_LOOP}
    filter_ = labels[1] if is_conv else ""
    nest = Nest(kind, labels[0], filter_, labels[2], slides, (*constants.items(),), dtype.name)
    lengths = {"n": 1, "g": _coarsen(groups), "k": _coarsen(outputs), "c": _coarsen(inputs)}
    if channels_last and min(inputs, outputs) >= _DEEP:
        lengths |= {"c": 2 * _DEEP, "k": 2 * _DEEP}
    if not tuned:
        lengths = dict.fromkeys(lengths, 1) | {"c": 3}
    for label, side in sides.items():
        lengths[loop_of(label)] = side
        lengths[f"r{label}"] = _coarsen(trips.get(label, 1)) if tuned else 5
    return arrangement, Schedule(nest, tuple(lengths.items()))


def _coarsen(length: int) -> int:
    return next((size for size in (1, 4, 16) if length < 2 * size), 64)


def _choose_slide(axis: Axis, tuned: bool, channels_last: bool) -> Slide:
    dilation = axis.dilation if axis.window > 1 else 1
    if dilation > (_WIDEST_PLAIN_DILATION if tuned else 1):
        return Slide("taps")
    if not channels_last and axis.stride > 1:
        by_taps = axis.window <= axis.stride or dilation > 1
        return Slide("taps") if by_taps else Slide("phases", axis.stride)
    return Slide("plain", axis.stride, dilation)


@functools.cache
def make_kernel(schedule: Schedule) -> Kernel[..., Any]:
    kernel = jit(fastmath={"contract"})(schedule.nest.function())
    return kernel._with_step(Request("Optimize", (False, True, schedule.lengths)))
