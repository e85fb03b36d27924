"""`Monitor` detects what disturbs a timing: our own spinning threads, and other busy processes."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

PATIENCE_SECONDS = 1.0  # Intel's and LLVM's OpenMP spin for 0.2 s, and OpenBLAS for about 0.1 s.
_POLL_SECONDS = 0.02  # A running thread's CPU time may be counted only every 10 ms.
_IDLE = 0.1  # Other threads count as idle while they use less than this share of a core.
_CROWDED = 0.1  # the seconds that threads may wait for a core, in each second of timing


class Monitor:
    """Waits for an idle process before each turn, and records the noise that it cannot avoid."""

    def __init__(self) -> None:
        self._goes_idle = True
        self._seconds = self._queued = 0.0

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        self._goes_idle = self._goes_idle and _wait_until_idle()
        before, start = _run_queue_seconds(), time.perf_counter()
        yield
        self._seconds += time.perf_counter() - start
        after = _run_queue_seconds()
        self._queued += sum(total - before.get(thread, 0) for thread, total in after.items())

    def causes(self) -> list[str]:
        found = []
        if not self._goes_idle:
            found.append("other threads of this process never went idle")
        if self._queued > _CROWDED * self._seconds or not _run_queue_seconds() and _is_loaded():
            found.append("the machine was busy, which slows threads most")
        return found


def _wait_until_idle() -> bool:
    """Wait until no other thread of this process runs. Return False if that takes too long.

    A pool's threads spin for a while after their last job, on cores that the next contender needs.
    """
    deadline = time.perf_counter() + PATIENCE_SECONDS
    while time.perf_counter() < deadline:
        used = time.process_time() - time.thread_time()
        time.sleep(_POLL_SECONDS)
        if time.process_time() - time.thread_time() - used < _IDLE * _POLL_SECONDS:
            return True
    return False


def _run_queue_seconds() -> dict[str, float]:
    """Return the seconds that each thread has waited for a core. Only Linux reports this."""
    found = {}
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):  # The thread has ended.
            found[path.parent.name] = int(path.read_text().split()[1]) / 1e9
    return found


def _is_loaded() -> bool:
    return os.getloadavg()[0] > (os.cpu_count() or 1) + 0.5
