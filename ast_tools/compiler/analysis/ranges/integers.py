"""This module translates integer expressions, tests and loop ranges into affine form.

A part that is not affine becomes a symbol. An affine value is that of the expression once it is
converted to int64, which is how Numba reads an index, the end of a slice and the bounds of a range.
So the uint64 `c - half` is the plain difference, and is negative where the subtraction wraps
around. Sums and products give the same bits in either type. Comparisons, divisions, `min` and `max`
do not, and this module allows for that. Only an unsigned type of fewer than 64 bits is known never
to be negative.

Arithmetic on sizes and indices is assumed to stay within the range of an int64.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges.affine import (
    FALSE,
    TRUE,
    Affine,
    Atom,
    Condition,
    Division,
    Symbol,
    apply_op,
    at_most,
    equal,
    every,
    less,
    some,
)
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import INT64, Type
from ast_tools.host.frozen import is_copied

_serial = itertools.count()
_LEN = syntax.expression("len")
_LONGEST_KEY = 1000  # characters; a longer formula is dropped, as each statement may double it
_COMPARISONS: dict[type, Callable[[Affine, Affine], Condition]] = {
    ast.Lt: less,
    ast.LtE: at_most,
    ast.Gt: lambda a, b: less(b, a),
    ast.GtE: lambda a, b: at_most(b, a),
    ast.Eq: equal,
    ast.NotEq: lambda a, b: ~equal(a, b),
}


def is_integer(node: ast.AST) -> bool:
    return (type_ := type_of(node)) is not None and type_.is_integer


def is_uint64(node: ast.AST) -> bool:
    return (type_ := type_of(node)) is not None and type_.name == "uint64"


def _is_narrow_unsigned(type_: Type | None) -> bool:
    return type_ is not None and type_.kind == "uint" and type_.itemsize < 8


def is_plainly_nonnegative(value: Affine) -> bool:
    """Return whether this is a sum of nonnegative terms, without asking the solver."""

    def is_nonnegative(atom: Atom) -> bool:
        if isinstance(atom, Symbol):
            return atom.nonnegative
        parts = map(is_plainly_nonnegative, atom.arguments)
        return atom.function == "%" or (any if atom.function == "max" else all)(parts)

    return value.constant >= 0 and all(f > 0 and is_nonnegative(atom) for atom, f in value.terms)


def constant(number: int) -> Affine:
    """Return a constant as an int64. One of 2**63 or more is a uint64, and becomes negative."""
    return Affine.of(number - 2**64 if 2**63 <= number < 2**64 else number)


def unknown() -> Affine:
    return Affine.of(Symbol(f"?{next(_serial)}", True, opaque=True))


def fresh_index(node: ast.expr | None = None) -> Symbol:
    """Return a new symbol for a loop's index or a position in a slice. Its key starts with "#"."""
    return Symbol(f"#{next(_serial)}", True, node)


def parameter(node: ast.expr) -> Affine:
    type_ = type_of(node)
    # The cast lets emitted arithmetic on an unsigned parameter go below zero.
    value = syntax.as_load(node) if type_ == INT64 else syntax.cast(syntax.as_load(node), INT64)
    return Affine.of(Symbol(syntax.key(node), False, value, nonnegative=_is_narrow_unsigned(type_)))


def extent(array: ast.expr, axis: int) -> Affine:
    type_ = type_of(array)
    if is_copied(frozen := syntax.bound_to(array)) and axis < frozen.ndim:
        return Affine.of(frozen.shape[axis])
    loaded = syntax.as_load(array)
    if type_ and (type_.ndim == 1 or type_.kind == "list"):
        node: ast.expr = ast.Call(syntax.clone(_LEN), [loaded], [])
    else:
        shape = syntax.with_type(ast.Attribute(loaded, "shape", ast.Load()))
        node = ast.Subscript(shape, syntax.literal(axis), ast.Load())
    syntax.annotate(node, type=INT64)
    return Affine.of(Symbol(f"{syntax.key(array)}.shape[{axis}]", False, node, nonnegative=True))


