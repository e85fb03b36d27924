"""This module collects the affine facts that hold on entry to a statement.

Facts come from the loops and tests around it, and from earlier assignments, assertions and exits.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import constants, flow
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine, Condition, equal, every
from ast_tools.compiler.analysis.ranges.integers import Level, evaluate
from ast_tools.compiler.ir import syntax

_MAX_DISJUNCTIONS = 2  # Only this many "or" facts are kept, as each doubles the solver's work.


def facts_at(function: ir.Function, statement: ir.Statement) -> list[Condition]:
    facts: list[Condition] = []
    for block, owner, inner in flow.descend(function, statement):
        facts = _facts_after(block[: block.index(owner)], facts)
        if owner is statement:
            break
        if isinstance(owner, ir.For | ir.While):
            facts = _kill(facts, flow.assigned([owner]))
        if isinstance(owner, ir.If):
            test = integers.evaluate_test(owner.test)
            facts += _clauses(test.true if inner is owner.body else test.false)
            facts = _kill(facts, set(syntax.assigned_names(owner.test)))
        if isinstance(owner, ir.Guarded) and owner.is_barrier and inner is owner.body:
            facts += _equal_lengths(owner)
        if isinstance(owner, ir.Loop) and inner is owner.body:
            changed = flow.assigned([owner])
            index = next(evaluate(owner.index).symbols())
            level = Level(owner, index, *(evaluate(bound, changed) for bound in owner.bounds))
            facts += _clauses(
                every([level.domain, *(integers.evaluate_test(k).true for k in owner.facts)])
            )
    return _kill(facts, constants.nonlocal_names(function))


@ir.cache_per_statement
def _equal_lengths(site: ir.Statement) -> list[Condition]:
    """Return the equalities that hold once the guards of array code, `m != n`, have passed."""
    tests = (x for x in site.leaves if isinstance(x, ast.Compare) and type(x.ops[0]) is ast.NotEq)
    pairs = ((test.left, test.comparators[0]) for test in tests)
    lengths = (pair for pair in pairs if all(syntax.type_of(x) == syntax.INT64 for x in pair))
    return _clauses(every(equal(*map(evaluate, pair)) for pair in lengths))


def _facts_after(block: ir.Block, facts: list[Condition]) -> list[Condition]:
    """Return the facts that the block leaves, in order. One backward pass finds all that last."""
    changed: set[str] = set()
    groups = []
    for own, assigned in map(_own_facts, reversed(block)):
        if own:
            groups.append(_kill(own, changed))
        changed |= assigned
    return [fact for group in (_kill(facts, changed), *reversed(groups)) for fact in group]


@ir.cache_per_statement
def _own_facts(statement: ir.Statement) -> tuple[list[Condition], set[str]]:
    """Return the facts that hold after a statement, and the variables that it assigns."""
    assigned = flow.assigned([statement])
    facts = _kill(_facts_from_exit(statement), assigned) + _facts_from_assignment(statement)
    return facts, assigned


def is_plainly_nonnegative(function: ir.Function, statement: ir.Statement, value: Affine) -> bool:
    """Prove `value >= 0` from its form and at most one fact, without the solver."""
    facts = [fact for fact in facts_at(function, statement) if not fact.parts]
    gaps = [fact.value for fact in facts] + [-fact.value for fact in facts if fact.kind == "=="]
    return any(integers.is_plainly_nonnegative(value - gap) for gap in (Affine(), *gaps))


def relevant_facts(facts: list[Condition], condition: Condition) -> Condition:
    """Return the conjunction of the facts that are linked to the condition by shared symbols."""
    wanted, chosen, rest = condition.linked_keys, [], facts
    while linked := [fact for fact in rest if not wanted.isdisjoint(fact.linked_keys)]:
        chosen += linked
        rest = [fact for fact in rest if wanted.isdisjoint(fact.linked_keys)]
        wanted = wanted.union(*(fact.linked_keys for fact in linked))
    dropped = [fact for fact in chosen if fact.kind == "or"][:-_MAX_DISJUNCTIONS]
    return every(fact for fact in chosen if fact not in dropped)


def _clauses(condition: Condition) -> list[Condition]:
    parts = condition.parts if condition.kind == "and" else (condition,)
    return [part for part in parts if not any(symbol.opaque for symbol in part.symbols())]


def _kill(facts: list[Condition], changed: set[str]) -> list[Condition]:
    return [fact for fact in facts if changed.isdisjoint(fact.variables)] if changed else facts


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
