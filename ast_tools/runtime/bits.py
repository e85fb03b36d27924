"""Boolean elements 64 at a time, for loops that were rewritten into words.

Every function works in CPython and in compiled code. An array is a packed one of one bit an
element, or a plain `bool` one. An index is an integer or a tuple, with one member for each axis,
and a run of elements goes from it along the last axis. Element `k` of a run is bit `k` of a word.

`load_word` and `store_word` are right for any run. LLVM vectorises the other two forms:

    if is_contiguous(a, i) and is_aligned(out, i):
        target = words(out, i, n // 64)
        for k in range(n // 64):
            target[k] = ~word_at(a, i, k)
"""

from __future__ import annotations

import importlib
import operator
from typing import Any

import numpy as np

from ast_tools.packed import PackedArray

__all__ = [
    "head_length",
    "is_aligned",
    "is_contiguous",
    "leading_zeros",
    "load_word",
    "low_bits",
    "popcount",
    "store_word",
    "trailing_zeros",
    "word_at",
    "words",
]

Index = int | tuple[int, ...]
_ALL = 2**64 - 1
_WRONG_ARRAY = "words come from arrays of one bit an element or of bool, with an index on each axis"
_NO_WORDS = "words needs an aligned run that lies inside its row"


def low_bits(count: int) -> np.uint64:
    """A word with its lowest `count` bits set: none below 1, and all from 64."""
    return np.uint64((1 << min(max(int(count), 0), 64)) - 1)


def popcount(word: Any) -> np.int64:
    """The number of set bits."""
    return np.int64((int(word) & _ALL).bit_count())


def trailing_zeros(word: Any) -> np.int64:
    """The place of the lowest set bit, or 64."""
    return popcount(~int(word) & int(word) - 1)


def leading_zeros(word: Any) -> np.int64:
    """The clear bits above the highest set one, or 64."""
    return np.int64(64 - (int(word) & _ALL).bit_length())


def load_word(array: Any, index: Index, count: int = 64) -> np.uint64:
    """The first `count` elements of a run, with zeros above them.

    A negative place wraps, element by element. One outside the row reads as zero.
    """
    row, start = _split(array, index)
    lanes = _lanes(row, start, low_bits(count))
    return np.bitwise_or.reduce(
        np.uint64(1) << lanes[np.asarray(row[lanes.astype(int) + start]) != 0]
    )


def store_word(array: Any, index: Index, word: Any, mask: Any = _ALL) -> None:
    """Store the masked bits of a word in a run, and change nothing else.

    A negative place wraps, element by element. One outside the row is skipped.
    """
    row, start = _split(array, index)
    lanes = _lanes(row, start, mask)
    row[lanes.astype(int) + start] = np.uint64(int(word) & _ALL) >> lanes & np.uint64(1)


def is_contiguous(array: Any, index: Index) -> bool:
    """Whether the run is neighbouring bits, as `word_at` needs. Never so for a plain array."""
    row, start = _split(array, index)
    return isinstance(row, PackedArray) and start >= 0 and row._view.is_contiguous()


def head_length(array: Any, index: Index) -> int:
    """How many elements of a contiguous run, 0 to 7, come before it is aligned; 0 for any other."""
    row, start = _split(array, index)
    return -(row._view.offset + start) % 8 if is_contiguous(row, start) else 0


def is_aligned(array: Any, index: Index) -> bool:
    """Whether the run is contiguous and starts on a byte, as `words` needs."""
    return is_contiguous(array, index) and head_length(array, index) == 0


def word_at(array: Any, index: Index, number: int) -> np.uint64:
    """Elements `64 * number` onwards of a contiguous run, at any alignment.

    Compiled code checks nothing: all 64 must lie inside the row.
    """
    row, start = _split(array, index)
    if not (is_contiguous(row, start) and 0 <= number < (len(row) - start) // 64):
        raise ValueError("word_at needs a contiguous run that lies inside its row")
    return load_word(row, start + 64 * int(number))


def words(array: Any, index: Index, count: int) -> np.ndarray:
    """The first `count` words of an aligned run, as a `uint64` view of the storage."""
    row, start = _split(array, index)
    if count and not (is_aligned(row, start) and 0 < count <= (len(row) - start) // 64):
        raise ValueError(_NO_WORDS)
    return row[start : start + 64 * count].storage.view("<u8") if count else np.empty(0, np.uint64)


def _split(array: Any, index: Index) -> tuple[Any, int]:
    keys = index if isinstance(index, tuple) else (index,)
    one_bit = array._bits == 1 if isinstance(array, PackedArray) else array.dtype == np.bool_
    if not one_bit or len(keys) != array.ndim:
        raise TypeError(_WRONG_ARRAY)
    return array[keys[:-1]], operator.index(keys[-1])


def _lanes(row: Any, start: int, mask: Any) -> np.ndarray:
    inside = range(max(-len(row) - start, 0), min(len(row) - start, 64))
    return np.array([lane for lane in inside if int(mask) >> lane & 1], np.uint64)


# Imported for its effect, and last because it refers to the functions above.
importlib.import_module("ast_tools.runtime.bits_native")
