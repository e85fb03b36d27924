"""These checks test at run time what the compiler has proved, under `AST_TOOLS_VERIFY=1` only."""

from __future__ import annotations

from typing import Any

from ast_tools.runtime.vectors.builder import I1, I64, VectorBuilder
from ast_tools.runtime.vectors.memory import index_values
from ast_tools.runtime.vectors.model import Plan, Ramp, Value, lowered_by


def format_failure(claim: str) -> str:
    return f"an assumption does not hold: {claim}" if claim else "an assumption does not hold"


def emit_assertion(context: Any, builder: Any, is_false: Any, claim: Any) -> None:
    """Emit code that raises if the LLVM value `is_false` is set.

    `claim` is the Numba type of a string literal, which the error quotes.
    """
    with builder.if_then(is_false, likely=False):
        message = format_failure(getattr(claim, "literal_value", ""))
        context.call_conv.return_user_exc(builder, AssertionError, (message,))


def _plan_nonnegative(typer: Any, index: Any, claim: Any, mask: Any, packs: Any) -> Plan:
    def generate(context: Any, builder: Any, at: Value, _: Value, active: Value, __: Value) -> Any:
        for part in index_values(builder, at):
            if isinstance(part.type, Ramp):
                emit = VectorBuilder(context, builder, part.type.count)
                is_negative = _has_negative(emit, part, emit.mask(active), packs.literal_value)
                emit_assertion(context, builder, is_negative, claim)
        return at.llvm

    return index, generate


def _has_negative(emit: VectorBuilder, ramp: Value, mask: Any, packs: bool) -> Any:
    """Emit a test of whether a ramp is negative in an active lane.

    The least index is in the first active lane of a rising ramp, and in the last of a falling one.
    """
    builder, step = emit.builder, ramp.type.step
    lane = I64(0 if step >= 0 else emit.count - 1)
    if mask is not None and not packs:
        bits = emit.bits(mask)
        skipped = (builder.cttz if step >= 0 else builder.ctlz)(bits, I1(0))
        skipped = emit.to_int64(skipped)
        lane = skipped if step >= 0 else builder.sub(lane, skipped)
    least = builder.add(ramp.llvm, builder.mul(lane, I64(step)))
    is_negative = builder.icmp_signed("<", least, I64(0))
    return is_negative if mask is None else builder.and_(is_negative, emit.any(mask))


@lowered_by(_plan_nonnegative)
def nonnegative(index: Any, claim: str, mask: Any = None, packs: bool = False) -> Any:
    """Return the index of a vector access. Raise if a ramp in it is negative in an active lane.

    With `packs`, the active lanes go to the first places of the ramp, as `compress` puts them. In
    CPython this checks nothing, since a negative index always counts from the end there.
    """
    return index
