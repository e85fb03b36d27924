"""These compiler pipelines and dispatchers compile the functions that we emit or copy."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.core import compiler
from numba.core.registry import CPUDispatcher
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import NativeLowering

from ast_tools.numba_api.dispatchers import add_result, parse_signature
from ast_tools.numba_api.internals import Arguments, lock
from ast_tools.numba_api.unwinding import Lowering, release_arguments_on_error

_UNINHERITED_FLAGS = "no_cpython_wrapper no_cfunc_wrapper release_gil auto_parallel inline".split()


def share_overloads() -> None:
    """Let the compilation that is starting reuse the `@overload`s that earlier ones compiled.

    Numba compiles `np.sort`, say, again for each set of its caller's flags, even flags that no
    callee inherits. A function, its type inference probe and its parts differ in just those flags.
    """
    flags = ConfigStack().top()
    for name in _UNINHERITED_FLAGS:
        flags.discard(name)
    flags.boundscheck = bool(flags.boundscheck)


class Pipeline(compiler.Compiler):
    """Numba's pipeline, changed to share overloads and to free array arguments on an exception."""

    def define_pipelines(self) -> list[Any]:
        share_overloads()
        release_arguments_on_error(self.state.targetctx)
        return super().define_pipelines()


class _EmittedPipeline(Pipeline):
    """The pipeline for emitted code, which uses our lowering and numbers its symbol at random.

    Numba numbers symbols with a counter, which a process that loads our cache would repeat.
    """

    def define_pipelines(self) -> list[Any]:
        self.state.func_id.unique_id = secrets.randbits(63)
        (manager,) = super().define_pipelines()
        manager.passes = [
            (Lowering if kind is NativeLowering else kind, text) for kind, text in manager.passes
        ]
        manager.finalize()
        return [manager]


class _LineTablePipeline(_EmittedPipeline):
    def __init__(self, *arguments: Any) -> None:
        *before, flags, declared = arguments
        flags = flags.copy()
        flags.debuginfo = flags.dbg_directives_only = True
        super().__init__(*before, flags, declared)  # type: ignore[call-arg]


def enable_line_tables(dispatcher: Any) -> None:
    """Make a dispatcher mark each LLVM instruction with its source line.

    Unlike `debug=True`, this does not change what the optimizer does.
    """
    dispatcher._compiler.pipeline_class = _LineTablePipeline


class Emitted(CPUDispatcher):
    """A function of a rewritten module, or a private copy of a helper."""

    def __init__(self, function: Any, declared: Any, options: dict[str, Any]) -> None:
        super().__init__(function, declared, options, _EmittedPipeline)


class EntryFunction(Emitted):
    """The function of a rewritten module that Python calls.

    A recursive call may pass other types than the module was rewritten for. `redirect` returns the
    compile result that such a call must run, or None if this function is right for those types.
    """

    redirect: Callable[[Arguments], Any]

    def compile(self, sig: Any) -> Any:
        arguments = parse_signature(sig).args
        with lock:
            if arguments not in self.overloads and (result := self.redirect(arguments)):
                add_result(self, result)
            return super().compile(sig)


class InnerFunction(Emitted):
    """A function that is compiled without the wrapper for Python callers, to save compile time."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Numba would jump to the missing wrapper, so a call from Python compiles a second copy.
        if "_wrapped" not in vars(self):
            options = {**self.targetoptions, "no_cpython_wrapper": False}
            self._wrapped = CPUDispatcher(self.py_func, self.locals, options)
            vars(self._wrapped)["_compiler"].targetdescr = vars(self)["_compiler"].targetdescr
        return self._wrapped(*args, **kwargs)
