"""`njit` returns a `Jitted`: a dispatcher that swaps in a rewrite after Numba's type inference.

Wherever the rewrite is declined or fails, Numba compiles the function as it was written.
"""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import os
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numba

from ast_tools.backend import provenance
from ast_tools.backend.dispatch import Dispatcher, effective_options
from ast_tools.backend.fingerprint import definition_of
from ast_tools.backend.freezing import Freezer, is_inlined_by_numba
from ast_tools.backend.provenance import Provenance
from ast_tools.backend.reachability import outer_values, walk
from ast_tools.backend.settings import Recipe, Settings
from ast_tools.compiler.frontend.source import bytecode, texts
from ast_tools.compiler.options import Options
from ast_tools.errors import Declined, RaceWarning, TransformError
from ast_tools.host import environment
from ast_tools.kernel import Kernel
from ast_tools.numba_api import dispatchers, fallbacks, internals
from ast_tools.numba_api.compile_hook import ForceLiteralArg, HookedDispatcher, TypedFunction
from ast_tools.numba_api.deferred import Code, DeferredResult
from ast_tools.numba_api.internals import Arguments
from ast_tools.numba_api.requests import CallerFlags
from ast_tools.steps import Request

if TYPE_CHECKING:
    from ast_tools.backend.specialisation import Specialisation

_PICKLED_MODULE = "ast_tools.jitted"  # where stored pickles look for the classes below
_LITERAL = "it is compiled for the value of an argument"
_ONLY_PARALLEL = "Numba cannot compile it in any other way"
_UNDER_INSTALL = " That name is ours after install(), so import it from numba.core.decorators."
_OBJECT_MODE = "it has an `objmode` block"
# These options of Numba's are honoured by a rewrite, or concern only the function's callers.
_SUPPORTED_OPTIONS = {
    *"nopython boundscheck fastmath error_model nogil parallel inline looplift".split(),
    *"no_cpython_wrapper no_cfunc_wrapper".split(),
}


_instances: weakref.WeakSet[Jitted] = weakref.WeakSet()


class _Outcome(NamedTuple):
    """How one signature was compiled. This is the metadata of its entry in the disk cache."""

    reason: str = ""  # why the rewrite was declined, if it was
    races: tuple[tuple[int, str], ...] = ()  # the line and text of each `RaceWarning`
    was_analysed: bool = True  # If not, Numba itself handled any `parallel=True`.


class _Options(dict[str, Any]):
    """A dispatcher's `targetoptions`. `ours` holds `math`, so that Numba pickles that too."""

    __module__ = _PICKLED_MODULE
    ours: dict[str, Any]


