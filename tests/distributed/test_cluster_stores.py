"""Zarr stores that the workers share, and those that they do not."""

import os
import threading
import zipfile

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from cluster_support import computed
from support import assert_identical, floats
from zarr import storage

from ast_tools import UnsupportedError, distribute, tile_map
from ast_tools.distributed import stores
from ast_tools.distributed.blocks import Patch, Stored
from ast_tools.distributed.cluster import Cluster

X = floats(100)
WANT = np.append(X + 1, np.full(10, 7.0))
zarr_3 = pytest.mark.skipif(zarr.__version__ < "3", reason="Zarr 2 has other stores")


@tile_map(10)
def successor(x, out):
    for i in range(len(x)):
        out[i] = x[i] + 1


@pytest.fixture(scope="module")
def run(client):
    return distribute(successor, client)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(stores, "_WRITTEN_BYTES", 300)


@pytest.fixture
def by_client(monkeypatch):
    """The boxes that this process stores."""
    stored, store = [], stores._store
    monkeypatch.setattr(stores, "_store", lambda *args: (stored.append(args[2]), store(*args)))
    return stored


@pytest.fixture
def move(client):
    """Changes the current folder of some workers."""
    before = client.run(os.getcwd)
    yield lambda folder, workers: client.run(os.chdir, folder, workers=[*before][workers])
    for worker, folder in before.items():
        client.run(os.chdir, folder, workers=[worker])


def holding(store, values):
    array = zarr.open_array(store, mode="w", shape=values.shape, chunks=(16,), dtype=values.dtype)
    array[...] = values
    return array


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def locked(path):
    store = storage.LocalStore(path)
    store.lock = threading.Lock()
    return store


def forgetful(path):
    class Buffered(storage.LocalStore):
        """Reads what others wrote, but only the process that made it ever flushes."""

        owner = os.getpid()

        async def set(self, key, value):
            if os.getpid() == self.owner:
                await super().set(key, value)

    return Buffered(path)


def by_name(name):
    """A store whose path is text, which each process takes from its own current folder."""
    import fsspec
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

    system = AsyncFileSystemWrapper(fsspec.filesystem("file", auto_mkdir=True), asynchronous=True)
    return storage.FsspecStore(system, path=name)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    "make",
    [
        lambda path: storage.MemoryStore(),
        lambda path: f"memory://{path}",
        lambda path: type("Mine", (storage.MemoryStore,), {})(),
        pytest.param(lambda path: storage.WrapperStore(storage.MemoryStore()), marks=zarr_3),
        pytest.param(locked, marks=zarr_3),
        pytest.param(forgetful, marks=zarr_3),
    ],
)
def test_the_client_reads_and_writes_a_store_that_is_not_shared(run, tmp_path, make):
    x, out = holding(make(tmp_path / "x"), X), holding(make(tmp_path / "out"), np.full(110, 7.0))
    run(x, out)
    assert_identical([x[...], out[...]], [X, WANT])
    assert not [*tmp_path.rglob(".distribute*")]


def test_an_open_archive_keeps_what_it_holds(run, tmp_path):
    with storage.ZipStore(tmp_path / "a.zip", mode="w") as store:
        shape = {"shape": X.shape, "chunks": (16,), "dtype": X.dtype}
        x, out = (zarr.create(store=store, path=name, **shape) for name in ("x", "out"))
        x[...] = X
        run(x, out)
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert archive.testzip() is None and "distribute" not in str(archive.namelist())
    with storage.ZipStore(tmp_path / "a.zip", mode="r") as store:
        x, out = (zarr.open_array(store, path=name, mode="r") for name in ("x", "out"))
        assert_identical([x[...], out[...]], [X, X + 1])
        with dask.config.set({"array.chunk-size": "100B"}):  # so only workers may read it
            run(out, again := np.zeros(100))
        assert_identical(again, X + 1 + 1)
        with pytest.raises(UnsupportedError, match="read-only"):
            run(X, out)


def test_workers_use_a_relative_path_from_the_clients_folder(run, tmp_path, monkeypatch, by_client):
    monkeypatch.chdir(tmp_path)
    x, out = holding("x", X), holding("out", np.full(110, 7.0))
    before, names = files(tmp_path / "x"), {*files(tmp_path / "out")}
    with dask.config.set({"array.chunk-size": "100B"}):
        run(x, out)
    assert_identical(out[...], WANT)
    assert not by_client and files(tmp_path / "x") == before and {*files(tmp_path / "out")} == names


