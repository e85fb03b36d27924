"""A `View` describes which elements of which array (its `Base`) a value refers to."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field, replace
from functools import cached_property

from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.analysis.effects.objects import ByteRange
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import (
    TRUE,
    Affine,
    Condition,
    at_most,
    equal,
    every,
    less,
)
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import BOOL, INT64, Type


@dataclass(frozen=True)
class Base:
    """An array, a list or another object, under the name that it has outside the statements."""

    name: str
    node: ast.expr | None = field(default=None, compare=False)  # None if the statements allocate it
    type: Type | None = field(default=None, compare=False)
    depth: int = 0  # the number of loops around its allocation; each iteration has its own
    site: int = 0  # a number that tells apart allocations with the same text
    source_text: str = field(default="", compare=False)  # `a.x`, if `name` is a hoisted member

    @property
    def label(self) -> str:
        return self.source_text or self.name

    def is_in(self, path: str) -> bool:
        """Whether it is the object with this name or dotted path, or a member of that object."""
        return path in (self.name, self.label) or self.label.startswith((f"{path}.", f"{path}["))

    @property
    def rank(self) -> int:
        """The number of axes. A list of arrays has one more than its arrays do."""
        type_ = self.type
        if type_ and type_.kind == "list":
            return 1 + type_.element.ndim
        return type_.ndim if type_ else 0

    @cached_property
    def is_optional(self) -> bool:
        return self.node is not None and objects.has_numba_class(type_of(self.node), "Optional")

    def extent(self, axis: int) -> Affine:
        if self.node is None or axis and self.type and self.type.kind == "list":
            return integers.unknown()
        length = integers.extent(self.node, axis)
        if not self.is_optional:
            return length
        size = syntax.expression("a.shape[n]" if axis else "len(a)", a=self.node, n=axis)
        size = syntax.copy_with(size, type=INT64)
        present = syntax.copy_with(syntax.expression("a is not None", a=self.node), type=BOOL)
        node = syntax.copy_with(ast.IfExp(present, size, syntax.literal(0)), type=INT64)
        return Affine.of(replace(next(length.symbols()), node=node))


RANDOM_STATE, OUTPUT = Base("the random generator's state"), Base("the program's output")
# In a list of arrays, a reference and that array's elements are treated as two disjoint fields.
REFERENCE: ByteRange = (-1, 0)
ELEMENTS: ByteRange = (0, 2**62)


@dataclass(frozen=True)
class Coordinate:
    """The position of an access along one axis."""

    value: Affine
    wraps: bool = False  # a negative value counts from the end
    needs: tuple[Affine, ...] = ()  # if one of these is negative, the position could be any
    within: Condition = TRUE  # for a slice, the range of `value`
    ends: tuple[Affine, Affine] | None = None  # a slice's first and last position, if known
    inside: tuple[Affine, Affine] | None = None  # a slice's bounds, if loaded from an array


@dataclass(frozen=True)
class AxisRange:
    """A range of positions on one axis. None stands for an end that is not known."""

    start: Affine | None = None
    stop: Affine | None = None
    step: int = 0  # 0 if the positions within the range are not known
    needs: tuple[Affine, ...] = ()  # values that must be nonnegative, as in `Coordinate`
    inside: tuple[Affine, Affine] | None = None  # the bounds as written, if loaded from an array

    def at(self, index: Affine, signed: bool) -> Coordinate | AxisRange:
        if self is WHOLE:
            return Coordinate(index, wraps=signed)
        if self.start is None or not self.step or index.is_opaque or (index.value or 0) < 0:
            return replace(self, step=0)
        value = self.start + index * self.step
        within = TRUE if self.stop is None else less(value, self.stop)
        return Coordinate(value, needs=(*self.needs, index), within=within)

    def slice(self, index: Slice, size: Affine) -> AxisRange:
        start, stop, step = index.start, index.stop, index.step
        if self is not WHOLE or step <= 0:
            return replace(self, step=0)
        needs, ends = [], []
        for end in (start, stop):
            if end is not None and (end.value or 0) < 0:
                end += size
            ends.append(None if end is None or end.is_opaque else end)
            needs += [] if end is None or end.is_opaque else [end]
        if stop is not None and (stop.value or 0) < 0 and ends[1] is not None:
            needs.pop()  # an end before the first element only makes the slice empty
        exact = ends[0] is not None and (stop is None or ends[1] is not None)
        by_data = start and stop and (start.is_opaque or stop.is_opaque and start.constant >= 0)
        inside = (start, stop) if start and stop and by_data else None
        return AxisRange(ends[0], ends[1], step if exact else 0, tuple(needs), inside)

    def any_position(self) -> Coordinate:
        value = Affine.of(integers.fresh_index())
        start = Affine.of(0) if self.start is None else self.start
        bounds = [at_most(start, value), TRUE if self.stop is None else less(value, self.stop)]
        bounds.append(equal((value - start) % self.step, 0) if self.step else TRUE)
        ends = None if self.start is None or self.stop is None else (self.start, self.stop - 1)
        return Coordinate(
            value, needs=self.needs, within=every(bounds), ends=ends, inside=self.inside
        )


WHOLE = AxisRange(Affine.of(0), None, 1)


@dataclass(frozen=True)
class View:
    base: Base
    parts: tuple[Coordinate | AxisRange, ...]  # one for each axis of the base
    axes: tuple[int, ...] | None  # the base's axis for each axis of the view; None if not known
    field: ByteRange | None = None  # the part of each element, if it is not all

    @staticmethod
    def of(base: Base) -> View:
        return View(base, (WHOLE,) * base.rank, tuple(range(base.rank)) if base.rank else None)

    @property
    def inexact(self) -> View:
        """An unknown part of this view."""
        return replace(self, axes=None)

    @property
    def is_exact(self) -> bool:
        known = (isinstance(part, Coordinate) or part.step for part in self.parts)
        return self.axes is not None and self.field is None and all(known)

    def narrow(self, element: Type, field: ByteRange, single: bool) -> View:
        """Select one field of each element. `single` is false if the field is itself an array."""
        if self.field or self.base.type is None or self.base.type.element != element:
            return self.inexact
        return replace(self, axes=self.axes if single else None, field=field)

    def coordinates(self) -> tuple[Coordinate, ...]:
        return tuple(p if isinstance(p, Coordinate) else p.any_position() for p in self.parts)

    def extent(self, axis: int) -> Affine:
        if self.axes and axis < len(self.axes) and self.parts[self.axes[axis]] is WHOLE:
            return self.base.extent(self.axes[axis])
        return integers.unknown()

    def subscript(self, index: list[Index]) -> View:
        if None in index:
            return self.subscript(index[: index.index(None)]).inexact
        if self.axes is None or len(index) > len(self.axes):
            return self.inexact
        parts, kept = list(self.parts), []
        for axis, item in zip(self.axes, index, strict=False):
            part = parts[axis]
            assert isinstance(part, AxisRange) and item is not None
            if isinstance(item, Position):
                parts[axis] = part.at(item.value, item.signed)
            else:
                kept.append(axis)
                if item != EVERYTHING:
                    parts[axis] = part.slice(item, self.base.extent(axis))
        return replace(self, parts=tuple(parts), axes=(*kept, *self.axes[len(index) :]))


@dataclass(frozen=True)
class Position:
    value: Affine
    signed: bool


@dataclass(frozen=True)
class Slice:
    start: Affine
    stop: Affine | None
    step: int  # 0 if it is not a constant


EVERYTHING = Slice(Affine.of(0), None, 1)
Index = Position | Slice | None  # None is anything else: an array, an ellipsis, a field
