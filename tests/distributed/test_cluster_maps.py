"""Every combinator gives the local kernel's bits, on worker processes."""

import sys
from contextlib import nullcontext

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from cluster_support import assert_same_bits, chunked, computed
from numba.typed import List
from support import assert_identical, floats, ints

from ast_tools import Overwrite, Reduce, UnsupportedError, distribute, jit, pack, tile_map
from ast_tools.distributed import cluster, launch, partitioning, tasks
from ast_tools.runtime.threads import merge_tree


def followed_by(first, second):
    return first[0] * second[0], first[1] * second[0] + second[1]


@tile_map(16, combine={"line": Reduce(followed_by, (1.0, 0.0))})
def summary(x, y, weights, start=0.5):
    total, line = np.float32(start), (1.0, 0.0)
    best, at, last = -np.inf, -1, -1
    found = [-1]
    for i in range(len(x)):
        total += x[i] * y[i - 1]
        line = followed_by(line, (weights[i % 2], y[0] + np.float64(x[i])))
        if x[i] > best:
            best, at = x[i], i
        if x[i] > 2:
            found.append(i)
            last = i
    return total, line, best, at, last, found


@jit(boundscheck=True)
@tile_map(64)
def histogram(bins, weights, counts):
    counts[:] = 1
    for i in range(len(bins)):
        if weights[i] > 100:
            raise OverflowError("too heavy", i)
        counts[bins[i]] += weights[i]


@tile_map(3)
def blur(u, taps):
    out = np.zeros_like(u)
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            out[i, j] = taps[0] * u[i - 1, j] + taps[1] * u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
    out[0] = u[0]
    return out


@tile_map(8)
def spread(x, w, out):
    out[:] = 0.25
    for i in range(len(x)):
        for k in range(len(w)):
            out[i + k] += x[i] * w[k]


@tile_map({"i": 4, "j": 8})
def transpose(a, b):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            b[j, i] = a[i, j]


@tile_map(8, combine={"latest": Overwrite()}, independent=("moved",))
def scatter(rows, bins, order, latest, moved, scratch):
    for i in range(len(rows)):
        for j in range(len(scratch)):
            scratch[j] = rows[i, j] * 2
        latest[bins[i]] = scratch[0]
        moved[order[i]] = scratch[1] * 0.0


@tile_map(8)
def centre(x, out):
    rest = x[1:]
    total = 0.0
    for i in range(len(rest)):
        total += rest[i]
        out[i] = rest[i]
    centred = x.copy()
    for i in range(len(x) - 1, 0, -1):
        centred[i] = (out[i - 1] - total) / x[i]
    return centred, total


@tile_map(2)
def double(a, out):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[i, j] = 2 * a[i, j]


@tile_map(5)
def edges(bits, out):
    count = 0
    for i in range(len(bits)):
        out[i] = bits[i] ^ bits[i - 1]
        count += bits[i]
    return count


@pytest.fixture(scope="module")
def remote(client):
    """Each kernel's distributed form, which compiles once."""
    made = {}
    return lambda kernel: made.setdefault(kernel, distribute(kernel, client))


@pytest.fixture
def same(client, remote):
    return lambda kernel, *rest: assert_same_bits(remote(kernel), kernel, client, *rest)


def summary_args(size):
    x, y = (floats(size, dtype=np.float32, seed=seed) for seed in (0, 1))
    return [x, y, List([0.999, -1.0003])]


@pytest.mark.parametrize("size", [0, 1, 50, 3001, 5000])
def test_scalars_and_lists_merge_in_the_local_tree(same, size):
    same(summary, summary_args(size), chunked(777))


@pytest.mark.parametrize("count", [1, 3, 20])
def test_the_number_of_tasks_changes_no_bit(same, monkeypatch, count):
    monkeypatch.setattr(launch, "_TASKS_A_THREAD", count)
    same(summary, summary_args(3333))


@pytest.mark.parametrize("chunks", [1000, 1024, ((7, 2500, 1, 1580, 4912),)])
def test_runs_that_follow_the_chunks_change_no_bit(same, monkeypatch, chunks):
    monkeypatch.setattr(launch, "_ALIGNED_BYTES", 0)
    same(summary, summary_args(9000), chunked(chunks))
    for kind in np.float64, np.int64:
        args = [ints(9000, low=0, high=3), (9 * floats(9000)).astype(kind), np.zeros(3, kind)]
        same(histogram, args, chunked(chunks, only=[0, 1]))


