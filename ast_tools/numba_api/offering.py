"""Dispatchers that compile as Numba's do, but offer each function to us once it has its types.

So Numba raises its own errors, and compiles each callee with the flags that it would have had.
An offer that is turned down has cost Numba nothing: it carries on from where it was.
"""

from __future__ import annotations

import contextlib
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
import numba
from numba.core import caching, compiler, errors, ir, sigutils, typeinfer, types
from numba.core.compiler_machinery import AnalysisPass, register_pass
from numba.core.cpu_options import ParallelOptions
from numba.core.errors import ForceLiteralArg as ForceLiteralArg
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typed_passes import NopythonTypeInference
from numba.core.typing.templates import Signature
from numba.np.ufunc.decorators import GUVectorize

from ast_tools.numba_api.callees import fastmath_of
from ast_tools.numba_api.internals import Arguments, Sharing, lock
from ast_tools.numba_api.replacing import Replacements, context_with


@dataclass(frozen=True)
class Typed:
    """What Numba knows of a function after type inference. The flags include inherited ones."""

    arguments: Arguments
    returns: Any
    fastmath: bool | frozenset[str]
    boundscheck: bool
    error_model: str
    has_loops: bool  # or array code, which is loops too
    is_recursive: bool
    is_callee: bool  # Numba is typing a call of it in another function
    asks_for_literal: bool
    counts_references: bool
    parallel_lines: frozenset[int]  # of each `prange` and the like; 0 for one in another file
    # Compiles it without `parallel=True`. That gives None if Numba cannot, as for some stencils.
    compile_serially: Callable[[], Any]


Offer = Callable[[Typed], Any]  # gives the compiled code, or None to have Numba compile it


class Offering(CPUDispatcher):
    """Subclasses answer `_take`, and can keep a `_remark` beside each signature in the cache."""

    def __init__(
        self, function: Any, declared: Any, options: dict[str, Any], pipeline: Any
    ) -> None:
        """`pipeline` is the user's own `pipeline_class`, which makes no offers, or None."""
        self._was_reentered, self._own_pipeline = False, pipeline
        itself = weakref.proxy(self)  # Numba's dispatchers are freed without the cycle collector.

        def offering(*given: Any) -> Any:
            return itself._pipeline(itself._take, *given)

        pipeline = pipeline or offering
        super().__init__(function, declared, options, pipeline)

    def _take(self, typed: Typed) -> Any:
        raise NotImplementedError

    def _remark(self, arguments: Arguments) -> object:
        raise NotImplementedError

    def _recall(self, arguments: Arguments, remark: Any) -> None:
        raise NotImplementedError

    def _replacements(self, fastmath: frozenset[str]) -> Replacements | None:
        """What Numba is to call in place of its own built-ins, if it compiles the function."""
        raise NotImplementedError

    def _pipeline(self, offer: Offer, typer: Any, context: Any, *others: Any) -> Any:
        *before, flags, declared = others
        if replacements := self._replacements(frozenset(flags.fastmath.flags)):
            context = context_with(context, replacements)

        def serially() -> Any:
            serial = flags.copy()
            serial.auto_parallel = ParallelOptions(False)
            with quietly(), contextlib.suppress(Exception):
                plain = _Pipeline(typer, context, *(*before, serial, declared))
                return plain.compile_extra(self.py_func)
            return None

        pipeline = _Pipeline(typer, context, *others)
        pipeline.offer = lambda state: offer(_typed(state, self._was_reentered, serially))
        return pipeline

    def _callback_add_timer(self, duration: float, result: Any, lock_name: str) -> None:
        """A rewrite has been timed once already, by the dispatcher that compiled it."""
        if result.metadata is not None:
            result.metadata.setdefault("timers", {})[lock_name] = duration

    @property
    def is_compiling(self) -> Any:
        # Numba asks when it meets the function as a global, here or in any callee.
        self._was_reentered |= bool(self._compiling_counter)
        return self._compiling_counter

    def _compile_all(self, signatures: list[Any]) -> None:
        """Compile these signatures and allow no others."""
        with typeinfer.register_dispatcher(self):
            for signature in signatures:
                self.compile(signature)
            self.disable_compile()

    def _cache_under(self, stamp: Callable[[], object]) -> None:
        """Use Numba's disk cache, with `stamp` in each key."""
        self._cache = _Cache(self, stamp)

    def _typed_only(self, arguments: Arguments, returns: Any) -> Typed | None:
        """What an offer would hold, if there would be one."""
        flags = compiler.Flags()
        cpu_target.options.parse_as_flags(flags, self.targetoptions)
        contexts = cpu_target.typing_context, cpu_target.target_context
        given = (*contexts, None, arguments, returns, flags, self.locals)
        with lock, self._compiling_counter:
            result = self._pipeline(lambda typed: typed, *given).compile_extra(self.py_func)
        return result if isinstance(result, Typed) else None


