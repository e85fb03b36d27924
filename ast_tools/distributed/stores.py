"""Workers read and write a Zarr array if they share its store. Otherwise the client does.

Whether a store is shared is found by trying it, since neither its class nor its path can tell.
A worker checks each slice that it reads against the version that the client saw.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import io
import itertools
import math
import os
import pickle
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import dask
import dask.array
import dask.blockwise
import distributed
import numpy as np
from dask.task_spec import DataNode

from ast_tools.distributed import blocks, boxes
from ast_tools.distributed.blocks import Inputs, Patch, Stored
from ast_tools.distributed.boxes import Box
from ast_tools.distributed.cluster import Cluster, Graph
from ast_tools.distributed.memory import ArraySpec
from ast_tools.errors import UnsupportedError
from ast_tools.numba_api import internals

_WRITTEN_BYTES = 2**24  # what one task writes, if the store's chunks are smaller
_DIGESTED_BYTES = 2**26  # what the client reads at a time to compute a digest
_CANNOT_READ = "distribute cannot read this Zarr array"
_REMEDY = "Use a store that every worker reaches, and open an archive read-only."


def is_zarr(value: object) -> bool:
    return "zarr" in sys.modules and isinstance(value, sys.modules["zarr"].Array)


def is_same_array(one: Any, other: Any) -> bool:
    return one is other or is_zarr(one) and is_zarr(other) and _location(one) == _location(other)


def _location(array: Any) -> tuple[object, ...]:
    """Return a key that is equal for two openings of the same array."""
    store = array.store
    root = getattr(store, "root", None) or getattr(store, "path", None)
    system = getattr(store, "fs", None)
    is_local = "local" in getattr(system, "protocol", ())
    is_on_disk = is_local or type(store).__name__ == "DirectoryStore"
    if root and (is_on_disk or isinstance(root, os.PathLike)):
        return (Path(root, array.path).resolve(),)
    if root and system:  # The stores would be unequal if only one of them were read-only.
        return f"{root}/{array.path}".rstrip("/"), getattr(system, "sync_fs", system)
    # Stores in memory are equal whenever their contents are, but each prints its own address.
    return array.path, root if isinstance(root, str) else str(store), store


def arrays_read_by(source: Any) -> Iterator[Any]:
    """Yield the Zarr arrays in a Dask array's graph."""
    for layer in source.dask.layers.values():
        is_blockwise = isinstance(layer, dask.blockwise.Blockwise)
        values = (value for value, _ in layer.indices) if is_blockwise else layer.values()
        yield from filter(is_zarr, (v.value if isinstance(v, DataNode) else v for v in values))


def client_limit() -> int:
    """Return the most bytes of one remote array that may pass through the client."""
    return int(dask.utils.parse_bytes(dask.config.get("array.chunk-size")))


def fits_client(array: Any) -> bool:
    return _size(array) <= client_limit()


def _size(array: Any) -> int:
    return int(math.prod(array.shape) * array.dtype.itemsize)


