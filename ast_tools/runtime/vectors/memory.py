"""This module compiles vector loads and stores, choosing instructions by the index pattern.

A unit-stride ramp becomes one contiguous access, a short stride a wider load and a shuffle, and
anything else a scalar access for each lane, or a masked gather or scatter.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

from llvmlite import ir
from numba import TypingError, types

from ast_tools.host.target import host
from ast_tools.numba_api.extending import cgutils
from ast_tools.runtime.lowering import field_reader
from ast_tools.runtime.vectors.builder import I8, I32, I64, VectorBuilder, zero
from ast_tools.runtime.vectors.model import (
    Lanes,
    Plan,
    Ramp,
    Value,
    Vector,
    common_count,
    element_of,
    require_element,
    require_mask,
    wrap_int64,
)
from ast_tools.runtime.vectors.transfers import Reader, Writer

_WIDEST_SHUFFLED_STEP = 4  # Up to this step, loading the gaps too beats loading lane by lane.
_CHANNELS = 3  # Reading one channel of an RGB image has a shuffle of its own.
_MOST_UNROLLED_LANES = 64


def member_types(kind: Any) -> tuple[Any, ...]:
    """Return the member types of a tuple type. Any other type counts as a tuple of one."""
    return tuple(cast(Any, kind)) if isinstance(kind, types.BaseTuple) else (kind,)


def index_types(array: Any, index: Any) -> tuple[Any, ...]:
    """Check an index against an array, and return its type along each axis."""
    if not isinstance(array, types.Array) and not _is_packed(array):
        raise TypingError(f"expected an array, not {array}")
    kinds = member_types(index)
    if len(kinds) != array.ndim or not all(isinstance(element_of(k), types.Integer) for k in kinds):
        raise TypingError(f"expected one integer index for each of {array.ndim} axes, not {index}")
    return kinds


def index_values(builder: Any, index: Value) -> list[Value]:
    if not isinstance(index.type, types.BaseTuple):
        return [index]
    return [
        Value(kind, builder.extract_value(index.llvm, n))
        for n, kind in enumerate(member_types(index.type))
    ]


def load_run(typer: Any, array: Any, index: Any, mask: Any) -> Plan:
    count = _check_access(array, index, mask, types.literal(True))

    def generate(context: Any, builder: Any, source: Value, at: Value, active: Value) -> Any:
        emit = VectorBuilder(context, builder, count)
        reader = Reader(emit, context.get_data_type(array.dtype))
        lanes = _make_access(emit, source, reader).run_if_consecutive(at, emit.mask(active))
        return emit.from_memory(lanes, array.dtype)

    return Vector(array.dtype, count), generate


def load(typer: Any, array: Any, index: Any, mask: Any, wrap: Any) -> Plan:
    count = _check_access(array, index, mask, wrap)

    def generate(
        context: Any, builder: Any, source: Value, at: Value, active: Value, _: Any
    ) -> Any:
        emit = VectorBuilder(context, builder, count)
        reader = Reader(emit, context.get_data_type(array.dtype))
        lanes = _make_access(emit, source, reader).run(at, emit.mask(active), wrap.literal_value)
        return emit.from_memory(lanes, array.dtype)

    return Vector(array.dtype, count), generate


def store(typer: Any, array: Any, index: Any, value: Any, mask: Any, wrap: Any) -> Plan:
    count = _check_access(array, index, mask, wrap, value)
    require_element(value)
    if not array.mutable:
        raise TypingError("cannot store into a read-only array")

    def generate(
        context: Any, builder: Any, into: Value, at: Value, stored: Value, active: Value, _: Any
    ) -> None:
        emit = VectorBuilder(context, builder, count)
        lanes = emit.to_memory(emit.vector(stored, array.dtype))
        _make_access(emit, into, Writer(emit, lanes)).run(at, emit.mask(active), wrap.literal_value)

    return types.none, generate


def compress(typer: Any, array: Any, index: Any, value: Any, mask: Any) -> Plan:
    count = _check_access(array, index, mask, types.literal(False), value)
    require_element(value)
    moving = [kind for kind in member_types(index) if isinstance(kind, Lanes)]
    if not array.mutable or _is_packed(array) or [*map(type, moving)] != [Ramp]:
        raise TypingError("compress takes a plain array that can be written, and one ramp")

    def generate(
        context: Any, builder: Any, into: Value, at: Value, stored: Value, active: Value
    ) -> None:
        emit = VectorBuilder(context, builder, count)
        writer = Writer(emit, emit.to_memory(emit.vector(stored, array.dtype)))
        access = _Access(emit, into, writer)
        first, stride, _ = access.ramp(index_values(builder, at))
        writer.compress(
            lambda n: access.address(first, builder.mul(n, stride)), emit.vector(active)
        )

    return types.none, generate


def _check_access(array: Any, index: Any, mask: Any, wrap: Any, *others: Any) -> int:
    kinds = index_types(array, index)
    require_element(array.dtype)
    if mask != types.none:
        require_mask(mask)
    if not isinstance(wrap, types.BooleanLiteral):
        raise TypingError("wrap must be the constant True or False")
    if not any(isinstance(kind, Lanes) for kind in kinds):
        raise TypingError("at least one index must be a vector")
    return common_count((*kinds, mask, *others))


def _is_packed(array: Any) -> bool:
    return hasattr(array, "packed_bits")


def _make_access(
    emit: VectorBuilder, array: Value, transfer: Reader | Writer
) -> _Access | _PackedAccess:
    return (_PackedAccess if _is_packed(array.type) else _Access)(emit, array, transfer)


class _PackedAccess:
    """A load or store of a packed array. Its elements have no addresses, so each lane indexes."""

    def __init__(self, emit: VectorBuilder, array: Value, transfer: Reader | Writer) -> None:
        self.emit, self.array, self.transfer = emit, array, transfer

    def run(self, index: Value, mask: Any, wrap: bool = True) -> Any:
        emit, array, dtype = self.emit, self.array, self.array.type.dtype
        context, builder = emit.context, emit.builder
        axes = [emit.spill(emit.vector(x, types.int64)) for x in index_values(builder, index)]
        key, buffer = types.UniTuple(types.int64, len(axes)), self.transfer.buffer()
        with emit.each_lane(mask) as lane:
            places = [builder.load(builder.gep(axis, [lane])) for axis in axes]
            at, slot = context.make_tuple(builder, key, places), builder.gep(buffer, [lane])
            if isinstance(self.transfer, Reader):
                get = context.get_function(operator.getitem, dtype(array.type, key))
                context.pack_value(builder, dtype, get(builder, (array.llvm, at)), slot)
            else:
                put = context.get_function(operator.setitem, types.none(array.type, key, dtype))
                put(builder, (array.llvm, at, context.unpack_value(builder, dtype, slot)))
        return self.transfer.result(buffer)

    run_if_consecutive = run


class _Access:
    """One load or store. This finds the lanes' addresses, and `transfer` moves the data."""

    def __init__(self, emit: VectorBuilder, array: Value, transfer: Reader | Writer) -> None:
        context, builder = emit.context, emit.builder
        self.emit, self.builder, self.layout = emit, builder, array.type.layout
        self.transfer, self.item = transfer, transfer.item
        self.size = context.get_abi_sizeof(self.item)
        self.field = field_reader(context, builder, array.type, array.llvm)
        self.data = self.field("data")
        self.shape = cgutils.unpack_tuple(builder, self.field("shape"))
        axes = range(array.type.ndim)
        self.dense_axis = {"C": axes[-1], "F": 0}.get(self.layout)
        if self.dense_axis is None:
            self.strides = cgutils.unpack_tuple(builder, self.field("strides"))
        else:
            # Compute the strides from the shape, so that LLVM sees the unit stride.
            self.strides, stride = [None for _ in axes], I64(1)
            for axis in reversed(axes) if self.layout == "C" else axes:
                self.strides[axis], stride = stride, builder.mul(stride, self.shape[axis])
        # Offsets count units: items if the array is contiguous, and otherwise bytes.
        self.unit = I8 if self.dense_axis is None else self.item
        self.unit_size = context.get_abi_sizeof(self.unit)
        self.masks_natively = host().has_masks or (host().vector_bytes >= 32 and self.size >= 4)

    def run(self, index: Value, mask: Any, wrap: bool) -> Any:
        emit, builder, indices = self.emit, self.builder, index_values(self.builder, index)
        ramps = [value for value in indices if isinstance(value.type, Ramp)]
        if emit.context.enable_boundscheck:
            self._check_bounds(indices, mask)
            wrap = True
        if any(isinstance(value.type, Vector) for value in indices):
            return self._emit_scattered(*self._offsets(indices, wrap), mask, None)
        if not wrap:
            return self._emit_strided(indices, mask)
        signs = I64(0)  # This becomes negative if the least lane of any ramp is.
        for ramp in ramps:
            reach = wrap_int64(min(ramp.type.step, 0) * (emit.count - 1))
            signs = builder.or_(signs, builder.add(ramp.llvm, I64(reach)))
        return emit.branch(
            builder.icmp_signed(">=", signs, I64(0)),
            lambda: self._emit_strided(indices, mask),
            lambda: self._emit_lane_loop(*self._offsets(indices, wrap=True), mask),
        )

    def run_if_consecutive(self, index: Value, mask: Any) -> Any:
        emit, builder, indices = self.emit, self.builder, index_values(self.builder, index)
        axes = [axis for axis, value in enumerate(indices) if isinstance(value.type, Lanes)]
        if len(axes) > 1 or emit.context.enable_boundscheck:
            return self.run(index, mask, wrap=True)
        positions = emit.vector(indices[axes[0]], types.int64)
        first = builder.extract_element(positions, I32(0))
        expected = builder.add(emit.splat(first), emit.multiples(1))
        broken = emit.any(builder.icmp_signed("!=", positions, expected), mask)
        ramp = list(indices)
        ramp[axes[0]] = Value(Ramp(emit.count, 1), first)
        return emit.branch(
            builder.and_(builder.not_(broken), builder.icmp_signed(">=", first, I64(0))),
            lambda: self._emit_strided(ramp, mask),
            lambda: self._emit_lane_loop(*self._offsets(indices, wrap=True), mask),
        )

    def _position(self, axis: int, index: Value, wrap: bool) -> Any:
        """Emit an index as an int64 scalar or vector, counted from the end where it is negative."""
        emit, builder, length = self.emit, self.builder, self.shape[axis]
        if isinstance(index.type, Lanes):
            position, length = emit.vector(index, types.int64), emit.splat(length)
        else:
            position = emit.context.cast(builder, index.llvm, index.type, types.int64)
        if not element_of(index.type).signed or (isinstance(index.type, Ramp) and not wrap):
            return position
        negative = builder.icmp_signed("<", position, zero(position))
        return builder.select(negative, builder.add(position, length), position)

    def _check_bounds(self, indices: Sequence[Value], mask: Any) -> None:
        emit, builder = self.emit, self.builder
        for axis, index in enumerate(indices):
            position = self._position(axis, index, wrap=True)
            if not isinstance(index.type, Lanes):
                position = emit.splat(position)
            outside = builder.icmp_unsigned(">=", position, emit.splat(self.shape[axis]))
            with builder.if_then(emit.any(outside, mask), likely=False):
                message = ("index is out of bounds",)
                emit.context.call_conv.return_user_exc(builder, IndexError, message)

    def address(self, origin: Any, offset: Any) -> Any:
        """Emit the address `offset` units from `origin`."""
        origin = self.builder.bitcast(origin, self.unit.as_pointer())
        address = self.builder.gep(origin, [offset])
        return self.builder.bitcast(address, self.item.as_pointer())

    def _offsets(self, indices: Sequence[Value], wrap: bool) -> tuple[Any, Any]:
        """Emit the address that the scalar indices give, and each lane's offset from it."""
        emit, builder = self.emit, self.builder
        shared, offsets = I64(0), ir.Constant(emit.vector_of(I64), None)
        for axis, index in enumerate(indices):
            position, stride = self._position(axis, index, wrap), self.strides[axis]
            if isinstance(index.type, Lanes):
                offsets = builder.add(offsets, builder.mul(position, emit.splat(stride)))
            else:
                shared = builder.add(shared, builder.mul(position, stride))
        return self.address(self.data, shared), offsets

    def ramp(self, indices: Sequence[Value]) -> tuple[Any, Any, dict[int, int]]:
        """Emit the first lane's address, the offset from lane to lane, and each axis's step."""
        builder = self.builder
        start, stride, steps = I64(0), I64(0), {}
        for axis, index in enumerate(indices):
            if isinstance(index.type, Ramp):
                position, steps[axis] = index.llvm, index.type.step
                stride = builder.add(stride, builder.mul(I64(steps[axis]), self.strides[axis]))
            else:
                position = self._position(axis, index, wrap=True)
            start = builder.add(start, builder.mul(position, self.strides[axis]))
        return self.address(self.data, start), stride, steps

    def _emit_strided(self, indices: Sequence[Value], mask: Any) -> Any:
        emit, builder = self.emit, self.builder
        first, stride, steps = self.ramp(indices)

        def separate() -> Any:
            offsets = builder.mul(emit.multiples(1), emit.splat(stride))
            return self._emit_scattered(first, offsets, mask, stride)

        (axis, step), *others = steps.items()
        if others:
            return separate()
        if axis == self.dense_axis and abs(step) == 1:
            return self._emit_unit_stride(first, step, mask)
        shuffled = isinstance(self.transfer, Reader) and abs(step) <= _WIDEST_SHUFFLED_STEP
        if axis == self.dense_axis and shuffled:
            return self._emit_shuffled(first, step, mask)
        if shuffled and self.size == 1 and self.layout == "C" and axis == len(self.shape) - 2:
            pixels = builder.icmp_signed("==", self.strides[axis], I64(_CHANNELS))
            spaced = step * _CHANNELS
            return emit.branch(pixels, lambda: self._emit_shuffled(first, spaced, mask), separate)
        if self.dense_axis is None and abs(step) == 1:
            dense = builder.icmp_signed("==", self.strides[axis], I64(self.size))
            return emit.branch(dense, lambda: self._emit_unit_stride(first, step, mask), separate)
        return separate()

    def _emit_unit_stride(self, first: Any, step: int, mask: Any) -> Any:
        emit = self.emit
        block = self._block_pointer(first, step, emit.count)
        if mask is None:
            return self.transfer.contiguous(block, step)
        # A masked load is cheap, but a masked store is slow on AMD.
        if self.masks_natively and isinstance(self.transfer, Reader):
            return self.transfer.masked(block, step, mask)

        def looped() -> Any:
            return self._emit_lane_loop(first, I64(step * self.size // self.unit_size), mask)

        def partial() -> Any:
            if self.masks_natively:  # A masked store is slow even if no lane is active.
                return emit.branch(
                    emit.any(mask), lambda: self.transfer.masked(block, step, mask), lambda: None
                )
            if step == 1 and isinstance(self.transfer, Writer) and emit.count >= 16:
                bits = emit.bits(mask)
                gaps = self.builder.and_(bits, self.builder.add(bits, bits.type(1)))
                leading = self.builder.icmp_unsigned("==", gaps, zero(gaps))
                return emit.branch(leading, lambda: self._store_leading(first, bits), looped)
            return looped()

        return self._unmasked_or(partial, block, step, mask)

    def _store_leading(self, first: Any, bits: Any) -> None:
        """Store with one `memcpy` where the active lanes come first, as in a loop's tail."""
        count = self.emit.to_int64(self.builder.ctpop(bits))
        cgutils.raw_memcpy(self.builder, first, self.transfer.buffer(), count, self.size)

    def _unmasked_or(self, partial: Callable[[], Any], block: Any, step: int, mask: Any) -> Any:
        """Emit an unmasked access where that is safe at run time, and otherwise `partial()`.

        A load from a contiguous array is safe if the whole block lies within the array, and then
        drops the inactive lanes. Any other access is safe if every lane is active.
        """
        emit, builder = self.emit, self.builder
        if self.dense_axis is None or not isinstance(self.transfer, Reader):
            return emit.branch(
                emit.all(mask), lambda: self.transfer.contiguous(block, step), partial
            )
        offset = builder.sub(builder.ptrtoint(block, I64), builder.ptrtoint(self.data, I64))
        last = builder.sub(self.field("nitems"), I64(block.type.pointee.count))
        spare = builder.mul(last, I64(self.size))
        inside = builder.and_(
            builder.icmp_signed(">=", offset, I64(0)), builder.icmp_signed("<=", offset, spare)
        )

        def active() -> Any:
            lanes = self.transfer.contiguous(block, step)
            return builder.select(mask, lanes, zero(lanes))

        return emit.branch(inside, active, partial)

    def _block_pointer(self, first: Any, step: int, length: int) -> Any:
        """Point to the `length` items that start at `first` and run in the direction of `step`."""
        lowest = self.builder.gep(first, [I64(1 - length)]) if step < 0 else first
        return self.builder.bitcast(lowest, ir.VectorType(self.item, length).as_pointer())

    def _emit_shuffled(self, first: Any, step: int, mask: Any) -> Any:
        """Read the gaps between the lanes too, and drop them."""
        emit = self.emit
        block = self._block_pointer(first, step, abs(step) * (emit.count - 1) + 1)
        if mask is None:
            return self.transfer.contiguous(block, step)
        return self._unmasked_or(
            lambda: self._emit_lane_loop(first, I64(step), mask), block, step, mask
        )

    def _emit_scattered(self, origin: Any, offsets: Any, mask: Any, stride: Any) -> Any:
        """Emit one scalar access for each lane, which on most CPUs beats a gather or scatter.

        Only a partial mask, on a CPU with cheap masks, uses those instructions.
        """
        emit, builder = self.emit, self.builder
        spacing = offsets if stride is None else stride
        if emit.count > _MOST_UNROLLED_LANES:
            return self._emit_lane_loop(origin, spacing, mask)

        def unrolled() -> Any:
            if stride is None:
                steps = [builder.extract_element(offsets, I32(n)) for n in range(emit.count)]
            else:
                steps = [builder.mul(stride, I64(n)) for n in range(emit.count)]
            return self.transfer.scalarized([self.address(origin, step) for step in steps])

        def partial() -> Any:
            if host().has_masks and self.size >= 4:
                scale = emit.splat(I64(self.unit_size))
                start = emit.splat(builder.ptrtoint(origin, I64))
                addresses = builder.add(start, builder.mul(offsets, scale))
                pointers = builder.inttoptr(addresses, emit.vector_of(self.item.as_pointer()))
                return self.transfer.indexed(pointers, mask)
            return self._emit_lane_loop(origin, spacing, mask)

        return unrolled() if mask is None else emit.branch(emit.all(mask), unrolled, partial)

    def _emit_lane_loop(self, origin: Any, spacing: Any, mask: Any) -> Any:
        """Emit a loop over the active lanes. `spacing` is a vector of offsets, or one stride."""
        emit, builder = self.emit, self.builder
        offsets = emit.spill(spacing) if isinstance(spacing.type, ir.VectorType) else None
        buffer = self.transfer.buffer()
        with emit.each_lane(mask) as lane:
            if offsets is None:
                offset = builder.mul(lane, spacing)
            else:
                offset = builder.load(builder.gep(offsets, [lane]))
            self.transfer.copy(self.address(origin, offset), builder.gep(buffer, [lane]))
        return self.transfer.result(buffer)
