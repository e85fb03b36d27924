"""The counter-based generator, against known answers, NumPy and its own compiled form."""

import numpy as np
import pytest
from numba import TypingError, njit
from scipy import stats

from ast_tools import jit, random, vectorize
from ast_tools.random import bits, fast_normal, fast_uniform, normal, uniform
from ast_tools.runtime import philox

ONES = 2**64 - 1
EDGES = [0, 1, -1, 2**32, 2**63 - 1, -(2**63), 123456789]


@njit
def draw_all(seed, index, draw):
    return (
        bits(seed, index, draw),
        uniform(seed, index, draw=draw),
        random.normal(seed, index, draw),
    )


@njit
def sample(seed, n):
    out = np.empty((5, n))
    for i in range(n):
        out[0, i], out[1, i], out[2, i] = uniform(seed, i), uniform(seed, i, 1), normal(seed, i)
        out[3, i], out[4, i] = fast_uniform(seed, i), fast_normal(seed, i)
    return out


@pytest.mark.quick
@pytest.mark.parametrize(
    ("word", "expected"),
    [
        (0, (0x16554D9ECA36314C, 0xDB20FE9D672D0FDC, 0xD7E772CEE186176B, 0x7E68B68AEC7BA23B)),
        (ONES, (0x87B092C3013FE90B, 0x438C3C67BE8D0224, 0x9CC7D7C69CD777B6, 0xA09CAEBF594F0BA0)),
    ],
)
def test_known_answers_of_philox4x64_10(word, expected):
    assert philox.philox4x64([word] * 4, [word] * 2) == expected


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        (0, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        (2**32 - 1, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    ],
)
def test_known_answers_of_philox4x32_10(word, expected):
    assert philox.philox4x32([word] * 4, [word] * 2) == expected


def test_released_streams_keep_their_values():
    assert [uniform(1, 0), uniform(1, 1)] == pytest.approx([0.79490133, 0.30356803])
    assert [normal(1, 0), normal(1, 1)] == pytest.approx([1.20160401, 1.08090673])


def fill(seed, first, words, out):
    for i in range(len(words)):
        words[i] = bits(seed, first + i, 3)
        out[0, i], out[1, i] = uniform(seed, first + i), normal(seed, i, first + i)
        out[2, i], out[3, i] = fast_uniform(seed + i, first), fast_normal(seed, first - i, 1)


def filled(function, seed, first, count=27):
    function(seed, first, words := np.zeros(count, np.uint64), out := np.zeros((4, count)))
    return words.tolist(), out.tolist()


def test_lanes_draw_what_python_draws():
    exact = vectorize("i", 4)(fill)
    scalar = jit(math="vector")(fill)
    in_lanes = vectorize("i", 4)(scalar)
    for seed, first in [(0, 0), (-7, 2**32 - 9), (2**62 + 5, -13)]:
        words, out = filled(fill, seed, first)
        assert filled(exact, seed, first) == (words, out)
        assert filled(in_lanes, seed, first) == filled(scalar, seed, first)
        got = filled(in_lanes, seed, first)
        assert got[0] == words and got[1][::2] == out[::2]
        np.testing.assert_array_max_ulp(np.array(got[1]), np.array(out), 6)


@pytest.mark.parametrize("seed", EDGES)
def test_equals_numpy_and_compiled_form(seed):
    for index in EDGES:
        for draw in EDGES:
            # NumPy adds one to its counter before the first block.
            counter = ((index & ONES) + ((draw & ONES) << 64) - 1) % 2**256
            peers = [np.random.Philox(counter=counter, key=seed & ONES) for _ in range(2)]
            ours = bits(seed, index, draw), uniform(seed, index, draw), normal(seed, index, draw)
            assert ours[:2] == (peers[0].random_raw(), np.random.Generator(peers[1]).random())
            assert draw_all(seed, index, draw) == ours


def test_the_value_of_an_argument_counts_and_not_its_type():
    narrow = np.uint64(ONES), np.int8(-3), np.uint8(200)
    assert draw_all(*narrow) == draw_all(-1, -3, 200) == draw_all.py_func(*narrow)


def test_distributions_and_independence():
    first, second, gauss, quick, quick_gauss = rows = sample(7, 50_000)
    assert gauss[:2000].tolist() == [normal(7, i) for i in range(2000)]
    assert 0 <= first.min() and first.max() < 1
    assert stats.kstest(first, "uniform").pvalue > 0.01
    assert stats.kstest(gauss, "norm").pvalue > 0.01
    assert stats.kstest(quick, "uniform").pvalue > 0.01
    assert stats.kstest(quick_gauss, "norm").pvalue > 0.01
    correlations = np.corrcoef([*rows, np.roll(second, 1), gauss**2, quick_gauss**2])
    assert np.abs(correlations - np.eye(8)).max() < 0.02


def test_bad_arguments():
    with pytest.raises(TypeError):
        uniform(1.5, 0)
    with pytest.raises(OverflowError, match="64 bits"):
        uniform(2**64, 0)
    with pytest.raises(TypingError, match="takes integers, not float64"):
        draw_all(1.5, 0, 0)


def test_marked_pure():
    assert all(function._ast_tools_pure for function in (bits, uniform, fast_normal, normal))
