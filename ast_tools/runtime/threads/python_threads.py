"""This module runs `must` launches whose bodies run in CPython.

Each body gets a Python thread, so that debuggers and tracers see it. The threads register with the
native runtime, which gives their waits the same cancellation and deadlock detection.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from typing import Any

from ast_tools.limits import MAX_THREADS
from ast_tools.runtime.native import engine, layout

_BEFORE_ALL = -2  # This rank makes a failure win over that of any index.


def _error(name: str) -> BaseException:
    kind, message = layout.ERRORS[name]
    return kind(message)


class _Launch:
    def __init__(self, body: Callable[[int], Any], count: int) -> None:
        self.body = body
        self.results: list[Any] = [None] * count
        self.frame = layout.Frame()
        self.address = ctypes.addressof(self.frame)
        engine.call("open", self.address, count, layout.MUST)

    def fail(self, index: int, error: BaseException) -> None:
        rank = layout.NO_FAILURE - 1 if isinstance(error, layout.Cancelled) else index
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(error))  # The frame owns what it is given.
        engine.call("fail", self.address, rank, layout.PYTHON_ERROR, id(error))

    def run(self, index: int, finished: threading.Event) -> None:
        task = layout.Task(self.address, index)
        engine.call("set_task", ctypes.addressof(task))
        try:
            self.results[index] = self.body(index)
        except BaseException as error:
            self.fail(index, error)
        finally:
            engine.call("set_task", 0)
            engine.call("retire", self.address, 1)
            finished.set()

    def take_failure(self) -> BaseException:
        error = ctypes.cast(self.frame.info, ctypes.py_object).value
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(error))
        return error


def run_on_python_threads(body: Callable[[int], Any], count: int) -> list[Any]:
    """Return `[body(i) for i in range(count)]`, with a thread for each."""
    if count > MAX_THREADS:
        raise _error("too_many_threads")
    if count <= 0:
        return []
    launch = _Launch(body, count)
    started: list[tuple[threading.Thread, threading.Event]] = []
    try:
        for index in range(count):
            # `join` alone would not do: if interrupted, it can report a live thread as finished.
            finished = threading.Event()
            thread = threading.Thread(target=launch.run, args=(index, finished), daemon=True)
            thread.start()
            started.append((thread, finished))
        for _, finished in started:
            while not finished.wait(layout.POLL_NS / 1e9):
                pass
    except BaseException as error:  # Ctrl-C arrived, or the system refused a thread.
        launch.fail(_BEFORE_ALL, error)
        if len(started) < count:
            engine.call("retire", launch.address, count - len(started))
    for thread, _ in started:
        thread.join()
    if launch.frame.code:
        raise launch.take_failure()
    return launch.results
