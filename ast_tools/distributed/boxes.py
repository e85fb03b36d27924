"""A box is a rectangular part of an array: one range of indices for each axis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

Box = tuple[range, ...]
Shape = tuple[int, ...]


def whole(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def volume(*boxes: Box) -> int:
    return sum(math.prod(shape_of(box)) for box in boxes)


def index(box: Box) -> tuple[Any, ...]:
    """Return the subscript that gives a view of the box, even of an array with no axes."""
    return (*(slice(side.start, side.stop) for side in box), ...)


def intersect(one: Box, other: Box) -> Box:
    pairs = zip(one, other, strict=True)
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def hull(*boxes: Box) -> Box:
    return tuple(
        range(min(side.start for side in sides), max(side.stop for side in sides))
        for sides in zip(*boxes, strict=True)
    )


def shift(box: Box, offset: Iterable[int]) -> Box:
    pairs = zip(box, offset, strict=True)
    return tuple(range(side.start + by, side.stop + by) for side, by in pairs)


def relative_to(box: Box, outer: Box) -> Box:
    """Return the box in coordinates that start at the corner of `outer`."""
    return shift(box, (-side.start for side in outer))


def coalesce(boxes: Iterable[Box]) -> list[Box]:
    """Return disjoint boxes that cover these. Boxes that touch are replaced by their hull."""
    kept: list[Box] = []
    for box in filter(volume, boxes):
        while near := [old for old in kept if all(s.start <= s.stop for s in intersect(old, box))]:
            kept = [old for old in kept if old not in near]
            box = hull(box, *near)
        kept.append(box)
    return kept


def grid(chunks: Sequence[Sequence[int]]) -> Iterable[tuple[Shape, Box]]:
    """Return each chunk's position and box, given the chunks' lengths along each axis."""
    ends = (itertools.accumulate(lengths, initial=0) for lengths in chunks)
    sides = [list(itertools.starmap(range, itertools.pairwise(axis))) for axis in ends]
    positions = itertools.product(*(range(len(axis)) for axis in sides))
    return zip(positions, itertools.product(*sides), strict=True)
