"""This module defines the records, codes and errors that Python and the `.ll` files share."""

from __future__ import annotations

import ctypes
import time
from ctypes import c_int64

from ast_tools.limits import MAX_THREADS

PREFIX = "ast_tools_"  # Starts the name of each symbol that kernels link against.

# These are the modes of a launch. `SMALL` is serial, and too short to be worth reading the clock
# for Ctrl-C. `PINNED` lets Numba's pool choose which thread runs each index.
SMALL, SERIAL, MAY, MUST, PINNED = range(5)

# These bits say that a body needs a Python thread state, or a thread of Numba's pool.
NEEDS_PYTHON, NEEDS_POOL = 1, 2

# A finished part records whether it assigned a variable that later parts read. Until then it is 0.
UNSET, SET = 1, 2

# These are Numba's status codes. Numba raises with 1, but propagates any positive code unchanged.
PYTHON_ERROR, RAISED, CANCELLED = -1, 1, 2

MAX_RANGES = 16  # A launch cuts its indices into one range for each thread, up to this many.
LOOKS_BEFORE_STEALING = 20_000  # Each look at a counter takes about a nanosecond.
NO_FAILURE = 2**63 - 1
FINE_CLOCK = getattr(time, "CLOCK_MONOTONIC", 0)  # Windows has none, and runs no kernels.
POLL_NS = 100_000_000
MIN_STALL_NS, MAX_STALL_NS = 300_000, 8_000_000  # A sleeping thread wakes within the minimum.


class Cancelled(BaseException):
    """Unwinds a body whose launch has failed. The launch raises that failure instead."""


ERRORS: dict[str, tuple[type[BaseException], str]] = {
    "cancelled": (Cancelled, "another part of this launch failed"),
    "deadlock": (
        RuntimeError,
        "deadlock: every section or tile that is still running waits on a Signal or Barrier",
    ),
    "lost_exception": (RuntimeError, "a body raised a Python exception that Numba did not keep"),
    "no_memory": (MemoryError, "no memory for the partial results"),
    "no_thread": (RuntimeError, 'the system refused one of the threads that run="must" needs'),
    "nothing_to_merge": (ValueError, "a merge needs at least one value"),
    "too_many_threads": (
        ValueError,
        f'run="must" takes a thread for each tile or section, and at most {MAX_THREADS}',
    ),
}


def _words(names: str) -> list[tuple[str, type[c_int64]]]:
    return [(name, c_int64) for name in names.split()]


class Frame(ctypes.Structure):
    """The state of one launch, on the stack of the thread that started it."""

    _fields_ = [
        *_words("count mode thunk args results needs owner"),  # `owner` is the launching thread.
        *_words("outer"),  # The task that made this launch, if it is nested.
        *_words("team"),  # The outermost `must` frame, which alone uses `parties` and `asleep`.
        *_words("rank code info"),  # The lowest failure so far: its index, status and exception.
        *_words("unfinished parties asleep"),  # A party is one thread of a `must` launch.
        *_words("thread_budget"),  # The threads for a nested launch, or 0 if the pool is free.
        *_words("deadline alone_since"),  # See `oversubscription.ll`.
        # These count the ranges, the threads other than the owner, and the threads that entered and
        # left. The thread counts change often, so they lie outside the cache lines of `thunk` and
        # `rank`. `left` and `left_watched` together are used as a `Counter`.
        *_words("ranges workers entered left left_watched"),
        # `taken` points to the number of claimed indices in each range. In a serial launch, which
        # has one range, it points to `taken_alone`.
        *_words("taken taken_alone"),
    ]


class Task(ctypes.Structure):
    """The launch and the index that a thread is running now."""

    _fields_ = _words("frame index")


class Gauge(ctypes.Structure):
    """What `progress` shows: the count of launches by `thread`, and how far the latest has come."""

    _fields_ = _words("thread shown launches finished total")


class Counter(ctypes.Structure):
    """A Signal, or a Barrier for `size` parties. `watched` asks for a wake-up at the next rise."""

    _fields_ = _words("value watched size")


class Sleeper(ctypes.Structure):
    """An entry in the linked list of sleeping parties, which deadlock detection scans."""

    _fields_ = _words("later counter target task sleeps_in")


class Time(ctypes.Structure):
    """C's `struct timespec`."""

    _fields_ = _words("seconds nanoseconds")


class ExceptionInfo(ctypes.Structure):
    """Numba's description of an exception. Its two 32-bit counts are each padded to a word."""

    _fields_ = _words("pickled pickled_size digest_or_arguments box_arguments argument_count")


class Axis(ctypes.Structure):
    """One dimension of an array, for the overlap search: from 0 to `steps` times `stride`."""

    _fields_ = _words("stride steps")


class Trial(ctypes.Structure):
    """What `trial.ll` knows of a nest for one class of sizes. It fills one cache line."""

    _fields_ = [
        *_words("size_class calls current"),  # `current` is 1 while the plain form is the faster.
        *_words("round"),  # The number of the call at which the latest or the next round starts.
        *_words("own_time rival_time plain_time unused"),  # Each is a double, or 0 if unknown.
    ]


class Stopwatch(ctypes.Structure):
    """One timed call: its `Trial`, its place in the round, its operations and its start."""

    _fields_ = _words("record turn work started")


RECORDS = (Frame, Task, Gauge, Counter, Sleeper, Time, ExceptionInfo, Axis, Trial, Stopwatch)
