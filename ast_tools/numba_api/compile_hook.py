"""A compile hook lets `njit` substitute its own code once Numba has inferred a function's types.

Because Numba types the function first, it raises its own errors, and compiles each callee with the
flags that the callee would have had without us. If the hook returns no code, Numba's pipeline
carries on from type inference, and repeats no work.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
import numba
from numba.core import compiler, ir, typeinfer, types
from numba.core.compiler_machinery import AnalysisPass, register_pass
from numba.core.cpu_options import ParallelOptions
from numba.core.errors import ForceLiteralArg as ForceLiteralArg
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typed_passes import NopythonTypeInference
from numba.np.ufunc.decorators import GUVectorize

from ast_tools.numba_api.callees import fastmath_of
from ast_tools.numba_api.dispatchers import parse_signature
from ast_tools.numba_api.internals import Arguments, lock, suppress_warnings
from ast_tools.numba_api.pipelines import Pipeline
from ast_tools.numba_api.replacing import Replacements, context_with


@dataclass(frozen=True)
class TypedFunction:
    """What Numba knows of a function after type inference. The flags include inherited ones."""

    arguments: Arguments
    returns: Any
    fastmath: bool | frozenset[str]
    boundscheck: bool
    error_model: str
    has_loops: bool  # Array expressions and slices count as loops.
    is_recursive: bool
    is_callee: bool  # Numba is compiling the function for a call in another function.
    calls_literally: bool
    has_nrt: bool  # Numba's runtime, which allocates arrays and counts references, is enabled.
    parallel_lines: frozenset[int]  # each `prange`, `pndindex` or stencil; 0 if in another file
    # This compiles without `parallel=True`, or returns None if Numba cannot, as for some stencils.
    compile_serially: Callable[[], Any]


class HookedDispatcher(CPUDispatcher):
    """A dispatcher that calls its subclass's `_on_typed` in the middle of each compilation."""

    def __init__(
        self, function: Any, declared: Any, options: dict[str, Any], pipeline: Any
    ) -> None:
        """`pipeline` is None, or else the user's `pipeline_class`, which runs without the hook."""
        self._was_reentered, self._own_pipeline = False, pipeline
        itself = weakref.proxy(self)  # A reference cycle would delay freeing the dispatcher.

        def hooked_pipeline(*given: Any) -> Any:
            return itself._make_pipeline(itself._on_typed, *given)

        pipeline = pipeline or hooked_pipeline
        super().__init__(function, declared, options, pipeline)

    def _on_typed(self, typed: TypedFunction) -> Any:
        """Return the compile result to use, or None to let Numba finish compiling."""
        raise NotImplementedError

    def _replacements(self, fastmath: frozenset[str]) -> Replacements | None:
        """Return the lowerings to use in place of Numba's, should Numba compile the function."""
        raise NotImplementedError

    def _make_pipeline(
        self, hook: Callable[[TypedFunction], Any], typer: Any, context: Any, *others: Any
    ) -> Any:
        *before, flags, declared = others
        if replacements := self._replacements(frozenset(flags.fastmath.flags)):
            context = context_with(context, replacements)

        def compile_serially() -> Any:
            serial = flags.copy()
            serial.auto_parallel = ParallelOptions(False)
            with suppress_warnings(), contextlib.suppress(Exception):
                plain = _HookedPipeline(typer, context, *(*before, serial, declared))
                return plain.compile_extra(self.py_func)
            return None

        pipeline = _HookedPipeline(typer, context, *others)
        pipeline.hook = lambda state: hook(_summarize(state, self._was_reentered, compile_serially))
        return pipeline

    def _callback_add_timer(self, duration: float, result: Any, lock_name: str) -> None:
        """Overwrite the time that a result from the hook already has. Numba would raise here."""
        if result.metadata is not None:
            result.metadata.setdefault("timers", {})[lock_name] = duration

    @property
    def is_compiling(self) -> Any:
        # Numba reads this when it types a use of the function. Mid-compile, that means recursion.
        self._was_reentered |= bool(self._compiling_counter)
        return self._compiling_counter

    def _compile_only(self, signatures: list[Any]) -> None:
        """Compile these signatures and allow no others."""
        with typeinfer.register_dispatcher(self):
            for signature in signatures:
                self.compile(signature)
            self.disable_compile()

    def _dry_run(self, arguments: Arguments, returns: Any) -> TypedFunction | None:
        """Infer types and return what the hook would be given, or None if it would not run."""
        flags = compiler.Flags()
        cpu_target.options.parse_as_flags(flags, self.targetoptions)
        contexts = cpu_target.typing_context, cpu_target.target_context
        given = (*contexts, None, arguments, returns, flags, self.locals)
        with lock, self._compiling_counter:
            result = self._make_pipeline(lambda typed: typed, *given).compile_extra(self.py_func)
        return result if isinstance(result, TypedFunction) else None


