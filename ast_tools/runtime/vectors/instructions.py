"""`INSTRUCTIONS` maps scalar functions to vector instructions that give the same bits."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ast_tools.host.target import host
from ast_tools.runtime.vectors.builder import I1, I32, I64, VectorBuilder, zero
from ast_tools.runtime.vectors.model import Ramp, Value, Vector, element_of

_LONGEST_UNROLLED_POWER = 0x10000  # Past it, Numba calls `pow`.
_INT32_LIMIT = 2**30  # Offsets below this can be compared in 32-bit lanes.


@dataclass(frozen=True)
class Call:
    """A scalar call to be made on every lane, with the types that Numba chose for it."""

    emit: VectorBuilder
    arguments: tuple[Value, ...]
    parameters: tuple[Any, ...]
    result: Any
    mask: Any

    @property
    def builder(self) -> Any:
        return self.emit.builder

    @property
    def gives_float(self) -> bool:
        return isinstance(self.result, types.Float)

    def operand(self, position: int, element: Any = None) -> Any:
        """Cast an argument to its parameter's type, and then to `element` or the result's type."""
        parameter = self.parameters[position]
        lanes = self.emit.vector(self.arguments[position], parameter)
        return self.emit.cast(lanes, parameter, self.result if element is None else element)

    def operands(self) -> list[Any]:
        return [self.operand(position) for position in range(len(self.arguments))]

    def check_divisor(self, divisor: Any, message: str) -> Any:
        """Raise as the error model says if an active lane is zero. Return the zero lanes' mask."""
        is_zero = self.emit.compare("==", divisor, zero(divisor), self.result)
        model = self.emit.context.error_model
        if model.raise_on_fp_zero_division:
            with self.builder.if_then(self.emit.any(is_zero, self.mask), likely=False):
                model.fp_zero_division(self.builder, (message,))
        return is_zero


def cast(call: Call) -> Any:
    return call.operand(0)


def _arithmetic(instruction: str, call: Call) -> Any:
    name = f"f{instruction}" if call.gives_float else instruction
    return getattr(call.builder, name)(*call.operands())


def _shift(left: bool, call: Call) -> Any:
    builder, (value, amount) = call.builder, call.operands()
    # Scalar shifts take the amount modulo the width; vector shifts would give zero.
    amount = builder.and_(amount, call.emit.constant(amount, call.result.bitwidth - 1))
    shift = builder.shl if left else builder.ashr if call.result.signed else builder.lshr
    return shift(value, amount)


def _divide(call: Call) -> Any:
    dividend, divisor = call.operands()
    call.check_divisor(divisor, "division by zero")
    return call.builder.fdiv(dividend, divisor)


def _divide_quietly(call: Call) -> Any:
    """Emit NumPy's `divide`, which never raises."""
    return call.builder.fdiv(*call.operands()) if call.gives_float else None


def _floor_divide(remainder: bool, call: Call) -> Any:
    if call.gives_float:
        return None
    emit, builder, (x, y) = call.emit, call.builder, call.operands()
    is_constant = isinstance(call.arguments[1].type, types.Literal)
    if not remainder or is_constant or call.result.bitwidth < 64:
        return _divide_fast(remainder, call, x, y)
    # Integer division has no vector instruction, and `(j + 1) % n` seldom has to divide.
    small = builder.and_(builder.icmp_signed(">=", x, zero(x)), builder.icmp_signed("<", x, y))
    if not call.result.signed:
        small = builder.icmp_unsigned("<", x, y)
    return emit.branch(emit.all(small), lambda: x, lambda: _divide_fast(remainder, call, x, y))


def _divide_fast(remainder: bool, call: Call, x: Any, y: Any) -> Any:
    """Emit integer division, with a fast path for when every operand fits in 31 bits.

    Such operands divide exactly as doubles, for which there is a vector instruction.
    """
    emit, builder = call.emit, call.builder
    if x.type.element.width < 64:
        return _divide_integers(remainder, call, x, y)
    spread = builder.or_(x, builder.or_(y, builder.sub(y, emit.constant(y, 1))))
    small = builder.icmp_unsigned("<", spread, emit.constant(x, 2**31))

    def fast_path() -> Any:
        halves = emit.vector_of(ir.IntType(32))
        top, bottom = builder.trunc(x, halves), builder.trunc(y, halves)
        if isinstance(call.arguments[1].type, types.Literal):  # LLVM makes this a multiplication.
            quotient = builder.udiv(top, bottom)
        else:
            doubles = emit.vector_of(ir.DoubleType())
            # Adding 0.5 keeps the floor right when `fastmath` loosens the division.
            dividend = builder.sitofp(top, doubles)
            dividend = builder.fadd(dividend, emit.constant(dividend, 0.5))
            ratio = builder.fdiv(dividend, builder.sitofp(bottom, doubles))
            quotient = builder.fptosi(ratio, halves)
        result = builder.sub(top, builder.mul(quotient, bottom)) if remainder else quotient
        return builder.zext(result, x.type)

    return emit.branch(emit.all(small), fast_path, lambda: _divide_integers(remainder, call, x, y))


