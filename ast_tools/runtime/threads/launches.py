"""This module compiles a launch to small thunks around its bodies, and one call of `launch.ll`.

Calling a body straight from `prange` would lose its exceptions and let Numba assume that its
arrays never alias. Here the launcher sees only the addresses of a thunk and of its arguments.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

from llvmlite import ir
from numba import TypingError, types

from ast_tools.limits import MIN_WORK
from ast_tools.numba_api.extending import cgutils
from ast_tools.numba_api.unwinding import release_variables
from ast_tools.runtime.lowering import (
    I32,
    I64,
    POINTER,
    Callee,
    Emit,
    call_native,
    define_thunk,
    tuple_members,
)
from ast_tools.runtime.native import layout
from ast_tools.runtime.threads.borrowing import borrow_arguments


def _argument_types(arguments: Any) -> tuple[Any, ...]:
    members = tuple_members(arguments)
    if members is None:
        raise TypingError(f"the arguments of a body go in a tuple, not {arguments}")
    return members


def _slot(builder: ir.IRBuilder, value_type: ir.Type, index: ir.Value) -> ir.Value:
    """Emit the address of a result slot. The array of slots is a thunk's first argument."""
    return builder.gep(builder.bitcast(builder.function.args[0], value_type.as_pointer()), [index])


def _unpack(builder: ir.IRBuilder, address: ir.Value, value_type: ir.Type) -> list[ir.Value]:
    values = builder.load(builder.bitcast(address, value_type.as_pointer()))
    return cgutils.unpack_tuple(builder, values, len(value_type))


def _emit_body_thunk(
    context: Any, outer: ir.IRBuilder, body: Callee, arguments: ir.Type, keeps_result: bool
) -> ir.Function:
    builder = define_thunk(outer, "run_index", POINTER, I64)
    address, index = builder.function.args[2:]
    values = borrow_arguments(
        context, builder, body, [index, *_unpack(builder, address, arguments)]
    )
    result = body.call(context, builder, values)
    if keeps_result:
        builder.store(result, _slot(builder, context.get_value_type(body.returns), index))
    else:
        context.nrt.decref(builder, body.returns, result)
    builder.ret(I32(0))
    return builder.function


def _emit_merge_thunk(
    context: Any, outer: ir.IRBuilder, merge: Callee, partial: Any
) -> ir.Function:
    builder = define_thunk(outer, "merge_slots", I64, I64)
    value_type = context.get_value_type(partial)
    left, right = (_slot(builder, value_type, index) for index in builder.function.args[2:])
    operands = [builder.load(left), builder.load(right)]
    result = context.cast(builder, merge.call(context, builder, operands), merge.returns, partial)
    for operand in operands:
        context.nrt.decref(builder, partial, operand)
    builder.store(result, left)
    builder.store(value_type(None), right)
    builder.ret(I32(0))
    return builder.function


def _emit_release_thunk(context: Any, outer: ir.IRBuilder, partial: Any) -> ir.Function:
    builder = define_thunk(outer, "release_slot", I64)
    slot = _slot(builder, context.get_value_type(partial), builder.function.args[2])
    context.nrt.decref(builder, partial, builder.load(slot))
    builder.ret(I32(0))
    return builder.function


def _mode_for_work(context: Any, builder: ir.IRBuilder, work: ir.Value, kind: Any) -> ir.Value:
    work = context.cast(builder, work, kind, types.float64)
    small = builder.fcmp_ordered("<", work, work.type(MIN_WORK))
    return builder.select(small, I64(layout.SMALL), I64(layout.MAY))


def _unliteral(kind: Any) -> Any:
    """Drop literal types, even in a tuple: a body may return `0, flag`, which a merge widens."""
    if type(kind) in (types.Tuple, types.UniTuple):
        return types.Tuple([_unliteral(member) for member in kind])
    return types.unliteral(kind)


