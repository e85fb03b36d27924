"""This module decides which expressions may raise in compiled code: all but those known not to.

An unchecked subscript never raises, but is still not safe to run speculatively. For that, also ask
`Nest.speculation_guards`.
"""

from __future__ import annotations

import ast
import math

import numpy as np

from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import OBJECT, Type
from ast_tools.compiler.options import Options

_MATH_NAMES = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh degrees erf erfc exp exp2
    expm1 fabs floor frexp gamma hypot isfinite isinf isnan ldexp lgamma log log10 log1p log2
    nextafter radians sin sinh sqrt tan tanh trunc
"""
_NUMPY_NAMES = """
    absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or
    bitwise_xor cbrt ceil conjugate copysign cos cosh deg2rad degrees divide equal exp exp2 expm1
    fabs floor fmax fmin greater greater_equal hypot invert isfinite isinf isnan
    ldexp left_shift less less_equal log log10 log1p log2 logaddexp logaddexp2 logical_and
    logical_not logical_or logical_xor maximum minimum multiply negative nextafter not_equal
    positive rad2deg radians reciprocal right_shift rint sign signbit sin sinh spacing
    sqrt square subtract tan tanh trunc
"""
_REAL, _ANY = ("bool", "int", "uint", "float"), ("bool", "int", "uint", "float", "complex")

NEVER_RAISE: dict[object, tuple[str, ...]] = {
    **dict.fromkeys((abs, bool, float, int), _ANY),
    **dict.fromkeys((complex, min, max, round), _REAL),
    **{vars(math)[name]: _REAL for name in _MATH_NAMES.split() if name in vars(math)},
    **{getattr(np, name): _ANY for name in _NUMPY_NAMES.split()},
    # With integers these raise for `0 ** -1`, or trap for the least integer divided by -1.
    **dict.fromkeys((math.pow, np.power, np.float_power), ("float",)),
    **dict.fromkeys((np.floor_divide, np.fmod, np.remainder), ("float",)),
}
"""The kinds of number for which each function never raises. Tests check this against Numba."""


def may_raise(node: ast.AST, options: Options) -> bool:
    """Return whether any part of `node` may raise, or do anything other than give a value."""
    return any(may_raise_itself(part, options) for part in syntax.walk(node))


def may_raise_itself(node: ast.AST, options: Options) -> bool:
    if isinstance(node, ast.BinOp | ast.AugAssign):
        return not _is_safe_operation(node, options)
    if isinstance(node, ast.Call):
        return not _is_safe_call(node)
    if isinstance(node, ast.Subscript):
        return not _is_safe_subscript(node, options)
    if isinstance(node, ast.Attribute):  # An optional may be None, and a property runs any code.
        owner = _type(node.value)
        return owner.kind == "other" and not (objects.is_record(owner) or syntax.is_bound(node))
    if isinstance(node, ast.Compare):
        by_identity = all(isinstance(sign, ast.Is | ast.IsNot) for sign in node.ops)
        return not by_identity and not _are_immutable(node.left, *node.comparators)
    if isinstance(node, ast.BoolOp):  # The truth of an array raises, unless it has one element.
        return not _are_immutable(*node.values)
    if isinstance(node, ast.IfExp):
        return not _are_immutable(node.test)
    if isinstance(node, ast.UnaryOp):
        return not _are_immutable(node.operand)
    if isinstance(node, ast.Assign):
        pairs = [
            pair for target in node.targets for pair in syntax.pair_targets(target, node.value)
        ]
        return not all(_is_safe_store(*pair) for pair in pairs)
    return isinstance(node, (ast.Assert, ast.Raise, ast.NamedExpr, *syntax.COMPREHENSIONS))


def _type(node: ast.expr) -> Type:
    return syntax.type_of(node) or OBJECT


def _are_immutable(*nodes: ast.expr) -> bool:
    """Check each node's type. An `and` or `or` in a test has no type, so check its operands."""
    return all(
        _are_immutable(*node.values) if isinstance(node, ast.BoolOp) else _type(node).is_immutable
        for node in nodes
    )


def _is_safe_operation(node: ast.BinOp | ast.AugAssign, options: Options) -> bool:
    left, right = (node.left, node.right) if type(node) is ast.BinOp else (node.target, node.value)  # type: ignore[union-attr]
    kinds = {_type(part).kind for part in (left, right)}
    if not kinds <= {*_ANY}:
        return False
    constant = syntax.value_of(right)
    if isinstance(constant, int | float | np.integer | np.floating) and constant > 0:
        return True
    if isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod):
        # Complex division raises under either error model.
        model = syntax.info(node.op).error_model or options.error_model
        return model == "numpy" and "complex" not in kinds
    is_real_power = _type(right).kind == "float" and "complex" not in kinds
    return not isinstance(node.op, ast.Pow) or is_real_power


def _is_safe_call(node: ast.Call) -> bool:
    function, types = syntax.bound_to(node.func), [_type(argument) for argument in node.args]
    if any(isinstance(argument, ast.Starred) for argument in node.args):
        return False
    types += [_type(keyword.value) for keyword in node.keywords]
    if function is len:
        return all(type_.kind in ("array", "tuple", "list") for type_ in types)
    if function is round and len(types) > 1:  # The digits may take it past the largest float.
        return False
    if (function is min or function is max) and len(types) == 1:
        types = list(types[0].items) if types[0].kind == "tuple" else types
    if is_conversion(function) or hasattr(function, "_ast_tools_pure"):
        kinds: tuple[str, ...] = _ANY
    else:
        kinds = NEVER_RAISE.get(function, ()) if is_arithmetic(function) else ()
    return bool(kinds) and all(type_.kind in kinds for type_ in types)


def _is_safe_subscript(node: ast.Subscript, options: Options) -> bool:
    owner = syntax.type_of(node.value)
    if owner and owner.kind == "array":
        return not options.boundscheck and all(map(_is_plain_index, syntax.indices(node)))
    return syntax.integer_of(node.slice) is not None and (not owner or owner.kind == "tuple")


def _is_plain_index(node: ast.expr) -> bool:
    if isinstance(node, ast.Slice):
        return node.step is None or bool(syntax.integer_of(node.step))
    return _type(node).is_integer


def _is_safe_store(target: ast.expr, value: ast.expr) -> bool:
    """Return whether a store cannot raise. Unpacking or storing an array compares lengths."""
    if isinstance(target, ast.Name):
        return True
    unpacks = isinstance(target, ast.Tuple | ast.List)
    return _type(value).kind == "tuple" if unpacks else _type(value).is_number


def is_conversion(function: object) -> bool:
    is_class = isinstance(function, type) and issubclass(function, np.number | np.bool_)
    return is_class or objects.is_numba_instance(function, "Number", "Boolean")


def is_arithmetic(function: object) -> bool:
    """Return whether this is a library function of numbers, with no effect except to raise."""
    if any(function is known for known in (len, min, max, abs, int, float, bool, complex, round)):
        return True
    return (
        isinstance(function, np.ufunc)
        or is_conversion(function)
        or objects.is_exported_by(function, "math")
        or hasattr(function, "_ast_tools_pure")
    )
