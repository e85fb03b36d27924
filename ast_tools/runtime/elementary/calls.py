"""This module replaces Numba's calls of elementary functions with ours, under `math="vector"`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ast_tools.host.target import host
from ast_tools.numba_api import replacing
from ast_tools.numba_api.extending import cgutils, overload
from ast_tools.runtime.elementary.names import NAMES, count_roots
from ast_tools.runtime.elementary.values import mangle


def is_enabled(context: Any) -> bool:
    """Whether the function being lowered has `math="vector"`."""
    return replacing.replacements_of(context) is replacement


def name_of(function: Any, parameters: Sequence[Any], result: Any) -> str | None:
    """Return the name of our function for a call on scalars of these types, or None."""
    name = NAMES.get(function)
    if name == "exp" and isinstance(result, types.Complex):
        return "complex_exp"
    if not isinstance(result, types.Float):
        return None
    # Numba multiplies out an integer power, except in a ufunc.
    if name == "pow" and not isinstance(function, np.ufunc):
        return name if isinstance(parameters[1], types.Float) else None
    return name


def emit(context: Any, builder: Any, name: str, *operands: Any) -> Any:
    """Call a function of `library` on LLVM floats, doubles, or vectors of either."""
    from ast_tools.runtime.elementary import library, routines  # Most kernels never need them.

    entry = routines.entry(library.DEFINITIONS[name], operands[0].type, len(operands), host())
    replacing.link(context, entry.module)
    function = cgutils.get_or_insert_function(builder.module, entry.signature, entry.symbol)
    return builder.call(function, operands)


def power_by_roots(context: Any, builder: Any, base: Any, exponent: Any) -> Any:
    """Under `fastmath`, emit `x ** 1.5` as `sqrt(x) ** 3`, as LLVM would. Otherwise return None.

    `exponent` is an LLVM value, which is a constant if the source has one there.
    """
    number = exponent.constant if isinstance(exponent, ir.Constant) else None
    is_fast = context.fastmath and "fast" in context.fastmath.flags  # It is `False` by default.
    if not is_fast or (roots := count_roots(number)) is None:
        return None
    signature = ir.FunctionType(base.type, [base.type])
    root = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.sqrt.{mangle(base.type)}"
    )
    for _ in range(roots):
        base = builder.call(root, [base])
    whole = int(number * 2**roots)
    product = reduce(builder.fmul, [base] * abs(whole))
    return product if whole > 0 else builder.fdiv(ir.Constant(base.type, 1.0), product)


def replacement(function: Any, signature: Any) -> Any:
    """Return our lowering of a call, or None to keep Numba's. `numba_api.replacing` calls this."""
    name = name_of(function, signature.args, signature.return_type)
    if name is None:
        return None

    def lower(context: Any, builder: Any, call: Any, values: Sequence[Any]) -> Any:
        result = call.return_type
        operands = [
            # Numba hands a constant exponent over as a Python number.
            context.cast(builder, value, kind, result)
            if isinstance(value, ir.Value)
            else context.get_constant(result, value)
            for value, kind in zip(values, call.args, strict=True)
        ]
        if name == "complex_exp":  # Numba, too, holds a complex number as a pair.
            operands = cgutils.unpack_tuple(builder, operands[0], 2)
        by_roots = power_by_roots(context, builder, *operands) if name == "pow" else None
        return by_roots or emit(context, builder, name, *operands)

    return lower


if hasattr(math, "cbrt"):  # Python has it from 3.11, and Numba only as a ufunc.

    @overload(math.cbrt)
    def _cbrt(x: Any) -> Any:
        if isinstance(x, types.Integer):
            return lambda x: np.cbrt(float(x))
        return (lambda x: np.cbrt(x)) if isinstance(x, types.Float) else None
