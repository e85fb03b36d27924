"""An `Axis` does the arithmetic of a window that slides along one spatial axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]
_NAMED_PADDINGS = ("valid", "same_upper", "same_lower")


@dataclass(frozen=True)
class Axis:
    """Tap `r` of output `o` is at `o * stride + r * dilation - before` in the dilated input."""

    size: int
    window: int
    stride: int = 1
    dilation: int = 1
    input_dilation: int = 1
    before: int = 0
    after: int = 0
    ceil_mode: bool = False

    @property
    def extent(self) -> int:
        """The length of the input once it is dilated."""
        return max((self.size - 1) * self.input_dilation + 1, 0)

    @property
    def span(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        room = self.before + self.extent + self.after - self.span
        if not self.ceil_mode:
            return max(room // self.stride + 1, 0)
        last = -(-room // self.stride)
        starts_in_padding = last * self.stride >= self.before + self.extent
        return max(last + 1 - starts_in_padding, 0)

    @property
    def is_padded(self) -> bool:
        """Whether some tap falls outside the input, or the input is shifted or dilated."""
        reach = (self.outputs - 1) * self.stride + self.span
        return self.before != 0 or self.input_dilation > 1 or reach > self.size

    @property
    def is_pointwise(self) -> bool:
        is_unit = self.window == self.stride == self.input_dilation == 1
        return is_unit and self.before == self.after == 0

    def count_taps(self, with_padding: bool) -> np.ndarray:
        """Count each window's taps that are on the input or, if asked, on its stated padding."""
        low, high = (-self.before, self.size + self.after) if with_padding else (0, self.size)
        starts = np.arange(self.outputs) * self.stride - self.before
        first, stop = (
            np.clip(-((starts - end) // self.dilation), 0, self.window) for end in (low, high)
        )
        return stop - first


def _per_axis(given: Any, name: str, rank: int) -> tuple[int, ...]:
    """Check an option, and expand it to a positive integer for each spatial label."""
    values = given if isinstance(given, tuple) else (given,) * rank
    _require_length(values, name, rank)
    for label, value in enumerate(values):
        if not isinstance(value, int):
            raise TypeError(f"{name} must be an integer or one for each axis, not {given!r}")
        if value < 1:
            raise ValueError(f"{name} must be at least 1, but is {value} for label '{label}'")
    return values


def make_axes(sizes: Sequence[int], options: Mapping[str, Any], padding: Any) -> list[Axis]:
    """Check the options, and return an axis for each spatial label, in the order of the labels.

    `options` holds `Axis`'s fields in order, from `window` on. Its keys name them in errors.
    """
    axes = list(map(Axis, sizes, *(_per_axis(x, name, len(sizes)) for name, x in options.items())))
    if isinstance(padding, str):
        if padding not in _NAMED_PADDINGS:
            names = ", ".join(map(repr, _NAMED_PADDINGS))
            raise ValueError(f"padding must be numbers or one of {names}, not {padding!r}")
        pairs = [_named_padding(axis, padding) for axis in axes]
    else:
        entries = padding if isinstance(padding, tuple) else (padding,) * len(axes)
        _require_length(entries, "padding", len(axes))
        pairs = [_parse_pair(entry, label) for label, entry in enumerate(entries)]
    return [replace(axis, before=a, after=b) for axis, (a, b) in zip(axes, pairs, strict=True)]


def _require_length(values: tuple[Any, ...], name: str, rank: int) -> None:
    if len(values) != rank:
        labels = ", ".join(f"'{label}'" for label in range(rank))
        raise ValueError(
            f"{name} needs one entry for each spatial label ({labels}), "
            f"but has {len(values)}: {values}"
        )


def _parse_pair(entry: Any, label: int) -> tuple[int, int]:
    pair = entry if isinstance(entry, tuple) else (entry, entry)
    problem = f"padding for label '{label}' must be an integer or (before, after), not {entry!r}"
    if not all(isinstance(value, int) for value in pair):
        raise TypeError(problem)
    if len(pair) != 2:
        raise ValueError(problem)
    return pair


def _named_padding(axis: Axis, name: str) -> tuple[int, int]:
    if name == "valid" or not axis.size:
        return 0, 0
    last_start = (axis.extent - 1) // axis.stride * axis.stride
    total = max(last_start + axis.span - axis.extent, 0)
    before = total // 2 if name == "same_upper" else total - total // 2
    return before, total - before
