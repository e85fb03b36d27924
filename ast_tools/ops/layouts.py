"""A layout labels each dimension of an array. A view converts between two layouts."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

SPATIAL = "012"
Labels = str | Sequence[str]
_CACHE_LINE = 64
_WORTH_ALIGNING = 1 << 16  # bytes


@dataclass(frozen=True)
class Layout:
    """One character for each dimension of the array that `role` names."""

    role: str
    labels: str

    @classmethod
    def parse(cls, given: object, role: str, channels: str, optional: str) -> Layout:
        """Parse and check a user's layout, which must have every label in `channels`."""
        if isinstance(given, str):  # A suffix, as in "gi" or "0o", is allowed and ignored.
            given = re.findall(r"[g012][io]?|.", given, re.DOTALL)
        if not isinstance(given, Sequence) or not all(isinstance(part, str) for part in given):
            raise TypeError(f"the {role} layout must be a string or a list of labels: {given!r}")
        labels = [part[0] if re.fullmatch("[g012][io]", part) else part for part in given]
        allowed, where = [*optional, *channels, *SPATIAL], f"the {role} layout {''.join(given)!r}"
        for label in labels:
            if label not in allowed:
                raise ValueError(f"{where} has label {label!r}; it takes {', '.join(allowed)}")
            if labels.count(label) > 1:
                raise ValueError(f"{where} has label {label!r} twice")
        rank = max(sum(label in SPATIAL for label in labels), 1)
        for label in channels + SPATIAL[:rank]:
            if label not in labels:
                raise ValueError(f"{where} lacks label {label!r}")
        return cls(role, "".join(labels))

    @classmethod
    def of_input(cls, given: object, shape: tuple[int, ...]) -> Layout:
        if given is not None:
            return cls.parse(given, "input", "c", "ng")
        if not 3 <= len(shape) <= 5:
            raise ValueError(
                f"the input has shape {shape}, which fits none of the default layouts "
                "'nc0', 'nc01' and 'nc012': state its layout"
            )
        return cls("input", "nc" + SPATIAL[: len(shape) - 2])

    def __str__(self) -> str:
        return f"the {self.role} layout {self.labels!r}"

    @property
    def spatial(self) -> str:
        """The spatial labels, outermost first."""
        return "".join(label for label in self.labels if label in SPATIAL)

    def sizes(self, shape: tuple[int, ...]) -> dict[str, int]:
        if len(shape) != len(self.labels):
            raise ValueError(
                f"{self} has {len(self.labels)} labels, "
                f"but the {self.role} has {len(shape)} dimensions: {shape}"
            )
        return dict(zip(self.labels, shape, strict=True))

    def require_axes_of(self, other: Layout) -> None:
        for label in sorted(set(self.spatial) ^ set(other.spatial)):
            has, lacks = (self, other) if label in self.labels else (other, self)
            raise ValueError(f"{has} has label {label!r}, and {lacks} does not")

    def with_group(self, channel: str) -> str:
        """Return the labels with a `g`. If it is absent, split `channel` into `g` and `channel`."""
        return self.labels if "g" in self.labels else self.labels.replace(channel, "g" + channel)


@dataclass(frozen=True)
class View:
    """A reshape and then a transpose. The reshape only splits axes, or adds or drops unit ones."""

    shape: tuple[int, ...]
    order: tuple[int, ...]

    @classmethod
    def between(cls, labels: str, wanted: str, sizes: Mapping[str, int]) -> View:
        kept = sorted(wanted, key=labels.find)
        return cls(tuple(sizes[label] for label in kept), tuple(map(kept.index, wanted)))

    def __call__(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(self.shape).transpose(self.order)

    @property
    def keeps_order(self) -> bool:
        moved = [axis for axis in self.order if self.shape[axis] != 1]
        return moved == sorted(moved)


def make_dense(array: np.ndarray) -> np.ndarray:
    """Make an array contiguous, aligned and read-only, so that a dtype has one Numba type."""
    flags = array.flags
    array = array.view() if flags.c_contiguous and flags.aligned else array.copy()
    array.setflags(write=False)
    return array


def empty_aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Allocate an array that starts on a cache line. A vector store across two lines is slow."""
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def to_key(option: Any, name: str) -> Any:
    """Make an option hashable. Reject floats, since `1.0` would find the plan cached for `1`."""
    if option is None or type(option) in (int, str):
        return option
    if isinstance(option, np.ndarray | np.generic):
        return to_key(option.tolist(), name)
    if isinstance(option, str):
        return str(option)
    if isinstance(option, Sequence):
        return tuple([to_key(part, name) for part in option])
    raise TypeError(f"{name} cannot be or hold {option!r}")
