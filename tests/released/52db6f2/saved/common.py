"""`common`, with its macros expanded."""

from ast_tools.backend import compiler
from ast_tools.runtime.bits import (
    aligned_word,
    aligned_words,
    load_word,
    low_bits,
    popcount,
    whole_words,
    word_at,
)

native = compiler(fastmath=False, boundscheck=False, error_model="python")


@native
def common(a, b):
    count = 0
    i_first = 0
    while i_first < len(a):
        i_words = min((len(a) - i_first) // 64, whole_words(a, i_first), whole_words(b, i_first))
        if aligned_words(a, i_first) and aligned_words(b, i_first):
            for word in range(i_words):
                count += popcount(aligned_word(a, i_first, word) & aligned_word(b, i_first, word))
        else:
            for word in range(i_words):
                count += popcount(word_at(a, i_first, word) & word_at(b, i_first, word))
        i_first += 64 * i_words
        if i_first < len(a):
            i_length = min(len(a) - i_first, 64)
            active = low_bits(i_length)
            count += popcount(load_word(a, i_first) & load_word(b, i_first) & active)
            i_first += i_length
    return count
