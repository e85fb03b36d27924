"""`Evaluator` works out lengths and shapes without running any code that reads an array's data.

An array that the code would allocate is stood in for by `np.empty`, whose pages are never touched.
The elements of every array are unknown.
"""

from __future__ import annotations

import ast
import builtins
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numba
import numpy as np

from ast_tools.runtime import guards, scalars, threads, tiles, trapezoids, trials


class _Unknown:
    def __repr__(self) -> str:
        return "UNKNOWN"


UNKNOWN: Any = _Unknown()
Variables = dict[str, Any]
OnCall = Callable[[Any, Sequence[Any], Mapping[str, Any], ast.Call], Any]

_NUMBERS = (int, float, np.number, np.bool_)
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: lambda a, b: a ** min(b, 64),
    ast.LShift: lambda a, b: a << min(b, 64), ast.RShift: operator.rshift, ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_, ast.BitXor: operator.xor, ast.USub: operator.neg,
    ast.UAdd: operator.pos, ast.Not: operator.not_, ast.Invert: operator.invert,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not,
}  # fmt: skip
_ON_NUMBERS = (
    min, max, abs, int, float, bool, round, range, divmod, math.sqrt, math.ceil, math.floor,
    np.int64, np.uint64, np.int32, threads.share, tiles.even_size, trials.start_trial,
    trapezoids.plan_tiles, trapezoids.count_fronts, trapezoids.windows,
)  # fmt: skip
_ON_LAYOUTS = (len, guards.overlap, guards.same_view, guards.self_overlap)
_OF_A_SHAPE = (
    np.empty, np.zeros, np.ones, np.full,
    scalars.aligned_empty, scalars.aligned_zeros, scalars.local_empty, scalars.local_zeros,
)  # fmt: skip
_OF_AN_ARRAY = (np.empty_like, np.zeros_like, np.ones_like, np.full_like, np.copy)
_LAYOUT = ("shape", "size", "ndim", "strides", "itemsize", "dtype", "T")


def is_among(value: object, functions: Sequence[object]) -> bool:
    return any(value is function for function in functions)


def is_known(value: object) -> bool:
    return all(map(is_known, value)) if isinstance(value, tuple) else value is not UNKNOWN


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, _NUMBERS)


