"""Packed arrays under the decorators, where elements that share a byte go to different threads."""

import numpy as np
import pytest
from numba import njit
from support import check, ints, refusal

from ast_tools import (
    Blocks,
    DependenceError,
    Packed,
    bitcast,
    jit,
    pack,
    parallel_sections,
    section,
    tile,
    tile_map,
    unroll_by,
    vectorize,
)

NIBBLES = Packed(4)


def packed(bits, *shape, seed=0):
    return pack(ints(*shape, low=0, high=2**bits, dtype=np.uint8, seed=seed), Packed(bits))


def add(a, b):
    for i in range(len(a)):
        a[i] += b[i] + i


@pytest.mark.parametrize(("bits", "split"), [(2, 3), (4, 1), (2, Blocks(7))])
def test_wider_elements_with_any_split(bits, split):
    def make(length):
        return lambda: (packed(bits, length + 1)[1:], packed(bits, length, seed=1))

    check(tile_map(split)(add), make(0), make(5), *[make(200_001)] * 3)


@pytest.mark.parametrize("step", [unroll_by(3), vectorize("i", 4)], ids=["unroll_by", "vectorize"])
def test_wider_elements_in_batches(step):
    check(step(add), lambda: (packed(2, 24)[1:], packed(2, 23, seed=1)))


@pytest.mark.parametrize("backend", ["numba", "python"])
def test_lanes_of_a_loop_that_has_no_form_for_words(backend):
    @jit(backend=backend)
    @vectorize("j", 4)
    def chosen(mask, x, out):
        total = 0
        for r in range(len(mask)):
            for j in range(len(x)):
                if mask[r, j - 1]:
                    total += x[j]
                    out[j] = x[j] + r
        return total

    check(chosen, lambda: (pack(ints(3, 23) > 0), ints(23), NIBBLES.zeros(23, np.int8)))


def test_tiles_of_a_transpose():
    def transpose(a, out):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                out[j, i] = a[i, j]

    def make():
        return packed(1, 301, 403), packed(1, 403, 301)

    check(tile_map({"i": 5, "j": 3})(transpose), make)
    check(
        jit(backend="python")(tile({"i": 5, "j": 70})(transpose)),
        lambda: (packed(1, 7, 80), packed(1, 80, 7)),
    )


def test_reductions_into_packed_elements():
    @tile_map(1000)
    def tally(keys, counts, seen, parity):
        for i in range(len(keys)):
            counts[keys[i]] += 1
            seen[keys[i] // 2] |= i % 5000 == 0
            parity[keys[i]] ^= True

    def make():
        keys = ints(100_000, low=0, high=37)
        return keys, packed(4, 38)[1:], Packed().zeros(40)[3:], pack(ints(37) > 0)

    check(tally, make)


def test_a_maximum_into_packed_elements_is_refused():
    @tile_map
    def highest(keys, best):
        for i in range(len(keys)):
            best[keys[i]] = max(best[keys[i]], np.uint8(i))

    assert "best" in refusal(highest, ints(9, low=0, high=3), packed(2, 3), kind=DependenceError)


def test_sections_that_share_a_byte():
    @parallel_sections(run="must")
    def flip(a, cut, rounds):
        with section():
            for _ in range(rounds):
                for i in range(cut):
                    a[i] = not a[i]
        with section():
            for _ in range(rounds):
                for i in range(cut, len(a)):
                    a[i] = not a[i]

    for cut, length in [(3, 8), (67, 300)]:
        before = ints(length) > 0
        array = pack(before)
        flip(array, cut, 100_001)
        np.testing.assert_array_equal(array, ~before)
    assert "word_at" in flip.source()


def test_making_packed_arrays_inside_a_map():
    @tile_map(2)
    def summarise(x, raw):
        out = NIBBLES.zeros(len(x))
        for r in range(len(x)):
            signs, scratch = pack(x[r] > 0).copy(), Packed(2).zeros(3)
            scratch[1] = r
            out[r] = signs.unpack().sum() + scratch[1] + bitcast(raw[r], NIBBLES)[1]
        return out

    def make():
        return ints(9, 11), ints(9, 2, low=0, dtype=np.uint8)

    check(summarise, make)
    assert summarise(*make()).encoding == NIBBLES


def test_a_bitcast_is_the_memory_it_came_from():
    def inside(raw):
        for i in range(16):
            bitcast(raw, NIBBLES)[i] = raw[0]

    def outside(raw):
        view = bitcast(raw, NIBBLES)
        for i in range(len(raw)):
            view[i] = raw[i] + 1

    raw = ints(8, low=0, dtype=np.uint8)
    assert "raw" in refusal(tile_map(2)(inside), raw, kind=DependenceError)
    check(tile_map(2)(outside), lambda: (raw.copy(),), warns=1, reference=njit(outside))
