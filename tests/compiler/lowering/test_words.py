"""Loops that become loops over words, against the same loops run element by element.

Most run their rewritten source in CPython, which checks every word access and compiles nothing.
"""

import functools
import re

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_golden, check, notes_of

from ast_tools import Blocks, Packed, jit, optimize, pack, tile_map, unroll_by, vectorize

IN_WORDS = "runs on words of packed bits"
interpreted = jit(backend="python")
reference = functools.cache(numba.njit)


def bits(length, offset=0, seed=0, density=0.5, dtype=bool):
    """A view that starts `offset` bits into its storage and has more bits after it."""
    drawn = np.random.default_rng([seed, length]).random(offset + length + 11) < density
    values = -drawn.astype(dtype) if dtype is np.int8 else drawn.astype(dtype)
    return pack(values)[offset : offset + length]


def numbers(length):
    return np.random.default_rng(length).normal(size=length)


def arguments(length, offsets=(0, 3, 5), density=0.5, dtype=bool):
    a, b, out = (bits(length, at, seed, density, dtype) for seed, at in enumerate(offsets))
    return a, b, out, numbers(length)


def notes(kernel, *args):
    """What `explain` says of the rewrite, without its look at the machine code."""
    return " ".join(note.text for note in notes_of(kernel, *args))


def logic(a, b, out, x):
    for i in range(len(a)):
        out[i] = (a[i] ^ b[i]) & ~out[i] | (a[i] == b[i] and not out[i]) != (a[i] > out[i])
        b[i] = np.logical_xor(a[i] <= b[i], out[i] if a[i] >= b[i] else bool(a[i] < out[i]))


def branches(a, b, out, x):
    count = 0
    for i in range(len(a)):
        keep = a[i] or x[i] > 1
        if out[i] and not keep:
            continue
        if b[i]:
            keep = not keep
            count += 2
        else:
            b[i] = True
        if keep:
            out[i] ^= a[i]
    return count


def arms(a, b, out, x):
    for i in range(len(a)):
        if a[i]:
            out[i] = b[i]
        elif x[i] < 0:
            out[i] = 1
        else:
            out[i] = False
        a[i], b[i] = b[i], a[i]


def counts(a, b, out, x):
    total, signed, wide, weight = 0, 5, np.uint64(0), len(x)
    for i in range(len(a)):
        total += a[i]
        signed = signed + weight * b[i] - (3 if out[i] else -1) + (x[i] > 0)
        wide += np.uint64(a[i] and b[i])
    return total, signed, int(wide)


def flags(a, b, out, x):
    some, every, odd, seen, which = False, True, False, False, 0
    for i in range(len(a)):
        some = some or (a[i] and b[i])
        every &= not out[i]
        odd ^= a[i]
        if b[i] and x[i] > 0:
            seen = True
            which = 7
    return some, every, odd, seen, which


def first(a, b, out, x):
    for i, (one, other) in enumerate(zip(a, b)):  # noqa: B905
        if one or other:
            return i
    return -1


def until(a, b, out, x):
    count, i = 0, -1
    for i in range(len(a)):
        count += not b[i]
        if a[i]:
            count *= 2
            break
        out[i] = not b[i]
    else:
        count = -count
    return count, i


def raises(a, b, out, x):
    for i in range(len(a)):
        if a[i]:
            raise ValueError("set")


def neighbours(a, b, out, x):
    for i in range(len(a)):
        out[i] = a[i - 1] ^ (i + 70 < len(a) and b[i + 70]) ^ (i % 3 == 0)


def shifts_down(a, b, out, x):
    for i in range(len(a) - 1):
        a[i] = a[i + 1]
    for i in range(64, len(a)):
        b[i] ^= b[i - 64]


def masks(a, b, out, x):
    for i, value in enumerate(x):
        votes = int(a[i]) + b[i] + a[i - 1]
        out[i] = -1 < value < 0.5 or votes >= 2


def leaves_behind(a, b, out, x):
    last, i = False, -5
    for i in range(2, len(a)):
        last = a[i] != b[i]
        out[i] = last
    return last, i


def idles(a, b, out, x):
    for i in range(len(a)):
        out[i] = a[i]
        if b[i]:
            continue


