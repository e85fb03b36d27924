"""These are the SIMD operations that vectorized code calls, in compiled code and in CPython.

A vector has from 1 to 256 lanes of one type: bool, an integer, float32 or float64. Operators work
lane by lane, with a scalar standing for every lane, and each lane gets the type and the bits that
Numba's scalar code would give. A mask is a vector of bools, and its true lanes are the active ones.
A ramp is a vector of evenly spaced integers, whose step is known at compile time.

The bodies here are the CPython forms, and each decorator names the compiled form. In CPython,
division by zero raises unless NumPy is set to ignore it, with `np.errstate(divide="ignore")`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_tools.limits import MAX_LANES
from ast_tools.numba_api.extending import refresh_if_compiling
from ast_tools.runtime.vectors import calls, cross_lane, lanewise, memory
from ast_tools.runtime.vectors.model import lowered_by, wrap_int64
from ast_tools.runtime.vectors.python import (
    PythonVector,
    active_lanes,
    array_of,
    cast,
    count_of,
    map_lanes,
    unify_dtypes,
)

__all__ = [
    "add_in_order",
    "any_lane",
    "apply",
    "apply_where",
    "are_small",
    "compress",
    "count_lanes",
    "extreme_in_order",
    "fold",
    "lanes",
    "last_lane",
    "load",
    "load_run",
    "scan",
    "shifted",
    "small",
    "splat",
    "store",
    "truth",
    "where",
]


@lowered_by(lanewise.lanes)
def lanes(first: int, n: int, step: int = 1) -> Any:
    """Return the `n` int64 values `first`, `first + step`, ...; `n` and `step` are constants.

    This is a ramp, and stays one when an integer or a ramp is added or subtracted, or a constant
    multiplies it. As an index, a ramp lets neighbouring elements move together.
    """
    first, step = operator.index(first), operator.index(step)
    values = [wrap_int64(first + lane * step) for lane in range(_check_count(n))]
    return PythonVector(np.array(values, np.int64))


@lowered_by(lanewise.splat)
def splat(value: Any, n: int) -> Any:
    """Broadcast `value` to `n` lanes. A vector that has `n` lanes is left as it is."""
    return PythonVector(np.broadcast_to(array_of(value), _check_count(n)).copy())


@lowered_by(lanewise.are_small)
def are_small(*values: Any) -> bool:
    """Whether every integer in these vectors and scalars lies in `range(-2**28, 2**28)`."""
    lanes = (int(lane) for value in values for lane in array_of(value).flat)
    return all(-lanewise.SMALL <= lane < lanewise.SMALL for lane in lanes)


@lowered_by(lanewise.small)
def small(value: Any, n: int) -> Any:
    """Like `splat`, for an integer that passed `are_small`. Sums of these use 32-bit lanes."""
    return splat(value, n)


@lowered_by(lanewise.where)
def where(mask: Any, chosen: Any, other: Any) -> Any:
    """Return `chosen if mask else other`, for each lane."""
    active = active_lanes(mask, count_of(mask, chosen, other))
    sides = array_of(chosen), array_of(other)
    return PythonVector(np.where(active, *(cast(side, unify_dtypes(*sides)) for side in sides)))


@lowered_by(lanewise.truth)
def truth(vector: Any) -> Any:
    """Return `bool` of each lane."""
    count_of(vector)
    return PythonVector(cast(vector.values, np.bool_))


@lowered_by(lanewise.any_lane)
def any_lane(mask: Any) -> bool:
    """Whether some lane is active."""
    return bool(active_lanes(mask, count_of(mask)).any())


@lowered_by(lanewise.last_lane)
def last_lane(vector: Any, mask: Any = None) -> Any:
    """Return the value in the last active lane, or zero if none is active."""
    count = count_of(vector, mask)
    values = np.broadcast_to(array_of(vector), count)[active_lanes(mask, count)]
    return values[-1] if len(values) else values.dtype.type(0)


@lowered_by(cross_lane.count_lanes)
def count_lanes(mask: Any) -> int:
    """Count the active lanes."""
    return int(active_lanes(mask, count_of(mask)).sum())


@lowered_by(cross_lane.shifted)
def shifted(vector: Any, first: Any) -> Any:
    """Shift the lanes up by one, with `first` entering lane 0. The result has `first`'s type."""
    count_of(vector)
    entering = array_of(first)
    return PythonVector(np.append(entering, cast(vector.values[:-1], entering.dtype)))


@lowered_by(cross_lane.scan)
def scan(
    function: Callable[[Any, Any], Any] | None, first: Any, steps: Any, fresh: Any = None
) -> Any:
    """Return the exclusive prefix scan of `steps` by `function`, from `first` and in its type.

    A lane that is active in the mask `fresh` replaces the value so far, as in a segmented scan.
    With no function, the other lanes leave the value as it is. Lanes are combined in rounds that
    double their reach, and `first` is combined with them last.
    """
    count, kind = count_of(steps, fresh), array_of(first).dtype
    flags = np.array(active_lanes(False if fresh is None else fresh, count))

    def combine(earlier: np.ndarray, later: np.ndarray, replaces: np.ndarray) -> np.ndarray:
        if function is not None and len(later):
            both = map_lanes(
                None, function, (PythonVector(earlier.copy()), PythonVector(later.copy()))
            )
            earlier = cast(both.values, kind)
        return np.where(replaces, later, earlier)

    values, distance = cast(np.broadcast_to(array_of(steps), count), kind), 1
    while distance < count:
        values[distance:] = combine(values[:-distance], values[distance:], flags[distance:])
        flags[distance:] |= flags[:-distance].copy()
        distance *= 2
    starts = np.full(count, first, kind)
    starts[1:] = combine(starts[1:], values[:-1], flags[:-1])
    return PythonVector(starts)


