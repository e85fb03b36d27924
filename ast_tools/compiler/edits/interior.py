"""This module finds the interior of a loop's range, in which boundary handling can be dropped.

b[i] = a[max(i - 1, 0)]      ->      b[i] = a[i - 1]  # where 1 <= i

Halide calls this loop partitioning. Each clamp, wrap or comparison that changes only near an end of
the range is replaced by its usual outcome, and the interior shrinks to where that is right.
"""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Any

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import extremes, integers
from ast_tools.compiler.analysis.ranges.affine import Affine, Symbol
from ast_tools.compiler.analysis.ranges.integers import Level, evaluate
from ast_tools.compiler.analysis.ranges.typical_values import TypicalValues
from ast_tools.compiler.edits import prepare
from ast_tools.compiler.ir import simplify, syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import BOOL, INT64

MAX_MARGIN = 2**40  # A larger margin, such as `sys.maxsize` for "no limit", could overflow a bound.
_LEAST_PERIOD = 16  # A smaller constant modulus picks a colour or a phase, and wraps no border.
_PLAIN = (ast.Assign, ast.AugAssign, ast.Expr, ast.Assert)
# Each entry `(sign, least, truth)` says that `a OP b` is `truth` if `sign * (a - b) >= least`.
_OUTCOMES: dict[type, tuple[tuple[int, int, bool], ...]] = {
    ast.GtE: ((1, 0, True), (-1, 1, False)),
    ast.Gt: ((1, 1, True), (-1, 0, False)),
    ast.LtE: ((-1, 0, True), (1, 1, False)),
    ast.Lt: ((-1, 1, True), (1, 0, False)),
    ast.Eq: ((1, 1, False), (-1, 1, False)),
    ast.NotEq: ((1, 1, True), (-1, 1, True)),
}


