"""Offset tables say where each output row and each tap starts in a flattened input.

One nest then serves every rank, stride and dilation, for arrays with their channels first.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ast_tools.ops.padding import AxisReads

_LANES = 32  # A row takes as much time as if its length were rounded up to a multiple of this.
_CROP = 128  # Copying an output element costs about as much as this many multiply-adds.


class Tables(NamedTuple):
    rows: np.ndarray
    taps: np.ndarray
    length: int  # of a row of outputs
    # Short rows may run as one long row, gaps included. These are then the outputs' strides in it.
    steps: tuple[int, ...] = ()


def build_tables(
    reads: Sequence[AxisReads], lengths: Sequence[int], outputs: Sequence[int], depth: int
) -> Tables:
    """Build tables for rows stored with these `lengths`. Each output sums `depth` products."""
    taps, steps, pitch = list[np.ndarray](), list[int](), 1
    for at in reversed(range(len(reads))):
        part, is_last = reads[at], at == len(reads) - 1
        row, place = part.taps()
        if is_last:
            sizes = (len(x.starts) * n for x, n in zip(reads[:-1], lengths, strict=False))
            taps.insert(0, row * math.prod(sizes) * lengths[at] + place)
        else:
            taps.insert(0, (row * lengths[at] + place) * pitch)
        steps.insert(0, pitch * part.axis.stride // part.step)
        pitch *= lengths[at] * (1 if is_last else len(part.starts))
    rows = _outer_sum([np.arange(n) * step for n, step in zip(outputs[:-1], steps, strict=False)])
    whole = int(rows[-1]) + outputs[-1]
    if _round_to_lanes(whole) * (depth + _CROP) < len(rows) * _round_to_lanes(outputs[-1]) * depth:
        return Tables(rows[:1], _outer_sum(taps), whole, tuple(steps))
    return Tables(rows, _outer_sum(taps), outputs[-1])


def _outer_sum(parts: Sequence[np.ndarray]) -> np.ndarray:
    return functools.reduce(np.add.outer, parts, np.zeros(1, np.int64)).ravel()


def _round_to_lanes(length: int) -> int:
    return -(-length // _LANES) * _LANES
