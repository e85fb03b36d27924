"""Loops that store a value: into a slice, in place, or into a new array.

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
from ast_tools.compiler.ir.typing import of_operator
from ast_tools.compiler.normalize.arrays import arithmetic, broadcasting, indexing
from ast_tools.compiler.normalize.arrays.expressions import broadcast, common_mask, elementwise
from ast_tools.compiler.normalize.arrays.needs import Apart
from ast_tools.compiler.normalize.arrays.site import Fill, Nest, Site, Wanted, memory_order
from ast_tools.compiler.normalize.arrays.values import (
    ONE,
    Body,
    Opaque,
    Unconvertible,
    Value,
    elements_in,
    position,
)


def made(site: Site, name: str, value: Value, type_: Type) -> tuple[Value, ir.Block]:
    """A new array that holds the value."""
    if value.mask:
        raise Unconvertible
    array, allocation = site.allocation(name, value.shape, type_)
    target = replace(indexing.whole(site, array), shape=value.shape)
    nest = site.nest(target, memory_order(type_, len(value.shape)))
    return target, (allocation, *_loops(nest, target, value))


def fitted(site: Site, target: Value, source: Value) -> Value:
    """The target, with the lengths that the two must share."""
    extra = len(target.shape) - len(source.shape)
    if extra < 0 or target.base is None or source.dtype.kind == "complex" != target.dtype.kind:
        raise Unconvertible
    common_mask([target, source])
    pairs = zip(target.shape[extra:], source.shape, strict=True)
    shared = [own if other == ONE else site.same([own, other]) for own, other in pairs]
    return replace(target, shape=(*target.shape[:extra], *shared))


def stored(site: Site, target: Value, source: Value) -> ir.Block:
    """Numba computes all of the source before it stores any."""
    [source] = broadcasting.stretch(site, [source], target)
    target = fitted(site, target, source)
    if not _clashes(site, target, source):
        return _loops(site.nest(target, _order(target)), target, source)
    type_ = array_type(source.dtype, len(source.shape))
    copy, block = made(site, site.names.new("values"), source, type_)
    if _clashes(site, target, replace(copy, at=lambda index, body: syntax.literal(0))):
        raise Unconvertible  # It stores to its own mask, or to its own indices.
    return (*block, *_loops(site.nest(target, _order(target)), target, copy))


def applied(site: Site, ufunc: np.ufunc, operands: list[Value], dtype: Type) -> Value:
    """What the ufunc stores in an array of this type."""

    def combine(items: list[ast.expr], body: Body) -> ast.expr:
        return arithmetic.applied_to(ufunc, items, dtype, site.options)

    return elementwise(site, [replace(x, at=x.item) for x in operands], dtype, combine)


def updated(
    site: Site, target: Value, ufunc: np.ufunc, operands: list[Value], order: list[int]
) -> ir.Block:
    """A ufunc that has an `out`. It reads a view as it goes, and so sees its own stores."""
    operands = broadcasting.stretch(site, operands, target)
    if not target.is_view:
        return stored(site, target, applied(site, ufunc, operands, target.dtype))
    before: list[ir.Statement] = []
    target = fitted(site, target, applied(site, ufunc, operands, target.dtype))
    for at, operand in enumerate(operands):
        if not operand.is_view and _clashes(site, target, operand, order):
            type_ = array_type(operand.dtype, len(operand.shape))
            operands[at], block = made(site, site.names.new("values"), operand, type_)
            before += block
    source = applied(site, ufunc, operands, target.dtype)
    return (*before, *_loops(site.nest(target, order), target, source))


def _order(target: Value) -> list[int]:
    assert target.base is not None
    base = syntax.type_of(target.base)
    return memory_order(None if target.mask else base, len(target.shape))


def _loops(nest: Nest, target: Value, source: Value) -> ir.Block:
    def store(body: Body) -> ir.Statement:
        value = source.at(broadcast(source, nest.index), body)
        narrows = target.dtype == source.dtype and _is_narrowed_alike(value, source.dtype)
        value = value if narrows else syntax.converted(value, source.dtype)
        place = target.at(nest.index, body)
        if (
            isinstance(value, ast.BinOp)
            and type(value.op) is not ast.Pow
            and syntax.same(value.left, place)
        ):
            return augmented(place, value.op, value.right)
        return ir.assign(syntax.noted(place, type=None), value)

    return nest.around(nest.body(lambda body: where(target, nest, body, store)))


def augmented(target: ast.expr, op: ast.operator, value: ast.expr) -> ir.Statement:
    place = syntax.stored(target)
    assert isinstance(place, ast.Name | ast.Subscript)
    result = of_operator(op, arithmetic.type_of(target), arithmetic.type_of(value))
    return ir.Simple(syntax.noted(ast.AugAssign(place, op, value), type=result, lineno=0))


def _is_narrowed_alike(value: ast.expr, dtype: Type) -> bool:
    """Does storing it convert it, so that no cast need be spelt?"""
    type_ = arithmetic.type_of(value)
    return type_.kind == dtype.kind or type_.is_integer and dtype.is_integer


def where(value: Value, nest: Nest, body: Body, fill: Fill) -> ir.Statement | ir.Block:
    """What `fill` gives, for the elements that the value's mask selects."""
    if value.mask is None:
        return fill(body)
    test, inner = value.mask(nest.index, body), body.inner()
    last = fill(inner)
    return ir.If(test, (*inner.statements, *(last if isinstance(last, tuple) else [last])))


