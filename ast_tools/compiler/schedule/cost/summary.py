"""This module predicts the loop structure that steps would give a nest, without applying them.

Applying a step needs dependence analysis, which is too slow to do for every candidate.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.schedule.cost.body import Body
from ast_tools.compiler.schedule.cost.inner_loop import InnerLoop
from ast_tools.compiler.schedule.partial_schedule import head, inner, outer
from ast_tools.compiler.transforms.reorder import Reorder
from ast_tools.compiler.transforms.skew import Skew
from ast_tools.compiler.transforms.split import Split
from ast_tools.compiler.transforms.stage import Stage
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.compiler.transforms.vectorize import Vectorize


@dataclass(frozen=True)
class Axis:
    """One loop of the scheduled nest. It moves `loop`'s index by `step`, over `span` at most."""

    loop: ir.Loop
    names: frozenset[str]
    step: int = 1
    span: float = math.inf
    lanes: int = 1
    jam: int = 1
    reassociate: bool = False
    skewed: bool = False
    threads: bool = False
    staged: frozenset[str] = frozenset()

    def trips(self, length: float) -> float:
        """Return the trip count if `loop` has this length. A short last tile is a fraction."""
        return max(min(length, self.span) / self.step, 1)


@dataclass(frozen=True)
class NestSummary:
    """An innermost loop, its work, and the loops that a schedule puts around it."""

    hot: InnerLoop
    body: Body
    axes: tuple[Axis, ...]  # outermost first

    @staticmethod
    def of(hot: InnerLoop) -> NestSummary:
        return NestSummary(hot, Body(hot), tuple(map(_axis, hot.loops)))

    def after(self, steps: Sequence[ir.Step]) -> NestSummary:
        axes = list(self.axes)
        for step in steps:
            axes = _apply_step(axes, step)
        return replace(self, axes=tuple(axes))

    def predict_marks(self) -> dict[ir.Loop, ir.Loop]:
        """Return a stand-in for each loop, with the vectors and jams of the axes that it became."""
        found: dict[ir.Loop, ir.Loop] = {}
        for axis in self.axes:
            loop = found.get(axis.loop, axis.loop)
            if axis.lanes > 1 and not loop.vectorized:
                # A loop that has moved innermost no longer has the others in its body.
                body = self.hot.leaf.body if axis is self.axes[-1] else loop.body
                loop = replace(loop, vectorized=ir.Vectorized(axis.lanes), body=body)
            if axis.jam > 1:
                loop = replace(loop, unrolled=ir.Unrolled(axis.jam, jam=True))
            found[axis.loop] = loop
        return found


def _axis(loop: ir.Loop) -> Axis:
    lanes, copies = loop.vectorized, loop.unrolled
    return Axis(
        loop,
        frozenset(loop.labels + loop.aliases),
        lanes=lanes.lanes or 8 if lanes else 1,
        jam=copies.factor if copies and copies.jam else 1,
        threads=bool(loop.mapped),
    )


def _apply_step(axes: list[Axis], step: ir.Step) -> list[Axis]:
    """Return the axes after a step. A step that names other loops changes nothing."""

    def mark(name: str | None, **marks: object) -> list[Axis]:
        return [replace(axis, **marks) if name in axis.names else axis for axis in axes]  # type: ignore[arg-type]

    if isinstance(step, Tile):
        return _tile_axes(axes, dict(step.sizes), threads=False)
    if isinstance(step, TileMap) and isinstance(step.split, tuple):
        sizes = {name: size if isinstance(size, int) else 1 for name, size in step.split}
        return _tile_axes(axes, sizes, threads=True)
    if isinstance(step, Reorder):
        found = [[at for at, axis in enumerate(axes) if name in axis.names] for name in step.loops]
        places = [options[-1] for options in found if options]
        moved = dict(zip(sorted(places), places, strict=True))
        return [axes[moved.get(at, at)] for at in range(len(axes))]
    if isinstance(step, Vectorize):
        return mark(step.loop, lanes=step.lanes or 32, reassociate=step.reassociate)
    if isinstance(step, UnrollBy) and step.jam:
        return mark(step.loop, jam=step.factor)
    if isinstance(step, Skew):
        return mark(step.loop, skewed=True)
    if isinstance(step, Stage):
        return [
            replace(a, staged=a.staged | {step.array}) if step.at in a.names else a for a in axes
        ]
    if isinstance(step, Split):  # The subrange that later steps name is given all the work.
        return [replace(axis, names=axis.names | {*map(head, axis.names)}) for axis in axes]
    return axes


def _tile_axes(axes: list[Axis], sizes: Mapping[str, int], threads: bool) -> list[Axis]:
    tiles: list[Axis] = []
    rest: list[Axis] = []
    first = 0  # Loops over tiles stand outside the first loop that is split.
    for axis in axes:
        size = next((sizes[name] for name in axis.names if name in sizes), None)
        if size is None:
            rest.append(axis)
        elif size == 1 and threads and not tiles:
            rest.append(replace(axis, threads=True))
        else:
            first = first if tiles else len(rest)
            step = axis.step * size
            names = frozenset(map(outer, axis.names))
            tiles.append(Axis(axis.loop, names, step, axis.span, threads=threads))
            rest.append(replace(axis, names=axis.names | {*map(inner, axis.names)}, span=step))
    return [*rest[:first], *tiles, *rest[first:]] if tiles else rest
