"""This module compiles operators and calls on vectors.

Each lane gets the type and the bits of Numba's scalar code. A call uses vector instructions where
`instructions` has them, and is otherwise scalarized into a loop over the lanes.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from llvmlite import ir
from numba import TypingError, types

from ast_tools.numba_api.extending import cgutils, fold_arguments
from ast_tools.runtime.elementary import calls as elementary
from ast_tools.runtime.vectors.builder import I64, VectorBuilder, zero
from ast_tools.runtime.vectors.instructions import INSTRUCTIONS, Call, cast
from ast_tools.runtime.vectors.model import (
    ELEMENTS,
    Lanes,
    Plan,
    Ramp,
    Value,
    Vector,
    common_count,
    element_of,
    hull,
    lowered_by,
    require_element,
    require_mask,
)
from ast_tools.runtime.vectors.narrowing import result_interval, working_type

ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()
COMPARISONS = "lt le gt ge eq ne".split()
UNARY = "neg pos invert".split()

_SCALAR_COST = 5  # A scalar call of a function such as `exp` costs this many vector lanes.
_OPERATOR_SIGNATURES: dict[tuple[Any, ...], Any] = {}


def scalar_signature(typer: Any, function: Any, kinds: Sequence[Any]) -> Any:
    """Return the signature that Numba picks for one lane of a call. `function` is a type."""
    scalars = tuple(kind.element if isinstance(kind, Lanes) else kind for kind in kinds)
    call = typer.resolve_function_type(function, scalars, {})
    if call is None:
        raise TypingError(f"{function} cannot be called with {scalars}")
    require_element(call.return_type)
    return call


def operator_signature(typer: Any, operation: Any, kinds: Sequence[Any]) -> Any:
    """Return `scalar_signature` for an operator, cached, since each inference pass asks again."""
    key = (operation, *map(element_of, kinds))
    if key not in _OPERATOR_SIGNATURES:
        function = typer.resolve_value_type(operation)
        _OPERATOR_SIGNATURES[key] = scalar_signature(typer, function, key[1:])
    return _OPERATOR_SIGNATURES[key]


def emit_call(
    emit: VectorBuilder, function: Any, call: Any, arguments: Sequence[Value], mask: Any = None
) -> Any:
    """Call `function` on each active lane, with vector instructions where there are any."""
    result = element_of(call.return_type)
    if isinstance(function, types.NumberClass):
        instruction: Any = cast
    else:
        instruction = INSTRUCTIONS.get(getattr(function, "typing_key", None))
    elements = tuple(element_of(value.type) for value in arguments)
    if elementary.is_enabled(emit.context):
        if name := elementary.name_of(getattr(function, "typing_key", None), call.args, result):
            instruction = partial(_emit_elementary, name, function)
    if instruction is not None and ELEMENTS.issuperset(elements):
        # A variadic overload packs its parameters into a tuple, and casts none of them.
        parameters = tuple(map(element_of, call.args))
        if len(parameters) != len(elements) or not ELEMENTS.issuperset(parameters):
            parameters = elements
        whole = Call(emit, tuple(arguments), parameters, result, mask)
        narrow = working_type(function, call, [value.type for value in arguments])
        lanes = instruction(whole) if narrow is None else _emit_narrowed(instruction, whole, narrow)
        if lanes is not None:
            return lanes if mask is None else emit.builder.select(mask, lanes, zero(lanes))
    return _loop_over_lanes(emit, function, arguments, mask)


def _emit_elementary(name: str, function: Any, call: Call) -> Any:
    """Call a function of `math="vector"`. Under a sparse mask, call its identical scalar form."""
    emit, builder = call.emit, call.builder
    if name == "pow":
        exponent = call.arguments[1].llvm
        if by_roots := elementary.power_by_roots(emit.context, builder, call.operand(0), exponent):
            return by_roots

    def whole() -> Any:
        first, *others = call.operands()
        if call.mask is not None:  # An inactive lane's value might take a slow path.
            first = builder.select(call.mask, first, emit.constant(first, 0.5))
        return elementary.emit(emit.context, builder, name, first, *others)

    # Behind branches of their own, the `sin` and `cos` of one angle could not share a call.
    if call.mask is None or emit.count < _SCALAR_COST or name in ("sin", "cos"):
        return whole()
    active = builder.ctpop(emit.bits(call.mask))
    dense = builder.icmp_unsigned(">", active, active.type(emit.count // _SCALAR_COST))
    return emit.branch(
        dense, whole, lambda: _loop_over_lanes(emit, function, call.arguments, call.mask)
    )


def _emit_narrowed(instruction: Any, call: Call, element: Any) -> Any:
    """Run `instruction` on lanes of the narrower type `element`, and widen the result."""
    emit, kind = call.emit, Vector(element, call.emit.count)
    operands = tuple(Value(kind, emit.vector(value, element)) for value in call.arguments)
    result = types.boolean if call.result == types.boolean else element
    lanes = instruction(Call(emit, operands, (element,) * len(operands), result, call.mask))
    return emit.cast(lanes, result, call.result)


def _loop_over_lanes(
    emit: VectorBuilder, function: Any, arguments: Sequence[Value], mask: Any
) -> Any:
    context, builder = emit.context, emit.builder
    call = scalar_signature(context.typing_context, function, [value.type for value in arguments])
    result = element_of(call.return_type)
    stored = context.get_data_type(result)
    results = emit.spill(ir.Constant(emit.vector_of(stored), None))
    spilled = {
        position: emit.spill(emit.to_memory(emit.vector(value)))
        for position, value in enumerate(arguments)
        if isinstance(value.type, Lanes)
    }
    with emit.each_lane(mask) as lane:
        scalars = list(arguments)
        for position, first in spilled.items():
            element = arguments[position].type.element
            item = context.unpack_value(builder, element, builder.gep(first, [lane]))
            scalars[position] = Value(element, item)
        answer = context.get_function(function, call)(builder, _bind(emit, call, scalars))
        context.pack_value(builder, result, answer, builder.gep(results, [lane]))
    return emit.from_memory(emit.reload(results, stored), result)


def _bind(emit: VectorBuilder, call: Any, scalars: Sequence[Value]) -> Sequence[Any]:
    """Cast arguments to the parameters' types, fill in defaults and pack `*args`."""
    context, builder = emit.context, emit.builder

    def cast_all(values: Sequence[Value], kinds: Sequence[Any]) -> list[Any]:
        pairs = zip(values, kinds, strict=True)
        return [context.cast(builder, value.llvm, value.type, kind) for value, kind in pairs]

    if call.pysig is None:
        return cast_all(scalars, call.args)
    return fold_arguments(
        call.pysig,
        scalars,
        {},
        lambda at, _, value: context.cast(builder, value.llvm, value.type, call.args[at]),
        lambda at, _, default: context.get_constant_generic(builder, call.args[at], default),
        lambda at, _, rest: cgutils.make_anonymous_struct(builder, cast_all(rest, call.args[at])),
    )


