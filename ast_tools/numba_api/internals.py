"""Numba's dispatchers, its compiler's lock and settings, and its way of saving compiled code."""

from __future__ import annotations

import contextlib
import pickle
import secrets
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
import llvmlite
import numba
from llvmlite.binding import ffi
from numba.cloudpickle import Pickler
from numba.core import compiler, config, entrypoints, errors, serialize, sigutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import OmittedArg
from numba.core.extending import _Intrinsic
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import NativeLowering
from numba.core.typing.templates import Signature, builtin_registry
from numba.np.ufunc.dufunc import DUFunc

from ast_tools.host import forks
from ast_tools.numba_api import threads  # noqa: F401  (it must see whether the pool has started)
from ast_tools.numba_api.unwinding import Lowering, release_arguments_on_error

__all__ = ["CPUDispatcher", "OmittedArg", "Pickler"]

Arguments = tuple[Any, ...]  # Numba's type for each parameter

# Numba's own re-entrant lock. A second one could be taken in the opposite order.
lock = global_compiler_lock

# Making the contexts takes locks of its own, so it is done in this import, which a fork waits for.
_typing: Any = cpu_target.target_context.typing_context
# The compiler's lock, type inference's and LLVM's.
for _wrapper in (lock, _typing.callstack, ffi.lib._lock):
    forks.guarded(_wrapper._lock)

_CODE_SETTINGS = """
    OPT LOOP_VECTORIZE SLP_VECTORIZE ENABLE_AVX CPU_NAME CPU_FEATURES BOUNDSCHECK USING_SVML
    DEBUGINFO_DEFAULT EXTEND_VARIABLE_LIFETIMES DEBUG_NRT DEBUG_JIT ENABLE_PROFILING
    LLVM_REFPRUNE_PASS LLVM_REFPRUNE_FLAGS
""".split()


def versions() -> tuple[str, str]:
    """Those of Numba and llvmlite."""
    return numba.__version__, llvmlite.__version__


def setting(name: str) -> Any:
    """One of Numba's `NUMBA_*` settings."""
    return getattr(config, name, None)


def target() -> tuple[object, ...]:
    """The CPU that Numba compiles for, and each setting that changes the code."""
    cpu = cpu_target.target_context.codegen().magic_tuple()
    return (*cpu, *(repr(setting(name)) for name in _CODE_SETTINGS))


def load_extensions() -> None:
    """Have Numba import its own implementations and those of installed plug-ins."""
    with lock:
        entrypoints.init_all()
        cpu_target.target_context.refresh()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Hold the lock, with the compiler on: types are needed under `NUMBA_DISABLE_JIT` too."""
    with lock:
        config.reload_config()
        disabled = setting("DISABLE_JIT")
        vars(config).update(DISABLE_JIT=0)
        try:
            yield
        finally:
            vars(config).update(DISABLE_JIT=disabled)


def jit_disabled() -> bool:
    with lock:
        return bool(setting("DISABLE_JIT"))


def constant_type(value: object) -> Any:
    """Numba's type for a global, or None if it has none."""
    with lock:
        cpu_target.typing_context.refresh()
        try:
            return cpu_target.typing_context.resolve_value_type(value)
        except (ValueError, TypeError):
            return None


def overloads_of(function: object) -> list[tuple[Any, Any]]:
    """The `@overload` implementations of a function, each with its options."""
    templates = getattr(constant_type(function), "templates", ())
    return [(getattr(t, "_overload_func", t), getattr(t, "_jit_options", None)) for t in templates]


def is_jitable(function: object) -> bool:
    """Whether Numba knows the function through `register_jitable`, and in no other way."""
    found = [implementation for implementation, _ in overloads_of(function)]
    return bool(found) and all(
        each.__module__ == "numba.core.extending" and each(None) is function for each in found
    )


def extension_modules(result: Any = None) -> dict[str, list[tuple[Any, bool]]]:
    """The overloads of each module that extends Numba, and whether each may be in this result."""
    linked = _linked_libraries(result.library) if result else set()
    found: dict[str, list[tuple[Any, bool]]] = {}
    for template in (*builtin_registry.functions, *builtin_registry.attributes):
        function = getattr(template, "_overload_func", None)
        made = [x[0] for x in getattr(template, "_impl_cache", {}).values() if function and x[0]]
        is_pasted = not getattr(template, "_inline", None) or not template._inline.is_never_inline  # type: ignore[attr-defined]
        libraries = (compiled.library for each in made for compiled in each.overloads.values())
        is_used = bool(made) and (is_pasted or not linked.isdisjoint(libraries))
        found.setdefault((function or template).__module__ or "", []).append((function, is_used))
    return found


def _linked_libraries(library: Any) -> set[Any]:
    found, waiting = set(), [library]
    while waiting:
        if (library := waiting.pop()) not in found:
            found.add(library)
            waiting += getattr(library, "_linking_libraries", ())
    return found


