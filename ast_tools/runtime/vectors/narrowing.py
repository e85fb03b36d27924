"""Integer narrowing computes in narrow lanes where interval analysis shows the values are small.

Numba adds two bytes as 64-bit integers, of which a register holds few. A vector's type carries the
least and greatest value of its lanes, so the sum of two `uint8` vectors can take 16 bits:

    uint64(a) + uint64(b)    ->    uint64(int16(a) + int16(b))
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from numba import types

from ast_tools.runtime.vectors.model import Interval, can_hold, hull, interval_of, narrowest_type

_RELATIONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


def _monotonic_rule(function: Callable[..., int]) -> Callable[..., Interval]:
    """Return the interval rule for a function that is monotonic in each argument."""

    def interval(*intervals: Interval) -> Interval:
        values = [function(*corner) for corner in product(*intervals)]
        return min(values), max(values)

    return interval


def _comparison_rule(*intervals: Interval) -> Interval:
    return 0, 1


def _bitwise_rule(a: Interval, b: Interval) -> Interval | None:
    return (0, 2 ** max(a[1], b[1]).bit_length() - 1) if min(a[0], b[0]) >= 0 else None


def _constant_rule(
    rule: Callable[[Interval, Interval], Interval], limit: int
) -> Callable[..., Interval | None]:
    return lambda a, b: rule(a, b) if 0 < b[0] == b[1] <= limit else None


_RULES: dict[Any, Callable[..., Interval | None]] = {
    **{f: _monotonic_rule(f) for f in (operator.add, operator.sub, operator.mul, min, max)},
    operator.and_: _bitwise_rule,
    operator.or_: _bitwise_rule,
    operator.xor: _bitwise_rule,
    **dict.fromkeys(_RELATIONS, _comparison_rule),
    # The narrowest lane has 8 bits, and cannot be shifted by more than 7.
    **{f: _constant_rule(_monotonic_rule(f), 7) for f in (operator.lshift, operator.rshift)},
    operator.floordiv: _constant_rule(_monotonic_rule(operator.floordiv), 2**31),
    operator.mod: _constant_rule(lambda a, b: (0, b[0] - 1), 2**31),
    abs: lambda a: (0, max(-a[0], a[1])),
    int: lambda a: a,
}


def result_interval(function: Any, call: Any, kinds: Sequence[Any]) -> Interval | None:
    """Return the result's interval if the call is integer arithmetic in which nothing wraps."""
    intervals = [interval for kind in kinds if (interval := interval_of(kind))]
    is_cast = isinstance(function, types.NumberClass)
    rule = _RULES.get(int if is_cast else getattr(function, "typing_key", None))
    if rule is None or len(intervals) < len(kinds):
        return None
    # Numba first casts the operands to the parameters, or for `min` and `max` to the result.
    parameters = call.args if len(call.args) == len(kinds) else [call.return_type] * len(kinds)
    if not all(map(can_hold, parameters, intervals)):
        return None
    found = rule(*intervals)
    return found if found and can_hold(call.return_type, found) else None


def working_type(function: Any, call: Any, kinds: Sequence[Any]) -> Any:
    """Return a type narrower than Numba's in which the call gives the same values, or None."""
    found = result_interval(function, call, kinds)
    if found is None or isinstance(function, types.NumberClass) or function.typing_key is int:
        return None
    element = narrowest_type(hull(found, *map(interval_of, kinds)))
    used = (types.unliteral(kind) for kind in (call.return_type, *call.args))
    widest = max(getattr(kind, "bitwidth", 0) for kind in used)
    return element if element is not None and element.bitwidth < widest else None
