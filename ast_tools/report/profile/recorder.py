"""The recorder times each call from Python to a kernel, and copies the arguments of a few.

It never calls a kernel itself, and only reads the arguments, so the program computes what it would.
"""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from ast_tools.backend.dispatch import Dispatcher, KernelDispatcher
from ast_tools.host import forks
from ast_tools.host.frozen import owner_of
from ast_tools.numba_api import events, gufuncs
from ast_tools.numba_api.compile_hook import HookedDispatcher
from ast_tools.report.profile import messages
from ast_tools.report.profile.children import Outbox
from ast_tools.report.profile.tallies import CALLS, COMPILING, SECONDS, Definition, Sample, Tally
from ast_tools.report.profile.ufuncs import WatchedUfunc
from ast_tools.report.views.copies import Copies, TooLarge, Uncopyable

_FREE_SECONDS = 0.02  # One kernel's copies may take this long, and a share of its own time.
_COPYING_SHARE = 0.05
_FIRST_CALLS = 2  # These are always copied: the first is often only a warm-up.
_MEMORY_SHARE = 8  # All the samples together take at most the machine's memory over this.


class _Thread(threading.local):
    tally: Tally | None = None  # of the kernel that this thread is calling or defining
    depth = 0  # how many times it holds the compiler's lock
    since = 0.0
    compiling = 0.0  # its seconds so far under that lock