def _divide_integers(remainder: bool, call: Call, x: Any, y: Any) -> Any:
    emit, builder = call.emit, call.builder
    undefined = call.check_divisor(y, f"integer {'modulo' if remainder else 'division'} by zero")
    if call.result.signed:
        lowest = builder.icmp_signed("==", x, emit.constant(x, call.result.minval))
        overflows = builder.and_(lowest, builder.icmp_signed("==", y, emit.constant(y, -1)))
        undefined = builder.or_(undefined, overflows)
    # Numba gives zero where the instruction would trap, so those lanes divide 0 by 1 instead.
    x, y = builder.select(undefined, zero(x), x), builder.select(undefined, emit.constant(y, 1), y)
    if not call.result.signed:
        return (builder.urem if remainder else builder.udiv)(x, y)
    quotient = builder.sdiv(x, y)
    rest = builder.sub(x, builder.mul(quotient, y))
    rounded_up = builder.and_(
        builder.icmp_signed("!=", rest, zero(x)),
        builder.icmp_signed("<", builder.xor(rest, y), zero(x)),
    )
    if remainder:
        return builder.add(rest, builder.select(rounded_up, y, zero(y)))
    return builder.add(quotient, builder.sext(rounded_up, x.type))


def _power(call: Call) -> Any:
    literal = call.arguments[1].type
    if not isinstance(literal, types.IntegerLiteral):
        return None
    exponent = literal.literal_value
    if isinstance(call.parameters[1], types.Float) or not 0 <= exponent <= _LONGEST_UNROLLED_POWER:
        return None
    multiply = call.builder.fmul if call.gives_float else call.builder.mul
    square = call.operand(0)
    product = call.emit.constant(square, 1)
    while exponent:
        if exponent & 1:
            product = multiply(product, square)
        square, exponent = multiply(square, square), exponent >> 1
    return product


def _compare(relation: str, call: Call) -> Any:
    element = call.parameters[0]
    if call.parameters[1] != element:
        return None
    if element == types.int64 and (mask := _compare_ramps(relation, call)) is not None:
        return mask
    return call.emit.compare(relation, call.operand(0, element), call.operand(1, element), element)


def _compare_ramps(relation: str, call: Call) -> Any:
    """Compare ramps or scalars in 32 bits: lane offsets against the gap between first lanes."""
    emit, builder = call.emit, call.builder
    if any(isinstance(value.type, Vector) for value in call.arguments):
        return None
    steps = [value.type.step if isinstance(value.type, Ramp) else 0 for value in call.arguments]
    if sum(map(abs, steps)) * emit.count >= _INT32_LIMIT:
        return None
    left, right = (
        emit.context.cast(builder, value.llvm, element_of(value.type), types.int64)
        for value in call.arguments
    )
    gap = emit.math("ssub.sat", right, left)
    gap = emit.math("smin", emit.math("smax", gap, I64(-_INT32_LIMIT)), I64(_INT32_LIMIT))
    step = steps[0] - steps[1]
    if abs(step) == 1 and relation[0] in "<>" and emit.count <= 64 and host().has_masks:
        return _emit_prefix_mask(emit, relation, step, gap)
    offsets = emit.multiples(step, I32)
    return builder.icmp_signed(relation, offsets, emit.splat(builder.trunc(gap, I32)))


def _emit_prefix_mask(emit: VectorBuilder, relation: str, step: int, gap: Any) -> Any:
    """Emit the mask of the lanes where `lane * step` has the relation to `gap`, by a shift.

    LLVM would repeat a vector comparison inside every loop that uses it, at a cost in registers.
    """
    builder, word = emit.builder, ir.IntType(64 if emit.count < 64 else 128)
    leading = relation.startswith("<") == (step > 0)
    edge = builder.add(builder.mul(gap, I64(step)), I64(int(relation.endswith("=") == leading)))
    edge = emit.math("smin", emit.math("smax", edge, I64(0)), I64(emit.count))
    bits = builder.shl(word(-1), builder.zext(edge, word))
    bits = builder.trunc(builder.not_(bits) if leading else bits, ir.IntType(emit.count))
    return builder.bitcast(bits, emit.vector_of(I1))


def _negate(call: Call) -> Any:
    if call.gives_float:
        return call.builder.fneg(call.operand(0))
    # Numba negates an integer before it widens it, and a bool after.
    element = call.result if call.parameters[0] == types.boolean else call.parameters[0]
    lanes = call.operand(0, element)
    return call.emit.cast(call.builder.sub(zero(lanes), lanes), element, call.result)


def _invert(call: Call) -> Any:
    element = call.parameters[0]
    return call.emit.cast(call.builder.not_(call.operand(0, element)), element, call.result)


def _logical_not(call: Call) -> Any:
    return call.builder.not_(call.operand(0))


def _absolute(call: Call) -> Any:
    if call.parameters[0] != call.result or call.result == types.boolean:
        return None
    lanes = call.operand(0)
    if call.gives_float:
        return call.emit.math("fabs", lanes)
    negative = call.emit.compare("<", lanes, zero(lanes), call.result)
    return call.builder.select(negative, call.builder.sub(zero(lanes), lanes), lanes)