def type_run(
    mode: int, typing_context: Any, function: Any, count: Any, *rest: Any
) -> tuple[Any, Emit]:
    """Type `run(body, count, args[, work], merge)`, where only `may` takes `work`."""
    arguments, merging = rest[0], rest[-1]
    work = rest[1] if mode == layout.MAY else types.int64
    if not isinstance(count, types.Integer) or not isinstance(work, types.Integer | types.Float):
        raise TypingError(f"expected an integer count and real work, not {count}, {work}")
    body = Callee(typing_context, function, (types.int64, *_argument_types(arguments)))
    partial, merge = _unliteral(body.returns), None
    if merging != types.none:
        merge = Callee(typing_context, merging, (partial, partial))
        if typing_context.can_convert(merge.returns, partial) is None:
            raise TypingError(f"merge gives {merge.returns}, but the body gives {partial}")

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        launch_mode = I64(mode)
        if mode == layout.MAY:
            launch_mode = _mode_for_work(context, builder, values[3], work)
        value_type = context.get_value_type(partial if merge else types.none)
        result = cgutils.alloca_once_value(builder, value_type(None))
        launch = [
            _emit_body_thunk(
                context, builder, body, values[2].type, keeps_result=merge is not None
            ),
            cgutils.alloca_once_value(builder, values[2]),  # Borrowed until the join.
            result,
            context.cast(builder, values[1], count, types.int64),
            launch_mode,
            I64(body.needs),
        ]
        if merge:
            launch += [
                _emit_merge_thunk(context, builder, merge, partial),
                _emit_release_thunk(context, builder, partial),
                I64(context.get_abi_sizeof(value_type)),
            ]
        name = "launch_and_merge" if merge else "launch"
        call_native(context, builder, name, launch, lambda: release_variables(builder))
        return builder.load(result)

    return partial if merge else types.none, emit


def type_fork(mode: int, typing_context: Any, *items: Any) -> tuple[Any, Emit]:
    """Type `fork(f, f_args, g, g_args, ...[, work])`, where only `may` takes `work`."""
    work = None
    if mode == layout.MAY and items and isinstance(items[-1], types.Integer | types.Float):
        work, items = items[-1], items[:-1]
    if len(items) % 2:
        raise TypingError("a fork takes a tuple of arguments after each function")
    sections = [
        Callee(typing_context, function, _argument_types(arguments))
        for function, arguments in zip(items[::2], items[1::2], strict=True)
    ]
    returns = types.Tuple([section.returns for section in sections])

    def emit(context: Any, outer: ir.IRBuilder, signature: Any, values: Any) -> Any:
        arguments = cgutils.make_anonymous_struct(outer, values[1::2])
        value_type = context.get_value_type(returns)
        builder = define_thunk(outer, "run_section", POINTER, I64)
        address, index = builder.function.args[2:]
        tuples = _unpack(builder, address, arguments.type)
        for place, section in enumerate(sections):
            with builder.if_then(builder.icmp_signed("==", index, I64(place))):
                operands = cgutils.unpack_tuple(builder, tuples[place], len(section.arguments))
                slot = cgutils.gep_inbounds(builder, _slot(builder, value_type, I64(0)), 0, place)
                builder.store(section.call(context, builder, operands), slot)
        builder.ret(I32(0))

        results = cgutils.alloca_once_value(outer, value_type(None))

        def clean_up() -> None:
            context.nrt.decref(outer, returns, outer.load(results))  # Ignores unfilled slots.
            outer.store(value_type(None), results)  # A `try` may catch the error and carry on.
            release_variables(outer)

        needs = functools.reduce(operator.or_, (section.needs for section in sections), 0)
        launch = [builder.function, cgutils.alloca_once_value(outer, arguments), results]
        launch_mode = I64(mode)
        if work is not None:
            launch_mode = _mode_for_work(context, outer, values[-1], work)
        launch += [I64(len(sections)), launch_mode, I64(needs)]
        call_native(context, outer, "launch", launch, clean_up)
        return outer.load(results)

    return returns, emit
