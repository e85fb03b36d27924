"""This module defines the Numba types of packed arrays, with their boxing and unboxing."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numba import TypingError, from_dtype, types
from numba.extending import (
    NativeValue,
    box,
    lower_cast,
    make_attribute_wrapper,
    models,
    register_model,
    typeof_impl,
    unbox,
)

from ast_tools.numba_api.extending import Conversion, Purpose, as_dtype, cgutils, lower_constant
from ast_tools.packed.array import Packed, PackedArray, assemble
from ast_tools.packed.geometry import View


class PackedArrayType(types.IterableType):
    """The Numba type of a `PackedArray`.

    It is not a `types.Array`, because Numba's code for those would treat each byte as an element.
    """

    def __init__(
        self, packed_bits: int, dtype: Any, ndim: int, layout: Any = "C", mutable: bool = True
    ) -> None:
        self.packed_bits, self.dtype, self.ndim = packed_bits, dtype, ndim
        self.layout, self.mutable = layout, mutable
        access = "" if mutable else "readonly "
        super().__init__(f"{access}packed({dtype}, {packed_bits} bit, {ndim}d, {layout})")

    @property
    def key(self) -> tuple[Any, ...]:
        return self.packed_bits, self.dtype, self.ndim, self.layout, self.mutable

    def copy(self, **changes: Any) -> PackedArrayType:
        names = "packed_bits", "dtype", "ndim", "layout", "mutable"
        return PackedArrayType(**dict(zip(names, self.key, strict=True)) | changes)

    @property
    def unpacked_type(self) -> Any:
        """The NumPy array type with the same dtype, rank, layout and mutability."""
        return types.Array(self.dtype, self.ndim, self.layout, readonly=not self.mutable)

    @property
    def contiguous_type(self) -> PackedArrayType:
        """The type of a copy: contiguous and writable."""
        return self.copy(layout="C", mutable=True)

    @property
    def storage_type(self) -> Any:
        return types.Array(types.uint8, 1, "C", readonly=not self.mutable)

    @property
    def shape_type(self) -> Any:
        return types.UniTuple(types.intp, self.ndim)

    @property
    def iterator_type(self) -> PackedIteratorType:
        return PackedIteratorType(self)

    def footprint(self, context: Any, builder: Any, value: Any) -> Any:
        """Emit the fields of a `runtime.footprints.Footprint`, for the overlap guards."""
        array, bits = context.make_helper(builder, self, value), cgutils.intp_t(self.packed_bits)
        data = context.make_helper(builder, self.storage_type, array.storage).data
        base = builder.shl(builder.ptrtoint(data, cgutils.intp_t), cgutils.intp_t(3))
        shape, strides = (cgutils.unpack_tuple(builder, t) for t in (array.shape, array.strides))
        start = builder.add(base, builder.mul(array.offset, bits))
        return start, shape, [builder.mul(stride, bits) for stride in strides], bits

    def unify(self, context: Any, other: Any) -> PackedArrayType | None:
        if not isinstance(other, PackedArrayType) or self.contiguous_type != other.contiguous_type:
            return None
        layout = self.layout if self.layout == other.layout else "A"
        return self.copy(layout=layout, mutable=self.mutable and other.mutable)

    def can_convert_to(self, context: Any, other: Any) -> Any:
        return Conversion.safe if self.unify(context, other) == other else None


class PackedIteratorType(types.SimpleIteratorType):
    """An iterator over the first axis, which yields elements or rows."""

    def __init__(self, array: PackedArrayType) -> None:
        if array.ndim == 0:
            raise TypingError("cannot iterate over an array with no dimensions")
        self.array = array
        item = array.dtype if array.ndim == 1 else array.copy(ndim=array.ndim - 1)
        super().__init__(f"iter({array})", item)


class EncodingType(types.Dummy):
    """The Numba type of a `Packed`. The width is part of the type, so a value holds nothing."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        super().__init__(f"Packed({bits})")


# These two caches also keep the types alive, which Numba's dispatch by type code relies on.
@functools.cache
def array_type(bits: int, dtype: np.dtype, ndim: int, layout: str, mutable: bool) -> Any:
    return PackedArrayType(bits, from_dtype(dtype), ndim, layout, mutable)


@functools.cache
def encoding_type(bits: int) -> EncodingType:
    return EncodingType(bits)


class _TypeOfArray:
    """A descriptor that computes an array's Numba type once, and stores it on the instance.

    Before Python 3.12, `functools.cached_property` holds a lock that a fork could leave locked.
    """

    def __get__(self, array: Any, owner: type) -> Any:
        if array is None:
            return self
        layout = "C" if array._view.is_contiguous() else "A"
        mutable = array._storage.flags.writeable
        array._numba_type_ = array_type(array._bits, array.dtype, array.ndim, layout, mutable)
        return array._numba_type_


