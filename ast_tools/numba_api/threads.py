"""This module exposes Numba's thread pool, and the C functions that our threads share with it."""

from __future__ import annotations

import ctypes
import importlib
import sys
from pathlib import Path
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
import numba
from numba.core.runtime._nrt_python import c_helpers
from numba.np.ufunc import parallel

from ast_tools.host import forks

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC
_CFUNCTION = vars(ctypes)["_CFuncPtr"]
_LIBRARIES = {"omp": "omppool", "tbb": "tbbpool", "workqueue": "workqueue"}


def capacity() -> int:
    """Return the size of the pool. Unlike `get_num_threads`, this does not start it."""
    return parallel.NUM_THREADS


def is_started() -> bool:
    return parallel._is_initialized


def is_inherited() -> bool:
    """Return whether the pool was started by a process from which this one was forked."""
    return _inherited


def _is_forked() -> bool:
    """Return whether this process is a fork, even one made before this module was imported."""
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        processes = sys.modules.get("multiprocessing")
        return bool(processes and processes.parent_process())
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _after_fork() -> None:
    global _inherited
    _inherited = is_started()


_inherited = is_started() and _is_forked()
forks.run_in_child(_after_fork)


def library() -> Any:
    """Return the threading layer's extension module, whose attributes are C function addresses."""
    return importlib.import_module(f"numba.np.ufunc.{_LIBRARIES[numba.threading_layer()]}")


def pool_functions() -> dict[str, int]:
    """Return the addresses by which compiled code calls `get_num_threads` and the like."""
    found = {x: f for x, f in vars(parallel).items() if isinstance(f, _CFUNCTION)}
    return {name: ctypes.cast(f, ctypes.c_void_p).value or 0 for name, f in found.items()}


def nrt_free_address() -> int:
    """Return the address of the function that frees what Numba's runtime allocated."""
    return c_helpers["Free"]
