"""Operators and NumPy functions on whole packed arrays, with the results that Python gives."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numba import types

from ast_tools.numba_api.extending import overload, overload_method
from ast_tools.packed.native import memory
from ast_tools.packed.native.access import require_mutable
from ast_tools.packed.native.bulk import allocate, dense, encode, is_packed, plain, same_bits
from ast_tools.packed.native.model import PackedArrayType
from ast_tools.packed.native.views import broadcast, joint_shape

_BITWISE = "and_ or_ xor".split()
_ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift".split()
_COMPARISONS = "eq ne lt le gt ge".split()


def _named(function: Any, name: str) -> Any:
    """Symbols come from names and argument types, and cached code must not mix up two of these."""
    function.__name__ = function.__qualname__ = f"packed_{name}"
    return function


def _is_operand(kind: Any) -> bool:
    return is_packed(kind) or isinstance(kind, (types.Array, types.Number, types.Boolean))


def _stays_packed(model: Any, other: Any) -> bool:
    if is_packed(other):
        return (model.packed_bits, model.dtype) == (other.packed_bits, other.dtype)
    return isinstance(other, types.Boolean) and model.dtype == types.boolean


def _binary(name: str) -> None:
    apply = getattr(operator, name)

    @overload(apply)
    def binary(left: Any, right: Any) -> Any:
        if not (is_packed(left) or is_packed(right)) or not all(map(_is_operand, (left, right))):
            return None
        model, other = (left, right) if is_packed(left) else (right, left)
        like, bits = model.fresh, model.packed_bits
        if name not in _BITWISE or not _stays_packed(model, other):
            return _named(lambda left, right: apply(plain(left), plain(right)), name)
        if not same_bits(left, right):
            return _named(
                lambda left, right: encode(
                    np.asarray(apply(plain(left), plain(right))), like, bits
                ),
                name,
            )

        def by_words(left: Any, right: Any) -> Any:
            shape = joint_shape(left.shape, right.shape)
            x, y = dense(broadcast(left, shape)), dense(broadcast(right, shape))
            result = allocate(like, bits, shape)
            for at in range(0, result.size * bits, 64):
                count = min(64, result.size * bits - at)
                first = memory.read_bits(x._storage, x._offset * bits + at, count)
                second = memory.read_bits(y._storage, y._offset * bits + at, count)
                memory.write_bits(result._storage, at, apply(first, second), memory.low_mask(count))
            return result

        return _named(by_words, name)


def _in_place(name: str) -> None:
    in_place = f"i{name.rstrip('_')}"
    apply, update = getattr(operator, name), getattr(operator, in_place)

    def by_words(left: Any, right: Any) -> Any:
        left[...] = apply(left, broadcast(right, left.shape))
        return left

    def by_values(left: Any, right: Any) -> Any:
        left[...] = update(left.unpack(), plain(right))
        return left

    # Naming the target puts this before Numba's own rule, which crashes on `plain += packed`.
    @overload(update, target="cpu")
    def updated(left: Any, right: Any) -> Any:
        if isinstance(left, types.Array) and is_packed(right):
            return _named(lambda left, right: update(left, right.unpack()), in_place)
        if isinstance(left, (types.Number, types.Boolean)) and is_packed(right):
            return _named(lambda left, right: apply(left, right), in_place)
        if not (is_packed(left) and _is_operand(right)):
            return None
        require_mutable(left)
        whole = name in _BITWISE and same_bits(left, right)
        return _named(by_words if whole else by_values, in_place)


for _name in _BITWISE + _ARITHMETIC + _COMPARISONS:
    _binary(_name)
for _name in _BITWISE + _ARITHMETIC:
    _in_place(_name)


@overload(operator.invert)
def _invert(array: Any) -> Any:
    if not is_packed(array):
        return None
    like, bits = array.fresh, array.packed_bits
    if array.dtype == types.uint8:
        return lambda array: ~array.unpack()
    if not same_bits(array, array):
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


def _on_values(function: Any) -> Any:
    def unpacked(array: Any) -> Any:
        if is_packed(array):
            return _named(lambda array: function(array.unpack()), function.__name__)
        return None

    overload(function, target="cpu")(unpacked)
    return unpacked


for _function in (operator.neg, operator.pos, np.asarray, np.flatnonzero, np.where):
    _on_values(_function)
for _name in "argmax argmin cumsum max mean min nonzero".split():
    overload_method(PackedArrayType, _name)(_on_values(getattr(np, _name)))


@overload_method(PackedArrayType, "astype")
def _astype(array: Any, dtype: Any) -> Any:
    return lambda array, dtype: array.unpack().astype(dtype)


@overload(np.copy, target="cpu")
def _copy(array: Any) -> Any:
    return (lambda array: array.copy()) if is_packed(array) else None


@overload(np.shape, target="cpu")
def _shape(array: Any) -> Any:
    return (lambda array: array.shape) if is_packed(array) else None
