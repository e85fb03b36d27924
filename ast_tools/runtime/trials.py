"""A trial times both forms of a nest on real calls, and keeps the faster. See `native/trial.ll`.

is_plain, trial = start_trial(3 * m * n, (12.0, 1.5), m, n)
if is_plain:
    ...
end_trial(trial)

Each call of `start_trial` in compiled code has a table of its own, with an entry for each class of
sizes that it has met lately. In CPython nothing is timed, and the rewritten form runs.
"""

from __future__ import annotations

import ctypes
from typing import Any

from llvmlite import ir
from numba import types

from ast_tools.numba_api.extending import cgutils
from ast_tools.numba_api.replacing import link
from ast_tools.runtime.lowering import I32, I64, Emit, call_by_name, compiles_as
from ast_tools.runtime.native import assembly, layout

__all__ = ["end_trial", "start_trial"]

_LEAST_WORK = 2**14  # operations; with fewer, keeping the records would cost more than it can save
_LARGE_WORK, _LONG = 2**22, 200  # With this much work, and no shorter loop, data leaves the cache.
_CLASS_BITS = 5  # The table has 32 entries.
_MIXER = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, as in Fibonacci hashing
_DOUBLE = ir.DoubleType()
_WATCH_WORDS = ctypes.sizeof(layout.Stopwatch) // 8
_TOKEN = types.CPointer(types.int64)  # A `Stopwatch` on the stack takes no register from the loops.


def _emit_size_class(builder: ir.IRBuilder, sizes: list[ir.Value]) -> ir.Value:
    """Emit a hash of each size's exponent and leading bit, so a class spans half an octave."""
    key = I64(0)
    for size in sizes:
        half_octaves = builder.lshr(builder.bitcast(size, I64), I64(51))
        key = builder.mul(builder.add(key, half_octaves), I64(_MIXER))
    return key


def _emit_record(builder: ir.IRBuilder, key: ir.Value) -> ir.Value:
    kind = ir.ArrayType(ir.ArrayType(I64, ctypes.sizeof(layout.Trial) // 8), 2**_CLASS_BITS)
    table = ir.GlobalVariable(builder.module, kind, builder.module.get_unique_name("trials"))
    table.linkage, table.initializer, table.align = "internal", kind(None), 64
    return builder.gep(table, [I64(0), builder.lshr(key, I64(64 - _CLASS_BITS))])


def _type_start_trial(typing_context: Any, *_: Any) -> tuple[Any, Emit]:
    result = types.Tuple([types.boolean, _TOKEN])

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        (total, total_type), (pair, pair_type), *rest = zip(values, signature.args, strict=True)
        rates = zip(cgutils.unpack_tuple(builder, pair), pair_type, strict=True)
        given = [(total, total_type), *rates, *rest]
        work, near, far, *lengths = (context.cast(builder, *x, types.float64) for x in given)
        watch = cgutils.alloca_once(builder, I64, _WATCH_WORDS)
        builder.store(I64(0), watch)
        is_plain = cgutils.alloca_once_value(builder, cgutils.false_bit)
        with builder.if_then(builder.fcmp_ordered(">=", work, _DOUBLE(_LEAST_WORK))):
            is_large = builder.fcmp_ordered(">=", work, _DOUBLE(_LARGE_WORK))
            for length in lengths:
                is_large = builder.and_(
                    is_large, builder.fcmp_ordered(">=", length, _DOUBLE(_LONG))
                )
            predicted = builder.fdiv(_DOUBLE(1), builder.select(is_large, far, near))
            key = _emit_size_class(builder, lengths or [work])
            link(context, assembly.standalone_module("trial.ll"))
            arguments = [_emit_record(builder, key), key, work, predicted, watch]
            form = call_by_name(builder, "start_trial", arguments)
            builder.store(builder.icmp_signed("!=", form, I32(0)), is_plain)
        return context.make_tuple(builder, result, [builder.load(is_plain), watch])

    return result, emit


@compiles_as(_type_start_trial)
def start_trial(work: int, rates: tuple[float, float], *lengths: int) -> tuple[bool, Any]:
    """Return whether to run the plain form of a nest, and a token for `end_trial`.

    `work` counts its operations, and `lengths` are its trip counts. `rates` predict how many
    operations the plain form does in a nanosecond, on data within the cache and beyond it.
    """
    return False, None


def _type_end_trial(typing_context: Any, token: Any) -> tuple[Any, Emit]:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        is_timed = builder.icmp_signed("!=", builder.load(values[0]), I64(0))
        with builder.if_then(is_timed, likely=False):
            link(context, assembly.standalone_module("trial.ll"))
            call_by_name(builder, "end_trial", values)

    return types.none, emit


@compiles_as(_type_end_trial)
def end_trial(token: Any) -> None:
    """Record the time since `start_trial`, if that call was chosen to be timed."""
