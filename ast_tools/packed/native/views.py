"""The offset, shape and strides of a packed array in compiled code, and views made from them."""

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


def members(kind: Any) -> list[Any]:
    """The types in a tuple, or any other type alone."""
    is_tuple = isinstance(kind, types.BaseTuple)
    return list(kind) if is_tuple else [kind]


class Parts:
    """A packed array's members as LLVM values."""

    def __init__(self, context: Any, builder: Any, kind: PackedArrayType, value: Any) -> None:
        self.context, self.builder, self.kind = context, builder, kind
        self.storage, self.offset, shape, strides = cgutils.unpack_tuple(builder, value, 4)
        self.shape = cgutils.unpack_tuple(builder, shape, kind.ndim)
        self.strides = cgutils.unpack_tuple(builder, strides, kind.ndim)
        if kind.layout == "C" and kind.ndim:
            self.strides[-1] = INDEX(1)

    def view(self, kind: Any, offset: Any, shape: Sequence[Any], strides: Sequence[Any]) -> Any:
        """A new reference to other elements of the same storage."""
        return build(self.context, self.builder, kind, self.storage, offset, shape, strides)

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
        """The lowest bit of the storage that the array holds, and one past the highest."""
        builder, low, high = self.builder, self.offset, self.builder.add(self.offset, INDEX(1))
        for size, stride in zip(self.shape, self.strides, strict=True):
            reach = builder.mul(builder.sub(size, INDEX(1)), stride)
            down = cgutils.is_neg_int(builder, reach)
            low = builder.add(low, builder.select(down, reach, INDEX(0)))
            high = builder.add(high, builder.select(down, INDEX(0), reach))
        bits = builder.select(self.is_empty(), INDEX(0), INDEX(self.kind.packed_bits))
        return [builder.mul(low, bits), builder.mul(high, bits)]


def build(
    context: Any, builder: Any, kind: Any, storage: Any, offset: Any, shape: Any, strides: Any
) -> Any:
    array = context.make_helper(builder, kind)
    array.storage, array.offset = storage, offset
    array.shape = cgutils.pack_array(builder, shape, INDEX)
    array.strides = cgutils.pack_array(builder, strides, INDEX)
    return impl_ret_borrowed(context, builder, kind, array._getvalue())


def c_strides(builder: Any, shape: Sequence[Any]) -> list[Any]:
    return [functools.reduce(builder.mul, shape[k + 1 :], INDEX(1)) for k in range(len(shape))]


def fail_if(context: Any, builder: Any, condition: Any, message: str) -> None:
    with builder.if_then(condition, likely=False):
        context.call_conv.return_user_exc(builder, ValueError, (message,))


def byte_array(context: Any, builder: Any, kind: Any, owner: Any, data: Any, count: Any) -> Any:
    """A new reference to a 1-D array over memory that the array `owner` keeps alive."""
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


def _nbytes(parts: Parts, result: Any) -> Any:
    bits = parts.builder.mul(parts.size(), INDEX(parts.kind.packed_bits))
    return parts.builder.lshr(parts.builder.add(bits, INDEX(7)), INDEX(3))


def _storage(parts: Parts, result: Any) -> Any:
    builder, (low, high) = parts.builder, parts.span()
    first, end = builder.lshr(low, INDEX(3)), builder.lshr(builder.add(high, INDEX(7)), INDEX(3))
    whole = parts.context.make_helper(builder, result, parts.storage)
    data = builder.gep(whole.data, [first])
    return byte_array(parts.context, builder, result, whole, data, builder.sub(end, first))


def _nothing(parts: Parts, result: Any) -> Any:
    return parts.context.get_dummy_value()


# Each attribute's type, given the array's, and its value.
_ATTRIBUTES: dict[str, tuple[Callable[[Any], Any], Callable[[Parts, Any], Any]]] = {
    "ndim": (lambda kind: types.intp, lambda parts, _: INDEX(parts.kind.ndim)),
    "size": (lambda kind: types.intp, lambda parts, _: parts.size()),
    "nbytes": (lambda kind: types.intp, _nbytes),
    "dtype": (lambda kind: types.DType(kind.dtype), _nothing),
    "encoding": (lambda kind: encoding_type(kind.packed_bits), _nothing),
    "storage": (lambda kind: kind.storage_type, _storage),
    "T": (
        lambda kind: kind.copy(layout="A") if kind.ndim > 1 else kind,
        lambda parts, kind: parts.view(kind, parts.offset, parts.shape[::-1], parts.strides[::-1]),
    ),
    "_contiguous": (lambda kind: types.boolean, lambda parts, _: parts.is_contiguous()),
}


