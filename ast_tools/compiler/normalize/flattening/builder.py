"""`Builder` collects the flat statements and the guards that they need, and folds constants."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import integers, solver
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, Affine, Condition, every
from ast_tools.compiler.edits.bounds import Prover
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import simplify, syntax
from ast_tools.compiler.ir.constants import literal_integer
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import BOOL, INT64
from ast_tools.compiler.normalize.flattening import signs
from ast_tools.compiler.normalize.flattening.values import State, constant_of
from ast_tools.compiler.normalize.global_names import GlobalNames
from ast_tools.compiler.normalize.values import prevent_folding
from ast_tools.errors import UnsupportedError

SHORT = 16  # the longest axis whose length is worth knowing, and the longest loop that is unrolled
_MAX_FORMULA_NODES = 40
_TYPICAL_LENGTH, _TYPICAL_ARGUMENT = 1000, 10
_RELATIONS: dict[type, Any] = {
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip


class LengthAssumed(Exception):
    """Flattening must start again, since it now assumes a constant for some length."""

    def __init__(self, length: ast.expr, value: int) -> None:
        self.length, self.value = length, value


class Builder:
    def __init__(
        self, function: ir.Function, root: ir.Loop, summary: str, assumed: Mapping[str, int]
    ) -> None:
        """`assumed` has, by its text, each length that a guard will show to be a constant."""
        self.function, self.root, self.summary, self.assumed = function, root, summary, assumed
        self.names, self.state = Names.anywhere(function), State()
        self.globals = GlobalNames(function, self.names)
        self.emitted: list[ir.Statement] = []
        self.is_reachable = True
        self.guards: list[ast.expr] = []  # If one of these holds, the flat code must not run.
        self.changing = flow.assigned(root.body)  # the flat variables, but for those in `loops`
        self.loops = {root.variable: root}  # the headers of the enclosing loops, by their index
        self.tests: list[ast.expr] = []  # what the enclosing branches have established
        self.prover = Prover(function, root, [root])

    def refuse(self, node: ast.AST, cause: str) -> UnsupportedError:
        remedy = "An iteration may use numbers, tuples, views, and arrays that it allocates itself."
        return UnsupportedError(self.summary, syntax.span_of(node) or self.root.span, cause, remedy)

    # Statements

    @contextmanager
    def capture(self, *tests: ast.expr) -> Iterator[list[ir.Statement]]:
        """Collect what is emitted in the block, which runs only where the tests hold."""
        saved = self.emitted, self.tests
        self.emitted, self.tests = [], [*self.tests, *map(self.as_fact, tests)]
        try:
            yield self.emitted
        finally:
            self.emitted, self.tests = saved

    def new_variable(self, wanted: str) -> str:
        self.changing.add(name := self.names.new(wanted))
        return name

    def assign(self, name: str, value: ast.expr) -> ast.Name:
        self.emitted.append(ir.assign(name, value))
        self.learn(name, self.formula_for(value), self.lower_bound(value))
        return syntax.name(name, type_of(value))

    def formula_for(self, value: ast.expr) -> ast.expr | None:
        if constant_of(value) is not None:
            return value
        formula = self.resolve(value) if type_of(value) == INT64 else None
        is_short = formula is not None and len(syntax.walk(formula)) <= _MAX_FORMULA_NODES
        return formula if formula and is_short and self.is_stable(formula) else None

    def learn(self, name: str, formula: ast.expr | None, low: int | None) -> None:
        """Replace what is known of a variable."""
        self.state.formulas.pop(name, None)
        self.state.lows.pop(name, None)
        if formula is not None:
            self.state.formulas[name] = formula
        if low is not None:
            self.state.lows[name] = low

    def lower_bound(self, node: ast.expr) -> int | None:
        return signs.lower_bound(node, self.state.lows)

    def is_nonnegative(self, node: ast.expr) -> bool:
        low = self.lower_bound(node)
        return low is not None and low >= 0 or self.is_certain("n >= 0", n=node)

    def bind(self, value: ast.expr, wanted: str = "value") -> ast.expr:
        """Return an expression that is cheap to repeat, and that no store can change."""
        type_ = type_of(value)
        is_plain = isinstance(value, ast.Name) or syntax.value_of(value) is not syntax.UNBOUND
        is_member = isinstance(value, ast.Attribute | ast.Subscript) and self.is_stable(value)
        if is_plain or is_member or not (type_ and type_.is_number):
            return value
        return self.assign(self.new_variable(wanted), value)

    def freeze(self, value: ast.expr, wanted: str) -> ast.expr:
        """Like `bind`, but the result also survives later assignments to variables."""
        return value if self.is_stable(value) else self.assign(self.new_variable(wanted), value)

    # Constants and formulas

    def is_stable(self, node: ast.expr) -> bool:
        """Whether the node reads only enclosing loops' indices and values from outside the loop."""
        return flow.is_invariant(node, self.changing)

    def is_invariant(self, node: ast.expr) -> bool:
        """Whether the node reads no variable that the loop assigns."""
        return not any(x in self.changing or x in self.loops for x in syntax.names_read(node))

    def resolve(self, node: ast.expr) -> ast.expr:
        """Replace each variable that has a formula by that formula."""
        known = self.state.formulas
        reads = (x for x in syntax.reads(node) if x.id in known)
        values = {x.id: known[x.id] for x in reads if type_of(x) == type_of(known[x.id])}
        return syntax.substitute(node, values) if values else node

    def as_fact(self, node: ast.expr) -> ast.expr:
        """Resolve a test or a bound, and rename its variables so that later ones cannot match."""
        node = self.resolve(node)
        reads = (x for x in syntax.reads(node) if x.id in self.changing)
        earlier = {x.id: syntax.name(f"{x.id}@earlier", type_of(x)) for x in reads}
        self.changing |= {x.id for x in earlier.values()}
        return syntax.substitute(node, earlier) if earlier else node

    def with_assumptions(self, node: ast.expr) -> ast.expr:
        value = self.assumed.get(syntax.key(node)) if self.assumed else None
        return node if value is None else syntax.literal(value)

    def fold(self, node: ast.expr) -> ast.expr:
        """Fold one operation, whose operands are already folded."""
        values = [constant_of(operand) for operand in integers.operands(node)]
        if None in values or not values:
            if isinstance(node, ast.BinOp) and type_of(node) == type_of(node.left) == INT64:
                amount = literal_integer(node.right) or 0
                if isinstance(node.op, ast.Add | ast.Sub) and amount < 0:
                    return syntax.plus(node.left, amount if type(node.op) is ast.Add else -amount)
            is_literal = isinstance(node, ast.BinOp | ast.UnaryOp) and not syntax.names_read(node)
            return simplify.fold_node(prevent_folding(node) if is_literal else node)
        if isinstance(node, ast.Compare) and all(type(op) in _RELATIONS for op in node.ops):
            links = zip(node.ops, values, values[1:], strict=False)
            return syntax.literal(all(_RELATIONS[type(op)](a, b) for op, a, b in links))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return syntax.literal(not values[0])
        if type_of(node) == INT64 and (number := integers.evaluate(node).value) is not None:
            return syntax.literal(number)
        return prevent_folding(node)

    def compute(self, template: str, **pieces: syntax.Piece) -> ast.expr:
        """Build an expression on integers, as a literal if its value is a constant."""
        node = expression(template, **pieces)
        is_integer = type_of(node) == INT64
        number = integers.evaluate(self.resolve(node), self.changing).value if is_integer else None
        return self.fold(node) if number is None else syntax.literal(number)

    # Proofs and guards

    def reached(self) -> Condition:
        """Return what holds of the loops' indices wherever the current statement runs."""
        facts = [self.translate(test).true for test in self.tests]
        for loop in self.loops.values():
            index = next(integers.evaluate(loop.index).symbols())
            bounds = (integers.evaluate(bound, self.changing) for bound in loop.bounds)
            facts.append(integers.Level(loop, index, *bounds).domain)
        parts = (x for fact in facts for x in (fact.parts if fact.kind == "and" else [fact]))
        return every(x for x in parts if not any(symbol.opaque for symbol in x.symbols()))

    def translate(self, test: ast.expr) -> integers.BranchFacts:
        return integers.evaluate_test(test, lambda node: integers.evaluate(node, self.changing))

    def is_certain(self, template: str, **pieces: syntax.Piece) -> bool:
        """Whether a comparison of integers provably holds here."""
        test = self.fold(self.resolve(expression(template, **pieces)))
        if (truth := constant_of(test)) is not None:
            return bool(truth)
        fails = self.translate(test).false
        return fails != TRUE and solver.prove_quickly(
            lambda: not self.prover.possible(self.reached() & fails)
        )

    def exclude(self, test: ast.expr) -> bool:
        """Add guards under which the test is false here. Return False if no useful guard can."""
        if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or):
            return all(map(self.exclude, test.values))
        test = self.fold(self.resolve(test))
        if (truth := constant_of(test)) is not None:
            return not truth
        if isinstance(test, ast.Compare) and [*map(type, test.ops)] == [ast.NotEq]:
            self.assume_equal(test.left, test.comparators[0])
            self.assume_equal(test.comparators[0], test.left)
        facts = self.translate(test)
        if facts.exact and not self.prover.possible(self.reached() & facts.true):
            return True
        if not self.is_invariant(test):
            fails = self.project(facts.true) if facts.exact else TRUE
            if _holds_typically(fails):
                return False
            test = fails.node()
        self.guards.append(syntax.copy_with(test, type=BOOL))
        return True

    def can_assume(self, test: ast.expr) -> bool:
        """Whether a comparison holds here for usual arguments. If so, guards make sure of it."""
        fails = self.translate(self.resolve(test))
        is_usual = fails.exact and not _holds_typically(self.project(fails.false))
        return is_usual and self.exclude(syntax.negate(test))

    def assume_equal(self, length: ast.expr, other: ast.expr) -> None:
        """If `other` is a small constant, assume that a length from outside the loop equals it."""
        value = syntax.integer_of(other)
        is_atom = isinstance(length, ast.Name) or integers.match_extent(length) is not None
        if value is not None and 0 < value <= SHORT and is_atom and self.is_invariant(length):
            if type_of(length) == INT64 and syntax.key(length) not in self.assumed:
                raise LengthAssumed(length, value)

    def project(self, condition: Condition) -> Condition:
        """Return the values outside the loop for which the condition ever holds here."""

        def is_outside(symbol: Any) -> bool:
            return symbol.node is not None and not symbol.varies and self.is_invariant(symbol.node)

        return solver.project(self.reached() & condition, keep=is_outside)


def _holds_typically(fails: Condition) -> bool:
    """Whether a guard would fail for long arrays and small arguments, and so be of no use."""
    if fails in (TRUE, FALSE):
        return fails == TRUE
    typical = []
    for symbol in fails.symbols():
        is_length = symbol.node is not None and integers.match_extent(symbol.node) is not None
        value = _TYPICAL_LENGTH if is_length else _TYPICAL_ARGUMENT
        typical.append(Condition("==", Affine.of(symbol) - value))
    return solver.is_satisfiable(every([fails, *typical]))
