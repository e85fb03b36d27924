"""A hook is a call from compiled code back into Python that keeps Numba's types on both sides."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic

from ast_tools.compiler.ir import syntax
from ast_tools.numba_api.extending import cgutils

Returns = Callable[..., Any]
"""Computes a hook's result type from the typing context and the types of its arguments."""


def hook(
    name: str,
    action: Callable[..., Any],
    values: list[ast.expr],
    returns: Returns = lambda *_: types.none,
    typed: ast.expr | None = None,
) -> ast.Call:
    """Build code that calls `action(*values)`. Only `returns` sees the extra argument `typed`.

    Unlike `objmode`, a hook compiles no second function, and its type may depend on its arguments'.
    """

    def typer(typing_context: Any, given: Any, extra: Any) -> Any:
        given = strip_literals(given)
        result = returns(typing_context, given, extra)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            # `Map.returns` records the types it last saw, and inference may have tried others.
            final = returns(typing_context, given, extra)
            return _emit_call(context, builder, action, given, arguments[0], final)

        return result(given, extra), emit

    function = syntax.global_name(intrinsic(typer), name)
    return syntax.call(function, syntax.tuple_of(*values), typed or syntax.literal(None))


def strip_literals(kind: Any) -> Any:
    """Return the type without literal types, which Python cannot pass."""
    if isinstance(kind, types.Tuple | types.UniTuple):
        return types.Tuple([strip_literals(member) for member in kind])
    return types.unliteral(kind)


def _emit_call(context: Any, builder: Any, action: Any, kind: Any, value: Any, returns: Any) -> Any:
    python, environment = context.get_python_api(builder), context.get_env_manager(builder)
    state = python.gil_ensure()

    def raise_if(failed: Any) -> None:
        with builder.if_then(failed, likely=False):
            python.gil_release(state)
            context.call_conv.return_exc(builder)  # Python's own exception is set, and stays.

    context.nrt.incref(builder, kind, value)  # Boxing consumes a reference.
    boxed = python.from_native_value(kind, value, environment)
    raise_if(cgutils.is_null(builder, boxed))
    # The address stays good: the intrinsic holds `action`, and this code is never saved to disk.
    function = context.add_dynamic_addr(builder, id(action), info="hook")
    result = python.call(builder.bitcast(function, python.pyobj), boxed)
    python.decref(boxed)
    raise_if(cgutils.is_null(builder, result))
    native = python.to_native_value(returns, result)
    if native.cleanup:
        native.cleanup()
    python.decref(result)
    raise_if(native.is_error)
    python.gil_release(state)
    return native.value
