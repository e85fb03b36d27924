"""`explain()` keeps every note of a map that has several combinators."""

import numpy as np

from ast_tools import njit, prange


def test_a_counter_does_not_hide_the_note_on_partial_arrays():
    @njit(parallel=True)
    def count_and_keep(x, kept, counts):
        k = 0
        for i in prange(len(x)):
            counts[x[i]] += 1
            if x[i] > 0:
                kept[k] = x[i]
                k += 1
        return k

    text = str(count_and_keep.explain(np.arange(9), np.arange(9), np.arange(9)))
    assert "Scan of a counter" in text
    assert "it runs on one thread when copies would cost more" in text
