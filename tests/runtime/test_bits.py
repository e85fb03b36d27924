"""The word primitives, compiled and in CPython, against element-by-element definitions."""

import ctypes
import mmap
import re

import numpy as np
import pytest
from numba import TypingError, njit

from ast_tools import Packed, bitcast, pack
from ast_tools.runtime import bits

RNG = np.random.default_rng(0)
ALL = 2**64 - 1


@njit
def exchange(a, index, count, word, mask):
    before = bits.load_word(a, index, count), bits.load_word(a, index)
    bits.store_word(a, index, word, mask)
    return before


@pytest.mark.parametrize("run", [exchange, exchange.py_func], ids=["numba", "cpython"])
@pytest.mark.parametrize("convert", [pack, np.copy])
def test_load_and_store(run, convert):
    rng = np.random.default_rng(0)
    for step in (1, -2):
        for start in [*range(-3, 10), -70, -200, 60, 140, 149, 400]:
            for count, mask in [(64, ALL), (0, 0), (5, 31), (61, int(rng.integers(2**63)) * 2)]:
                plain, word = rng.random((3, 151)) < 0.5, int(rng.integers(2**63)) * 2 + 1
                array, row = convert(plain), plain[-2, 1::step] if step > 0 else plain[-2, ::step]
                view = array[:, 1::step] if step > 0 else array[:, ::step]
                lanes = [k for k in range(64) if -len(row) <= start + k < len(row)]
                want = sum(int(row[start + k]) << k for k in lanes)
                got = run(view, (-2, start), count, np.uint64(word), np.uint64(mask))
                assert tuple(map(int, got)) == (want % 2**count, want)
                for k in lanes:
                    if mask >> k & 1:
                        row[start + k] = word >> k & 1
                np.testing.assert_array_equal(array, plain)


def test_single_words():
    def facts(w, n):
        return bits.popcount(w), bits.low_bits(n), bits.spread(n), bits.bit_at(w, n & 63)

    def place(flag, lane):
        return bits.placed(flag, lane)

    for wrap in (lambda function: function, njit):
        run = wrap(facts)
        assert run(np.uint64(0), -1) == (0, 0, ALL, False)
        assert run(np.uint64(ALL), 64) == (64, ALL, ALL, True)
        assert run(np.uint64(0b101000), 3) == (2, 7, ALL, True)
        assert run(np.uint64(0b101000), 0) == (2, 0, 0, False)
        assert [*map(wrap(place), (6, 0), (63, 5))] == [2**63, 0]


@pytest.mark.parametrize("run", [exchange, exchange.py_func], ids=["numba", "cpython"])
@pytest.mark.parametrize("row", [2, -3])
def test_a_row_outside_the_array_is_empty(run, row):
    array = pack(np.ones((4, 100), bool))
    assert run(array[1:3], (row, 0), 64, np.uint64(0), np.uint64(ALL)) == (0, 0)
    assert array.all()


@njit
def count_shifted(a, b, n):
    total = 0
    for k in range(n):
        total += bits.popcount(bits.word_at(a, 0, k) & ~bits.word_at(b, 1, k))
    return total


@njit
def invert(a, out):
    head = bits.head_length(out, 0)
    if not (bits.whole_words(a, head) and bits.aligned_words(out, head)):
        return -1
    target = bits.words(out, head, (len(a) - head) // 64)
    for k in range(len(target)):
        target[k] = ~bits.word_at(a, head, k)
    return head


@pytest.mark.parametrize("compiled", [True, False])
def test_fast_paths_at_every_alignment(compiled):
    count, flip = (f if compiled else f.py_func for f in (count_shifted, invert))
    x, y = RNG.random((2, 3000)) < 0.5
    for at in range(9):
        assert count(pack(x)[at:], pack(y), 45) == (x[at : at + 2880] & ~y[1:2881]).sum()
        out, want = pack(y), y.copy()
        head = flip(pack(x)[5:2895], out[at:])
        assert head == -at % 8
        want[at + head : at + head + 2880] = ~x[5 + head : 5 + head + 2880]
        np.testing.assert_array_equal(out, want)
    assert flip(x, y) == -1
    with pytest.raises(ValueError, match="inside its row"):
        flip(pack(x), pack(y)[:100])


def test_fast_paths_vectorise():
    a = Packed().zeros(200)
    count_shifted(a, a, 1)
    invert(a, a.copy())
    for function, pattern in [(count_shifted, r"ctpop\.v\d+i64"), (invert, r"store <\d+ x i64>")]:
        packed = next(types for types in function.signatures if hasattr(types[0], "packed_bits"))
        assert re.search(pattern, function.inspect_llvm(packed))


def test_no_access_passes_the_last_byte():
    memory = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    data = np.frombuffer(memory, np.uint8)
    fence = ctypes.c_void_p(data.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    array = bitcast(data[mmap.PAGESIZE - 17 : mmap.PAGESIZE], Packed(), (1, 136))
    for start in range(136):
        array.fill(True)
        _, word = exchange(array, (0, start), 64, np.uint64(0), np.uint64(ALL))
        assert word == 2 ** min(64, 136 - start) - 1
    assert count_shifted(array[0, 72:], Packed().zeros(65), 1) == 63


def test_wider_elements_are_refused():
    with pytest.raises(TypeError, match="one bit"):
        bits.load_word(Packed(2).zeros(3), 0)
    with pytest.raises(TypingError, match="one bit"):
        count_shifted(Packed(2).zeros(3), Packed(2).zeros(3), 0)