def apply_where(typer: Any, mask: Any, function: Any, *kinds: Any) -> Plan:
    if mask != types.none:
        require_mask(mask)
    count, call = common_count((mask, *kinds)), scalar_signature(typer, function, kinds)

    def generate(context: Any, builder: Any, active: Value, _: Value, *arguments: Value) -> Any:
        emit = VectorBuilder(context, builder, count)
        return emit_call(emit, function, call, arguments, emit.mask(active))

    interval = result_interval(function, call, kinds)
    if mask != types.none:
        interval = hull(interval, (0, 0))  # Inactive lanes are zero.
    return Vector(element_of(call.return_type), count, interval), generate


def apply(typer: Any, function: Any, *kinds: Any) -> Plan:
    result, masked = apply_where(typer, types.none, function, *kinds)

    def generate(context: Any, builder: Any, *arguments: Value) -> Any:
        return masked(context, builder, Value(types.none, None), *arguments)

    return result, generate


def fold(typer: Any, function: Any, vector: Any) -> Plan:
    count = common_count([vector])
    element = element_of(scalar_signature(typer, function, (vector, vector)).return_type)
    call = scalar_signature(typer, function, (element, element))
    if call.return_type != element:
        raise TypingError(f"fold needs a function that keeps the type {element}")

    def generate(context: Any, builder: Any, _: Value, value: Value) -> Any:
        lanes, left = VectorBuilder(context, builder, count).vector(value, element), count
        while left > 1:
            pairs, kept = left // 2, (left + 1) // 2
            emit, half = VectorBuilder(context, builder, pairs), Vector(element, pairs)
            halves = [Value(half, emit.shuffle(range(at, at + pairs), lanes)) for at in (0, kept)]
            merged = emit_call(emit, function, call, halves)
            if kept > pairs:
                middle = emit.shuffle([pairs] * pairs, lanes)
                merged = emit.shuffle(range(kept), merged, middle)
            lanes, left = merged, kept
        return builder.extract_element(lanes, I64(0))

    return element, generate


def _ramp_step(operation: Any, kinds: Sequence[Any]) -> int | None:
    """Return the step of the result if it is a ramp, or else None."""
    if any(isinstance(kind, Vector) for kind in kinds):
        return None
    steps = [kind.step if isinstance(kind, Ramp) else 0 for kind in kinds]
    if operation in (operator.add, operator.sub, operator.neg, operator.pos):
        return int(operation(*steps))
    factors = [kind.literal_value for kind in kinds if isinstance(kind, types.IntegerLiteral)]
    return sum(steps) * factors[0] if operation is operator.mul and factors else None


def _register_operator(registered_operator: Any, operation: Any) -> None:
    def plan(typer: Any, *kinds: Any) -> Plan | None:
        if not any(isinstance(kind, Lanes) for kind in kinds):
            return None
        if not ELEMENTS.issuperset(map(element_of, kinds)):
            return None
        count, call = common_count(kinds), operator_signature(typer, operation, kinds)
        step = _ramp_step(operation, kinds) if call.return_type == types.int64 else None

        def emit_vector(context: Any, builder: Any, *operands: Value) -> Any:
            function = typer.resolve_value_type(operation)
            return emit_call(VectorBuilder(context, builder, count), function, call, operands)

        def emit_ramp(context: Any, builder: Any, *operands: Value) -> Any:
            firsts = [
                context.cast(builder, value.llvm, element_of(value.type), types.int64)
                for value in operands
            ]
            if operation is operator.pos:
                return firsts[0]
            return getattr(builder, operation.__name__)(*firsts)

        if step is None:
            interval = result_interval(typer.resolve_value_type(operation), call, kinds)
            return Vector(call.return_type, count, interval), emit_vector
        return Ramp(count, step), emit_ramp

    lowered_by(plan)(registered_operator)


for _name in ARITHMETIC + COMPARISONS + UNARY:
    _operation = getattr(operator, f"__{_name}__")
    _register_operator(_operation, _operation)
    if _name in ARITHMETIC:
        _register_operator(getattr(operator, f"__i{_name}__"), _operation)
