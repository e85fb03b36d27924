"""A child process leaves its tallies in a folder, where the main process collects them.

A pool kills its workers, so nothing can wait for their exit. The counters are therefore kept in a
mapped file, and each sample is written when it is taken.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import pickle
import secrets
import shutil
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ast_tools.backend.fingerprint import try_fingerprint
from ast_tools.report.profile.tallies import COUNTERS, Definition, Tally
from ast_tools.report.profile.ufuncs import WatchedUfunc

_MAX_KERNELS = 4096  # in one child; any further ones are not reported
_SIZE = COUNTERS * 8


def fingerprint_of(kernel: Any) -> str | None:
    """Hash a kernel with its globals and closure values, by which another process can know it."""
    owner = kernel.core if isinstance(kernel, WatchedUfunc) else getattr(kernel, "_kernel", kernel)
    return try_fingerprint(owner)


class Outbox:
    """The files of one child."""

    def __init__(self, folder: str) -> None:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        self._stem = Path(folder, secrets.token_hex(8))
        self._slots: dict[Definition, int] = {}
        with open(self._stem, "w+b") as file:
            file.truncate(_MAX_KERNELS * _SIZE)
            self._memory = memoryview(mmap.mmap(file.fileno(), 0))

    def add(self, tally: Tally) -> None:
        """Move a new tally's counters into the file."""
        if (slot := len(self._slots)) < _MAX_KERNELS:
            self._slots[tally.definition] = slot
            counters: Any = self._memory[slot * _SIZE :][:_SIZE].cast("d")
            tally.counters = counters
            self.save(tally)

    def save(self, tally: Tally) -> None:
        if (slot := self._slots.get(tally.definition)) is None:
            return
        sample, obstacle = tally.sample, tally.obstacle
        sample = sample and sample._replace(kernel=fingerprint_of(sample.kernel))
        try:
            data = pickle.dumps(sample)
        except Exception:
            data, obstacle = pickle.dumps(None), "its arguments cannot leave a child process"
        partial = self._stem.with_suffix(".partial")
        with contextlib.suppress(OSError):  # The disk may be full, or the main process over.
            with open(partial, "wb") as file:
                pickle.dump((tally.definition, obstacle), file)
                file.write(data)
            partial.replace(f"{self._stem}.{slot}.tally")


def collect(folder: str) -> Iterator[Tally]:
    """Yield every child's tallies, and remove the folder."""
    try:
        for path in sorted(Path(folder).glob("*.tally")):
            stem, slot, _ = path.name.split(".")
            counters = path.with_name(stem).read_bytes()[int(slot) * _SIZE :][:_SIZE]
            with open(path, "rb") as file:
                definition, obstacle = pickle.load(file)
                try:
                    sample = pickle.load(file)
                except Exception:  # It may name a class that only the child had.
                    sample, obstacle = None, "its arguments cannot leave a child process"
            yield Tally(definition, array("d", counters), None, sample, obstacle)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