@zarr_3
def test_a_namesake_on_the_workers_is_neither_read_nor_written(run, tmp_path, monkeypatch, move):
    theirs, mine = tmp_path / "theirs", tmp_path / "mine"
    holding(theirs / "x", -X), holding(theirs / "out", np.full(110, 7.0)), mine.mkdir()
    before = files(theirs)
    monkeypatch.chdir(mine)
    x, out = holding(by_name("x"), X), holding(by_name("out"), np.full(110, 7.0))
    move(theirs, slice(None))
    run(x, out)
    assert_identical(out[...], WANT)

    move(mine, slice(1))  # Now the workers disagree, so the outcome depends on who gets a task.
    out[...] = 7.0
    try:
        run(x, out)
        assert_identical(out[...], WANT)
    except UnsupportedError as refusal:
        assert "Some workers share" in str(refusal)
        assert_identical(out[...], np.full(110, 7.0))
    assert files(theirs) == before


def test_a_large_store_that_is_not_shared_is_refused(run, tmp_path):
    out = holding(f"memory://{tmp_path}", np.zeros(100))
    with dask.config.set({"array.chunk-size": "100B"}):
        with pytest.raises(UnsupportedError, match="do not share its store"):
            run(X, out)
    assert not out[...].any()


def test_equal_stores_in_memory_are_two_arrays(run):
    x, out = holding(storage.MemoryStore(), X), holding(storage.MemoryStore(), X)
    run(x, out)
    assert_identical([x[...], out[...]], [X, X + 1])


def test_one_array_by_two_paths_is_one_array(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UnsupportedError, match="second store"):
        run(holding(str(tmp_path / "x"), X), zarr.open_array("x"))


def test_a_written_dask_array_lets_go_of_its_old_values(run, client):
    out = client.persist(da.zeros(100, chunks=30))
    old = {future.key for future in client.futures_of(out)}
    run(X, out)
    assert_identical(client.compute(out).result(), X + 1)
    new = {future.key for future in client.futures_of(out)}
    assert len(new) == 4 and not old & new and out.chunks == ((30, 30, 30, 10),)


@tile_map(10)
def smoothed(u):
    out = u.copy()
    for i in range(1, len(u) - 1):
        out[i] = u[i - 1] + u[i + 1]
    return out, u[2:5]


def test_results_keep_their_values_when_the_store_is_written(run, client, tmp_path):
    u, smooth = holding(tmp_path / "u", X), distribute(smoothed, client)
    results = [*smooth(u), smooth(da.from_zarr(u))[0], written := da.from_zarr(u)]
    run(X[:50], written)
    u[...] = -1.0
    want = [*smoothed(X), smoothed(X)[0], np.append(X[:50] + 1, X[50:])]
    assert_identical(computed(results, client), want)


def test_a_task_that_runs_again_refuses_a_store_that_has_changed(client, tmp_path):
    u = holding(tmp_path / "u", X)
    box = (range(20, 70),)
    patch = stores.Store(u, Cluster(client)).resolve(Patch(box, Stored(u, box)))
    u[80] = 0.0
    assert_identical(patch.fetch({}).block, X[20:70])
    u[69] = 0.0
    with pytest.raises(UnsupportedError, match="written after the call began"):
        patch.fetch({})


@pytest.mark.parametrize("stale", [0, 37, 99])
def test_an_older_copy_on_the_workers_is_never_read(run, client, tmp_path, monkeypatch, stale):
    monkeypatch.setattr(stores, "_DIGESTED_BYTES", 50)
    url, values, out = f"memory://{tmp_path}", X.copy(), np.zeros(100)

    def make():
        array = zarr.open_array(url, mode="w", shape=(100,), chunks=(16,), dtype=values.dtype)
        array[...] = values
        return array

    client.run(lambda: make().shape)
    x = make()
    with dask.config.set({"array.chunk-size": "100B"}):  # so only workers may read it
        run(x, out)
        assert_identical(out, X + 1)
        x[stale] = values[stale] = 1001.0
        with pytest.raises(UnsupportedError, match="own copy with other values"):
            run(x, out)
    run(x, out)
    assert_identical(out, values + 1)


@pytest.mark.parametrize("make", [str, pytest.param(by_name, marks=zarr_3)])
def test_the_client_reads_no_values_from_files_that_the_workers_share(
    run, tmp_path, monkeypatch, make
):
    x, out = holding(make(str(tmp_path / "x")), X), np.zeros(100)
    x[16:32] = 0.0  # Zarr may keep no file for this chunk.
    want = x[...] + 1
    monkeypatch.setattr(zarr.Array, "__getitem__", None)
    run(x, out)
    assert_identical(out, want)


@pytest.mark.parametrize("inline_array", [False, True])
def test_a_store_that_a_dask_argument_reads_is_not_written(run, tmp_path, inline_array):
    out = holding(str(tmp_path / "out"), X)
    with pytest.raises(UnsupportedError, match="second store"):
        run(da.from_zarr(str(tmp_path / "out"), inline_array=inline_array)[::-1], out)
    assert_identical(out[...], X)