def product(first: Affine, second: Affine) -> Affine:
    """Multiply two values. A nonlinear term, as `i * n`, is a symbol that records its factors."""
    for one, other in ((first, second), (second, first)):
        if one.value is not None:
            return other * one.value
    if first.varies and second.varies:
        return unknown()
    if second.varies or not first.varies and (len(second.terms) > 1 or second.constant):
        first, second = second, first
    result = second * first.constant
    for atom, coefficient in first.terms:
        scale, factors = _factorize(second)
        result += product_symbol((*factors_of(atom), *factors)) * (coefficient * scale)
    return result


def _factorize(value: Affine) -> tuple[int, tuple[Affine, ...]]:
    if len(value.terms) > 1 or value.constant:
        return 1, (value,)
    atom, scale = value.terms[0]
    return scale, factors_of(atom)


def factors_of(atom: Atom) -> tuple[Affine, ...]:
    return atom.factors if isinstance(atom, Symbol) and atom.factors else (Affine.of(atom),)


def product_symbol(factors: tuple[Affine, ...]) -> Affine:
    if len(factors) < 2:
        return factors[0] if factors else Affine.of(1)
    symbols = [symbol for factor in factors for symbol in factor.symbols()]
    node = None
    if all(symbol.node is not None for symbol in symbols):
        node = factors[0].node()
        for factor in factors[1:]:
            node = syntax.times(node, factor.node())
    key = "*".join(sorted(map(key_of, factors)))
    varies, opaque = any(s.varies for s in symbols), any(s.opaque for s in symbols)
    return Affine.of(Symbol(key, varies, node, factors, opaque))


def key_of(value: Affine) -> str:
    atoms = (
        (a.key if isinstance(a, Symbol) else f"{a.function}{list(map(key_of, a.arguments))}", f)
        for a, f in value.terms
    )
    return f"{sorted(atoms)}+{value.constant}"


def _nonlinear_symbol(operator: ast.AST, operands: list[Affine]) -> Affine:
    key = str([key_of(operand) for operand in operands])
    if len(key) > _LONGEST_KEY:
        return unknown()
    if not any(operand.varies for operand in operands):
        # `n // m` is the same in every iteration, though no guard can safely compute it.
        return Affine.of(Symbol(type(operator).__name__ + key))
    if isinstance(operator, ast.FloorDiv | ast.Mod) and not operands[1].varies:
        if all(s.division or not s.opaque for s in operands[0].symbols()):
            quotient, remainder = Division(operands[0], operands[1], key).results()
            return Affine.of(remainder if isinstance(operator, ast.Mod) else quotient)
    return unknown()


def divide(dividend: Affine, divisor: Affine) -> tuple[Affine, Affine]:
    if (divisor.value or 0) > 0:
        return dividend // divisor.constant, dividend % divisor.constant
    pair = [dividend, divisor]
    return _nonlinear_symbol(ast.FloorDiv(), pair), _nonlinear_symbol(ast.Mod(), pair)


def apply_operator(node: ast.BinOp | ast.UnaryOp, parts: list[Affine]) -> Affine:
    """Apply an operator to its operands' values. A result that is not affine is a symbol."""
    if (value := apply_affine(node, parts)) is not None:
        return value
    if not reads_as_signed(node, parts):
        # A symbol's key omits the types, so it would equal that of the signed operation.
        return unknown()
    return _nonlinear_symbol(node.op, parts)


def reads_as_signed(node: ast.expr, parts: list[Affine]) -> bool:
    """Return whether this operator or call would give the same bits on int64 operands."""
    given = operands(node)
    if isinstance(node, ast.UnaryOp):
        # Numba negates and inverts in the operand's own width, and then widens the result.
        type_ = type_of(node.operand) or INT64
        may_wrap = isinstance(node.op, ast.USub) and type_.itemsize < 4
        return isinstance(node.op, ast.UAdd) or not (may_wrap or _is_narrow_unsigned(type_))
    if isinstance(node, ast.BinOp):
        if not isinstance(node.op, ast.FloorDiv | ast.Mod | ast.RShift) or not is_uint64(node):
            return True
    pairs = zip(given, parts, strict=False)
    return all(is_plainly_nonnegative(part) for operand, part in pairs if is_uint64(operand))


