"""What `njit` returns: one of Numba's dispatchers, which takes a rewrite where that is better."""

from __future__ import annotations

import dataclasses
import inspect
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ast_tools.backend import fingerprint
from ast_tools.backend.settings import Settings
from ast_tools.compiler.frontend.source import texts
from ast_tools.compiler.options import implied_math
from ast_tools.errors import Declined, RaceWarning, TransformError
from ast_tools.kernel import Kernel
from ast_tools.numba_api import internals, offering
from ast_tools.numba_api.internals import Arguments
from ast_tools.numba_api.offering import Offering, Typed
from ast_tools.runtime.elementary.calls import replacement
from ast_tools.steps import Request

if TYPE_CHECKING:
    from ast_tools.backend.specialisation import Specialisation

_LITERAL = "it is compiled for the value of an argument"
_ONLY_PARALLEL = "Numba cannot compile it in any other way"
_OBJECT_MODE = "it has an `objmode` block"
# The options that a rewrite honours, or that concern only the function's callers.
_UNDERSTOOD = {
    *"nopython boundscheck fastmath error_model nogil parallel inline looplift".split(),
    *"no_cpython_wrapper no_cfunc_wrapper".split(),
}


class _Outcome(NamedTuple):
    """How one signature was compiled. The disk cache keeps it beside the code."""

    reason: str = ""  # why Numba had it untouched, if it did
    races: tuple[tuple[int, str], ...] = ()  # a line, and the warning about it
    was_read: bool = True  # Otherwise it has kept Numba's own `parallel=True`.


class _Options(dict[str, Any]):
    """Numba's options, and beside them those of `jit` that only we know, so that both pickle."""

    ours: dict[str, Any]