def _clashes(site: Site, target: Value, source: Value, order: list[int] | None = None) -> bool:
    """Could the loops read an element after they store to it? If not, ask for the guards."""
    base, scope = target.base, site.scope
    assert base is not None
    early, late = (
        tuple(position(f"<{when}{axis}>") for axis in range(len(target.shape)))
        for when in ("early", "late")
    )
    written, again = target.at(early, Body()), target.at(late, Body())
    assert isinstance(written, ast.Subscript) and isinstance(again, ast.Subscript)
    evaluated = [source.at(broadcast(source, late), Body()), again.slice]
    evaluated += [target.mask(late, Body())] if target.mask else []
    later, tied = FALSE, TRUE
    for axis in order or _order(target):
        later, tied = (
            later | tied & less(early[axis], late[axis]),
            tied & equal(early[axis], late[axis]),
        )
    sizes = list(map(scope.resolved, target.shape)) * 2
    inside = every(at_most(0, x) & less(x, n) for x, n in zip(early + late, sizes, strict=True))
    needs = []
    for read in {syntax.key(read): read for read in elements_in(evaluated)}.values():
        if syntax.same(read.value, base):
            pairs = zip(_places(site, written), _places(site, read), strict=False)
            meeting = every(equal(a, b) for a, b in pairs if a and b)
            clashes = scope.allows(inside & later & meeting)
            strided = getattr(syntax.type_of(base), "layout", "") == "A"
            needs += [Apart.of(base)] if strided else []
        elif scope.are_apart(read.value, base):
            continue
        else:
            clashes = scope.are_related(read.value, base)
            needs.append(Apart.of(base, read.value))
        if clashes:
            for scalar in site.scalars:
                if any(syntax.same(part, read) for part in elements_in([scalar])):
                    raise Opaque(scalar)
            for named in site.used:  # Its author may have made it to keep the old values.
                if any(syntax.same(x.value, read.value) for x in elements_in(named.value.sample())):
                    raise Wanted(named)
            return True
    site.needs += needs
    return False


def _places(site: Site, element: ast.Subscript) -> Iterator[Affine | None]:
    """Where it lies on each axis. None where that is not known, or may count from the end."""
    for part in syntax.indices(element):
        if not integers.is_integer(part):  # a tuple, which stands for several axes
            return
        place = site.scope.resolved(integers.evaluate(part))
        moves = any(map(_is_sampled, place.symbols()))
        known = not place.is_opaque and (moves or site.scope.implies(at_most(0, place)))
        yield place if known else None


def _is_sampled(symbol: Symbol) -> bool:
    return symbol.key.startswith("<")
