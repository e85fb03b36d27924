"""This module exposes Numba's global state: the compiler lock, settings and typing context."""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
import warnings
from collections.abc import Iterator
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
import llvmlite
import numba
from llvmlite.binding import ffi
from numba.cloudpickle import Pickler
from numba.core import config, entrypoints, errors
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target

from ast_tools.host import forks
from ast_tools.numba_api import threads  # noqa: F401  (its import adds a fork handler)

__all__ = ["CPUDispatcher", "Pickler"]

Arguments = tuple[Any, ...]  # Numba's type for each parameter

# We share Numba's re-entrant lock, because two locks could be taken in opposite orders.
lock = global_compiler_lock

# Creating the contexts takes further locks. It happens during this import, which a fork waits for.
_typing: Any = cpu_target.target_context.typing_context
# A fork also waits for the locks of the compiler, of type inference and of LLVM.
for _wrapper in (lock, _typing.callstack, ffi.lib._lock):
    forks.register_lock(_wrapper._lock)

# These settings of Numba's have no effect on what is compiled.
_IRRELEVANT = re.compile(r"_|.*(CACHE|CUDA|THREAD|DISABLE_JIT)")
# These ask for reports, which only a compilation can give.
_REPORTS = re.compile(
    r"DUMP_|DEBUG(_PRINT|_ARRAY|_FRONT|_TYPE|_INLINE|$)|ANNOTATE|HTML|PARALLEL_DIAG|JIT_COVERAGE"
    r"|LLVM_PASS_TIMINGS"
)


def versions() -> tuple[str, str]:
    return numba.__version__, llvmlite.__version__


def sums_along_negative_axes() -> bool:
    """Return False for a Numba whose `sum` raises if an axis that is a variable is negative."""
    return not hasattr(importlib.import_module("numba.np.arraymath"), "gen_sum_axis_impl")


def setting(name: str) -> Any:
    """Return the value of the setting `NUMBA_<name>`."""
    return getattr(config, name, None)


def target() -> tuple[object, ...]:
    """Describe the CPU that Numba compiles for, and each setting that changes the machine code."""
    config.reload_config()
    cpu = cpu_target.target_context.codegen().magic_tuple()
    return (*cpu, *(f"{name}={setting(name)!r}" for name in _settings()))


def requested_report() -> str:
    """Return the name of a setting under which Numba reports on each compilation, or ""."""
    asked = (x for x in _settings() if _REPORTS.match(x) and setting(x) not in (None, 0, "none"))
    return next(asked, "")


@functools.cache
def _settings() -> list[str]:
    return sorted(name for name in vars(config) if name.isupper() and not _IRRELEVANT.match(name))


def load_extensions() -> None:
    """Make Numba import its own implementations and those of installed plug-ins."""
    with lock:
        entrypoints.init_all()
        cpu_target.target_context.refresh()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Hold the compiler lock and suspend `NUMBA_DISABLE_JIT`, under which we still need types."""
    with lock:
        config.reload_config()
        disabled = setting("DISABLE_JIT")
        vars(config).update(DISABLE_JIT=0)
        try:
            yield
        finally:
            vars(config).update(DISABLE_JIT=disabled)


def is_jit_disabled() -> bool:
    with lock:
        return bool(setting("DISABLE_JIT"))


@contextlib.contextmanager
def suppress_warnings() -> Iterator[None]:
    """Silence Numba's warnings, which an earlier compilation of the same function has issued."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", errors.NumbaWarning)
        yield


def constant_type(value: object) -> Any:
    """Return the type that Numba gives this value as a global, or None if it has none."""
    with lock:
        cpu_target.typing_context.refresh()
        try:
            return cpu_target.typing_context.resolve_value_type(value)
        except (ValueError, TypeError):
            return None