class Store:
    """A Zarr argument, as the client holds it during one call."""

    def __init__(self, array: Any, cluster: Cluster) -> None:
        self.array, self._cluster = array, cluster

    def resolve(self, patch: Patch) -> Patch:
        """Return the patch as a `_CheckedRead` for a worker to do, or with its values read here."""
        if not isinstance(patch.block, Stored):
            return patch
        box = patch.block.box
        if self._pickled and self._has_shared_files:
            version, is_by_files = _digest_stamps(self.array, box), True
        elif fits_client(self.array):
            return patch.fetch({})
        elif self._pickled and self._is_found:
            version, is_by_files = _digest_stored(self.array, box), False
        else:
            cause = (
                f"The workers do not share its store, {self.array.store}, so its "
                f"{dask.utils.format_bytes(_size(self.array))} would pass through the client."
            )
            remedy = f"{_REMEDY} Or raise Dask's array.chunk-size."
            raise UnsupportedError(_CANNOT_READ, None, cause, remedy)
        return Patch(patch.box, Stored(_CheckedRead(self._pickled, box, version, is_by_files), box))

    @cached_property
    def _is_found(self) -> bool:
        """Whether any worker finds an array with the client's metadata."""
        own = _Keys(self.array).metadata()
        return any(found and found.text == own.text for found in self._worker_metadata)

    @cached_property
    def _has_shared_files(self) -> bool:
        """Whether every worker finds the very file that holds the client's metadata."""
        own = _Keys(self.array).metadata()
        return own.stamp is not None and all(found == own for found in self._worker_metadata)

    @cached_property
    def _worker_metadata(self) -> list[_Metadata | None]:
        """The metadata that each worker finds. The first task waits until there is a worker."""
        assert self._pickled is not None
        graph, find = Graph(), self._pickled.metadata
        first = self._cluster.compute(graph, [graph.add("check", find)])
        return [*first, *self._cluster.client.run(find, {}, on_error="ignore").values()]

    @cached_property
    def _pickled(self) -> PickledArray | None:
        """The array for workers to open, or None if it cannot safely be sent to them."""
        # A store that cannot delete is an archive, which a second writer would truncate on opening.
        if not (self.array.read_only or _Keys(self.array).can_delete):
            return None
        stream = io.BytesIO()
        try:
            _Pickler(stream).dump(self.array)
        except Exception:  # It holds a lock, a connection or the like.
            return None
        return PickledArray(stream.getvalue(), f".distribute-{uuid.uuid4().hex}")

    def split_by_files(self) -> list[Box]:
        """Split the array into boxes of whole files, so that no two tasks write the same file."""
        sizes = _block_shape(self.array, _WRITTEN_BYTES)
        chunks = dask.array.core.normalize_chunks(sizes, self.array.shape)
        return [box for _, box in boxes.grid(chunks)]

    def write(self, graph: Graph, spec: ArraySpec, wanted: Mapping[Box, Sequence[Patch]]) -> None:
        """Store each box. The client stores those that no worker is known to have stored."""
        done = self._write_on_workers(graph, spec, wanted) if wanted else set()
        for box, patches in wanted.items():
            if box not in done:
                keys = blocks.keys_of(patches)
                inputs = dict(zip(keys, self._cluster.compute(graph, keys), strict=True))
                _store(self.array, spec, box, patches, inputs)

    def _write_on_workers(
        self, graph: Graph, spec: ArraySpec, wanted: Mapping[Box, Sequence[Patch]]
    ) -> set[Box]:
        """Have the workers write the boxes, and return those whose receipts the client can see.

        A worker writes only if it sees a marker that the client stores, then stores a receipt.
        """
        if (pickled := self._pickled) is None or not self._is_found:
            return set()
        tasks = []
        for box, patches in wanted.items():
            sent = _redirect_reads(pickled, patches)
            work = partial(pickled.write, spec, box, sent)
            tasks.append(graph.add("store", work, blocks.keys_of(sent)))
        keys = _Keys(self.array)
        try:
            keys.set(f"{pickled.folder}/client")
            receipts = self._cluster.compute(graph, tasks)
            seen = {name for name in {*receipts} if name and keys.get(name) is not None}
        finally:
            # A failed deletion only leaves a small folder that Zarr ignores, so the call goes on.
            with contextlib.suppress(Exception):
                keys.delete_folder(pickled.folder)
        return {box for box, name in zip(wanted, receipts, strict=True) if name in seen}


@dataclass(frozen=True)
class PickledArray:
    """A Zarr array on its way to the workers, each of which checks it for itself.

    It stays pickled until a task opens it, as opening may have effects, and may fail.
    """

    data: bytes
    folder: str  # holds the keys that the client and the workers exchange while they write

    def metadata(self, inputs: Inputs) -> _Metadata | None:
        with contextlib.suppress(Exception):  # Each kind of store fails in its own way.
            return _Keys(pickle.loads(self.data)).metadata()
        return None

    def write(self, spec: ArraySpec, box: Box, patches: list[Patch], inputs: Inputs) -> str | None:
        """Write a box, and return the key of this worker's receipt, or None if it cannot."""
        try:
            if not self.sees_client(array := pickle.loads(self.data)):
                return None
        except Exception:
            return None
        _store(array, spec, box, _redirect_reads(array, patches), inputs)
        receipt = f"{self.folder}/{distributed.get_worker().id}"
        _Keys(array).set(receipt)
        return receipt

    def sees_client(self, array: Any) -> bool:
        return _Keys(array).get(f"{self.folder}/client") is not None


@dataclass(frozen=True)
class _CheckedRead:
    """One box of a Zarr array, which a worker reads only if it finds the client's version."""

    pickled: PickledArray
    box: Box
    version: bytes
    is_by_files: bool  # `version` hashes the files' stamps (`_Keys.stamps`), not their values.

    def __getitem__(self, index: Any) -> Any:
        array = pickle.loads(self.pickled.data)
        values = np.asarray(array[index])
        found = _digest_stamps(array, self.box) if self.is_by_files else _digest([values])
        # A task that Dask runs again may come after this call has begun to write its output.
        if found != self.version and not self.pickled.sees_client(array):
            cause = (
                "Some workers share its store and others do not, a worker has its own copy with "
                "other values, or the store was written after the call began."
            )
            raise UnsupportedError(_CANNOT_READ, None, cause, _REMEDY)
        return values


def _redirect_reads(array: Any, patches: Sequence[Patch]) -> list[Patch]:
    return [
        Patch(p.box, Stored(array, p.block.box)) if isinstance(p.block, Stored) else p
        for p in patches
    ]


def _store(array: Any, spec: ArraySpec, box: Box, patches: Sequence[Patch], inputs: Inputs) -> None:
    array[boxes.index(box)] = blocks.assemble(spec, box, patches, inputs)


def _block_shape(array: Any, size: int) -> tuple[int, ...]:
    """Return the shape of as many whole files as fit in `size` bytes, and at least one."""
    sizes = list(getattr(array, "shards", None) or array.chunks)
    for axis in reversed(range(len(sizes))):
        room = size // max(math.prod(sizes) * array.dtype.itemsize, 1)
        sizes[axis] *= max(min(room, math.ceil(array.shape[axis] / max(sizes[axis], 1))), 1)
    return tuple(sizes)