def test_only_the_parts_that_straddle_chunks_are_copied(remote, monkeypatch):
    monkeypatch.setattr(launch, "_ALIGNED_BYTES", 0)
    graphs, submit = [], cluster.Cluster.submit
    monkeypatch.setattr(cluster.Cluster, "submit", lambda *a: graphs.append(a[1]) or submit(*a))
    bins, counts = ints(80_000, low=0, high=3), np.zeros(3, np.int64)
    remote(histogram)(da.from_array(bins, chunks=10_000), bins, counts)
    assert_identical(counts, 1 + np.bincount(bins) * np.arange(3))
    # Each task takes its own chunk as it is, and at most a sliver of the next.
    found = [task for key, task in graphs[-1].tasks.items() if key[0].startswith("tile_map")]
    kinds = [sorted(key[0].partition("-")[0] for key in task.dependencies) for task in found]
    assert len(kinds) == 8 and all(own in (["array"], ["array", "cut"]) for own in kinds)


def test_runs_cut_anywhere_merge_in_the_local_tree():
    def join(left, right):
        return f"({left} {right})"

    for parts in range(1, 40):
        for cut in range(parts):
            halves = range(cut), range(cut, parts)
            runs = [run for half in halves for run in partitioning.to_subtrees(half)]
            results = [(run.start, merge_tree(join, run)) for run in runs]
            assert tasks.merge_subtrees(join, results) == merge_tree(join, range(parts))


def test_a_histogram_of_floats(same):
    args = [ints(9000, low=0, high=10), floats(9000), floats(10)]
    same(histogram, args, chunked(1234), chunked(4000, only=[1]))


def test_the_first_exception_arrives_and_nothing_is_written(remote):
    bins, weights, counts = ints(9000, low=0, high=10), floats(9000), np.arange(10.0)
    weights[[4000, 8999]] = 101
    with pytest.raises(OverflowError) as raised:
        remote(histogram)(bins, weights, counts)
    assert raised.value.args == ("too heavy", 4000)
    with pytest.raises(IndexError, match="out of bounds"):
        remote(histogram)(bins, weights[:3000], counts)
    assert_identical(counts, np.arange(10.0))


@pytest.mark.parametrize("shape", [(50, 20), (3, 3), (1, 4)])
def test_a_stencil_with_code_after_the_map(same, shape):
    same(blur, [floats(*shape), floats(2)], chunked(7), chunked(-1, only=[0]))


def test_an_allocated_array_stays_on_the_cluster_only_if_an_argument_is_there(remote):
    u, taps = floats(50, 20), floats(2)
    assert isinstance(remote(blur)(u, taps), np.ndarray)
    assert isinstance(remote(blur)(da.from_array(u), taps), da.Array)


def test_a_task_gets_its_rows_and_halo_and_shares_what_all_read(remote, monkeypatch):
    shares, made = [], tasks.OperandSlice.__init__

    def record(self, *args):
        made(self, *args)
        shares.append(self)

    monkeypatch.setattr(tasks.OperandSlice, "__init__", record)
    remote(blur)(floats(98, 20), floats(2))
    given = [share.given[0] for share in shares if not share.private]
    rows = [(box[0], patch.block.shape) for box, (patch,) in given if len(box) == 2]
    assert rows == [(range(first, first + 14), (14, 20)) for first in range(0, 96, 12)]
    assert len({patch.block.key for box, (patch,) in given if len(box) == 1}) == 1


def test_code_outside_the_map_may_fetch_only_so_much(remote):
    u = da.from_array(floats(5, 200))
    with dask.config.set({"array.chunk-size": "1kB"}), pytest.raises(UnsupportedError) as raised:
        remote(blur)(u, floats(2))
    assert "out[0] = u[0]" in str(raised.value) and "to the client" in str(raised.value)


@pytest.mark.parametrize("size, width", [(900, 5), (900, 40), (3, 2)])
def test_overlapping_windows(same, size, width):
    same(spread, [floats(size), floats(width), floats(size + width + 2)], chunked(333))


def test_overlapping_arguments_are_refused(remote):
    memory = floats(100)
    with pytest.raises(UnsupportedError, match="`out` and `x` overlap"):
        remote(spread)(memory[:50], floats(2), memory[40:])
    assert_identical(memory, floats(100))


def test_a_scan_is_refused_by_name(remote):
    @tile_map
    def running(x, out):
        total = 0.0
        for i in range(len(x)):
            total += x[i]
            out[i] = total

    with pytest.raises(UnsupportedError, match="`total` is a Scan"):
        remote(running)(floats(9), floats(9))


def test_tiles_in_two_dimensions(same):
    same(transpose, [floats(30, 20), floats(21, 30)], chunked((7, 9)))


def test_columns_of_a_fortran_array_into_a_strided_view(remote):
    a, memory = np.asfortranarray(floats(30, 20)), floats(40, 30)
    want = memory.copy()
    want[::-2] = a.T
    remote(transpose)(a, memory[::-2])
    assert_identical(memory, want)


