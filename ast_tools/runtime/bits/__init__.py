"""These functions process boolean elements 64 at a time, for loops that were bit-sliced.

Every function works in CPython and in compiled code. An array is a packed one of one bit per
element, or a plain `bool` one. An index is an integer or a tuple, with one member for each axis,
and a run of elements goes from it along the last axis. Element `k` of a run is bit `k` of a word.

`load_word` and `store_word` take any run. On contiguous bits, LLVM can vectorize this form:

    count = min(n // 64, whole_words(a, i), aligned_words(out, i))
    target = words(out, i, count)
    for k in range(count):
        target[k] = ~word_at(a, i, k)

A run whose other indices lie outside the array is empty, since a word may be read for elements
that a test in the user's loop would have skipped.
"""

from ast_tools.runtime.bits import compiled  # noqa: F401  (it registers itself)
from ast_tools.runtime.bits.python import (
    aligned_word,
    aligned_words,
    bit_at,
    head_length,
    load_word,
    low_bits,
    placed,
    popcount,
    spread,
    store_word,
    whole_words,
    word_at,
    words,
)

__all__ = [
    "aligned_word",
    "aligned_words",
    "bit_at",
    "head_length",
    "load_word",
    "low_bits",
    "placed",
    "popcount",
    "spread",
    "store_word",
    "whole_words",
    "word_at",
    "words",
]
