"""In CPython a vector is a NumPy array that follows Numba's rules for scalars, and not NumPy's."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numba
import numpy as np

from ast_tools.numba_api.extending import as_dtype, typing_context
from ast_tools.runtime.vectors.calls import (
    ARITHMETIC,
    COMPARISONS,
    UNARY,
    operator_signature,
    scalar_signature,
)

_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)


class PythonVector:
    """An immutable vector. `values` is its lanes, as a read-only array."""

    __slots__ = ("values",)
    __array_ufunc__ = None  # A NumPy scalar on the left then defers to the reflected operator.

    def __init__(self, values: np.ndarray) -> None:
        values.flags.writeable = False
        self.values = values

    def __repr__(self) -> str:
        return f"Vector({self.values.tolist()}, {self.values.dtype})"

    def __bool__(self) -> bool:
        raise TypeError("a vector has no single truth value: use any_lane or where")


def array_of(value: Any) -> np.ndarray:
    """Return the lanes of a vector, or a scalar as an array with no axes."""
    values = value.values if isinstance(value, PythonVector) else np.asarray(value)
    if values.dtype.kind not in "biuf" or (values.ndim and not isinstance(value, PythonVector)):
        raise TypeError(f"a lane holds a bool, an integer or a float, not {value!r}")
    return values


def count_of(*values: Any) -> int:
    """Return the lane count that the vectors share, or raise. Some callers want only the check."""
    counts = {len(value.values) for value in values if isinstance(value, PythonVector)}
    if not counts:
        raise TypeError("at least one operand must be a vector")
    if len(counts) > 1:
        raise TypeError(f"the vectors have different lane counts: {sorted(counts)}")
    return counts.pop()


def active_lanes(mask: Any, count: int) -> np.ndarray:
    active = array_of(True if mask is None else mask)
    if active.dtype != np.bool_:
        raise TypeError(f"a mask holds bools, not {active.dtype}")
    return np.broadcast_to(active, count)


def cast(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Cast as Numba does: a float reaches a narrow integer by way of a wide one."""
    dtype = np.dtype(dtype)
    with np.errstate(all="ignore"):
        if values.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 4:
            values = values.astype(np.int32)
        return values.astype(dtype)


def unify_dtypes(*arrays: np.ndarray) -> np.dtype:
    return as_dtype(_typer().unify_types(*(numba.from_dtype(array.dtype) for array in arrays)))


def apply_operator(operation: Any, *operands: Any) -> PythonVector:
    if operation is operator.pow:
        return map_lanes(None, operation, operands)
    count_of(*operands)
    arrays = [array_of(operand) for operand in operands]
    chosen = operator_signature(_typer(), operation, [numba.from_dtype(a.dtype) for a in arrays])
    result = as_dtype(chosen.return_type)
    arrays = [cast(a, as_dtype(kind)) for a, kind in zip(arrays, chosen.args, strict=True)]
    # Numba widens operands first, except that `-` and `~` act on an integer before it is widened.
    if result != np.bool_ and (len(arrays) == 2 or arrays[0].dtype == np.bool_):
        arrays = [cast(array, result) for array in arrays]
    if operation in (operator.lshift, operator.rshift):
        arrays[1] = arrays[1] & result.type(63)
    if operation in _DIVISIONS and not arrays[1].all() and _raises_on_zero():
        raise ZeroDivisionError("division by zero")
    with np.errstate(all="ignore"):
        values = cast(operation(*arrays), result)
    if operation is operator.floordiv and result.kind == "i":
        values[(arrays[0] == np.iinfo(result).min) & (arrays[1] == -1)] = 0
    return PythonVector(values)


def map_lanes(mask: Any, function: Callable[..., Any], arguments: Sequence[Any]) -> PythonVector:
    """Call `function` on each active lane in turn."""
    count = count_of(mask, *arguments)
    active = active_lanes(mask, count)
    rows = [
        [value.values[lane] if isinstance(value, PythonVector) else value for value in arguments]
        for lane in np.flatnonzero(active)
    ]
    if inspect.isfunction(function):
        answers = [array_of(function(*row)) for row in rows]
        # With no answer to go by, bool is the type that gives way to any other.
        dtype = unify_dtypes(*answers) if answers else np.dtype(np.bool_)
    else:
        kinds = [
            numba.typeof(value.values[0] if isinstance(value, PythonVector) else value)
            for value in arguments
        ]
        chosen = scalar_signature(_typer(), _typer().resolve_value_type(function), kinds)
        dtype = as_dtype(chosen.return_type)
        compiled = _compile_builtin(function, "python" if _raises_on_zero() else "numpy")
        answers = [compiled(*row) for row in rows]
    values = np.zeros(count, dtype)
    values[active] = np.array(answers, dtype)
    return PythonVector(values)


def _raises_on_zero() -> bool:
    """Whether division by zero raises. `np.errstate(divide="ignore")` selects NumPy's model."""
    return np.geterr()["divide"] != "ignore"


@functools.lru_cache(maxsize=256)
def _compile_builtin(function: Callable[..., Any], error_model: Literal["python", "numpy"]) -> Any:
    """Compile a built-in, so that `math.sqrt(-1.0)` is NaN and a float32 stays a float32."""
    return numba.njit(lambda *arguments: function(*arguments), error_model=error_model)


_typer = functools.cache(typing_context)


def _make_method(operation: Any, reflected: bool) -> Callable[..., PythonVector]:
    def method(*operands: Any) -> PythonVector:
        return apply_operator(operation, *(operands[::-1] if reflected else operands))

    return method


for _name in ARITHMETIC + COMPARISONS + UNARY:
    setattr(PythonVector, f"__{_name}__", _make_method(getattr(operator, f"__{_name}__"), False))
    if _name in ARITHMETIC:
        setattr(
            PythonVector, f"__r{_name}__", _make_method(getattr(operator, f"__{_name}__"), True)
        )
