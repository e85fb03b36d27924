"""This module compiles the operations that combine or move values across lanes."""

from __future__ import annotations

from typing import Any

from numba import types

from ast_tools.runtime.vectors.builder import I32, VectorBuilder, zero
from ast_tools.runtime.vectors.calls import emit_call, scalar_signature
from ast_tools.runtime.vectors.model import (
    Plan,
    Value,
    Vector,
    common_count,
    require_element,
    require_mask,
)


def _shift_lanes(emit: VectorBuilder, lanes: Any, distance: int) -> Any:
    """Move each value up by `distance` lanes, and fill the first lanes with zeros."""
    places = (n - distance if n >= distance else emit.count for n in range(emit.count))
    return emit.shuffle(places, lanes, zero(lanes))


def shifted(typer: Any, vector: Any, first: Any) -> Plan:
    element, count = require_element(first), common_count([vector])

    def generate(context: Any, builder: Any, lanes: Value, value: Value) -> Any:
        emit = VectorBuilder(context, builder, count)
        entering = context.cast(builder, value.llvm, first, element)
        order = [count, *range(count - 1)]
        return emit.shuffle(order, emit.vector(lanes, element), emit.splat(entering))

    return Vector(element, count), generate


def scan(typer: Any, function: Any, first: Any, steps: Any, fresh: Any) -> Plan:
    if fresh != types.none:
        require_mask(fresh)
    element, count = require_element(first), common_count((steps, fresh))
    kind = Vector(element, count)
    call = None if function == types.none else scalar_signature(typer, function, (kind, kind))

    def generate(
        context: Any, builder: Any, _: Value, start: Value, step: Value, new: Value
    ) -> Any:
        emit = VectorBuilder(context, builder, count)

        def combine(earlier: Any, later: Any, replaces: Any) -> Any:
            if call is not None:
                both = emit_call(emit, function, call, [Value(kind, earlier), Value(kind, later)])
                earlier = emit.cast(both, call.return_type, element)
            return earlier if replaces is None else builder.select(replaces, later, earlier)

        lanes, flags, distance = emit.vector(step, element), emit.mask(new), 1
        while distance < count:  # Each round doubles how far back a lane has summed up.
            reaches = [n if n < distance else count + n for n in range(count)]
            lanes = emit.shuffle(
                reaches, lanes, combine(_shift_lanes(emit, lanes, distance), lanes, flags)
            )
            flags = (
                None if flags is None else builder.or_(flags, _shift_lanes(emit, flags, distance))
            )
            distance *= 2
        entering = emit.vector(start, element)
        whole = combine(
            entering,
            _shift_lanes(emit, lanes, 1),
            None if flags is None else _shift_lanes(emit, flags, 1),
        )
        return builder.insert_element(whole, builder.extract_element(entering, I32(0)), I32(0))

    return kind, generate


def count_lanes(typer: Any, mask: Any) -> Plan:
    require_mask(mask)
    count = common_count([mask])

    def generate(context: Any, builder: Any, active: Value) -> Any:
        emit = VectorBuilder(context, builder, count)
        return emit.to_int64(builder.ctpop(emit.bits(active.llvm)))

    return types.int64, generate
