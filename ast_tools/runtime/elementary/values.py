"""Arithmetic on these traced numbers emits LLVM IR, so running a definition compiles it.

A value is one number or a vector of them, and a definition cannot tell which: that is why a lane
and a scalar get the same bits. No instruction has a fast-math flag.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from llvmlite import ir

from ast_tools.host.target import Host


@dataclass(frozen=True)
class Format:
    """An IEEE 754 binary format."""

    width: int
    fraction_bits: int
    bias: int

    @property
    def llvm(self) -> Any:
        return ir.FloatType() if self.width == 32 else ir.DoubleType()

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def shifter(self) -> float:
        """Adding this rounds a small number to an integer, which is left in the lowest bits."""
        return 1.5 * 2.0**self.fraction_bits


SINGLE, DOUBLE = Format(32, 23, 127), Format(64, 52, 1023)


@dataclass(frozen=True)
class Trace:
    """The LLVM function being emitted. `lanes` is 0 where its values are scalars."""

    builder: Any
    machine: Host
    lanes: int

    def kind(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def constant(self, element: Any, number: float) -> Any:
        return self.kind(element)([number] * self.lanes if self.lanes else number)

    def intrinsic(self, name: str, *operands: Any, returns: Any = None) -> Any:
        kind = operands[0].type
        name = f"llvm.{name}.{mangle(kind)}"
        signature = ir.FunctionType(returns or kind, [operand.type for operand in operands])
        module = self.builder.module
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self.builder.call(function, operands)


def mangle(kind: Any) -> str:
    """Format a type as it appears in the name of an LLVM intrinsic."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{mangle(kind.element)}"
    return "p0" if kind.is_pointer else kind.intrinsic_name


Self = TypeVar("Self", bound="Value")


class Value:
    def __init__(self, trace: Trace, llvm: Any) -> None:
        self.trace, self.llvm = trace, llvm

    @property
    def element(self) -> Any:
        return self.llvm.type.element if self.trace.lanes else self.llvm.type

    @property
    def width(self) -> int:
        return int(self.element.intrinsic_name[1:])

    def like(self: Self, other: Self | float) -> Self:
        """Convert a Python number to a constant of this type. A traced value stays as it is."""
        if isinstance(other, Value):
            return other
        return type(self)(self.trace, self.trace.constant(self.element, other))

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth value: use where or where_rare")


def _binary(instruction: str, reflected: bool = False) -> Callable[[Self, Any], Self]:
    def method(self: Self, other: Any) -> Self:
        operands = self.llvm, self.like(other).llvm
        emit = getattr(self.trace.builder, instruction)
        return type(self)(self.trace, emit(*(operands[::-1] if reflected else operands)))

    return method


def _comparison(instruction: str, relation: str) -> Callable[[Any, Any], Mask]:
    def method(self: Value, other: Any) -> Mask:
        emit = getattr(self.trace.builder, instruction)
        return Mask(self.trace, emit(relation, self.llvm, self.like(other).llvm))

    return method


class Mask(Value):
    __and__, __or__ = _binary("and_"), _binary("or_")

    def __invert__(self) -> Mask:
        return Mask(self.trace, self.trace.builder.xor(self.llvm, self.like(1).llvm))