def make_gufunc(function: Any, layout: str, options: Mapping[str, Any], core: Any) -> Any:
    """Return the builder that `numba.guvectorize` uses, made to compile with dispatcher `core`."""
    builder: Any = GUVectorize(function, layout, **options)
    getattr(builder, "gufunc_builder", builder).nb_func.cache = _CoreAsCache(core)
    return builder


class _CoreAsCache:
    """A ufunc asks its cache before it compiles. This fake cache always returns the core's code."""

    def __init__(self, core: Any) -> None:
        self._core = core

    def load_overload(self, signature: Any, context: Any) -> Any:
        self._core.compile(signature)
        return self._core.overloads[parse_signature(signature).args]


class _HookedPipeline(Pipeline):
    hook: Any = None  # Numba makes further instances, with no hook, round an `objmode` block.

    def define_pipelines(self) -> list[Any]:
        (passes,) = super().define_pipelines()
        if self.hook:
            passes.add_pass_after(_RunHook, NopythonTypeInference)
            passes.finalize()
        return [passes]


@register_pass(mutates_CFG=False, analysis_only=True)
class _RunHook(AnalysisPass):
    _name = "ast_tools_compile_hook"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        # Pop the hook, or the pipeline would keep its dispatcher alive until a garbage collection.
        if (result := vars(state.pipeline).pop("hook")(state)) is not None:
            raise compiler._EarlyPipelineCompletion(result)
        return False


def _summarize(
    state: Any, is_recursive: bool, compile_serially: Callable[[], Any]
) -> TypedFunction:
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
    return TypedFunction(
        arguments=tuple(state.args),
        returns=state.return_type,
        fastmath=fastmath_of(flags.fastmath),
        boundscheck=bool(flags.boundscheck),
        error_model=flags.error_model,
        has_loops=any(value.op == "iternext" or _is_array_code(value, typemap) for value in values)
        or any(isinstance(kind, types.SliceType) for kind in typemap.values()),
        is_recursive=is_recursive
        or any(isinstance(kind, types.RecursiveCall) for kind in typemap.values()),
        is_callee=len(state.typingctx.callstack) > 0,
        calls_literally=any(
            getattr(kind, "typing_key", None) is numba.literally for kind in typemap.values()
        ),
        has_nrt=bool(flags.nrt),
        parallel_lines=frozenset(at.line if at.filename == file else 0 for at in parallel),
        compile_serially=compile_serially,
    )


def _is_array_code(value: Any, typemap: Any) -> bool:
    if value.op not in ("binop", "inplace_binop", "unary", "call"):
        return False
    kinds = [typemap.get(variable.name) for variable in value.list_vars()]
    if any(getattr(kind, "typing_key", None) is len for kind in kinds):
        return False
    return any(isinstance(getattr(kind, "this", kind), types.Array) for kind in kinds)


def _is_parallel(callee: Any) -> bool:
    key = getattr(callee, "typing_key", None)
    return key is numba.prange or key is numba.pndindex or type(key).__name__ == "StencilFunc"
