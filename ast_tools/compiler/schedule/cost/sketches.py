"""What some steps would make of the loops round an innermost one, without applying them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.schedule.cost.nests import InnerLoop
from ast_tools.compiler.schedule.cost.work import Body
from ast_tools.compiler.schedule.draft import head, inner, outer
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
    """One loop of the scheduled nest. It moves `loop`'s index by `step`, across `span` at most."""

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
        """Where its loop has this length. A short last tile counts as a part of one."""
        return max(min(length, self.span) / self.step, 1)


@dataclass(frozen=True)
class Sketch:
    hot: InnerLoop
    body: Body
    axes: tuple[Axis, ...]  # outermost first

    @staticmethod
    def of(hot: InnerLoop) -> Sketch:
        return Sketch(hot, Body(hot), tuple(map(_axis, hot.loops)))

    def after(self, steps: Sequence[ir.Step]) -> Sketch:
        axes = list(self.axes)
        for step in steps:
            axes = _stepped(axes, step)
        return replace(self, axes=tuple(axes))


def _axis(loop: ir.Loop) -> Axis:
    lanes, copies = loop.vectorized, loop.unrolled
    return Axis(
        loop,
        frozenset(loop.labels + loop.aliases),
        lanes=lanes.lanes or 8 if lanes else 1,
        jam=copies.factor if copies and copies.jam else 1,
        threads=bool(loop.mapped),
    )


def _stepped(axes: list[Axis], step: ir.Step) -> list[Axis]:
    """A step on loops that stand elsewhere changes nothing."""

    def changed(name: str | None, **marks: object) -> list[Axis]:
        return [replace(axis, **marks) if name in axis.names else axis for axis in axes]  # type: ignore[arg-type]

    if isinstance(step, Tile):
        return _tiled(axes, dict(step.sizes), threads=False)
    if isinstance(step, TileMap) and isinstance(step.split, tuple):
        sizes = {name: size if isinstance(size, int) else 1 for name, size in step.split}
        return _tiled(axes, sizes, threads=True)
    if isinstance(step, Reorder):
        found = [[at for at, axis in enumerate(axes) if name in axis.names] for name in step.loops]
        places = [options[-1] for options in found if options]
        moved = dict(zip(sorted(places), places, strict=True))
        return [axes[moved.get(at, at)] for at in range(len(axes))]
    if isinstance(step, Vectorize):
        return changed(step.loop, lanes=step.lanes or 32, reassociate=step.reassociate)
    if isinstance(step, UnrollBy) and step.jam:
        return changed(step.loop, jam=step.factor)
    if isinstance(step, Skew):
        return changed(step.loop, skewed=True)
    if isinstance(step, Stage):
        return [
            replace(a, staged=a.staged | {step.array}) if step.at in a.names else a for a in axes
        ]
    if isinstance(step, Split):  # Whichever piece later steps name is the one that has the work.
        return [replace(axis, names=axis.names | {*map(head, axis.names)}) for axis in axes]
    return axes


def _tiled(axes: list[Axis], sizes: Mapping[str, int], threads: bool) -> list[Axis]:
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
