"""These write to the process's own standard error, whatever the program has done to `sys`."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator

QUIET_SECONDS = 2.0  # Shorter work shows no progress.


def say(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # The program may have closed the stream.
        if sys.__stderr__:
            print(text, file=sys.__stderr__, flush=True)


@contextlib.contextmanager
def without_stdout() -> Iterator[None]:
    """Send out what the program has printed, and drop whatever its code prints from here on."""

    def flush() -> None:
        with contextlib.suppress(Exception):
            sys.stdout.flush()

    flush()
    with open(os.devnull, "wb") as nowhere:
        kept = os.dup(1)
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            flush()
            os.dup2(kept, 1)
            os.close(kept)


class Progress:
    """Shows a line now and then. A bar would be broken by the program's own output."""

    def __init__(self) -> None:
        self._shown = time.perf_counter()

    def show(self, text: str, expected_seconds: float = 0) -> None:
        """Show the text if the wait since the last one, with the work to come, is long."""
        if time.perf_counter() + expected_seconds - self._shown >= QUIET_SECONDS:
            say(f"ast_tools: {text}")
            self._shown = time.perf_counter()
