"""Keeping rewritten text where `inspect`, tracebacks and `pdb` look for it."""

from __future__ import annotations

import hashlib
import linecache
import os
from pathlib import Path

from ast_tools.compiler.frontend.source import texts

_KEPT: dict[str, str] = {}


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]


def kept(text: str, name: str, folder: str | os.PathLike[str] | None, file_name: str | None) -> str:
    """The name of a file that holds the text. It is on disk only if a folder is given."""
    wanted = Path(file_name or f"{name}_{digest(text)}.py")
    # Two definitions may ask for one name, and each must go on showing its own text.
    for file in (wanted, wanted.with_stem(f"{wanted.stem}_{digest(text)}")):
        filename = f"<rewritten {file}>" if folder is None else os.path.abspath(Path(folder, file))
        if _KEPT.setdefault(filename, text) == text:
            break
    if folder is not None:
        Path(filename).parent.mkdir(parents=True, exist_ok=True)
        Path(filename).write_text(text, encoding="utf-8")
    # With no time of modification, the entry is never checked against the disk.
    lines = [line + "\n" for line in text.removesuffix("\n").split("\n")]
    linecache.cache[filename] = len(text), None, lines, filename
    texts.add(filename, [text])
    return filename
