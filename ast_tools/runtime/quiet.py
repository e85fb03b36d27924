"""These functions apply NumPy's error model to part of a function.

Under that model, a division by zero gives infinity, NaN or 0, and does not raise.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from ast_tools.numba_api.extending import create_error_model, force_error_model
from ast_tools.runtime.lowering import Emit, compiles_as

__all__ = ["divide", "divide_with_remainder", "floor_divide", "numpy_errors", "power", "remainder"]


def _type_numpy_errors(typing_context: Any) -> tuple[Any, Emit]:
    def emit(context: Any, *_: Any) -> None:
        context.error_model = create_error_model("numpy", context)

    return types.none, emit


@compiles_as(_type_numpy_errors)
def numpy_errors() -> None:
    """Switch the calling function's own operations to NumPy's model. Call it at the top.

    Unlike `error_model="numpy"`, this is not inherited by the functions that it calls.
    """


def _define_quiet(name: str, operation: Any, ufunc: Any) -> Callable[[Any, Any], Any]:
    def typer(typing_context: Any, *kinds: Any) -> tuple[Any, Emit]:
        function = typing_context.resolve_value_type(operation)
        call = typing_context.resolve_function_type(function, kinds, {})

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            casts = zip(values, kinds, call.args, strict=True)
            operands = [context.cast(builder, *cast) for cast in casts]
            with force_error_model(context, "numpy"):
                return context.get_function(function, call)(builder, operands)

        return call.return_type, emit

    def quiet(a: Any, b: Any) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            return ufunc(a, b)

    quiet.__name__ = quiet.__qualname__ = name
    return compiles_as(typer)(quiet)


divide = _define_quiet("divide", operator.truediv, np.divide)
floor_divide = _define_quiet("floor_divide", operator.floordiv, np.floor_divide)
remainder = _define_quiet("remainder", operator.mod, np.remainder)
power = _define_quiet("power", operator.pow, np.power)
divide_with_remainder = _define_quiet("divide_with_remainder", divmod, np.divmod)
