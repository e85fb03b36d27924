"""One simple statement as loops."""

from __future__ import annotations

import ast
from dataclasses import dataclass

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.normalize.arrays import (
    arithmetic,
    broadcasting,
    expressions,
    reductions,
    stores,
)
from ast_tools.compiler.normalize.arrays.expressions import value_of
from ast_tools.compiler.normalize.arrays.site import Site, Wanted
from ast_tools.compiler.normalize.arrays.values import (
    Body,
    Index,
    Unconvertible,
    Value,
    is_array,
    is_plain,
)


@dataclass(frozen=True)
class Result:
    block: ir.Block = ()
    name: ast.Name | None = None  # a variable that gets an array
    shape: Index = ()  # of that array, if it is made
    value: Value | None = None  # or else what the variable stands for


def converted(site: Site, node: ast.AST, postpone: bool) -> Result:
    """`postpone`: an array that it assigns to a variable is not to be made."""
    if isinstance(node, ast.AugAssign) and is_array(node.target):
        return _augmented(site, node, postpone)
    if isinstance(node, ast.Expr):
        return Result(_called(site, node.value))
    if not isinstance(node, ast.Assign) or len(node.targets) > 1:
        raise Unconvertible
    target = node.targets[0]
    if isinstance(target, ast.Name):
        return _assigned(site, target, node.value, postpone)
    if isinstance(target, ast.Subscript) and _is_many(target):
        source = value_of(site, node.value)
        return Result(stores.stored(site, expressions.subscripted(site, target), source))
    if isinstance(target, ast.Tuple) and getattr(syntax.type_of(node.value), "ndim", 0) == 1:
        return Result(_unpacked(site, target, expressions.unmasked(site, node.value)))
    raise Unconvertible


def _is_many(target: ast.Subscript) -> bool:
    owner, parts = syntax.type_of(target.value), syntax.indices(target)
    if owner is None or not is_plain(owner):
        return False
    if any(getattr(syntax.type_of(part), "kind", "") == "tuple" for part in parts):
        return False
    return sum(map(integers.is_integer, parts)) < owner.ndim


def _assigned(site: Site, target: ast.Name, node: ast.expr, postpone: bool) -> Result:
    type_ = syntax.type_of(node)
    # BLAS is the better for a long product, and one outside every loop is likely to be long.
    call = reductions.recognised(node, site.regroups and site.scope.depth > 0)
    if type_ is None or not (call or is_array(node)) or isinstance(node, ast.Name):
        raise Unconvertible
    target = syntax.name(target.id, type_)
    if call:
        own = _free(site, target, [value_of(site, operand) for operand in call.operands])
        block, shape = reductions.reduced(site, call, own, type_)
        return Result((*block, *_moved(target, own)), target if shape else None, shape)
    named = site.scope.named.get(getattr(_viewed(node), "id", ""))
    if named and named.place:  # A store through one would have to show in the other.
        raise Wanted(named)
    site.assigned = node
    value = value_of(site, node)
    if value.is_view or postpone and not arithmetic.can_fail(value.sample()):
        return Result((), target, value=value)
    is_fill = expressions.numpy_call(node)[0] in ("copy", "arange", "linspace")
    if is_fill and not site.scope.depth and not site.used:
        raise Unconvertible  # Numba's own is as good.
    return _made(site, target, value)


def _viewed(node: ast.expr) -> ast.expr:
    """The array of which it is a view, or else the node itself."""
    name, arguments = expressions.numpy_call(node)
    if name in ("transpose", "flip", "expand_dims"):
        return _viewed(arguments[0])
    if isinstance(node, ast.Subscript) and any(map(is_array, syntax.indices(node))):
        return node
    return _viewed(node.value) if isinstance(node, ast.Subscript | ast.Attribute) else node


def _made(site: Site, target: ast.Name, value: Value) -> Result:
    type_, own = syntax.type_of(target), _free(site, target, [value])
    if type_ is None or type_.layout == "A" or type_.name.startswith("readonly"):
        raise Unconvertible
    _, block = stores.made(site, own.id, value, type_)
    return Result((*block, *_moved(target, own)), target, value.shape)


def _free(site: Site, target: ast.Name, read: list[Value]) -> ast.Name:
    """A variable to build the result in, while the loops may still read the old one."""
    if not any(target.id in value.variables for value in read):
        return target
    return syntax.name(site.names.new(f"new_{target.id}"), syntax.type_of(target))


def _moved(target: ast.Name, own: ast.Name) -> ir.Block:
    return () if own is target else (ir.assign(target, own),)


def _augmented(site: Site, node: ast.AugAssign, postpone: bool) -> Result:
    ufunc, place = arithmetic.UFUNCS.get(type(node.op)), node.target
    if ufunc is None or isinstance(place, ast.Attribute):
        raise Unconvertible
    if isinstance(place, ast.Subscript):
        if not _is_many(place):
            raise Unconvertible
        target = expressions.subscripted(site, place)
    else:
        target = value_of(site, syntax.loaded(place))
    operands = [target, value_of(site, node.value)]
    if isinstance(place, ast.Name) and not target.is_view:  # It has not been made yet.
        operands = broadcasting.stretch(site, operands, target)
        value = stores.applied(site, ufunc, operands, target.dtype)
        for pair in zip(value.shape, target.shape, strict=False):
            site.same(pair)
        if len(value.shape) != len(target.shape):
            raise Unconvertible
        name = syntax.loaded(place)
        assert isinstance(name, ast.Name)
        return Result((), name, value=value) if postpone else _made(site, name, value)
    order = _ufunc_order([place, node.value], len(target.shape))
    return Result(stores.updated(site, target, ufunc, operands, order))


def _called(site: Site, node: ast.expr) -> ir.Block:
    """`a.fill(0)`, or a ufunc with its `out`."""
    name, arguments = expressions.numpy_call(node)
    if not isinstance(node, ast.Call) or node.keywords:
        raise Unconvertible
    if name == "fill" and len(arguments) == 2:
        target, source = (value_of(site, argument) for argument in arguments)
        if target.is_view:
            return stores.stored(site, target, source)
    ufunc = syntax.bound_to(node.func)
    if isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and len(arguments) == ufunc.nargs:
        *operands, target = (value_of(site, argument) for argument in arguments)
        if target.is_view and not ufunc.signature:
            order = _ufunc_order(arguments[:-1], len(target.shape))
            return stores.updated(site, target, ufunc, operands, order)
    raise Unconvertible


def _ufunc_order(inputs: list[ast.expr], ndim: int) -> list[int]:
    layouts = [getattr(syntax.type_of(node), "layout", "") for node in inputs]
    return list(range(ndim))[:: -1 if layouts.count("F") > layouts.count("C") else 1]


def _unpacked(site: Site, target: ast.Tuple, value: Value) -> ir.Block:
    if not all(isinstance(item, ast.Name) for item in target.elts):
        raise Unconvertible
    site.same([value.shape[0], Affine.of(len(target.elts))])
    body = Body(site.names)
    items = [value.item((Affine.of(at),), body) for at in range(len(target.elts))]
    if value.variables & set(syntax.binds(target)):
        return (*body.statements, ir.assign(target, syntax.tuple_of(*items)))
    return (*body.statements, *map(ir.assign, target.elts, items))