def apply_affine(node: ast.expr, parts: list[Affine]) -> Affine | None:
    """Apply an operator or call to its operands' values, or return None if that is not affine."""
    value = _apply_ignoring_overflow(node, parts)
    if value is None or value.value is not None:
        return value if value is None or -(2**63) <= value.constant < 2**63 else None
    # With huge coefficients, as in a hash, an int64 wraps around where the formula would not.
    small = abs(value.constant) < 2**62 and all(abs(factor) < 2**31 for _, factor in value.terms)
    return value if small and len(key_of(value)) <= _LONGEST_KEY else None


def _apply_ignoring_overflow(node: ast.expr, parts: list[Affine]) -> Affine | None:
    if type_of(node) and not is_integer(node):  # The `min` of an int64 and a uint64 is a float.
        return None
    if len(parts) == 1 and (
        syntax.is_call_to(node, int, np.int64, np.uint64) or syntax.info(node).lossless
    ):
        return parts[0]
    if not reads_as_signed(node, parts):
        return None
    if isinstance(node, ast.UnaryOp):
        signs = {ast.UAdd: parts[0], ast.USub: -parts[0], ast.Invert: -parts[0] - 1}
        return signs.get(type(node.op))
    if isinstance(node, ast.BinOp):
        left, right = parts
        amount = right.value or 0
        if isinstance(node.op, ast.Add):
            return left + right
        if isinstance(node.op, ast.Sub):
            return left - right
        if isinstance(node.op, ast.Mult):
            return product(left, right)
        if isinstance(node.op, ast.FloorDiv | ast.Mod) and amount > 0:
            return left // amount if isinstance(node.op, ast.FloorDiv) else left % amount
        if isinstance(node.op, ast.BitAnd) and 0 < amount < 2**16 and not amount & (amount + 1):
            return left % (amount + 1)
        if isinstance(node.op, ast.LShift | ast.RShift) and 0 < amount < 31:
            return left * 2**amount if isinstance(node.op, ast.LShift) else left // 2**amount
    if syntax.is_call_to(node, min, max) and len(parts) > 1:
        return apply_op("min" if syntax.is_call_to(node, min) else "max", parts)
    return None


def operands(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Call):
        return node.args
    return [child for child in syntax.children(node) if isinstance(child, ast.expr)]


def match_extent(node: ast.expr) -> tuple[ast.expr, int] | None:
    """Return the array and axis, if this is `len(a)`, `a.shape[axis]` or a 1-D `a.size`."""
    array, axis = None, 0
    if isinstance(node, ast.Call) and syntax.is_call_to(node, len):
        array = node.args[0]
    elif isinstance(node, ast.Attribute) and node.attr == "size":
        array = node.value if (type_ := type_of(node.value)) and type_.ndim == 1 else None
    elif isinstance(node, ast.Subscript) and getattr(node.value, "attr", "") == "shape":
        if (number := syntax.integer_of(node.slice)) is not None:
            array, axis = node.value.value, number  # type: ignore[attr-defined]
    type_ = type_of(array) if array else None
    if array and type_ and type_.kind == "array" and type_.ndim:
        return array, axis % type_.ndim
    return None


def evaluate(node: ast.expr, changed: Collection[str] = ()) -> Affine:
    """Translate an integer expression. A part that reads a `changed` variable is opaque."""
    if (number := syntax.integer_of(node)) is not None:
        return constant(number)
    if (size := match_extent(node)) and flow.is_invariant(size[0], changed):
        return extent(*size)
    is_operation = isinstance(node, ast.BinOp | ast.UnaryOp | ast.Call)
    if is_operation and all(map(is_integer, operands(node))):
        value = apply_affine(node, [evaluate(part, changed) for part in operands(node)])
        if value is not None:
            return value
    return parameter(node) if is_integer(node) and flow.is_invariant(node, changed) else unknown()


@dataclass(frozen=True)
class BranchFacts:
    """The conditions that hold when a test is true, and when it is false."""

    true: Condition = TRUE
    false: Condition = TRUE
    exact: bool = False  # whether `true` is equivalent to the test, and not only implied by it

    def __invert__(self) -> BranchFacts:
        return BranchFacts(self.false, self.true, self.exact)


