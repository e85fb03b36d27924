"""The disk cache stores each entry as one checksummed file, which is renamed into place.

It therefore needs no index and no lock. A failure to read or write an entry never reaches the
caller: the function is compiled again, and stays in memory.
"""

from __future__ import annotations

import abc
import contextlib
import hashlib
import os
import pickle
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LIMIT = 256 << 20
# Only files with such a name are evicted or cleared, since the folder may hold others too. The
# entries of `njit(cache=True)` are named and placed as Numba's are, so they do not match.
_OURS = re.compile(r"[0-9a-f]{64}\.kernel(\.\w+)?")


class Entry(abc.ABC):
    """The file that holds the machine code for one signature of one function.

    The file's name is a hash of what is known before compiling. Whatever else the code depends on
    is stored inside, and checked on each load. A subclass decides what goes where. Metadata is
    whatever a dispatcher needs in order to behave after a load as it does after compiling.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    @abc.abstractmethod
    def save(self, result: Any, metadata: object) -> None:
        """Call `_store`, unless this compile result must not be cached."""

    @abc.abstractmethod
    def _are_current(self, dependencies: Any) -> bool: ...

    def load(self) -> tuple[Any, Any] | None:
        """Return the compile result and its metadata, or None if they are missing or stale."""
        from ast_tools.numba_api import dispatchers  # The command line must not import Numba.

        if (data := _read_file(self._path)) is None:
            return None
        # Unpickling can raise anything, when a class that the entry names has changed.
        with contextlib.suppress(Exception):
            dependencies, metadata, code = pickle.loads(data)
            if self._are_current(dependencies):
                return dispatchers.load_result(code), metadata
        return None

    def _store(self, result: Any, metadata: object, dependencies: object) -> None:
        from ast_tools.numba_api import dispatchers

        if dispatchers.is_relocatable(result):
            with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError, ValueError):
                code = dispatchers.dump_result(result)
                _write_file(self._path, dispatchers.dumps((dependencies, metadata, code)))


@dataclass(frozen=True)
class Info:
    """The state of the cache folder. Sizes are in bytes."""

    folder: Path
    entries: int
    size: int
    limit: int


def folder() -> Path:
    """Return `AST_TOOLS_CACHE_DIR`, or else our folder in the platform's place for caches."""
    if chosen := os.environ.get("AST_TOOLS_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or usual), "ast_tools")


def path_of(key: str) -> Path:
    return folder() / f"{key}.kernel"


def info() -> Info:
    sizes = [size for _, size, _ in _list_files()]
    return Info(folder(), len(sizes), sum(sizes), LIMIT)


def clear() -> int:
    """Remove every entry in the folder and return their number. Raise `OSError` if one stays."""
    files = _list_files()
    for _, _, path in files:
        path.unlink(missing_ok=True)
    return len(files)


def read(key: str) -> bytes | None:
    """Return the data that is stored under a key, or None if it is missing or damaged."""
    return _read_file(path_of(key))


def write(key: str, data: bytes) -> None:
    """Store data under a key, if the folder can be written."""
    _write_file(path_of(key), data)


def _read_file(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, data = content[:32], content[32:]
    if checksum != _checksum(path, data):
        return None
    if _OURS.fullmatch(path.name):
        with contextlib.suppress(OSError):
            os.utime(path)  # Eviction reads this as the time of last use.
    return data


def _write_file(path: Path, data: bytes) -> None:
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        temporary = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
        try:
            temporary.write_bytes(_checksum(path, data) + data)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
        if _OURS.fullmatch(path.name):
            _evict()


def _evict() -> None:
    """Remove the least recently used entries, until the rest fit in the limit."""
    total = 0
    for _, size, path in sorted(_list_files(), reverse=True):
        total += size
        if total > LIMIT:
            path.unlink(missing_ok=True)


def _checksum(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(path.name) + data).digest()


def _list_files() -> list[tuple[int, int, Path]]:
    """Return the time of last use, the size and the path of each entry in the folder."""
    found = []
    with contextlib.suppress(OSError), os.scandir(folder()) as entries:
        for entry in entries:
            if _OURS.fullmatch(entry.name):
                with contextlib.suppress(OSError):  # Another process may have just removed it.
                    status = entry.stat()
                    found.append((status.st_mtime_ns, status.st_size, Path(entry.path)))
    return found
