"""`Copies` duplicates a call's arguments, and keeps the memory layout of the originals."""

from __future__ import annotations

import copy
import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from types import ModuleType
from typing import Any

import numpy as np
from numba.typed import Dict, List

from ast_tools.packed.array import PackedArray, assemble

Args = Sequence[Any]
Kwargs = Mapping[str, Any]

_PAGE = 4096  # A copy keeps its offset in a page: vector loads and cache sets depend on it.
_IMMUTABLE = (int, float, complex, str, bytes, range, slice, np.generic, np.dtype, Enum, ModuleType)


class TooLarge(Exception):
    """The arrays among the arguments cover more memory than their copies may take."""


class Uncopyable(TypeError):
    def __init__(self, value: object) -> None:
        self.kind = type(value).__name__
        super().__init__(
            f"cannot copy an argument of type {self.kind}, and each contender needs its own: "
            "pass the arrays that it holds"
        )


@dataclass(frozen=True, eq=False)
class Block:
    """A range of memory that some arrays share, and a copy of it."""

    address: int
    original: np.ndarray
    copy: np.ndarray

    def restore(self) -> None:
        np.copyto(self.copy, self.original)


class Copies:
    """Copied arguments, with the same strides, alignment and overlaps. Originals are only read."""

    def __init__(self, args: Args, kwargs: Kwargs, limit: float = math.inf) -> None:
        self._given = tuple(args), dict(kwargs)
        self.has_objects = False  # whether any argument holds a mutable object other than an array
        arrays: list[np.ndarray] = []

        def collect(array: np.ndarray) -> np.ndarray:
            arrays.append(array)
            return array

        self._copy_arguments(collect)
        ranges = _address_ranges(arrays)
        self.size = sum(high - low for low, high in ranges)  # in bytes
        if self.size > limit:
            raise TooLarge
        self.blocks = [_copy_block(low, high) for low, high in ranges]
        self._views = {_identity(array): self._view_of_copy(array) for array in arrays}
        self.renew()

    def renew(self) -> None:
        """Copy the lists, signals and other objects afresh, but reuse the copies of the arrays."""
        self.args, self.kwargs = self._copy_arguments(lambda array: self._views[_identity(array)])

    def changed(self) -> set[int]:
        """Return the indices of the blocks that now differ from their originals."""
        return {at for at, b in enumerate(self.blocks) if not np.array_equal(b.copy, b.original)}

    def _view_of_copy(self, array: np.ndarray) -> np.ndarray:
        if array.size:
            address = array.ctypes.data
            block = next(b for b in reversed(self.blocks) if b.address <= address)
            offset = address - block.address
            view = np.ndarray(array.shape, array.dtype, block.copy, offset, array.strides)
        else:
            view = np.empty_like(array)
        view = view.view(type(array))
        view.flags.writeable = array.flags.writeable
        return view

    def _copy_arguments(self, copy_array: Callable[[np.ndarray], Any]) -> tuple[Args, Kwargs]:
        copier, (args, kwargs) = _Copier(copy_array), self._given
        copies = copier.copy(args), {name: copier.copy(value) for name, value in kwargs.items()}
        self.has_objects = copier.has_objects
        return copies


class _Copier:
    """Copies each value once. It is in no reference cycle, so the originals are soon let go."""

    def __init__(self, copy_array: Callable[[np.ndarray], Any]) -> None:
        self._copy_array, self.has_objects = copy_array, False
        # Keep each original alive: a typed list yields new objects, whose ids could be reused.
        self._done: dict[int, tuple[object, object]] = {}

    def copy(self, value: Any) -> Any:
        if id(value) not in self._done:
            self._done[id(value)] = value, self._copy_new(value)
        return self._done[id(value)][1]

    def _copy_new(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject:
                raise TypeError("an array of Python objects cannot be passed to a kernel")
            return self._copy_array(value)
        if isinstance(value, PackedArray):
            storage = self._copy_array(value._storage)
            return assemble(storage, value._bits, value._dtype, value._view)
        if isinstance(value, tuple):
            return getattr(type(value), "_make", tuple)(map(self.copy, value))
        is_constant = value is None or isinstance(value, _IMMUTABLE) or callable(value)
        if is_constant and not isinstance(value, np.void):
            return value
        self.has_objects = True
        return _copy_object(value, self.copy)


def _copy_object(value: Any, copy_member: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [copy_member(item) for item in value]
    if isinstance(value, List):
        items = List.empty_list(value._dtype) if value._typed else List()
        for item in value:
            items.append(copy_member(item))
        return items
    if isinstance(value, Dict):
        kind = value._dict_type
        pairs = Dict.empty(kind.key_type, kind.value_type) if kind else Dict()
        for key, item in value.items():
            pairs[key] = copy_member(item)
        return pairs
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error) as error:
        raise Uncopyable(value) from error


def _identity(array: np.ndarray) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.dtype, array.flags.writeable


def _address_ranges(arrays: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    """Return the address ranges that the arrays cover, in order, with overlaps merged."""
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


def _copy_block(low: int, high: int) -> Block:
    original = np.asarray((ctypes.c_uint8 * (high - low)).from_address(low))
    original.flags.writeable = False
    room = np.empty(high - low + _PAGE, np.uint8)
    start = (low - room.ctypes.data) % _PAGE
    block = Block(low, original, room[start : start + high - low])
    block.restore()
    return block
