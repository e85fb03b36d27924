"""A fallback is a function that gets its machine code when it is first called, and not before.

A call reads the function's address from a global variable. While that is null, it calls back into
Python, which compiles the function. Any thread may do so, since every launch releases the GIL.
"""

from __future__ import annotations

import ctypes
import functools
import secrets
import traceback
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from llvmlite import ir
from numba.core import cgutils, imputils

from ast_tools.numba_api import sessions
from ast_tools.numba_api.deferred import DeferredResult, lower_call
from ast_tools.numba_api.images import Image
from ast_tools.numba_api.libraries import Library
from ast_tools.numba_api.pipelines import Emitted

_FAILED, _INTERRUPTED = 0, 1  # what the callback returns in place of an address
_WORD = ir.IntType(64)

by_pointer: weakref.WeakValueDictionary[str, Fallback] = weakref.WeakValueDictionary()


class Fallback:
    """The slot that holds the callback. `pointer` names the variable for the function's address.

    `find` returns the function's dispatcher and signature. The disk cache keeps its pickle of them
    in `packed`, and adds to `watchers` in order to store the `code` once there is some.
    """

    def __init__(self, pointer: str, find: Callable[[], tuple[Any, Any]]) -> None:
        self.pointer, self.find = pointer, functools.cache(find)
        self.code: tuple[Any, str] | None = None  # a library, and the function's symbol
        self.packed: Any = None
        self.watchers: weakref.WeakSet[Any] = weakref.WeakSet()
        by_pointer[pointer] = self
        compile = functools.partial(Fallback._compile, weakref.proxy(self))
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int64)(compile)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def generate(self) -> tuple[Any, str]:
        with sessions.session():
            if self.code is None:
                dispatcher, signature = self.find()
                dispatcher.compile(signature)
                result = dispatcher.overloads[signature.args]
                self.code = result.library, result.fndesc.llvm_func_name
                for watcher in self.watchers:
                    watcher.on_change()
            return self.code

    def _compile(self) -> int:
        try:
            with sessions.session():
                library, symbol = self.generate()
                return library.get_pointer_to_function(symbol)
        except KeyboardInterrupt:
            return _INTERRUPTED
        except BaseException:  # No exception can pass through the machine code that called us.
            traceback.print_exc()
            return _FAILED


def called_by(images: Iterable[Image]) -> list[Fallback]:
    """Return the fallbacks that the code of these images can call, each once."""
    slots = (slot for image in images for slot in image.slots.values())
    return list(dict.fromkeys(slot for slot in slots if isinstance(slot, Fallback)))


def compile_all(library: Any) -> None:
    """Compile and load every fallback that a library's code can call."""
    with sessions.session():
        for fallback in called_by(library.closure()):
            compiled, symbol = fallback.generate()
            compiled.get_pointer_to_function(symbol)


class FallbackFunction(Emitted):
    """A function of a rewritten module that is typed with its caller, and compiled on demand."""

    def _call_lowering(self, result: DeferredResult) -> Callable[..., Any]:
        return functools.partial(_lower_call, weakref.ref(self), result)


def _lower_call(
    owner: Any, result: DeferredResult, context: Any, builder: Any, call: Any, values: Any
) -> Any:
    library, dispatcher, signature = context.active_code_library, owner(), result.signature
    if not isinstance(library, Library):
        return lower_call(result, context, builder, call, values)
    fallback = Fallback(f"fallback.{secrets.token_hex(16)}", lambda: (dispatcher, signature))
    library.slots[f"{fallback.pointer}.compile"] = fallback
    kind = context.call_conv.get_function_type(signature.return_type, signature.args)
    function = builder.inttoptr(_emit_lookup(context, builder, fallback), kind.as_pointer())
    status, value = context.call_conv.call_function(
        builder, function, signature.return_type, signature.args, values
    )
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return imputils.fix_returning_optional(context, builder, call, status, value)


def _emit_lookup(context: Any, builder: Any, fallback: Fallback) -> Any:
    """Emit code that returns the function's address, and compiles the function if it has none."""

    def define(name: str) -> Any:
        variable = ir.GlobalVariable(builder.module, _WORD, name)
        variable.linkage, variable.initializer, variable.align = "linkonce", _WORD(0), 8
        return variable

    pointer, callback = define(fallback.pointer), define(f"{fallback.pointer}.compile")
    address = cgutils.alloca_once_value(builder, builder.load_atomic(pointer, "acquire", 8))
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(address))):
        kind = ir.FunctionType(_WORD, []).as_pointer()
        found = builder.call(builder.inttoptr(builder.load(callback), kind), [])
        with cgutils.if_unlikely(builder, builder.icmp_signed("==", found, _WORD(_INTERRUPTED))):
            context.call_conv.return_user_exc(builder, KeyboardInterrupt, ())
        with cgutils.if_unlikely(builder, builder.icmp_signed("==", found, _WORD(_FAILED))):
            message = "the fallback of a guard could not be compiled: see the error above"
            context.call_conv.return_user_exc(builder, RuntimeError, (message,))
        builder.store_atomic(found, pointer, "release", 8)
        builder.store(found, address)
    return builder.load(address)
