"""`Reader` and `Writer` emit the loads and stores of a vector, once the addresses are known.

Both have the same methods. `contiguous` and `masked` take a block of adjacent items, `scalarized`
an address for every lane, and `indexed` a vector of addresses. `buffer`, `copy` and `result` serve
a loop over the lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from ast_tools.numba_api.extending import cgutils
from ast_tools.runtime.elementary.values import mangle
from ast_tools.runtime.vectors.builder import I1, I32, I64, VectorBuilder, call_intrinsic, zero

_UNALIGNED = I32(1)


def _memory_order(emit: VectorBuilder, lanes: Any, step: int) -> Any:
    """Convert between lane order and memory order, which a negative step reverses."""
    return lanes if step > 0 else emit.shuffle(reversed(range(emit.count)), lanes)


def _pad_for_mask(emit: VectorBuilder, block: Any, *vectors: Any) -> list[Any]:
    """Extend with zeros to a power of two: LLVM masks any other count one lane at a time."""
    count = emit.count
    if count.bit_count() == 1:
        return [block, *vectors]
    places = [min(lane, count) for lane in range(1 << (count - 1).bit_length())]
    wide = [emit.shuffle(places, vector, zero(vector)) for vector in vectors]
    kind = ir.VectorType(block.type.pointee.element, len(places))
    return [emit.builder.bitcast(block, kind.as_pointer()), *wide]


class Reader:
    """Loads lanes of LLVM type `item`. The inactive ones are zero."""

    def __init__(self, emit: VectorBuilder, item: Any) -> None:
        self.emit, self.builder, self.item = emit, emit.builder, item
        self.zeros = ir.Constant(emit.vector_of(item), None)

    def contiguous(self, block: Any, step: int) -> Any:
        count = self.emit.count
        length = abs(step) * (count - 1) + 1
        items = self.builder.load(block, align=1, typ=ir.VectorType(self.item, length))
        if step == 1:
            return items
        first = length - 1 if step < 0 else 0
        return self.emit.shuffle((first + lane * step for lane in range(count)), items)

    def masked(self, block: Any, step: int, mask: Any) -> Any:
        lanes = self._call(
            "load", *_pad_for_mask(self.emit, block, _memory_order(self.emit, mask, step))
        )
        return _memory_order(self.emit, self.emit.shuffle(range(self.emit.count), lanes), step)

    def scalarized(self, addresses: Sequence[Any]) -> Any:
        lanes = self.zeros
        for lane, address in enumerate(addresses):
            item = self.builder.load(address, align=1)
            lanes = self.builder.insert_element(lanes, item, I32(lane))
        return lanes

    def indexed(self, addresses: Any, mask: Any) -> Any:
        return self._call("gather", addresses, mask)

    def buffer(self) -> Any:
        return self.emit.spill(self.zeros)

    def copy(self, address: Any, slot: Any) -> None:
        self.builder.store(self.builder.load(address, align=1), slot)

    def result(self, buffer: Any) -> Any:
        return self.emit.reload(buffer, self.item)

    def _call(self, verb: str, place: Any, mask: Any) -> Any:
        kind = ir.VectorType(self.item, mask.type.count)
        name = f"masked.{verb}.{mangle(kind)}.{mangle(place.type)}"
        return call_intrinsic(self.builder, name, kind, place, _UNALIGNED, mask, kind(None))


class Writer:
    """Stores `lanes`. Where two share an address, the later wins."""

    def __init__(self, emit: VectorBuilder, lanes: Any) -> None:
        self.emit, self.builder = emit, emit.builder
        self.lanes, self.item = lanes, lanes.type.element

    def contiguous(self, block: Any, step: int) -> None:
        self.builder.store(_memory_order(self.emit, self.lanes, step), block, align=1)

    def masked(self, block: Any, step: int, mask: Any) -> None:
        ordered = (_memory_order(self.emit, vector, step) for vector in (self.lanes, mask))
        block, lanes, mask = _pad_for_mask(self.emit, block, *ordered)
        self._call("store", lanes, block, mask)

    def scalarized(self, addresses: Sequence[Any]) -> None:
        for lane, address in enumerate(addresses):
            item = self.builder.extract_element(self.lanes, I32(lane))
            self.builder.store(item, address, align=1)

    def indexed(self, addresses: Any, mask: Any) -> None:
        self._call("scatter", self.lanes, addresses, mask)

    def buffer(self) -> Any:
        return self.emit.spill(self.lanes)

    def copy(self, address: Any, slot: Any) -> None:
        self.builder.store(self.builder.load(slot), address, align=1)

    def compress(self, place: Callable[[Any], Any], mask: Any) -> None:
        """Store the `n`th active lane at the address `place(n)`."""
        emit, builder, buffer = self.emit, self.builder, self.buffer()

        def one_by_one() -> None:
            done = cgutils.alloca_once(builder, I64)
            builder.store(I64(0), done)
            with emit.each_lane(mask) as lane:
                self.copy(place(count := builder.load(done)), builder.gep(buffer, [lane]))
                builder.store(builder.add(count, I64(1)), done)

        if emit.count > 64:
            return one_by_one()
        bits = builder.zext(emit.bits(mask), I64)

        def without_branches() -> None:
            """Store every lane. The next active lane overwrites an inactive one."""
            last = builder.sub(I64(63), builder.ctlz(bits, I1(1)))
            steps, count = builder.xor(bits, builder.shl(I64(1), last)), I64(0)
            for lane in map(I64, range(emit.count - 1)):
                self.copy(place(count), builder.gep(buffer, [lane]))
                count = builder.add(count, builder.and_(builder.lshr(steps, lane), I64(1)))
            self.copy(place(count), builder.gep(buffer, [last]))

        many = builder.icmp_unsigned(">", builder.ctpop(bits), I64(emit.count // 4))
        emit.branch(many, without_branches, one_by_one)

    def result(self, buffer: Any) -> None:
        """Return nothing, since a store has no result."""

    def _call(self, verb: str, lanes: Any, place: Any, mask: Any) -> None:
        name = f"masked.{verb}.{mangle(lanes.type)}.{mangle(place.type)}"
        call_intrinsic(self.builder, name, ir.VoidType(), lanes, place, _UNALIGNED, mask)
