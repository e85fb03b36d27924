"""Reduce and Overlap on the elements of arrays."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mapcases import refused, runs, zeros
from numba.extending import register_jitable
from support import assert_identical, floats, ints

from ast_tools import Blocks, Overlap, Reduce, jit, tile_map


def bins(n, count=5, dtype=np.int64):
    return ints(n, low=0, high=count, dtype=dtype)


def awkward(n, values=(0.0, -0.0, np.nan, 1.0, -1.0, -np.inf)):
    return np.random.default_rng(n).choice(values, n)


@runs(
    lambda n: (
        bins(n, dtype=np.uint8),
        ints(n, 3),
        np.arange(5),
        ints(5, 3),
        ints(5, 5, dtype=np.uint8),
        ints(2, 3),
        1,
    ),
    native=True,
)
@tile_map(64)
def test_histograms_and_sums_of_rows(labels, points, counts, sums, pairs, totals, station):
    for i in range(len(labels)):
        k = labels[i]
        counts[k] += 1
        for d in range(points.shape[1]):
            sums[k, d] += points[i, d]
        pairs[k, labels[i - 1]] += 3
        totals[station, :] += points[i]


@pytest.mark.quick
@runs(
    lambda n: (floats(n), floats(n, dtype=np.float32), floats(8, dtype=np.float32)),
    native=True,
    close=True,
)
@tile_map(64)
def test_a_weighted_histogram(x, weights, out):
    for v, w in zip(x, weights):  # noqa: B905 (Numba has no `strict`)
        if -2 <= v < 2:
            out[int(np.floor(2 * v + 4))] = out[int(np.floor(2 * v + 4))] + w


@register_jitable
def tally(counts, at, by=1):
    counts[at] += by


@runs(lambda n: (bins(n), ints(n, 3), ints(5, 3), zeros(5), ints(3), ints(3), zeros(5, 3).T))
@tile_map(4)
def test_updates_through_views_and_helpers(labels, rows, sums, counts, total, high, turned):
    for i, k in enumerate(labels):
        row = sums[k]
        row += rows[i]
        tally(counts, k)
        tally(counts, -1, by=2)
        total -= rows[i]
        high[:] = np.maximum(high, rows[i])
        turned[:, k] ^= rows[i]


@runs(
    lambda n: (bins(n), awkward(n), np.zeros((5, 5))),
    lambda n: (bins(n), awkward(n, (0.0, -0.0, -1.0)), np.zeros((5, 5))),
    native=True,
)
@tile_map(4)
def test_extremes_of_groups(labels, x, out):
    a, b, c, d, e = out[0], out[1], out[2], out[3], out[4]
    for i in range(len(x)):
        k, v = labels[i], x[i]
        a[k] = max(a[k], v)
        b[k] = max(v, b[k])
        c[k] = np.minimum(c[k], v)
        if v >= d[k]:
            d[k] = v
        e[k] = e[k] if e[k] < v else v


@runs(
    lambda n: (bins(n), awkward(n), np.zeros(5), zeros(5), np.full(5, -np.inf), zeros(5)),
    native=True,
    says="stored beside it",
)
@tile_map(4)
def test_a_depth_buffer(pixel, z, near, owner, far, last):
    for i in range(len(z)):
        k = pixel[i]
        if z[i] < near[k]:
            near[k] = z[i]
            owner[k] = i
        if z[i] >= far[k]:
            last[k], far[k] = i, z[i]


@runs(lambda n: (bins(n), ints(n), zeros(5, dtype=bool), np.ones(5, bool)))
@tile_map(4)
def test_flags(labels, x, some, every):
    for k, v in zip(labels, x):  # noqa: B905
        some[k] |= v > 80
        every[k] = every[k] and v > -90


@runs(lambda n: (ints(n), zeros(n)), says="element by element", sizes=(0, 1, 37))
@tile_map(4)
def test_pairwise_forces(x, force):
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            force[i] += x[j] - x[i]
            force[j] -= x[j] - x[i]


@runs(lambda n: (ints(n), zeros(n)), sizes=(1, 2, 37))
@tile_map(4)
def test_a_periodic_spread(x, out):
    for i in range(len(x)):
        out[i - 1] += x[i]
        out[(i + 1) % len(x)] -= 2 * x[i]


@runs(lambda n: (bins(n * 6).reshape(n, 6), zeros(5)))
@tile_map({"i": 4, "j": Blocks(4)})
def test_a_histogram_over_a_split_nest(image, counts):
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            counts[image[i, j]] += 1


def spread(x, taps, out):
    for i in range(len(x)):
        for k in range(len(taps)):
            out[i + k] += x[i] * taps[k]


test_a_window = runs(
    lambda n: (ints(n), ints(5), ints(n + 4)),
    lambda n: (ints(n), ints(40), ints(n + 39)),
    lambda n: (ints(n), ints(0), ints(n)),
    native=True,
    says="Overlap by +",
)(tile_map(16)(spread))


@runs(
    lambda n: (ints(n, 8), ints(3 * n + 8), ints(3 * n + 8), 3),
    lambda n: (ints(n, 8), ints(9 * n + 8), ints(9 * n + 8), 9),
    native=True,
    says=("`out`: Overlap", "`sliced`: Overlap"),
)
@tile_map(Blocks(5))
def test_overlap_add_with_a_hop_known_at_the_call(frames, out, sliced, hop):
    width = frames.shape[1]
    for i in range(len(frames)):
        for k in range(width):
            out[i * hop + k] += frames[i, k]
        start = i * hop
        sliced[start : start + width] += frames[i]


@runs(
    lambda n: (ints(n), ints(n), ints(n), ints(n + 2, 2)),
    says=("`out`: Overlap", "`near`: Overlap", "`rows`: Overlap"),
)
@tile_map(2)
def test_slices_and_clamped_windows(x, out, near, rows):
    for i in range(len(x)):
        out[i : i + 3] += x[i]
        for j in range(max(i - 2, 0), min(i + 3, len(x))):
            near[j] = max(near[j], x[i])
        rows[i] += x[i]
        rows[i + 2, :] -= x[i]


@runs(lambda n: (ints(n), ints(n + 9), 3), lambda n: (ints(n), ints(n + 9), 11), says="Overlap")
@tile_map(2)
def test_a_window_under_a_step_known_at_the_call(x, out, step):
    for i in range(0, len(x), step):
        for k in range(7):
            out[i + k] += x[i]


@runs(lambda n: (ints(n // 4, 5), ints(3, 3), ints(n // 4 * 2 + 1, 11)), says="Overlap")
@tile_map(Blocks(3))
def test_a_transposed_convolution(x, w, out):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            for p, q in np.ndindex(3, 3):
                out[2 * i + p, 2 * j + q] += x[i, j] * w[p, q]


@register_jitable
def latest(a, b):
    return b if b else a


@runs(
    lambda n: (ints(n) // 60, ints(n + 5), ints(n + 5)), says=("`out`: Overlap", "`whole`: Reduce")
)
@tile_map(2, combine={"out": Overlap(latest, 0), "whole": Reduce(latest, 0)})
def test_a_window_whose_operator_does_not_commute(x, out, whole):
    for i in range(len(x)):
        for k in range(6):
            out[i + k] = latest(out[i + k], x[i] * (k + 1))
            whole[i + k] = latest(whole[i + k], x[i] * (k + 1))


@runs(lambda n: (ints(n), ints(n + 2), -1), warns=1, sizes=(37,))
@tile_map(4)
def test_a_window_that_wraps(x, out, shift):
    for i in range(len(x)):
        out[i + shift] += x[i]
        out[i + shift + 1] += x[i]


@runs(lambda n: (ints(n, 7) // 60, ints(n + 2, 9), ints(n + 2, 9)), says="`sums`: Overlap")
@tile_map({"i": 4, "j": 3})
def test_a_window_over_a_split_nest(x, sums, high):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            sums[i : i + 3, j : j + 3] += x[i, j]
            high[i + 2, j] = max(high[i + 2, j], x[i, j])
            high[i, j + 2] = max(high[i, j + 2], -x[i, j])


@runs(lambda n: (ints(n, 7) // 60, ints(n + 2, 9)), says="Overlap by latest")
@tile_map({"i": 4, "j": Blocks(3)}, combine={"out": Overlap(latest, 0)})
def test_an_ordered_window_over_a_split_nest(x, out):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            for p, q in np.ndindex(3, 3):
                out[i + p, j + q] = latest(out[i + p, j + q], x[i, j] * (i + j))


SPREADS = [jit(backend="python")(tile_map(split)(spread)) for split in (1, 3, Blocks(4))]


@pytest.mark.quick
@settings(max_examples=60)
@given(st.sampled_from(SPREADS), st.integers(0, 150), st.integers(0, 20))
def test_windows_of_any_size(kernel, n, width):
    got, want = ints(n + width), ints(n + width)
    kernel(ints(n), ints(width), got)
    spread(ints(n), ints(width), want)
    assert_identical(got, want)


def test_a_window_keeps_only_boundaries():
    x, out = ints(1000), zeros(1_000_000)
    SPREADS[1](x, ints(3), out)
    tracemalloc.start()
    SPREADS[1](x, ints(3), out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes / 20


@refused(lambda n: (bins(n), floats(n), zeros(5)), "use a float array")
@tile_map(combine={"out": Reduce(lambda a, b: a + b, 0)})
def test_floats_into_integers(labels, x, out):
    for i in range(len(x)):
        out[labels[i]] += x[i]


@refused(lambda n: (bins(n), zeros(5), zeros(n)), "counts[")
@tile_map
def test_a_histogram_that_is_read(labels, counts, rank):
    for i in range(len(labels)):
        rank[i] = counts[labels[i]]
        counts[labels[i]] += 1


@register_jitable
def logged(log, i):
    log[i] += 1
    return i % 7


@refused(lambda n: (bins(n), zeros(5), zeros(n)), "high[")
@tile_map
def test_a_side_effect_that_depends_on_the_running_value(labels, high, log):
    for i in range(len(labels)):
        if logged(log, i) > high[labels[i]]:
            high[labels[i]] = logged(log, i)


@refused(lambda n: (bins(n), ints(n), zeros(5, dtype=bool)), "some[")
@tile_map
def test_a_skipped_operand_that_could_raise(labels, x, some):
    for i in range(len(x)):
        some[labels[i]] = some[labels[i]] or 10 // x[i] > 2
