"""Elements, rows, slices and iteration, emitted directly so that they compile and run fast."""

from __future__ import annotations

import operator
from typing import Any

from numba import TypingError, types
from numba.extending import lower_builtin

from ast_tools.numba_api.extending import (
    AbstractTemplate,
    RefType,
    cgutils,
    get_array_index_type,
    impl_ret_borrowed,
    infer_global,
    iternext_impl,
    slicing,
)
from ast_tools.packed.native.memory import BYTE, emit_merge
from ast_tools.packed.native.model import PackedArrayType, PackedIteratorType
from ast_tools.packed.native.views import INDEX, Parts, members

SCALARS = (types.Boolean, types.Integer, types.Float, types.IntEnumMember)


def basic_index(array: Any, index: Any) -> Any:
    """The type of `array[index]` and the index's normal type, if it gives a view or an element."""
    if not isinstance(array, PackedArrayType):
        return None
    if any(isinstance(key, PackedArrayType) for key in members(index)):
        return None
    found = get_array_index_type(array.plain, index)
    if found is None or found.advanced:
        return None
    if isinstance(found.result, types.Array):
        layout = "C" if found.result.layout == "C" else "A"
        return array.copy(ndim=found.result.ndim, layout=layout), found.index
    return array.dtype, found.index


def require_mutable(array: PackedArrayType) -> None:
    if not array.mutable:
        raise TypingError(f"Cannot modify readonly array of type: {array}")


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(self, args: Any, keywords: Any) -> Any:
        found = basic_index(*args)
        return found and found[0](args[0], found[1])


@infer_global(operator.setitem)
class _SetElement(AbstractTemplate):
    def generic(self, args: Any, keywords: Any) -> Any:
        array, index, value = args
        found = basic_index(array, index)
        if not found or found[0] != array.dtype:
            return None
        require_mutable(array)
        if isinstance(value, SCALARS):
            return types.none(array, found[1], types.unliteral(value))
        return None


def _position(parts: Parts, kind: Any, value: Any, axis: int) -> Any:
    context, builder = parts.context, parts.builder
    if isinstance(kind, types.Array):
        data = context.make_helper(builder, kind, value).data
        kind, value = kind.dtype, context.unpack_value(builder, kind.dtype, data, align=1)
    index = context.cast(builder, value, kind, types.intp)
    if kind.signed:
        index = slicing.fix_index(builder, index, parts.shape[axis])
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, index, parts.shape[axis], axis)
    return index


def select(parts: Parts, kind: Any, index: Any) -> tuple[Any, list[Any], list[Any]]:
    """The offset, shape and strides that a basic index selects."""
    context, builder, keys = parts.context, parts.builder, members(kind)
    values = cgutils.unpack_tuple(builder, index) if isinstance(kind, types.BaseTuple) else [index]
    used = sum(key not in (types.none, types.ellipsis) for key in keys)
    offset, axis = parts.offset, 0
    shape: list[Any] = []
    strides: list[Any] = []
    for key, value in zip(keys, values, strict=True):
        if key == types.none:
            shape.append(INDEX(1))
            strides.append(INDEX(0))
            continue
        if key == types.ellipsis:
            skipped = slice(axis, axis + parts.kind.ndim - used)
            shape += parts.shape[skipped]
            strides += parts.strides[skipped]
            axis = skipped.stop
            continue
        if isinstance(key, types.SliceType):
            bounds = context.make_helper(builder, key, value)
            slicing.guard_invalid_slice(context, builder, key, bounds)
            slicing.fix_slice(builder, bounds, parts.shape[axis])
            shape.append(slicing.get_slice_length(builder, bounds))
            strides.append(slicing.fix_stride(builder, bounds, parts.strides[axis]))
            start = bounds.start
        else:
            start = _position(parts, key, value, axis)
        offset = builder.add(offset, builder.mul(start, parts.strides[axis]))
        axis += 1
    return offset, shape + parts.shape[axis:], strides + parts.strides[axis:]


def _locate(parts: Parts, position: Any) -> tuple[Any, Any]:
    """The address of an element's byte, and its lowest bit there."""
    builder = parts.builder
    bit = builder.mul(position, INDEX(parts.kind.packed_bits))
    data = parts.context.make_helper(builder, parts.kind.storage_type, parts.storage).data
    pointer = builder.gep(data, [builder.ashr(bit, INDEX(3))], inbounds=True)
    return pointer, builder.and_(builder.trunc(bit, BYTE), BYTE(7))


def _load(parts: Parts, position: Any) -> Any:
    builder, bits = parts.builder, parts.kind.packed_bits
    pointer, shift = _locate(parts, position)
    low = builder.lshr(builder.load(pointer), shift)
    if parts.kind.dtype == types.int8:
        return builder.ashr(builder.shl(low, BYTE(8 - bits)), BYTE(8 - bits))
    code = builder.and_(low, BYTE((1 << bits) - 1))
    return code if parts.kind.dtype == types.uint8 else builder.icmp_unsigned("!=", code, BYTE(0))


def _item(parts: Parts, result: Any, offset: Any, shape: list[Any], strides: list[Any]) -> Any:
    if isinstance(result, PackedArrayType):
        return parts.view(result, offset, shape, strides)
    return _load(parts, offset)


@lower_builtin(operator.getitem, PackedArrayType, types.Any)
def _getitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    parts = Parts(context, builder, signature.args[0], args[0])
    return _item(parts, signature.return_type, *select(parts, signature.args[1], args[1]))


@lower_builtin(operator.setitem, PackedArrayType, types.Any, types.Any)
def _set_element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, index, value = signature.args
    parts = Parts(context, builder, kind, args[0])
    pointer, shift = _locate(parts, select(parts, index, args[1])[0])
    if kind.dtype == types.boolean:
        code = builder.zext(context.cast(builder, args[2], value, types.boolean), BYTE)
    else:
        code = builder.trunc(context.cast(builder, args[2], value, types.int64), BYTE)
    mask = builder.shl(BYTE((1 << kind.packed_bits) - 1), shift)
    emit_merge(builder, pointer, builder.shl(code, shift), mask)
    return context.get_dummy_value()


@lower_builtin("getiter", PackedArrayType)
def _getiter(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    iterator = context.make_helper(builder, signature.return_type)
    iterator.index, iterator.array = cgutils.alloca_once_value(builder, INDEX(0)), args[0]
    return impl_ret_borrowed(context, builder, signature.return_type, iterator._getvalue())


@lower_builtin("iternext", PackedIteratorType)
@iternext_impl(RefType.NEW)
def _iternext(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    kind = signature.args[0]
    iterator = context.make_helper(builder, kind, args[0])
    parts, index = Parts(context, builder, kind.array, iterator.array), builder.load(iterator.index)
    more = builder.icmp_signed("<", index, parts.shape[0])
    result.set_valid(more)
    with builder.if_then(more):
        offset = builder.add(parts.offset, builder.mul(index, parts.strides[0]))
        result.yield_(_item(parts, kind.yield_type, offset, parts.shape[1:], parts.strides[1:]))
        builder.store(cgutils.increment_index(builder, index), iterator.index)
