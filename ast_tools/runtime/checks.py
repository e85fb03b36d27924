"""Run-time checks of what the compiler has proved. Only `AST_TOOLS_VERIFY=1` compiles them in."""

from __future__ import annotations

from typing import Any

from ast_tools.runtime.vectors.builder import I1, I64, VectorBuilder
from ast_tools.runtime.vectors.memory import index_values
from ast_tools.runtime.vectors.model import Plan, Ramp, Value, native


def refutation(claim: str) -> str:
    """The message of the error."""
    return f"an assumption does not hold: {claim}" if claim else "an assumption does not hold"


def refute_if(context: Any, builder: Any, is_false: Any, claim: Any) -> None:
    """Emit code that raises if the LLVM value `is_false` is set. `claim` is a literal's type."""
    with builder.if_then(is_false, likely=False):
        message = refutation(getattr(claim, "literal_value", ""))
        context.call_conv.return_user_exc(builder, AssertionError, (message,))


def _plan_nonnegative(typer: Any, index: Any, claim: Any, mask: Any, packs: Any) -> Plan:
    def generate(context: Any, builder: Any, at: Value, _: Value, active: Value, __: Value) -> Any:
        for part in index_values(builder, at):
            if isinstance(part.type, Ramp):
                emit = VectorBuilder(context, builder, part.type.count)
                is_negative = _has_negative(emit, part, emit.mask(active), packs.literal_value)
                refute_if(context, builder, is_negative, claim)
        return at.llvm

    return index, generate


def _has_negative(emit: VectorBuilder, ramp: Value, mask: Any, packs: bool) -> Any:
    """The least index is in the first active lane of a rising ramp, and in the last otherwise."""
    builder, step = emit.builder, ramp.type.step
    lane = I64(0 if step >= 0 else emit.count - 1)
    if mask is not None and not packs:
        bits = emit.bits(mask)
        skipped = (builder.cttz if step >= 0 else builder.ctlz)(bits, I1(0))
        skipped = (builder.zext if emit.count < 64 else builder.trunc)(skipped, I64)
        lane = skipped if step >= 0 else builder.sub(lane, skipped)
    least = builder.add(ramp.llvm, builder.mul(lane, I64(step)))
    is_negative = builder.icmp_signed("<", least, I64(0))
    return is_negative if mask is None else builder.and_(is_negative, emit.any(mask))


@native(_plan_nonnegative)
def nonnegative(index: Any, claim: str, mask: Any = None, packs: bool = False) -> Any:
    """The index of a vector access, once no ramp in it is found negative in an active lane.

    With `packs`, the active lanes go to the first places of the ramp, as `compress` puts them.
    In CPython it checks nothing, since every index counts from the end there.
    """
    return index
