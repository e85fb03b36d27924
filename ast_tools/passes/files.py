"""This module registers rewritten text where `inspect`, tracebacks and `pdb` look for source."""

from __future__ import annotations

import hashlib
import linecache
import os
from pathlib import Path

from ast_tools.compiler.frontend.source import texts

Folder = str | os.PathLike[str] | None
_TEXT_BY_FILENAME: dict[str, str] = {}


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]


def register(text: str, name: str, folder: Folder, file_name: str | None) -> str:
    """Register `text` under a file name, and return the name. Only a `folder` puts it on disk."""
    wanted = Path(file_name or f"{name}_{digest(text)}.py")
    # Two definitions may ask for one name, and each must go on showing its own text.
    for file in (wanted, wanted.with_stem(f"{wanted.stem}_{digest(text)}")):
        filename = f"<rewritten {file}>" if folder is None else os.path.abspath(Path(folder, file))
        if _TEXT_BY_FILENAME.setdefault(filename, text) == text:
            break
    if folder is not None:
        Path(filename).parent.mkdir(parents=True, exist_ok=True)
        Path(filename).write_text(text, encoding="utf-8")
    # linecache never checks an entry against the disk if its modification time is None.
    lines = [line + "\n" for line in text.removesuffix("\n").split("\n")]
    linecache.cache[filename] = len(text), None, lines, filename
    texts.add(filename, [text])
    return filename
