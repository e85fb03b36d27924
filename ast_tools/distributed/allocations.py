"""These functions match array allocations, copies and fills, which can run on the cluster."""

from __future__ import annotations

import ast

import numpy as np

from ast_tools.compiler.analysis import flow
from ast_tools.compiler.ir import syntax

# Each allocator is paired with its fill value, or with None if its second argument gives the value.
_BY_SHAPE = ((np.empty, 0), (np.zeros, 0), (np.ones, 1), (np.full, None))
_LIKE = ((np.empty_like, 0), (np.zeros_like, 0), (np.ones_like, 1), (np.full_like, None))


def _is_numeric_array(node: ast.expr) -> bool:
    type_ = syntax.type_of(node)
    return bool(type_ and type_.kind == "array" and type_.element.is_number and not type_.packed)


def _returns_c_array(call: ast.Call) -> bool:
    type_ = syntax.type_of(call)
    return bool(type_ and type_.layout == "C") and _is_numeric_array(call)


def match_allocation(call: ast.Call) -> tuple[ast.expr, ast.expr] | None:
    """Return the shape and the fill value of a call such as `np.zeros(shape)`, or None."""
    if not call.args or any(keyword.arg != "dtype" for keyword in call.keywords):
        return None
    for allocator, fill in (*_BY_SHAPE, *_LIKE):
        if syntax.bound_to(call.func) is allocator and _returns_c_array(call):
            shape = call.args[0]
            if (allocator, fill) in _LIKE:
                if (model := syntax.type_of(shape)) is None or model.kind != "array":
                    return None
                shape = syntax.expression("a.shape", a=shape)
            return shape, call.args[1] if fill is None else syntax.literal(fill)
    return None


def match_copy(call: ast.Call) -> ast.Name | None:
    """Return the `a` of `a.copy()` or `np.copy(a)`, or None for any other call."""
    source = None
    if syntax.is_call_to(call, np.copy):
        source = call.args[0]
    elif isinstance(call.func, ast.Attribute) and call.func.attr == "copy":
        source = call.func.value
    if isinstance(source, ast.Name) and _is_numeric_array(source) and _returns_c_array(call):
        return source
    return None


def match_fill(target: ast.expr, value: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    """Return the array and the fill value of an assignment such as `out[:] = 0`, or None."""
    if not isinstance(target, ast.Subscript) or not isinstance(target.value, ast.Name):
        return None
    array, type_ = syntax.type_of(target.value), syntax.type_of(value)
    if not (array and _is_numeric_array(target.value) and type_ and type_.is_number):
        return None
    everything = all(syntax.key(part) in (":", "...") for part in syntax.indices(target))
    if everything and flow.is_invariant(value, ()):
        return target.value, syntax.cast(value, array.element)
    return None
