"""This module implements `__array_ufunc__` and `__array_function__` for packed arrays.

Results always have NumPy's values. A result is packed only if every possible value fits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ast_tools.packed import codec
from ast_tools.packed.elements import Elements

_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)


def apply_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a ufunc, and so any operator, that has a packed input or output."""
    outputs = kwargs.get("out", ())
    if method == "__call__" and ufunc in _BITWISE and kwargs.keys() <= {"out"}:
        like = _common_encoding(ufunc, inputs)
        if like is not None and not outputs:
            return _apply_bitwise(ufunc, inputs, like)
        shape = np.broadcast_shapes(*map(np.shape, inputs))
        if like is not None and like._has_same_encoding(outputs[0], shape):
            outputs[0][...] = _apply_bitwise(ufunc, inputs, like)
            return outputs[0]
    values, options = (
        _unpack_all(inputs),
        {key: _unpack_all(item) for key, item in kwargs.items()},
    )
    result = getattr(ufunc, method)(*values, **options)
    if method == "at" and isinstance(inputs[0], Elements):
        inputs[0][values[1]] = values[0][values[1]]  # `ufunc.at` changed only the unpacked copy.
    if not outputs:
        return result
    results = list(result) if isinstance(result, tuple) else [result]
    for place, output in enumerate(outputs):
        if isinstance(output, Elements):
            output[...] = results[place]
            results[place] = output
    return tuple(results) if isinstance(result, tuple) else results[0]


def _common_encoding(ufunc: Any, inputs: tuple[Any, ...]) -> Elements | None:
    """Return an input whose encoding and dtype hold any result of this bitwise ufunc, or None."""
    like = next((item for item in inputs if isinstance(item, Elements)), None)
    if like is None or (ufunc is np.invert and like.dtype.kind == "u"):
        return None

    def agrees(item: Any) -> bool:
        if isinstance(item, Elements):
            return item._bits == like._bits and item.dtype == like.dtype
        return isinstance(item, (bool, np.bool_)) and like.dtype.kind == "b"

    return like if all(map(agrees, inputs)) else None


def _apply_bitwise(ufunc: Any, inputs: tuple[Any, ...], like: Elements) -> Elements:
    if not all(like._has_same_encoding(item, like.shape) for item in inputs):
        codes = codec.to_codes(ufunc(*_unpack_all(inputs)), like._bits, like.dtype)
        return like._with_storage(codec.encode(codes, like._bits), codes.shape)
    data = codec.clear_padding(ufunc(*map(_aligned_bytes, inputs)), like.size * like._bits)
    return like._with_storage(data, like.shape)


def _aligned_bytes(array: Elements) -> np.ndarray:
    in_place = array._view.is_contiguous() and array._view.offset * array._bits % 8 == 0
    return array.storage if in_place else array._to_bytes()


def _unpack_all(value: Any, writable: bool = True) -> Any:
    if isinstance(value, Elements):
        values = value.unpack()
        values.flags.writeable = writable
        return values
    if type(value) in (tuple, list):
        return type(value)(_unpack_all(item, writable) for item in value)
    return value


def _ones_like(array: Elements) -> Elements:
    ones = _zeros_like(array)
    ones.fill(1)
    return ones


def _zeros_like(array: Elements) -> Elements:
    return array._with_storage(np.zeros(array.nbytes, np.uint8), array.shape)


def _count_nonzero(array: Elements) -> int:
    return array._count_ones() if array._bits == 1 else int(np.count_nonzero(array.unpack()))


# Our own version of each NumPy function, which runs if a packed array is the only argument.
_DIRECT: dict[Any, Callable[[Elements], Any]] = {
    np.all: Elements.all,
    np.any: Elements.any,
    np.copy: Elements.copy,
    np.count_nonzero: _count_nonzero,
    np.empty_like: _zeros_like,
    np.ndim: lambda array: array.ndim,
    np.ones_like: _ones_like,
    np.ravel: Elements.ravel,
    np.shape: lambda array: array.shape,
    np.size: lambda array: array.size,
    np.sum: Elements.sum,
    np.zeros_like: _zeros_like,
}


def apply_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a NumPy function that has a packed argument."""
    if function in _DIRECT and len(args) == 1 and not kwargs:
        return _DIRECT[function](args[0])
    if function in (np.shares_memory, np.may_share_memory):
        return function(*(a.storage if isinstance(a, Elements) else a for a in args), **kwargs)
    # The copies are read-only, so that a function that writes its argument fails, where it would
    # otherwise change only the copy.
    options = {key: _unpack_all(item, writable=False) for key, item in kwargs.items()}
    return function(*_unpack_all(args, writable=False), **options)
