"""`Signal` and `Barrier` order the accesses of sections and tiles under `run="must"`."""

from __future__ import annotations

import ctypes
import inspect
import operator
from typing import Any, ClassVar

from llvmlite import ir
from numba import types
from numba.extending import (
    NativeValue,
    box,
    lower_builtin,
    models,
    register_model,
    typeof_impl,
    unbox,
)

from ast_tools.numba_api.extending import (
    AbstractTemplate,
    AttributeTemplate,
    cgutils,
    infer_getattr,
)
from ast_tools.runtime.lowering import (
    I64,
    POINTER,
    Emit,
    call_native,
    cast_to_int64,
    compiles_as,
    require_integers,
    type_call,
)
from ast_tools.runtime.native import engine, layout

__all__ = ["Barrier", "Signal"]

# A counter has a cache line to itself, away from the reference count that each call touches.
_BYTES, _OFFSET = 192, 64
_NO_PARTIES = "a Barrier needs at least one party"


class SyncType(types.Type):
    """The Numba type of a `Signal` or a `Barrier`."""

    is_sync = True  # The compiler and the alias guards test this without importing the class.


_SIGNAL, _BARRIER = SyncType("Signal"), SyncType("Barrier")


@register_model(SyncType)
class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: SyncType) -> None:
        members = [("meminfo", types.MemInfoPointer(types.voidptr)), ("counter", types.voidptr)]
        super().__init__(manager, kind, members)


def _emit_new(context: Any, builder: ir.IRBuilder, kind: SyncType, size: ir.Value) -> ir.Value:
    sync = context.make_helper(builder, kind)
    sync.meminfo = context.nrt.meminfo_alloc(builder, I64(_BYTES))
    sync.counter = builder.gep(context.nrt.meminfo_data(builder, sync.meminfo), [I64(_OFFSET)])
    counter = cgutils.pack_array(builder, [I64(0), I64(0), size])
    builder.store(counter, builder.bitcast(sync.counter, counter.type.as_pointer()))
    return sync._getvalue()


def _type_signal(typing_context: Any) -> tuple[Any, Emit]:
    return _SIGNAL, lambda context, builder, *_: _emit_new(context, builder, _SIGNAL, I64(0))


def _type_barrier(typing_context: Any, n: Any) -> tuple[Any, Emit]:
    require_integers("Barrier", n)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        (size,) = cast_to_int64(context, builder, signature, values)
        with builder.if_then(builder.icmp_signed("<", size, I64(1)), likely=False):
            context.call_conv.return_user_exc(builder, ValueError, (_NO_PARTIES,))
        return _emit_new(context, builder, _BARRIER, size)

    return _BARRIER, emit


def _check_int64(value: int) -> int:
    value = operator.index(value)
    if not -(2**63) <= value < 2**63:
        raise OverflowError(f"{value} does not fit in 64 bits")
    return value


class _Counter:
    _ast_tools_sync = True
    _type: ClassVar[SyncType]

    def __init__(self) -> None:
        memory = ctypes.create_string_buffer(_BYTES)
        self._attach(memory, ctypes.addressof(memory) + _OFFSET)

    def _attach(self, owner: object, address: int) -> None:
        self._owner, self._address = owner, address
        self._counter = layout.Counter.from_address(address)


@compiles_as(_type_signal)
class Signal(_Counter):
    """A counter that starts at zero and only rises.

    What a thread wrote before `set(v)` is visible to one that returns from `wait(v)`.
    """

    _type = _SIGNAL

    def set(self, value: int = 1) -> None:
        """Raise the counter to `value`, unless it is that high already."""
        engine.call_or_raise("signal_set", self._address, _check_int64(value))

    def wait(self, value: int = 1) -> None:
        """Block until the counter is at least `value`."""
        engine.call_or_raise("signal_wait", self._address, _check_int64(value))

    def __repr__(self) -> str:
        return f"<Signal at {self._counter.value}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Signal, (), self._counter.value

    def __setstate__(self, value: int) -> None:
        self.set(value)


@compiles_as(_type_barrier)
class Barrier(_Counter):
    """A meeting point for `n` threads, which can be used again and again.

    What any of them wrote before `wait()` is visible to all of them after it.
    """

    _type = _BARRIER

    def __init__(self, n: int) -> None:
        if _check_int64(n) < 1:
            raise ValueError(_NO_PARTIES)
        super().__init__()
        self._counter.size = _check_int64(n)

    def wait(self) -> None:
        """Block until `n` threads are waiting."""
        engine.call_or_raise("barrier_wait", self._address)

    def __repr__(self) -> str:
        return f"Barrier({self._counter.size})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Barrier, (self._counter.size,)


Signal.__module__ = Barrier.__module__ = "ast_tools"
_CLASSES = {"Signal": Signal, "Barrier": Barrier}
typeof_impl.register(_Counter)(lambda value, context: value._type)


# Cached machine code refers to this function by name.
def _adopt(name: str, meminfo: Any, address: int) -> _Counter:
    sync: _Counter = object.__new__(_CLASSES[name])
    sync._attach(meminfo, address)
    return sync


@unbox(SyncType)
def _unbox(kind: SyncType, source: ir.Value, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(source, "_address")
    sync = c.context.make_helper(c.builder, kind)
    sync.counter = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    sync.meminfo = c.pyapi.nrt_meminfo_new_from_pyobject(sync.counter, source)
    return NativeValue(sync._getvalue(), is_error=c.pyapi.c_api_error())


@box(SyncType)
def _box(kind: SyncType, value: ir.Value, c: Any) -> ir.Value:
    sync = c.context.make_helper(c.builder, kind, value)
    adopt, name = (c.pyapi.unserialize(c.pyapi.serialize_object(x)) for x in (_adopt, kind.name))
    owner = c.pyapi.nrt_meminfo_as_pyobject(c.builder.bitcast(sync.meminfo, POINTER))
    address = c.pyapi.long_from_longlong(c.builder.ptrtoint(sync.counter, I64))
    result = c.pyapi.call_function_objargs(adopt, (name, owner, address))
    for temporary in (adopt, name, owner, address):
        c.pyapi.decref(temporary)
    return result


def _register_method(kind: SyncType, name: str) -> type:
    """Compile `kind.name(...)` to a call of the same native function that Python calls."""
    symbol = f"{kind.name.lower()}_{name}"
    _, *parameters = inspect.signature(getattr(_CLASSES[kind.name], name)).parameters.values()

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        counter = context.make_helper(builder, kind, values[0]).counter
        words = cast_to_int64(context, builder, types.none(*signature.args[1:]), values[1:])
        call_native(context, builder, symbol, [counter, *words])
        return context.get_dummy_value()

    def typer(typing_context: Any, *kinds: Any) -> tuple[Any, Emit]:
        require_integers(f"{kind}.{name}", *kinds)
        return types.none, emit

    class Template(AbstractTemplate):
        key = f"ast_tools.{symbol}"

        def generic(self, args: Any, kws: Any) -> Any:
            declared = inspect.Signature(parameters)
            return type_call(self, typer, declared, args, kws).replace(recvr=kind)

    lower_builtin(Template.key, SyncType, types.VarArg(types.Any))(emit)
    return Template


_METHODS = {
    method: _register_method(*method)
    for method in ((_SIGNAL, "set"), (_SIGNAL, "wait"), (_BARRIER, "wait"))
}


@infer_getattr
class _Attributes(AttributeTemplate):
    key = SyncType

    def generic_resolve(self, kind: SyncType, name: str) -> Any:  # type: ignore[override]
        template = _METHODS.get((kind, name))
        return types.BoundFunction(template, kind) if template else None