class Interior:
    """A loop's simplified `body`, valid where `max(lows) <= index < min(highs)`."""

    def __init__(self, function: ir.Function, place: ir.Statement, loop: ir.Loop) -> None:
        """Simplify `loop`, which has invariant bounds and will replace the statement `place`."""
        self.index = next(evaluate(loop.index).symbols())
        self.changed = flow.assigned(loop.body)
        self.typical = TypicalValues(function, place, loop)
        self.lows: list[Affine] = []
        self.highs: list[Affine] = []
        self.has_window = False  # whether an inner loop's range or index reaches a boundary
        self.values: dict[str, Affine] = {}
        self.levels: list[Level] = []
        self.unmerged: set[str] = set()  # the variables that a removed branch assigned
        self.body = prepare.insert_casts(
            function, self.visit_block(loop.body), self.unmerged, partial=True
        )

    def visit_block(self, block: ir.Block) -> ir.Block:
        result: list[ir.Statement] = []
        for at, statement in enumerate(block):
            result += self.visit(statement)
            if flow.always_exits(result):
                self.unmerged |= flow.assigned(block[at + 1 :])
                break
        return tuple(result)

    def visit(self, statement: ir.Statement) -> ir.Block:
        nodes = (node for leaf in statement.leaves for node in syntax.walk(leaf))
        if not any(isinstance(node, ast.NamedExpr) for node in nodes):
            if isinstance(statement, ir.Simple) and isinstance(statement.node, _PLAIN):
                return (self.visit_simple(statement),)
            if isinstance(statement, ir.If):
                return self.visit_if(statement)
            if isinstance(statement, ir.Loop):
                return (self.visit_loop(statement),)
        self.forget(statement)
        return (statement,)

    def forget(self, statement: ir.Statement) -> None:
        for name in flow.assigned([statement]):
            self.values.pop(name, None)

    def visit_simple(self, statement: ir.Simple) -> ir.Simple:
        node = self.simplify_node(statement.node)
        found = {}
        for target in node.targets if isinstance(node, ast.Assign) else ():
            for name, value in syntax.pair_targets(target, node.value):
                if isinstance(name, ast.Name) and type_of(value) == INT64:
                    found[name.id] = self.resolve(value)
        self.forget(statement)
        if len(found) == len(list(syntax.assigned_names(node))):
            self.values.update({name: v for name, v in found.items() if not v.is_opaque})
        return replace(statement, node=node)

    def visit_if(self, branch: ir.If) -> ir.Block:
        test = self.simplify_node(branch.test)
        if (truth := simplify.decided_value(test)) is not None:
            self.unmerged |= self.changed if any(flow.jumps([branch])) else flow.assigned([branch])
            return ir.inherit_comments(
                branch, self.visit_block(branch.body if truth else branch.orelse)
            )
        before, arms = self.values, []
        for arm in branch.blocks:
            self.values = dict(before)
            arms.append(self.visit_block(arm))
        self.values = before
        self.forget(branch)
        return (replace(branch, test=test, body=arms[0], orelse=arms[1]),)

    def visit_loop(self, loop: ir.Loop) -> ir.Loop:
        start, stop = self.simplify_node(loop.start), self.simplify_node(loop.stop)
        self.has_window |= (start, stop) != (loop.start, loop.stop)
        bounds = map(self.resolve, (start, stop, loop.step))
        self.levels.append(level := Level(loop, integers.fresh_index(), *bounds))
        self.forget(loop)
        if type_of(loop.target) == INT64:
            self.values[loop.variable] = level.index
        body = self.visit_block(loop.body)
        self.levels.pop()
        self.forget(loop)
        return replace(loop, start=start, stop=stop, body=body)

    def resolve(self, node: ast.expr) -> Affine:
        """Evaluate an integer in terms of the indices and of loop invariants."""

        def substitute(symbol: Symbol) -> Symbol | Affine:
            if symbol.node is None or not syntax.names_read(symbol.node) & self.changed:
                return symbol
            return self.values.get(symbol.key) or integers.unknown()

        type_ = type_of(node)
        if type_ and (not type_.is_integer or type_.kind == "uint" and type_.itemsize == 8):
            return integers.unknown()
        return evaluate(node).substitute(substitute)

    def try_narrow(self, *gaps: Affine) -> bool:
        """Shrink the interior to where each `gap >= 0`. Return False unless the edges are short."""
        lows, highs = [], []
        for gap in gaps:
            least = extremes.extreme(gap, self.levels, highest=False)
            if least is None or not (slope := least.slope(self.index)):
                return False
            rest = least - Affine.of(self.index) * slope
            if not extremes.is_computable(rest) or abs(rest.constant) >= MAX_MARGIN:
                return False
            if self.index.key in syntax.names_read(rest.node()):
                return False
            if slope > 0:
                lows.append((-rest + slope - 1) // slope)
            else:
                highs.append(rest // -slope + 1)
        shares = [
            *map(self.typical.relative_position, lows),
            *(1 - self.typical.relative_position(x) for x in highs),
        ]
        if max(shares) > 1 / 4:
            return False
        self.lows += lows
        self.highs += highs
        self.has_window |= any(gap.varies for gap in gaps)
        return True

    def simplify_node(self, old: Any) -> Any:
        if isinstance(old, syntax.COMPREHENSIONS + syntax.FUNCTIONS):
            return old
        node = syntax.map_children(old, self.simplify_node)
        if isinstance(node, ast.BoolOp | ast.IfExp) or isinstance(getattr(node, "op", 0), ast.Not):
            return simplify.fold_node(_unify_arms(node))
        node = syntax.map_children(node, _as_operand)
        if isinstance(node, ast.Compare):
            return self.simplify_comparison(node)
        parts = integers.operands(node)
        if isinstance(node, ast.expr) and all(type_of(x) == INT64 for x in (node, *parts)):
            return self.simplify_index(node, parts) or node
        return node

    def simplify_index(self, node: ast.expr, parts: list[ast.expr]) -> ast.expr | None:
        """Return what a clamp, a reflection or a wrap equals in the interior, or None."""
        if syntax.is_call_to(node, min, max) and len(parts) == 2:
            sign = 1 if syntax.is_call_to(node, max) else -1
            gap = (self.resolve(parts[0]) - self.resolve(parts[1])) * sign
            return parts[0] if self.try_narrow(gap) else parts[1] if self.try_narrow(-gap) else None
        if syntax.is_call_to(node, abs):
            return parts[0] if self.try_narrow(self.resolve(parts[0])) else None
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
            value, modulus = map(self.resolve, parts)
            if (modulus.value or _LEAST_PERIOD) < _LEAST_PERIOD:
                return None
            if self.try_narrow(value, modulus - value - 1):
                return node.left
            if self.try_narrow(value - modulus, modulus * 2 - value - 1):  # `(i - 1 + n) % n`
                return (evaluate(node.left) - evaluate(node.right)).node()
        return None

    def simplify_comparison(self, node: ast.Compare) -> ast.expr:
        sides = [node.left, *node.comparators]
        values = [self.resolve(side) for side in sides]
        if not all(flow.is_invariant(side, ()) for side in sides):
            return node
        left: list[ast.expr] = []
        for at, operator in enumerate(node.ops):
            gap = values[at] - values[at + 1]
            outcomes = _OUTCOMES.get(type(operator), ())
            decided = (t for sign, least, t in outcomes if self.try_narrow(gap * sign - least))
            truth = next(decided, None)
            if truth is None:
                link = ast.Compare(sides[at], [operator], [sides[at + 1]])
                left.append(syntax.copy_with(link, type=BOOL))
            elif not truth:
                return simplify.decided_constant(False)
        if len(left) == len(node.ops):
            return node
        return syntax.bool_op(ast.And(), left) if left else simplify.decided_constant(True)


def _as_operand(node: ast.expr) -> ast.expr:
    """Cast a decided test to bool: CPython folds `~True` to -2, and compiled code to False."""
    return node if simplify.decided_value(node) is None else syntax.cast(node, BOOL)


def _unify_arms(node: Any) -> Any:
    """Cast both arms of a decided `a if c else b` to its type, so that folding keeps that type."""
    type_ = type_of(node)
    if not isinstance(node, ast.IfExp) or simplify.decided_value(node.test) is None:
        return node
    if not type_ or not type_.is_number:
        return node
    body, orelse = (syntax.convert(arm, type_) for arm in (node.body, node.orelse))
    return syntax.copy_with(node, body=body, orelse=orelse)
