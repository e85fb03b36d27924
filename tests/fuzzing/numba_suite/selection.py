"""Which of Numba's tests run. A name is a module of `numba.tests`, a class in it, or a test."""

# Every Nth test under each name runs, so that the whole selection takes about ten minutes.
# The slowest come first, which keeps parallel jobs busy until the end.
SELECTED = {
    "test_stencils.TestManyStencils": 8,
    "test_stencils.TestStencil": 3,
    "test_parfors.TestParforNumPy": 4,
    "test_parfors.TestParforsSlice": 3,
    "test_parfors.TestParfors": 10,
    "test_parfors.TestParforChunksizing": 1,
    "test_dispatcher": 1,
    "test_array_exprs": 1,
    "test_array_reductions": 8,
    "test_array_iterators": 3,
    "test_array_constants": 1,
    "test_storeslice": 1,
    "test_comprehension": 2,
    "test_flow_control.TestFlowControl": 1,
    "test_dataflow": 1,
    "test_iteration": 1,
    "test_range": 1,
    "test_usecases": 1,
    "test_ssa.TestSSA": 1,
    "test_exceptions": 1,
    "test_try_except": 1,
    "test_errormodels": 1,
    "test_boundscheck": 1,
    "test_inlining": 1,
    "test_ir_inlining.TestFunctionInlining": 1,
    "test_nested_calls": 1,
    "test_closure": 1,
    "test_globals": 1,
    "test_recursion": 1,
    "test_locals": 1,
    "test_nrt_refct": 1,
}

_NO_PARFOR = "It only checks that Numba's private pipeline makes no parallel loop."
_PARFOR_ERROR = "It expects an error of Numba's parallel pipeline, where ours is serial Numba's."

# Tests that fail under plain Numba too, or that are about its private pipeline.
EXCLUDED = {
    "test_parfors.TestParforsSlice.test_parfor_slice2": _PARFOR_ERROR,
    "test_parfors.TestParforNumPy.test_reshape_with_too_many_neg_one": _PARFOR_ERROR,
    "test_parfors.TestParfors.test_untraced_value_tuple": _NO_PARFOR,
    "test_parfors.TestParfors.test_recursive_untraced_value_tuple": _NO_PARFOR,
    "test_stencils.TestStencil.test_stencil_parallel_off": _NO_PARFOR,
    "test_try_except.TestTryExceptParfors.test_try_outside_prange_reduction": _NO_PARFOR,
    "test_comprehension.TestArrayComprehension.test_comp_nest_with_array_3": (
        "It looks for Numba's scheduler in the LLVM code."
    ),
    "test_exceptions.TestRaising.test_dynamic_raise_bad_args": (
        "It expects an error of code generation where the function is defined, and not at its call."
    ),
    "test_closure.TestClosure.test_jit_inner_function_npm": (
        "It counts references to a callee across the first call, which generates the code."
    ),
    "test_nrt_refct.TestNrtRefCt.test_no_return": "It counts allocations that move to the stack.",
}
