"""This module starts Numba's thread pool and finds its entry points."""

from __future__ import annotations

import ctypes
import threading
from typing import NamedTuple

import numba

from ast_tools.host import forks
from ast_tools.numba_api import threads


class Pool(NamedTuple):
    """The addresses of the pool's C functions, or zero where there is none to call.

    `engine` stores each field in the global `@pool_<field>` of the `.ll` files.
    """

    width: int = 0
    run: int = 0
    is_inside: int = 0
    run_pinned: int = 0
    chunk_size: int = 0


_starting = forks.register_lock(threading.RLock())


def _launch_threads() -> None:
    import multiprocessing

    # Starting Numba's pool fixes the start method, which the program could then no longer choose.
    undecided = multiprocessing.get_start_method(allow_none=True) is None
    try:
        numba.get_num_threads()  # This starts the pool.
    finally:
        if undecided:
            multiprocessing.set_start_method(None, force=True)


def start() -> Pool:
    """Start the pool if need be, and return its entry points."""
    if threads.capacity() == 1:
        return Pool()
    # Without the lock, a second thread could mistake Numba's start method for the program's choice.
    with _starting:
        if not threads.is_started():
            _launch_threads()
    layer = numba.threading_layer()
    library = threads.library()
    # The workqueue layer aborts on concurrent launches and ignores Ctrl-C, and no pool survives a
    # fork. In those cases a launch takes only its width from Numba, and starts its own threads.
    if threads.is_inherited():
        return Pool(library.get_num_threads)
    # A pinned launch needs the pool's own threads, and so runs on any layer as a `prange` does.
    pinned = library.parallel_for, library.get_parallel_chunksize
    if layer == "workqueue":
        return Pool(library.get_num_threads, 0, 0, *pinned)
    is_inside = None
    if layer == "omp":
        is_inside = getattr(ctypes.CDLL(library.__file__), "omp_in_parallel", None)
    address = ctypes.cast(is_inside, ctypes.c_void_p).value if is_inside else 0
    return Pool(library.get_num_threads, library.parallel_for, address or 0, *pinned)
