"""These tools give a Python function a compiled form, and emit calls of the `.ll` files."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from llvmlite import ir
from numba import TypingError, typeof, types
from numba.extending import lower_builtin

from ast_tools.numba_api.extending import (
    AbstractTemplate,
    boxes_arrays,
    call_before_loading,
    call_status,
    cgutils,
    excinfo_ptr_t,
    infer_global,
    needs_pool,
    signature,
    takes_gil,
)
from ast_tools.runtime import prepare
from ast_tools.runtime.native.layout import NEEDS_POOL, NEEDS_PYTHON, PREFIX

I32, I64 = ir.IntType(32), ir.IntType(64)
POINTER = cgutils.voidptr_t

Function = TypeVar("Function", bound=Callable[..., Any])
Emit = Callable[[Any, ir.IRBuilder, Any, Sequence[ir.Value]], Any]
Typer = Callable[..., tuple[Any, Emit] | None]


def type_call(
    template: Any, typer: Typer, declared: inspect.Signature | None, args: Any, kws: Any
) -> Any:
    """Return Numba's signature for a call, binding keywords and defaults by `declared`."""
    if declared is not None:
        try:
            bound = declared.bind(*args, **kws).arguments
        except TypeError as error:
            raise TypingError(str(error)) from None
        args = [
            bound[name] if name in bound else _type_of_default(template, parameter.default)
            for name, parameter in declared.parameters.items()
        ]
    elif kws:
        return None
    typed = typer(template.context, *args)
    return None if typed is None else signature(typed[0], *args).replace(pysig=declared)


def _type_of_default(template: Any, default: Any) -> Any:
    is_literal = getattr(template, "prefer_literal", False) and default is not None
    return types.literal(default) if is_literal else typeof(default)


def compiles_as(typer: Typer, base: Any = AbstractTemplate) -> Callable[[Function], Function]:
    """Give a Python callable a compiled form, which is emitted inline at each call.

    `typer(typing_context, *argument_types)` returns `(return_type, emit)`, or None to decline. Then
    `emit(context, builder, signature, values)` returns the result, as a new reference. Unlike an
    `intrinsic`, the function stays callable from CPython. Unlike an `overload`, it compiles nothing
    but the instructions themselves. `base` is the base class of its typing template.
    """

    def register(function: Function) -> Function:
        code = getattr(function, "__code__", None)
        is_variadic = code is not None and code.co_flags & inspect.CO_VARARGS
        is_positional = is_variadic or inspect.isbuiltin(function)
        declared = None if is_positional else inspect.signature(function)

        class Template(base):
            key = function

            def generic(self, args: Any, kws: Any) -> Any:
                return type_call(self, typer, declared, args, kws)

            def get_impl_key(self, call: Any) -> Any:
                return typer  # Keyed by an operator, our lowering would replace Numba's own.

        @lower_builtin(typer, types.VarArg(types.Any))
        def lower(context: Any, builder: ir.IRBuilder, call: Any, values: Any) -> Any:
            typed = typer(context.typing_context, *call.args)
            assert typed is not None
            result = typed[1](context, builder, call, values)
            return context.get_dummy_value() if result is None else result

        infer_global(function, types.Function(Template))
        return function

    return register


def cast_to_int64(context: Any, builder: ir.IRBuilder, call: Any, values: Any) -> list[ir.Value]:
    pairs = zip(values, call.args, strict=True)
    return [context.cast(builder, value, kind, types.int64) for value, kind in pairs]


def field_reader(
    context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value
) -> Callable[[str], ir.Value]:
    """Return a function that emits a read of one field, by name, of an array or other structure.

    Numba's `make_array` defines a class and copies the array to the stack at each use, which takes
    longer to compile than all the rest of a vector access.
    """
    return partial(context.data_model_manager[kind].get, builder, value)


