"""This module lowers the attributes of a packed array, and builds views of its storage."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, lower_getattr, type_callable

from ast_tools.numba_api.extending import (
    AttributeTemplate,
    cgutils,
    impl_ret_borrowed,
    infer_getattr,
    intrinsic,
)
from ast_tools.packed.native.model import PackedArrayType, encoding_type

INDEX = cgutils.intp_t


def member_types(kind: Any) -> list[Any]:
    """Return the member types of a tuple type. Any other type counts as a tuple of one."""
    is_tuple = isinstance(kind, types.BaseTuple)
    return list(kind) if is_tuple else [kind]


class ArrayFields:
    """The storage, offset, shape and strides of a packed array, as LLVM values."""

    def __init__(self, context: Any, builder: Any, kind: PackedArrayType, value: Any) -> None:
        self.context, self.builder, self.kind = context, builder, kind
        self.storage, self.offset, shape, strides = cgutils.unpack_tuple(builder, value, 4)
        self.shape = cgutils.unpack_tuple(builder, shape, kind.ndim)
        self.strides = cgutils.unpack_tuple(builder, strides, kind.ndim)
        if kind.layout == "C" and kind.ndim:
            self.strides[-1] = INDEX(1)

    def view(self, kind: Any, offset: Any, shape: Sequence[Any], strides: Sequence[Any]) -> Any:
        """Emit a new reference to other elements of the same storage."""
        return _build(self.context, self.builder, kind, self.storage, offset, shape, strides)

    def size(self) -> Any:
        return functools.reduce(self.builder.mul, self.shape, INDEX(1))

    def is_empty(self) -> Any:
        return self.builder.icmp_signed("==", self.size(), INDEX(0))

    def is_contiguous(self) -> Any:
        builder, result = self.builder, cgutils.true_bit
        if self.kind.layout == "C":
            return result
        expected = c_strides(builder, self.shape)
        for size, stride, wanted in zip(self.shape, self.strides, expected, strict=True):
            single = builder.icmp_signed("==", size, INDEX(1))
            fits = builder.or_(single, builder.icmp_signed("==", stride, wanted))
            result = builder.and_(result, fits)
        return builder.or_(result, self.is_empty())

    def span(self) -> list[Any]:
        """Emit the lowest bit of the storage that the array covers, and one past the highest."""
        builder, low, high = self.builder, self.offset, self.builder.add(self.offset, INDEX(1))
        for size, stride in zip(self.shape, self.strides, strict=True):
            reach = builder.mul(builder.sub(size, INDEX(1)), stride)
            down = cgutils.is_neg_int(builder, reach)
            low = builder.add(low, builder.select(down, reach, INDEX(0)))
            high = builder.add(high, builder.select(down, INDEX(0), reach))
        bits = builder.select(self.is_empty(), INDEX(0), INDEX(self.kind.packed_bits))
        return [builder.mul(low, bits), builder.mul(high, bits)]


def _build(
    context: Any, builder: Any, kind: Any, storage: Any, offset: Any, shape: Any, strides: Any
) -> Any:
    array = context.make_helper(builder, kind)
    array.storage, array.offset = storage, offset
    array.shape = cgutils.pack_array(builder, shape, INDEX)
    array.strides = cgutils.pack_array(builder, strides, INDEX)
    return impl_ret_borrowed(context, builder, kind, array._getvalue())


def c_strides(builder: Any, shape: Sequence[Any]) -> list[Any]:
    return [functools.reduce(builder.mul, shape[k + 1 :], INDEX(1)) for k in range(len(shape))]


def raise_if(context: Any, builder: Any, condition: Any, message: str) -> None:
    with builder.if_then(condition, likely=False):
        context.call_conv.return_user_exc(builder, ValueError, (message,))


def build_1d_array(context: Any, builder: Any, kind: Any, owner: Any, data: Any, count: Any) -> Any:
    """Emit a new reference to a 1-D array over memory that the array `owner` keeps alive."""
    array = context.make_array(kind)(context, builder)
    itemsize = INDEX(kind.dtype.bitwidth // 8)
    data = builder.bitcast(data, array.data.type)
    context.populate_array(
        array,
        data=data,
        shape=[count],
        strides=[itemsize],
        itemsize=itemsize,
        meminfo=owner.meminfo,
    )
    return impl_ret_borrowed(context, builder, kind, array._getvalue())


def _nbytes(fields: ArrayFields, result: Any) -> Any:
    bits = fields.builder.mul(fields.size(), INDEX(fields.kind.packed_bits))
    return fields.builder.lshr(fields.builder.add(bits, INDEX(7)), INDEX(3))


def _storage(fields: ArrayFields, result: Any) -> Any:
    builder, (low, high) = fields.builder, fields.span()
    first, end = builder.lshr(low, INDEX(3)), builder.lshr(builder.add(high, INDEX(7)), INDEX(3))
    whole = fields.context.make_helper(builder, result, fields.storage)
    data = builder.gep(whole.data, [first])
    return build_1d_array(fields.context, builder, result, whole, data, builder.sub(end, first))


def _dummy_value(fields: ArrayFields, result: Any) -> Any:
    return fields.context.get_dummy_value()


# For each attribute: a function that gives its type, and one that emits its value.
_ATTRIBUTES: dict[str, tuple[Callable[[Any], Any], Callable[[ArrayFields, Any], Any]]] = {
    "ndim": (lambda kind: types.intp, lambda fields, _: INDEX(fields.kind.ndim)),
    "size": (lambda kind: types.intp, lambda fields, _: fields.size()),
    "nbytes": (lambda kind: types.intp, _nbytes),
    "dtype": (lambda kind: types.DType(kind.dtype), _dummy_value),
    "encoding": (lambda kind: encoding_type(kind.packed_bits), _dummy_value),
    "storage": (lambda kind: kind.storage_type, _storage),
    "T": (
        lambda kind: kind.copy(layout="A") if kind.ndim > 1 else kind,
        lambda fields, kind: fields.view(
            kind, fields.offset, fields.shape[::-1], fields.strides[::-1]
        ),
    ),
    "_contiguous": (lambda kind: types.boolean, lambda fields, _: fields.is_contiguous()),
}


@infer_getattr
class _Attributes(AttributeTemplate):
    key = PackedArrayType

    def generic_resolve(self, kind: PackedArrayType, name: str) -> Any:  # type: ignore[override]
        return _ATTRIBUTES[name][0](kind) if name in _ATTRIBUTES else None


def _lower_attribute(name: str, context: Any, builder: Any, kind: Any, value: Any) -> Any:
    result, emit = _ATTRIBUTES[name]
    return emit(ArrayFields(context, builder, kind, value), result(kind))


for _name in _ATTRIBUTES:
    lower_getattr(PackedArrayType, _name)(functools.partial(_lower_attribute, _name))


@type_callable(len)
def _type_len(context: Any) -> Any:
    return lambda array: types.intp if isinstance(array, PackedArrayType) and array.ndim else None


@lower_builtin(len, PackedArrayType)
def _len(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return ArrayFields(context, builder, signature.args[0], args[0]).shape[0]


@intrinsic
def view_storage(typing: Any, like: Any, storage: Any, offset: Any, shape: Any) -> Any:
    """View `storage` as a contiguous array with the width and dtype of the packed type `like`."""
    kind = like.instance_type.copy(ndim=len(shape), layout="C", mutable=storage.mutable)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sizes = cgutils.unpack_tuple(builder, args[3], kind.ndim)
        return _build(context, builder, kind, args[1], args[2], sizes, c_strides(builder, sizes))

    return kind(like, storage, types.intp, shape), emit


@intrinsic
def as_shape(typing: Any, shape: Any) -> Any:
    """Convert an integer, or a tuple of any integers, to a tuple of `intp`."""
    kinds = member_types(shape)
    if not all(isinstance(kind, types.Integer) for kind in kinds):
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = args if kinds == [shape] else cgutils.unpack_tuple(builder, args[0])
        pairs = zip(values, kinds, strict=True)
        return cgutils.pack_array(
            builder, [context.cast(builder, *p, types.intp) for p in pairs], INDEX
        )

    return types.UniTuple(types.intp, len(kinds))(shape), emit


@intrinsic
def bytes_needed(typing: Any, shape: Any, bits: Any) -> Any:
    """Return the size of the storage for a shape. Raise if a size is negative or overflows."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = args[1]
        for size in cgutils.unpack_tuple(builder, args[0], len(shape)):
            negative = cgutils.is_neg_int(builder, size)
            raise_if(context, builder, negative, "negative dimensions are not allowed")
            total, overflow = cgutils.unpack_tuple(builder, builder.smul_with_overflow(total, size))
            raise_if(context, builder, overflow, "the packed array is too big")
        return builder.lshr(builder.add(total, INDEX(7)), INDEX(3))

    return types.intp(shape, types.intp), emit


