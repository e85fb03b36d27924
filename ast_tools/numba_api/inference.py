"""This pipeline stops Numba's compiler once it has inferred types and fused array expressions."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.core import bytecode, compiler, ir, ir_utils, types
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.interpreter import Interpreter
from numba.core.registry import cpu_target
from numba.core.typed_passes import (
    InlineOverloads,
    NopythonRewrites,
    NopythonTypeInference,
    PreLowerStripPhis,
)

from ast_tools.numba_api.internals import Arguments, lock
from ast_tools.numba_api.pipelines import Pipeline, share_overloads


class Inference(NamedTuple):
    types: Mapping[str, Any]  # of each SSA name
    # The targets of `:=` whose values Numba would fuse into the enclosing array expression, and so
    # never materialize, if the `:=` were not there.
    fused: frozenset[str]


def variable_types(dispatcher: Any, arguments: Arguments, named: Collection[str]) -> Inference:
    """Infer the types in a dispatcher's function. `named` holds the targets of its `:=`."""
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, dispatcher.targetoptions)
    contexts = cpu_target.typing_context, cpu_target.target_context

    class Recursion(Pipeline):
        """Numba compiles the function in full where it calls itself with other types."""

        def compile_extra(self, function: Any) -> Any:
            return self.compile_ir(_translate(function, named))

    dispatcher._compiler.pipeline_class = Recursion
    with lock, dispatcher._compiling_counter:  # Numba recognises recursion by this counter.
        function = _translate(dispatcher.py_func, named)
        _keep_variables(function)
        pipeline = _InferencePipeline(*contexts, None, arguments, None, flags, dispatcher.locals)
        return pipeline.compile_ir(function)


def _translate(function: Any, named: Collection[str]) -> Any:
    identity = bytecode.FunctionIdentity.from_function(function)
    return _Interpreter(identity, named).interpret(bytecode.ByteCode(identity))


class _Interpreter(Interpreter):
    """Numba's bytecode interpreter, changed to keep the temporary that a `:=` assigns from.

    Numba folds `$1 = f(); p = $1` into `p = f()`, though `(p := f()) + 1` still needs `$1`.
    """

    def __init__(self, identity: Any, named: Collection[str]) -> None:
        super().__init__(identity)
        self._named = named

    def _remove_unused_temporaries(self) -> None:
        block = self.current_block
        before = {id(s): s.target for s in block.body if isinstance(s, ir.Assign)}
        super()._remove_unused_temporaries()
        body = []
        for statement in block.body:
            body.append(statement)
            old = before.get(id(statement))
            if old is not None and old is not statement.target:
                if statement.target.name.partition(".")[0] in self._named:
                    body.append(ir.Assign(statement.target, old, statement.loc))
                    self.definitions[old.name].append(statement.target)
        block.body = body


def _keep_variables(function: Any) -> None:
    """Add a read of each variable, since Numba deletes unread ones when it inlines a closure."""
    blocks = function.blocks.values()
    if not any(any(block.find_exprs("make_function")) for block in blocks):
        return
    for block in blocks:
        body = []
        for statement in block.body:
            body.append(statement)
            if isinstance(statement, ir.Assign) and not statement.target.is_temp:
                origin = ir_utils.guard(ir_utils.get_definition, function, statement.target)
                if getattr(origin, "op", "") != "make_function":  # A closure must not escape.
                    body.append(ir.Print([statement.target], None, statement.loc))
        block.body = body


class _InferencePipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        share_overloads()
        passes = compiler.DefaultPassBuilder.define_untyped_pipeline(self.state, "nopython")
        passes.add_pass(_InferTypes, "nopython frontend")
        passes.add_pass(_CollectTypes, "collect the types")
        passes.finalize()
        return [passes]


class _CachingContext:
    """A typing context that resolves a library function once for each list of argument types.

    Inference visits every operation until nothing changes, and tries many templates at each visit.
    """

    def __init__(self, context: Any) -> None:
        self._context = context
        self._signatures: dict[object, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or type(function) is not types.Function:
            return self._context.resolve_function_type(function, arguments, keywords)
        key = function, tuple(arguments)
        if self._signatures.get(key) is None:
            self._signatures[key] = self._context.resolve_function_type(*key, keywords)
        return self._signatures[key]


@register_pass(mutates_CFG=True, analysis_only=False)
class _InferTypes(NopythonTypeInference):
    _name = "ast_tools_infer_types"

    def run_pass(self, state: Any) -> bool:
        context, state.typingctx = state.typingctx, _CachingContext(state.typingctx)
        try:
            return super().run_pass(state)
        finally:
            state.typingctx = context


@register_pass(mutates_CFG=False, analysis_only=True)
class _CollectTypes(FunctionPass):
    _name = "ast_tools_collect_types"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        known = {name: t for name, t in state.typemap.items() if t is not types.undefined}
        state.cr = Inference(known, _find_fused(state))
        return False


def _find_fused(state: Any) -> frozenset[str]:
    """Run Numba's passes up to `RewriteArrayExprs`, and return the variables that they fuse away.

    That rewrite fuses only within a basic block. Numba's inlining and branch pruning split and
    merge blocks, so the source does not show where they end.
    """
    temporaries = _restore_temporaries(state)
    if not temporaries:
        return frozenset()
    for stage in (PreLowerStripPhis, InlineOverloads):
        stage().run_pass(state)
    before = _assigned_names(state.func_ir)
    if not state.flags.no_rewrites:
        NopythonRewrites().run_pass(state)
    deleted = before - _assigned_names(state.func_ir)
    return frozenset(name for temporary, name in temporaries.items() if temporary in deleted)


def _restore_temporaries(state: Any) -> dict[str, str]:
    """Turn `p = a + b; $1 = p` into `$1 = a + b; p = $1`, since only temporaries are fused.

    Return the variable for each temporary that holds the array from an operator or a call.
    """
    found = {}
    for block in state.func_ir.blocks.values():
        for first, second in pairwise(block.body):
            if not (isinstance(first, ir.Assign) and isinstance(second, ir.Assign)):
                continue
            variable, temporary = first.target, second.target
            copies = isinstance(second.value, ir.Var) and second.value.name == variable.name
            computes = getattr(first.value, "op", "") in ("unary", "binop", "call")
            if copies and computes and temporary.is_temp and not variable.is_temp:
                if isinstance(state.typemap.get(temporary.name), types.Array):
                    first.target, second.target, second.value = temporary, variable, temporary
                    found[temporary.name] = variable.name.partition(".")[0]
    state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
    return found


def _assigned_names(function: Any) -> set[str]:
    blocks = function.blocks.values()
    return {statement.target.name for block in blocks for statement in block.find_insts(ir.Assign)}