def integers(a, b, out, x):
    count = 0
    for i in range(len(a)):
        out[i] = ~a[i] + b[i] * 3 - i
        b[i] = 1 - a[i] if out[i] != 0 else np.int64(a[i] & ~b[i])
        if ~a[i] and a[i] + b[i] and (b[i] or out[i] == 1):
            count += 1
    return count


FITTING = [
    *((f, bool) for f in (logic, branches, arms, counts, flags, first, until, raises)),
    *((f, bool) for f in (neighbours, shifts_down, masks, leaves_behind, idles)),
    (integers, np.uint8),
    (integers, np.int8),
]


@pytest.mark.parametrize(("function", "dtype"), FITTING)
def test_loops_that_fit(function, dtype):
    kernel = interpreted(function)
    report = notes(kernel, *arguments(9, dtype=dtype))
    assert IN_WORDS in report and "one at a time" not in report
    cases = [(0, 0.5), (1, 0.5), (64, 0.5), (70, 0), (200, 0.5), (333, 0.004), (333, 0.97)]
    makers = [functools.partial(arguments, n, density=p, dtype=dtype) for n, p in cases]
    with np.errstate(over="ignore"):
        check(kernel, *makers, reference=reference(function))


def recurrence(a, b, out, x):
    for i in range(1, len(a)):
        a[i] ^= a[i - 1]


def remembers(a, b, out, x):
    previous = False
    for i in range(len(a)):
        out[i] = a[i] and previous
        previous = a[i]


def sums_floats(a, b, out, x):
    total = 0.1
    for i in range(len(a)):
        total += a[i]
    return total


def last_set(a, b, out, x):
    at = -1
    for i in range(len(a)):
        if a[i]:
            at = i
    return at


def toggles(a, b, out, x):
    state = False
    for i in range(len(a)):
        if a[i]:
            state = True
        if b[i]:
            state = False
    return state


def stores_then_leaves(a, b, out, x):
    for i in range(len(a)):
        out[i] = True
        if a[i] and b[i]:
            break


def reads_past_its_exit(a, b, out, x):
    for i in range(2**40):
        if a[i] or x[i] > 0:
            return i
    return -1


def divides(a, b, out, x):
    for i in range(len(a)):
        out[i] = 1 // (i - 70) > 0


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (recurrence, "have to keep their order"),
        (remembers, "`previous` has to be followed"),
        (sums_floats, "`total` is not a count"),
        (last_set, "`at` keeps the value"),
        (toggles, "`state` keeps the value"),
        (stores_then_leaves, "before it decides whether to leave"),
        (reads_past_its_exit, "where the loop does not"),
        (divides, "could raise"),
    ],
)
def test_other_loops_stay_as_they_are(function, cause):
    kernel = interpreted(function)
    assert cause in notes(kernel, *arguments(9))
    assert "while" not in kernel.source(*arguments(9))


def mixed(a, b, out, x):
    count = 0
    for i in range(len(a)):
        out[i] = a[i - 1] != (x[i] > 0)
        if out[i] and not a[i]:
            b[i] = not b[i]
            count += 1
    return count


compiled, tiled = jit(mixed), tile_map(77)(unroll_by(4)(mixed))


def test_word_code():
    assert_golden("words", compiled.source(*arguments(9)))


@pytest.mark.parametrize("kernel", [compiled, tiled], ids=["jit", "tile_map"])
@settings(max_examples=150)
@given(st.integers(0, 700), st.tuples(*[st.integers(0, 70)] * 3))
def test_any_offsets_and_length(kernel, length, offsets):
    def run(function):
        wholes = [bits(at + length + 70, seed=seed) for seed, at in enumerate(offsets)]
        views = [whole[at : at + length] for whole, at in zip(wholes, offsets, strict=True)]
        return function(*views, numbers(length)), [whole.tolist() for whole in wholes]

    assert run(kernel) == run(reference(mixed))


def filters_rows(a, b, out):
    count = 0
    for row in range(len(a)):
        for i in range(len(b)):
            out[row, i] ^= a[row, i] and not b[i]
            count += out[row, i]
    return count


