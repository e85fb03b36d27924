"""`VectorBuilder` emits the LLVM instructions that every vector operation is built from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_cast

from ast_tools.host.target import host
from ast_tools.numba_api.extending import cgutils
from ast_tools.runtime.elementary.values import mangle
from ast_tools.runtime.vectors.model import Lanes, Ramp, Value, Vector, element_of, wrap_int64

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))


def call_intrinsic(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments)


def zero(like: Any) -> Any:
    return ir.Constant(like.type, None)


class VectorBuilder:
    """Emits instructions on vectors of `count` lanes."""

    def __init__(self, context: Any, builder: Any, count: int) -> None:
        self.context, self.builder, self.count = context, builder, count

    def vector_of(self, element: Any) -> Any:
        return ir.VectorType(element, self.count)

    def splat(self, scalar: Any) -> Any:
        single = ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined)
        single = self.builder.insert_element(single, scalar, I32(0))
        return self.builder.shuffle_vector(single, single, ir.Constant(self.vector_of(I32), None))

    def constant(self, like: Any, number: float) -> Any:
        return self.splat(like.type.element(number))

    def multiples(self, step: int, element: Any = I64) -> Any:
        """Return the constant vector 0, step, 2 * step, ..."""
        return self.vector_of(element)([wrap_int64(n * step) for n in range(self.count)])

    def shuffle(self, lanes: Iterable[int], first: Any, second: Any = None) -> Any:
        """Pick lanes by number from `first` and `second` laid end to end."""
        chosen = list(lanes)
        order = ir.VectorType(I32, len(chosen))(chosen)
        return self.builder.shuffle_vector(first, first if second is None else second, order)

    def math(self, name: str, *operands: Any) -> Any:
        kind = operands[0].type
        return call_intrinsic(self.builder, f"{name}.{mangle(kind)}", kind, *operands)

    def vector(self, value: Value, element: Any = None) -> Any:
        """Convert a scalar, ramp or vector to an LLVM vector, cast to `element` if given."""
        source = element_of(value.type)
        element = source if element is None else element
        if not isinstance(value.type, Lanes):
            return self.splat(self.context.cast(self.builder, value.llvm, value.type, element))
        lanes = value.llvm
        if isinstance(value.type, Ramp):
            lanes = self.builder.add(self.splat(lanes), self.multiples(value.type.step))
        return self.cast(lanes, source, element)

    def mask(self, value: Value) -> Any:
        """Convert an optional mask to an LLVM vector, or to None if it is absent."""
        return None if value.type == types.none else self.vector(value)

    def cast(self, lanes: Any, source: Any, element: Any) -> Any:
        """Apply Numba's scalar cast to every lane."""
        builder = self.builder
        if source == element:
            return lanes
        if element == types.boolean:
            return self.compare("!=", lanes, zero(lanes), source)
        kind = self.vector_of(self.context.get_value_type(element))
        if isinstance(source, types.Float):
            if isinstance(element, types.Integer):
                return self._truncate(lanes, element, kind)
            widen = element.bitwidth > source.bitwidth
            return (builder.fpext if widen else builder.fptrunc)(lanes, kind)
        signed = source != types.boolean and source.signed
        if isinstance(element, types.Float):
            return (builder.sitofp if signed else builder.uitofp)(lanes, kind)
        if element.bitwidth < lanes.type.element.width:
            return builder.trunc(lanes, kind)
        return (builder.sext if signed else builder.zext)(lanes, kind)

    def _truncate(self, floats: Any, element: Any, kind: Any) -> Any:
        # Go through a wider integer: out of range, scalar code wraps, but vector code may saturate.
        builder = self.builder
        if element.bitwidth < 32:
            return builder.trunc(builder.fptosi(floats, self.vector_of(I32)), kind)
        if element == types.uint32 and not self._converts_to_unsigned():
            return builder.trunc(builder.fptosi(floats, self.vector_of(I64)), kind)
        return (builder.fptosi if element.signed else builder.fptoui)(floats, kind)

    def _converts_to_unsigned(self) -> bool:
        """Whether the CPU converts floats to unsigned integers, as x86 does from AVX-512."""
        return not self.builder.module.triple.startswith("x86") or host().has_masks

    def compare(self, relation: str, left: Any, right: Any, element: Any) -> Any:
        builder = self.builder
        if isinstance(element, types.Float):
            compare = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        elif element != types.boolean and element.signed:
            compare = builder.icmp_signed
        else:
            compare = builder.icmp_unsigned
        return compare(relation, left, right)

    def bits(self, mask: Any) -> Any:
        """Convert a mask to one integer, with the first lane in the lowest bit."""
        return self.builder.bitcast(mask, ir.IntType(self.count))

    def to_int64(self, integer: Any) -> Any:
        return (self.builder.zext if integer.type.width < 64 else self.builder.trunc)(integer, I64)

    def any(self, mask: Any, among: Any = None) -> Any:
        bits = self.bits(mask if among is None else self.builder.and_(mask, among))
        return self.builder.icmp_unsigned("!=", bits, zero(bits))

    def all(self, mask: Any) -> Any:
        return self.builder.not_(self.any(self.builder.not_(mask)))

    def to_memory(self, lanes: Any) -> Any:
        """Widen bools to the byte that each takes in memory. Leave other lanes as they are."""
        if lanes.type.element == I1:
            return self.builder.zext(lanes, self.vector_of(I8))
        return lanes

    def from_memory(self, lanes: Any, element: Any) -> Any:
        return self.cast(lanes, types.uint8, element) if element == types.boolean else lanes

    def spill(self, lanes: Any) -> Any:
        """Copy lanes to the stack, where a loop can index them, and point at the first."""
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(ir.ArrayType(lanes.type.element, self.count))
            slot.align = 64
        self.builder.store(lanes, self.builder.bitcast(slot, lanes.type.as_pointer()), align=64)
        return self.builder.bitcast(slot, lanes.type.element.as_pointer())

    def reload(self, first: Any, element: Any) -> Any:
        kind = self.vector_of(element)
        return self.builder.load(self.builder.bitcast(first, kind.as_pointer()), align=64, typ=kind)

    @contextmanager
    def each_lane(self, mask: Any = None) -> Iterator[Any]:
        """Emit a run-time loop over the active lanes, in order, and yield the lane number."""
        builder = self.builder
        if mask is None:
            with cgutils.for_range(builder, I64(self.count)) as loop:
                yield loop.index
            return
        # Stepping from set bit to set bit has one branch to predict, and cannot be unrolled.
        word = ir.IntType(max(64, 1 << (self.count - 1).bit_length()))
        bits, before = builder.zext(self.bits(mask), word), builder.block
        test, body, done = (builder.append_basic_block(n) for n in ("lanes", "lane", "lanes.end"))
        builder.branch(test)
        builder.position_at_end(test)
        left = builder.phi(word)
        left.add_incoming(bits, before)
        builder.cbranch(builder.icmp_unsigned("!=", left, word(0)), body, done)
        builder.position_at_end(body)
        yield builder.trunc(builder.cttz(left, I1(1)), I64)
        left.add_incoming(builder.and_(left, builder.sub(left, word(1))), builder.block)
        builder.branch(test)
        builder.position_at_end(done)

    def branch(self, condition: Any, usual: Callable[[], Any], other: Callable[[], Any]) -> Any:
        """Emit `usual() if condition else other()`, where the condition is likely to hold."""
        builder, results = self.builder, []
        with builder.if_else(condition, likely=True) as sides:
            for side, generate in zip(sides, (usual, other), strict=True):
                with side:
                    results.append((generate(), builder.block))
        if results[0][0] is None:
            return None
        merged = builder.phi(results[0][0].type)
        for result, block in results:
            merged.add_incoming(result, block)
        return merged


@lower_cast(Lanes, Vector)
def _cast(context: Any, builder: Any, source: Lanes, vector: Vector, value: Any) -> Any:
    return VectorBuilder(context, builder, vector.count).vector(
        Value(source, value), vector.element
    )
