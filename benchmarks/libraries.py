"""Published libraries, with only their import of Numba's decorators changed in a temporary copy."""

from __future__ import annotations

import compileall
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Row, agree, milliseconds

LIBRARIES = ("resampy", "quantecon", "pynndescent")
# What they need besides the `test` extra. With its own dependencies, pip would bring another Numba.
NEEDED = "scikit-learn joblib threadpoolctl narwhals cloudpickle sympy mpmath".split()
OURS = ("njit", "jit", "prange", "guvectorize")


def moved(text: str) -> str:
    """A module's text, taking the decorators from `ast_tools`. Every line keeps its number."""

    def by_name(found: re.Match[str]) -> str:
        names = [name.strip() for name in found[1].split(",") if name.strip() in OURS]
        return found[0] + f"; from ast_tools import {', '.join(names)}" * bool(names)

    text = re.sub(r"^from numba import ([\w, ]+)$", by_name, text, flags=re.M)
    text = re.sub(r"^import numba( as nb)?$", r"\g<0>, ast_tools", text, flags=re.M)
    return re.sub(rf"\b(?:numba|nb)\.({'|'.join(OURS)})\b", r"ast_tools.\1", text)


def copy_moved(original: Path, copy: Path) -> None:
    shutil.copytree(original, copy)
    for path in copy.rglob("*.py"):
        path.write_text(moved(path.read_text("utf-8")), "utf-8")


def install(folder: Path, *packages: str) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
    subprocess.run([*pip, *packages], check=True)


def measured(library: str, folders: list[Path], cache: Path) -> dict[str, Any]:
    """What `library_work.py` finds in a new process, with both sides' caches in `cache`."""
    root = Path(__file__).parent.parent
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, (*folders, root))),
        "NUMBA_CACHE_DIR": str(cache),
        "AST_TOOLS_CACHE_DIR": str(cache),
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-m", "benchmarks.library_work", library, f"{cache}.pickle"]
    subprocess.run(command, env=environment, check=True)
    return pickle.loads(Path(f"{cache}.pickle").read_bytes())


def compared(library: str, ours: dict[str, Any], theirs: dict[str, Any]) -> Iterator[Row]:
    for work, (result, seconds) in ours["work"].items():
        want, peer = theirs["work"][work]
        assert agree(result, want, exact=False), f"{library} gives another result for {work}"
        yield Row(
            f"{library}: {work}", "Numba", peer / seconds, 0.9, detail=milliseconds(seconds, peer)
        )


def start_row(work: str, ours: dict[str, Any], theirs: dict[str, Any], target: float) -> Row:
    first, peer = ours["first"], theirs["first"]
    return Row(work, "Numba", peer / first, target, detail=f"{first:.1f} s against {peer:.1f} s")


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        original, copy, needed = (Path(name, part) for part in ("original", "moved", "needed"))
        install(original, "--no-deps", *LIBRARIES)
        install(needed, "--no-deps", *NEEDED)
        install(needed, "requests")
        copy_moved(original, copy)
        compileall.compile_dir(copy, quiet=2)  # as pip has done for the original
        for library in LIBRARIES:
            for start, target in (("first", 0.9), ("second", 3)):
                ours, theirs = (
                    measured(library, [folder, needed], Path(f"{folder}_{library}"))
                    for folder in (copy, original)
                )
                yield start_row(f"{library}: {start} start", ours, theirs, target)
            yield from compared(library, ours, theirs)