class Jitted(Kernel[..., Any], Dispatcher, HookedDispatcher):
    """A `Kernel` that is its own dispatcher, so that it works wherever one of Numba's does."""

    __module__ = _PICKLED_MODULE
    # These override `Kernel`'s, so that a call runs Numba's C code and nothing else.
    __call__ = Dispatcher.__call__
    __reduce__ = Dispatcher.__reduce__
    _numba_type_ = Dispatcher._numba_type_

    def __init__(
        self,
        function: Any,
        declared: Mapping[str, Any],
        options: dict[str, Any],
        pipeline: Any = None,
    ) -> None:
        self._is_parallel = bool(options.get("parallel"))  # Numba's constructor needs our `repr`.
        HookedDispatcher.__init__(self, function, declared, options, pipeline)
        self._steps = (Request("Optimize", (False, self._is_parallel)),)  # reassociate, threads
        self._outcomes: dict[Arguments, _Outcome] = {}
        self._rewrites: dict[Arguments, Specialisation | Declined] = {}
        self._warned_lines: set[int] = set()
        self._is_helper: dict[Arguments, bool] = {}  # Compiled code was the first to call it.
        self._is_eager = False  # True if it has signatures, so compiles before any caller does.
        _instances.add(self)
        if self._is_parallel:  # If its source were lost, it would get Numba's threads and races.
            texts.record_source(function)

    @staticmethod
    def can_replace(dispatcher: Any) -> bool:
        """Return False under `NUMBA_DISABLE_JIT`, in object mode, and for another target."""
        return type(dispatcher) is internals.CPUDispatcher and dispatcher.targetoptions["nopython"]

    def _configure(self, cache: bool | None, signatures: list[Any] | None) -> Jitted:
        """Set the cache option and type the stated signatures, as Numba's decorator does."""
        self._cache_option = cache
        if signatures is not None:
            self._is_eager = True
            self._compile_only(signatures)
        return self

    # Numba's interface

    def enable_caching(self) -> None:
        self._cache_option = True

    @property
    def stats(self) -> Any:
        folder = self._cache_folder()
        return super().stats._replace(cache_path=str(folder) if folder else None)

    def recompile(self) -> None:
        """Finish the callers that have only been typed, since they must keep the old code."""
        with internals.lock:
            for caller in list(_instances):
                names = bytecode.attribute_reads(caller.py_func.__code__)
                reached = walk(outer_values(caller.py_func), names, _function_of)
                if caller is not self and any(value is self for _, value in reached):
                    for result in list(caller.overloads.values()):
                        if isinstance(result, DeferredResult):
                            fallbacks.compile_all(result.library)
            super().recompile()

    def parallel_diagnostics(self, signature: Any = None, level: int = 1) -> None:
        """Print `explain()`, or Numba's report for a signature that has Numba's own threads."""
        from ast_tools.report.views.explanation import Explanation

        for arguments in self.signatures if signature is None else [signature]:
            if isinstance(result := self.overloads[arguments], DeferredResult):
                result.generate()
            if arguments in self._outcomes and self._outcomes[arguments].was_analysed:
                print(Explanation(self.specialise(arguments), None))
            else:
                if isinstance(result, DeferredResult):
                    result.metadata.update(result.annotated().metadata)
                super().parallel_diagnostics(arguments, level)

    def __repr__(self) -> str:
        # Numba puts this text in the symbol of any function that takes this one as an argument, so
        # it must differ between closures of one name.
        how = "njit(parallel=True)" if self._is_parallel else "njit"
        return f"<Kernel {self.__qualname__}: {how}, at {id(self):#x}>"

    def _reduce_states(self) -> dict[str, Any]:
        """Add the source text to Numba's pickle, where another process might not find it."""
        importlib.import_module(_PICKLED_MODULE)  # Or else cloudpickle stores the class by value.
        file = self.py_func.__code__.co_filename
        can_reread = os.path.isfile(file) and not self._is_parallel
        sources = [] if can_reread else list(texts.candidates(file, self.py_func.__globals__))
        cache = {} if self._cache_option is None else {"cache": self._cache_option}
        return {**super()._reduce_states(), "sources": sources, **cache}  # type: ignore[misc]

    @classmethod
    def _rebuild(cls, sources: Sequence[str] = (), cache: bool | None = None, **states: Any) -> Any:
        texts.add(states["py_func"].__code__.co_filename, reversed(sources))
        rebuilt = super()._rebuild(**states)  # type: ignore[misc]
        rebuilt._cache_option = cache
        return rebuilt

    # Compiling

    def _new_provenance(self, signature: Any) -> Provenance:
        is_helper = self._is_helper[signature.args] = self._is_eager or provenance.is_called()
        inherited = CallerFlags.current().inherited_by(self.targetoptions)
        record = Provenance(self, signature, (definition_of(self), inherited, is_helper))
        if self._own_pipeline:
            record.refuse("it has a pipeline_class of its own")
        return record

    def _compile_new(self, sig: Any, record: Provenance) -> None:
        self._rewrites.pop(record.signature.args, None)
        self._outcomes.pop(record.signature.args, None)
        HookedDispatcher._add_signature(self, sig)  # This is Numba's `compile`.

    def _watch(self, result: Any, record: Provenance) -> None:
        super()._watch(result, record)
        if isinstance(result, DeferredResult):
            freezer, function, retype = Freezer(), self.py_func, self._retyper(result)
            frozen = freezer.copy_function(function)
            result.can_resume = freezer.is_current
            result.retype = lambda: retype(function if freezer.is_current() else frozen)

    def _metadata(self, arguments: Arguments) -> _Outcome | None:
        return self._outcomes.get(arguments)

    def _on_loaded(self, arguments: Arguments, metadata: _Outcome | None) -> None:
        self._rewrites.pop(arguments, None)
        if metadata is not None:
            self._record(arguments, metadata)

    def _generate(self, typed: TypedFunction) -> Code | None:
        rewrite, code = self._try_rewrite(typed, compiles=True), None
        if isinstance(rewrite, Declined) and rewrite.was_analysed and self._is_parallel:
            if (code := typed.compile_serially()) is None:
                rewrite = Declined(_ONLY_PARALLEL)
        self._rewrites[typed.arguments] = rewrite
        if isinstance(rewrite, Declined):
            self._record(typed.arguments, _Outcome(rewrite.reason, (), rewrite.was_analysed))
            return code
        self._record(typed.arguments, _Outcome(races=_list_races(rewrite)))
        return rewrite.result().generate()

    def _replacements(self) -> Any:
        """`fastmath` implies our math only in a rewrite, as in scalar code it buys no speed."""
        from ast_tools.runtime.elementary.calls import replacement

        return replacement if self._own_options.get("math") == "vector" else None

    def _record(self, arguments: Arguments, outcome: _Outcome) -> None:
        """Keep a signature's outcome, and issue a `RaceWarning` once for each line with a race."""
        self._outcomes[arguments] = outcome
        for line, text in outcome.races:
            if line not in self._warned_lines:
                message = f"The prange loop in `{self.__name__}` {text}"
                message += _UNDER_INSTALL if hasattr(numba.njit, "__wrapped__") else ""
                file, module = self.py_func.__code__.co_filename, self.py_func.__module__
                warnings.warn_explicit(message, RaceWarning, file, line, module or "<string>")
                self._warned_lines.add(line)

    def _try_rewrite(self, typed: TypedFunction, compiles: bool) -> Specialisation | Declined:
        """Return the rewrite, compiled if `compiles`, or else the reason that there is none."""
        if reason := self._find_obstacle() or _find_typed_obstacle(typed):
            return Declined(reason)
        if not (typed.has_loops or typed.parallel_lines):
            return Declined("it has no `for` loop, and no array code", was_analysed=True)
        try:
            with internals.suppress_warnings(), internals.compiling():
                rewrite = self._rewrite(typed)
                if compiles:
                    rewrite.result().library.image()
        except Declined as declined:  # A copy has no traceback, which would keep frames alive.
            return Declined(declined.reason, declined.decisions, declined.was_analysed)
        except TransformError as error:
            return Declined(f"{error.summary}. {error.cause}".strip())
        except Exception as error:  # Whatever went wrong, Numba can still compile the function.
            if self._is_parallel and compiles and not typed.compile_serially():
                return Declined(_ONLY_PARALLEL)
            if environment.VERIFYING:
                raise
            first = str(error).strip().partition("\n")[0]
            return Declined(f"its rewrite failed with {type(error).__name__}: {first}")
        return rewrite

    def _rewrite(self, typed: TypedFunction) -> Specialisation:
        from ast_tools.backend.specialisation import Specialisation

        return Specialisation(*self._plan(typed), typed.arguments)

    def _plan(self, typed: TypedFunction) -> tuple[Recipe, Options]:
        from ast_tools.compiler.schedule.njit import Njit

        step = Njit(
            threads=self._is_parallel,
            is_helper=self._is_helper.get(typed.arguments, self._is_eager),
            prange_lines=tuple(sorted(typed.parallel_lines)) if self._is_parallel else (),
            is_ufunc=bool(self.targetoptions.get("no_cpython_wrapper")),
        )
        settings = Settings(
            fastmath=typed.fastmath,
            boundscheck=typed.boundscheck,
            error_model=typed.error_model,
            signatures=(typed.returns(*typed.arguments),),
            declared=tuple(sorted(self.locals.items())),
            **self._own_options,
        )
        options = dataclasses.replace(
            effective_options(settings),
            nogil=bool(self.targetoptions.get("nogil")),
            honours_prange=self._is_parallel,
            exact_exceptions=True,
            quiet_guards=True,
            shares_callees=True,
            skips_large_callees=True,
        )
        internals.load_extensions()
        texts.record_source(self.py_func)  # The views show this text, even after an edit.
        return Recipe(typed.function, (step,), settings), options

    def _find_obstacle(self) -> str:
        """Return the reason that no signature can be rewritten, or ""."""
        options = {name for name, value in self.targetoptions.items() if value}
        if self._own_pipeline:
            return "it has a pipeline_class of its own"
        if others := sorted(options - _SUPPORTED_OPTIONS):
            return f"a rewrite would not honour its option `{others[0]}`"
        if self._is_parallel and self.targetoptions["parallel"] is not True:
            return "it chooses among the kinds of parallelism that Numba has"
        if self.py_func.__code__.co_flags & inspect.CO_GENERATOR:
            return "it is a generator"
        if self.py_func.__code__.co_flags & inspect.CO_VARKEYWORDS:
            return "it takes **keywords"
        return ""

    # What the views show

    def specialise(self, arguments: Arguments) -> Specialisation:
        with internals.compiling():
            rewrite = self._rewrites.get(arguments) if arguments in self.overloads else None
            rewrite = rewrite or self._predict(arguments)
            return self._untouched(arguments, rewrite) if isinstance(rewrite, Declined) else rewrite

    def latest(self) -> Specialisation:
        if self.overloads:
            return self.specialise(self.signatures[-1])
        undecided = "nothing is decided until the types of its arguments are known"
        if is_inlined_by_numba(self):
            undecided = "it has `inline`, so it is compiled as a part of each caller"
        return self._untouched(None, Declined(self._find_obstacle() or undecided))

    def _predict(self, arguments: Arguments) -> Specialisation | Declined:
        """Work out by a dry run what compiling would decide, or did decide for a cached entry."""
        if not (outcome := self._outcomes.get(arguments, _Outcome())).was_analysed:
            return Declined(outcome.reason)
        if reason := self._find_obstacle():
            return Declined(reason)
        internals.load_extensions()
        try:
            with internals.suppress_warnings():
                typed = self._dry_run(arguments)
        except ForceLiteralArg:
            return Declined(_LITERAL)
        return self._try_rewrite(typed, compiles=False) if typed else Declined(_OBJECT_MODE)

    def _untouched(self, arguments: Arguments | None, declined: Declined) -> Specialisation:
        from ast_tools.dropin.untouched import Untouched

        def plan() -> tuple[Recipe, Options] | None:
            typed = self._dry_run(arguments or ())
            return self._plan(typed) if typed else None

        return Untouched(self.py_func, arguments, declined, self._is_parallel, plan)

    # What the other decorators ask of a kernel

    @property
    def _dispatcher(self) -> Dispatcher:  # type: ignore[override]
        return self

    @property
    def _settings(self) -> Settings:  # type: ignore[override]
        return dataclasses.replace(Settings.of_dispatcher(self), **self._own_options)

    @property
    def _own_options(self) -> dict[str, Any]:
        return getattr(self.targetoptions, "ours", {})

    def _with_step(self, step: Any) -> Kernel[..., Any]:
        return Kernel(self.py_func, (step,), self._settings)  # The step replaces `njit`'s own.

    def _with_options(self, **options: Any) -> Kernel[..., Any]:
        """Apply `jit` above `njit`. Only a change of backend gives an ordinary kernel."""
        stated = {name: value for name, value in options.items() if value is not None}
        if stated.pop("backend", "numba") != "numba":
            return Kernel(self.py_func, self._steps, self._settings)._with_options(**options)
        cache = stated.pop("cache", self._cache_option)
        signatures = stated.pop("signatures", dispatchers.fixed_signatures(self))
        declared = dict(stated.pop("declared", self.locals))
        for_numba = {name: stated.pop(name) for name in _SUPPORTED_OPTIONS & {*stated}}
        if isinstance(for_numba.get("fastmath"), frozenset):
            for_numba["fastmath"] = set(for_numba["fastmath"])
        merged = _Options({**self.targetoptions, **for_numba})
        merged.ours = {**self._own_options, **stated}
        jitted = Jitted(self.py_func, declared, merged, self._own_pipeline)
        return jitted._configure(cache, list(signatures) or None)


def _function_of(value: object) -> Any:
    return value.py_func if isinstance(value, internals.CPUDispatcher) else None


def _find_typed_obstacle(typed: TypedFunction) -> str:
    """Return the reason that this one signature cannot be rewritten, or ""."""
    if typed.calls_literally:
        return _LITERAL
    if typed.is_recursive:
        return "it is recursive"
    if not typed.has_nrt:
        return "its caller is compiled without Numba's runtime"
    return ""


def _list_races(rewrite: Specialisation) -> tuple[tuple[int, str], ...]:
    from ast_tools.compiler.ir.decisions import KeptSerial, select
    from ast_tools.report.views.notes import render

    serial = select(rewrite.rewritten.decisions, KeptSerial)
    return tuple((x.place.line, render(x).text) for x in serial if x.why == "race")
