"""The compiled forms of the launches: small thunks around the bodies, and one native call.

Calling a body straight from `prange` would lose its exceptions and let Numba assume that its
arrays never alias. Here the launcher sees only the addresses of a thunk and of its arguments.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

from llvmlite import ir
from numba import TypingError, types

from ast_tools.numba_api.extending import cgutils
from ast_tools.numba_api.unwinding import release_variables
from ast_tools.runtime.lowering import (
    I32,
    I64,
    POINTER,
    Callee,
    Emit,
    call_native,
    define,
    tuple_members,
)
from ast_tools.runtime.native import layout
from ast_tools.runtime.threads.lending import lent


def _members(arguments: Any) -> tuple[Any, ...]:
    members = tuple_members(arguments)
    if members is None:
        raise TypingError(f"the arguments of a body go in a tuple, not {arguments}")
    return members


def _slot(builder: ir.IRBuilder, held: ir.Type, index: ir.Value) -> ir.Value:
    return builder.gep(builder.bitcast(builder.function.args[0], held.as_pointer()), [index])


def _unpack(builder: ir.IRBuilder, address: ir.Value, held: ir.Type) -> list[ir.Value]:
    values = builder.load(builder.bitcast(address, held.as_pointer()))
    return cgutils.unpack_tuple(builder, values, len(held))


def _body_thunk(
    context: Any, outer: ir.IRBuilder, body: Callee, arguments: ir.Type, keeps: bool
) -> ir.Function:
    builder = define(outer, "run_index", POINTER, I64)
    address, index = builder.function.args[2:]
    values = lent(context, builder, body, [index, *_unpack(builder, address, arguments)])
    result = body.call(context, builder, values)
    if keeps:
        builder.store(result, _slot(builder, context.get_value_type(body.returns), index))
    else:
        context.nrt.decref(builder, body.returns, result)
    builder.ret(I32(0))
    return builder.function


def _merge_thunk(context: Any, outer: ir.IRBuilder, merge: Callee, partial: Any) -> ir.Function:
    builder = define(outer, "merge_slots", I64, I64)
    held = context.get_value_type(partial)
    left, right = (_slot(builder, held, index) for index in builder.function.args[2:])
    operands = [builder.load(left), builder.load(right)]
    result = context.cast(builder, merge.call(context, builder, operands), merge.returns, partial)
    for operand in operands:
        context.nrt.decref(builder, partial, operand)
    builder.store(result, left)
    builder.store(held(None), right)
    builder.ret(I32(0))
    return builder.function


def _release_thunk(context: Any, outer: ir.IRBuilder, partial: Any) -> ir.Function:
    builder = define(outer, "release_slot", I64)
    slot = _slot(builder, context.get_value_type(partial), builder.function.args[2])
    context.nrt.decref(builder, partial, builder.load(slot))
    builder.ret(I32(0))
    return builder.function


def _mode_for_work(
    context: Any, builder: ir.IRBuilder, work: ir.Value, kind: Any, least: int
) -> ir.Value:
    work = context.cast(builder, work, kind, types.float64)
    small = builder.fcmp_ordered("<", work, work.type(least))
    return builder.select(small, I64(layout.SMALL), I64(layout.MAY))


def _unliteral(kind: Any) -> Any:
    """A body that returns `0, flag` has a literal in its type, which a merge does not keep."""
    if type(kind) in (types.Tuple, types.UniTuple):
        return types.Tuple([_unliteral(member) for member in kind])
    return types.unliteral(kind)


def type_run(
    mode: int, least_work: int, typing_context: Any, function: Any, count: Any, *rest: Any
) -> tuple[Any, Emit]:
    """Type `run(body, count, args[, work], merge)`, where only `may` takes `work`."""
    arguments, merging = rest[0], rest[-1]
    work = rest[1] if mode == layout.MAY else types.int64
    if not isinstance(count, types.Integer) or not isinstance(work, types.Integer | types.Float):
        raise TypingError(f"expected an integer count and real work, not {count}, {work}")
    body = Callee(typing_context, function, (types.int64, *_members(arguments)))
    partial, merge = _unliteral(body.returns), None
    if merging != types.none:
        merge = Callee(typing_context, merging, (partial, partial))
        if typing_context.can_convert(merge.returns, partial) is None:
            raise TypingError(f"merge gives {merge.returns}, but the body gives {partial}")

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        how = I64(mode)
        if mode == layout.MAY:
            how = _mode_for_work(context, builder, values[3], work, least_work)
        held = context.get_value_type(partial if merge else types.none)
        result = cgutils.alloca_once_value(builder, held(None))
        launch = [
            _body_thunk(context, builder, body, values[2].type, keeps=merge is not None),
            cgutils.alloca_once_value(builder, values[2]),  # Borrowed until the join.
            result,
            context.cast(builder, values[1], count, types.int64),
            how,
            I64(body.needs),
        ]
        if merge:
            launch += [
                _merge_thunk(context, builder, merge, partial),
                _release_thunk(context, builder, partial),
                I64(context.get_abi_sizeof(held)),
            ]
        name = "launch_and_merge" if merge else "launch"
        call_native(context, builder, name, launch, lambda: release_variables(builder))
        return builder.load(result)

    return partial if merge else types.none, emit


def type_fork(mode: int, least_work: int, typing_context: Any, *parts: Any) -> tuple[Any, Emit]:
    """Type `fork(f, f_args, g, g_args, ...[, work])`, where only `may` takes `work`."""
    work = None
    if mode == layout.MAY and parts and isinstance(parts[-1], types.Integer | types.Float):
        work, parts = parts[-1], parts[:-1]
    if len(parts) % 2:
        raise TypingError("a fork takes a tuple of arguments after each function")
    sections = [
        Callee(typing_context, function, _members(arguments))
        for function, arguments in zip(parts[::2], parts[1::2], strict=True)
    ]
    returns = types.Tuple([section.returns for section in sections])

    def emit(context: Any, outer: ir.IRBuilder, signature: Any, values: Any) -> Any:
        arguments = cgutils.make_anonymous_struct(outer, values[1::2])
        held = context.get_value_type(returns)
        builder = define(outer, "run_section", POINTER, I64)
        address, index = builder.function.args[2:]
        tuples = _unpack(builder, address, arguments.type)
        for place, section in enumerate(sections):
            with builder.if_then(builder.icmp_signed("==", index, I64(place))):
                operands = cgutils.unpack_tuple(builder, tuples[place], len(section.arguments))
                slot = cgutils.gep_inbounds(builder, _slot(builder, held, I64(0)), 0, place)
                builder.store(section.call(context, builder, operands), slot)
        builder.ret(I32(0))

        results = cgutils.alloca_once_value(outer, held(None))

        def clean_up() -> None:
            context.nrt.decref(outer, returns, outer.load(results))  # Ignores unfilled slots.
            outer.store(held(None), results)  # Inside a try block, execution goes on.
            release_variables(outer)

        needs = functools.reduce(operator.or_, (section.needs for section in sections), 0)
        launch = [builder.function, cgutils.alloca_once_value(outer, arguments), results]
        how = I64(mode)
        if work is not None:
            how = _mode_for_work(context, outer, values[-1], work, least_work)
        launch += [I64(len(sections)), how, I64(needs)]
        call_native(context, outer, "launch", launch, clean_up)
        return outer.load(results)

    return returns, emit
