"""The records, status codes and errors that Python, emitted code and the `.ll` files share."""

from __future__ import annotations

import ctypes
from ctypes import c_int64

from ast_tools.limits import MAX_THREADS

PREFIX = "ast_tools_"  # Of the symbols that kernels link against.

# How a launch runs. A small one is serial, and too short to be worth a look at the clock.
# A pinned one leaves it to Numba's pool which thread runs each index.
SMALL, SERIAL, MAY, MUST, PINNED = range(5)

# What a body needs of its threads, as bits.
NEEDS_PYTHON, NEEDS_POOL = 1, 2

# What a finished part did with a variable that later parts may read. Until then its state is 0.
UNSET, SET = 1, 2

# Numba's status codes. It raises with 1, but hands on any positive code unchanged.
PYTHON_ERROR, RAISED, CANCELLED = -1, 1, 2

MOST_RUNS = 16  # Stretches into which a launch cuts its indices, one for each thread.
NO_FAILURE = 2**63 - 1
POLL_NS = 100_000_000
LEAST_STALL_NS, MOST_STALL_NS = 300_000, 8_000_000  # A thread that is only asleep comes sooner.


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
    """One launch, on the stack of the thread that made it."""

    _fields_ = [
        *_words("count mode thunk args results needs owner"),
        *_words("outer"),  # The task that made this launch, if it is nested.
        *_words("team"),  # The outermost `must` frame, which alone uses `parties` and `asleep`.
        *_words("rank code info"),  # The best failure so far: its index, status and exception.
        *_words("unfinished parties asleep"),
        *_words("ration"),  # How many threads a launch inside one index may use. Zero: the pool.
        *_words("deadline alone_since"),  # of a head start; when its thread ran out of work, alone
        # What changes all the time has a cache line of its own. `left` starts a Counter.
        *_words("runs guests entered left left_watched"),
        # The address of a count for each stretch, of the indices claimed; the count of a lone one.
        *_words("taken taken_alone"),
    ]


class Task(ctypes.Structure):
    """What a thread is running now."""

    _fields_ = _words("frame index")


class Gauge(ctypes.Structure):
    """How far the latest launch by `thread` has come, and how many it has made. For `progress`."""

    _fields_ = _words("thread shown launches finished total")


class Counter(ctypes.Structure):
    """A Signal, or a Barrier for `size` parties. `watched` asks for a wake-up at the next rise."""

    _fields_ = _words("value watched size")


class Sleeper(ctypes.Structure):
    """An entry in the list of sleeping parties."""

    _fields_ = _words("later counter target task sleeps_in")


class Time(ctypes.Structure):
    """C's `struct timespec`."""

    _fields_ = _words("seconds nanoseconds")


class ExceptionInfo(ctypes.Structure):
    """Numba's description of an exception. Its two 32-bit counts are each padded to a word."""

    _fields_ = _words("pickled pickled_size digest_or_arguments box_arguments argument_count")


class Axis(ctypes.Structure):
    """One dimension of an array, as the overlap search sees it: up to `steps` times `stride`."""

    _fields_ = _words("stride steps")


RECORDS = (Frame, Task, Gauge, Counter, Sleeper, Time, ExceptionInfo, Axis)
