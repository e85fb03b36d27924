"""This module types and lowers basic indexing and iteration of packed arrays.

It emits LLVM directly, which compiles and runs faster than an `overload` would.
"""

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
from ast_tools.packed.native.views import INDEX, ArrayFields, member_types

SCALARS = (types.Boolean, types.Integer, types.Float, types.IntEnumMember)


def type_basic_index(array: Any, index: Any) -> Any:
    """Return the type of `array[index]` and the normalized index type.

    The result is None unless `array` is packed and the index selects a view or one element.
    """
    if not isinstance(array, PackedArrayType):
        return None
    if any(isinstance(key, PackedArrayType) for key in member_types(index)):
        return None
    found = get_array_index_type(array.unpacked_type, index)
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
        found = type_basic_index(*args)
        return found and found[0](args[0], found[1])


@infer_global(operator.setitem)
class _SetElement(AbstractTemplate):
    def generic(self, args: Any, keywords: Any) -> Any:
        array, index, value = args
        found = type_basic_index(array, index)
        if not found or found[0] != array.dtype:
            return None
        require_mutable(array)
        if isinstance(value, SCALARS):
            return types.none(array, found[1], types.unliteral(value))
        return None


def _emit_index(fields: ArrayFields, kind: Any, value: Any, axis: int) -> Any:
    context, builder = fields.context, fields.builder
    if isinstance(kind, types.Array):
        data = context.make_helper(builder, kind, value).data
        kind, value = kind.dtype, context.unpack_value(builder, kind.dtype, data, align=1)
    index = context.cast(builder, value, kind, types.intp)
    if kind.signed:
        index = slicing.fix_index(builder, index, fields.shape[axis])
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, index, fields.shape[axis], axis)
    return index


def select(fields: ArrayFields, kind: Any, index: Any) -> tuple[Any, list[Any], list[Any]]:
    """Emit the offset, shape and strides that a basic index selects."""
    context, builder, keys = fields.context, fields.builder, member_types(kind)
    values = cgutils.unpack_tuple(builder, index) if isinstance(kind, types.BaseTuple) else [index]
    used = sum(key not in (types.none, types.ellipsis) for key in keys)
    offset, axis = fields.offset, 0
    shape: list[Any] = []
    strides: list[Any] = []
    for key, value in zip(keys, values, strict=True):
        if key == types.none:
            shape.append(INDEX(1))
            strides.append(INDEX(0))
            continue
        if key == types.ellipsis:
            skipped = slice(axis, axis + fields.kind.ndim - used)
            shape += fields.shape[skipped]
            strides += fields.strides[skipped]
            axis = skipped.stop
            continue
        if isinstance(key, types.SliceType):
            bounds = context.make_helper(builder, key, value)
            slicing.guard_invalid_slice(context, builder, key, bounds)
            slicing.fix_slice(builder, bounds, fields.shape[axis])
            shape.append(slicing.get_slice_length(builder, bounds))
            strides.append(slicing.fix_stride(builder, bounds, fields.strides[axis]))
            start = bounds.start
        else:
            start = _emit_index(fields, key, value, axis)
        offset = builder.add(offset, builder.mul(start, fields.strides[axis]))
        axis += 1
    return offset, shape + fields.shape[axis:], strides + fields.strides[axis:]


def _locate(fields: ArrayFields, position: Any) -> tuple[Any, Any]:
    """Emit the address of an element's byte, and the element's lowest bit in that byte."""
    builder = fields.builder
    bit = builder.mul(position, INDEX(fields.kind.packed_bits))
    data = fields.context.make_helper(builder, fields.kind.storage_type, fields.storage).data
    pointer = builder.gep(data, [builder.ashr(bit, INDEX(3))], inbounds=True)
    return pointer, builder.and_(builder.trunc(bit, BYTE), BYTE(7))


def _load(fields: ArrayFields, position: Any) -> Any:
    builder, bits = fields.builder, fields.kind.packed_bits
    pointer, shift = _locate(fields, position)
    low = builder.lshr(builder.load(pointer), shift)
    if fields.kind.dtype == types.int8:
        return builder.ashr(builder.shl(low, BYTE(8 - bits)), BYTE(8 - bits))
    code = builder.and_(low, BYTE((1 << bits) - 1))
    return code if fields.kind.dtype == types.uint8 else builder.icmp_unsigned("!=", code, BYTE(0))


def _emit_item(
    fields: ArrayFields, result: Any, offset: Any, shape: list[Any], strides: list[Any]
) -> Any:
    if isinstance(result, PackedArrayType):
        return fields.view(result, offset, shape, strides)
    return _load(fields, offset)


@lower_builtin(operator.getitem, PackedArrayType, types.Any)
def _getitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    fields = ArrayFields(context, builder, signature.args[0], args[0])
    return _emit_item(fields, signature.return_type, *select(fields, signature.args[1], args[1]))


@lower_builtin(operator.setitem, PackedArrayType, types.Any, types.Any)
def _set_element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, index, value = signature.args
    fields = ArrayFields(context, builder, kind, args[0])
    pointer, shift = _locate(fields, select(fields, index, args[1])[0])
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
    fields = ArrayFields(context, builder, kind.array, iterator.array)
    index = builder.load(iterator.index)
    more = builder.icmp_signed("<", index, fields.shape[0])
    result.set_valid(more)
    with builder.if_then(more):
        offset = builder.add(fields.offset, builder.mul(index, fields.strides[0]))
        result.yield_(
            _emit_item(fields, kind.yield_type, offset, fields.shape[1:], fields.strides[1:])
        )
        builder.store(cgutils.increment_index(builder, index), iterator.index)