def is_signature(value: object) -> bool:
    """Whether `numba.jit` would take this first argument for one or more signatures."""
    return isinstance(value, list) or sigutils.is_signature(value)


def parsed(signature: Any) -> tuple[Arguments, Any]:
    """The argument types, and the return type if one is stated."""
    arguments, returns = sigutils.normalize_signature(signature)
    return tuple(arguments), returns


def signature_of(given: Any) -> Any:
    """One of Numba's signatures, from any spelling. Its return type may be None."""
    arguments, returns = parsed(given)
    return Signature(returns, arguments, None)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Without Numba's warnings, which it has given for the function as it was written."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", errors.NumbaWarning)
        yield


def gufunc(function: Any, layout: str, options: Mapping[str, Any], core: Any) -> Any:
    """What `numba.guvectorize` starts from, with the code of each signature taken from `core`."""
    made: Any = GUVectorize(function, layout, **options)
    getattr(made, "gufunc_builder", made).nb_func.cache = _Core(core)
    return made


class _Core:
    """A ufunc's dispatcher asks its cache before it compiles, and this one always has the code."""

    def __init__(self, core: Any) -> None:
        self._core = core

    def load_overload(self, signature: Any, context: Any) -> Any:
        self._core.compile(signature)
        return self._core.overloads[parsed(signature)[0]]


class _Pipeline(Sharing):
    offer: Any = None  # Numba makes further instances, for the parts round an `objmode` block.

    def define_pipelines(self) -> list[Any]:
        (passes,) = super().define_pipelines()
        if self.offer:
            passes.add_pass_after(_Offer, NopythonTypeInference)
            passes.finalize()
        return [passes]


@register_pass(mutates_CFG=False, analysis_only=True)
class _Offer(AnalysisPass):
    _name = "ast_tools_offer"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        # A pipeline is only freed by the cycle collector, and must not hold its dispatcher.
        if (result := vars(state.pipeline).pop("offer")(state)) is not None:
            raise compiler._EarlyPipelineCompletion(result)
        return False


def _typed(state: Any, is_recursive: bool, compile_serially: Callable[[], Any]) -> Typed:
    flags, typemap, file = state.flags, state.typemap, state.func_id.filename
    values = [
        statement.value
        for block in state.func_ir.blocks.values()
        for statement in block.find_insts(ir.Assign)
        if isinstance(statement.value, ir.Expr)
    ]
    parallel = [
        value.loc
        for value in values
        if value.op == "call" and _is_parallel(typemap[value.func.name])
    ]
    return Typed(
        arguments=tuple(state.args),
        returns=state.return_type,
        fastmath=fastmath_of(flags.fastmath),
        boundscheck=bool(flags.boundscheck),
        error_model=flags.error_model,
        has_loops=any(value.op == "iternext" or _on_arrays(value, typemap) for value in values)
        or any(isinstance(kind, types.SliceType) for kind in typemap.values()),
        is_recursive=is_recursive
        or any(isinstance(kind, types.RecursiveCall) for kind in typemap.values()),
        is_callee=len(state.typingctx.callstack) > 0,
        asks_for_literal=any(
            getattr(kind, "typing_key", None) is numba.literally for kind in typemap.values()
        ),
        counts_references=bool(flags.nrt),
        parallel_lines=frozenset(at.line if at.filename == file else 0 for at in parallel),
        compile_serially=compile_serially,
    )


def _on_arrays(value: Any, typemap: Any) -> bool:
    if value.op not in ("binop", "inplace_binop", "unary", "call"):
        return False
    kinds = [typemap.get(variable.name) for variable in value.list_vars()]
    if any(getattr(kind, "typing_key", None) is len for kind in kinds):
        return False
    return any(isinstance(getattr(kind, "this", kind), types.Array) for kind in kinds)


def _is_parallel(callee: Any) -> bool:
    key = getattr(callee, "typing_key", None)
    return key is numba.prange or key is numba.pndindex or type(key).__name__ == "StencilFunc"


class _Entries(caching.CompileResultCacheImpl):
    owner: Any  # an Offering, which type checkers would take for a method

    def reduce(self, result: Any) -> Any:
        return super().reduce(result), self.owner._remark(tuple(result.signature.args))

    def rebuild(self, context: Any, payload: Any) -> Any:
        result = super().rebuild(context, payload[0])
        # A caller that is saved in turn must know what to set up before it is loaded.
        result.library._reload_init.update(result.reload_init or ())
        self.owner._recall(tuple(result.signature.args), payload[1])
        return result


class _Cache(caching.FunctionCache):
    _impl_class = _Entries

    def __init__(self, owner: Offering, stamp: Callable[[], object]) -> None:
        super().__init__(owner.py_func)
        self._impl.owner, self._stamp = weakref.proxy(owner), stamp

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return (*super()._index_key(signature, codegen), self._stamp())