def definition_of(value: Any) -> tuple[Any, ...] | None:
    """What an `@intrinsic` or a `@vectorize` function is made from; None for any other value."""
    if isinstance(value, _Intrinsic):
        return value._defn, value._prefer_literal, value._ctor_kwargs
    # Without signatures, the loop that a call gets depends on which were compiled before it.
    if DUFunc in type(value).__mro__ and value._frozen:
        return value._dispatcher.py_func, value._dispatcher.targetoptions, value.types
    return None


def fixed_signatures(dispatcher: Any) -> tuple[Any, ...]:
    """The signatures that an `@njit` function is limited to; none if it takes any."""
    return () if dispatcher._can_compile else tuple(dispatcher.nopython_signatures)


def is_signature(value: object) -> bool:
    return isinstance(value, Signature)


def best_signature(signatures: Sequence[Any], arguments: Arguments) -> Any:
    """The signature that a call with these types converts to, or None."""
    return cpu_target.typing_context.resolve_overload("", signatures, arguments, {})


def share_overloads() -> None:
    """Have the compilation that is starting use library code that an earlier one has made.

    Numba compiles `np.sort`, say, again for each set of its caller's flags, even those that no
    callee inherits, in which a function, its probe for types and its parts all differ.
    """
    flags = ConfigStack().top()
    for name in (
        "no_cpython_wrapper",
        "no_cfunc_wrapper",
        "release_gil",
        "auto_parallel",
        "inline",
    ):
        flags.discard(name)
    flags.boundscheck = bool(flags.boundscheck)


class Sharing(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        share_overloads()
        release_arguments_on_error(self.state.targetctx)
        return super().define_pipelines()


class _Unique(Sharing):
    """Compiles emitted code, with our lowering and under a random number.

    Numba numbers each symbol by a counter, which a process that loads our cache repeats.
    """

    def define_pipelines(self) -> list[Any]:
        self.state.func_id.unique_id = secrets.randbits(63)
        (manager,) = super().define_pipelines()
        manager.passes = [
            (Lowering if kind is NativeLowering else kind, text) for kind, text in manager.passes
        ]
        manager.finalize()
        return [manager]


class _Ours(CPUDispatcher):
    def __init__(self, function: Any, declared: Any, options: dict[str, Any]) -> None:
        super().__init__(function, declared, options, _Unique)


class Delegating(_Ours):
    """A dispatcher that asks `provide(arguments, returns)` for the code of each new signature.

    It compiles its own function where `provide` gives None.
    """

    provide: Callable[[Arguments, Any], Any]

    def compile(self, sig: Any) -> Any:
        arguments, returns = sigutils.normalize_signature(sig)
        arguments = tuple(arguments)
        with lock:
            if arguments not in self.overloads:
                result = self.provide(arguments, returns)
                if result is None:
                    return super().compile(sig)
                if arguments not in self.overloads:
                    self.targetctx.insert_user_function(
                        result.entry_point, result.fndesc, [result.library]
                    )
                    self.add_overload(result)
            return self.get_overload(arguments)


class Inner(_Ours):
    """A function compiled without the wrapper that Python calls, which would take time to build."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Numba would jump to the missing wrapper.
        if "_wrapped" not in vars(self):
            options = {**self.targetoptions, "no_cpython_wrapper": False}
            self._wrapped = CPUDispatcher(self.py_func, self.locals, options)
            vars(self._wrapped)["_compiler"].targetdescr = vars(self)["_compiler"].targetdescr
        return self._wrapped(*args, **kwargs)


class _KeepingLines(_Unique):
    """Unlike `debug=True`, this changes nothing that the optimiser does."""

    def __init__(self, *arguments: Any) -> None:
        *before, flags, declared = arguments
        flags = flags.copy()
        flags.debuginfo = flags.dbg_directives_only = True
        super().__init__(*before, flags, declared)  # type: ignore[call-arg]


@contextlib.contextmanager
def keeping_lines() -> Iterator[Callable[[Any], None]]:
    """Gives a function that makes a dispatcher mark each instruction with its source line."""

    def keep(dispatcher: Any) -> None:
        dispatcher._compiler.pipeline_class = _KeepingLines

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", errors.NumbaWarning)  # The first compilation gives them.
        yield keep


def dump(result: Any) -> bytes | None:
    """Compiled code as bytes, or None if it would not work in another process."""
    library = result.library
    if result.lifted or library.has_dynamic_globals:
        return None
    # A call between functions that call each other is linked by address, after compilation.
    if any(v.name.startswith(".numba.unresolved") for v in library._final_module.global_variables):
        return None
    try:
        return serialize.dumps(result._replace(type_annotation="")._reduce())
    except (pickle.PicklingError, TypeError, AttributeError, ValueError):
        return None


def load(data: bytes) -> Any:
    """The inverse of `dump`."""
    result: Any = compiler.CompileResult._rebuild(cpu_target.target_context, *pickle.loads(data))
    # A caller that is saved in turn must know what to set up before it is loaded.
    result.library._reload_init.update(result.reload_init or ())
    return result
