"""Our pipelines are Numba's, cut in two after type inference. The second half runs on demand."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.core import compiler, typing
from numba.core.compiler_machinery import AnalysisPass, PassManager, register_pass
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import (
    NativeLowering,
    NativeParforLowering,
    NoPythonSupportedFeatureValidation,
    NopythonTypeInference,
)

from ast_tools.numba_api import replacing, resolutions
from ast_tools.numba_api.deferred import Code, DeferredResult, DeferringDispatcher
from ast_tools.numba_api.dispatchers import fixed_signatures, parse_signature
from ast_tools.numba_api.internals import Arguments
from ast_tools.numba_api.libraries import Library
from ast_tools.numba_api.unwinding import TrackingLower, release_arguments_on_error

_UNINHERITED_FLAGS = "no_cpython_wrapper no_cfunc_wrapper release_gil auto_parallel inline".split()
_IS_DEFERRED = "ast_tools_is_deferred"  # a key in the metadata of a compilation


def share_overloads() -> None:
    """Let the compilation that is starting reuse the `@overload`s that earlier ones compiled.

    Numba compiles `np.sort`, say, again for each set of its caller's flags, even flags that no
    callee inherits. A function, its type inference probe and its parts differ in just those flags.
    """
    flags = ConfigStack().top()
    for name in _UNINHERITED_FLAGS:
        flags.discard(name)
    flags.boundscheck, flags.fastmath = bool(flags.boundscheck), flags.fastmath


class Pipeline(compiler.Compiler):
    """A pipeline that returns a `DeferredResult`, unless the function must be compiled at once.

    That holds for a generator, whose wrappers Numba builds with it, and for the code round an
    `objmode` block, for which Numba starts a new pipeline on IR.
    """

    def define_pipelines(self) -> list[Any]:
        state = self.state
        share_overloads()
        release_arguments_on_error(state.targetctx)
        (manager,) = super().define_pipelines()
        passes = [(_LOWERINGS.get(kind, kind), text) for kind, text in manager.passes]
        if state.func_ir is None and not state.func_id.is_generator:
            at = [kind for kind, _ in passes].index(NopythonTypeInference) + 1
            # Numba's last errors and warnings about the user's code must not wait for lowering.
            checks = [x for x in passes if x[0] is NoPythonSupportedFeatureValidation]
            self._later = manager.pipeline_name, [x for x in passes[at:] if x not in checks]
            passes = [*passes[:at], *checks, (_Defer, "defer the lowering")]
        manager.passes = passes
        manager.finalize()
        return [manager]

    def defer(self) -> Any:
        """Return the result of the pipeline, now that the function has its types."""
        state, flags, manager = self.state, ConfigStack().top(), PassManager(self._later[0])
        manager.passes, resolved = self._later[1], resolutions.Resolutions(state)

        def finish() -> Code:
            state.metadata[_IS_DEFERRED], state.pipeline = True, self
            state.library = Library(state.targetctx.codegen(), state.func_id.func_qualname)
            manager.exec_times = state.metadata["pipeline_times"][manager.pipeline_name]
            manager.finalize()
            resolved.restore()
            with resolutions.lowering(flags, state):
                manager.run(state)
            state.targetctx.remove_user_function(state.cr.entry_point)
            state.pipeline = None
            return state.cr

        signature = typing.signature(state.return_type, *state.args)
        return DeferredResult(signature, state.flags, finish, state.metadata)


@register_pass(mutates_CFG=False, analysis_only=True)
class _Defer(AnalysisPass):
    _name = "ast_tools_defer"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        raise compiler._EarlyPipelineCompletion(state.pipeline.defer())


def _without_wrappers(stage: Any, base: Any) -> Any:
    """Return a lowering pass like `stage` that builds no wrappers for a deferred function."""

    class Lower(base):
        def create_cpython_wrapper(self, release_gil: bool = False) -> None:
            if not self.metadata.get(_IS_DEFERRED):
                super().create_cpython_wrapper(release_gil)

        def create_cfunc_wrapper(self) -> None:
            if not self.metadata.get(_IS_DEFERRED):
                super().create_cfunc_wrapper()

    @register_pass(mutates_CFG=True, analysis_only=False)
    class Lowering(stage):
        _name = f"ast_tools_{stage._name}"
        lowering_class = Lower

    return Lowering


_LOWERINGS = {
    NativeLowering: _without_wrappers(NativeLowering, TrackingLower),
    NativeParforLowering: _without_wrappers(
        NativeParforLowering, NativeParforLowering().lowering_class
    ),
}


class _LineTablePipeline(Pipeline):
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


def defer_lowering(dispatcher: Any) -> Any:
    """Make one of Numba's dispatchers, which has compiled nothing yet, defer as ours do."""
    dispatcher.__class__, dispatcher._compiler.pipeline_class = DeferringDispatcher, Pipeline
    return dispatcher


class Emitted(DeferringDispatcher):
    """A function of a rewritten module, or a private copy of a helper."""

    def __init__(self, function: Any, declared: Any, options: dict[str, Any]) -> None:
        super().__init__(function, declared, options, Pipeline)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the function by value, for the disk cache to keep with a fallback."""
        replacements = replacing.replacements_for(self)
        state = self.locals, self.targetoptions, fixed_signatures(self), replacements
        return _rebuild, (type(self), self.py_func, *state)


def _rebuild(
    kind: Any, function: Any, declared: Any, options: Any, signatures: Any, replacements: Any
) -> Emitted:
    dispatcher = kind(function, declared, options)
    if replacements:
        replacing.compile_with(dispatcher, replacements)
    for signature in signatures:
        dispatcher.compile(signature)
    dispatcher._can_compile = not signatures
    return dispatcher


class EntryFunction(Emitted):
    """The function of a rewritten module that Python calls.

    A recursive call may pass other types than the module was rewritten for. `redirect` returns the
    compile result that such a call must run, or None if this function is right for those types.
    """

    redirect: Callable[[Arguments], Any]

    def _add_signature(self, sig: Any) -> Any:
        arguments = parse_signature(sig).args
        if arguments not in self.overloads and (result := self.redirect(arguments)):
            self.adopt(result)
        return super()._add_signature(sig)
