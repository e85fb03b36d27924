"""This module describes an innermost loop to the scheduler: strides, trip counts, dependences."""

from __future__ import annotations

import ast
import enum
from functools import cached_property

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, varying
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.effects.folds import Fold
from ast_tools.compiler.analysis.ranges import extremes
from ast_tools.compiler.analysis.ranges.affine import Affine, Condition, alternatives
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.schedule import nests


class Stride(enum.IntEnum):
    """How far an access moves in one iteration of a loop, in rising order of cost."""

    NONE = 0
    UNIT = 1
    WRAPPED = 2  # unit, except at an edge
    LONG = 3
    INDIRECT = 4


def _find_exact_folds(function: ir.Function, loop: ir.Loop) -> list[Fold] | None:
    """Return the loop's exact reductions, min, max and arg-max, or None if it carries more."""
    folds, rest = list[Fold](), flow.loop_carried(loop)
    for name in sorted(rest):
        fold = scalars.match_reduction(function, loop.body, name)
        if selection := scalars.match_selection(function, loop.body, name):
            folds, rest = [*folds, selection.fold], rest - {*selection.names}
        elif fold and (fold.is_exact or fold.operator.startswith(("min", "max"))):
            folds, rest = [*folds, fold], rest - {name}
    return None if rest else folds


def finds_float_extremes(function: ir.Function, loop: ir.Loop) -> bool:
    """Whether the loop has a min or max of floats, which LLVM leaves scalar, and no float sum."""
    return not all(fold.is_exact for fold in _find_exact_folds(function, loop) or ())


def is_independent(function: ir.Function, loop: ir.Loop) -> bool:
    """Whether the loop's iterations share nothing but exact reductions, min, max and arg-max."""
    if _find_exact_folds(function, loop) is None:
        return False
    nest = Nest(function, [loop])
    level = nest.effects.levels[loop]

    def reversal(first: Access, second: Access) -> Condition:
        return level.precedes()

    return not nest.effects.obstacles and nest.check(reversal).conflict is None


