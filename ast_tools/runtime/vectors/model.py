"""This module defines Numba's types for vectors, and `lowered_by`, which compiles a call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import TypingError, types
from numba.extending import models, register_model

from ast_tools.numba_api.extending import AbstractTemplate, Conversion
from ast_tools.runtime.lowering import Emit, Function, compiles_as

ELEMENTS = frozenset({types.boolean, *types.integer_domain, types.float32, types.float64})

_NARROW = (types.uint8, types.int8, types.int16, types.uint16, types.int32, types.uint32)
_CACHED_PLANS = 256  # for each function or operator

Interval = tuple[int, int]  # The least and the greatest value that an integer may have.


class Value(NamedTuple):
    """An LLVM value with its Numba type."""

    type: Any
    llvm: Any


# A planner takes `(typer, *argument_types)`, where `typer` is Numba's typing context. It returns
# the result type, and `generate(context, builder, *values)`, which emits the call.
Plan = tuple[Any, Callable[..., Any]]


class Lanes(types.Type):
    """The base class of the vector types: `count` values of type `element`."""

    # This is not called `dtype`, since Numba's overloads treat any type with a `dtype` as an array.
    element: Any
    count: int

    def unify(self, typer: Any, other: Any) -> Vector | None:
        if not isinstance(other, Lanes) or other.count != self.count:
            return None
        element = typer.unify_pairs(self.element, other.element)
        if element is None:
            return None
        # Widen the interval to a type's whole range, so that inference around a loop terminates.
        both = hull(interval_of(self), interval_of(other))
        return Vector(element, self.count, interval_of(narrowest_type(both)))

    def can_convert_to(self, typer: Any, other: Any) -> Conversion | None:
        if not isinstance(other, Vector) or other.count != self.count:
            return None
        if other.interval and hull(interval_of(self), other.interval) != other.interval:
            return None
        conversion = typer.can_convert(self.element, other.element)
        return None if conversion is None else max(conversion, Conversion.promote)


class Vector(Lanes):
    """Arbitrary values in an LLVM vector, which LLVM splits if it is wider than the CPU's."""

    def __init__(self, element: Any, count: int, interval: Interval | None = None) -> None:
        """`interval` bounds the lanes, and is kept only if it is tighter than `element`."""
        if interval and (not can_hold(element, interval) or interval == interval_of(element)):
            interval = None
        self.element, self.count, self.interval = element, count, interval
        bounds = f", {interval}" if interval else ""
        super().__init__(f"Vector({element}, {count}{bounds})")


class Ramp(Lanes):
    """Evenly spaced integers. Only the first is stored, and an access can see the step."""

    def __init__(self, count: int, step: int) -> None:
        self.element, self.count, self.step = types.int64, count, wrap_int64(step)
        super().__init__(f"Ramp({count}, {self.step})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


@register_model(Ramp)
class _RampModel(models.PrimitiveModel):
    def __init__(self, manager: Any, ramp: Ramp) -> None:
        super().__init__(manager, ramp, ir.IntType(64))


def wrap_int64(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def element_of(kind: Any) -> Any:
    """Return the type of one lane of a vector, or of a scalar that stands for every lane."""
    return kind.element if isinstance(kind, Lanes) else types.unliteral(kind)


def interval_of(kind: Any) -> Interval | None:
    """Return the bounds on a type's values, or None unless they are integers or bools."""
    if isinstance(kind, types.IntegerLiteral):
        return kind.literal_value, kind.literal_value
    if isinstance(kind, Vector) and kind.interval:
        return kind.interval
    if isinstance(kind, Lanes):
        return interval_of(kind.element)
    if isinstance(kind, types.Integer):
        return kind.minval, kind.maxval
    return (0, 1) if isinstance(kind, types.Boolean) else None


def hull(*intervals: Interval | None) -> Interval | None:
    """Return the least interval that contains all of these, or None if any is unknown."""
    ends = [end for interval in intervals if interval for end in interval]
    return (min(ends), max(ends)) if all(intervals) else None


def can_hold(kind: Any, interval: Interval) -> bool:
    whole = interval_of(types.unliteral(kind))
    return whole is not None and hull(whole, interval) == whole


def narrowest_type(interval: Interval | None) -> Any:
    """Return the narrowest integer type of under 64 bits that holds the interval, or None."""
    return next((kind for kind in _NARROW if interval and can_hold(kind, interval)), None)


def require_element(kind: Any) -> Any:
    if element_of(kind) not in ELEMENTS:
        raise TypingError(f"a lane holds a bool, an integer, a float32 or a float64, not {kind}")
    return element_of(kind)


def require_mask(kind: Any) -> None:
    if element_of(kind) != types.boolean:
        raise TypingError(f"a mask holds bools, not {kind}")


def common_count(kinds: Iterable[Any]) -> int:
    """Return the lane count that the vectors among `kinds` share."""
    counts = {kind.count for kind in kinds if isinstance(kind, Lanes)}
    if not counts:
        raise TypingError("at least one operand must be a vector")
    if len(counts) > 1:
        raise TypingError(f"the vectors have different lane counts: {sorted(counts)}")
    return counts.pop()


class _Template(AbstractTemplate):
    prefer_literal = True
    # Naming the target puts this before an operator's dozens of generic overloads, each of which is
    # slow to decline a new type.
    metadata = {"target": "cpu"}


def lowered_by(planner: Callable[..., Plan | None]) -> Callable[[Function], Function]:
    """Like `compiles_as`, for a planner, which sees literal types and generates from `Value`s."""

    # Each round of type inference asks again, and so does lowering.
    cached = functools.lru_cache(_CACHED_PLANS)(planner)

    def typer(typing_context: Any, *kinds: Any) -> tuple[Any, Emit] | None:
        may_change = any(isinstance(kind, types.Dispatcher) for kind in kinds)
        if (plan := (planner if may_change else cached)(typing_context, *kinds)) is None:
            return None

        def emit(context: Any, builder: Any, _: Any, arguments: Sequence[Any]) -> Any:
            values = [
                # Numba hands a constant exponent over as a Python number.
                Value(kind, x if isinstance(x, ir.Value) else context.get_constant(kind, x))
                for kind, x in zip(kinds, arguments, strict=True)
            ]
            return plan[1](context, builder, *values)

        return plan[0], emit

    return compiles_as(typer, _Template)
