"""This module builds the loops that store a value: into a slice, in place, or into a new array.

b[1:-1] = a[:-2] + a[2:]     ->     for i in range(1, len(a) - 1):
                                        b[i] = a[i - 1] + a[i + 1]
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import (
    FALSE,
    TRUE,
    Affine,
    Symbol,
    at_most,
    equal,
    every,
    less,
)
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type, array_type
from ast_tools.compiler.ir.typing import operator_type
from ast_tools.compiler.normalize.arrays import arithmetic, broadcasting, indexing
from ast_tools.compiler.normalize.arrays.expressions import broadcast, common_mask, elementwise
from ast_tools.compiler.normalize.arrays.needs import Disjoint
from ast_tools.compiler.normalize.arrays.site import Fill, Grid, MustMaterialize, Site, memory_order
from ast_tools.compiler.normalize.arrays.values import (
    ONE,
    Body,
    MustHoist,
    Unconvertible,
    Value,
    elements_in,
    position,
)


def materialize(site: Site, name: str, value: Value, type_: Type) -> tuple[Value, ir.Block]:
    """Allocate an array and fill it with the value. Return the array, and the statements."""
    if value.mask:
        raise Unconvertible
    array, allocation = site.allocate(name, value.shape, type_)
    target = replace(indexing.whole_array(site, array), shape=value.shape)
    grid = Grid(site, target, memory_order(type_, len(value.shape)))
    return target, (allocation, *_loops(grid, target, value))


def _fit_target(site: Site, target: Value, source: Value) -> Value:
    """Require that the source fits the target, and return the target with the shared lengths."""
    extra = len(target.shape) - len(source.shape)
    if extra < 0 or target.base is None or source.dtype.kind == "complex" != target.dtype.kind:
        raise Unconvertible
    common_mask([target, source])
    pairs = zip(target.shape[extra:], source.shape, strict=True)
    shared = [own if other == ONE else site.require_equal([own, other]) for own, other in pairs]
    return replace(target, shape=(*target.shape[:extra], *shared))


def store_value(site: Site, target: Value, source: Value) -> ir.Block:
    """Build `target[...] = source`, with a temporary if a store could change a later read.

    Numba computes all of the source before it stores any.
    """
    [source] = broadcasting.expand_axes(site, [source], target)
    target = _fit_target(site, target, source)
    if not _has_dependence(site, target, source):
        return _loops(Grid(site, target, _order(target)), target, source)
    type_ = array_type(source.dtype, len(source.shape))
    copy, block = materialize(site, site.names.new("values"), source, type_)
    if _has_dependence(site, target, replace(copy, at=lambda index, body: syntax.literal(0))):
        raise Unconvertible  # The store changes its own mask or its own indices.
    return (*block, *_loops(Grid(site, target, _order(target)), target, copy))


def ufunc_value(site: Site, ufunc: np.ufunc, operands: list[Value], dtype: Type) -> Value:
    """Return the value that the ufunc stores in an array of this type."""

    def combine(items: list[ast.expr], body: Body) -> ast.expr:
        return arithmetic.apply_ufunc(ufunc, items, dtype, site.options)

    return elementwise(site, [replace(x, at=x.item) for x in operands], dtype, combine)


def update(
    site: Site, target: Value, ufunc: np.ufunc, operands: list[Value], order: list[int]
) -> ir.Block:
    """Build a ufunc call with an `out`. As in Numba, reads of a view see the earlier stores."""
    operands = broadcasting.expand_axes(site, operands, target)
    if not target.is_view:
        return store_value(site, target, ufunc_value(site, ufunc, operands, target.dtype))
    before: list[ir.Statement] = []
    target = _fit_target(site, target, ufunc_value(site, ufunc, operands, target.dtype))
    for at, operand in enumerate(operands):
        if not operand.is_view and _has_dependence(site, target, operand, order):
            type_ = array_type(operand.dtype, len(operand.shape))
            operands[at], block = materialize(site, site.names.new("values"), operand, type_)
            before += block
    source = ufunc_value(site, ufunc, operands, target.dtype)
    return (*before, *_loops(Grid(site, target, order), target, source))


def _order(target: Value) -> list[int]:
    assert target.base is not None
    base = syntax.type_of(target.base)
    return memory_order(None if target.mask else base, len(target.shape))


def _loops(grid: Grid, target: Value, source: Value) -> ir.Block:
    def store(body: Body) -> ir.Statement:
        value = source.at(broadcast(source, grid.index), body)
        narrows = target.dtype == source.dtype and _is_converted_by_store(value, source.dtype)
        value = value if narrows else syntax.convert(value, source.dtype)
        place = target.at(grid.index, body)
        if (
            isinstance(value, ast.BinOp)
            and type(value.op) is not ast.Pow
            and syntax.is_same(value.left, place)
        ):
            return aug_assign(place, value.op, value.right)
        return ir.assign(syntax.copy_with(place, type=None), value)

    return grid.wrap(grid.body(lambda body: apply_mask(target, grid, body, store)))


def aug_assign(target: ast.expr, op: ast.operator, value: ast.expr) -> ir.Statement:
    place = syntax.as_store(target)
    assert isinstance(place, ast.Name | ast.Subscript)
    result = operator_type(op, arithmetic.type_of(target), arithmetic.type_of(value))
    return ir.Simple(syntax.copy_with(ast.AugAssign(place, op, value), type=result, lineno=0))


def _is_converted_by_store(value: ast.expr, dtype: Type) -> bool:
    """Whether the store itself converts the value to `dtype`, so that no cast is needed."""
    type_ = arithmetic.type_of(value)
    return type_.kind == dtype.kind or type_.is_integer and dtype.is_integer


def apply_mask(value: Value, grid: Grid, body: Body, fill: Fill) -> ir.Statement | ir.Block:
    """Return the statements of `fill`, under an `if` on the value's mask if it has one."""
    if value.mask is None:
        return fill(body)
    test, inner = value.mask(grid.index, body), body.inner()
    return ir.If(test, inner.finish(fill(inner)))


