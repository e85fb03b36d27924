"""These overloads are the compiled forms of the functions that `bits.python` defines."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numba import TypingError, types

from ast_tools.numba_api.extending import (
    cgutils,
    impl_ret_borrowed,
    intrinsic,
    overload,
    register_view_function,
    slicing,
)
from ast_tools.packed.native import memory
from ast_tools.packed.native.access import require_mutable
from ast_tools.packed.native.bulk import is_packed
from ast_tools.packed.native.memory import ONES
from ast_tools.packed.native.views import build_1d_array, member_types
from ast_tools.runtime.bits import python
from ast_tools.runtime.bits.python import (
    NO_WORDS,
    WRONG_ARRAY,
    aligned_words,
    head_length,
    whole_words,
)


def _check_types(array: Any, index: Any) -> None:
    is_bool = isinstance(array, types.Array) and array.dtype == types.boolean
    keys = member_types(index)
    integers = all(isinstance(key, types.Integer) for key in keys)
    if not ((is_bool or is_packed(array) and array.packed_bits == 1) and integers):
        raise TypingError(WRONG_ARRAY)
    if not keys or len(keys) != array.ndim:
        raise TypingError(WRONG_ARRAY)


@intrinsic
def _split_index(typing: Any, array: Any, index: Any) -> Any:
    """Return a run's row and start. If the row does not exist, the run starts at the row's end."""
    *leading, last = member_types(index)
    lookup = typing.resolve_value_type(operator.getitem)
    key = types.BaseTuple.from_types(leading)
    getitem = typing.resolve_function_type(lookup, (array, key), {}) if leading else None
    result = types.Tuple([getitem.return_type if getitem else array, types.intp])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_tuple = isinstance(index, types.BaseTuple)
        *values, start = cgutils.unpack_tuple(builder, args[1]) if is_tuple else args[1:]
        start = context.cast(builder, start, last, types.intp)
        if getitem:
            shape = cgutils.unpack_tuple(
                builder, context.make_helper(builder, array, args[0]).shape
            )
            for value, kind, size in zip(values, leading, shape, strict=False):
                place = context.cast(builder, value, kind, types.intp)
                place = slicing.fix_index(builder, place, size) if kind.signed else place
                start = builder.select(builder.icmp_unsigned("<", place, size), start, shape[-1])
            keys = context.cast(
                builder, context.make_tuple(builder, key, values), key, getitem.args[1]
            )
            row = context.get_function(lookup, getitem)(builder, (args[0], keys))
        else:
            row = impl_ret_borrowed(context, builder, array, args[0])
        return context.make_tuple(builder, result, [row, start])

    return result(array, index), emit


@intrinsic
def _word_view(typing: Any, storage: Any, byte: Any, count: Any) -> Any:
    kind = types.Array(types.uint64, 1, "C", readonly=not storage.mutable, aligned=False)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        owner = context.make_helper(builder, signature.args[0], args[0])
        return build_1d_array(
            context, builder, kind, owner, builder.gep(owner.data, [args[1]]), args[2]
        )

    return kind(storage, types.intp, types.intp), emit


def _overload_without_refcounts(function: Any) -> Any:
    return overload(function, jit_options={"_nrt": False, "boundscheck": False})


@_overload_without_refcounts(python.low_bits)
def _low_bits(count: Any) -> Any:
    return lambda count: memory.low_mask(np.int64(count))


@_overload_without_refcounts(python.popcount)
def _popcount(word: Any) -> Any:
    return lambda word: memory.ctpop(word)


@_overload_without_refcounts(python.spread)
def _spread(flag: Any) -> Any:
    return lambda flag: ONES if flag else np.uint64(0)


@_overload_without_refcounts(python.placed)
def _placed(flag: Any, lane: Any) -> Any:
    return lambda flag, lane: np.uint64(bool(flag)) << np.uint64(lane)


@_overload_without_refcounts(python.bit_at)
def _bit_at(word: Any, lane: Any) -> Any:
    return lambda word, lane: bool(word >> np.uint64(lane) & np.uint64(1))


@memory.jit_without_refcounts
def _load_each(row: Any, start: int, count: int) -> np.uint64:
    word = np.uint64(0)
    for lane in range(max(-len(row) - start, 0), min(len(row) - start, count)):
        word |= np.uint64(row[start + lane] != 0) << np.uint64(lane)
    return word


@memory.jit_without_refcounts
def _store_each(row: Any, start: int, word: np.uint64, mask: np.uint64) -> None:
    for lane in range(max(-len(row) - start, 0), min(len(row) - start, 64)):
        if mask >> np.uint64(lane) & np.uint64(1):
            row[start + lane] = word >> np.uint64(lane) & np.uint64(1)


@_overload_without_refcounts(python.load_word)
def _load_word(array: Any, index: Any, count: Any = 64) -> Any:
    _check_types(array, index)

    def from_bytes(array: Any, index: Any, count: Any = 64) -> Any:
        row, start = _split_index(array, index)
        return _load_each(row, start, min(int(np.int64(count)), 64))

    def from_bits(array: Any, index: Any, count: Any = 64) -> Any:
        row, start = _split_index(array, index)
        wanted = min(int(np.int64(count)), 64, len(row) - start)
        if wanted > 0 and start >= 0 and row._contiguous:
            return memory.read_bits(row._storage, row._offset + start, wanted)
        return _load_each(row, start, wanted)

    return from_bits if is_packed(array) else from_bytes


@_overload_without_refcounts(python.store_word)
def _store_word(array: Any, index: Any, word: Any, mask: Any = ONES) -> Any:
    _check_types(array, index)
    require_mutable(array)

    def to_bytes(array: Any, index: Any, word: Any, mask: Any = ONES) -> None:
        row, start = _split_index(array, index)
        _store_each(row, start, np.uint64(word), np.uint64(mask))

    def to_bits(array: Any, index: Any, word: Any, mask: Any = ONES) -> None:
        row, start = _split_index(array, index)
        if start >= 0 and row._contiguous:
            inside = np.uint64(mask) & memory.low_mask(len(row) - start)
            memory.write_bits(row._storage, row._offset + start, np.uint64(word), inside)
        else:
            _store_each(row, start, np.uint64(word), np.uint64(mask))

    return to_bits if is_packed(array) else to_bytes


@_overload_without_refcounts(python.whole_words)
def _whole_words(array: Any, index: Any) -> Any:
    _check_types(array, index)

    def measure(array: Any, index: Any) -> int:
        row, start = _split_index(array, index)
        return max(len(row) - start, 0) >> 6 if start >= 0 and row._contiguous else 0

    return measure if is_packed(array) else lambda array, index: 0


@_overload_without_refcounts(python.head_length)
def _head_length(array: Any, index: Any) -> Any:
    _check_types(array, index)

    def measure(array: Any, index: Any) -> int:
        row, start = _split_index(array, index)
        return -(row._offset + start) & 7 if start >= 0 and row._contiguous else 0

    return measure if is_packed(array) else lambda array, index: 0


@_overload_without_refcounts(python.aligned_words)
def _aligned_words(array: Any, index: Any) -> Any:
    return lambda array, index: 0 if head_length(array, index) else whole_words(array, index)


@_overload_without_refcounts(python.word_at)
def _word_at(array: Any, index: Any, number: Any) -> Any:
    _check_types(array, index)

    def from_bits(array: Any, index: Any, number: Any) -> Any:
        row, start = _split_index(array, index)
        return memory.read_word(row._storage, row._offset + start, np.int64(number))

    # A plain array never gets here, but the branch that holds the call must compile for one.
    return from_bits if is_packed(array) else lambda array, index, number: np.uint64(0)


@_overload_without_refcounts(python.aligned_word)
def _aligned_word(array: Any, index: Any, number: Any) -> Any:
    def read(array: Any, index: Any, number: Any) -> Any:
        row, start = _split_index(array, index)
        return memory.load64(row._storage, (row._offset + start >> 3) + 8 * np.int64(number))

    return read if is_packed(array) else lambda array, index, number: np.uint64(0)


@overload(python.words)
def _words(array: Any, index: Any, count: Any) -> Any:
    _check_types(array, index)

    def of_bits(array: Any, index: Any, count: Any) -> Any:
        row, start = _split_index(array, index)
        if not 0 <= count <= aligned_words(array, index):
            raise ValueError(NO_WORDS)
        return _word_view(row._storage, row._offset + start >> 3, count)

    def of_bytes(array: Any, index: Any, count: Any) -> Any:
        if count:
            raise ValueError(NO_WORDS)
        return _word_view(array, 0, 0)

    return of_bits if is_packed(array) else of_bytes


# Numba's alias analysis finds `words(...)` by its defining module, `bits.words(...)` by `bits`.
register_view_function(python.__name__, "words")
register_view_function("ast_tools.runtime.bits", "words")
