"""A compile hook lets `njit` substitute its own code for a function that Numba has typed.

Because Numba types the function first, it raises its own errors, and gives each callee the flags
that the callee would have had without us. The hook runs when the code is needed. If it returns
none, Numba's pipeline carries on from type inference, and repeats no work.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
import numba
from numba.core import ir, typeinfer, types
from numba.core.cpu_options import ParallelOptions
from numba.core.errors import ForceLiteralArg as ForceLiteralArg

from ast_tools.numba_api import sessions
from ast_tools.numba_api.callees import fastmath_of
from ast_tools.numba_api.deferred import Code, DeferredResult, DeferringDispatcher
from ast_tools.numba_api.internals import Arguments, suppress_warnings
from ast_tools.numba_api.pipelines import Pipeline
from ast_tools.numba_api.replacing import Replacements, context_with

_TYPED = "ast_tools_typed"  # a key in the metadata of a deferred result


@dataclass(frozen=True)
class TypedFunction:
    """What Numba knows of a function after type inference. The flags include inherited ones."""

    function: Any  # the user's, or a copy with the globals that it had when it was first typed
    arguments: Arguments
    returns: Any
    fastmath: bool | frozenset[str]
    boundscheck: bool
    error_model: str
    has_loops: bool  # Array expressions and slices count as loops.
    is_recursive: bool
    calls_literally: bool
    has_nrt: bool  # Numba's runtime, which allocates arrays and counts references, is enabled.
    parallel_lines: frozenset[int]  # each `prange`, `pndindex` or stencil; 0 if in another file
    # This compiles without `parallel=True`, or returns None if Numba cannot, as for some stencils.
    compile_serially: Callable[[], Code | None]


class HookedDispatcher(DeferringDispatcher):
    """A dispatcher that calls its subclass's `_generate` when a typed function needs its code."""

    def __init__(
        self, function: Any, declared: Any, options: dict[str, Any], pipeline: Any
    ) -> None:
        """`pipeline` is None, or else the user's `pipeline_class`, which runs without the hook."""
        self._own_pipeline = pipeline
        itself = weakref.proxy(self)  # A reference cycle would delay freeing the dispatcher.

        def hooked_pipeline(*given: Any) -> Any:
            return itself._make_pipeline(*given)

        pipeline = pipeline or hooked_pipeline
        super().__init__(function, declared, options, pipeline)

    def _generate(self, typed: TypedFunction) -> Code | None:
        """Return the code to use, or None to let Numba finish compiling."""
        raise NotImplementedError

    def _replacements(self) -> Replacements | None:
        """Return the lowerings to use in place of Numba's, should Numba compile the function."""
        raise NotImplementedError

    def _make_pipeline(self, typer: Any, context: Any, *others: Any) -> Any:
        *before, flags, declared = others
        if replacements := self._replacements():
            context = context_with(context, replacements)

        def compile_serially(function: Any) -> Code | None:
            serial = flags.copy()
            serial.auto_parallel = ParallelOptions(False)
            with suppress_warnings(), contextlib.suppress(Exception):
                plain = Pipeline(typer, context, *(*before, serial, declared))
                return plain.compile_extra(function).generate()
            return None

        pipeline = _HookedPipeline(typer, context, *others)
        pipeline.owner, pipeline.compile_serially = self._handle(), compile_serially
        return pipeline

    def _compile_only(self, signatures: list[Any]) -> None:
        """Type these signatures and allow no others. Each gets its code when it is first used."""
        with sessions.session(), typeinfer.register_dispatcher(self):
            for signature in signatures:
                self.compile(signature)
            self.disable_compile()

    def _dry_run(self, arguments: Arguments) -> TypedFunction | None:
        """Infer types and return what `_generate` would be given, or None if it would not run."""
        with sessions.session():
            if isinstance(known := self.overloads.get(arguments), DeferredResult) and known.retype:
                result = known.retype()
            else:
                with self._compiling_counter:
                    result = self._compiler.compile(arguments, None)
        return result.metadata.get(_TYPED)


class _HookedPipeline(Pipeline):
    """Numba makes further instances round an `objmode` block, which never defer."""

    owner: Callable[[], HookedDispatcher]
    compile_serially: Callable[[Any], Code | None]

    def defer(self) -> Any:
        result, owner = super().defer(), self.owner
        serially = partial(self.compile_serially, self.state.func_id.func)
        typed = result.metadata[_TYPED] = _summarize(self.state, owner()._is_recursive, serially)
        finish = result.resume
        result.resume = lambda: owner()._generate(typed) or finish()
        return result


def _summarize(
    state: Any, is_recursive: bool, compile_serially: Callable[[], Code | None]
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
        function=state.func_id.func,
        arguments=tuple(state.args),
        returns=state.return_type,
        fastmath=fastmath_of(flags.fastmath),
        boundscheck=bool(flags.boundscheck),
        error_model=flags.error_model,
        has_loops=any(value.op == "iternext" or _is_array_code(value, typemap) for value in values)
        or any(isinstance(kind, types.SliceType) for kind in typemap.values()),
        is_recursive=is_recursive
        or any(isinstance(kind, types.RecursiveCall) for kind in typemap.values()),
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