class InnerLoop:
    """An innermost loop (`leaf`) and the counted loops around it (`outer`, outermost first).

    The scheduler calls an instance `hot`, since this is where the time goes.
    """

    def __init__(self, function: ir.Function, leaf: ir.Loop) -> None:
        self.function, self.leaf = function, leaf
        around = [s for s in function.ancestors(leaf) if isinstance(s, ir.For | ir.While)]
        self.outer: list[ir.Loop] = []
        for loop in reversed(around):
            if not isinstance(loop, ir.Loop) or nests.swaps_arrays(loop):
                break
            if nests.is_transparent(function, loop):
                break
            self.outer.insert(0, loop)
        self.loops = [*self.outer, leaf]
        self.nest = Nest(function, self.loops[:1])
        self._independent: dict[ir.Loop, bool] = {}
        self._known_lags: dict[ir.Loop, set[int]] = {}
        self._narrow: dict[ir.Loop, bool] = {}
        self._counts: dict[ir.Loop, Affine | None] = {}
        self._strides: dict[tuple[Access, ir.Loop], list[Stride]] = {}

    @cached_property
    def accesses(self) -> list[Access]:
        """The innermost loop's accesses to arrays."""
        found = self.inside(self.leaf)
        return [access for access in found if access.base.type and access.base.type.kind == "array"]

    def inside(self, loop: ir.Loop) -> list[Access]:
        return [access for access in self.nest.effects.accesses if access.level(loop)]

    def stride(self, access: Access, loop: ir.Loop) -> Stride:
        return max(self._along_axes(access, loop), default=Stride.NONE)

    def loops_moving(self, access: Access, axis: int) -> frozenset[ir.Loop]:
        """Return the loops that move an access along this axis of its array."""
        return frozenset(x for x in self.loops if any(self._along_axes(access, x)[axis : axis + 1]))

    def _along_axes(self, access: Access, loop: ir.Loop) -> list[Stride]:
        if (access, loop) not in self._strides:
            self._strides[access, loop] = _strides(access, loop)
        return self._strides[access, loop]

    def is_independent(self, loop: ir.Loop) -> bool:
        if loop not in self._independent:
            self._independent[loop] = is_independent(self.function, loop)
        return self._independent[loop]

    def accumulated(self, loop: ir.Loop) -> list[Access]:
        """Return the innermost loop's writes to elements that stay the same as `loop` advances."""
        return [a for a in self.accesses if a.writes and self.stride(a, loop) == Stride.NONE]

    def count(self, loop: ir.Loop) -> Affine | None:
        """Return a bound on the loop's trip count that code before the nest can compute."""
        if loop not in self._counts:
            levels = self.nest.effects.levels
            around = [levels[outer] for outer in self.loops[: self.loops.index(loop)]]
            self._counts[loop] = extremes.max_trips(levels[loop], around)
        return self._counts[loop]

    def trips(self, loop: ir.Loop) -> int | None:
        """Return a constant bound on the loop's trip count, if there is one."""
        count = self.count(loop)
        bounds = (bound.value for bound in (alternatives(count, "min") if count else ()))
        return min((bound for bound in bounds if bound is not None), default=None)

    def can_unroll(self, loop: ir.Loop, exactly: bool = False) -> bool:
        """Whether LLVM can unroll the loop fully. With `exactly`, its trip count is constant."""
        count, most = self.count(loop), self.trips(loop)
        return count is not None and count.value is not None or not exactly and (most or 9) <= 8

    def is_long(self, loop: ir.Loop) -> bool:
        count = self.trips(loop)
        return loop.stride is not None and (count is None or count >= 16)

    def has_known_range(self, loop: ir.Loop) -> bool:
        return self.nest.effects.levels[loop].is_exact

    def has_recurrence(self, loop: ir.Loop) -> bool:
        """Whether each iteration reads an element that a recent iteration wrote."""
        return any(lag >= 0 for lag in self._lags(loop))

    def only_reads_ahead(self, loop: ir.Loop) -> bool:
        """Whether it reads elements just before it overwrites them, which LLVM can vectorize."""
        return bool(self._lags(loop)) and not self.has_recurrence(loop)

    def _lags(self, loop: ir.Loop) -> set[int]:
        """Return how far reads trail nearby writes in a dependent loop, or 0 if that is unknown."""
        if loop not in self._known_lags:
            symbol = self.nest.effects.levels[loop].symbol
            lags = {
                distance * (mine.value.slope(symbol) or 0) * (loop.stride or 0)
                for write in self.accesses
                for read in self.accesses
                if write.writes and read.base == write.base
                for mine, theirs in zip(write.index, read.index, strict=False)
                if mine.value.depends_on(symbol) and (distance := (mine.value - theirs.value).value)
            }
            self._known_lags[loop] = lags if lags and not self.is_independent(loop) else set()
        return self._known_lags[loop]

    @cached_property
    def item_bytes(self) -> int:
        """The size of the widest float that the innermost loop assigns, or 8 if it assigns none."""
        nodes = list(ir.nodes(self.leaf.body))
        targets = [n for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store)]
        targets += [node.value for node in nodes if isinstance(node, ast.AugAssign | ast.Assign)]
        types = filter(None, map(syntax.type_of, targets))
        return max((type_.itemsize for type_ in types if type_.kind == "float"), default=8)

    def is_narrow(self, loop: ir.Loop) -> bool:
        """Whether the loop uses no floats, and streams only elements of one or two bytes."""
        if loop not in self._narrow:
            moving = [
                a.base.type for a in self.inside(loop) if not a.writes and self.stride(a, loop)
            ]
            small = all(t and t.layout in ("C", "F") and t.element.itemsize <= 2 for t in moving)
            types = filter(None, map(syntax.type_of, ir.nodes(loop.body)))
            self._narrow[loop] = bool(moving) and small and all(t.kind != "float" for t in types)
        return self._narrow[loop]


def _strides(access: Access, loop: ir.Loop) -> list[Stride]:
    """Return how far one iteration of the loop moves the access, along each axis of its array."""
    level, type_ = access.level(loop), access.base.type
    if level is None or type_ is None:
        return [Stride.NONE] * len(access.index)
    dense = 0 if type_.layout == "F" else len(access.index) - 1
    differing = _varying_variables(loop)
    parts = syntax.indices(access.node) if isinstance(access.node, ast.Subscript) else []
    one_colour = type_.ndim == 3 and type_.layout == "C" and type_.element.itemsize == 1
    if one_colour and not access.writes and access.index[-1].value.value in range(3):
        dense = 1  # Vector code loads every third byte with a shuffle.
    strides = []
    for axis, place in enumerate(access.index):
        slope = place.value.slope(level.symbol)
        written = parts[axis] if access.direct else access.node
        moves = bool(syntax.names_read(written) & differing)
        if slope:
            near = axis == dense and abs(slope) == 1
            strides.append(Stride.UNIT if near else Stride.LONG)
        elif access.direct and varying.is_almost_consecutive(parts[axis], loop.body, differing):
            strides.append(Stride.WRAPPED if axis == dense else Stride.LONG)
        elif slope is None or place.value.is_opaque and moves and access.direct:
            strides.append(Stride.INDIRECT if place.value.is_opaque else Stride.LONG)
        else:
            strides.append(Stride.NONE)
    return strides


@ir.cache_per_statement
def _varying_variables(loop: ir.Statement) -> set[str]:
    assert isinstance(loop, ir.Loop)
    return varying.propagate(loop.body, {loop.variable})
