"""This module computes with complex numbers by their parts, with the bits that Numba gives."""

from __future__ import annotations

import ast
import math
import sys

from ast_tools.compiler import ir
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import BOOL, FLOAT64, Type, number_type, part_types
from ast_tools.compiler.normalize.flattening.builder import Builder
from ast_tools.compiler.normalize.flattening.values import (
    Parts,
    Value,
    View,
    type_of_value,
)

# From this version of Python, Numba recovers infinities from a product or quotient that is NaN.
_RECOVERS_INFINITIES = sys.version_info >= (3, 14)
_COMPLEX128 = number_type("complex128")
_MARGIN = 1e-9  # far more than the relative rounding error of a sum of two squares
_TINY = 1e-100  # The square of anything larger does not underflow.


def convert(value: Value, type_: Type) -> Parts:
    """Convert a real or complex number to a complex type."""
    part = part_types(type_)[0]
    assert not isinstance(value, View)
    given = value.numbers if isinstance(value, Parts) else (value, syntax.typed_literal(0, part))
    return Parts(type_, tuple(syntax.convert(x, part) for x in given))


def _bind_parts(builder: Builder, value: Value, type_: Type) -> list[ast.expr]:
    return [*map(builder.bind, convert(value, type_).numbers, ("real", "imag"))]


def apply_operator(builder: Builder, node: ast.BinOp, left: Value, right: Value) -> Parts:
    type_, operator = type_of(node), type(node.op)
    assert type_ is not None
    if operator in (ast.Add, ast.Sub):
        pairs = zip(convert(left, type_).numbers, convert(right, type_).numbers, strict=True)
        text = "a + b" if operator is ast.Add else "a - b"
        return Parts(type_, tuple(expression(text, a=a, b=b) for a, b in pairs))
    if _RECOVERS_INFINITIES and builder.function.options.fastmath is not True:
        raise builder.refuse(node, "From Python 3.14, a complex product needs `fastmath=True`.")
    a, b = _bind_parts(builder, left, type_)
    if operator is ast.Pow and isinstance(right, ast.expr) and syntax.value_of(right) == 2:
        operator, right = ast.Mult, Parts(type_, (a, b))
    c, d = _bind_parts(builder, right, type_)
    if operator is ast.Mult:
        texts = "a * c - b * d", "a * d + b * c"
        return Parts(type_, tuple(expression(text, a=a, b=b, c=c, d=d) for text in texts))
    if operator is ast.Div:
        return Parts(type_, _divide(builder, a, b, c, d))
    raise builder.refuse(node, "A complex power other than a square has no form on real parts.")


def _divide(
    builder: Builder, a: ast.expr, b: ast.expr, c: ast.expr, d: ast.expr
) -> tuple[ast.expr, ...]:
    """Divide by Smith's method, which scales by the larger part of the divisor."""
    fail = ir.from_template('raise ZeroDivisionError("complex division by zero")')
    builder.emitted.append(ir.If(expression("c == 0 and d == 0", c=c, d=d), (fail,)))
    wide = builder.bind(expression("abs(c) >= abs(d)", c=c, d=d), "is_wide")
    large = builder.bind(expression("c if wide else d", c=c, d=d, wide=wide), "large")
    small = builder.bind(expression("d if wide else c", c=c, d=d, wide=wide), "small")

    def divide(top: ast.expr, bottom: ast.expr) -> ast.expr:
        return syntax.call(expression("np.divide"), top, bottom, type=type_of(top))

    ratio = builder.bind(divide(small, large), "ratio")
    scale = builder.bind(expression("p + q * r", p=large, q=small, r=ratio), "scale")
    texts = "a + b * r if wide else a * r + b", "b - a * r if wide else b * r - a"
    return tuple(divide(expression(x, a=a, b=b, r=ratio, wide=wide), scale) for x in texts)


def magnitude(value: Parts) -> ast.expr:
    hypot = syntax.global_name(math.hypot, "hypot")
    return syntax.call(hypot, *value.numbers, type=part_types(value.type)[0])


def compare(builder: Builder, node: ast.Compare, left: Value, right: Value) -> ast.expr:
    """Evaluate `==` or `!=` where an operand is complex."""
    types = {type_of_value(left), type_of_value(right)}
    type_ = next(iter(types)) if len(types) == 1 else _COMPLEX128
    if type_ is None or type_ not in types:
        raise builder.refuse(node, "These numbers differ in precision.")
    (a, b), (c, d) = (_bind_parts(builder, x, type_) for x in (left, right))
    equal = expression("a == c and b == d", a=a, b=b, c=c, d=d)
    return equal if isinstance(node.ops[0], ast.Eq) else syntax.negate(equal)


def compare_magnitude(builder: Builder, test: ast.Compare) -> ast.expr:
    """Decide `hypot(a, b) < limit` by the squares, unless those are too close to tell."""
    call, (limit, *others) = test.left, test.comparators
    if others or isinstance(test.ops[0], ast.Eq | ast.NotEq):
        return test
    if not syntax.is_call_to(call, math.hypot) or any(type_of(x) != FLOAT64 for x in call.args):
        return test
    a, b = (builder.bind(x, "part") for x in call.args)
    limit = builder.bind(syntax.convert(limit, FLOAT64), "limit")
    square = builder.bind(expression("a * a + b * b", a=a, b=b), "square")
    bar = builder.bind(expression("t * t", t=limit), "limit_squared")
    margin, tiny = syntax.literal(_MARGIN), syntax.literal(_TINY)
    text = "abs(s - bar) > margin * bar and t > tiny"
    is_clear = expression(text, s=square, bar=bar, margin=margin, t=limit, tiny=tiny)
    quick = syntax.copy_with(ast.Compare(square, test.ops, [bar]), type=BOOL)
    exact = syntax.copy_with(test, left=syntax.copy_with(call, args=[a, b]), comparators=[limit])
    return syntax.copy_with(ast.IfExp(is_clear, quick, exact), type=BOOL)
