"""This analysis recognizes prefix scans: variables that a loop updates and also reads as it goes.

for i in range(n):
    total += x[i]
    out[i] = total

An update folds a value in, or restarts the variable from a new value. The statements that compute
the updates (their backward slice) can run alone beforehand, in a prefix pass. That pass summarizes
a range of iterations without knowing its starting value, and the summaries give each range's start.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, slicing
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences.nest import Nest, Reversal, runs_before
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.analysis.effects.raising import may_raise
from ast_tools.compiler.analysis.effects.updates import Fold
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, Condition, every
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.ir.typing import unify


@dataclass(frozen=True)
class ScanVariable:
    name: str
    type: Type
    fold: Fold | None  # None if the loop only ever restarts it
    neutral: Any
    depth: int  # how many passes must come before its own, for the scans that it reads
    statements: frozenset[ir.Statement]  # the backward slice of its updates


def match_scan(
    nest: Nest, loop: ir.Loop, name: str, dependents: Collection[str] = ()
) -> ScanVariable | None:
    """Return None unless the variable is a scan. `dependents` are the scans that read it."""
    kept = slicing.backward_slice(loop.body, [name])
    type_ = incoming_type(loop.body, name)
    if name in dependents or type_ is None or not _can_run_first(nest, loop, kept):
        return None
    if not all(item.is_number for item in type_.items or [type_]) or not type_.is_immutable:
        return None
    body = extract_slice(loop.body, kept, [name])
    others = (flow.upward_exposed(body) & flow.loop_carried(loop)) - {name}
    before = [match_scan(nest, loop, other, [*dependents, name]) for other in sorted(others)]
    fresh = set(find_restarts(body, name))
    if None in before or any(not isinstance(s, ir.Simple) for s in fresh):
        return None
    folding = _without(body, fresh)
    fold = scalars.match_reduction(nest.function, folding, name)
    if fold is None and scalars.mentions(folding, name):
        return None
    if fold and (fold.rounds or scalars.skipped_reads(nest.function, folding, [name])):
        return None
    depth = max((scan.depth + 1 for scan in before if scan), default=0)
    neutral = fold.neutral if fold and fold.operator != "own" else None
    return ScanVariable(name, type_, fold, neutral, depth, frozenset(kept))


def incoming_type(body: ir.Block, name: str) -> Type | None:
    """Return the type that this variable has at the start of an iteration, if it is known."""
    targets = {n.target for n in ir.nodes(body) if isinstance(n, ast.AugAssign)}
    uses = [n for n in scalars.mentions(body, name) if type(n.ctx) is ast.Load or n in targets]
    types = [type_ for use in uses if (type_ := syntax.type_of(use))]
    if len({*types}) < 2:
        return types[0] if types else None
    # A read after an assignment has the type of that value, which may be narrower.
    first = next(s for s in ir.walk(body) if scalars.mentions((s,), name) and not s.blocks)
    return types[0] if name in flow.upward_exposed([first]) and unify(types) == types[0] else None


def extract_slice(
    body: ir.Block, kept: Collection[ir.Statement], names: Collection[str]
) -> ir.Block:
    """Return the `kept` statements, with each `name = a if test else b` turned into a branch."""

    def as_branch(statement: ir.Statement) -> ir.Block:
        pairs = updates.assignments((statement,)) or []
        if len(pairs) != 1 or (name := syntax.key(pairs[0][0])) not in names:
            return (statement,)
        target, value = pairs[0]
        if syntax.is_same(target, value):
            return ()
        if not isinstance(value, ast.IfExp) or name in syntax.names_read(value.test):
            return (statement,)
        type_ = syntax.type_of(value)
        assert type_ is not None
        arms = (
            syntax.convert(arm, type_) if type_.is_number else arm
            for arm in (value.body, value.orelse)
        )
        first, second = (as_branch(ir.assign(syntax.clone(target), arm)) for arm in arms)
        return (ir.If(value.test, first or (ir.Simple(ast.Pass()),), second, line=statement.line),)

    return ir.transform(slicing.extract(body, kept), as_branch)


def find_restarts(block: ir.Block, name: str) -> Iterator[ir.Statement]:
    """Yield the statements that give the variable a value which does not depend on its last."""
    for statement in block:
        if name not in syntax.names_read(*statement.leaves):
            if any(name in flow.rebound_names(leaf) for leaf in statement.leaves):
                yield statement
            for inner in statement.blocks:
                yield from find_restarts(inner, name)


def _without(block: ir.Block, dropped: Collection[ir.Statement]) -> ir.Block:
    return ir.transform(block, lambda statement: [] if statement in dropped else [statement])


def _can_run_first(nest: Nest, loop: ir.Loop, kept: set[ir.Statement]) -> bool:
    """Return whether the slice `kept` has no side effect, so that it can run ahead of the loop.

    It may raise, or loop for ever, only if nothing else in the loop can raise.
    """
    accesses = [a for a in nest.effects.accesses if a.statement in kept]
    if not all(map(slicing.is_sliceable, kept)) or any(a.writes for a in accesses):
        return False
    if any(overrun_condition(nest, access) == TRUE for access in accesses):
        return False
    options = nest.function.options
    raising = {s for s in ir.walk(loop.body) if any(may_raise(x, options) for x in s.leaves)}
    raising |= {s for s in ir.walk(loop.body) if isinstance(s, ir.Loop) and not s.stride}
    if not raising & kept and not any(isinstance(s, ir.While) for s in kept):
        return True
    effects = nest.effects
    return raising <= kept and not (effects.obstacles or effects.waits or effects.signals)


def overrun_condition(nest: Nest, access: Access) -> Condition:
    """Return when this read is out of bounds, or FALSE if no check in the loop can prevent it."""
    lookups = (node for node in ir.nodes(nest.block) if isinstance(node, ast.Subscript))
    is_checked = (
        getattr(syntax.type_of(x.value), "kind", "") in ("list", "other") for x in lookups
    )
    if not nest.effects.checks and not any(is_checked):
        return FALSE
    # Use only the loops' ranges, as `access.reached` may rely on a check that a prefix pass omits.
    return nest.out_of_bounds(access, every(level.domain for level in access.levels))


def prefix_pass_reversal(body: ir.Block, statements: Collection[ir.Statement]) -> Reversal:
    """Return what is reordered if these statements run, for all iterations, before any write."""

    def reversal(first: Access, second: Access) -> Condition:
        if not first.writes or second.statement not in statements:
            return FALSE
        return runs_before(first.shared_levels(second), tie=_may_follow(body, first, second))

    return reversal


def _may_follow(body: ir.Block, first: Access, second: Access) -> bool:
    """Return whether `second` may run after `first` in one iteration of all loops round both."""
    paths = (ir.path_to(body, access.statement) for access in (first, second))
    steps = zip(*paths, strict=False)
    in_two_arms = any(a is b and x is not y and type(a) is ir.If for (a, x), (b, y) in steps)
    return first.order < second.order and not in_two_arms


def check_prefix_pass(
    nest: Nest, loop: ir.Loop, scan: ScanVariable, exempt: Collection[str], summary: str
) -> tuple[ir.Guard, ...]:
    """Return the pass's guards. Refuse if it reads what the loop writes, except in `exempt`."""
    verdict = nest.check(
        prefix_pass_reversal(loop.body, scan.statements),
        [x for x in nest.by_base if x.name not in exempt],
    )
    if verdict.conflict:
        remedy = f"What moves `{scan.name}` reads what the loop writes: keep that in a variable."
        raise scalars.carried_error(nest, loop, scan.name, summary, remedy)
    short = (
        ir.Guard(fails.node(), f"`{access.base.name}` is shorter than the loop")
        for access in nest.effects.accesses
        if access.statement in scan.statements
        and (fails := overrun_condition(nest, access)) != FALSE
    )
    return (*verdict.guards, *short)


def group_by_pass(found: Sequence[ScanVariable]) -> list[list[ScanVariable]]:
    """Return the scans that each prefix pass summarizes, in the order that the passes run."""
    depths = sorted({scan.depth for scan in found})
    return [[scan for scan in found if scan.depth == depth] for depth in depths]