def test_runs_that_start_on_a_byte_have_their_own_loop():
    def run(function, length, offsets):
        wholes = [pack(np.random.default_rng(seed).random((2, 720)) < 0.4) for seed in range(3)]
        a, b, out = (whole[:, at : at + length] for whole, at in zip(wholes, offsets, strict=True))
        return function(a, b[0], out), [whole.tolist() for whole in wholes]

    kernel, grid = jit(filters_rows), Packed().zeros((2, 9))
    assert_golden("aligned_words", kernel.source(grid, grid[0], grid.copy()))
    for offsets in [(0, 0, 0), (8, 24, 16), (3, 3, 3), (1, 0, 0), (0, 7, 0), (0, 0, 5)]:
        for length in (0, 63, 64, 129, 691):
            assert run(kernel, length, offsets) == run(filters_rows, length, offsets)


def test_tiles_that_share_bytes_lose_no_write():
    assert "word_at" in tiled.source(*arguments(9))
    check(tiled, *[lambda: arguments(400_001)] * 5, reference=reference(mixed))


def test_overlapping_views_take_the_plain_loop():
    def overlapping():
        whole, (_, b, _, x) = bits(301), arguments(300)
        return whole[:300], b, whole[1:], x

    def adjacent():
        whole, (_, b, _, x) = bits(600), arguments(300)
        return whole[:300], b, whole[300:], x

    check(compiled, overlapping, warns=1, reference=reference(mixed))
    check(compiled, adjacent, reference=reference(mixed))


def test_strided_views():
    def make():
        return bits(400)[::2], bits(200, 1, 1)[::-1], bits(600, 2, 2)[::3], numbers(200)

    check(compiled, make, reference=reference(mixed))


def test_vectorize_gives_way_to_words():
    kernel = interpreted(vectorize("i")(mixed))
    assert "in place of lanes" in " ".join(kernel.explain(*arguments(9)).split())
    check(kernel, lambda: arguments(200), reference=reference(mixed))


def test_bounds_checks_keep_elements():
    assert IN_WORDS not in notes(jit(boundscheck=True, backend="python")(mixed), *arguments(9))


def test_rows():
    @tile_map(1)
    def edges(image, out, per_row):
        rows, columns = image.shape
        for r in range(rows):
            for c in range(columns):
                row = image[r]
                out[r, c] = row[c] != image[r, c - 1] or (r + 1 < rows and image[r + 1][c])
                per_row[r] += out[r, c]

    def make(*shape):
        image, out = (bits(shape[0] * shape[1], 3, seed).reshape(shape) for seed in (0, 1))
        return image, out, np.ones(shape[0], np.uint8)

    assert IN_WORDS in notes(edges, *make(2, 2))
    shapes = [(1, 1), (9, 3), (5, 64), (700, 517)]
    check(edges, *(functools.partial(make, *shape) for shape in shapes))


@pytest.mark.quick
def test_a_kernel_with_no_packed_argument():
    @jit
    def positive(x):
        mask = Packed().zeros(len(x))
        for i in range(len(x)):
            mask[i] = x[i] > 0
        return mask

    x = np.append(numbers(300), np.nan)
    assert IN_WORDS in notes(positive, x)
    assert positive(x).storage.tobytes() == np.packbits(x > 0, bitorder="little").tobytes()


def shift_rows(a, out):
    for r in range(len(a)):
        for c in range(1, a.shape[1]):
            out[r, c] = not a[r, c - 1]


def test_a_guard_for_words_alone_is_not_fatal_to_tiles_that_must_run():
    def make():
        return (bits(400).reshape(2, 200),) * 2

    kernel = interpreted(tile_map({"r": Blocks(2)}, run="must")(shift_rows))
    check(kernel, make, warns=1, reference=reference(shift_rows))


def test_jammed_rows_keep_elements():
    def make():
        return bits(350).reshape(5, 70), bits(350, 3, 1).reshape(5, 70)

    kernel = interpreted(unroll_by(2, "r", jam=True)(shift_rows))
    assert "round it is jammed" in notes(kernel, *make())
    check(kernel, make, reference=reference(shift_rows))


def test_optimize_maps_words():
    kernel = interpreted(optimize(counts))
    assert {"run_may", "word_at"} <= set(re.findall(r"\w+", kernel.source(*arguments(9))))
    check(kernel, lambda: arguments(300), reference=reference(counts))