class Integer(Value):
    """A traced integer. Arithmetic wraps around, and `>>` and `>=` are unsigned."""

    __add__, __sub__, __mul__ = _binary("add"), _binary("sub"), _binary("mul")
    __rsub__ = _binary("sub", reflected=True)
    __and__, __or__, __xor__ = _binary("and_"), _binary("or_"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("lshr")
    __ge__ = _comparison("icmp_unsigned", ">=")

    @property
    def top_bit(self) -> Mask:
        return Mask(self.trace, self.trace.builder.icmp_signed("<", self.llvm, self.like(0).llvm))

    @property
    def as_real(self) -> Real:
        """The float with these bits."""
        kind = (SINGLE if self.width == 32 else DOUBLE).llvm
        return Real(self.trace, self.trace.builder.bitcast(self.llvm, self.trace.kind(kind)))

    def resize(self, width: int) -> Integer:
        builder = self.trace.builder
        cast = builder.zext if width > self.width else builder.trunc
        return Integer(self.trace, cast(self.llvm, self.trace.kind(ir.IntType(width))))

    def to_double(self, signed: bool) -> Real:
        cast = self.trace.builder.sitofp if signed else self.trace.builder.uitofp
        return Real(self.trace, cast(self.llvm, self.trace.kind(DOUBLE.llvm)))


class Real(Value):
    """A traced float. Comparisons are false for NaN, so `~(x < limit)` also selects a NaN."""

    __add__, __radd__ = _binary("fadd"), _binary("fadd", reflected=True)
    __sub__, __rsub__ = _binary("fsub"), _binary("fsub", reflected=True)
    __mul__, __rmul__ = _binary("fmul"), _binary("fmul", reflected=True)
    __truediv__, __rtruediv__ = _binary("fdiv"), _binary("fdiv", reflected=True)
    __lt__, __le__ = _comparison("fcmp_ordered", "<"), _comparison("fcmp_ordered", "<=")
    __gt__, __ge__ = _comparison("fcmp_ordered", ">"), _comparison("fcmp_ordered", ">=")
    equals = _comparison("fcmp_ordered", "==")

    def __neg__(self) -> Real:
        return Real(self.trace, self.trace.builder.fneg(self.llvm))

    def __abs__(self) -> Real:
        return _intrinsic("fabs", self)

    @property
    def format(self) -> Format:
        return SINGLE if self.element == SINGLE.llvm else DOUBLE

    @property
    def bits(self) -> Integer:
        kind = self.trace.kind(ir.IntType(self.width))
        return Integer(self.trace, self.trace.builder.bitcast(self.llvm, kind))

    @property
    def is_nan(self) -> Mask:
        return ~self.equals(self)

    @property
    def is_infinite(self) -> Mask:
        return abs(self).equals(math.inf)

    def to(self, format: Format) -> Real:
        builder = self.trace.builder
        cast = builder.fpext if format is DOUBLE else builder.fptrunc
        return Real(self.trace, cast(self.llvm, self.trace.kind(format.llvm)))

    def pick(self, by_width: dict[int, Any]) -> Any:
        """Return the entry of a table of constants that suits this value's width."""
        return by_width[self.width]


def _intrinsic(name: str, first: Real, *others: Real | float) -> Real:
    operands = (first.like(other).llvm for other in others)
    return Real(first.trace, first.trace.intrinsic(name, first.llvm, *operands))


def sqrt(x: Real) -> Real:
    return _intrinsic("sqrt", x)


def floor(x: Real) -> Real:
    return _intrinsic("floor", x)


def copysign(size: Real, sign: Real) -> Real:
    return _intrinsic("copysign", size, sign)


def mul_add(a: Real, b: Real | float, c: Real | float) -> Real:
    """Return `a * b + c`, rounded once if the CPU has FMA. Emulating it would be far slower."""
    return _intrinsic("fma", a, b, c) if a.trace.machine.has_fma else a * b + c


def where(mask: Mask, chosen: Real | float, other: Real | float) -> Real:
    """Select by a mask. At least one side must be traced, and gives the other its type."""
    model = chosen if isinstance(chosen, Real) else other
    assert isinstance(model, Real)
    sides = model.like(chosen).llvm, model.like(other).llvm
    return Real(mask.trace, mask.trace.builder.select(mask.llvm, *sides))


def at_most(x: Real, limit: Real | float) -> Real:
    """Clamp `x` from above. A NaN in `x` stays."""
    return where(x > limit, limit, x)


def at_least(x: Real, limit: Real | float) -> Real:
    """Clamp `x` from below. A NaN in `x` stays."""
    return where(x < limit, limit, x)


def where_rare(usual: Any, mask: Mask, special: Callable[[], Any]) -> Any:
    """Return `where(mask, special(), usual)`, but run `special` only if some lane needs it.

    Both sides are a value, or both a tuple of values.
    """
    trace, builder = mask.trace, mask.trace.builder
    some = mask.llvm
    if trace.lanes:
        word = ir.IntType(trace.lanes)
        some = builder.icmp_unsigned("!=", builder.bitcast(some, word), word(0))
    before = builder.block
    with builder.if_then(some, likely=False):
        pairs = zip(as_tuple(special()), as_tuple(usual), strict=True)
        selected = [where(mask, new, old) for new, old in pairs]
        after = builder.block
    merged = []
    for old, new in zip(as_tuple(usual), selected, strict=True):
        phi = builder.phi(old.llvm.type)
        phi.add_incoming(old.llvm, before)
        phi.add_incoming(new.llvm, after)
        merged.append(Real(trace, phi))
    return tuple(merged) if isinstance(usual, tuple) else merged[0]


def as_tuple(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple) else (result,)


def is_constant(x: Real) -> Mask:
    """Whether LLVM sees that `x` is constant. The caller must give the same bits either way."""
    trace = x.trace
    known = trace.intrinsic("is.constant", x.llvm, returns=ir.IntType(1))
    if trace.lanes:
        known = trace.builder.select(known, *(trace.constant(known.type, n) for n in (1, 0)))
    return Mask(trace, known)


def load_constant_bits(name: str, number: int, size: int, position: Integer, width: int) -> Integer:
    """Load `width` bits, from bit `position` up, of a constant of `size` bytes. Scalars only."""
    builder, module = position.trace.builder, position.trace.builder.module
    data = ir.ArrayType(ir.IntType(8), size)(bytearray(number.to_bytes(size, "little")))
    table = ir.GlobalVariable(module, data.type, module.get_unique_name(name))
    table.initializer, table.global_constant, table.linkage = data, True, "private"
    wide = ir.IntType(width + 8)
    first = builder.gep(table, [position.like(0).llvm, (position >> 3).llvm])
    loaded = builder.load(builder.bitcast(first, wide.as_pointer()), align=1, typ=wide)
    return (Integer(position.trace, loaded) >> (position & 7).resize(width + 8)).resize(width)