def _min_or_max(relation: str, call: Call) -> Any:
    """Emit Python's `min` or `max`: a later value wins only if it is strictly better."""
    emit, unify = call.emit, call.emit.context.typing_context.unify_types
    element, best = element_of(call.arguments[0].type), emit.vector(call.arguments[0])
    for value in call.arguments[1:]:
        common = unify(element, element_of(value.type))
        element, best, lanes = common, emit.cast(best, element, common), emit.vector(value, common)
        best = call.builder.select(emit.compare(relation, lanes, best, element), lanes, best)
    return emit.cast(best, element, call.result)


def _numpy_min_or_max(relation: str, call: Call) -> Any:
    """Emit NumPy's `minimum` or `maximum`, in which a NaN wins."""
    first, second = call.operands()
    keep = call.emit.compare(relation, first, second, call.result)
    if call.gives_float:
        keep = call.builder.or_(keep, call.builder.fcmp_unordered("uno", first, first))
    return call.builder.select(keep, first, second)


def _sign(call: Call) -> Any:
    """Emit NumPy's `sign` of a float, which leaves a zero or a NaN as it is."""
    if not call.gives_float:
        return None
    emit, lanes = call.emit, call.operand(0)
    signs = lanes
    for relation, sign in (("<", -1.0), (">", 1.0)):
        holds = emit.compare(relation, lanes, zero(lanes), call.result)
        signs = call.builder.select(holds, emit.constant(lanes, sign), signs)
    return signs


def _float_intrinsic(intrinsic: str, call: Call) -> Any:
    return call.emit.math(intrinsic, *call.operands()) if call.gives_float else None


def _round(intrinsic: str, call: Call) -> Any:
    element = call.parameters[0]
    if len(call.arguments) > 1 or not isinstance(element, types.Float):
        return None
    rounded = call.emit.math(intrinsic, call.operand(0, element))
    return call.emit.cast(rounded, element, call.result)


def _classify(relation: str, call: Call) -> Any:
    """Emit `isnan`, `isinf` or `isfinite`, by comparing the magnitude with infinity."""
    element = call.parameters[0]
    if not isinstance(element, types.Float):
        return None
    size = call.emit.math("fabs", call.operand(0, element))
    compare = call.builder.fcmp_unordered if relation == ">" else call.builder.fcmp_ordered
    return compare(relation, size, call.emit.constant(size, math.inf))


# Each entry emits the result's lanes, or returns None for types that it does not cover.
INSTRUCTIONS: dict[Any, Callable[[Call], Any]] = {
    operator.add: partial(_arithmetic, "add"),
    operator.sub: partial(_arithmetic, "sub"),
    operator.mul: partial(_arithmetic, "mul"),
    operator.and_: partial(_arithmetic, "and_"),
    operator.or_: partial(_arithmetic, "or_"),
    operator.xor: partial(_arithmetic, "xor"),
    operator.lshift: partial(_shift, True),
    operator.rshift: partial(_shift, False),
    operator.truediv: _divide,
    operator.floordiv: partial(_floor_divide, False),
    operator.mod: partial(_floor_divide, True),
    operator.pow: _power,
    operator.lt: partial(_compare, "<"),
    operator.le: partial(_compare, "<="),
    operator.gt: partial(_compare, ">"),
    operator.ge: partial(_compare, ">="),
    operator.eq: partial(_compare, "=="),
    operator.ne: partial(_compare, "!="),
    operator.neg: _negate,
    operator.invert: _invert,
    operator.not_: _logical_not,
    min: partial(_min_or_max, "<"),
    max: partial(_min_or_max, ">"),
    np.divide: _divide_quietly,
    np.sign: _sign,
    np.minimum: partial(_numpy_min_or_max, "<="),
    np.maximum: partial(_numpy_min_or_max, ">="),
    **dict.fromkeys((operator.pos, operator.truth, bool, int, float), cast),
    **dict.fromkeys((abs, np.absolute), _absolute),
    **dict.fromkeys((math.fabs, np.fabs), partial(_float_intrinsic, "fabs")),
    **dict.fromkeys((math.sqrt, np.sqrt), partial(_float_intrinsic, "sqrt")),
    **dict.fromkeys((math.copysign, np.copysign), partial(_float_intrinsic, "copysign")),
    **dict.fromkeys((math.floor, np.floor), partial(_round, "floor")),
    **dict.fromkeys((math.ceil, np.ceil), partial(_round, "ceil")),
    **dict.fromkeys((math.trunc, np.trunc), partial(_round, "trunc")),
    **dict.fromkeys((round, np.rint), partial(_round, "rint")),
    **dict.fromkeys((math.isnan, np.isnan), partial(_classify, ">")),
    **dict.fromkeys((math.isinf, np.isinf), partial(_classify, "==")),
    **dict.fromkeys((math.isfinite, np.isfinite), partial(_classify, "<")),
}
