"""These overloads compile operators and NumPy functions on whole packed arrays.

The results are those that `packed.protocols` gives in Python.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numba import types

from ast_tools.numba_api.extending import overload, overload_method
from ast_tools.packed.native import memory
from ast_tools.packed.native.access import require_mutable
from ast_tools.packed.native.bulk import (
    allocate,
    as_contiguous,
    encode,
    has_same_encoding,
    is_packed,
    unpack_all,
)
from ast_tools.packed.native.model import PackedArrayType
from ast_tools.packed.native.views import broadcast, broadcast_shapes

_BITWISE = "and_ or_ xor".split()
_ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift".split()
_COMPARISONS = "eq ne lt le gt ge".split()


def _set_name(function: Any, name: str) -> Any:
    """Rename an implementation, so that cached code cannot confuse it with another operator's.

    A symbol has only the name, the argument types, and a counter that another process may repeat.
    """
    function.__name__ = function.__qualname__ = f"packed_{name}"
    return function


def _is_operand(kind: Any) -> bool:
    return is_packed(kind) or isinstance(kind, (types.Array, types.Number, types.Boolean))


def _stays_packed(prototype: Any, other: Any) -> bool:
    if is_packed(other):
        return (prototype.packed_bits, prototype.dtype) == (other.packed_bits, other.dtype)
    return isinstance(other, types.Boolean) and prototype.dtype == types.boolean


def _overload_binary(name: str) -> None:
    apply = getattr(operator, name)

    @overload(apply)
    def binary(left: Any, right: Any) -> Any:
        if not (is_packed(left) or is_packed(right)) or not all(map(_is_operand, (left, right))):
            return None
        prototype, other = (left, right) if is_packed(left) else (right, left)
        like, bits = prototype.contiguous_type, prototype.packed_bits
        if name not in _BITWISE or not _stays_packed(prototype, other):
            return _set_name(lambda left, right: apply(unpack_all(left), unpack_all(right)), name)
        if not has_same_encoding(left, right):
            return _set_name(
                lambda left, right: encode(
                    np.asarray(apply(unpack_all(left), unpack_all(right))), like, bits
                ),
                name,
            )

        def by_words(left: Any, right: Any) -> Any:
            shape = broadcast_shapes(left.shape, right.shape)
            x, y = as_contiguous(broadcast(left, shape)), as_contiguous(broadcast(right, shape))
            result = allocate(like, bits, shape)
            for at in range(0, result.size * bits, 64):
                count = min(64, result.size * bits - at)
                first = memory.read_bits(x._storage, x._offset * bits + at, count)
                second = memory.read_bits(y._storage, y._offset * bits + at, count)
                memory.write_bits(result._storage, at, apply(first, second), memory.low_mask(count))
            return result

        return _set_name(by_words, name)


def _overload_in_place(name: str) -> None:
    in_place = f"i{name.rstrip('_')}"
    apply, update = getattr(operator, name), getattr(operator, in_place)

    def by_words(left: Any, right: Any) -> Any:
        left[...] = apply(left, broadcast(right, left.shape))
        return left

    def by_values(left: Any, right: Any) -> Any:
        left[...] = update(left.unpack(), unpack_all(right))
        return left

    # Naming the target puts this before Numba's own rule, which crashes on `plain += packed`.
    @overload(update, target="cpu")
    def overload_update(left: Any, right: Any) -> Any:
        if isinstance(left, types.Array) and is_packed(right):
            return _set_name(lambda left, right: update(left, right.unpack()), in_place)
        if isinstance(left, (types.Number, types.Boolean)) and is_packed(right):
            return _set_name(lambda left, right: apply(left, right), in_place)
        if not (is_packed(left) and _is_operand(right)):
            return None
        require_mutable(left)
        whole = name in _BITWISE and has_same_encoding(left, right)
        return _set_name(by_words if whole else by_values, in_place)


for _name in _BITWISE + _ARITHMETIC + _COMPARISONS:
    _overload_binary(_name)
for _name in _BITWISE + _ARITHMETIC:
    _overload_in_place(_name)


@overload(operator.invert)
def _invert(array: Any) -> Any:
    if not is_packed(array):
        return None
    like, bits = array.contiguous_type, array.packed_bits
    if array.dtype == types.uint8:
        return lambda array: ~array.unpack()  # NumPy's result sets the high bits, so cannot fit.
    if not has_same_encoding(array, array):
        return lambda array: encode(~array.unpack(), like, bits)

    def by_bytes(array: Any) -> Any:
        result = array.copy()
        storage, spare = result._storage, -array.size * bits & 7
        for k in range(len(storage)):
            storage[k] ^= 255
        if spare:
            storage[-1] &= 255 >> spare
        return result

    return by_bytes


def _overload_by_unpacking(function: Any) -> Any:
    def unpacked(array: Any) -> Any:
        if is_packed(array):
            return _set_name(lambda array: function(array.unpack()), function.__name__)
        return None

    overload(function, target="cpu")(unpacked)
    return unpacked


for _function in (operator.neg, operator.pos, np.asarray, np.flatnonzero, np.where):
    _overload_by_unpacking(_function)
for _name in "argmax argmin cumsum max mean min nonzero".split():
    overload_method(PackedArrayType, _name)(_overload_by_unpacking(getattr(np, _name)))


@overload_method(PackedArrayType, "astype")
def _astype(array: Any, dtype: Any) -> Any:
    return lambda array, dtype: array.unpack().astype(dtype)


@overload(np.copy, target="cpu")
def _copy(array: Any) -> Any:
    return (lambda array: array.copy()) if is_packed(array) else None


@overload(np.shape, target="cpu")
def _shape(array: Any) -> Any:
    return (lambda array: array.shape) if is_packed(array) else None