class Recorder:
    def __init__(self, main: int, folder: str) -> None:
        self.is_active = True
        self._main, self._folder = main, folder
        self._room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _MEMORY_SHARE
        self._thread = _Thread()
        self.reset()

    def reset(self) -> None:
        self.tallies: dict[Definition, Tally] = {}
        self._by_code: dict[int, tuple[object, Tally]] = {}
        self._outbox: Outbox | None = None
        self._unreported = 0.0  # the seconds of compiling since the last line of progress

    def tally_of(self, kernel: Any) -> Tally:
        code = kernel.py_func.__code__
        if known := self._by_code.get(id(code)):
            return known[1]
        new = Tally(definition_of(kernel))
        tally = self.tallies.setdefault(new.definition, new)
        self._by_code[id(code)] = code, tally
        if tally is new and os.getpid() != self._main:
            with contextlib.suppress(OSError):
                self._outbox = self._outbox or Outbox(self._folder)
                self._outbox.add(tally)
        return tally

    def watch_calls(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap the `__call__` of a class whose instances have a `py_func`."""
        thread = self._thread

        def watched(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
            if thread.tally or thread.depth or not self.is_active:  # The time is another's.
                return call(kernel, *args, **kwargs)
            tally = self.tally_of(kernel)
            tally.kernel, copied = kernel, self._copy_if_due(tally, args, kwargs)
            is_shared = bool(copied) and _is_shared(kernel, (*args, *kwargs.values()))
            thread.tally, compiled, start = tally, thread.compiling, perf_counter()
            try:
                result = call(kernel, *args, **kwargs)
            except BaseException as error:
                _drop_own_frames(error)
                raise
            finally:
                seconds = perf_counter() - start - (thread.compiling - compiled)
                thread.tally, counters = None, tally.counters
                counters[CALLS] += 1
                counters[SECONDS] += seconds
            if copied:
                self._keep(
                    tally,
                    Sample(kernel, copied.args, copied.kwargs, seconds, copied.size, is_shared),
                )
            return result

        vars(watched)["original"] = call
        return watched

    def watch_compiling(self, compile: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a method that may compile outside any call, as for a stated signature."""
        thread = self._thread

        @functools.wraps(compile)
        def watched(kernel: Any, *args: Any) -> Any:
            if thread.tally or not self.is_active:
                return compile(kernel, *args)
            thread.tally = self.tally_of(kernel)
            try:
                return compile(kernel, *args)
            finally:
                thread.tally = None

        return watched

    def on_lock(self, is_acquired: bool) -> None:
        """Count the time under the compiler's lock, where all compiling and loading is done."""
        thread, now = self._thread, perf_counter()
        if thread.depth:
            thread.compiling += (seconds := now - thread.since)
            if thread.tally:
                thread.tally.counters[COMPILING] += seconds
                self._unreported += seconds
                if self._unreported >= messages.QUIET_SECONDS:
                    self._unreported = 0
                    name, total = thread.tally.definition.name, thread.compiling
                    name += "" if os.getpid() == self._main else f" in process {os.getpid()}"
                    messages.say(f"ast_tools: compiling {name} ({total:.0f} s of compiling so far)")
        thread.depth, thread.since = max(thread.depth + (1 if is_acquired else -1), 0), now

    def _copy_if_due(self, tally: Tally, args: Any, kwargs: Any) -> Copies | None:
        """Copy the first calls, any much larger one, and as many others as cost little."""
        size = 0
        for value in (*args, *kwargs.values()):
            size += getattr(value, "nbytes", 0) if type(value).__module__ == "numpy" else 0
        is_cheap = tally.copying < _FREE_SECONDS + _COPYING_SHARE * tally.counters[SECONDS]
        if not (is_cheap or size > 2 * tally.largest or tally.counters[CALLS] < _FIRST_CALLS):
            return None
        start, tally.largest = perf_counter(), max(size, tally.largest)
        try:
            return Copies(args, kwargs, limit=self._room + (tally.sample or _NOTHING).size)
        except (TooLarge, MemoryError):
            self._refuse(tally, "its arguments are too large to keep a copy of")
        except Uncopyable as error:
            self._refuse(tally, f"an argument of type {error.kind} cannot be copied")
        except Exception as error:
            self._refuse(tally, f"copying its arguments raised {type(error).__name__}")
        finally:
            tally.copying += perf_counter() - start
        return None

    def _refuse(self, tally: Tally, obstacle: str) -> None:
        if tally.obstacle != obstacle:
            tally.obstacle = obstacle
            if self._outbox:
                self._outbox.save(tally)

    def _keep(self, tally: Tally, sample: Sample) -> None:
        start, old = perf_counter(), tally.sample or _NOTHING
        if tally.offer(sample):
            self._room -= sample.size - old.size
            if self._outbox:
                self._outbox.save(tally)
        tally.copying += perf_counter() - start


_NOTHING = Sample(None, (), {}, 0.0, 0)
_current: Recorder | None = None


def _drop_own_frames(error: BaseException) -> None:
    while (frames := error.__traceback__) and frames.tb_frame.f_globals.get(
        "__package__"
    ) == __package__:
        error.__traceback__ = frames.tb_next


def _is_shared(kernel: Any, values: tuple[Any, ...]) -> bool:
    holds_gil = isinstance(kernel, HookedDispatcher) and not kernel.targetoptions.get("nogil")
    owners = (owner_of(value) for value in values if isinstance(value, np.ndarray))
    is_mapped = any(isinstance(owner, mmap.mmap | memoryview) for owner in owners)
    return is_mapped or not holds_gil and threading.active_count() > 1


def definition_of(kernel: Any) -> Definition:
    code = kernel.py_func.__code__
    return Definition(code.co_name, code.co_filename, code.co_firstlineno)


def start(main: int, folder: str) -> None:
    """Begin to record. This runs as soon as `Dispatcher` is defined, before it has instances."""
    global _current
    recorder = _current = Recorder(main, folder)
    forks.run_in_child(recorder.reset)
    events.on_compiler_lock(recorder.on_lock)
    classes: tuple[Any, ...] = Dispatcher, WatchedUfunc
    for kind in classes:
        kind.__call__ = recorder.watch_calls(kind.__call__)
    for kind, method in (Dispatcher, "compile"), (KernelDispatcher, "compile"):
        setattr(kind, method, recorder.watch_compiling(getattr(kind, method)))
    _watch_gufuncs(recorder)


def stop() -> dict[Definition, Tally]:
    assert _current is not None
    _current.is_active = False
    kinds: list[Any] = [Dispatcher, *Dispatcher.__subclasses__()]
    for kind in kinds:  # The wrapper must not be timed.
        if original := getattr(vars(kind).get("__call__"), "original", None):
            kind.__call__ = original
    return _current.tallies


def _watch_gufuncs(recorder: Recorder) -> None:
    """A serial ufunc keeps its class, for compiled callers. A parallel one gets a stand-in."""
    call, serial = gufuncs.GUFunc.__call__, {}

    def build_and_watch(build: Callable[[], Any], core: Any, original: Any) -> Any:
        watched = WatchedUfunc(core, original)
        ufunc = watched.ufunc = recorder.watch_compiling(lambda _: build())(watched)
        if not isinstance(ufunc, gufuncs.GUFunc):
            return watched
        watched.ufunc, serial[id(ufunc)] = functools.partial(call, ufunc), watched
        return ufunc

    def find_call(ufunc: Any) -> Any:
        return serial.get(id(ufunc)) or functools.partial(call, ufunc)

    module: Any = gufuncs
    module.GUFunc.__call__, module.builder_hook = property(find_call), build_and_watch
