"""Releasing a call's arrays when it raises.

Numba's code returns from an exception without dropping the references that it holds. In a simple
function LLVM has usually removed those references, but in a rewrite, which passes its arrays on to
other functions, it has not. The arrays would then never be freed.

The wrapper that Python calls makes a new reference count for each array, for that call alone. If
nothing can have kept a view, the wrapper's own reference is the only live one after an exception.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.core import callconv, cgutils, types
from numba.core.cpu import CPUContext

_BOX_ARRAY = "NRT_adapt_ndarray_to_python_acqref"


def release_arguments_on_error(context: Any) -> None:
    """Have the Python wrapper of the function that this context compiles do so."""

    def create_wrapper(library: Any, description: Any, *others: Any, **named: Any) -> None:
        own = context.subtarget()
        may_keep = any(_may_hold_array(own, kind) for kind in description.argtypes)
        if own.enable_nrt and not may_keep and not _gives_arrays_to_python(library):
            own.__class__ = _WrapperContext
            own.call_conv = _Releasing(own, description.llvm_func_name)
        CPUContext.create_cpython_wrapper(own, library, description, *others, **named)

    context.create_cpython_wrapper = create_wrapper


class _WrapperContext(CPUContext):
    call_conv: Any = None  # Numba's is a property that cannot be set.


class _Releasing(callconv.CPUCallConv):
    def __init__(self, context: Any, symbol: str) -> None:
        super().__init__(context)
        self._symbol = symbol

    def call_function(  # type: ignore[override]
        self, builder: Any, callee: Any, returns: Any, kinds: Any, values: Any, attrs: Any = None
    ) -> Any:
        status, result = super().call_function(builder, callee, returns, kinds, values, attrs)
        if callee.name == self._symbol:
            with builder.if_then(status.is_error, likely=False):
                for meminfo in self._meminfos(builder, kinds, values):
                    with builder.if_then(cgutils.is_not_null(builder, meminfo)):
                        count = builder.bitcast(meminfo, cgutils.intp_t.as_pointer())
                        builder.store(cgutils.intp_t(1), count)
        return status, result

    def _meminfos(self, builder: Any, kinds: Sequence[Any], values: Sequence[Any]) -> Iterator[Any]:
        for kind, value in zip(kinds, values, strict=True):
            if type(kind) is types.Array:
                yield self.context.make_array(kind)(self.context, builder, value).meminfo
            elif isinstance(kind, types.BaseTuple):
                members = cgutils.unpack_tuple(builder, value, len(kind))  # type: ignore[arg-type]
                yield from self._meminfos(builder, kind.types, members)  # type: ignore[attr-defined]


def _may_hold_array(context: Any, kind: Any, is_stored: bool = False) -> bool:
    """Whether compiled code could store an array in a value of this type."""
    if isinstance(kind, types.BaseTuple):
        return any(_may_hold_array(context, member, is_stored) for member in kind.types)  # type: ignore[attr-defined]
    if isinstance(kind, types.List | types.ListType | types.Set):
        return _may_hold_array(context, kind.dtype, is_stored=True)
    if isinstance(kind, types.DictType):
        return _may_hold_array(context, kind.value_type, is_stored=True)
    if isinstance(kind, types.Array):
        return is_stored
    is_counted = context.data_model_manager[kind].contains_nrt_meminfo()
    return is_counted and kind != types.unicode_type


def _gives_arrays_to_python(library: Any) -> bool:
    """Whether any code but a wrapper boxes an array, for `objmode` or in an exception."""
    linked = (other._get_module_for_linking() for other in set(library._linking_libraries))
    for module in (library._final_module, *linked):
        try:
            module.get_function(_BOX_ARRAY)
        except NameError:
            continue
        for function in module.functions:
            if not function.is_declaration and not function.name.startswith("_ZN7cpython"):
                if _BOX_ARRAY in str(function):
                    return True
    return False
