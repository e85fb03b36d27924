"""The vector values that emitted code computes with, in compiled code and in CPython.

A vector has from 1 to 256 lanes of one type: bool, an integer, float32 or float64. Operators work
lane by lane, with a scalar standing for every lane, and each lane gets the type and the bits that
Numba's scalar code would give. A mask is a vector of bools, and its true lanes are the active ones.

The bodies here are the CPython forms. There, division by zero raises unless NumPy is set to ignore
it, with `np.errstate(divide="ignore")`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_tools.numba_api.extending import refresh_if_compiling
from ast_tools.runtime.vectors import calls, crosswise, lanewise, memory
from ast_tools.runtime.vectors.model import MAX_LANES, native, wrap_int64
from ast_tools.runtime.vectors.python import (
    PythonVector,
    active_lanes,
    array_of,
    call,
    cast,
    count_of,
    unified,
)

__all__ = [
    "add_in_order",
    "any_lane",
    "apply",
    "apply_where",
    "are_small",
    "compress",
    "count_lanes",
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


@native(lanewise.lanes)
def lanes(first: int, n: int, step: int = 1) -> Any:
    """The `n` int64 values `first`, `first + step`, ...; `n` and `step` are constants.

    This is a ramp, and stays one when an integer or a ramp is added or subtracted, or a constant
    multiplies it. As an index, a ramp lets neighbouring elements move together.
    """
    first, step = operator.index(first), operator.index(step)
    values = [wrap_int64(first + lane * step) for lane in range(_checked_count(n))]
    return PythonVector(np.array(values, np.int64))


@native(lanewise.splat)
def splat(value: Any, n: int) -> Any:
    """`value` in each of `n` lanes. A vector that has `n` lanes is left as it is."""
    return PythonVector(np.broadcast_to(array_of(value), _checked_count(n)).copy())


@native(lanewise.are_small)
def are_small(*values: Any) -> bool:
    """Whether every lane of these integers, or each that is a scalar, is within 2**28 of zero."""
    lanes = (int(lane) for value in values for lane in array_of(value).flat)
    return all(-lanewise.SMALL <= lane < lanewise.SMALL for lane in lanes)


@native(lanewise.small)
def small(value: Any, n: int) -> Any:
    """`splat`, of an integer that `are_small` has passed. Sums of such are made in 32 bits."""
    return splat(value, n)


@native(lanewise.where)
def where(mask: Any, chosen: Any, other: Any) -> Any:
    """`chosen if mask else other`, for each lane."""
    active = active_lanes(mask, count_of(mask, chosen, other))
    sides = array_of(chosen), array_of(other)
    return PythonVector(np.where(active, *(cast(side, unified(*sides)) for side in sides)))


@native(lanewise.truth)
def truth(vector: Any) -> Any:
    """`bool` of each lane."""
    count_of(vector)
    return PythonVector(cast(vector.values, np.bool_))


@native(lanewise.any_lane)
def any_lane(mask: Any) -> bool:
    """Whether some lane is active."""
    return bool(active_lanes(mask, count_of(mask)).any())


@native(lanewise.last_lane)
def last_lane(vector: Any, mask: Any = None) -> Any:
    """The value in the last active lane, or zero if none is active."""
    count = count_of(vector, mask)
    values = np.broadcast_to(array_of(vector), count)[active_lanes(mask, count)]
    return values[-1] if len(values) else values.dtype.type(0)


@native(crosswise.count_lanes)
def count_lanes(mask: Any) -> int:
    """How many lanes are active."""
    return int(active_lanes(mask, count_of(mask)).sum())


@native(crosswise.shifted)
def shifted(vector: Any, first: Any) -> Any:
    """`first`, and then every lane but the last, with the type of `first`."""
    count_of(vector)
    entering = array_of(first)
    return PythonVector(np.append(entering, cast(vector.values[:-1], entering.dtype)))


@native(crosswise.scan)
def scan(
    function: Callable[[Any, Any], Any] | None, first: Any, steps: Any, fresh: Any = None
) -> Any:
    """For each lane, `first` with the steps of the lanes before it folded in, in its own type.

    A step that is `fresh` replaces the value so far. With no function, the others leave it as it
    is. Steps are joined in rounds that double their reach, and `first` is joined to them last.
    """
    count, kind = count_of(steps, fresh), array_of(first).dtype
    flags = np.array(active_lanes(False if fresh is None else fresh, count))

    def joined(earlier: np.ndarray, later: np.ndarray, replaces: np.ndarray) -> np.ndarray:
        if function is not None and len(later):
            both = call(None, function, (PythonVector(earlier.copy()), PythonVector(later.copy())))
            earlier = cast(both.values, kind)
        return np.where(replaces, later, earlier)

    values, distance = cast(np.broadcast_to(array_of(steps), count), kind), 1
    while distance < count:
        values[distance:] = joined(values[:-distance], values[distance:], flags[distance:])
        flags[distance:] |= flags[:-distance].copy()
        distance *= 2
    starts = np.full(count, first, kind)
    starts[1:] = joined(starts[1:], values[:-1], flags[:-1])
    return PythonVector(starts)


@native(calls.apply)
def apply(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a scalar function on each lane. Arguments that are not vectors go to every call."""
    return call(None, function, arguments)


