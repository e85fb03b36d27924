"""This module emits `guards.overlap` for any two types, looking inside tuples and containers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from ast_tools.numba_api.extending import cgutils
from ast_tools.runtime.footprints import emit_overlap, footprint, has_footprint
from ast_tools.runtime.lowering import tuple_members

_LISTS = (types.List, types.ListType)
_CONTAINERS = (*_LISTS, types.Set, types.DictType)
_IMMUTABLE = (
    types.Number,
    types.Boolean,
    types.NoneType,
    types.Omitted,
    types.UnicodeType,
    types.UnicodeCharSeq,
    types.CharSeq,
    types.NPDatetime,
    types.NPTimedelta,
    types.EnumMember,
    types.RangeType,
    types.SliceType,
    types.Callable,
    types.DType,
)


class Operand(NamedTuple):
    kind: Any
    value: ir.Value


def _is_immutable(kind: Any) -> bool:
    """Whether no write to an array or container can be seen through a value of this type."""
    if (members := tuple_members(kind)) is not None:
        return all(map(_is_immutable, members))
    return isinstance(types.unliteral(kind), _IMMUTABLE) or getattr(kind, "is_sync", False)


def _item_type(kind: Any) -> Any:
    return kind.value_type if isinstance(kind, types.DictType) else kind.dtype


def _has_mutable_items(kind: Any) -> bool:
    return isinstance(kind, _CONTAINERS) and not _is_immutable(_item_type(kind))


def _emit_is_identical(context: Any, builder: ir.IRBuilder, a: Operand, b: Operand) -> ir.Value:
    if type(a.kind) is not type(b.kind) or not isinstance(a.kind, _CONTAINERS):
        return cgutils.false_bit
    owners = [context.make_helper(builder, kind, value).meminfo for kind, value in (a, b)]
    return builder.icmp_unsigned("==", *owners)


def emit_any_overlap(
    overlap: Callable[[Any, Any], bool], context: Any, builder: ir.IRBuilder, a: Operand, b: Operand
) -> ir.Value:
    """Emit `overlap(a, b)`. The loop over a container calls `overlap` itself for each member."""
    recurse = functools.partial(emit_any_overlap, overlap, context, builder)
    if _is_immutable(a.kind) or _is_immutable(b.kind):
        return cgutils.false_bit
    for whole, other in ((a, b), (b, a)):
        if kinds := tuple_members(whole.kind):
            values = cgutils.unpack_tuple(builder, whole.value, len(kinds))
            parts = [recurse(Operand(*part), other) for part in zip(kinds, values, strict=True)]
            return functools.reduce(builder.or_, parts)
        if isinstance(whole.kind, types.Optional):
            optional = context.make_helper(builder, *whole)
            answer = cgutils.alloca_once_value(builder, cgutils.false_bit)
            with builder.if_then(cgutils.as_bool_bit(builder, optional.valid)):
                builder.store(recurse(Operand(whole.kind.type, optional.data), other), answer)
            return builder.load(answer)
    if has_footprint(a.kind) and has_footprint(b.kind):
        views = [footprint(context, builder, *operand) for operand in (a, b)]
        return emit_overlap(context, builder, *views)
    if not all(has_footprint(kind) or isinstance(kind, _CONTAINERS) for kind, _ in (a, b)):
        return cgutils.true_bit  # An object that we cannot see into may hold anything.

    def in_list(container: Any, other: Any) -> bool:
        for member in container:
            if overlap(member, other):
                return True
        return False

    def in_dict(container: Any, other: Any) -> bool:
        for member in container.values():
            if overlap(member, other):
                return True
        return False

    answer = _emit_is_identical(context, builder, a, b)
    for whole, other in ((a, b), (b, a)):
        if _has_mutable_items(whole.kind):
            search = in_dict if isinstance(whole.kind, types.DictType) else in_list
            signature = types.boolean(whole.kind, other.kind)
            found = context.compile_internal(builder, search, signature, [whole.value, other.value])
            answer = builder.or_(answer, found)
    return answer
