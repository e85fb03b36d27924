"""The disk cache stores each item as one checksummed file, which is renamed into place.

It therefore needs no index and no lock. A missing or damaged file reads as absent, and what it held
is then compiled again.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

LIMIT = 256 << 20
# Only files with such a name are evicted or cleared, since the folder may hold others too. An entry
# ends in `.kernel` and an image of machine code in `.image`. A further suffix marks a partial file.
_OURS = re.compile(r"[0-9a-f]{64}\.(kernel|image)(\.\w+)?")

_written: dict[Path, int] = {}  # the bytes added to each folder since it was last trimmed


@dataclass(frozen=True)
class Info:
    """The state of a cache folder. Sizes are in bytes."""

    folder: Path
    entries: int
    size: int
    limit: int


def is_enabled() -> bool:
    return os.environ.get("AST_TOOLS_CACHE") != "0"


def folder() -> Path:
    """Return `AST_TOOLS_CACHE_DIR`, or else our folder in the platform's place for caches."""
    if chosen := os.environ.get("AST_TOOLS_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or usual), "ast_tools")


def folder_in(numbas: str | None) -> Path:
    """Return the folder for `cache=True`, given the value of `NUMBA_CACHE_DIR`."""
    return Path(numbas, "ast_tools") if numbas else folder()


def info(place: Path | None = None) -> Info:
    place = place or folder()
    files = _list_files(place)
    return Info(place, _count_entries(files), sum(size for _, size, _ in files), LIMIT)


def list_titles(place: Path) -> list[str]:
    """Return the title of each entry, the most recently used first."""
    titles = []
    for _, _, path in sorted(_list_files(place), reverse=True):
        if path.suffix == ".kernel" and (content := _read_file(path)) is not None:
            titles.append(os.fsdecode(content.partition(b"\0")[0]))
    return titles


def clear(place: Path | None = None) -> int:
    """Empty a folder, and return its number of entries. Raise `OSError` if a file stays."""
    files = _list_files(place or folder())
    for _, _, path in files:
        path.unlink(missing_ok=True)
    return _count_entries(files)


def read(key: str, place: Path | None = None) -> bytes | None:
    """Return the data that is stored under a key, or None if it is missing or damaged."""
    content = _use_file((place or folder()) / f"{key}.kernel")
    return None if content is None else content.partition(b"\0")[2]


def write(key: str, data: bytes, place: Path | None = None, title: str = "") -> None:
    """Store data under a key, or raise `OSError`. `cache info` shows the title."""
    _write_file((place or folder()) / f"{key}.kernel", os.fsencode(title) + b"\0" + data)


def read_image(name: str, place: Path) -> bytes | None:
    return _use_file(place / f"{name}.image")


def write_image(name: str, data: bytes, place: Path) -> None:
    _write_file(place / f"{name}.image", data)


def touch_image(name: str, place: Path) -> bool:
    """Mark an image as used, and return whether that was possible."""
    return _touch(place / f"{name}.image")


def _touch(path: Path) -> bool:
    try:
        os.utime(path)  # Eviction reads this as the time of last use.
    except OSError:
        return False
    return True


def _use_file(path: Path) -> bytes | None:
    if (data := _read_file(path)) is not None:
        _touch(path)
    return data


def _read_file(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, data = content[:32], content[32:]
    return data if checksum == _checksum(path, data) else None


def _write_file(path: Path, data: bytes) -> None:
    place = path.parent
    place.mkdir(mode=0o700, parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    try:
        temporary.write_bytes(_checksum(path, data) + data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    # Listing a full folder takes a while, so that is done at a process's first write, and seldom.
    _written[place] = _written.get(place, LIMIT) + len(data)
    if _written[place] > LIMIT // 64:
        _written[place] = 0
        _evict(place)


def _evict(place: Path) -> None:
    """Remove the least recently used files, until the rest fit in the limit."""
    total = 0
    for _, size, path in sorted(_list_files(place), reverse=True):
        total += size
        if total > LIMIT:
            path.unlink(missing_ok=True)


def _checksum(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(path.name) + data).digest()


def _count_entries(files: list[tuple[int, int, Path]]) -> int:
    return sum(path.suffix == ".kernel" for _, _, path in files)


def _list_files(place: Path) -> list[tuple[int, int, Path]]:
    """Return the time of last use, the size and the path of each of our files in a folder."""
    found = []
    with contextlib.suppress(OSError), os.scandir(place) as entries:
        for entry in entries:
            if _OURS.fullmatch(entry.name):
                with contextlib.suppress(OSError):  # Another process may have just removed it.
                    status = entry.stat()
                    found.append((status.st_mtime_ns, status.st_size, Path(entry.path)))
    return found
