"""`logic`, with its macros expanded."""

import numpy as np

from ast_tools.backend import compiler
from ast_tools.runtime.bits import (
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
from ast_tools.runtime.guards import guard_failed, overlap, same_view
from ast_tools.runtime.scalars import assume

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def logic(a, b, out, x, on):
    count = 0
    if (
        overlap(a, out) and not same_view(a, out)
        or overlap(out, x)
        or overlap(b, out) and not same_view(b, out)
    ):
        guard_failed(
            "logic ran untransformed: `a` and `out` overlap or `out` and `x` overlap or `b` and "
            "`out` overlap"
        )
        for i in range(len(a)):
            out[i] = (a[i] and on) != (x[i] > 4)
            if b[i]:
                out[i] = x[i] > 9
            count += out[i]
    else:
        i_first = 0
        while i_first < len(a):
            i_words = min(
                (len(a) - i_first) // 64,
                aligned_words(out, i_first),
                whole_words(a, i_first),
                whole_words(b, i_first),
            )
            out_words = words(out, i_first, i_words)
            for word in range(i_words):
                i_word = i_first + 64 * word
                passed = np.uint64(0)
                for i in range(i_word, i_word + 64):
                    assume(i >= 0)
                    passed |= placed(x[i] > 4, i - i_word)
                out_words[word] = word_at(a, i_first, word) & spread(on) ^ passed
                reached = word_at(b, i_first, word)
                passed2 = np.uint64(0)
                for i in range(i_word, i_word + 64):
                    assume(i >= 0)
                    if bit_at(reached, i - i_word):
                        passed2 |= placed(x[i] > 9, i - i_word)
                store_word(out, i_first + 64 * word, passed2, reached)
                count += popcount(word_at(out, i_first, word))
            i_first += 64 * i_words
            if i_first < len(a):
                i_length = min(len(a) - i_first, head_length(out, i_first) or 64)
                active = low_bits(i_length)
                passed = np.uint64(0)
                for i in range(i_first, i_first + i_length):
                    assume(i >= 0)
                    passed |= placed(x[i] > 4, i - i_first)
                store_word(out, i_first, load_word(a, i_first) & spread(on) ^ passed, active)
                reached = load_word(b, i_first)
                passed2 = np.uint64(0)
                for i in range(i_first, i_first + i_length):
                    assume(i >= 0)
                    if bit_at(reached, i - i_first):
                        passed2 |= placed(x[i] > 9, i - i_first)
                store_word(out, i_first, passed2, reached & active)
                count += popcount(load_word(out, i_first) & active)
                i_first += i_length
    return count
