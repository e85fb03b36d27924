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
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np
from numba import NumbaError, types

from ast_tools.backend import cache, callees, entries, provenance
from ast_tools.backend.fingerprint import try_fingerprint
from ast_tools.backend.lazy import lazy
from ast_tools.backend.provenance import Provenance
from ast_tools.errors import Span, UnsupportedError, UntranslatableError
from ast_tools.numba_api import dispatchers, fallbacks, internals, sessions
from ast_tools.numba_api.deferred import DeferredResult, DeferringDispatcher
from ast_tools.numba_api.internals import Arguments

if TYPE_CHECKING:
    from ast_tools.backend.settings import Recipe, Settings
    from ast_tools.backend.specialisation import Specialisation
    from ast_tools.compiler.options import Options


class Dispatcher(DeferringDispatcher):
    """One of Numba's dispatchers, with our disk cache and a `Specialisation` for each signature.

    A call of code that is ready runs only Numba's C code. All else holds Numba's compiler lock.
    """

    is_interpreted = False  # Calls run the rewritten source in CPython.
    _settings: Settings
    _cache_option: bool | None = None  # None if the user did not say

    def compile(self, sig: Any) -> Any:
        with internals.lock:
            return provenance.request(self, sig, partial(super().compile, sig))

    def _compile_for_args(self, *args: Any, **kws: Any) -> Any:
        entry = super()._compile_for_args(*args, **kws)  # type: ignore[misc]
        if isinstance(entry, DeferredResult) and _may_broadcast_later(args):
            fallbacks.compile_all(entry.library)
        return entry

    def _add_signature(self, sig: Any) -> Any:
        signature = dispatchers.parse_signature(sig)
        if signature.args in self.overloads or dispatchers.fixed_signatures(self):
            return super()._add_signature(sig)  # This returns the code, or raises Numba's error.
        record, own = self._new_provenance(signature), self._cache_folder()
        # A cached caller holds the code of its callees, so it keeps even those with `cache=False`.
        folder = record.folder = own or provenance.callers_folder()
        may_load = own or provenance.is_replaying()
        if folder and may_load and not record.obstacle and self._load(folder, record):
            self.stats.cache_hits.update([sig] if own else [])
        elif signature.args not in self.overloads:  # A callee that was edited may have added it.
            with record.recording():
                self._compile_new(sig, record)
                result = self.overloads[signature.args]
                if result.lifted:
                    record.refuse("it has an `objmode` block")
                record.seal(result)
            self._watch(result, record)
            _save_with(record, folder)
            if isinstance(result, DeferredResult):
                _generate_if_urgent(result, record)
            record.on_change()
        return self.get_overload(sig)

    def _load(self, folder: Path, record: Provenance) -> bool:
        if record.key in self._loading:
            return False
        self._loading.add(record.key)
        try:
            loaded = entries.load(folder, record)
        finally:
            self._loading.remove(record.key)
        if loaded is None or record.signature.args in self.overloads:
            return False
        for each in loaded:
            owner: Any = each.provenance.owner()
            each.provenance.attach(each.result)
            owner.add_overload(each.result)
            callees.take_snapshot(owner, each.result)
            owner._watch(each.result, each.provenance)
        _save_with(record, folder)
        for each in loaded:
            for warning in each.provenance.warnings:
                warning.issue()
            owner = each.provenance.owner()
            owner._on_loaded(each.result.signature.args, each.metadata)
        return True

    @lazy
    def _loading(self) -> set[str]:
        return set()

    def _watch(self, result: Any, record: Provenance) -> None:
        """Have the record follow the stages of a result that are still to come."""
        if isinstance(result, DeferredResult):
            result.generating, result.on_progress = record.recording, lambda: record.on_change()
        else:
            record.unsaved = "it is a generator"  # Any other has an obstacle, which is shown.

    def _cache_folder(self) -> Path | None:
        if self._cache_option is False or not cache.is_enabled():
            return None
        return cache.folder_in(internals.setting("CACHE_DIR") if self._cache_option else None)

    def why_not_cached(self, arguments: Arguments) -> str:
        """Return the reason that this signature has no entry in the disk cache, or ""."""
        if self._cache_option is False:
            return "it has `cache=False`"
        with internals.lock:
            result = self.overloads.get(arguments)
            record = provenance.provenance_of(self, result) if result else None
            record = record or self._new_provenance(dispatchers.parse_signature(arguments))
            return record.obstacle or record.unsaved

    def _new_provenance(self, signature: Any) -> Provenance:
        """Start the record of a signature that is about to be compiled or loaded."""
        raise NotImplementedError

    def _compile_new(self, sig: Any, record: Provenance) -> None:
        """Type a signature, and add it to `overloads`."""
        raise NotImplementedError

    def _metadata(self, arguments: Arguments) -> object:
        """Return what `_on_loaded` needs, for the cache to keep."""
        raise NotImplementedError

    def _on_loaded(self, arguments: Arguments, metadata: Any) -> None:
        """Repeat the side effects of compiling, for code that came from the disk cache."""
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