def tuple_members(kind: Any) -> tuple[Any, ...] | None:
    """Return the member types of any tuple type, or `None` for any other type."""
    members: Any = kind
    return tuple(members) if isinstance(kind, types.BaseTuple) else None


def require_integers(name: str, *kinds: Any) -> None:
    for kind in kinds:
        if not isinstance(kind, types.Integer | types.Boolean):
            raise TypingError(f"{name} takes integers, not {kind}")


def define_thunk(builder: ir.IRBuilder, name: str, *parameters: ir.Type) -> ir.IRBuilder:
    """Start `status name(slots, error, *parameters)`, which can raise as Numba's functions do."""
    kind = ir.FunctionType(I32, [POINTER, excinfo_ptr_t.as_pointer(), *parameters])
    function = ir.Function(builder.module, kind, builder.module.get_unique_name(name))
    function.linkage = "internal"  # Cached code from different processes must not clash.
    return ir.IRBuilder(function.append_basic_block())


def call_linked(
    context: Any, builder: ir.IRBuilder, name: str, values: Sequence[ir.Value]
) -> ir.Value:
    """Call a function of the `.ll` files by name, and return its 32-bit result."""
    prepare()
    call_before_loading(context, prepare)
    return call_by_name(builder, name, values)


def call_by_name(builder: ir.IRBuilder, name: str, values: Sequence[ir.Value]) -> ir.Value:
    """Like `call_linked`, but the caller must make sure that the symbol is defined."""
    values = [
        builder.bitcast(value, POINTER) if isinstance(value.type, ir.PointerType) else value
        for value in values
    ]
    kind = ir.FunctionType(I32, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, PREFIX + name)
    return builder.call(function, values)


def call_native(
    context: Any,
    builder: ir.IRBuilder,
    name: str,
    values: Sequence[ir.Value],
    clean_up: Callable[[], None] = lambda: None,
) -> None:
    """Call a function of the `.ll` files that can fail, and raise its error after `clean_up`."""
    error = cgutils.alloca_once_value(builder, excinfo_ptr_t(None))
    code = call_linked(context, builder, name, [error, *values])
    status = call_status(context, builder, code, builder.load(error))
    with builder.if_then(status.is_error, likely=False):
        clean_up()
        context.call_conv.return_status_propagate(builder, status)


class Callee:
    """A jitted function, compiled for some argument types."""

    def __init__(self, typing_context: Any, function: Any, arguments: Sequence[Any]) -> None:
        if not isinstance(function, types.Dispatcher):
            raise TypingError(f"expected a jitted function, not {function}")
        self.arguments = tuple(arguments)
        # Numba would store a failed compilation, whose traceback keeps the call's arguments alive.
        if not all(argument.is_precise() for argument in arguments):
            raise TypingError(f"the types {self.arguments} are not known yet")
        plain = tuple(types.unliteral(argument) for argument in arguments)
        self.signature = typing_context.resolve_function_type(function, plain, {})
        if self.signature is None:
            raise TypingError(f"{function} does not take {plain}")
        self.returns = self.signature.return_type
        self._compiled = function.dispatcher.overloads[self.signature.args]

    @property
    def needs(self) -> int:
        """The `NEEDS_...` bits for the threads that run this function.

        A function that takes the GIL may leave a Python exception in its thread's state.
        """
        python, pool = takes_gil(self._compiled), needs_pool(self._compiled)
        return (NEEDS_PYTHON if python else 0) | (NEEDS_POOL if pool else 0)

    @property
    def boxes_arrays(self) -> bool:
        return boxes_arrays(self._compiled)

    def call(self, context: Any, builder: ir.IRBuilder, values: Sequence[ir.Value]) -> ir.Value:
        """Emit a call that borrows `values`, and returns from the caller if it raises."""
        context.add_linking_libs([self._compiled.library])
        casts = zip(values, self.arguments, self.signature.args, strict=True)
        values = [context.cast(builder, *cast) for cast in casts]
        return context.call_internal(builder, self._compiled.fndesc, self.signature, values)
