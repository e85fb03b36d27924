"""This module compiles the functions that make vectors, select between lanes, and read lanes."""

from __future__ import annotations

from typing import Any

from numba import TypingError, types

from ast_tools.limits import MAX_LANES
from ast_tools.runtime.elementary.values import mangle
from ast_tools.runtime.vectors.builder import I1, I64, VectorBuilder, call_intrinsic, zero
from ast_tools.runtime.vectors.model import (
    Plan,
    Ramp,
    Value,
    Vector,
    common_count,
    element_of,
    hull,
    interval_of,
    narrowest_type,
    require_element,
    require_mask,
)

SMALL = 2**28  # A sum of eight integers in `range(-SMALL, SMALL)` fits in 32 bits.


def _literal_count(count: Any) -> int:
    if not isinstance(count, types.IntegerLiteral) or not 1 <= count.literal_value <= MAX_LANES:
        raise TypingError(f"the lane count must be a constant from 1 to {MAX_LANES}, not {count}")
    return int(count.literal_value)


def lanes(typer: Any, first: Any, count: Any, step: Any) -> Plan:
    lane_count = _literal_count(count)
    if not isinstance(first, types.Integer) or not isinstance(step, types.IntegerLiteral):
        raise TypingError("lanes takes an integer to start from, and a constant integer step")

    def generate(context: Any, builder: Any, value: Value, *_: Value) -> Any:
        return context.cast(builder, value.llvm, first, types.int64)

    return Ramp(lane_count, step.literal_value), generate


def splat(typer: Any, scalar: Any, count: Any) -> Plan:
    vector = Vector(require_element(scalar), _literal_count(count), interval_of(scalar))
    common_count((scalar, vector))  # This raises if `scalar` is a vector of another length.
    return vector, _cast_to(vector)


def _is_small(kind: Any) -> bool:
    return hull(interval_of(kind), (-SMALL, SMALL - 1)) == (-SMALL, SMALL - 1)


def are_small(typer: Any, *kinds: Any) -> Plan:
    if not all(isinstance(require_element(kind), types.Integer) for kind in kinds):
        raise TypingError(f"are_small takes integers, not {kinds}")

    def generate(context: Any, builder: Any, *values: Value) -> Any:
        unions: dict[Any, Any] = {}  # One bitwise OR for each LLVM type, to need few tests.
        for value in (value for value in values if not _is_small(value.type)):
            emit = VectorBuilder(context, builder, getattr(value.type, "count", 1))
            lanes = emit.vector(value)
            bias = SMALL if element_of(value.type).signed else 0
            biased = builder.add(lanes, emit.constant(lanes, bias))
            key = emit.count, biased.type.element.width
            unions[key] = builder.or_(unions[key], biased) if key in unions else biased
        result = I1(1)
        for (count, _), union in unions.items():
            emit = VectorBuilder(context, builder, count)
            name, item = f"vector.reduce.or.{mangle(union.type)}", union.type.element
            high = builder.and_(union, emit.constant(union, -2 * SMALL))
            whole = call_intrinsic(builder, name, item, high)
            result = builder.and_(result, builder.icmp_unsigned("==", whole, item(0)))
        return result

    return types.boolean, generate


def small(typer: Any, value: Any, count: Any) -> Plan:
    interval = interval_of(value) if _is_small(value) else (-SMALL, SMALL - 1)
    vector = Vector(require_element(value), _literal_count(count), interval)
    return vector, _cast_to(vector)


def truth(typer: Any, vector: Any) -> Plan:
    mask = Vector(types.boolean, common_count([vector]))
    return mask, _cast_to(mask)


def _cast_to(vector: Vector) -> Any:
    def generate(context: Any, builder: Any, value: Value, *_: Value) -> Any:
        return VectorBuilder(context, builder, vector.count).vector(value, vector.element)

    return generate


def where(typer: Any, mask: Any, chosen: Any, other: Any) -> Plan:
    require_mask(mask)
    count = common_count((mask, chosen, other))
    element = typer.unify_types(require_element(chosen), require_element(other))
    result = Vector(require_element(element), count, hull(interval_of(chosen), interval_of(other)))
    working = narrowest_type(result.interval) or element

    def generate(context: Any, builder: Any, active: Value, *sides: Value) -> Any:
        emit = VectorBuilder(context, builder, count)
        picked = builder.select(emit.vector(active), *(emit.vector(x, working) for x in sides))
        return emit.cast(picked, working, element)

    return result, generate


def any_lane(typer: Any, mask: Any) -> Plan:
    require_mask(mask)
    count = common_count([mask])

    def generate(context: Any, builder: Any, active: Value) -> Any:
        return VectorBuilder(context, builder, count).any(active.llvm)

    return types.boolean, generate


def last_lane(typer: Any, vector: Any, mask: Any) -> Plan:
    if mask != types.none:
        require_mask(mask)
    element, count = require_element(vector), common_count((vector, mask))

    def generate(context: Any, builder: Any, value: Value, active: Value) -> Any:
        emit = VectorBuilder(context, builder, count)
        values, chosen = emit.vector(value), emit.mask(active)
        if chosen is None:
            return builder.extract_element(values, I64(count - 1))
        after = emit.to_int64(builder.ctlz(emit.bits(chosen), I1(0)))
        found = emit.any(chosen)
        lane = builder.select(found, builder.sub(I64(count - 1), after), I64(0))
        item = builder.extract_element(emit.to_memory(values), lane)
        item = context.data_model_manager[element].from_data(builder, item)
        return builder.select(found, item, zero(item))

    return element, generate


def extreme_in_order(typer: Any, function: Any, best: Any, terms: Any, mask: Any) -> Plan:
    if mask != types.none:
        require_mask(mask)
    count, element = common_count((terms, mask)), require_element(terms)
    key = getattr(function, "typing_key", None)
    if key not in (min, max) or not isinstance(element, types.Float):
        raise TypingError(f"extreme_in_order takes min or max, and floats, not {function}, {terms}")
    relation = ">" if key is max else "<"

    def generate(context: Any, builder: Any, _: Value, start: Value, *vectors: Value) -> Any:
        emit = VectorBuilder(context, builder, count)
        first = context.cast(builder, start.llvm, start.type, element)
        values, active = emit.vector(vectors[0]), emit.mask(vectors[1])

        def replay() -> Any:
            result = first
            for lane in map(I64, range(count)):
                term = builder.extract_element(values, lane)
                stays = builder.fcmp_ordered(relation, result, term)
                if active is not None:
                    stays = builder.or_(stays, builder.not_(builder.extract_element(active, lane)))
                result = builder.select(stays, result, term)
            return result

        replaces = builder.not_(builder.fcmp_ordered(relation, emit.splat(first), values))
        return emit.branch(builder.not_(emit.any(replaces, active)), lambda: first, replay)

    return element, generate


def add_in_order(typer: Any, total: Any, *terms: Any) -> Plan:
    count, element = common_count(terms), require_element(terms[0])
    if not isinstance(element, types.Float) or any(x != terms[0] for x in terms):
        raise TypingError(f"add_in_order takes vectors of one float type, not {terms}")

    def generate(context: Any, builder: Any, start: Value, *vectors: Value) -> Any:
        result = context.cast(builder, start.llvm, start.type, element)
        for lane in range(count):
            for vector in vectors:
                result = builder.fadd(result, builder.extract_element(vector.llvm, I64(lane)))
        return result

    return element, generate
