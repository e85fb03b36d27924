"""Subscripts of a `Value` become index maps: element `i` of `a[1::2]` is `a[2 * i + 1]`.

This covers slices, rows, new axes, index arrays and boolean masks.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace

from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import is_array
from ast_tools.compiler.ir.types import BOOL, NONE
from ast_tools.compiler.normalize.arrays.site import Site
from ast_tools.compiler.normalize.arrays.values import (
    ONE,
    ZERO,
    Body,
    Element,
    Index,
    MustHoist,
    Value,
)

_OUTSIDE = "a slice reaches outside its array"
AxisMap = Callable[[Index, Body], Affine]  # from a result's index to a position on one source axis


def whole_array(site: Site, array: ast.expr) -> Value:
    type_, base = syntax.type_of(array), syntax.as_load(array)
    assert type_ is not None

    def at(index: Index, body: Body) -> ast.expr:
        return syntax.clone(syntax.element(base, *(place.node() for place in index)))

    shape = site.scope.shape(base)
    site.needs += shape.needs
    return Value(shape.lengths, type_.element, at, (None,) * type_.ndim, base, True)


def permute(value: Value, axes: Sequence[int]) -> Value:
    def at(index: Index, body: Body) -> ast.expr:
        return value.item(tuple(index[axes.index(axis)] for axis in range(len(axes))), body)

    shape, starts = (tuple(items[axis] for axis in axes) for items in (value.shape, value.starts))
    return replace(value, shape=shape, starts=starts, at=at)  # type: ignore[arg-type]


def subscript(
    site: Site,
    value: Value,
    parts: Sequence[ast.expr],
    node: ast.expr,
    evaluate: Callable[[ast.expr], Value],
) -> Value:
    """Evaluate `value[parts]`. `node` is that expression, which is hoisted if it is unsupported."""
    lookups = [part for part in parts if is_array(part)]
    if value.mask or len(lookups) > 1:
        raise MustHoist(node)
    if lookups and (type_ := syntax.type_of(lookups[0])) and type_.element == BOOL:
        rest = [ast.Slice() if part is lookups[0] else part for part in parts]
        selected = subscript(site, value, rest, node, evaluate)
        if type_.ndim != len(selected.shape) or type_.ndim > 1 and len(parts) > 1:
            raise MustHoist(node)
        return _apply_mask(site, selected, evaluate(lookups[0]), node)
    parts = _expand_ellipsis(parts, len(value.shape), node)
    if (
        lookups
        and any(map(integers.is_integer, parts))
        and any(type(p) is ast.Slice for p in parts)
    ):
        raise MustHoist(node)  # NumPy may move the axis of the index array to the front.
    shape, starts, places = list[Affine](), list[Affine | None](), list[AxisMap]()
    for part in parts:
        axis, own = len(places), len(shape)
        if syntax.type_of(part) == NONE:
            length, start = ONE, None
        elif isinstance(part, ast.Slice):
            first, length, step = _slice_bounds(site, part, value.shape[axis], node)
            start = value.starts[axis]
            if (first, length, step) != (ZERO, value.shape[axis], 1):
                start = first + (start or 0) if step == 1 else ZERO
            places.append(_strided(own, first, step))
        elif is_array(part):
            lookup = evaluate(part)
            if len(lookup.shape) > 1 or lookup.mask or value.starts[axis] is not None:
                raise MustHoist(node)
            length, start = lookup.shape[0], lookup.starts[0] or ZERO
            places.append(_indirect(own, lookup))
        elif integers.is_integer(part):
            places.append(_strided(None, _position(site, part, value, axis), 0))
            continue
        else:
            raise MustHoist(node)
        shape.append(length)
        starts.append(start)

    def at(index: Index, body: Body) -> ast.expr:
        return value.item(tuple(place(index, body) for place in places), body)

    is_view = value.is_view and not lookups
    base = value.base if value.is_view else None
    return Value(tuple(shape), value.dtype, at, tuple(starts), base, is_view)


def _expand_ellipsis(parts: Sequence[ast.expr], ndim: int, node: ast.expr) -> list[ast.expr]:
    """Return one index part for each axis, plus the parts that add an axis."""
    dots = [at for at, part in enumerate(parts) if getattr(part, "value", None) is Ellipsis]
    given = sum(syntax.type_of(part) != NONE for part in parts) - len(dots)
    if len(dots) > 1 or given > ndim:
        raise MustHoist(node)
    at = dots[0] if dots else len(parts)
    return [*parts[:at], *[ast.Slice()] * (ndim - given), *parts[at + 1 :]]


def _strided(axis: int | None, first: Affine, step: int) -> AxisMap:
    return lambda index, body: first if axis is None else first + index[axis] * step


def _indirect(axis: int, lookup: Value) -> AxisMap:
    return lambda index, body: integers.parameter(lookup.item((index[axis],), body))


def as_position(node: ast.expr) -> Affine:
    """Return an index as an affine value, or else as a symbol that stands for its expression."""
    value = integers.evaluate(node)
    is_exact = not value.is_opaque and all(symbol.node for symbol in value.symbols())
    return value if is_exact else integers.parameter(node)


def _position(site: Site, part: ast.expr, value: Value, axis: int) -> Affine:
    place = site.integer(part)
    if (place.value or 0) < 0:
        return place + value.shape[axis]
    if value.starts[axis] is not None:  # On an unsliced axis, a negative index still wraps.
        site.require_nonnegative(place, "an index counts from the end of a slice")
    return place


def _slice_bounds(
    site: Site, part: ast.Slice, size: Affine, node: ast.expr
) -> tuple[Affine, Affine, int]:
    """Return a slice's first position, length and step, and require that no end is clipped."""
    given = [
        None if end is None or syntax.type_of(end) == NONE else end
        for end in (part.lower, part.upper, part.step)
    ]
    step = syntax.integer_of(given[2]) if given[2] else 1
    if not step or not all(integers.is_integer(end) for end in given if end):
        raise MustHoist(node)
    low, high = (ZERO, size) if step > 0 else (-ONE, size - 1)
    ends = [low, high] if step > 0 else [high, low]
    for at, end in enumerate(given[:2]):
        if end is None:
            continue
        place = site.integer(end)
        from_end = _counts_from_end(site, place)
        ends[at] = place + size if from_end else place
        site.require_nonnegative(-place - 1 if from_end else place, _OUTSIDE)
        # A bound past the opposite end only makes the slice empty, and the length shows that.
        if (at == 0) == (step > 0):
            site.require_nonnegative(ends[at] - low if from_end else ZERO, _OUTSIDE)
        else:
            site.require_nonnegative(ZERO if from_end else high - ends[at], _OUTSIDE)
    span = (ends[1] - ends[0]) * (1 if step > 0 else -1)
    return ends[0], (span + abs(step) - 1) // abs(step), step


def _counts_from_end(site: Site, place: Affine) -> bool:
    """Whether the bound has a plainly negative form, such as `-1` or `-width`."""
    value = site.scope.resolve(place)
    return value != ZERO and value.constant <= 0 and all(factor < 0 for _, factor in value.terms)


def _apply_mask(site: Site, value: Value, mask: Value, node: ast.expr) -> Value:
    if mask.mask:
        raise MustHoist(node)
    shape = tuple(map(site.require_equal, zip(value.shape, mask.shape, strict=True)))
    test: Element = mask.item
    base = value.base if value.is_view else None
    return replace(value, shape=shape, at=value.item, base=base, is_view=False, mask=test)