@infer_getattr
class _Attributes(AttributeTemplate):
    key = PackedArrayType

    def generic_resolve(self, kind: PackedArrayType, name: str) -> Any:  # type: ignore[override]
        return _ATTRIBUTES[name][0](kind) if name in _ATTRIBUTES else None


def _lower_attribute(name: str, context: Any, builder: Any, kind: Any, value: Any) -> Any:
    result, emit = _ATTRIBUTES[name]
    return emit(Parts(context, builder, kind, value), result(kind))


for _name in _ATTRIBUTES:
    lower_getattr(PackedArrayType, _name)(functools.partial(_lower_attribute, _name))


@type_callable(len)
def _type_len(context: Any) -> Any:
    return lambda array: types.intp if isinstance(array, PackedArrayType) and array.ndim else None


@lower_builtin(len, PackedArrayType)
def _len(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return Parts(context, builder, signature.args[0], args[0]).shape[0]


@intrinsic
def over(typing: Any, like: Any, storage: Any, offset: Any, shape: Any) -> Any:
    """A contiguous array over `storage`, with the elements of the packed type `like`."""
    kind = like.instance_type.copy(ndim=len(shape), layout="C", mutable=storage.mutable)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sizes = cgutils.unpack_tuple(builder, args[3], kind.ndim)
        return build(context, builder, kind, args[1], args[2], sizes, c_strides(builder, sizes))

    return kind(like, storage, types.intp, shape), emit


@intrinsic
def as_shape(typing: Any, shape: Any) -> Any:
    """An integer or a tuple of any integers, as a tuple of `intp`."""
    kinds = members(shape)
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
    """The size of the storage for a shape, which is checked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = args[1]
        for size in cgutils.unpack_tuple(builder, args[0], len(shape)):
            negative = cgutils.is_neg_int(builder, size)
            fail_if(context, builder, negative, "negative dimensions are not allowed")
            total, overflow = cgutils.unpack_tuple(builder, builder.smul_with_overflow(total, size))
            fail_if(context, builder, overflow, "the packed array is too big")
        return builder.lshr(builder.add(total, INDEX(7)), INDEX(3))

    return types.intp(shape, types.intp), emit


def _padded(values: Sequence[Any], count: int, filler: int) -> list[Any]:
    return [ir.Constant(INDEX, filler)] * (count - len(values)) + list(values)


@intrinsic
def joint_shape(typing: Any, left: Any, right: Any) -> Any:
    """The shape that two shapes broadcast to, if they do: `broadcast` checks that."""
    ndim = max(len(left), len(right))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second = (_padded(cgutils.unpack_tuple(builder, arg), ndim, 1) for arg in args)
        sizes = [
            builder.select(builder.icmp_signed("==", one, INDEX(1)), other, one)
            for one, other in zip(first, second, strict=True)
        ]
        return cgutils.pack_array(builder, sizes, INDEX)

    return types.UniTuple(types.intp, ndim)(left, right), emit


@intrinsic
def broadcast(typing: Any, array: Any, shape: Any) -> Any:
    """A read-only view in this shape. As in an assignment, leading axes of one element may go."""
    kind = array.copy(ndim=len(shape), layout="A", mutable=False)
    ndim = max(array.ndim, kind.ndim)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = Parts(context, builder, array, args[0])
        sizes, strides = cgutils.unpack_tuple(builder, args[1], kind.ndim), []
        axes = (
            _padded(parts.shape, ndim, 1),
            _padded(parts.strides, ndim, 0),
            _padded(sizes, ndim, 1),
        )
        for size, stride, wanted in zip(*axes, strict=True):
            several = builder.icmp_signed("!=", size, INDEX(1))
            wrong = builder.and_(several, builder.icmp_signed("!=", size, wanted))
            fail_if(context, builder, wrong, "the shapes cannot be broadcast together")
            strides.append(builder.select(several, stride, INDEX(0)))
        return parts.view(kind, parts.offset, sizes, strides[ndim - kind.ndim :])

    return kind(array, shape), emit


@intrinsic
def bytes_of(typing: Any, array: Any) -> Any:
    """The bytes of a contiguous plain array."""
    kind = types.Array(types.uint8, 1, "C", readonly=not array.mutable)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_helper(builder, array, args[0])
        count = builder.mul(source.nitems, source.itemsize)
        return byte_array(context, builder, kind, source, source.data, count)

    return kind(array), emit
