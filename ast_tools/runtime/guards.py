"""These functions test at run time whether arguments share memory, and warn when a guard fails.

Each function works in CPython, and has a compiled form that its `_type_...` function emits.
"""

from __future__ import annotations

import ctypes
import enum
import numbers
import threading
from collections.abc import Mapping, MutableSequence, Set
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import TypingError, types

from ast_tools.host import forks
from ast_tools.numba_api.extending import cgutils
from ast_tools.runtime import footprints
from ast_tools.runtime.aliasing import Operand, emit_any_overlap
from ast_tools.runtime.footprints import Footprint
from ast_tools.runtime.lowering import I64, POINTER, Emit, call_native, compiles_as
from ast_tools.runtime.native import warning

__all__ = [
    "guard_failed",
    "nonzero",
    "overlap",
    "race_found",
    "same_view",
    "self_overlap",
    "warning_flag",
]

_IMMUTABLE = (numbers.Number, np.generic, str, type(None), range, slice, enum.Enum, np.dtype)
_CONTAINERS = (tuple, MutableSequence, Mapping, Set)


def _footprint(value: Any) -> Footprint | None:
    if hasattr(value, "_ast_tools_footprint"):
        return Footprint(*value._ast_tools_footprint())
    if isinstance(value, bytes | bytearray | memoryview):
        value = np.asarray(memoryview(value))
    elif isinstance(value, np.void):
        value = np.frombuffer(value.data, np.uint8)
    if not isinstance(value, np.ndarray):
        return None
    strides = tuple(8 * stride for stride in value.strides)
    return Footprint(8 * value.ctypes.data, value.shape, strides, 8 * value.itemsize)


def _axes(view: Footprint) -> list[tuple[int, int]]:
    return [(abs(s), n - 1) for n, s in zip(view.shape, view.strides, strict=True)]


def _bounds(view: Footprint) -> tuple[int, int]:
    spans = [s * (n - 1) for n, s in zip(view.shape, view.strides, strict=True)]
    low = view.start + sum(span for span in spans if span < 0)
    return low, low + sum(map(abs, spans)) + view.itemsize - 1


def _views_overlap(a: Footprint, b: Footprint) -> bool:
    (a_low, a_high), (b_low, b_high) = _bounds(a), _bounds(b)
    if a_low > b_high or b_low > a_high or 0 in (*a.shape, *b.shape, a.itemsize, b.itemsize):
        return False
    # Importing the engine compiles the `.ll` files, which the compiled form of this never needs.
    from ast_tools.runtime.native import engine

    axes = np.array(_axes(a) + _axes(b), np.int64)
    slack = a.itemsize + b.itemsize - 2
    return bool(engine.call("can_reach", axes.ctypes.data, len(axes), b_high - a_low, slack))


def _is_immutable(value: Any) -> bool:
    """Whether no write to an array or container can be seen through this value."""
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    immutable = isinstance(value, _IMMUTABLE) and not isinstance(value, np.void)
    return immutable or callable(value) or hasattr(value, "_ast_tools_sync")


def _type_identity(typing_context: Any, container: Any) -> tuple[Any, Emit]:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_helper(builder, container, values[0]).meminfo, I64)

    return types.int64, emit


@compiles_as(_type_identity)
def identity(container: Any) -> int:
    """Return an `id` that sees through Numba's wrappers of typed lists and dicts.

    Numba makes a new wrapper each time that it returns the same container.
    """
    owner = getattr(container, "_opaque", None)
    return id(container) if owner is None else owner.data


def _type_overlap(typing_context: Any, a: Any, b: Any) -> tuple[Any, Emit]:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        operands = Operand(a, values[0]), Operand(b, values[1])
        return emit_any_overlap(overlap, context, builder, *operands)

    return types.boolean, emit


@compiles_as(_type_overlap)
def overlap(a: Any, b: Any) -> bool:
    """Whether a write through one may show through the other. A `False` is always right.

    Arrays overlap if they share a byte. A container overlaps itself, and what its members overlap.
    """
    if _is_immutable(a) or _is_immutable(b):
        return False
    views = _footprint(a), _footprint(b)
    if views[0] and views[1]:
        return _views_overlap(views[0], views[1])
    if identity(a) == identity(b):
        return True
    for whole, other, view in ((a, b, views[0]), (b, a, views[1])):
        if view is None:
            if not isinstance(whole, _CONTAINERS):
                return True  # An object that we cannot see into may hold anything.
            members = whole.values() if isinstance(whole, Mapping) else whole
            if any(overlap(member, other) for member in members):
                return True
    return False


