"""Finding, starting and losing workers, and what is refused before any is needed."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import distributed
import numpy as np
import psutil
import pytest
from support import assert_identical, floats

from ast_tools import Blocks, UnsupportedError, distribute, jit, tile_map
from ast_tools.distributed import cluster


def squares(x, out):
    total = 0.0
    for i in range(len(x)):
        out[i] = x[i] * x[i]
        total += out[i]
    return total


def steps(x, out):
    for _ in range(3):
        for i in range(len(x)):
            out[i] = 0.5 * out[i] + x[i]


def last_row(x, out):
    row = x[:1]
    for i in range(len(x)):
        row = x[i:]
        out[i] = row[0]
    return row


KERNEL = tile_map(16)(squares)
RUN = distribute(KERNEL)


@pytest.fixture
def started(monkeypatch):
    """The clusters that calls start, each with the addresses that it listened on."""
    clusters, start = [], cluster.local_cluster

    def record():
        made = start(n_workers=1, threads_per_worker=2)
        workers = [psutil.Process(nanny.pid) for nanny in made.workers.values()]
        sockets = [s for p in (psutil.Process(), *workers) for s in p.net_connections()]
        clusters.append((workers, {s.laddr.ip for s in sockets if s.status == "LISTEN"}))
        return made

    monkeypatch.setattr(cluster, "local_cluster", record)
    return clusters


def test_with_no_client_a_cluster_starts_on_loopback_and_closes(started):
    x, out = floats(1000), np.zeros(1000)
    assert_identical(RUN(x, out), KERNEL(x, np.zeros(1000)))
    assert_identical(out, x * x)
    ((workers, addresses),) = started
    assert addresses == {"127.0.0.1"}
    assert not psutil.wait_procs(workers, timeout=10)[1]


def test_output_cannot_stay_on_a_cluster_that_closes(started):
    with pytest.raises(UnsupportedError, match="closes when the call ends"):
        RUN(floats(100), da.zeros(100))
    assert not started


def test_the_current_client_is_used(client, started):
    x, out = floats(1000), np.zeros(1000)
    with client.as_current():
        RUN(out=out, x=x)
    assert_identical(out, x * x)
    assert not started


def test_a_worker_that_stops_in_mid_run_changes_no_bit(client, tmp_path):
    x, want = floats(8192), np.zeros(8192)
    total = KERNEL(x, want)
    reached, resume = tmp_path / "reached", tmp_path / "resume"

    def hold(block, block_id):
        if block_id == (5,) and not reached.exists():
            (tmp_path / "name").write_text(distributed.get_worker().address)
            (tmp_path / "name").rename(reached)
            while not resume.exists():
                time.sleep(0.01)
        return block

    def stop_the_worker():
        deadline = time.monotonic() + 120
        while not reached.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        try:
            nannies = client.cluster.workers.values()
            (nanny,) = (n for n in nannies if n.worker_address == reached.read_text())
            psutil.Process(nanny.pid).kill()
        finally:
            resume.touch()

    held, out = da.from_array(x, chunks=1024).map_blocks(hold, meta=x[:0]), np.zeros(8192)
    with ThreadPoolExecutor(1) as pool, client.as_current():
        stopped = pool.submit(stop_the_worker)
        got = RUN(held, out)
        stopped.result()
    assert_identical([got, out], [total, want])
    client.wait_for_workers(2)


@pytest.mark.quick
@pytest.mark.parametrize(
    "kernel, reason",
    [
        (tile_map(Blocks(2), run="must")(squares), 'run="must"'),
        (tile_map(run="serial")(squares), 'run="serial"'),
        (tile_map(steps), "serial loop stands round the map"),
        (jit(squares), "no mapped loop"),
        (jit(backend="python")(KERNEL), "backend is 'python'"),
        (tile_map(last_row), "`row` would be a view"),
    ],
)
def test_refusals_give_the_reason_and_start_nothing(started, kernel, reason):
    with pytest.raises(UnsupportedError, match=reason):
        distribute(kernel)(floats(9), floats(9))
    assert not started


def test_bad_arguments():
    with pytest.raises(TypeError, match="apply tile_map first"):
        distribute(squares)
    with pytest.raises(TypeError, match="distributed.Client"):
        distribute(KERNEL, "a name")
    with pytest.raises(TypeError, match="out"):
        RUN(floats(3))


def test_without_dask_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r"\[dask\]"):
        distribute(KERNEL)
