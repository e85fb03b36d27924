"""Copies of a call's arguments that lie in memory as the originals do."""

from __future__ import annotations

import copy
import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from types import ModuleType
from typing import Any

import numpy as np
from numba.typed import Dict, List

from ast_tools.packed.array import PackedArray, assemble

_PAGE = 4096  # A copy keeps its place in a page: vector loads and cache sets depend on it.
_IMMUTABLE = (int, float, complex, str, bytes, range, slice, np.generic, np.dtype, Enum, ModuleType)


@dataclass(frozen=True, eq=False)
class Block:
    """A stretch of memory that some arrays share, and a copy of it."""

    address: int
    original: np.ndarray
    copy: np.ndarray

    def restore(self) -> None:
        np.copyto(self.copy, self.original)


class Copies:
    """Arrays keep their strides, alignment and overlaps. The originals are only ever read."""

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._given = tuple(args), dict(kwargs)
        self.has_objects = False  # mutable ones, other than arrays
        arrays: list[np.ndarray] = []

        def noted(array: np.ndarray) -> np.ndarray:
            arrays.append(array)
            return array

        self._rebuilt(noted)
        self.blocks = [_block(low, high) for low, high in _stretches(arrays)]
        self._twins = {_identity(array): self._twin(array) for array in arrays}
        self.renew()

    def renew(self) -> None:
        """Make the lists, signals and other objects anew, round the same arrays."""
        self.args, self.kwargs = self._rebuilt(lambda array: self._twins[_identity(array)])

    def changed(self) -> set[int]:
        """The places in `blocks` of those that no longer hold what the originals do."""
        same = (np.array_equal(block.copy, block.original) for block in self.blocks)
        return {at for at, is_same in enumerate(same) if not is_same}

    def _twin(self, array: np.ndarray) -> np.ndarray:
        if array.size:
            address = array.ctypes.data
            block = next(b for b in reversed(self.blocks) if b.address <= address)
            offset = address - block.address
            twin = np.ndarray(array.shape, array.dtype, block.copy, offset, array.strides)
        else:
            twin = np.empty_like(array)
        twin = twin.view(type(array))
        twin.flags.writeable = array.flags.writeable
        return twin

    def _rebuilt(
        self, twin: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # Each original is held too: a typed list gives out new objects, whose ids would be reused.
        done: dict[int, tuple[object, object]] = {}

        def once(value: Any) -> Any:
            if id(value) not in done:
                done[id(value)] = value, made(value)
            return done[id(value)][1]

        def made(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                if value.dtype.hasobject:
                    raise TypeError("an array of Python objects cannot be passed to a kernel")
                return twin(value)
            if isinstance(value, PackedArray):
                return assemble(twin(value._storage), value._bits, value._dtype, value._view)
            if isinstance(value, tuple):
                return getattr(type(value), "_make", tuple)(map(once, value))
            is_constant = value is None or isinstance(value, _IMMUTABLE) or callable(value)
            if is_constant and not isinstance(value, np.void):
                return value
            self.has_objects = True
            return _container(value, once)

        args, kwargs = self._given
        return once(args), {name: once(value) for name, value in kwargs.items()}


def _container(value: Any, member: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [member(item) for item in value]
    if isinstance(value, List):
        items = List.empty_list(value._dtype) if value._typed else List()
        for item in value:
            items.append(member(item))
        return items
    if isinstance(value, Dict):
        kind = value._dict_type
        pairs = Dict.empty(kind.key_type, kind.value_type) if kind else Dict()
        for key, item in value.items():
            pairs[key] = member(item)
        return pairs
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error) as error:
        raise TypeError(
            f"cannot copy an argument of type {type(value).__name__}, and each contender needs "
            "its own: pass the arrays that it holds"
        ) from error


def _identity(array: np.ndarray) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.dtype, array.flags.writeable


def _stretches(arrays: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    """The ranges of addresses that the arrays reach, those that overlap joined, in order."""
    joined: list[tuple[int, int]] = []
    for low, high in sorted(_bounds(array) for array in arrays if array.size):
        if joined and low < joined[-1][1]:
            joined[-1] = joined[-1][0], max(high, joined[-1][1])
        else:
            joined.append((low, high))
    return joined


def _bounds(array: np.ndarray) -> tuple[int, int]:
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data
    low, high = (start + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
    return low, high + array.itemsize


def _block(low: int, high: int) -> Block:
    original = np.asarray((ctypes.c_uint8 * (high - low)).from_address(low))
    original.flags.writeable = False
    room = np.empty(high - low + _PAGE, np.uint8)
    start = (low - room.ctypes.data) % _PAGE
    block = Block(low, original, room[start : start + high - low])
    block.restore()
    return block