def _generate_if_urgent(result: DeferredResult, record: Provenance) -> None:
    """Generate code that cannot wait: an extension reads its globals only at that stage."""
    if record.uses_extensions or internals.requested_report():
        result.library.image()
    if record.extensions_read_data:
        fallbacks.compile_all(result.library)


def _may_broadcast_later(args: Sequence[Any]) -> bool:
    """Return whether two arguments are both one long in some axis, as in a warm-up with one row.

    Such a call passes the guards, but a later one may have many rows in only one of the arguments.
    That call is as ordinary as the first, and should not stop to compile a fallback.
    """
    shapes = [x.shape for x in args if isinstance(x, np.ndarray) and x.ndim > 1]
    axes = [axis for shape in shapes for axis, n in enumerate(reversed(shape)) if n == 1]
    return len(axes) > len(set(axes))


def _save_with(record: Provenance, folder: Path | None) -> None:
    """Have the entry written at the end of each session in which any of its functions changes."""
    if folder and record.identity and not record.unsaved:
        save = partial(entries.save, folder, record)
        for member in record.members():
            member.on_change = partial(sessions.at_end, save)


class KernelDispatcher(Dispatcher):
    """The dispatcher behind a `Kernel`.

    Given a `reference` backend, "numba" or "python", it runs the untransformed function instead.
    """

    def __init__(self, kernel: Recipe, reference: str | None = None) -> None:
        # The pipeline is None, since only the dispatchers of a rewritten module compile anything.
        super().__init__(_without_attributes(kernel.py_func), {}, {"nopython": True}, None)  # type: ignore[arg-type]
        self._kernel, self._settings = kernel, kernel._settings
        self._is_reference, self._cache_option = reference is not None, self._settings.cache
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
            arguments, start = dispatchers.parse_signature(sig).args, time.perf_counter()
            if arguments in self.overloads:
                return super().compile(sig)
            if earlier := self._rewrites.get(arguments):
                start -= earlier[0].seconds  # A view has asked for the rewrite already.
            entry = super().compile(sig)
            self._times[arguments] = time.perf_counter() - start, sig in self.stats.cache_hits
            return entry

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

    def _new_provenance(self, signature: Any) -> Provenance:
        record = Provenance(self, signature, (self._kernel, self._is_reference), self._kernel)
        if signature.args in self.frozen:  # CPython has run it, with the outer values of that time.
            if self.frozen[signature.args] != try_fingerprint(self._kernel):
                record.refuse("its globals have changed since its first call")
        return record

    def _compile_new(self, sig: Any, record: Provenance) -> None:
        arguments = record.signature.args
        rewrite = self.specialise(arguments)
        with self._working_on(arguments):
            self.adopt(rewrite.result())
        self._freeze(arguments, self._rewrites[arguments][1])

    def _metadata(self, arguments: Arguments) -> str | None:
        return self.frozen.get(arguments)

    def _on_loaded(self, arguments: Arguments, metadata: str) -> None:
        self._freeze(arguments, metadata)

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
        except (NumbaError, UntranslatableError) as error:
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