@native(calls.apply_where)
def apply_where(mask: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """Like `apply`, for the active lanes alone. The others are zero, and raise nothing."""
    return call(mask, function, arguments)


@native(calls.fold)
def fold(function: Callable[[Any, Any], Any], vector: Any) -> Any:
    """Reduce the lanes to a scalar, in an order that depends on their count alone.

    The lanes are cast to the function's result type. Each round then combines the lower half with
    the upper, lane by lane; the middle lane of an odd count goes last into the next round.
    """
    count_of(vector)
    first = PythonVector(vector.values[:1])
    values = cast(vector.values, call(None, function, (first, first)).values.dtype)
    while len(values) > 1:
        pairs = len(values) // 2
        merged = call(None, function, (PythonVector(values[:pairs]), PythonVector(values[-pairs:])))
        values = np.concatenate([merged.values, values[pairs:-pairs]])
    return values[0]


@native(lanewise.add_in_order)
def add_in_order(total: Any, *terms: Any) -> Any:
    """Add to a float the first lane of each vector, then the second of each, and so on."""
    for lane in range(count_of(*terms)):
        for term in terms:
            total = total + term.values[lane]
    return total


@native(memory.load)
def load(array: np.ndarray, index: Any, mask: Any = None, wrap: bool = False) -> Any:
    """`array[index]` for each active lane. The others are zero, and may lie out of bounds.

    `index` has an integer or a vector for each axis. A negative one counts from the end, except
    that a ramp must not be negative in an active lane unless `wrap` is the constant True.
    """
    active, positions = _positions(array, index, mask)
    values = np.zeros(len(active), array.dtype)
    values[active] = array[positions]
    return PythonVector(values)


@native(memory.load_run)
def load_run(array: np.ndarray, index: Any, mask: Any = None) -> Any:
    """`load`, for indices that are consecutive except at an edge, as `(j + 1) % n` is."""
    return load(array, index, mask)


@native(memory.store)
def store(array: np.ndarray, index: Any, value: Any, mask: Any = None, wrap: bool = False) -> None:
    """`array[index] = value` for each active lane, in lane order. Indices are as for `load`."""
    active, positions = _positions(array, index, mask, value)
    values = np.broadcast_to(cast(array_of(value), array.dtype), len(active))[active]
    # NumPy does not promise which value a repeated index keeps.
    for item, *position in zip(values, *positions, strict=True):
        array[tuple(position)] = item


@native(memory.compress)
def compress(array: np.ndarray, index: Any, value: Any, mask: Any) -> None:
    """Store the active lanes, in order, at the first places of `index`, which has one ramp.

    The ramp is not negative, and only as many of its places as there are active lanes need exist.
    """
    active = active_lanes(mask, count_of(mask))
    kept = np.broadcast_to(array_of(value), len(active))[active]
    leading = PythonVector(np.arange(len(active)) < len(kept))
    store(array, index, PythonVector(np.resize(kept, len(active))), leading)


def _checked_count(count: int) -> int:
    if not 1 <= operator.index(count) <= MAX_LANES:
        raise ValueError(f"the lane count must be from 1 to {MAX_LANES}, not {count}")
    return count


def _positions(
    array: np.ndarray, index: Any, mask: Any, *others: Any
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """The active lanes, and their indices along each axis."""
    indices = index if isinstance(index, tuple) else (index,)
    axes = [array_of(along) for along in indices]
    if len(axes) != array.ndim or any(axis.dtype.kind not in "iu" for axis in axes):
        raise TypeError(f"expected one integer index for each of {array.ndim} axes, not {index}")
    count_of(*indices)
    active = active_lanes(mask, count_of(*indices, mask, *others))
    return active, tuple(np.broadcast_to(axis, len(active))[active] for axis in axes)


# The overloads of Python's operators may arrive while Numba is typing a caller of the kernel.
refresh_if_compiling()
