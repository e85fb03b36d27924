"""Our typing and lowering code imports from here whatever `numba.extending` does not offer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, ir_utils
from numba.core.callconv import create_error_model, excinfo_ptr_t
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import (
    RefType,
    force_error_model,
    impl_ret_borrowed,
    iternext_impl,
    lower_constant,
)
from numba.core.registry import cpu_target
from numba.core.typeconv import Conversion
from numba.core.typing.arraydecl import get_array_index_type
from numba.core.typing.npydecl import parse_dtype
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    fold_arguments,
    infer_getattr,
    infer_global,
    signature,
)
from numba.core.typing.typeof import Purpose
from numba.cpython import slicing
from numba.cpython.unsafe import tuple as unsafe_tuple
from numba.np.numpy_support import as_dtype
from numba.np.unsafe.ndarray import to_fixed_tuple

from ast_tools.numba_api.libraries import imports_symbol

__all__ = [
    "AbstractTemplate",
    "AttributeTemplate",
    "Conversion",
    "Purpose",
    "RefType",
    "as_dtype",
    "cgutils",
    "create_error_model",
    "excinfo_ptr_t",
    "fold_arguments",
    "force_error_model",
    "get_array_index_type",
    "impl_ret_borrowed",
    "infer_getattr",
    "infer_global",
    "iternext_impl",
    "lower_constant",
    "parse_dtype",
    "signature",
    "slicing",
    "to_fixed_tuple",
]

# These versions suit annotated code. A strict overload needs its implementation to have the same
# annotations, and Numba's type hint for an intrinsic counts the typing context as an argument.
_numba: Any = extending
intrinsic = _numba.intrinsic
tuple_setitem: Any = unsafe_tuple.tuple_setitem
overload: Any = functools.partial(_numba.overload, strict=False)
overload_attribute: Any = functools.partial(_numba.overload_attribute, strict=False)
overload_method: Any = functools.partial(_numba.overload_method, strict=False)


def typing_context() -> Any:
    """Return Numba's typing context, after it has read all that is registered."""
    cpu_target.target_context.refresh()
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context


def refresh_if_compiling() -> None:
    """Make new registrations visible to the compilations that are in progress.

    A new overload gives its function a new type. A caller that is being typed looks `np.sum` up
    again on each round of inference, and could not unify the new type with the one that it holds.
    """
    if not global_compiler_lock.is_locked():
        return
    context = typing_context()
    for frame in context.callstack:
        for variable in frame.typeinfer.typevars.values():
            old = variable.type
            if type(old) is types.Function and not variable.locked:
                new = context._lookup_global(old.typing_key)
                if type(new) is types.Function and {*old.templates} < {*new.templates}:
                    variable.type = new


def register_view_function(module: str, name: str) -> None:
    """Declare that a result aliases the first argument. Otherwise Numba drops stores to it."""

    def alias(result: str, args: Any, aliases: Any, argument_aliases: Any) -> None:
        if args:
            ir_utils._add_alias(result, args[0].name, aliases, argument_aliases)

    ir_utils.alias_func_extensions[name, module] = alias


def call_before_loading(context: Any, function: Callable[[], None]) -> None:
    """If the code being generated is cached, have Numba call `function` before loading it."""
    context.active_code_library._reload_init.add(function)


def call_status(context: Any, builder: Any, code: Any, error: Any) -> Any:
    """Return Numba's status object for a return code and an exception pointer."""
    return context.call_conv._get_return_status(builder, code, error)


def mark_unaliased(builder: Any, parameters: Sequence[str]) -> None:
    """Give `noalias` to the pointers that make up these parameters of the function being built."""
    for argument in builder.function.args:
        name = argument.name.removeprefix("arg.").partition(".")[0]
        if argument.name.startswith("arg.") and name in parameters:
            if isinstance(argument.type, ir.PointerType):
                argument.add_attribute("noalias")


def inline_eagerly(builder: Any) -> None:
    """Always inline the function being built, and raise the inline threshold of its later calls.

    The function is optimized a second time only if it is inlined: otherwise its first copy is the
    one that is linked. LLVM inlines larger callees at a hot call, but finds none in Numba's loops,
    whose branch weights say that a call raises one time in a hundred. Numba's loop round the body
    of a `prange` ignores exceptions, so the calls there are hot, and our threshold matches that.
    """
    if "noinline" in builder.function.attributes:  # Numba sets this under `debug=True`.
        return
    builder.function.attributes.add("alwaysinline")
    call = builder.call

    def eager(*args: Any, **kwargs: Any) -> Any:
        instruction = call(*args, **kwargs)
        if not getattr(instruction.callee, "name", "").startswith("llvm."):
            # llvmlite's own `add` rejects string attributes.
            set.add(instruction.attributes, '"function-inline-threshold"="625"')
        return instruction

    builder.call = eager


def takes_gil(compiled: Any) -> bool:
    """Return whether compiled code, or anything that it calls, may take the GIL."""
    return _links_to(compiled, "numba_gil_ensure")


def needs_pool(compiled: Any) -> bool:
    """Return whether compiled code may call `get_thread_id`, or start a loop on Numba's pool."""
    return _links_to(compiled, "get_thread_id") or _links_to(compiled, "numba_parallel_for")


def observes_thread(compiled: Any) -> bool:
    """Return whether compiled code may call `get_thread_id`, or use its thread's random state."""
    symbols = "get_thread_id", "numba_get_np_random_state", "numba_get_py_random_state"
    return any(_links_to(compiled, symbol) for symbol in symbols)


def boxes_arrays(compiled: Any) -> bool:
    """Return whether compiled code may pass an array to `objmode`, `print` or an exception."""
    return _links_to(compiled, "NRT_adapt_ndarray_to_python_acqref")


def _links_to(compiled: Any, symbol: str) -> bool:
    return imports_symbol(compiled.library, symbol)
