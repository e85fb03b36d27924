"""This module scalarizes one simple statement: an assignment, an in-place update or a call."""

from __future__ import annotations

import ast
from dataclasses import dataclass

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import is_array
from ast_tools.compiler.normalize.arrays import (
    arithmetic,
    broadcasting,
    expressions,
    reductions,
    stores,
)
from ast_tools.compiler.normalize.arrays.expressions import value_of
from ast_tools.compiler.normalize.arrays.site import MustMaterialize, Site
from ast_tools.compiler.normalize.arrays.values import (
    Body,
    Index,
    Unconvertible,
    Value,
    is_numeric_array,
)


@dataclass(frozen=True)
class Result:
    block: ir.Block = ()
    name: ast.Name | None = None  # a variable that gets an array
    shape: Index = ()  # the array's shape, if it is materialized
    value: Value | None = None  # otherwise, the view or deferred array that the variable stands for


def convert(site: Site, node: ast.AST, defer: bool) -> Result:
    """Convert the statement. With `defer`, an array assigned to a variable is not allocated."""
    if isinstance(node, ast.AugAssign) and is_array(node.target):
        return _convert_augmented(site, node, defer)
    if isinstance(node, ast.Expr):
        return Result(_convert_call(site, node.value))
    if not isinstance(node, ast.Assign) or len(node.targets) > 1:
        raise Unconvertible
    target = node.targets[0]
    if isinstance(target, ast.Name):
        return _convert_assignment(site, target, node.value, defer)
    if isinstance(target, ast.Subscript) and _selects_many(target):
        source = value_of(site, node.value)
        return Result(stores.store_value(site, expressions.subscript_value(site, target), source))
    if isinstance(target, ast.Tuple) and getattr(syntax.type_of(node.value), "ndim", 0) == 1:
        return Result(
            _convert_unpacking(site, target, expressions.unmasked_value(site, node.value))
        )
    raise Unconvertible


def _selects_many(target: ast.Subscript) -> bool:
    owner, parts = syntax.type_of(target.value), syntax.indices(target)
    if owner is None or not is_numeric_array(owner):
        return False
    if any(getattr(syntax.type_of(part), "kind", "") == "tuple" for part in parts):
        return False
    return sum(map(integers.is_integer, parts)) < owner.ndim


def _convert_assignment(site: Site, target: ast.Name, node: ast.expr, defer: bool) -> Result:
    type_ = syntax.type_of(node)
    # A `dot` or `norm` outside every loop is likely to be long, so BLAS is left to do it faster.
    call = reductions.match_reduction(node, site.reassociate and site.scope.depth > 0)
    if type_ is None or not (call or is_array(node)) or isinstance(node, ast.Name):
        raise Unconvertible
    target = syntax.name(target.id, type_)
    if call:
        own = _result_variable(site, target, [value_of(site, operand) for operand in call.operands])
        block, shape = reductions.build_reduction(site, call, own, type_)
        return Result((*block, *_move_result(target, own)), target if shape else None, shape)
    binding = site.scope.bindings.get(getattr(_view_base(node), "id", ""))
    if binding and binding.array_id:  # A store through the view must show in the array.
        raise MustMaterialize(binding)
    site.assigned = node
    value = value_of(site, node)
    if value.is_view or defer and not arithmetic.can_fail(value.sample()):
        return Result((), target, value=value)
    is_fill = expressions.numpy_call(node)[0] in ("copy", "arange", "linspace")
    if is_fill and not site.scope.depth and not site.used:
        raise Unconvertible  # Numba's own loop is as fast.
    return _materialize(site, target, value)


def _view_base(node: ast.expr) -> ast.expr:
    """Return the array of which the node is a view, or else the node itself."""
    name, arguments = expressions.numpy_call(node)
    if name in ("transpose", "flip", "expand_dims", "windows"):
        return _view_base(arguments[0])
    if isinstance(node, ast.Subscript) and any(map(is_array, syntax.indices(node))):
        return node
    return _view_base(node.value) if isinstance(node, ast.Subscript | ast.Attribute) else node


