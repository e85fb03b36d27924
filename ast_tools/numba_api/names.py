"""This module lists the private names that we use, which an untested newer Numba must have."""

from __future__ import annotations

import operator
import pkgutil
from typing import Any

# The names are listed by module. A test fails if the source uses a name that is not here.
USED = {
    "llvmlite.binding.ffi": "lib._lock._lock",
    "numba.cloudpickle": "Pickler",
    "numba.cloudpickle.cloudpickle": "_DYNAMIC_CLASS_TRACKER_BY_ID",
    "numba.core.bytecode": "ByteCode FunctionIdentity.from_function FunctionIdentity._unique_ids",
    "numba.core.caching": "CompileResultCacheImpl.check_cachable",
    "numba.core.callconv": """
        CPUCallConv._get_return_status CPUCallConv.call_function RETCODE_NONE RETCODE_OK
        create_error_model excinfo_ptr_t
    """,
    "numba.core.ccallback": "CFunc",
    "numba.core.cgutils": """
        alloca_once alloca_once_value as_bool_bit do_boundscheck false_bit for_range gep_inbounds
        get_item_pointer get_or_insert_function increment_index intp_t is_neg_int is_not_null
        if_unlikely normalize_ir_text
        is_null make_anonymous_struct memset pack_array raw_memcpy true_bit unpack_tuple voidptr_t
    """,
    "numba.core.codegen": """
        CodeLibrary._set_compiled_object JITCodeLibrary._ensure_finalized
        JITCodeLibrary._get_module_for_linking JITCodeLibrary._optimize_final_module
        JITCPUCodegen._check_llvm_bugs JITCPUCodegen._function_pass_manager
        JITCPUCodegen._library_class RuntimeLinker.resolve RuntimeLinker.scan_unresolved_symbols
        dump
    """,
    "numba.core.compiler": """
        CompileResult Compiler CompilerBase _make_subtarget compile_extra compile_result
        DefaultPassBuilder.define_untyped_pipeline Flags _EarlyPipelineCompletion
    """,
    "numba.core.compiler_lock": "global_compiler_lock._lock global_compiler_lock.is_locked",
    "numba.core.compiler_machinery": "AnalysisPass FunctionPass PassManager register_pass",
    "numba.core.config": "reload_config",
    "numba.core.cpu": """
        CPUContext.compile_subroutine CPUContext.get_function CPUContext.get_ufunc_info
        CPUContext.subtarget CPUContext.create_cpython_wrapper
    """,
    "numba.core.cpu_options": "FastMathOptions ParallelOptions",
    "numba.core.event": "Listener register",
    "numba.core.dispatcher": "OmittedArg",
    "numba.core.entrypoints": "init_all",
    "numba.core.environment": "Environment._memo Environment.from_fndesc lookup_environment",
    "numba.core.errors": "ForceLiteralArg NumbaWarning",
    "numba.core.extending": "_Intrinsic",
    "numba.core.imputils": """
        RefType force_error_model impl_ret_borrowed iternext_impl lower_constant
        builtin_registry fix_returning_optional user_function
    """,
    "numba.core.interpreter": "Interpreter._remove_unused_temporaries",
    "numba.core.ir": "Assign Expr FreeVar Global Print Var",
    "numba.core.ir_utils": """
        _add_alias alias_func_extensions build_definitions get_definition guard
    """,
    "numba.core.registry": """
        CPUDispatcher._callback_add_timer CPUDispatcher.is_compiling CPUDispatcher._rebuild
        CPUDispatcher._reduce_class CPUDispatcher._reduce_states CPUDispatcher._insert
        CPUDispatcher._search_new_conversions cpu_target.target_context._defns
        cpu_target.target_context.cached_internal_func cpu_target.typing_context._globals
        cpu_target.typing_context.callstack._lock
        cpu_target.typing_context._lookup_global
    """,
    "numba.core.runtime._nrt_python": "c_helpers",
    "numba.core.runtime": "rtsys.initialize",
    "numba.core.sigutils": "is_signature normalize_signature",
    "numba.core.targetconfig": "ConfigStack.top",
    "numba.core.typeconv": "Conversion",
    "numba.core.typed_passes": """
        InlineOverloads NativeLowering.lowering_class NopythonRewrites NopythonTypeInference
        NativeParforLowering NoPythonSupportedFeatureValidation PreLowerStripPhis
    """,
    "numba.core.lowering": "Lower.delvar Lower.pre_block Lower.storevar",
    "numba.core.typeinfer": "register_dispatcher",
    "numba.core.types": """
        Array BaseTuple ClassInstanceType ClassType DeferredType DictType Dispatcher Function
        Generator List ListType Omitted Optional RecursiveCall Set SliceType undefined unicode_type
        unliteral
    """,
    "numba.core.typing": "signature",
    "numba.core.typing.arraydecl": "get_array_index_type",
    "numba.core.typing.npydecl": "parse_dtype",
    "numba.core.typing.templates": """
        AbstractTemplate AttributeTemplate Signature builtin_registry fold_arguments infer_getattr
        infer_global signature
    """,
    "numba.core.typing.typeof": "Purpose",
    "numba.cpython.slicing": "fix_index fix_slice fix_stride get_slice_length guard_invalid_slice",
    "numba.cpython.unsafe.tuple": "tuple_setitem",
    "numba.np.numpy_support": "as_dtype",
    "numba.np.unsafe.ndarray": "to_fixed_tuple",
    "numba.np.ufunc.parallel": "NUM_THREADS _is_initialized",
    "numba.np.ufunc.decorators": "GUVectorize",
    "numba.np.ufunc.dufunc": "DUFunc",
    "numba.np.ufunc.gufunc": "GUFunc",
    "numba.np.ufunc.wrappers": "build_gufunc_wrapper",
    "numba.stencils.stencil": "StencilFunc",
}
# Attributes that only an instance has.
_DISPATCHER_ATTRIBUTES = "_can_compile _compiler.pipeline_class _compiling_counter _numba_type_"
_CODEGEN_ATTRIBUTES = """
    _data_layout _engine._defined_symbols _engine._ee _rtlinker._defined _rtlinker._unresolved _tm
"""
_LIBRARY_ATTRIBUTES = "_final_module _get_module_for_linking _linking_libraries _reload_init"


def find_missing() -> list[str]:
    """Return the listed names that the installed Numba lacks."""
    absent = []
    for module, names in USED.items():
        for name in names.split():
            try:
                pkgutil.resolve_name(f"{module}:{name}")
            except (ImportError, AttributeError):
                absent.append(f"{module}.{name}")
    return absent or _find_missing_attributes()


def _find_missing_attributes() -> list[str]:
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.registry import CPUDispatcher
    from numba.core.targetconfig import ConfigStack

    try:
        with global_compiler_lock:
            dispatcher: Any = CPUDispatcher(lambda: None, {}, {"nopython": True})
            operator.attrgetter(*_DISPATCHER_ATTRIBUTES.split())(dispatcher)
            dispatcher.typingctx.refresh()
            codegen = dispatcher.targetctx.codegen()
            operator.attrgetter(*_CODEGEN_ATTRIBUTES.split())(codegen)
            operator.attrgetter(*_LIBRARY_ATTRIBUTES.split())(codegen.create_library("probe"))
            operator.attrgetter("_stk._stack")(ConfigStack())
            operator.attrgetter("_impl_keys")(dispatcher.typingctx.resolve_value_type(len))
    except (AttributeError, TypeError) as error:
        return [f"what a dispatcher had ({error})"]
    return []
