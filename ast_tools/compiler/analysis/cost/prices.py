"""This is the table of prices: the cycles that one operation or one access takes.

Every decision that weighs cycles reads it: the ranking of schedules, the choice of lanes, and the
choice between storing an array and computing its elements again. The prices only have to rank, and
were fitted to timings on x86-64.
"""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass

import numpy as np

from ast_tools.compiler.analysis.effects import elementary, raising
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.options import Options

ONE_INSTRUCTION = (
    len, min, max, abs, int, float, bool, math.fabs, math.sqrt, math.floor, math.ceil, math.isnan,
    math.isinf, math.isfinite, math.copysign, np.absolute, np.sqrt, np.floor, np.ceil, np.isnan,
    np.isinf, np.isfinite, np.minimum, np.maximum, math.trunc, np.trunc, np.rint, np.fabs,
    np.copysign, np.square, np.divide, np.sign,
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Price:
    """The cycles of an operation: for a number, for a register, for each lane, and its latency."""

    scalar: float
    register: float
    lane: float = 0.0
    latency: float = 0.0


FREE = Price(0, 0)
INTEGER = Price(0.25, 0.4, latency=1)
FLOAT = Price(0.4, 0.5, latency=3.5)
DIVISION = Price(4, 8, latency=14)
ROOT = Price(6, 12, latency=19)
INTEGER_DIVISION = Price(7, 14, latency=16)
INTEGER_POWER = Price(12, 2, 14, latency=20)
VECTOR_MATH = Price(16, 24, latency=50)
LIBRARY = Price(22, 2, 25, latency=45)  # a call of the C library, made for each active lane
LOAD, WRAPPED_LOAD, STORE = Price(0.5, 0.8), Price(0.5, 3), Price(1, 1.5)
STRIDED_LOAD, STRIDED_STORE = Price(0.6, 1, 1.1), Price(1, 1, 1.8)
GATHER, SCATTER = Price(1.8, 3, 1.3, latency=6), Price(2, 3, 3)


def price_operation(node: ast.AST, options: Options) -> Price:
    """Return the price of an operator or a call on numbers, apart from its operands."""
    if not isinstance(node, ast.BinOp | ast.AugAssign | ast.Call | ast.Compare | ast.IfExp):
        return FREE
    if syntax.calls_runtime(node, "local_empty"):
        return FREE
    if elementary.is_root(node, options):
        return ROOT
    if elementary.has_vector_form(node, options):
        return VECTOR_MATH
    is_float, operator = syntax.kind_of(node) == "float", getattr(node, "op", None)
    right = node.value if isinstance(node, ast.AugAssign) else getattr(node, "right", node)
    if isinstance(operator, ast.Pow) and integers.is_integer(right):
        return FLOAT if syntax.integer_of(right) is not None else INTEGER_POWER
    if is_scalar_call(node) or is_float and isinstance(operator, ast.Mod | ast.FloorDiv):
        return LIBRARY
    name = getattr(syntax.bound_to(getattr(node, "func", node)), "__name__", "")
    if name in ("abs", "absolute") and syntax.kind_of(syntax.children(node)[-1]) == "complex":
        return LIBRARY  # It is a `hypot`.
    if isinstance(operator, ast.Div) or name == "divide":
        is_reciprocal = options.may_reassociate and not syntax.names_read(right)
        return FLOAT if is_reciprocal else DIVISION
    if isinstance(operator, ast.FloorDiv | ast.Mod) and syntax.integer_of(right) is None:
        return INTEGER_DIVISION
    return ROOT if name == "sqrt" else FLOAT if is_float else INTEGER


def is_scalar_call(node: ast.AST) -> bool:
    """Whether vector code must do this call or power lane by lane, unless it uses vector math."""
    if isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, ast.Pow):
        exponent = syntax.value_of(node.right if isinstance(node, ast.BinOp) else node.value)
        return type(exponent) is not int and exponent not in (0.5, 2.0)
    if not isinstance(node, ast.Call):
        return False
    callee = syntax.bound_to(node.func)
    name = getattr(callee, "__name__", "")
    library = isinstance(callee, np.ufunc) or getattr(math, name, None) is callee
    if library:
        return callee not in ONE_INSTRUCTION
    return not raising.is_arithmetic(callee) or hasattr(callee, "_ast_tools_pure")