@lowered_by(calls.apply)
def apply(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a scalar function on each lane. Arguments that are not vectors go to every call."""
    return map_lanes(None, function, arguments)


@lowered_by(calls.apply_where)
def apply_where(mask: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """Like `apply`, for the active lanes alone. The others are zero, and raise nothing."""
    return map_lanes(mask, function, arguments)


@lowered_by(calls.fold)
def fold(function: Callable[[Any, Any], Any], vector: Any) -> Any:
    """Reduce the lanes to a scalar, in an order that depends on their count alone.

    The lanes are cast to the function's result type. Each round then combines the lower half with
    the upper, lane by lane; the middle lane of an odd count goes last into the next round.
    """
    count_of(vector)
    first = PythonVector(vector.values[:1])
    values = cast(vector.values, map_lanes(None, function, (first, first)).values.dtype)
    while len(values) > 1:
        pairs = len(values) // 2
        merged = map_lanes(
            None, function, (PythonVector(values[:pairs]), PythonVector(values[-pairs:]))
        )
        values = np.concatenate([merged.values, values[pairs:-pairs]])
    return values[0]


@lowered_by(lanewise.extreme_in_order)
def extreme_in_order(function: Any, best: Any, terms: Any, mask: Any = None) -> Any:
    """Run `best = function(term, best)` for each active lane, where `function` is `min` or `max`.

    Compiled code first tests whether any lane would change `best`, as few do in a long loop.
    """
    for term in terms.values[active_lanes(mask, count_of(terms))]:
        best = function(term, best)
    return best


@lowered_by(lanewise.add_in_order)
def add_in_order(total: Any, *terms: Any) -> Any:
    """Add to a float the first lane of each vector, then the second of each, and so on."""
    for lane in range(count_of(*terms)):
        for term in terms:
            total = total + term.values[lane]
    return total


@lowered_by(memory.load)
def load(array: np.ndarray, index: Any, mask: Any = None, wrap: bool = False) -> Any:
    """Load `array[index]` for each active lane. The others are zero, and may lie out of bounds.

    `index` has an integer or a vector for each axis. A negative one counts from the end, except
    that a ramp must not be negative in an active lane unless `wrap` is the constant True.
    """
    active, positions = _positions(array, index, mask)
    values = np.zeros(len(active), array.dtype)
    values[active] = array[positions]
    return PythonVector(values)


@lowered_by(memory.load_run)
def load_run(array: np.ndarray, index: Any, mask: Any = None) -> Any:
    """Like `load`, for indices that are consecutive except at an edge, as `(j + 1) % n` is."""
    return load(array, index, mask)


@lowered_by(memory.store)
def store(array: np.ndarray, index: Any, value: Any, mask: Any = None, wrap: bool = False) -> None:
    """Store `array[index] = value` for each active lane, in order. Indices are as for `load`."""
    active, positions = _positions(array, index, mask, value)
    values = np.broadcast_to(cast(array_of(value), array.dtype), len(active))[active]
    # NumPy does not promise which value a repeated index keeps.
    for item, *position in zip(values, *positions, strict=True):
        array[tuple(position)] = item


@lowered_by(memory.compress)
def compress(array: np.ndarray, index: Any, value: Any, mask: Any) -> None:
    """Store the active lanes, in order, at the first places of `index`, which has one ramp.

    The ramp is not negative, and only as many of its places as there are active lanes need exist.
    """
    active = active_lanes(mask, count_of(mask))
    kept = np.broadcast_to(array_of(value), len(active))[active]
    leading = PythonVector(np.arange(len(active)) < len(kept))
    store(array, index, PythonVector(np.resize(kept, len(active))), leading)


def _check_count(count: int) -> int:
    if not 1 <= operator.index(count) <= MAX_LANES:
        raise ValueError(f"the lane count must be from 1 to {MAX_LANES}, not {count}")
    return count


def _positions(
    array: np.ndarray, index: Any, mask: Any, *others: Any
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Return the active lanes, and their indices along each axis."""
    indices = index if isinstance(index, tuple) else (index,)
    axes = [array_of(along) for along in indices]
    if len(axes) != array.ndim or any(axis.dtype.kind not in "iu" for axis in axes):
        raise TypeError(f"expected one integer index for each of {array.ndim} axes, not {index}")
    count_of(*indices)
    active = active_lanes(mask, count_of(*indices, mask, *others))
    return active, tuple(np.broadcast_to(axis, len(active))[active] for axis in axes)


# The overloads of Python's operators may arrive while Numba is typing a caller of the kernel.
refresh_if_compiling()