def _materialize(site: Site, target: ast.Name, value: Value) -> Result:
    type_, own = syntax.type_of(target), _result_variable(site, target, [value])
    if type_ is None or type_.layout == "A" or type_.name.startswith("readonly"):
        raise Unconvertible
    _, block = stores.materialize(site, own.id, value, type_)
    return Result((*block, *_move_result(target, own)), target, value.shape)


def _result_variable(site: Site, target: ast.Name, read: list[Value]) -> ast.Name:
    """Return the variable to build the result in: a new one if the loops still read `target`."""
    if not any(target.id in value.variables for value in read):
        return target
    return syntax.name(site.names.new(f"new_{target.id}"), syntax.type_of(target))


def _move_result(target: ast.Name, own: ast.Name) -> ir.Block:
    return () if own is target else (ir.assign(target, own),)


def _convert_augmented(site: Site, node: ast.AugAssign, defer: bool) -> Result:
    ufunc, place = arithmetic.UFUNCS.get(type(node.op)), node.target
    if ufunc is None or isinstance(place, ast.Attribute):
        raise Unconvertible
    if isinstance(place, ast.Subscript):
        if not _selects_many(place):
            raise Unconvertible
        target = expressions.subscript_value(site, place)
    else:
        target = value_of(site, syntax.as_load(place))
    operands = [target, value_of(site, node.value)]
    if isinstance(place, ast.Name) and not target.is_view:  # The target is a deferred array.
        operands = broadcasting.expand_axes(site, operands, target)
        value = stores.ufunc_value(site, ufunc, operands, target.dtype)
        for pair in zip(value.shape, target.shape, strict=False):
            site.require_equal(pair)
        if len(value.shape) != len(target.shape):
            raise Unconvertible
        name = syntax.as_load(place)
        assert isinstance(name, ast.Name)
        return Result((), name, value=value) if defer else _materialize(site, name, value)
    order = _ufunc_order([place, node.value], len(target.shape))
    return Result(stores.update(site, target, ufunc, operands, order))


def _convert_call(site: Site, node: ast.expr) -> ir.Block:
    """Convert `a.fill(0)`, or a ufunc call that is given its `out`."""
    name, arguments = expressions.numpy_call(node)
    if not isinstance(node, ast.Call) or node.keywords:
        raise Unconvertible
    if name == "fill" and len(arguments) == 2:
        target, source = (value_of(site, argument) for argument in arguments)
        if target.is_view:
            return stores.store_value(site, target, source)
    ufunc = syntax.bound_to(node.func)
    if isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and len(arguments) == ufunc.nargs:
        *operands, target = (value_of(site, argument) for argument in arguments)
        if target.is_view and not ufunc.signature:
            order = _ufunc_order(arguments[:-1], len(target.shape))
            return stores.update(site, target, ufunc, operands, order)
    raise Unconvertible


def _ufunc_order(inputs: list[ast.expr], ndim: int) -> list[int]:
    layouts = [getattr(syntax.type_of(node), "layout", "") for node in inputs]
    axes = list(range(ndim))
    return axes[::-1] if layouts.count("F") > layouts.count("C") else axes


def _convert_unpacking(site: Site, target: ast.Tuple, value: Value) -> ir.Block:
    if not all(isinstance(item, ast.Name) for item in target.elts):
        raise Unconvertible
    site.require_equal([value.shape[0], Affine.of(len(target.elts))])
    body = Body(site.names)
    items = [value.item((Affine.of(at),), body) for at in range(len(target.elts))]
    if value.variables & set(syntax.assigned_names(target)):
        return (*body.statements, ir.assign(target, syntax.tuple_of(*items)))
    return (*body.statements, *map(ir.assign, target.elts, items))
