"""A `Tiling` is what the tile plot shows: where a nest's tiles lie, and their dependences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.combinators.kinds import DisjointWrites
from ast_tools.compiler.analysis.dependences.collisions import find_collision
from ast_tools.compiler.analysis.dependences.nest import Nest, can_commute, runs_before
from ast_tools.compiler.analysis.ranges import solver
from ast_tools.compiler.analysis.ranges.affine import Condition, Symbol, every, primed
from ast_tools.compiler.analysis.ranges.integers import Level
from ast_tools.compiler.edits.names import find_loops
from ast_tools.errors import UnsupportedError
from ast_tools.report.views.copies import Args, Kwargs
from ast_tools.report.views.evaluation import Unknown, Values, evaluate_affine, evaluate_condition
from ast_tools.report.views.loops import bind_copies

if TYPE_CHECKING:
    from ast_tools.backend.specialisation import Specialisation

_MOST_TILES = {1: 16, 2: 12}  # along each axis, by the number of axes that are split
_MOST_ROWS = 256  # the rows that are sampled in one tile, evenly spread

Outline = dict[int, tuple[int, int]]  # for each row of a tile, its first and last column


@dataclass(frozen=True)
class Tiling:
    """The tiles of a nest in one call. If no loop is split, each iteration counts as a tile."""

    name: str
    axes: tuple[str, ...]  # the loops: rows then columns, or only columns
    tiles: list[Outline]
    arrows: list[tuple[int, int]]  # dependences, as indices in `tiles`, less the transitive ones
    is_split: bool
    is_cropped: bool
    remarks: list[str]


def find_tiling(chosen: Specialisation, args: Args, kwargs: Kwargs, loop: str | None) -> Tiling:
    function, arguments = chosen.build_ir(), bind_copies(chosen, args, kwargs)
    chain = _find_chain(function, loop)
    try:
        return _IterationSpace(function, chain, arguments).build_tiling()
    except Unknown as unknown:
        what = f"`{unknown}`" if str(unknown) else "a value"
        raise UnsupportedError(
            f"cannot draw loop `{chain[0].name}`",
            chain[0].span,
            f"Its shape depends on {what}, which is known only as the kernel runs.",
            "Pass that value as an argument.",
        ) from None


def _is_tile_loop(loop: ir.For) -> bool:
    return loop.role == "tiles"


def _axis_name(loop: ir.For) -> str:
    return loop.name.partition("_outer")[0].partition("_inner")[0]


def _find_chain(function: ir.Function, name: str | None) -> list[ir.Loop]:
    """Return the loops to draw, outermost first: the tile loops, and up to two other loops."""
    every_loop = ir.loops(function.body)
    if name is None:
        root = next(filter(_is_tile_loop, every_loop), next(iter(every_loop), None))
    else:
        named = find_loops(function, name, "plot")[0]
        around = [x for x in function.ancestors(named) if isinstance(x, ir.For)]
        root = named
        while around and _is_tile_loop(around[-1]):
            root = around.pop()
    if not isinstance(root, ir.Loop):
        raise UnsupportedError(
            f"`{function.node.name}` has no loop over a range to draw",
            root.span if root else function.span,
            remedy="Loop over `range`, or split the loop with `tile` or `tile_map`.",
        )
    chain = [root]
    while sum(not _is_tile_loop(x) for x in chain) < 2:
        inner = next(iter(ir.loops(chain[-1].body)), None)
        if not isinstance(inner, ir.Loop):
            break
        chain.append(inner)
    return chain


class _IterationSpace:
    """The iteration space of a nest, with the sizes of one call."""

    def __init__(self, function: ir.Function, chain: list[ir.Loop], arguments: Kwargs) -> None:
        self.chain, self.values = chain, Values(function, chain[0], arguments)
        self.nest = Nest(function, chain[:1])
        self.levels = [self.substitute_bounds(self.nest.effects.levels[loop]) for loop in chain]
        pairs = list(zip(chain, self.levels, strict=True))
        self.axes = {_axis_name(loop): level for loop, level in pairs if not _is_tile_loop(loop)}
        # If tiles are nested, the largest are drawn.
        outer = {_axis_name(x): level for x, level in reversed(pairs) if _is_tile_loop(x)}
        self.keys = [outer[stem] for stem in self.axes if stem in outer]  # These identify a tile.
        self.is_split, self.is_cropped = bool(self.keys), False
        self.keys = self.keys or list(self.axes.values())
        self.remarks: list[str] = []

    def substitute_bounds(self, level: Level) -> Level:
        bounds = (x.substitute(self.values.resolve) for x in (level.start, level.stop, level.step))
        return Level(level.loop, level.symbol, *bounds)

    def build_tiling(self) -> Tiling:
        tiles: dict[tuple[int, ...], Outline] = {}
        *rows, columns = (level.symbol for level in self.axes.values())
        for point in self.sample(self.levels, {}):
            outline = tiles.setdefault(tuple(point[key.symbol] for key in self.keys), {})
            row, column = point[rows[0]] if rows else 0, point[columns]
            low, high = outline.get(row, (column, column))
            outline[row] = min(low, column), max(high, column)
        arrows = _drop_implied(self.dependence_matrix(np.array(list(tiles)))) if tiles else []
        return Tiling(
            self.nest.function.node.name,
            tuple(self.axes),
            list(tiles.values()),
            arrows,
            self.is_split,
            self.is_cropped,
            list(dict.fromkeys(self.remarks)),
        )

    def sample(self, levels: list[Level], known: dict[Symbol, int]) -> Iterator[dict[Symbol, int]]:
        """Yield enough iterations to outline the first tiles."""
        if not levels:
            yield known
            return
        level = levels[0]
        bounds = level.start, level.stop, level.step
        indices = range(*(int(evaluate_affine(x, known)) for x in bounds))
        chosen: Sequence[int] = indices[:1]  # A loop that is not drawn stays at its first index.
        if level in self.keys:
            chosen = indices[: _MOST_TILES[len(self.keys)]]
            self.is_cropped |= len(chosen) < len(indices)
        elif isinstance(level.loop, ir.For) and _axis_name(level.loop) in self.axes:
            is_row = len(self.axes) == 2 and _axis_name(level.loop) == next(iter(self.axes))
            gap = len(indices) // _MOST_ROWS + 1 if is_row else max(len(indices), 1)
            chosen = [*islice(indices[::gap], _MOST_ROWS), *indices[-1:]]
        for index in chosen:
            yield from self.sample(levels[1:], {**known, level.symbol: index})

    def dependence_matrix(self, keys: np.ndarray) -> np.ndarray:
        """Return a matrix whose `[a, b]` says whether tile `b` depends on tile `a`."""
        known: dict[Symbol, np.ndarray] = {}
        for axis, level in enumerate(self.keys):
            known[level.symbol], known[primed(level.symbol)] = keys[:, axis, None], keys[:, axis]
        found = np.zeros((len(keys), len(keys)), bool)
        for first, second in self.access_pairs():
            condition = self.dependence_condition(first, second)
            found |= evaluate_condition(solver.project(condition, keep=known.__contains__), known)
        np.fill_diagonal(found, False)
        return found

    def access_pairs(self) -> Iterator[tuple[Access, Access]]:
        nest, root = self.nest, self.chain[0]
        combinators = next((x.mapped.combinators for x in self.chain if x.mapped), {})
        merged = {name for name, how in combinators.items() if not isinstance(how, DisjointWrites)}
        for names, text in (
            (merged, "each part has its own copy"),
            (flow.loop_carried(root) - set(combinators), "carried from each iteration to the next"),
        ):
            if names:
                self.remarks.append(f"{', '.join(sorted(names))}: {text}")
        if nest.effects.obstacles:
            self.remarks.append("some statements have unknown effects, which are not drawn")
        bases = [base for base in nest.by_base if base.name not in merged]
        for one, other in combinations_with_replacement(bases, 2):
            if one == other:
                pairs = [p for p in nest.pairs(one, one) if not can_commute(*p)]
            elif self.is_same_view(one, other):
                pairs = nest.pairs(one, other) + nest.pairs(other, one)
            else:
                continue
            for first, second in pairs:
                if not all(a.level(key.loop) for a in (first, second) for key in self.keys):
                    continue
                if any(place.value.is_opaque for a in (first, second) for place in a.index):
                    if first.base.name in combinators:  # assumed independent
                        continue
                    self.remarks.append(f"{first.base.name}: its indices could be any")
                yield first, second

    def is_same_view(self, one: Base, other: Base) -> bool:
        try:
            arrays = [self.values.of(base.node) for base in (one, other) if base.node]
        except Unknown:
            return False
        views = [(a.ctypes.data, a.strides) for a in arrays if isinstance(a, np.ndarray)]
        return len(views) == 2 and views[0] == views[1]

    def dependence_condition(self, first: Access, second: Access) -> Condition:
        """Return the condition that `first` runs before `second`, on the same element."""
        met = find_collision(first, second, self.nest.is_nonnegative, self.nest.can_guarantee)
        first, second = (
            replace(access, levels=tuple(map(self.substitute_bounds, access.levels)))
            for access in (first, second)
        )
        pairs = zip(first.levels, second.levels, strict=False)
        shared = [mine for mine, theirs in pairs if mine.loop is theirs.loop]
        private = (level.same() for level in shared[: first.base.depth])
        meets = met.as_written | met.with_wrapping
        parts = [runs_before(shared), first.domain, second.domain.primed, meets]
        return every([*parts, *private]).substitute(self.substitute_if_known)

    def substitute_if_known(self, symbol: Symbol) -> Any:
        try:
            return self.values.resolve(symbol)
        except Unknown:
            return symbol


def _drop_implied(waits: np.ndarray) -> list[tuple[int, int]]:
    """Return the transitive reduction, or every edge if the dependences form a cycle."""
    reach = waits.copy()
    for middle in range(len(reach)):
        reach |= reach[:, middle, None] & reach[middle]
    kept = waits if reach.diagonal().any() else waits & ~(reach @ reach)
    return [(int(first), int(second)) for first, second in np.argwhere(kept)]
