"""A dispatcher finds the machine code for a call: in memory, in the disk cache, or by compiling.

`Dispatcher` does this for every decorator. Its subclasses differ in how they rewrite a new
signature: `KernelDispatcher` rewrites first and reports a refusal, while `dropin.dispatcher.Jitted`
lets Numba type the function first and falls back on Numba's code.
"""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from numba import NumbaError, types

from ast_tools import runtime
from ast_tools.backend import cache
from ast_tools.backend.fingerprint import FingerprintEntry, Unstable, try_fingerprint
from ast_tools.backend.lazy import lazy
from ast_tools.errors import Span, UnsupportedError
from ast_tools.numba_api import dispatchers, internals
from ast_tools.numba_api.internals import Arguments

if TYPE_CHECKING:
    from ast_tools.backend.settings import Recipe, Settings
    from ast_tools.backend.specialisation import Specialisation
    from ast_tools.compiler.options import Options


class Dispatcher(internals.CPUDispatcher):
    """One of Numba's dispatchers, with our disk cache and a `Specialisation` for each signature.

    A call of code that is ready runs only Numba's C code. All else holds Numba's compiler lock.
    """

    is_interpreted = False  # Calls run the rewritten source in CPython.
    _settings: Settings

    def compile(self, sig: Any) -> Any:
        signature = dispatchers.parse_signature(sig)
        with internals.lock:
            if signature.args in self.overloads or dispatchers.fixed_signatures(self):
                return super().compile(sig)  # This returns the code, or raises Numba's error.
            start = time.perf_counter()
            entry = self._cache_entry(signature)
            if entry and (loaded := entry.load()):
                result, metadata = loaded
                self._on_loaded(signature.args, metadata, time.perf_counter() - start)
                dispatchers.add_result(self, result)
                self.stats.cache_hits[sig] += 1
            else:
                metadata = self._compile_new(sig, signature.args)
                if entry:
                    entry.save(self.overloads[signature.args], metadata)
            return self.get_overload(sig)

    def _cache_entry(self, signature: Any) -> cache.Entry | None:
        """Return the place of this signature in the disk cache, or None to leave it uncached."""
        raise NotImplementedError

    def _compile_new(self, sig: Any, arguments: Arguments) -> object:
        """Compile a signature, add it to `overloads`, and return the metadata to cache with it."""
        raise NotImplementedError

    def _on_loaded(self, arguments: Arguments, metadata: Any, seconds: float) -> None:
        """Repeat the side effects of `_compile_new`, for code that came from the disk cache."""
        raise NotImplementedError

    def specialise(self, arguments: Arguments) -> Specialisation:
        """Return the rewrite for these argument types, without compiling it to machine code."""
        raise NotImplementedError

    def latest(self) -> Specialisation:
        """Return the rewrite that was compiled last or, before any call, one without types."""
        raise NotImplementedError

    def for_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Specialisation:
        return self.specialise(self.types_of(args, kwargs))

    def compile_time(self, args: Any, kwargs: Any) -> tuple[float | None, bool]:
        """Return the seconds to compile or load a call's code, if known, and True for a load."""
        return None, False

    def types_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        """Return the argument types of the code that a call runs, after any conversion."""
        with internals.lock:
            internals.load_extensions()
            arguments = tuple(
                types.Omitted(value.value)
                if isinstance(value, dispatchers.OmittedArg)
                else self.typeof_pyval(value)
                for value in self._bind(args, kwargs)
            )
            if not (signatures := self._settings.signatures):
                return arguments
            chosen = dispatchers.best_signature(signatures, arguments)
        if chosen is None:
            raise TypeError(f"`{self.py_func.__name__}` has no signature for {arguments}")
        return chosen.args

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Return a value for each parameter, with an `OmittedArg` in place of each default."""
        given = self._python_signature.bind(*args, **kwargs).arguments
        return [
            given.get(name, () if p.kind is p.VAR_POSITIONAL else dispatchers.OmittedArg(p.default))
            for name, p in self._python_signature.parameters.items()
        ]

    @lazy
    def _python_signature(self) -> inspect.Signature:
        return inspect.signature(_without_attributes(self.py_func))


class KernelDispatcher(Dispatcher):
    """The dispatcher behind a `Kernel`.

    Given a `reference` backend, "numba" or "python", it runs the untransformed function instead.
    """

    def __init__(self, kernel: Recipe, reference: str | None = None) -> None:
        # The pipeline is None, since only the dispatchers of a rewritten module compile anything.
        super().__init__(_without_attributes(kernel.py_func), {}, {"nopython": True}, None)  # type: ignore[arg-type]
        self._kernel, self._settings = kernel, kernel._settings
        self._is_reference = reference is not None
        options = effective_options(self._settings)
        self._options = dataclasses.replace(options, backend=reference or options.backend)
        self.is_interpreted = self._options.backend == "python" or internals.is_jit_disabled()
        # Globals and closure values freeze when a signature is compiled or first interpreted. This
        # holds the kernel's fingerprint at that moment, or None if none describes the code.
        self.frozen: dict[Arguments, str | None] = {}
        self._rewrites: dict[Arguments, tuple[Specialisation, str | None]] = {}
        self._times: dict[Arguments, tuple[float, bool]] = {}
        self._latest: Arguments | None = None
        self._in_progress: list[Arguments] = []

    def prepare(self) -> KernelDispatcher:
        """Compile the signatures that the user stated, if that is still to do, and return self."""
        with internals.lock:
            if self._in_progress:
                raise self._cycle_error()
            if self._settings.signatures and not dispatchers.fixed_signatures(self):
                for signature in self._settings.signatures:
                    self.compile(signature)
                self.disable_compile()
        return self

    def caller(self) -> Callable[..., Any]:
        """Return the fastest callable that takes the user's arguments and runs the kernel."""
        if self.is_interpreted:
            return self._interpret
        self.prepare()
        if not self.py_func.__code__.co_kwonlyargcount:
            return self
        # Numba's own binding of arguments ignores keyword-only defaults.
        return lambda *args, **kwargs: self(*self._bind(args, kwargs))

    def compile(self, sig: Any) -> Any:
        with internals.compiling():
            internals.load_extensions()
            runtime.prepare()
            return super().compile(sig)

    def specialise(self, arguments: Arguments) -> Specialisation:
        with internals.compiling():
            rewrite, old_state = self._rewrites.get(arguments, (None, None))
            if rewrite and arguments in self.frozen:
                return rewrite
            # A rewrite that only a view has asked for is kept while its outer values stay the same.
            internals.load_extensions()
            state = try_fingerprint(self._kernel)
            if rewrite is None or state is None or state != old_state:
                with self._working_on(arguments):
                    rewrite = self._rewrite(arguments)
                self._rewrites[arguments] = rewrite, state
            return rewrite

    def latest(self) -> Specialisation:
        if self._latest is not None:
            return self.specialise(self._latest)
        with internals.compiling():
            return self._rewrite(None)

    def compile_time(self, args: Any, kwargs: Any) -> tuple[float | None, bool]:
        return self._times.get(self.types_of(args, kwargs), (None, False))

    def _cache_entry(self, signature: Any) -> cache.Entry | None:
        state = try_fingerprint(self._kernel) if self._options.cache else None
        if state and self.frozen.get(signature.args, state) == state:
            with contextlib.suppress(Unstable):
                return FingerprintEntry(self._kernel, state, self._is_reference, signature.args)
        return None

    def _compile_new(self, sig: Any, arguments: Arguments) -> str | None:
        state, rewrite = try_fingerprint(self._kernel), self.specialise(arguments)
        start = time.perf_counter() - rewrite.seconds  # Count the rewrite, whenever it was made.
        with self._working_on(arguments):
            dispatchers.add_result(self, rewrite.result())
        self._freeze(arguments, state)
        self._times[arguments] = time.perf_counter() - start, False
        return state

    def _on_loaded(self, arguments: Arguments, metadata: str, seconds: float) -> None:
        self._freeze(arguments, metadata)
        self._times[arguments] = seconds, True

    def _freeze(self, arguments: Arguments, state: str | None) -> None:
        if self.frozen.setdefault(arguments, state) != state:
            self.frozen[arguments] = None  # CPython and Numba have frozen different values.
        self._latest = arguments

    def _rewrite(self, arguments: Arguments | None) -> Specialisation:
        from ast_tools.backend.specialisation import Specialisation

        return Specialisation(
            self._kernel,
            self._options,
            arguments,
            is_reference=self._is_reference,
            is_interpreted=self.is_interpreted,
            on_recursion=self._compile_recursive_call,
        )

    def _compile_recursive_call(self, caller: Specialisation, arguments: Arguments) -> Any:
        """Rewrite the kernel for a call of itself with other types, which need their own proof.

        Return the compile result, or None if the text is the caller's, which can then call itself.
        """
        callee = self.specialise(arguments)
        if callee.source == caller.source:
            return None
        with self._working_on(arguments):
            return callee.result()

    def _interpret(self, *args: Any, **kwargs: Any) -> Any:
        try:
            arguments = self.types_of(args, kwargs)
            rewrite = self.specialise(arguments)
        except NumbaError as error:
            if self._options.backend == "python":
                raise
            # As under `numba.njit`, NUMBA_DISABLE_JIT runs what Numba cannot compile.
            function = self._kernel.py_func
            message = f"`{function.__name__}` runs untransformed, having no types: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return function(*args, **kwargs)
        with internals.lock:
            function = rewrite.function
            self._freeze(arguments, self._rewrites[arguments][1])
        return function(*args, **kwargs)

    @contextlib.contextmanager
    def _working_on(self, arguments: Arguments) -> Iterator[None]:
        """Refuse a signature whose rewrite or compilation turns out to need that same signature."""
        if arguments in self._in_progress:
            raise self._cycle_error()
        self._in_progress.append(arguments)
        try:
            yield
        finally:
            self._in_progress.pop()

    def _cycle_error(self) -> UnsupportedError:
        code = self.py_func.__code__
        return UnsupportedError(
            f"`{code.co_name}` calls itself through another kernel or another rewrite",
            Span(code.co_filename, code.co_firstlineno),
            "Neither of the two can be compiled before the other.",
            "Keep one kernel in the cycle, with one set of types, and make the rest helpers.",
        )

    def _reduce_class(self) -> type:
        # Numba pickles this dispatcher into the cache index of a function that takes the kernel as
        # an argument. Another process must be able to unpickle it, though it never matches there.
        return internals.CPUDispatcher


def effective_options(settings: Settings) -> Options:
    """Return the options for these settings, with `NUMBA_BOUNDSCHECK` overriding `boundscheck`."""
    options, forced = settings.options(), internals.setting("BOUNDSCHECK")
    return options if forced is None else dataclasses.replace(options, boundscheck=bool(forced))


def _without_attributes(function: Any) -> FunctionType:
    """Copy a function without its `__wrapped__`, which `inspect.signature` would follow."""
    bare = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    bare.__kwdefaults__ = function.__kwdefaults__
    return bare