class Jitted(Kernel[..., Any], Offering):
    """A `Kernel` that is also a dispatcher, and so stands wherever Numba takes one."""

    # A call runs Numba's C code and nothing else.
    __call__ = Offering.__call__
    __reduce__ = Offering.__reduce__
    _numba_type_ = Offering._numba_type_

    def __init__(
        self,
        function: Any,
        declared: Mapping[str, Any],
        options: dict[str, Any],
        pipeline: Any = None,
    ) -> None:
        self._is_parallel = bool(options.get("parallel"))
        Offering.__init__(self, function, declared, options, pipeline)
        self._steps = (Request("Optimize", (False, self._is_parallel)),)
        self._outcomes: dict[Arguments, _Outcome] = {}
        self._made: dict[Arguments, Specialisation | Declined] = {}
        self._warned: set[int] = set()
        self._is_eager = False  # It is compiled before any call, so it may be a helper.
        if self._is_parallel:  # Without its source, it would have Numba's races.
            texts.remember(function)

    def _reduce_states(self) -> dict[str, Any]:
        """A function from a notebook cell has no file that another process could read."""
        file = self.py_func.__code__.co_filename
        is_on_disk = os.path.isfile(file) and not self._is_parallel
        sources = [] if is_on_disk else list(texts.candidates(file, self.py_func.__globals__))
        return {**super()._reduce_states(), "sources": sources}  # type: ignore[misc]

    @classmethod
    def _rebuild(cls, sources: Sequence[str] = (), **states: Any) -> Any:
        texts.add(states["py_func"].__code__.co_filename, reversed(sources))
        return super()._rebuild(**states)  # type: ignore[misc]

    @staticmethod
    def can_replace(dispatcher: Any) -> bool:
        """Not under `NUMBA_DISABLE_JIT`, in object mode, or for another target."""
        return type(dispatcher) is internals.CPUDispatcher and dispatcher.targetoptions["nopython"]

    def _ready(self, cache: bool, signatures: list[Any] | None) -> Jitted:
        """Finish as Numba's decorator does."""
        if cache:
            self.enable_caching()
        if signatures is not None:
            self._is_eager = True
            self._compile_all(signatures)
        return self

    def enable_caching(self) -> None:
        options = f"{self._is_parallel} {self._ours}"
        self._cache_under(lambda: f"{fingerprint.installation()} {options}")

    def parallel_diagnostics(self, signature: Any = None, level: int = 1) -> None:
        """Numba's report where it had the function, and `explain()` where it did not."""
        from ast_tools.report.views.explanation import Explanation

        for arguments in self.signatures if signature is None else [signature]:
            if not self._outcomes.get(arguments, _Outcome(was_read=False)).was_read:
                super().parallel_diagnostics(arguments, level)
            else:
                print(Explanation(self._for_types(arguments), None))

    def __repr__(self) -> str:
        # Numba names symbols after this, so two closures of one name must differ.
        how = "njit(parallel=True)" if self._is_parallel else "njit"
        return f"<Kernel {self.__qualname__}: {how}, at {id(self):#x}>"

    # What Numba asks while it compiles

    def _take(self, typed: Typed) -> Any:
        made, compiled = self._rewritten(typed, compiles=True), None
        if isinstance(made, Declined) and made.was_read and self._is_parallel:
            compiled = typed.compile_serially()
            made = made if compiled else Declined(_ONLY_PARALLEL)
        self._made[typed.arguments] = made
        if isinstance(made, Declined):
            self._recall(typed.arguments, _Outcome(made.reason, (), made.was_read))
            return compiled
        from ast_tools.compiler.ir.decisions import KeptSerial, select
        from ast_tools.report.views.notes import render

        serial = select(made.rewritten.decisions, KeptSerial)
        races = tuple((x.place.line, render(x).text) for x in serial if x.why == "race")
        self._recall(typed.arguments, _Outcome("", races))
        return made.result()

    def _replacements(self, fastmath: frozenset[str]) -> Any:
        return replacement if self._ours.get("math", implied_math(fastmath)) == "vector" else None

    def _remark(self, arguments: Arguments) -> object:
        outcome = self._outcomes.get(arguments)
        return outcome and tuple(outcome)

    def _recall(self, arguments: Arguments, remark: Any) -> None:
        if remark is None:
            return
        self._outcomes[arguments] = outcome = _Outcome(*remark)
        for line, text in outcome.races:
            if line not in self._warned:
                message = f"The prange loop in `{self.__name__}` {text}"
                file, module = self.py_func.__code__.co_filename, self.py_func.__module__
                warnings.warn_explicit(message, RaceWarning, file, line, module or "<string>")
                self._warned.add(line)

    def _rewritten(self, typed: Typed, compiles: bool) -> Specialisation | Declined:
        """The rewrite, or why there is none."""
        if reason := self._obstacle() or _obstacle_in(typed):
            return Declined(reason)
        if not (typed.has_loops or typed.parallel_lines):
            return Declined("it has no `for` loop, and no array code", was_read=True)
        try:
            with offering.quietly():
                made = self._recipe(typed)._program.specialise(typed.arguments)
                if compiles:
                    made.result()
        except Declined as declined:  # A new one does not hold the frames of the traceback.
            return Declined(declined.reason, declined.decisions, declined.was_read)
        except TransformError as error:
            return Declined(f"{error.summary}. {error.cause}".strip())
        except Exception as error:  # Whatever went wrong, Numba can still compile the function.
            from ast_tools.compiler.ir import verify

            if self._is_parallel and compiles and not typed.compile_serially():
                return Declined(_ONLY_PARALLEL)
            if verify.ENABLED:
                raise
            first = str(error).strip().partition("\n")[0]
            return Declined(f"its rewrite failed with {type(error).__name__}: {first}")
        return made

    def _obstacle(self) -> str:
        """Why no signature can be rewritten."""
        options = {name for name, value in self.targetoptions.items() if value}
        if self._own_pipeline:
            return "it has a pipeline_class of its own"
        if others := sorted(options - _UNDERSTOOD):
            return f"a rewrite would not honour its option `{others[0]}`"
        if self._is_parallel and self.targetoptions["parallel"] is not True:
            return "it chooses among the kinds of parallelism that Numba has"
        if self.py_func.__code__.co_flags & inspect.CO_GENERATOR:
            return "it is a generator"
        return ""

    def _recipe(self, typed: Typed) -> Kernel[..., Any]:
        from ast_tools.dropin.step import Njit

        lines = typed.parallel_lines if self._is_parallel else frozenset()
        settings = Settings(
            fastmath=typed.fastmath,
            boundscheck=typed.boundscheck,
            error_model=typed.error_model,
            signatures=(typed.returns(*typed.arguments),),
            declared=tuple(sorted(self.locals.items())),
            nogil=bool(self.targetoptions.get("nogil")),
            honours_prange=self._is_parallel,
            exact_exceptions=True,
            quiet_guards=True,
            shares_callees=True,
            skips_large_callees=True,
            **self._ours,
        )
        is_helper = typed.is_callee or self._is_eager
        step = Njit(
            threads=self._is_parallel, is_helper=is_helper, prange_lines=tuple(sorted(lines))
        )
        return Kernel(self.py_func, (step,), settings)

    # What the views and the other decorators ask of a kernel

    @property
    def _settings(self) -> Settings:  # type: ignore[override]
        return dataclasses.replace(Settings.of_dispatcher(self), **self._ours)

    def _with_step(self, step: Any) -> Kernel[..., Any]:
        return Kernel(self.py_func, (step,), self._settings)

    def _with_options(self, **options: Any) -> Kernel[..., Any]:
        """`jit` above `njit`. Only a change of backend makes it an ordinary kernel."""
        stated = {name: value for name, value in options.items() if value is not None}
        if stated.pop("backend", "numba") != "numba":
            return Kernel(self.py_func, self._steps, self._settings)._with_options(**options)
        cache = stated.pop("cache", self.stats.cache_path is not None)
        signatures = stated.pop("signatures", internals.fixed_signatures(self))
        declared = dict(stated.pop("declared", self.locals))
        numbas = {name: stated.pop(name) for name in _UNDERSTOOD & {*stated}}
        if isinstance(numbas.get("fastmath"), frozenset):
            numbas["fastmath"] = set(numbas["fastmath"])
        merged = _Options({**self.targetoptions, **numbas})
        merged.ours = {**self._ours, **stated}
        return Jitted(self.py_func, declared, merged, self._own_pipeline)._ready(
            cache, list(signatures) or None
        )

    @property
    def _ours(self) -> dict[str, Any]:
        return getattr(self.targetoptions, "ours", {})

    def _specialise(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Specialisation:
        return self._for_types(self._program.types(args, kwargs))

    def _latest(self) -> Specialisation:
        if self.overloads:
            return self._for_types(self.signatures[-1])
        reason = self._obstacle() or "nothing is decided until the types of its arguments are known"
        return self._shown(None, Declined(reason))

    def _for_types(self, arguments: Arguments) -> Specialisation:
        with internals.compiling():
            made = self._made.get(arguments) if arguments in self.overloads else None
            return self._shown(arguments, made or self._foreseen(arguments))

    def _foreseen(self, arguments: Arguments) -> Specialisation | Declined:
        """What compiling would decide, or what the process that filled the cache did."""
        if (outcome := self._outcomes.get(arguments, _Outcome())).reason:
            return Declined(outcome.reason, was_read=outcome.was_read)
        if reason := self._obstacle():
            return Declined(reason)
        internals.load_extensions()
        known = self.overloads.get(arguments)
        try:
            with offering.quietly():
                typed = self._typed_only(arguments, known.signature.return_type if known else None)
        except offering.ForceLiteralArg:
            return Declined(_LITERAL)
        return self._rewritten(typed, compiles=False) if typed else Declined(_OBJECT_MODE)

    def _shown(
        self, arguments: Arguments | None, made: Specialisation | Declined
    ) -> Specialisation:
        from ast_tools.backend.untouched import Untouched

        if isinstance(made, Declined):
            return Untouched(self.py_func, arguments, made, self._is_parallel)
        return made


def _obstacle_in(typed: Typed) -> str:
    if typed.asks_for_literal:
        return _LITERAL
    if typed.is_recursive:
        return "it is recursive"
    if not typed.counts_references:
        return "its caller is compiled without Numba's runtime"
    return ""
