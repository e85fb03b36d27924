"""These are the CPython forms of the word functions, and also their definitions."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ast_tools.packed import PackedArray

Index = int | tuple[int, ...]
_ALL = 2**64 - 1
WRONG_ARRAY = "words come from arrays of one bit an element or of bool, with an index on each axis"
NO_WORDS = "words needs an aligned run that lies inside its row"


def low_bits(count: int) -> np.uint64:
    """Return a word with its lowest `count` bits set, where `count` is clamped to 0 to 64."""
    return np.uint64((1 << min(max(int(count), 0), 64)) - 1)


def popcount(word: Any) -> np.int64:
    return np.int64((int(word) & _ALL).bit_count())


def spread(flag: Any) -> np.uint64:
    """Return a word with every bit set if `flag` is true, and with none if not."""
    return np.uint64(_ALL if flag else 0)


def placed(flag: Any, lane: int) -> np.uint64:
    """Return a word with the truth of `flag` in bit `lane`, from 0 to 63, and zeros elsewhere."""
    return np.uint64(bool(flag) << int(lane))


def bit_at(word: Any, lane: int) -> np.bool_:
    """Whether this bit, from 0 to 63, is set."""
    return np.bool_(int(word) >> int(lane) & 1)


def load_word(array: Any, index: Index, count: int = 64) -> np.uint64:
    """Return the first `count` elements of a run as a word, with zeros above them.

    A negative index wraps, element by element. An element outside the row reads as zero.
    """
    row, start = _split_index(array, index)
    lanes = _active_lanes(row, start, low_bits(count))
    return np.bitwise_or.reduce(
        np.uint64(1) << lanes[np.asarray(row[lanes.astype(int) + start]) != 0]
    )


def store_word(array: Any, index: Index, word: Any, mask: Any = _ALL) -> None:
    """Store the masked bits of a word in a run, and change nothing else.

    A negative index wraps, element by element. An element outside the row is skipped.
    """
    row, start = _split_index(array, index)
    lanes = _active_lanes(row, start, mask)
    row[lanes.astype(int) + start] = np.uint64(int(word) & _ALL) >> lanes & np.uint64(1)


def whole_words(array: Any, index: Index) -> int:
    """Count the words that `word_at` can read from a run: none unless it is contiguous bits."""
    row, start = _split_index(array, index)
    return max(len(row) - start, 0) // 64 if _is_contiguous(row, start) else 0


def head_length(array: Any, index: Index) -> int:
    """Count a run's elements before a byte boundary: 0 to 7, and 0 if it is not contiguous."""
    row, start = _split_index(array, index)
    return -(row._view.offset + start) % 8 if _is_contiguous(row, start) else 0


def aligned_words(array: Any, index: Index) -> int:
    """Like `whole_words`, but 0 unless the run starts on a byte boundary, as `words` needs."""
    return 0 if head_length(array, index) else whole_words(array, index)


def word_at(array: Any, index: Index, number: int) -> np.uint64:
    """Return 64 elements of a contiguous run, from element `64 * number` on, at any alignment.

    Compiled code checks nothing: all 64 must lie inside the row.
    """
    row, start = _split_index(array, index)
    if not 0 <= number < whole_words(row, start):
        raise ValueError("word_at needs a contiguous run that lies inside its row")
    return load_word(row, start + 64 * int(number))


def aligned_word(array: Any, index: Index, number: int) -> np.uint64:
    """Like `word_at`, for a run that starts on a byte, so that compiled code need not shift."""
    if not 0 <= number < aligned_words(array, index):
        raise ValueError("aligned_word needs a contiguous run that starts on a byte")
    return word_at(array, index, number)


def words(array: Any, index: Index, count: int) -> np.ndarray:
    """Return the first `count` words of an aligned run, as a `uint64` view of the storage."""
    row, start = _split_index(array, index)
    if not 0 <= count <= aligned_words(row, start):
        raise ValueError(NO_WORDS)
    return row[start : start + 64 * count].storage.view("<u8") if count else np.empty(0, np.uint64)


def _split_index(array: Any, index: Index) -> tuple[Any, int]:
    keys = index if isinstance(index, tuple) else (index,)
    one_bit = array._bits == 1 if isinstance(array, PackedArray) else array.dtype == np.bool_
    if not one_bit or len(keys) != array.ndim:
        raise TypeError(WRONG_ARRAY)
    if not all(-size <= key < size for key, size in zip(keys[:-1], array.shape, strict=False)):
        return np.empty(0, np.bool_), 0
    return array[keys[:-1]], operator.index(keys[-1])


def _is_contiguous(row: Any, start: int) -> bool:
    return isinstance(row, PackedArray) and start >= 0 and row._view.is_contiguous()


def _active_lanes(row: Any, start: int, mask: Any) -> np.ndarray:
    inside = range(max(-len(row) - start, 0), min(len(row) - start, 64))
    return np.array([lane for lane in inside if int(mask) >> lane & 1], np.uint64)
