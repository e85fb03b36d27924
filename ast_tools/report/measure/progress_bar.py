"""`progress` shows a bar for long calls. A thread draws it from the launcher's count of tiles."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)

from ast_tools.runtime.native import engine

DELAY = 0.5  # seconds of work before there is a bar
_PERIOD = 0.1
_in_use = threading.Lock()


@contextlib.contextmanager
def progress() -> Iterator[None]:
    """Show a bar on stderr, with the time left, while this thread's kernels work through tiles.

    A call that is soon over shows nothing. Inside another `progress()`, on any thread, this one
    does nothing.
    """
    if not _in_use.acquire(blocking=False):
        yield
        return
    gauge, watcher = engine.gauge(), _Watcher()
    try:
        watcher.start()
        gauge.thread = threading.get_ident()
        yield
    finally:
        gauge.thread = gauge.shown = 0
        watcher.ending.set()
        _in_use.release()
        if watcher.is_alive():
            watcher.join()


class _Watcher(threading.Thread):
    """The thread that draws. Only it writes to the terminal, so Ctrl-C cannot split a write."""

    def __init__(self) -> None:
        super().__init__(name="ast_tools progress", daemon=True)
        self.ending = threading.Event()
        self._gauge = engine.gauge()
        self._first = self._launch = self._gauge.launches
        self._launched = time.monotonic()  # when the latest launch was first seen
        self._began: float | None = None
        self._task: TaskID | None = None
        self._bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}"),
            console=Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def run(self) -> None:
        try:
            while not self.ending.wait(_PERIOD):
                self._update()
        finally:
            if self._task is not None:
                self._update()
                self._bar.stop()

    def _update(self) -> None:
        now, gauge = time.monotonic(), self._gauge
        launch, finished, total = gauge.launches, gauge.finished, gauge.total
        if launch == self._first:
            return
        is_new, self._began = launch != self._launch, self._began or now
        if is_new:
            self._launch, self._launched = launch, now
        if self._task is None:
            if now - self._began < DELAY or finished >= total and not is_new:
                return
            self._task = self._bar.add_task("", total=total)
            self._bar.start()
        text = ""
        if 0 < finished < total and not is_new:
            seconds = round((now - self._launched) * (total - finished) / finished)
            text = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02} left"
        # Only the kernel knows how many launches remain, as in a time loop, so just count them.
        if launch > self._first + 1:
            text = f"{text} in sweep {launch - self._first}".removeprefix(" in ")
        self._bar.update(self._task, completed=finished, total=total, description=text)
        self._bar.refresh()
