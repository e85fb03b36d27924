"""This module infers the types of the expressions that rewrites build, by Numba's rules.

The user's own expressions get their types from Numba itself. A rewrite that builds a form which is
not covered here must state its type.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ast_tools.compiler.ir.constants import integer_of, value_of
from ast_tools.compiler.ir.info import UNBOUND, bound_to, type_of
from ast_tools.compiler.ir.types import (
    BOOL,
    FLOAT64,
    FUNCTION,
    INT64,
    NONE,
    OBJECT,
    RANGE,
    STRING,
    Type,
    array_type,
    number_type,
    tuple_type,
)

_UINT64 = number_type("uint64")
_LITERAL_TYPES = {
    bool: BOOL,
    int: INT64,
    float: FLOAT64,
    complex: number_type("complex128"),
    str: STRING,
    type(None): NONE,
}
_BUILTIN_RESULTS = {
    len: INT64,
    bool: BOOL,
    int: INT64,
    float: FLOAT64,
    complex: _LITERAL_TYPES[complex],
    range: RANGE,
    iter: OBJECT,
}
_BITWISE = (ast.BitAnd, ast.BitOr, ast.BitXor)


def infer_type(node: ast.AST) -> Type | None:
    """Return a node's type as it follows from the types of its operands, or None."""
    if isinstance(node, ast.Tuple):
        items = _types(node.elts)
        return None if items is None else tuple_type(items)
    if isinstance(node, ast.BinOp):
        pair = _types([node.left, node.right])
        return None if pair is None else operator_type(node.op, *pair)
    if isinstance(node, ast.UnaryOp):
        operand = type_of(node.operand)
        if isinstance(node.op, ast.Not) or isinstance(node.op, ast.Invert) and operand == BOOL:
            return BOOL
        return operand and operator_type(ast.Add(), operand, operand)
    if isinstance(node, ast.Compare):
        sides = _types([node.left, *node.comparators])
        return BOOL if sides and all(side.is_number for side in sides) else None
    if isinstance(node, ast.BoolOp):
        return type_of(node.values[0]) if len({*map(type_of, node.values)}) == 1 else None
    if isinstance(node, ast.IfExp):
        return unify(_types([node.body, node.orelse]))
    if isinstance(node, ast.Call):
        return _call_type(node)
    if (value := value_of(node)) is not UNBOUND:
        return FUNCTION if callable(value) else _LITERAL_TYPES.get(type(value))
    if isinstance(node, ast.Attribute):
        return _attribute_type(type_of(node.value), node.attr)
    return _subscript_type(node) if isinstance(node, ast.Subscript) else None


def _types(nodes: Sequence[ast.expr]) -> list[Type] | None:
    found = [type_ for node in nodes if (type_ := type_of(node))]
    return found if len(found) == len(nodes) else None


def unify(types: Sequence[Type] | None) -> Type | None:
    """Return the type that a variable has where values of these types meet, or None."""
    if not types or len(set(types)) == 1:
        return types[0] if types else None
    if not all(type_.is_number for type_ in types):
        return None
    return number_type(reduce(np.promote_types, (np.dtype(t.name) for t in types)).name)


def operator_type(op: ast.operator, left: Type, right: Type) -> Type | None:
    """Return the result type for two numbers. `**` gives None: a constant exponent changes it."""
    if not (left.is_number and right.is_number) or isinstance(op, ast.Pow | ast.MatMult):
        return None
    if {left.kind, right.kind} & {"float", "complex"}:
        # Unlike NumPy, Numba promotes a float32 and a uint16 to float64.
        return unify([_UINT64 if side.name == "uint16" else side for side in (left, right)])
    if isinstance(op, ast.Div):
        return FLOAT64
    if isinstance(op, _BITWISE) and left == right == BOOL:
        return BOOL
    deciding = [left] if isinstance(op, ast.LShift | ast.RShift) else [left, right]
    return _UINT64 if all(side.kind == "uint" for side in deciding) else INT64


def _attribute_type(owner: Type | None, name: str) -> Type | None:
    if owner and owner.kind == "array":
        known = {"shape": tuple_type([INT64] * owner.ndim), "dtype": Type("constant", "dtype")}
        return INT64 if name in ("size", "ndim", "nbytes") else known.get(name)
    return INT64 if owner and owner.kind == "range" else None


def _subscript_type(node: ast.Subscript) -> Type | None:
    owner, at = type_of(node.value), integer_of(node.slice)
    if owner and owner.kind == "tuple" and at is not None:
        return owner.items[at] if -len(owner.items) <= at < len(owner.items) else None
    if owner is None or owner.kind not in ("array", "list", "tuple"):
        return None
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    positions = _types([part for part in parts if not isinstance(part, ast.Slice)])
    if positions is None or not all(position.is_integer for position in positions):
        return None
    if owner.kind != "array":
        return unify(owner.items) if positions else owner
    if len(positions) == owner.ndim:
        return owner.element
    layout = "C" if owner.layout == "C" and len(positions) == len(parts) else "A"
    return replace(
        array_type(owner.element, owner.ndim - len(positions), layout), packed=owner.packed
    )


def _call_type(node: ast.Call) -> Type | None:
    callee, arguments = bound_to(node.func), _types(node.args)
    if isinstance(callee, type) and issubclass(callee, np.number | np.bool_):
        return number_type(np.dtype(callee).name)
    if isinstance(callee, type) or callee is len or callee is iter:
        return _BUILTIN_RESULTS.get(callee)
    if _is_among(callee, min, max) and len(node.args) > 1:
        return unify(arguments)
    if _is_among(callee, abs, operator.index) and arguments and arguments[0].kind != "complex":
        return arguments[0]
    if _is_among(callee, np.empty_like, np.zeros_like, np.full_like) and arguments:
        return _empty_like_type(arguments[0])
    if _is_among(callee, np.empty, np.zeros, np.full) and arguments and len(arguments) > 1:
        element, shape = _dtype_element(node.args[-1]), arguments[0]
        return element and array_type(element, len(shape.items) if shape.kind == "tuple" else 1)
    if isinstance(node.func, ast.Attribute) and node.func.attr == "copy":
        owner = type_of(node.func.value)
        return array_type(owner.element, owner.ndim) if owner and owner.kind == "array" else owner
    return None


def _is_among(callee: object, *functions: object) -> bool:
    return any(callee is function for function in functions)


def _empty_like_type(array: Type) -> Type:
    allocated = array_type(array.element, array.ndim, array.layout.replace("A", "C"))
    return array if array.packed else allocated


def _dtype_element(dtype: ast.expr) -> Type | None:
    if isinstance(dtype, ast.Attribute) and dtype.attr == "dtype":
        array = type_of(dtype.value)
        return array and array.element
    kind: Any = bound_to(dtype)
    is_number = isinstance(kind, type) and issubclass(kind, np.number | np.bool_)
    return number_type(np.dtype(kind).name) if is_number else None