def _type_same_view(typing_context: Any, *kinds: Any) -> tuple[Any, Emit]:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        if not all(map(footprints.has_footprint, kinds)):
            return cgutils.false_bit
        operands = zip(kinds, values, strict=True)
        views = [footprints.footprint(context, builder, *operand) for operand in operands]
        return footprints.emit_same_view(builder, *views)

    return types.boolean, emit


@compiles_as(_type_same_view)
def same_view(a: Any, b: Any) -> bool:
    """Whether both are arrays, with the same address, shape, strides and item size."""
    view = _footprint(a)
    return view is not None and view == _footprint(b)


def _emit_self_overlap(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> ir.Value:
    if isinstance(kind, types.Optional):  # An absent array is all zeros, and so empty.
        return _emit_self_overlap(
            context, builder, kind.type, context.make_helper(builder, kind, value).data
        )
    if not footprints.has_footprint(kind) or getattr(kind, "layout", "A") in ("C", "F"):
        return cgutils.false_bit
    view = footprints.footprint(context, builder, kind, value)
    return footprints.emit_self_overlap(builder, view)


def _type_self_overlap(typing_context: Any, a: Any) -> tuple[Any, Emit]:
    return types.boolean, lambda context, b, _, values: _emit_self_overlap(context, b, a, values[0])


@compiles_as(_type_self_overlap)
def self_overlap(a: Any) -> bool:
    """Whether two elements of an array may share a byte. `False` for what is not an array."""
    view = _footprint(a)
    if view is None or 0 in (*view.shape, view.itemsize):
        return False
    covered = view.itemsize
    for stride, steps in sorted(_axes(view)):
        if steps and stride < covered:
            return True
        covered += stride * steps
    return False


def _type_nonzero(typing_context: Any, divisor: Any) -> tuple[Any, Emit]:
    if not isinstance(divisor, types.Number | types.Boolean):
        raise TypingError(f"nonzero takes a number, not {divisor}")

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        is_zero = builder.not_(context.is_true(builder, types.unliteral(divisor), values[0]))
        with builder.if_then(is_zero, likely=False):
            context.call_conv.return_user_exc(builder, ZeroDivisionError, ("division by zero",))
        return values[0]

    return types.unliteral(divisor), emit


@compiles_as(_type_nonzero)
def nonzero(divisor: Any) -> Any:
    """Return the divisor, or raise if it is zero.

    Nothing emits this now. It stays because modules that were saved from `source()` import it.
    """
    if not divisor:
        raise ZeroDivisionError("division by zero")
    return divisor


class _Flag(int):
    """The address of a word that lives as long as this integer."""

    word: ctypes.c_int64


def _new_flag(builder: ir.IRBuilder) -> ir.Value:
    return builder.ptrtoint(cgutils.alloca_once_value(builder, I64(0)), I64)


def _type_warning_flag(typing_context: Any) -> tuple[Any, Emit]:
    return types.int64, lambda context, builder, *_: _new_flag(builder)


@compiles_as(_type_warning_flag)
def warning_flag() -> int:
    """Return a flag for `guard_failed`, valid on any thread until the calling function returns."""
    word = ctypes.c_int64()
    flag = _Flag(ctypes.addressof(word))
    flag.word = word
    return flag


def _type_warning(name: str, typing_context: Any, message: Any, flag: Any) -> tuple[Any, Emit]:
    if types.unliteral(message) != types.unicode_type or flag not in (types.none, types.int64):
        raise TypingError(f"{name} takes a string and the result of warning_flag()")

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        string = context.cast(builder, values[0], message, types.unicode_type)
        text = context.make_helper(builder, types.unicode_type, string)
        word = builder.inttoptr(_new_flag(builder) if flag == types.none else values[1], POINTER)
        call_native(context, builder, name, [text.kind, text.data, text.length, word])

    return types.none, emit


_flags_lock = forks.register_lock(threading.RLock())


def _test_and_set(flag: int | None) -> bool:
    """Set the flag, and return whether it was clear. With no flag, return True."""
    word = ctypes.c_int64() if flag is None else ctypes.c_int64.from_address(flag)
    with _flags_lock:
        warned, word.value = word.value, 1
    return not warned


@compiles_as(partial(_type_warning, "guard_failed"))
def guard_failed(message: str, flag: int | None = None) -> None:
    """Issue a `GuardWarning` at the kernel's call site, at most once for each `flag`."""
    if _test_and_set(flag):
        warning.warn(message, threading.get_ident())


@compiles_as(partial(_type_warning, "race_found"))
def race_found(message: str, flag: int | None = None) -> None:
    """Like `guard_failed`, with a `RaceWarning`."""
    if _test_and_set(flag):
        warning.warn_of_race(message, threading.get_ident())