# Numba's dispatcher reads this attribute from C, which is far quicker than a call of `typeof`.
PackedArray._numba_type_ = _TypeOfArray()  # type: ignore[attr-defined]
Packed._numba_type_ = property(lambda self: encoding_type(self.bits))  # type: ignore[attr-defined]


def _view_members(kind: PackedArrayType) -> list[tuple[str, Any]]:
    return [("offset", types.intp), ("shape", kind.shape_type), ("strides", kind.shape_type)]


@register_model(PackedArrayType)
class _ArrayModel(models.StructModel):
    def __init__(self, manager: Any, kind: PackedArrayType) -> None:
        super().__init__(manager, kind, [("storage", kind.storage_type), *_view_members(kind)])


@register_model(PackedIteratorType)
class _IteratorModel(models.StructModel):
    def __init__(self, manager: Any, kind: PackedIteratorType) -> None:
        member_types = [("index", types.EphemeralPointer(types.intp)), ("array", kind.array)]
        super().__init__(manager, kind, member_types)


register_model(EncodingType)(models.OpaqueModel)

make_attribute_wrapper(PackedArrayType, "shape", "shape")
for _member in ("storage", "offset", "strides"):
    make_attribute_wrapper(PackedArrayType, _member, f"_{_member}")


@lower_cast(PackedArrayType, PackedArrayType)
def _cast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return value


@unbox(PackedArrayType)
def _unbox_array(kind: PackedArrayType, source: Any, c: Any) -> Any:
    array = c.context.make_helper(c.builder, kind)
    storage, view = (c.pyapi.object_getattr_string(source, name) for name in ("_storage", "_view"))
    failed = cgutils.alloca_once_value(c.builder, cgutils.true_bit)
    found = [cgutils.is_not_null(c.builder, part) for part in (storage, view)]
    with c.builder.if_then(c.builder.and_(*found), likely=True):
        place = c.unbox(types.Tuple([member for _, member in _view_members(kind)]), view)
        with c.builder.if_then(c.builder.not_(place.is_error), likely=True):
            data = c.unbox(kind.storage_type, storage)
            array.storage = data.value
            array.offset, array.shape, array.strides = cgutils.unpack_tuple(c.builder, place.value)
            c.builder.store(data.is_error, failed)
    c.pyapi.decref(storage)
    c.pyapi.decref(view)
    return NativeValue(array._getvalue(), is_error=c.builder.load(failed))


# Cached machine code refers to this function by name.
def _boxed(bits: int, dtype: str, parts: tuple[Any, ...]) -> PackedArray:
    return assemble(parts[0], bits, np.dtype(dtype), View(*parts[1:]))


def _emit_python_constant(c: Any, value: object) -> Any:
    return c.pyapi.unserialize(c.pyapi.serialize_object(value))


@box(PackedArrayType)
def _box_array(kind: PackedArrayType, value: Any, c: Any) -> Any:
    member_types = types.Tuple([kind.storage_type, *(member for _, member in _view_members(kind))])
    values = cgutils.unpack_tuple(c.builder, value, len(member_types))
    parts = c.box(member_types, c.context.make_tuple(c.builder, member_types, values))
    build_array = _emit_python_constant(
        c, functools.partial(_boxed, kind.packed_bits, as_dtype(kind.dtype).name)
    )
    result = c.pyapi.call_function_objargs(build_array, [parts])
    c.pyapi.decref(build_array)
    c.pyapi.decref(parts)
    return result


@lower_constant(PackedArrayType)
def _array_constant(context: Any, builder: Any, kind: PackedArrayType, value: PackedArray) -> Any:
    array = context.make_helper(builder, kind)
    array.storage = context.make_constant_array(builder, kind.storage_type, value._storage)
    array.offset = context.get_constant(types.intp, value._view.offset)
    array.shape = context.get_constant_generic(builder, kind.shape_type, value.shape)
    array.strides = context.get_constant_generic(builder, kind.shape_type, value._view.strides)
    return array._getvalue()


@typeof_impl.register(PackedArray)
def _typeof_array(value: Any, c: Any) -> PackedArrayType:
    # A global packed array is frozen into the code, so it is read-only, as a NumPy array is.
    kind = value._numba_type_
    return kind.copy(mutable=False) if c.purpose == Purpose.constant else kind


@unbox(EncodingType)
def _unbox_encoding(kind: EncodingType, source: Any, c: Any) -> Any:
    return NativeValue(c.context.get_dummy_value())


@box(EncodingType)
def _box_encoding(kind: EncodingType, value: Any, c: Any) -> Any:
    return _emit_python_constant(c, Packed(kind.bits))


@lower_constant(EncodingType)
def _encoding_constant(context: Any, builder: Any, kind: EncodingType, value: Packed) -> Any:
    return context.get_dummy_value()
