"""Chooses the code for a call: compiled already, from the disk cache, or specialised now."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import pickle
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from numba import NumbaError, types

from ast_tools import runtime
from ast_tools.backend import cache
from ast_tools.backend.fingerprint import Unstable, are_current, extensions, fingerprint, key
from ast_tools.errors import Span, UnsupportedError
from ast_tools.numba_api import internals
from ast_tools.numba_api.internals import Arguments

if TYPE_CHECKING:
    from ast_tools.backend.recipe import Recipe
    from ast_tools.backend.specialisation import Specialisation


class Program:
    """All the specialisations of one kernel or, given a `reference` backend, of its reference.

    Everything here runs under Numba's compiler lock, but the calls of code that is ready.
    """

    def __init__(self, kernel: Recipe, reference: str | None = None) -> None:
        self.kernel, self.function, self.settings = kernel, kernel.py_func, kernel._settings
        self.is_reference = reference is not None
        self.steps = () if self.is_reference else kernel._steps
        options = self.settings.options()
        if (forced := internals.setting("BOUNDSCHECK")) is not None:
            options = dataclasses.replace(options, boundscheck=bool(forced))
        self.options = dataclasses.replace(options, backend=reference or options.backend)
        self.is_interpreted = self.options.backend == "python" or internals.jit_disabled()
        # The fingerprint that the kernel had when each signature was compiled or first run.
        self.frozen: dict[Arguments, str | None] = {}
        self._latest: Arguments | None = None
        self._costs: dict[Arguments, tuple[float, bool]] = {}
        self._specialisations: dict[Arguments, tuple[Specialisation, str | None]] = {}
        self._working: list[Arguments] = []
        bare = _bare(self.function)
        self._signature = inspect.signature(bare)
        self._dispatcher = internals.Delegating(bare, {}, {"nopython": True})
        self._dispatcher.provide = self._provide

    def dispatcher(self) -> Any:
        """The native function, as Numba sees it."""
        with internals.lock:
            if self._working:
                raise self._circular()
            if self.settings.signatures and not internals.fixed_signatures(self._dispatcher):
                for signature in self.settings.signatures:
                    self._dispatcher.compile(signature)
                self._dispatcher.disable_compile()
        return self._dispatcher

    def caller(self) -> Callable[..., Any]:
        """The quickest thing that takes the user's arguments and runs the kernel."""
        if self.is_interpreted:
            return self._interpret
        dispatcher, code = self.dispatcher(), self.function.__code__
        if not code.co_kwonlyargcount:
            return dispatcher
        # Numba's own binding knows no keyword-only defaults.
        return lambda *args, **kwargs: dispatcher(*self._bind(args, kwargs))

    def for_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Specialisation:
        """The specialisation that these arguments run."""
        return self.specialise(self.types(args, kwargs))

    def cost(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[float | None, bool]:
        """The seconds that these arguments' code took to make, and whether it came from disk."""
        return self._costs.get(self.types(args, kwargs), (None, False))

    def latest(self) -> Specialisation:
        """The last specialisation compiled or, before any, the rewrite without types."""
        from ast_tools.backend.specialisation import Specialisation

        if self._latest is not None:
            return self.specialise(self._latest)
        with internals.compiling():
            return Specialisation(self, None)

    def specialise(self, arguments: Arguments) -> Specialisation:
        """Outer values freeze at the first call, so an earlier rewrite is kept only if current."""
        from ast_tools.backend.specialisation import Specialisation

        with internals.compiling():
            made, old = self._specialisations.get(arguments, (None, None))
            if made and arguments in self.frozen:
                return made
            internals.load_extensions()
            state = self._fingerprint()
            if made is None or state is None or state != old:
                stated = (s.return_type for s in self.settings.signatures if s.args == arguments)
                with self.working_on(arguments):
                    made = Specialisation(self, arguments, next(stated, None))
                self._specialisations[arguments] = made, state
            return made

    @contextlib.contextmanager
    def working_on(self, arguments: Arguments) -> Iterator[None]:
        if arguments in self._working:
            raise self._circular()
        self._working.append(arguments)
        try:
            yield
        finally:
            self._working.pop()

    def _provide(self, arguments: Arguments, returns: Any) -> Any:
        with internals.compiling():
            internals.load_extensions()
            runtime.prepare()
            start, state = time.perf_counter(), self._fingerprint()
            name = None
            if state and self.options.cache and self.frozen.get(arguments, state) == state:
                with contextlib.suppress(Unstable):
                    name = key(state, self.is_reference, arguments)
            result = _load(name) if name else None
            is_cached = result is not None
            if result is None:
                made = self.specialise(arguments)
                start = time.perf_counter() - made.seconds  # A view may have made it earlier.
                result = made.result()
                if name and self._fingerprint() == state and (data := internals.dump(result)):
                    with contextlib.suppress(Unstable):
                        cache.write(name, pickle.dumps((extensions(result), data)))
            if self.frozen.setdefault(arguments, state) != state:  # CPython ran it earlier
                self.frozen[arguments] = None
            self._latest = arguments
            self._costs[arguments] = time.perf_counter() - start, is_cached
            return result

    def _fingerprint(self) -> str | None:
        try:
            return fingerprint(self.kernel)
        except Unstable:
            return None

    def _interpret(self, *args: Any, **kwargs: Any) -> Any:
        try:
            arguments = self.types(args, kwargs)
            specialisation = self.specialise(arguments)
        except NumbaError as error:
            if self.options.backend == "python":
                raise
            # As under `njit`, NUMBA_DISABLE_JIT runs what Numba cannot compile.
            message = f"`{self.function.__name__}` runs untransformed, having no types: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return self.function(*args, **kwargs)
        with internals.lock:
            function = specialisation.function
            self._latest = arguments
            self.frozen.setdefault(arguments, self._specialisations[arguments][1])
        return function(*args, **kwargs)

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        given = self._signature.bind(*args, **kwargs).arguments
        return [
            given.get(name, () if p.kind is p.VAR_POSITIONAL else internals.OmittedArg(p.default))
            for name, p in self._signature.parameters.items()
        ]

    def types(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        with internals.lock:
            internals.load_extensions()
            arguments = tuple(
                types.Omitted(value.value)
                if isinstance(value, internals.OmittedArg)
                else self._dispatcher.typeof_pyval(value)
                for value in self._bind(args, kwargs)
            )
            if not self.settings.signatures:
                return arguments
            chosen = internals.best_signature(self.settings.signatures, arguments)
        if chosen is None:
            raise TypeError(f"`{self.function.__name__}` has no signature for {arguments}")
        return chosen.args

    def _circular(self) -> UnsupportedError:
        code = self.function.__code__
        return UnsupportedError(
            f"`{code.co_name}` calls itself through another kernel or another rewrite",
            Span(code.co_filename, code.co_firstlineno),
            "Neither of the two can be compiled before the other.",
            "Keep one kernel in the cycle, with one set of types, and make the rest helpers.",
        )


def _load(name: str) -> Any:
    data = cache.read(name)
    try:
        if data is None:
            return None
        stored, code = pickle.loads(data)
        return internals.load(code) if are_current(stored) else None
    except Exception:  # unpickling raises anything, when a class that it names has changed
        return None


def _bare(function: FunctionType) -> FunctionType:
    """The function without `__wrapped__`, which would lend it another function's signature."""
    bare = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    bare.__kwdefaults__ = function.__kwdefaults__
    return bare