def _has_dependence(
    site: Site, target: Value, source: Value, order: list[int] | None = None
) -> bool:
    """Whether the loops could read an element after storing to it. If not, add overlap needs."""
    base, scope = target.base, site.scope
    assert base is not None
    early, late = (
        tuple(position(f"<{when}{axis}>") for axis in range(len(target.shape)))
        for when in ("early", "late")
    )
    body = Body()
    written, again = target.at(early, Body()), target.at(late, body)
    assert isinstance(written, ast.Subscript) and isinstance(again, ast.Subscript)
    evaluated = [source.at(broadcast(source, late), body), again.slice]
    evaluated += [target.mask(late, body)] if target.mask else []
    evaluated += body.shared
    later, tied = FALSE, TRUE
    for axis in order or _order(target):
        later, tied = (
            later | tied & less(early[axis], late[axis]),
            tied & equal(early[axis], late[axis]),
        )
    sizes = list(map(scope.resolve, target.shape)) * 2
    inside = every(at_most(0, x) & less(x, n) for x, n in zip(early + late, sizes, strict=True))
    needs = []
    for read in {syntax.key(read): read for read in elements_in(evaluated)}.values():
        if syntax.is_same(read.value, base):
            pairs = zip(_positions(site, written), _positions(site, read), strict=False)
            meeting = every(equal(a, b) for a, b in pairs if a and b)
            depends = scope.allows(inside & later & meeting)
            strided = getattr(syntax.type_of(base), "layout", "") == "A"
            needs += [Disjoint.of(base)] if strided else []
        elif scope.are_disjoint(read.value, base):
            continue
        else:
            depends = scope.are_related(read.value, base)
            needs.append(Disjoint.of(base, read.value))
        if depends:
            for scalar in site.scalars:
                if any(syntax.is_same(part, read) for part in elements_in([scalar])):
                    raise MustHoist(scalar)
            for binding in site.used:  # The array may exist to keep the old values.
                operands = elements_in(binding.value.sample())
                if any(syntax.is_same(x.value, read.value) for x in operands):
                    raise MustMaterialize(binding)
            return True
    site.needs += needs
    return False


def _positions(site: Site, element: ast.Subscript) -> Iterator[Affine | None]:
    """Yield the element's position on each axis, or None if that is unknown or may be negative."""
    for part in syntax.indices(element):
        if not integers.is_integer(part):  # a tuple, which stands for several axes
            return
        place = site.scope.resolve(integers.evaluate(part))
        moves = any(map(_is_placeholder, place.symbols()))
        known = not place.is_opaque and (moves or site.scope.implies(at_most(0, place)))
        yield place if known else None


def _is_placeholder(symbol: Symbol) -> bool:
    """Whether it is one of the loop indices, such as `<late0>`, that `_has_dependence` invents."""
    return symbol.key.startswith(("<early", "<late"))
