"""Combinator inference decides whether a nest can run on threads, and what that takes.

for i in range(n):
    square = x[i] * x[i]            # private to its iteration: no combinator
    total += square                 # VariableReduction
    counts[kind[i]] += 1            # ArrayReduction
    out[i] = square                 # DisjointWrites

`variables` and `arrays` choose the combinators. This module adds the guards that they need.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.combinators import (
    arrays,
    assumptions,
    kinds,
    scalars,
    scans,
    variables,
)
from ast_tools.compiler.analysis.combinators.plans import Context, MapOptions, Plan
from ast_tools.compiler.analysis.dependences import aliases
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.ir import syntax
from ast_tools.errors import UnsupportedError


def infer_plan(
    nest: Nest,
    loops: Sequence[ir.Loop],
    split: Sequence[ir.Loop],
    options: MapOptions,
    summary: str,
) -> Plan:
    """Return the plan for these perfectly nested loops, or raise a refusal with this summary."""
    if not options.assume_independent:
        nest.require_known_effects(summary)
    if options.run != "must" and nest.effects.waits:
        nest.require_no_sync(summary)
    context = Context(nest, loops, split, options, summary)
    plan = context.plan
    if options.assume_independent:
        plan.assumptions += assumptions.describe_unknown_effects(nest)
        plan.is_pinned = assumptions.can_observe_thread(nest)
    variables.classify_variables(context)
    copied = arrays.classify_arrays(context)
    plan.guards += _overlap_guards(context, [*copied, *context.read_outside])
    if copied:
        _forbid_escaping_views(context, copied[0])
    compacted = [x.name for x in plan.combinators if isinstance(x, kinds.InPlaceCompaction)]
    for scan in plan.scans:
        plan.guards += scans.check_prefix_pass(nest, loops[0], scan, compacted, summary)
    plan.guards += nest.speculation_guards(_speculative_reads(context), summary)
    for item in plan.combinators:
        if options.exact and item.regroups:
            cause = f"That would regroup the floats in `{item.name}`, which needs reassociate=True."
            raise UnsupportedError(summary, loops[0].span, cause, "Leave out exact=True.")
    return plan


def _overlap_guards(context: Context, exclusive: list[Base]) -> list[ir.Guard]:
    """Return the guards against aliasing. The `exclusive` arrays may overlap no other at all."""
    nest = context.nest
    if not context.plan.assumptions:
        return [*nest.alias_guards(context.reversal, exclusive)]
    written = [b for b, own in nest.by_base.items() if any(a.writes for a in own) and b.node]
    passed = assumptions.arrays_passed_to_unknown_code(nest)
    guards = [
        aliases.overlap_guard(
            one, other, aliases.can_be_same_view(one, other) and one not in exclusive
        )
        for one in written
        for other in passed
        if one.type and aliases.may_overlap(context.function, one, other)
    ]
    try:
        guards += nest.alias_guards(context.reversal, exclusive)
    except LimitExceeded:
        if exclusive:
            raise
    # A copy is right only if nothing else reaches the array, and `prange` does not promise that.
    names = {base.name for base in exclusive}
    return [g for g in guards if assumptions.is_decidable(g) or syntax.names_read(g.fails) & names]


def _forbid_escaping_views(context: Context, copied: Base) -> None:
    """Refuse if a variable that outlives the loop could refer to a part's copy of an array."""
    for name in (name for item in context.plan.combinators for name in item.last_values):
        types = (context.function.types or {}).get(name, ())
        if not all(type_.is_immutable or objects.is_optional_value(type_) for type_ in types):
            cause = f"`{name}` is read after the loop, and may be a part's `{copied.name}`."
            raise context.refusal(name, cause, "Use another name there.")


def _speculative_reads(context: Context) -> Iterator[ast.AST]:
    """Yield reads that the plain loop may skip. A part lacks earlier results, so it runs them."""
    for item in context.plan.combinators:
        match item:
            case kinds.ArgSelection():
                yield from item.selection.skipped_reads
            case kinds.VariableReduction():
                yield from scalars.skipped_reads(context.function, context.body, [item.name])
            case kinds.ArrayReduction() | kinds.WindowReduction():
                yield from (read for access in item.accesses for read in access.skipped)
