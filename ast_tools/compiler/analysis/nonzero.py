"""This module proves that a divisor is not zero, so that its division cannot raise.

It bounds floats from below, which covers `1 + exp(x)` and `sqrt(dx * dx + softening)`.
"""

from __future__ import annotations

import ast
import math

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects.raising import may_raise_itself
from ast_tools.compiler.analysis.effects.updates import conjuncts
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.options import Options

_UNKNOWN = -math.inf
_SAFELY_POSITIVE = 1e-30  # far from underflowing, even as a float32
_ASSUMED = 1e-12  # the lower bound assumed for a loop-invariant term, which a guard then checks


def zero_tests(
    function: ir.Function, statement: ir.Statement, divisor: ast.expr, loop: ir.For | None
) -> list[ast.expr] | None:
    """Return tests of which one is true whenever the divisor may be zero, or None on failure.

    The tests run before `loop`. An empty list means that the divisor is never zero. If `loop` is
    None, the result is either that or None.
    """
    if loop and _is_fixed(divisor, flow.assigned([loop])):
        return [syntax.expression("a == 0", a=divisor)]
    if _is_tested(function, statement, divisor):
        return []
    bounds = _LowerBounds(function, loop)
    if bounds.of(divisor) < _SAFELY_POSITIVE:
        return None
    return [
        syntax.expression("not a >= b", a=term, b=syntax.literal(_ASSUMED))
        for term in bounds.assumed
    ]


def _is_fixed(node: ast.expr, changed: set[str]) -> bool:
    """Return whether it is invariant, or is safe arithmetic on invariants, as `2 * dx**2` is."""
    if isinstance(node, ast.BinOp) and not may_raise_itself(node, Options()):
        return _is_fixed(node.left, changed) and _is_fixed(node.right, changed)
    return flow.is_invariant(node, changed)


def _is_tested(function: ir.Function, statement: ir.Statement, divisor: ast.expr) -> bool:
    """Return whether the statement is under `if divisor > 0` or `if divisor != 0`."""
    if not isinstance(divisor, ast.Name):
        return False
    for owner, block in ir.path_to(function.body, statement):
        if isinstance(owner, ir.If) and block is owner.body:
            is_tested = any(_rules_out_zero(test, divisor) for test in conjuncts(owner.test))
            if is_tested and divisor.id not in flow.assigned([owner]):
                return True
    return False


def _rules_out_zero(test: ast.expr, divisor: ast.expr) -> bool:
    if not isinstance(test, ast.Compare) or not syntax.is_same(test.left, divisor):
        return False
    operator, bound = test.ops[0], syntax.value_of(test.comparators[0])
    if not isinstance(bound, int | float):
        return False
    if isinstance(operator, ast.Gt):
        return bound >= 0
    return isinstance(operator, ast.NotEq) and bound == 0


class _LowerBounds:
    """Lower bounds of float expressions. A NaN is not zero, so it counts as above any bound."""

    def __init__(self, function: ir.Function, loop: ir.For | None) -> None:
        self.function, self.loop = function, loop
        self.assumed: list[ast.expr] = []
        self.known: dict[str, float] = {}

    def of(self, node: ast.expr) -> float:
        if isinstance(value := syntax.value_of(node), int | float | np.floating):
            return float(value) if value >= 0 else _UNKNOWN
        if getattr(syntax.type_of(node), "kind", "") != "float":  # An integer may wrap around.
            return _UNKNOWN
        if isinstance(node, ast.Name):
            return self.of_variable(node.id)
        if isinstance(node, ast.BinOp):
            return self.of_operation(node.left, node.op, node.right)
        if not isinstance(node, ast.Call) or not node.args:
            return _UNKNOWN
        if syntax.is_call_to(node, math.sqrt, np.sqrt):
            return math.sqrt(max(self.of(node.args[0]), 0))
        if syntax.is_call_to(node, max) and len(node.args) > 1:
            return max(map(self.of, node.args))
        return 0 if syntax.is_call_to(node, abs, math.exp, np.exp, np.abs, math.fabs) else _UNKNOWN

    def of_operation(self, left: ast.expr, operator: ast.operator, right: ast.expr) -> float:
        if isinstance(operator, ast.Add):
            return self.of_term(left) + self.of_term(right)
        exponent = syntax.value_of(right) if isinstance(operator, ast.Pow) else None
        is_square = exponent == 2 or isinstance(operator, ast.Mult) and _is_same_value(left, right)
        if getattr(syntax.type_of(left), "kind", "") != "float":
            is_square = False
        first = max(self.of(left), 0) if is_square else self.of(left)
        if isinstance(exponent, int | float) and 0 < exponent <= 8 and first >= 0:
            return _clamp_product(min(first, 1) ** exponent)
        if not isinstance(operator, ast.Mult):
            return _UNKNOWN
        second = first if is_square else self.of(right)
        return _clamp_product(first * second) if min(first, second) >= 0 else _UNKNOWN

    def of_term(self, node: ast.expr) -> float:
        is_fixed = self.loop and flow.is_invariant(node, flow.assigned([self.loop]))
        if not is_fixed or syntax.value_of(node) is not syntax.UNBOUND:
            return self.of(node)
        self.assumed.append(node)
        return _ASSUMED

    def of_variable(self, name: str) -> float:
        """Bound all values assigned to a variable. A `+=` of a nonnegative term is ignored."""
        # The guard is at the loop, so values assigned before it must be bounded without one.
        if self.loop and name in flow.upward_exposed([self.loop]):
            return _LowerBounds(self.function, None).of_variable(name)
        if name not in self.known:
            self.known[name] = _UNKNOWN
            block = (self.loop,) if self.loop else self.function.body
            writers = [x for s in ir.walk(block) for x in s.leaves if name in flow.rebound_names(x)]
            if writers and name not in flow.upward_exposed(block):
                self.known[name] = min(map(self.of_assignment, writers))
        return self.known[name]

    def of_assignment(self, node: ast.AST) -> float:
        if isinstance(node, ast.Assign) and all(type(x) is ast.Name for x in node.targets):
            return self.of(node.value)
        adds = isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add)
        return math.inf if adds and self.of(node.value) >= 0 else _UNKNOWN  # type: ignore[attr-defined]


def _is_same_value(one: ast.expr, other: ast.expr) -> bool:
    has_calls = any(isinstance(part, ast.Call) for part in syntax.walk(one))
    return syntax.is_same(one, other) and not has_calls


def _clamp_product(product: float) -> float:
    """Keep a bound in range. A product that may underflow is only known to be nonnegative."""
    return min(product, 1e30) if product >= _SAFELY_POSITIVE else 0