class Evaluator:
    """`on_call` is given each call of a function that is not known here, and returns its value."""

    def __init__(self, variables: Variables, scope: Mapping[str, object], on_call: OnCall) -> None:
        self.variables, self._scope, self._on_call = variables, scope, on_call
        self.elements = 1  # the size of the largest array that was computed

    def value(self, node: ast.AST | None) -> Any:
        if node is None:
            return None
        if method := getattr(self, f"_{type(node).__name__}", None):
            return method(node)
        for child in ast.iter_child_nodes(node):  # It may hold calls.
            self.value(child)
        return UNKNOWN

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        for names in (self.variables, self._scope, vars(builtins)):
            if node.id in names:
                return names[node.id]
        return UNKNOWN

    def _Tuple(self, node: ast.Tuple) -> Any:
        values = tuple(map(self.value, node.elts))
        return UNKNOWN if any(isinstance(x, ast.Starred) for x in node.elts) else values

    def _Slice(self, node: ast.Slice) -> Any:
        return slice(*map(self.value, (node.lower, node.upper, node.step)))

    def _BinOp(self, node: ast.BinOp) -> Any:
        return self._operate(node.op, self.value(node.left), self.value(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        return self._operate(node.op, self.value(node.operand))

    def _Compare(self, node: ast.Compare) -> Any:
        values = [*map(self.value, (node.left, *node.comparators))]
        results = [*map(self._operate, node.ops, values, values[1:])]
        return results[0] if len(results) == 1 else _connect(results, decisive=False)

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        return _connect([*map(self.value, node.values)], isinstance(node.op, ast.Or))

    def _IfExp(self, node: ast.IfExp) -> Any:
        test, *choices = map(self.value, (node.test, node.body, node.orelse))
        return choices[not test] if isinstance(test, _NUMBERS) else merge(*choices)

    def _Attribute(self, node: ast.Attribute) -> Any:
        return self._attribute(self.value(node.value), node.attr)

    def _attribute(self, owner: Any, name: str) -> Any:
        is_layout = isinstance(owner, np.ndarray) and name in _LAYOUT
        if is_layout or isinstance(owner, ModuleType | tuple):
            return _attempt(getattr, owner, name)
        return UNKNOWN

    def _Subscript(self, node: ast.Subscript) -> Any:
        owner, index = self.value(node.value), self.value(node.slice)
        if isinstance(owner, tuple):
            return _attempt(operator.getitem, owner, index)
        places = index if isinstance(index, tuple) else (index,)
        if not isinstance(owner, np.ndarray) or any(isinstance(x, np.ndarray) for x in places):
            return UNKNOWN
        # The shape of a row does not depend on which row it is, though its overlaps do.
        guessed = tuple(0 if x is UNKNOWN else x for x in places)
        # With an ellipsis, NumPy gives a view of an element, and does not read it.
        view = _attempt(operator.getitem, owner, guessed if ... in guessed else (*guessed, ...))
        if not isinstance(view, np.ndarray) or not view.ndim:
            return UNKNOWN
        return view if is_known(places) else _attempt(np.empty_like, view)

    def _Call(self, node: ast.Call) -> Any:
        method = node.func if isinstance(node.func, ast.Attribute) else None
        owner = self.value(method.value) if method else None
        callee = self._attribute(owner, method.attr) if method else self.value(node.func)
        args = [*map(self.value, node.args)]
        keywords = {each.arg or "": self.value(each.value) for each in node.keywords}
        if method and isinstance(owner, np.ndarray):
            return self._call_method(owner, method.attr, args)
        callee = range if callee is numba.prange else callee
        if is_among(callee, _ON_NUMBERS):
            return _attempt(callee, *args) if _is_plain(tuple(args)) else UNKNOWN
        if is_among(callee, (enumerate, zip)) and args and isinstance(args[0], np.ndarray):
            return self._allocate(args[0].shape[:1], bool)  # It has the length, and no known items.
        if is_among(callee, _ON_LAYOUTS):
            return _attempt(callee, *args) if is_known(tuple(args)) else UNKNOWN
        if is_among(callee, _OF_A_SHAPE) and args:
            position = 2 if callee is np.full else 1
            dtype = keywords.get("dtype", args[position] if args[position:] else float)
            return self._allocate(args[0], dtype)
        if is_among(callee, _OF_AN_ARRAY) and args and isinstance(args[0], np.ndarray):
            return self._call_method(args[0], "copy", ())
        result = self._on_call(callee, args, keywords, node)
        if getattr(callee, "__module__", None) == "numpy" or isinstance(callee, np.ufunc):
            whole = self._broadcast(args)
            return whole if isinstance(callee, np.ufunc) else UNKNOWN
        return result

    def _call_method(self, array: np.ndarray, name: str, args: Sequence[Any]) -> Any:
        if name == "ravel" and array.flags.c_contiguous:
            return array.ravel()
        self.elements = max(self.elements, array.size)
        if name in ("copy", "astype"):
            return self._allocate(array.shape, args[0] if args else array.dtype)
        if name in ("ravel", "flatten"):
            return self._allocate(array.size, array.dtype)
        if name == "reshape" and array.flags.c_contiguous and _is_plain(tuple(args)):
            return _attempt(array.reshape, *args)
        return UNKNOWN

    def _operate(self, kind: ast.AST, *operands: Any) -> Any:
        if (action := _OPERATORS.get(type(kind))) is None:
            return UNKNOWN
        has_none = any(x is None for x in operands)
        if not has_none and any(isinstance(x, np.ndarray) for x in operands):
            return self._broadcast(operands)
        is_simple = all(x is None or _is_plain(x) for x in operands)
        result = _attempt(action, *operands) if is_simple else UNKNOWN
        return (
            UNKNOWN if isinstance(result, int) and result.bit_length() > 64 else result
        )  # It wraps.

    def _broadcast(self, operands: Sequence[Any]) -> Any:
        arrays = [x for x in operands if isinstance(x, np.ndarray)]
        shape = _attempt(np.broadcast_shapes, *(array.shape for array in arrays))
        return self._allocate(shape, arrays[0].dtype) if arrays else UNKNOWN

    def _allocate(self, shape: Any, dtype: Any) -> Any:
        dtype = _attempt(np.dtype, dtype)
        array = _attempt(np.empty, shape, float if dtype is UNKNOWN or dtype.hasobject else dtype)
        self.elements = max(self.elements, getattr(array, "size", 1))
        return array


def merge(one: Any, other: Any) -> Any:
    """Return what is known of a variable that may hold either value."""
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return one if one.shape == other.shape else UNKNOWN
    return one if one is other or _is_plain((one, other)) and one == other else UNKNOWN


def _connect(values: list[Any], decisive: bool) -> Any:
    """Return the `or` of the values if `decisive` is True, and else their `and`."""
    known = [bool(value) for value in values if isinstance(value, _NUMBERS)]
    if decisive in known:
        return decisive
    return not decisive if len(known) == len(values) else UNKNOWN


def _attempt(function: Callable[..., Any], *args: Any) -> Any:
    try:
        with np.errstate(all="ignore"):
            return function(*args)
    except Exception:  # An operand was unknown, or the real call would raise too.
        return UNKNOWN