def _conjoin(tests: list[BranchFacts]) -> BranchFacts:
    true, false = every(test.true for test in tests), some(test.false for test in tests)
    return BranchFacts(true, false, all(test.exact for test in tests))


def evaluate_test(node: ast.expr, value: Callable[[ast.expr], object] = evaluate) -> BranchFacts:
    """Translate a test to conditions. `value` translates each operand, once and in order."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return ~evaluate_test(node.operand, value)
    if isinstance(node, ast.BoolOp):
        parts = [evaluate_test(part, value) for part in node.values]
        return _conjoin(parts) if isinstance(node.op, ast.And) else ~_conjoin([~p for p in parts])
    if isinstance(node, ast.Compare):
        sides, operators = [node.left, *node.comparators], [type(op) for op in node.ops]
    else:
        sides, operators = [node, syntax.literal(0)], [ast.NotEq]
    values = [value(side) for side in sides]
    parts = []
    for at, (operator, left, right) in enumerate(zip(operators, values, values[1:], strict=False)):
        if isinstance(left, Affine) and isinstance(right, Affine) and operator in _COMPARISONS:
            if not (left.is_opaque or right.is_opaque):
                wrapped = _when_wrapped(sides[at], left), _when_wrapped(sides[at + 1], right)
                holds = _compare(operator, left, right, *wrapped)
                parts.append(BranchFacts(holds, ~holds, True))
                continue
        parts.append(BranchFacts())
    return _conjoin(parts)


def _when_wrapped(node: ast.expr, value: Affine) -> Condition:
    """Return the condition under which a uint64 operand is 2**64 more than its affine value."""
    return less(value, 0) if is_uint64(node) and not is_plainly_nonnegative(value) else FALSE


def _compare(
    operator: type, left: Affine, right: Affine, left_wrapped: Condition, right_wrapped: Condition
) -> Condition:
    """Compare two operands, of which a wrapped one is greater than any that is not wrapped."""
    compare, zero, one = _COMPARISONS[operator], Affine.of(0), Affine.of(1)
    if left_wrapped == right_wrapped == FALSE:
        return compare(left, right)
    alike = ~left_wrapped & ~right_wrapped | left_wrapped & right_wrapped
    return (
        alike & compare(left, right)
        | left_wrapped & ~right_wrapped & compare(one, zero)
        | ~left_wrapped & right_wrapped & compare(zero, one)
    )


@dataclass(frozen=True, eq=False)
class Level:
    """One level of a loop nest, with affine bounds. The index of a `while` counts iterations."""

    loop: ir.Statement
    symbol: Symbol
    start: Affine
    stop: Affine
    step: Affine

    @cached_property
    def index(self) -> Affine:
        return Affine.of(self.symbol)

    @cached_property
    def domain(self) -> Condition:
        index, stride = self.index, self.step.value
        rising = at_most(self.start, index) & less(index, self.stop)
        falling = at_most(index, self.start) & less(self.stop, index)
        domain = less(0, self.step) & rising | less(self.step, 0) & falling
        return domain & equal((index - self.start) % abs(stride), 0) if stride else domain

    @cached_property
    def is_exact(self) -> bool:
        return bool(self.step.value) and not (self.start.is_opaque or self.stop.is_opaque)

    def same(self) -> Condition:
        """Return the condition that two iterations have the same index in this loop."""
        return self._same

    @cached_property
    def _same(self) -> Condition:
        return equal(self.index, self.index.primed)

    def precedes(self, sign: int = 1) -> Condition:
        """Return the condition that the primed iteration runs later, or with `sign=-1`, earlier."""
        gap = (self.index.primed - self.index) * sign
        if self.step.value:
            return less(0, gap * self.step.value)
        if self.step.varies:
            return ~self.same()
        rising = less(0, self.step) & at_most(self.step, gap)
        return rising | less(self.step, 0) & at_most(gap, self.step)

    def within(self, count: int) -> Condition:
        """Return a condition that holds when two iterations are fewer than `count` apart."""
        if not self.step.value:
            return TRUE
        gap, reach = self.index.primed - self.index, count * abs(self.step.value)
        return less(gap, reach) & less(-reach, gap)
