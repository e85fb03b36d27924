"""This module collects the affine facts that hold on entry to a statement.

Facts come from the loops and tests around it, and from earlier assignments, assertions and exits.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import constants, flow
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine, Condition, Symbol, equal, every
from ast_tools.compiler.analysis.ranges.integers import Level, evaluate
from ast_tools.compiler.ir import syntax

_MAX_DISJUNCTIONS = 2  # Only this many "or" facts are kept, as each doubles the solver's work.
_NONLOCALS: WeakKeyDictionary[ir.Function, set[str]] = WeakKeyDictionary()


def facts_at(function: ir.Function, statement: ir.Statement) -> list[Condition]:
    facts: list[Condition] = []
    for block, owner, inner in flow.descend(function, statement):
        for earlier in block[: block.index(owner)]:
            facts = _kill([*facts, *_facts_from_exit(earlier)], flow.assigned([earlier]))
            facts += _facts_from_assignment(earlier)
        if owner is statement:
            break
        if isinstance(owner, ir.For | ir.While):
            facts = _kill(facts, flow.assigned([owner]))
        if isinstance(owner, ir.If):
            test = integers.evaluate_test(owner.test)
            facts += _clauses(test.true if inner is owner.body else test.false)
            facts = _kill(facts, set(syntax.assigned_names(owner.test)))
        if isinstance(owner, ir.Loop) and inner is owner.body:
            changed = flow.assigned([owner])
            index = next(evaluate(owner.index).symbols())
            level = Level(owner, index, *(evaluate(bound, changed) for bound in owner.bounds))
            facts += _clauses(
                every([level.domain, *(integers.evaluate_test(k).true for k in owner.facts)])
            )
    if function not in _NONLOCALS:
        _NONLOCALS[function] = constants.nonlocal_names(function)
    return _kill(facts, _NONLOCALS[function])


def is_plainly_nonnegative(function: ir.Function, statement: ir.Statement, value: Affine) -> bool:
    """Prove `value >= 0` from its form and at most one fact, without the solver."""
    facts = [fact for fact in facts_at(function, statement) if not fact.parts]
    gaps = [fact.value for fact in facts] + [-fact.value for fact in facts if fact.kind == "=="]
    return any(integers.is_plainly_nonnegative(value - gap) for gap in (Affine(), *gaps))


def relevant_facts(facts: list[Condition], condition: Condition) -> Condition:
    """Return the conjunction of the facts that are linked to the condition by shared symbols."""
    wanted, chosen, rest = _symbols_in(condition), [], list(facts)
    while linked := [fact for fact in rest if wanted & _symbols_in(fact)]:
        chosen += linked
        rest = [fact for fact in rest if fact not in linked]
        wanted = wanted.union(*map(_symbols_in, linked))
    dropped = [fact for fact in chosen if fact.kind == "or"][:-_MAX_DISJUNCTIONS]
    return every(fact for fact in chosen if fact not in dropped)


def _symbols_in(condition: Condition) -> set[Symbol]:
    symbols = set(condition.symbols())
    return symbols | {s for symbol in symbols for x in symbol.operands for s in x.symbols()}


def _clauses(condition: Condition) -> list[Condition]:
    parts = condition.parts if condition.kind == "and" else (condition,)
    return [part for part in parts if not any(symbol.opaque for symbol in part.symbols())]


def _kill(facts: list[Condition], changed: set[str]) -> list[Condition]:
    def mentioned(fact: Condition) -> set[str]:
        return syntax.names_read(*(symbol.node for symbol in fact.symbols() if symbol.node))

    return [fact for fact in facts if not mentioned(fact) & changed] if changed else facts


def _facts_from_exit(statement: ir.Statement) -> list[Condition]:
    if isinstance(statement, ir.If) and flow.always_exits(statement.body):
        return _clauses(integers.evaluate_test(statement.test).false)
    # Under `python -O` an assertion is not compiled, and so establishes nothing.
    if __debug__ and isinstance(statement, ir.Simple) and isinstance(statement.node, ast.Assert):
        return _clauses(integers.evaluate_test(statement.node.test).true)
    return []


def _facts_from_assignment(statement: ir.Statement) -> list[Condition]:
    if not isinstance(statement, ir.Simple) or not isinstance(statement.node, ast.Assign):
        return []
    changed = flow.assigned([statement])
    targets = statement.node.targets
    pairs = [pair for target in targets for pair in _unpack(target, statement.node.value)]
    if len(pairs) != len(changed):
        return []
    return [
        clause
        for target, value in pairs
        if integers.is_integer(target) and integers.is_integer(value)
        for clause in _clauses(equal(evaluate(target), evaluate(value, changed)))
    ]


def _unpack(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.Name, ast.expr]]:
    if isinstance(target, ast.Name):
        yield target, value
    elif isinstance(target, ast.Tuple):
        for at, item in enumerate(target.elts):
            if isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts):
                yield from _unpack(item, value.elts[at])
            elif flow.is_shape(value):
                yield from _unpack(item, syntax.element(value, at))