def test_zarr_in_and_out(remote, tmp_path):
    a = zarr.open_array(tmp_path / "a", mode="w", shape=(30, 20), chunks=(7, 7), dtype="f8")
    b = zarr.open_array(tmp_path / "b", mode="w", shape=(21, 30), chunks=(6, 4), dtype="f8")
    a[...], b[...] = floats(30, 20), 7.0
    remote(transpose)(a, b)
    assert_identical(b[...], np.vstack([floats(30, 20).T, np.full(30, 7.0)]))
    remote(transpose)(a, in_memory := zarr.zeros((20, 30)))
    assert_identical(in_memory[...], floats(30, 20).T)


def test_a_store_that_tasks_read_is_not_written(remote, tmp_path):
    out = zarr.open_array(tmp_path / "out", mode="w", shape=(9, 9), dtype="f8")
    out[...] = 7.0
    with pytest.raises(UnsupportedError, match="second store"):
        remote(double)(out, zarr.open_array(tmp_path / "out"))
    assert_identical(out[...], np.full((9, 9), 7.0))


def test_one_array_as_both_input_and_output(remote, client):
    for a in floats(9, 9), da.from_array(floats(9, 9), chunks=4):
        remote(double)(a, a)
        assert_identical(computed(a, client), 2 * floats(9, 9))


def test_a_loop_of_calls_on_persisted_arrays(remote, client):
    u, taps = floats(50, 20), floats(2)
    held, other = client.persist([da.from_array(u, chunks=16), da.zeros(u.shape, chunks=9)])
    for _ in range(3):
        remote(double)(remote(blur)(held, taps), other)
        held, other, u = other, held, 2 * blur(u, taps)
    assert_identical(computed(held, client), u)
    assert held.chunks == ((9, 9, 9, 9, 9, 5), (9, 9, 2))


def test_scatters_and_a_scratch_array(same):
    order = np.random.default_rng(0).permutation(700)
    args = [floats(700, 3), ints(700, low=0, high=9), order, floats(12), np.zeros(701), floats(3)]
    same(scatter, args, chunked(256))


def test_two_maps_a_slice_and_a_copy(same):
    same(centre, [floats(500), floats(510)], chunked(99), chunked(99, only=[1]))


def test_a_failure_in_the_second_map_undoes_the_first(remote, client):
    x = floats(500)
    x[250] = 0
    for out in np.ones(500), da.ones(500):
        with pytest.raises(ZeroDivisionError):
            remote(centre)(x, out)
        assert_identical(computed(out, client), np.ones(500))


def test_packed_arrays_whose_tasks_share_bytes(same):
    same(edges, [pack(floats(1001) > 0), pack(floats(1003) > 0)])


def test_a_dask_array_must_be_what_it_declares(remote):
    unknown = da.arange(10.0)[da.arange(10) > 2]
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        remote(centre)(unknown, floats(10))
    short = da.from_delayed(dask.delayed(np.ones)(5), (100,), float)
    with pytest.raises(ValueError, match="declares"):
        remote(centre)(short, floats(100))


@tile_map(8)
def placed(order, x, out):
    for i in range(len(x)):
        out[order[i]] = x[i]


def test_indices_are_inspected_where_they_are_kept(same, client):
    order = np.random.default_rng(0).permutation(50)
    same(placed, [order, floats(50), np.zeros(50)], chunked(20, only=(0, 1)))
    with pytest.raises(UnsupportedError, match="may lead two iterations to one element"):
        distribute(placed, client)(da.from_array(order // 2, chunks=20), floats(50), np.zeros(50))


HELPERS = """
import numpy as np

GAIN, TABLE = 2.0, np.ones(3)

def scaled(x):
    return GAIN * x + TABLE[1]
"""


@pytest.mark.parametrize(
    "old, new, path",
    [("2.0", "3.0", "GAIN"), ("ones", "zeros", "TABLE"), ("x +", "x -", "scaled"), ("", "", None)],
)
def test_a_worker_whose_helpers_differ_refuses(client, load_module, old, new, path):
    helpers = load_module(HELPERS)
    name, text = helpers.__name__, "# Lines may differ.\n" + HELPERS.replace(old, new)

    def install():
        exec(text, vars(sys.modules.setdefault(name, type(sys)(name))))

    @tile_map(4)
    def apply(x, out):
        for i in range(len(x)):
            out[i] = helpers.scaled(x[i])

    client.run(install)
    x, out = floats(20), np.zeros(20)
    with pytest.raises(UnsupportedError, match=f"{path}` has other") if path else nullcontext():
        distribute(apply, client)(x, out)
    assert_identical(out, np.zeros(20) if path else 2 * x + 1)
