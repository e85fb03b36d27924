"""These arguments of `tile_map` say how to split a loop, and how to join its tiles' results."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

__all__ = ["Blocks", "Concatenate", "Overlap", "Overwrite", "Reduce", "Scan"]


def positive_integer(value: Any, what: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an integer, not {value!r}")
    if value < 1:
        raise ValueError(f"{what} must be at least 1, not {value}")
    return operator.index(value)


@dataclass(frozen=True)
class Blocks:
    """Split a loop into `count` tiles of nearly equal size, however long it is."""

    count: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "count", positive_integer(self.count, "the count of Blocks"))

    def __repr__(self) -> str:
        return f"Blocks({self.count})"


@dataclass(frozen=True)
class Concatenate:
    """Tiles write disjoint pieces, which keep their order: `out[i] = ...`, `found.append(...)`."""


@dataclass(frozen=True)
class Overwrite:
    """The last iteration that writes wins."""


@dataclass(frozen=True, repr=False)
class _Folding:
    op: Callable[[Any, Any], Any]
    neutral: Any

    def __post_init__(self) -> None:
        if not callable(self.op):
            kind = type(self).__name__
            raise TypeError(f"the op of {kind} must be a function of two values, not {self.op!r}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self.op, '__name__', self.op)}, {self.neutral!r})"


@dataclass(frozen=True, repr=False)
class Reduce(_Folding):
    """Each partial result starts from `neutral`, and `op` merges them in the order of the tiles.

    `op` must be associative, and need not commute. The variable's initial value enters once.
    """


@dataclass(frozen=True, repr=False)
class Overlap(_Folding):
    """Like `Reduce`, but each part updates its interior in place, and merges only boundaries."""


@dataclass(frozen=True, repr=False)
class Scan(_Folding):
    """Like `Reduce`, but the loop may read the variable, which holds the reduction so far."""


Combinator = Concatenate | Overwrite | Reduce | Overlap | Scan