def _pad_left(values: Sequence[Any], count: int, filler: int) -> list[Any]:
    return [ir.Constant(INDEX, filler)] * (count - len(values)) + list(values)


@intrinsic
def broadcast_shapes(typing: Any, left: Any, right: Any) -> Any:
    """Return the shape that two shapes broadcast to. `broadcast` checks that they can."""
    ndim = max(len(left), len(right))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second = (_pad_left(cgutils.unpack_tuple(builder, arg), ndim, 1) for arg in args)
        sizes = [
            builder.select(builder.icmp_signed("==", one, INDEX(1)), other, one)
            for one, other in zip(first, second, strict=True)
        ]
        return cgutils.pack_array(builder, sizes, INDEX)

    return types.UniTuple(types.intp, ndim)(left, right), emit


@intrinsic
def broadcast(typing: Any, array: Any, shape: Any) -> Any:
    """Return a read-only view in this shape. Like assignment, drop extra leading axes of size 1."""
    kind = array.copy(ndim=len(shape), layout="A", mutable=False)
    ndim = max(array.ndim, kind.ndim)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fields = ArrayFields(context, builder, array, args[0])
        sizes, strides = cgutils.unpack_tuple(builder, args[1], kind.ndim), []
        axes = (
            _pad_left(fields.shape, ndim, 1),
            _pad_left(fields.strides, ndim, 0),
            _pad_left(sizes, ndim, 1),
        )
        for size, stride, wanted in zip(*axes, strict=True):
            several = builder.icmp_signed("!=", size, INDEX(1))
            wrong = builder.and_(several, builder.icmp_signed("!=", size, wanted))
            raise_if(context, builder, wrong, "the shapes cannot be broadcast together")
            strides.append(builder.select(several, stride, INDEX(0)))
        return fields.view(kind, fields.offset, sizes, strides[ndim - kind.ndim :])

    return kind(array, shape), emit


@intrinsic
def as_bytes(typing: Any, array: Any) -> Any:
    """View a contiguous NumPy array as bytes."""
    kind = types.Array(types.uint8, 1, "C", readonly=not array.mutable)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_helper(builder, array, args[0])
        count = builder.mul(source.nitems, source.itemsize)
        return build_1d_array(context, builder, kind, source, source.data, count)

    return kind(array), emit