def _digest(slabs: Iterable[Any]) -> bytes:
    digest = hashlib.sha256()
    for slab in slabs:
        digest.update(np.ascontiguousarray(slab).reshape(-1).view(np.uint8).data)
    return digest.digest()


def _digest_stored(array: Any, box: Box) -> bytes:
    """Hash the values in a box, reading a few rows at a time."""
    if not box:
        return _digest([array[...]])
    rows = max(_DIGESTED_BYTES // max(boxes.volume(box[1:]) * array.dtype.itemsize, 1), 1)
    slabs = ((box[0][at : at + rows], *box[1:]) for at in range(0, len(box[0]), rows))
    return _digest(array[boxes.index(slab)] for slab in slabs)


def _digest_stamps(array: Any, box: Box) -> bytes:
    """Hash the stamps of the files that hold a box, without reading the files."""
    sides = zip(box, getattr(array, "shards", None) or array.chunks, strict=True)
    places = itertools.product(*(range(s.start // n, math.ceil(s.stop / n)) for s, n in sides))
    keys = _Keys(array)
    return hashlib.sha256(repr(keys.stamps(map(keys.of_chunk, places))).encode()).digest()


class _Metadata(NamedTuple):
    text: bytes | None
    stamp: object


class _Pickler(internals.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path):  # A worker has a current folder of its own.
            return type(value), (str(value.absolute()),)
        return super().reducer_override(value)


class _Keys:
    """Access to an array's raw keys. A store is a mapping in Zarr 2, and asynchronous in 3."""

    def __init__(self, array: Any) -> None:
        self._array, self._store = array, array.store
        self._prefix = f"{array.path}/" if array.path else ""
        self._is_mapping = isinstance(self._store, MutableMapping)

    def of_chunk(self, place: tuple[int, ...]) -> str:
        if self._is_mapping:
            return str(self._array._chunk_key(place or (0,))).removeprefix(self._prefix)
        return str(self._array.metadata.encode_chunk_key(place))

    def metadata(self) -> _Metadata:
        key = ".zarray" if (text := self.get("zarr.json")) is None else "zarr.json"
        return _Metadata(text or self.get(key), *self.stamps([key]))

    def stamps(self, keys: Iterable[str]) -> list[object]:
        """Return for each key a stamp, which differs between copies or versions of its file.

        A stamp is None if the file is missing, or the store cannot tell. A subclass of a store may
        keep its values anywhere, so only Zarr's own classes are asked.
        """
        store, paths = self._store, [self._prefix + key for key in keys]
        kind = type(store).__name__ if type(store).__module__.startswith("zarr.") else None
        if kind in ("LocalStore", "DirectoryStore"):
            root = store.path if self._is_mapping else store.root
            return [_stamp_on_disk(Path(root, path)) for path in paths]
        if kind in ("FsspecStore", "FSStore"):
            paths = [f"{store.path}/{path}" for path in paths]
            if self._is_mapping:
                return [_stamp_of(store.fs.info(p)) if store.fs.exists(p) else None for p in paths]
            return [*map(_stamp_of, _run_sync(_fetch_details(store.fs, paths)))]
        return [None] * len(paths)

    @property
    def can_delete(self) -> bool:
        return bool(self._store.is_erasable() if self._is_mapping else self._store.supports_deletes)

    def get(self, key: str) -> bytes | None:
        if self._is_mapping:
            value = self._store.get(self._prefix + key)
            return None if value is None else bytes(value)
        from zarr.core.buffer import default_buffer_prototype

        value = _run_sync(self._store.get(self._prefix + key, default_buffer_prototype()))
        return None if value is None else bytes(value.to_bytes())

    def set(self, key: str) -> None:
        if self._is_mapping:
            self._store[self._prefix + key] = b"1"
            return
        from zarr.core.buffer import default_buffer_prototype

        value = default_buffer_prototype().buffer.from_bytes(b"1")
        _run_sync(self._store.set(self._prefix + key, value))

    def delete_folder(self, folder: str) -> None:
        if self._is_mapping:
            sys.modules["zarr"].storage.rmdir(self._store, self._prefix + folder)
        else:
            _run_sync(self._store.delete_dir(self._prefix + folder))


def _stamp_on_disk(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _stamp_of(details: Any) -> object:
    """Return the stamp in fsspec's details of a file: an object store's tag, or an inode."""
    if isinstance(details, FileNotFoundError):
        return None
    if isinstance(details, BaseException):
        raise details
    if tag := details.get("ETag") or details.get("etag"):
        return tag
    return (details["ino"], details["size"], details["mtime"]) if details.get("ino") else None


async def _fetch_details(system: Any, paths: Sequence[str]) -> list[Any]:
    return await asyncio.gather(*map(system._info, paths), return_exceptions=True)


def _run_sync(coroutine: Any) -> Any:
    """Run a coroutine on Zarr's own event loop, to which a store's connections belong."""
    from zarr.core.sync import sync

    return sync(coroutine)
