"""This stage of inference chooses a combinator for each variable that outlives an iteration."""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.combinators import Overwrite, Reduce, Scan
from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import (
    assumptions,
    counters,
    kinds,
    remedies,
    scalars,
    scans,
    selections,
)
from ast_tools.compiler.analysis.combinators.plans import Context
from ast_tools.compiler.ir.combinators import Combinator


def classify_variables(context: Context) -> None:
    """Add to the plan the variables that the loop carries, and then those only read after it."""
    root, loops = context.root, context.loops
    done: set[str] = set()
    for name in sorted(flow.loop_carried(root) | flow.loop_carried(loops[-1])):
        item = _classify_carried(context, name)
        context.plan.combinators.append(item)
        done |= {name, *item.last_values}
    for name in sorted(flow.assigned([replace(root, orelse=())]) & context.live_after() - done):
        if _is_walrus_target(context.body, name) or name in (x.variable for x in loops[:-1]):
            cause = f"`{name}` is read after the loop."
            raise context.refusal(name, cause, "Use another name there.")
        context.check_stated(name, None, Overwrite)
        context.plan.combinators.append(kinds.LastValue(scalars.mentions((root,), name)[0]))


def _classify_carried(context: Context, name: str) -> Combinator:
    nest, root, body = context.nest, context.root, context.body
    uses = scalars.mentions(body, name) or scalars.mentions((root,), name)
    node = next((use for use in uses if isinstance(use.ctx, ast.Load)), uses[0])
    fold = scalars.match_reduction(context.function, body, name)
    is_mutated = any(a.writes and a.base.name == name for a in nest.effects.accesses)
    if fold and context.is_associative(name, fold) and not is_mutated:
        return kinds.VariableReduction(node, *context.resolve_operator(name, fold))
    if selection := selections.match_variable(nest, body, name):
        context.check_stated(name, selection.fold, Reduce)
        selection, looked_up = selections.defer_lookups(nest, selection)
        context.read_outside |= looked_up
        return kinds.VariableArgSelection(node, selection)
    if len(context.loops) == 1 and (scan := _match_scan(context, name, node)):
        return scan
    remedy = remedies.suggest_for_variable(context.function, body, name)
    error = scalars.carried_error(nest, root, name, context.summary, remedy)
    if context.options.assume_independent:
        if assumptions.is_recurrence(root, name):
            raise assumptions.Race(*error.args)
        if not _is_walrus_target(body, name) and (type_ := scans.incoming_type(body, name)):
            return kinds.CarriedValue(node, type_)
    raise error


def _match_scan(context: Context, name: str, node: ast.expr) -> kinds.PrefixScan | None:
    is_counter = bool(counters.increments(context.root, name))
    if context.options.assume_independent and not is_counter:
        return None  # In a `prange` loop this is a race, which its author should be warned of.
    scan = scans.match_scan(context.nest, context.root, name)
    if scan is None or scan.fold and not context.is_associative(name, scan.fold):
        return None
    context.check_stated(name, scan.fold, Scan)
    if scan.fold:
        fold, neutral = context.resolve_operator(name, scan.fold)
        scan = replace(scan, fold=fold, neutral=neutral)
    context.prefix_statements |= scan.statements
    return kinds.CounterScan(node, scan) if is_counter else kinds.PrefixScan(node, scan)


def _is_walrus_target(block: ir.Block, name: str) -> bool:
    return any(isinstance(n, ast.NamedExpr) and n.target.id == name for n in ir.nodes(block))
