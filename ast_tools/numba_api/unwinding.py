"""This module releases arrays when compiled code raises.

Numba's code returns from an exception without dropping the references that it holds. In a simple
function LLVM has usually removed those references, but in a rewrite, which passes its arrays on to
other functions, it has not. The arrays would then never be freed.

A failed launch on threads therefore drops its caller's references (`release_variables`), and each
part frees its private arrays (`free_on_error`).

For any other exception, the wrapper that Python calls releases the arguments. Numba gives each
array a new reference count for that call alone. If nothing can have kept a view, only the wrapper's
own reference is live after an exception, so the wrapper resets the count to 1.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from llvmlite import ir
from numba.core import callconv, cgutils, lowering, types
from numba.core.cpu import CPUContext

from ast_tools.numba_api.libraries import linked_modules

_TAKE_GIL, _BOX_EXCEPTION = "numba_gil_ensure", "__excinfo_unwrap_args"
_PLAIN_VALUE_FUNCTIONS = tuple(
    "PyBool_ PyComplex_ PyErr_ PyFloat_ PyLong_ PyObject_Hash PyTuple_ PyUnicode_ Py_ NRT_Free "
    "NRT_decref NRT_MemInfo_call_dtor llvm.".split()
)


def release_arguments_on_error(context: Any) -> None:
    """Make the Python wrapper that this context builds release array arguments on an exception."""

    def create_wrapper(library: Any, description: Any, *others: Any, **named: Any) -> None:
        own = context.subtarget()
        may_keep = any(_may_hold_array(own, kind) for kind in description.argtypes)
        if own.enable_nrt and not may_keep and not _gives_arrays_to_python(library):
            own.__class__ = _WrapperContext
            own.call_conv = _ReleasingCallConv(own, description.llvm_func_name)
        CPUContext.create_cpython_wrapper(own, library, description, *others, **named)

    context.create_cpython_wrapper = create_wrapper


def free_on_error(context: Any, builder: Any, kind: Any, array: Any) -> None:
    """Free this array, whatever its reference count, wherever the function goes on to raise.

    The function must have allocated it, and let nothing else keep it. A reference is held until
    the function returns, since Numba drops the array itself on some paths to an exception.
    """
    meminfo = context.make_array(kind)(context, builder, array).meminfo
    slot, leave = cgutils.alloca_once(builder, meminfo.type), builder.ret
    builder.store(meminfo, slot)
    _call_unless_null(builder, "NRT_incref", meminfo)

    def release_and_return(code: Any) -> Any:
        is_normal = code in (callconv.RETCODE_OK, callconv.RETCODE_NONE)
        action = "NRT_decref" if is_normal else "NRT_MemInfo_call_dtor"
        _call_unless_null(builder, action, builder.load(slot))
        return leave(code)

    builder.ret = release_and_return


def _call_unless_null(caller: Any, name: str, meminfo: Any) -> None:
    """Emit the call inside a separate function, where Numba's refcount pruning cannot see it."""
    module, signature = caller.module, ir.FunctionType(ir.VoidType(), [meminfo.type])
    function = cgutils.get_or_insert_function(module, signature, f"unless_null.{name}")
    if function.is_declaration:
        function.linkage = "internal"
        function.attributes.add("noinline")
        builder = ir.IRBuilder(function.append_basic_block())
        with builder.if_then(cgutils.is_not_null(builder, function.args[0])):
            builder.call(cgutils.get_or_insert_function(module, signature, name), function.args)
        builder.ret_void()
    caller.call(function, [meminfo])


class _WrapperContext(CPUContext):
    call_conv: Any = None  # This replaces Numba's property, which cannot be set.


class _ReleasingCallConv(callconv.CPUCallConv):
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
                        builder.store(cgutils.intp_t(1), count)  # A meminfo starts with its count.
        return status, result

    def _meminfos(self, builder: Any, kinds: Sequence[Any], values: Sequence[Any]) -> Iterator[Any]:
        for kind, value in zip(kinds, values, strict=True):
            if type(kind) is types.Array:
                yield self.context.make_array(kind)(self.context, builder, value).meminfo
            elif isinstance(kind, types.BaseTuple):
                members = cgutils.unpack_tuple(builder, value, len(kind))  # type: ignore[arg-type]
                yield from self._meminfos(builder, kind.types, members)  # type: ignore[attr-defined]


def _may_hold_array(context: Any, kind: Any, is_stored: bool = False) -> bool:
    """Return whether compiled code could store an array in a value of this type."""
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
    """Return whether an exception may hold more than numbers and strings, or `objmode` may run."""
    for module in linked_modules(library):
        functions = list(module.functions)
        takes_gil = any(function.name == _TAKE_GIL for function in functions)
        for function in (x for x in functions if not x.is_declaration):
            if function.name.startswith(_BOX_EXCEPTION):
                callees = re.findall(r'call [^@\n]*@"?([\w.]+)', str(function))
                if not all(name.startswith(_PLAIN_VALUE_FUNCTIONS) for name in callees):
                    return True
            elif takes_gil and not function.name.startswith(("_ZN7cpython", "cfunc.")):
                if _TAKE_GIL in str(function):  # Outside the two wrappers, this may be `objmode`.
                    return True
    return False


def release_variables(builder: Any) -> None:
    """Drop the references of the function being built, which is about to return an exception."""
    if lowerer := getattr(builder, "lowerer", None):
        lowerer().release_variables()


class TrackingLower(lowering.Lower):
    """Numba's lowering, extended to track which variables hold a reference at each point."""

    def pre_block(self, block: Any) -> None:
        super().pre_block(block)
        self.builder.lowerer = weakref.ref(self)
        self._block_locals: dict[str, Any] = {}  # These have no stack slot.

    def delvar(self, name: str) -> None:
        super().delvar(name)
        self._block_locals.pop(name, None)

    def storevar(self, value: Any, name: str, argidx: Any = None) -> None:
        super().storevar(value, name, argidx)
        if name in self._blk_local_varmap:
            self._block_locals[name] = value

    def release_variables(self) -> None:
        if getattr(self.builder, "_in_try_block", None):  # The handler still needs them.
            return
        for name, value in self._block_locals.items():
            self.decref(self.typeof(name), value)
        for name, slot in self.varmap.items():  # The slot of a deleted variable holds zeros.
            self.decref(self.typeof(name), self.builder.load(slot))
