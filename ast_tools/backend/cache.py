"""The disk cache: one checksummed file an entry, renamed into place, with no index and no lock.

A failure here is never the caller's problem: the kernel is compiled, and stays in memory.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

LIMIT = 256 << 20
# The folder may be one that holds other things, so only files named like ours are ever removed.
_OURS = re.compile(r"[0-9a-f]{64}\.kernel(\.\w+)?")


@dataclass(frozen=True)
class Info:
    """The state of the cache. Sizes are in bytes."""

    folder: Path
    entries: int
    size: int
    limit: int


def folder() -> Path:
    """`AST_TOOLS_CACHE_DIR`, or else the platform's place for caches."""
    if chosen := os.environ.get("AST_TOOLS_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or usual), "ast_tools")


def info() -> Info:
    """Where the cache is, and how much it holds."""
    sizes = [size for _, size, _ in _files()]
    return Info(folder(), len(sizes), sum(sizes), LIMIT)


def clear() -> int:
    """Remove every entry, and say how many there were. Raises `OSError` if one has to stay."""
    files = _files()
    for _, _, path in files:
        path.unlink(missing_ok=True)
    return len(files)


def read(name: str) -> bytes | None:
    """The entry's data, unless it is missing or damaged."""
    path = folder() / f"{name}.kernel"
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, data = content[:32], content[32:]
    if checksum != _checksum(name, data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the time of last use
    return data


def write(name: str, data: bytes) -> None:
    """Save an entry if the folder allows it, then drop the least recently used past the limit."""
    with contextlib.suppress(OSError):
        place = folder()
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(prefix=f"{name}.kernel.", dir=place)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_checksum(name, data) + data)
            os.chmod(draft, 0o644)  # the folder's own mode decides who shares it
            os.replace(draft, place / f"{name}.kernel")
        finally:
            Path(draft).unlink(missing_ok=True)
        total = 0
        for _, size, path in sorted(_files(), reverse=True):
            total += size
            if total > LIMIT:
                path.unlink(missing_ok=True)


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def _files() -> list[tuple[int, int, Path]]:
    found = []
    with contextlib.suppress(OSError), os.scandir(folder()) as entries:
        for entry in entries:
            if _OURS.fullmatch(entry.name):
                with contextlib.suppress(OSError):  # another process has just removed it
                    status = entry.stat()
                    found.append((status.st_mtime_ns, status.st_size, Path(entry.path)))
    return found
