"""This module makes a fork wait until no other thread is compiling or holds one of our locks.

A child has only the thread that forked. A lock that another thread held would stay locked for ever,
over state that is half changed.
"""

from __future__ import annotations

import _imp
import importlib
import logging  # noqa: F401  (a compiling thread logs, so logging's fork hook must run after ours)
import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

Lock = TypeVar("Lock")

_PACKAGES = ("ast_tools", "islpy", "llvmlite", "numba", "numpy")
_SLICE, _MAX_WAIT = 1.0, 60.0  # Seconds.


class _ImportLock:
    """A lock that is free when no other thread is importing one of `_PACKAGES`.

    Holding it stops new imports.
    """

    def acquire(self, blocking: bool = True, timeout: float = 0) -> bool:
        deadline = time.monotonic() + timeout
        while not self._try_acquire():
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.005)
        return True

    def _try_acquire(self) -> bool:
        if _imp.lock_held():
            return False
        _imp.acquire_lock()
        # A module has an entry here from before it is searched for until it has run.
        for name, reference in list(vars(importlib)["_bootstrap"]._module_locks.items()):
            if name.partition(".")[0] in _PACKAGES and (lock := reference()):
                if lock.owner != threading.get_ident():
                    _imp.release_lock()
                    return False
        return True

    def release(self) -> None:
        _imp.release_lock()

    def _at_fork_reinit(self) -> None:
        """Do nothing: a child has no way to finish another thread's import."""


_locks: list[Any] = [_ImportLock()]
_forking = threading.local()


def register_lock(lock: Lock) -> Lock:
    """Have every fork wait for this `threading.RLock`, so that the child finds it free."""
    _locks.append(lock)
    return lock


def run_in_child(action: Callable[[], None]) -> None:
    """Run `action` in each forked child. It runs inside `os.fork`, so it must take no lock."""
    _register_hooks(after_in_child=action)


def _register_hooks(**hooks: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def _acquire_all() -> None:
    """Acquire every registered lock, and note as stuck those that cannot be had.

    This blocks only while it holds no other lock, so the order of the locks cannot deadlock.
    """
    acquired: list[Any] = []
    stuck: list[Any] = []
    _forking.acquired, _forking.stuck = acquired, stuck
    deadline = time.monotonic() + _MAX_WAIT
    while wanted := [lock for lock in _locks if lock not in acquired and lock not in stuck]:
        lock = wanted[0]
        if lock.acquire(False):
            acquired.append(lock)
        else:
            _release_all()
            (acquired if _wait_for(lock, deadline) else stuck).append(lock)


def _wait_for(lock: Any, deadline: float) -> bool:
    """Wait for a lock, and return whether it was acquired.

    Give up at the deadline, or once the other threads are idle: the owner may be waiting for this
    fork.
    """
    while True:
        before = _time_of_other_threads()
        if lock.acquire(timeout=_SLICE):
            return True
        if _time_of_other_threads() - before < _SLICE / 1000 or time.monotonic() > deadline:
            return False


def _time_of_other_threads() -> float:
    return time.process_time() - time.thread_time()


def _release_all() -> None:
    acquired = getattr(_forking, "acquired", [])
    while acquired:
        acquired.pop().release()


def _release_in_child() -> None:
    _release_all()
    # The owners of stuck locks were idle or overdue, and are gone in the child, so reset the locks.
    for lock in getattr(_forking, "stuck", []):
        lock._at_fork_reinit()


_register_hooks(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_in_child)
