"""This module compiles the `.ll` files, once per process, and exports their symbols to kernels.

Kernels hold only calls by name, so they stay cheap to compile and can be cached on disk.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import pickle
import sys
import threading
from collections.abc import Callable
from typing import Any

from llvmlite import binding

from ast_tools.host import forks, platforms
from ast_tools.numba_api import threads
from ast_tools.runtime.native import assembly, layout, pool, warning

_FILES = (
    "launch.ll",
    "pinned.ll",
    "oversubscription.ll",
    "merge.ll",
    "failure.ll",
    "wait.ll",
    "overlap.ll",
)
_LINKED = """
    launch launch_and_merge checkpoint guard_failed race_found signal_set signal_wait barrier_wait
    can_reach pool_shares last_setter
"""
_STACK_BYTES = 8 << 20  # What Linux gives a thread; macOS would give a sixteenth.
# CLOCK_MONOTONIC_RAW_APPROX and CLOCK_MONOTONIC_COARSE, which cost a load or two.
_COARSE_CLOCK = 5 if sys.platform == "darwin" else 6

if _problem := platforms.threads_problem():
    raise ImportError(_problem)

_libc = ctypes.CDLL(None)


def _compile() -> binding.ExecutionEngine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    # Do not optimize: every process pays for it, and calls and atomics would gain little.
    machine = target.create_target_machine(opt=0, jit=True)
    errors = (f"\n@{name} = global %ExceptionInfo zeroinitializer" for name in layout.ERRORS)
    module = binding.parse_assembly(assembly.preprocess(*_FILES) + "".join(errors))
    module.verify()
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine


_engine = _compile()
_pickles: list[bytes] = []
# Never free these: a daemon thread may still run this code while the interpreter shuts down.
ctypes.pythonapi.Py_IncRef(ctypes.py_object((_engine, _pickles)))


@functools.cache  # A lookup takes llvmlite's lock, which `_reset` must not do inside a fork.
def _variable(name: str) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(_engine.get_global_value_address(name))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _check(code: int) -> None:
    if code:
        raise OSError(code, os.strerror(code))


def _describe_errors() -> None:
    """Fill in Numba's `ExceptionInfo` for each error that the `.ll` files can raise."""
    for name, (kind, message) in layout.ERRORS.items():
        pickled = pickle.dumps((kind, (message,), None))
        digest = hashlib.sha1(pickled, usedforsecurity=False).digest()
        _pickles.extend((pickled, digest))
        info = layout.ExceptionInfo.from_address(_engine.get_global_value_address(name))
        info.pickled, info.pickled_size = _address(pickled), len(pickled)
        info.digest_or_arguments = _address(digest)


def _start_pool() -> None:
    for name, address in pool.start()._asdict().items():
        _variable(f"pool_{name}").value = address


def _reset(main_thread: int | None) -> None:
    """Reset the shared state. A forked child must, since the threads that used it are gone."""
    _check(_libc.pthread_mutex_init(ctypes.byref(_variable("lock")), None))
    _check(_libc.pthread_cond_init(ctypes.byref(_variable("wakeup")), None))
    _variable("sleepers").value = _variable("pool_started").value = 0
    _variable("stalls").value = _variable("crowded_until").value = 0
    _variable("main_thread").value = main_thread or 0


def _initialise() -> None:
    _check(_libc.pthread_key_create(ctypes.byref(_variable("task_key")), None))
    attributes = ctypes.byref(_variable("thread_attributes"))
    _check(_libc.pthread_attr_init(attributes))
    _check(_libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_STACK_BYTES)))
    recent = sys.version_info >= (3, 13)
    getter = "PyThreadState_GetUnchecked" if recent else "_PyThreadState_UncheckedGet"
    _variable("attached_state").value = _address(ctypes.pythonapi[getter])
    _variable("coarse_clock").value = _COARSE_CLOCK
    _variable("nrt_free").value = threads.nrt_free_address()
    _variable("start_pool").value = id(_start_pool)
    _variable("warn").value = id(warning.warn)
    _variable("warn_of_race").value = id(warning.warn_of_race)
    _describe_errors()
    _reset(threading.main_thread().ident)
    forks.run_in_child(lambda: _reset(threading.get_ident()))
    for name in _LINKED.split():
        binding.add_symbol(layout.PREFIX + name, _engine.get_function_address(name))


@functools.cache
def _function(name: str, arity: int) -> Callable[..., int]:
    # `PYFUNCTYPE` keeps the GIL, so that ctypes raises a signal handler's exception. The waits
    # release the GIL themselves.
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * arity)
    return prototype(_engine.get_function_address(name))


def gauge() -> layout.Gauge:
    return layout.Gauge.from_address(ctypes.addressof(_variable("gauge")))


def call(name: str, *words: int) -> int:
    """Call a function of the `.ll` files from Python."""
    return _function(name, len(words))(*words)


def call_or_raise(name: str, *words: int) -> None:
    """Call a function that can fail, and raise its error."""
    error = ctypes.c_int64()
    if call(name, ctypes.addressof(error), *words):
        raise _error_at(error.value)


def _error_at(address: int) -> BaseException:
    info = layout.ExceptionInfo.from_address(address)
    kind, args, _ = pickle.loads(ctypes.string_at(info.pickled, info.pickled_size))
    return kind(*args)


_initialise()
