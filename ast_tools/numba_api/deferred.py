"""A deferred result is a function that has been typed, and gets its code only when that is needed.

A caller needs only a callee's return type in order to be typed. If its rewrite then inlines the
callee, the callee's own code is never generated. The wrapper for Python is likewise built only when
Python calls.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import secrets
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.core import compiler, imputils, typeinfer, types
from numba.core.environment import Environment
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import rtsys
from numba.core.targetconfig import ConfigStack

from ast_tools.numba_api import resolutions, sessions
from ast_tools.numba_api.dispatchers import parse_signature
from ast_tools.numba_api.internals import load_extensions, lock
from ast_tools.numba_api.libraries import Library
from ast_tools.numba_api.unwinding import release_arguments_on_error

Code = Any  # one of Numba's compile results, whose library has no wrappers


class DeferredResult:
    """A stand-in for Numba's compile result. Reading an attribute of the code generates it.

    `resume` finishes the compilation that typed the function, and works once. `retype` starts
    another, whose result replaces it if it failed, or if this result came from the disk cache.
    """

    objectmode, lifted, typing_error = False, (), None

    def __init__(
        self,
        signature: Any,
        flags: Any,
        resume: Callable[[], Code] | None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        self.signature, self.flags, self.resume = signature, flags, resume
        self.metadata = {} if metadata is None else metadata
        self.retype: Callable[[], DeferredResult] | None = None
        # The owner may watch the generation, forbid `resume`, and learn that more code exists.
        self.generating: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext
        self.can_resume: Callable[[], bool] = lambda: True
        self.on_progress: Callable[[], None] = lambda: None
        self.code: Code | None = None
        self.is_connected = False  # The dispatcher's C code calls it directly.
        self._python_function: Any = None

    @property
    def entry_point(self) -> DeferredResult:
        return self

    @property
    def target_context(self) -> Any:
        return compiler._make_subtarget(cpu_target.target_context, self.flags)

    @property
    def type_annotation(self) -> Any:
        return self.annotated().type_annotation

    def annotated(self) -> Code:
        """Return the code with all that Numba records while compiling, which the cache lacks."""
        with sessions.session():
            if self.generate().type_annotation is None and self.retype:
                return self.retype().generate()
            return self.generate()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(compiler.CompileResult, name):
            raise AttributeError(name)
        return getattr(self.generate(), name)

    # A method would add a frame of ours to the traceback of a first call that raises.
    __call__ = property(lambda self: self.python_function())

    def generate(self) -> Code:
        """Return the code, lowering the function if that is still to do."""
        if self.code is None:
            with sessions.session():
                if self.code is None:
                    resume, self.resume = self.resume, None
                    with resolutions.preserved(), self.generating():
                        code = resume() if resume and self.can_resume() else self._generate_again()
                    self.set_code(code)
                    self.on_progress()
        return self.code

    def _generate_again(self) -> Code:
        assert self.retype is not None
        other = self.retype()
        assert other.signature.return_type == self.signature.return_type
        return other.generate()

    def set_code(self, code: Code) -> None:
        self.code, description = code, code.fndesc
        builders, given = code.library.builders, (description, self.flags)
        builders[description.llvm_cpython_wrapper_name] = partial(_build_python_wrapper, *given)
        if _can_have_c_wrapper(self.signature) and not self.flags.no_cfunc_wrapper:
            builders[description.llvm_cfunc_wrapper_name] = partial(_build_c_wrapper, *given)

    def python_function(self) -> Any:
        """Return the built-in function through which Python calls the code."""
        if self._python_function is None:
            with sessions.session():
                code = self.generate()
                if code.fndesc.llvm_cpython_wrapper_name not in code.library.wrappers:
                    self.on_progress()
                self._python_function = cpu_target.target_context.get_executable(
                    code.library, code.fndesc, code.environment
                )
        return self._python_function


def code_identity(result: Any) -> object:
    """Return an object that lives as long as a compile result, and can be weakly referred to."""
    return result if isinstance(result, DeferredResult) else result.library


def _can_have_c_wrapper(signature: Any) -> bool:
    if any(isinstance(kind, types.Omitted | types.Generator) for kind in signature.args):
        return False
    return not isinstance(signature.return_type, types.Optional | types.Generator)


def _build_wrapper(build: Callable[..., None], description: Any, flags: Any, inner: Library) -> Any:
    # A wrapper may add constants to its environment, so it must not share the function's.
    description = copy.copy(description)
    description.env_name += f".{secrets.token_hex(8)}"
    environment = Environment.from_fndesc(description)
    with sessions.session(), resolutions.preserved(), ConfigStack().enter(flags.copy()):
        load_extensions()
        context = compiler._make_subtarget(cpu_target.target_context, flags)
        context = context.subtarget(environment=environment, fndesc=description)
        library = inner.new_wrapper()
        library.add_linking_library(rtsys.library)
        library.codegen.set_env(description.env_name, environment)
        with context.push_code_library(library):
            build(context, library, description, environment, None)
    return library


def _build_python_wrapper(description: Any, flags: Any, inner: Library) -> Library:
    def build(context: Any, *given: Any) -> None:
        release_arguments_on_error(context)
        context.create_cpython_wrapper(*given, release_gil=flags.release_gil)

    return _build_wrapper(build, description, flags, inner)


def _build_c_wrapper(description: Any, flags: Any, inner: Library) -> Library:
    def build(context: Any, *given: Any) -> None:
        context.create_cfunc_wrapper(*given)

    return _build_wrapper(build, description, flags, inner)


def lower_call(result: DeferredResult, context: Any, *others: Any) -> Any:
    """Emit a call of a deferred function, whose code must then exist."""
    code = result.generate()
    context.add_linking_libs([code.library])
    return imputils.user_function(code.fndesc, ())(context, *others)


class DeferringDispatcher(CPUDispatcher):
    """A dispatcher whose overloads may be deferred results.

    Python reaches one only after `_connect`, which the first call from Python leads to.
    """

    overloads: Any
    _compiler: Any
    _insert: Callable[..., None]
    _is_recursive = False
    _is_in_cycle = False  # Another function, or another signature, calls back into it.

    @property
    def is_compiling(self) -> Any:
        # Numba reads this when it types a use of the function. Mid-compile, that means recursion.
        if depth := self._compiling_counter.counter:
            callers = self.typingctx.callstack
            self._is_recursive = True
            self._is_in_cycle |= depth > 1 or not callers or callers[0].func_id.func != self.py_func
        return self._compiling_counter

    def compile(self, sig: Any) -> Any:
        with lock:
            arguments = parse_signature(sig).args
            is_outermost, is_new = sessions.is_outermost(), arguments not in self.overloads
            with sessions.session():
                try:
                    entry = self._add_signature(sig)
                    # A call back into a function names its symbol, and never asks for the code.
                    if self._is_in_cycle and isinstance(entry, DeferredResult):
                        entry.generate()
                    if is_outermost:
                        self._connect(entry)
                except BaseException:
                    if is_new and arguments in self.overloads:
                        failed = self.overloads.pop(arguments)
                        self.targetctx.remove_user_function(failed.entry_point)
                    raise
            return entry

    def _add_signature(self, sig: Any) -> Any:
        """Make sure that `overloads` has this signature, and return its entry point."""
        return super().compile(sig)

    def add_overload(self, result: Any) -> None:
        if not isinstance(result, DeferredResult):
            super().add_overload(result)
            return
        if result.retype is None:
            result.retype = partial(self._retyper(result), self.py_func)
        result.__module__ = self.py_func.__module__  # Profilers read this from an entry point.
        lower = self._call_lowering(result)
        self.targetctx._defns[result].append(lower, result.signature.args)
        self.overloads[result.signature.args] = result

    def adopt(self, result: Any) -> None:
        """Run another dispatcher's compile result for its signature."""
        if isinstance(result, DeferredResult):
            own = DeferredResult(result.signature, result.flags, result.generate, result.metadata)
            own.retype = lambda: result
            self.add_overload(own)
        else:
            self.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
            self.add_overload(result)

    def _call_lowering(self, result: DeferredResult) -> Callable[..., Any]:
        return partial(lower_call, result)

    def _handle(self) -> Callable[[], Any]:
        """Return a callable that gives this dispatcher or, once it is freed, an equivalent one.

        Numba keeps a result until its dispatcher is freed, so a result must not keep that alive.
        """
        reference = weakref.ref(self)
        remake = partial(type(self), self.py_func, self.locals, self.targetoptions)
        return lambda: reference() or remake()

    def _retyper(self, result: DeferredResult) -> Callable[[Any], DeferredResult]:
        """Return a callable that types a function with the arguments and flags of a result."""
        reference, signature, flags = self._handle(), result.signature, result.flags

        def retype(function: Any) -> DeferredResult:
            owner: Any = reference()
            target, original = owner._compiler.targetdescr, owner.py_func
            owner.py_func = function  # Numba recognises a recursive call by this, and the counter.
            try:
                with owner._compiling_counter, typeinfer.register_dispatcher(owner):
                    return compiler.compile_extra(
                        *(target.typing_context, target.target_context, function),
                        *(signature.args, signature.return_type, flags, owner.locals),
                        pipeline_class=owner._compiler.pipeline_class,
                    )
            finally:
                owner.py_func = original

        return retype

    def _connect(self, *results: Any) -> None:
        """Give the dispatcher's C code these overloads, all at one instant."""
        new = [x for x in results if isinstance(x, DeferredResult) and not x.is_connected]
        if not self.targetoptions.get("no_cpython_wrapper"):
            rows = [([a._code for a in x.signature.args], x.python_function(), False) for x in new]
            # No thread can run in this C loop, and convert its call to the only signature so far.
            list(itertools.starmap(self._insert, rows))
            for result in new:
                result.is_connected = True

    def disable_compile(self, val: bool = True) -> None:
        # A call now converts its arguments to the nearest signature, so it must see all or none.
        if val and any(getattr(x, "is_connected", True) for x in self.overloads.values()):
            with lock:
                self._connect(*self.overloads.values())
        super().disable_compile(val)

    def _search_new_conversions(self, *args: Any, **kws: Any) -> bool:
        """Numba calls this when no fixed signature matches, and tries again on True."""
        with lock:
            self._connect(*self.overloads.values())
            super()._search_new_conversions(*args, **kws)  # type: ignore[misc]
        return True

    def _callback_add_timer(self, duration: float, result: Any, lock_name: str) -> None:
        """Overwrite any time that a shared result already has. Numba would raise here."""
        if result.metadata is not None:
            result.metadata.setdefault("timers", {})[lock_name] = duration
