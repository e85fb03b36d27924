"""This pass lets a clock choose between a rewritten nest and its plain form, if their bits agree.

                                    is_plain, trial = start_trial(3 * n, (12.0, 1.5), n)
if <a trial prefers it>:    ->      if is_plain:
    ...                                 ...
                                    end_trial(trial)
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.effects.raising import is_arithmetic
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.edits.trip_counts import TrialGuard
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL, NONE, OBJECT


def remove_inexact_trials(function: ir.Function) -> ir.Function:
    """Remove each trial whose two forms could round differently. The marks must still be there."""

    def change(site: ir.Statement) -> ir.Block:
        if isinstance(site, ir.Guarded) and _trials(site) and not _has_same_bits(function, site):
            return (replace(site, guards=_other_guards(site)),)
        return (site,)

    return replace(function, body=ir.transform(function.body, change))


def expand_trials(function: ir.Function) -> ir.Function:
    """Start each trial before its guards and end it after the nest, leaving an ordinary guard."""
    names = Names.anywhere(function)

    def change(site: ir.Statement) -> ir.Block:
        if not isinstance(site, ir.Guarded) or not (trials := _trials(site)):
            return (site,)
        is_plain = syntax.name(names.new("is_plain"), BOOL)
        token = syntax.name(names.new("trial"), OBJECT)
        start = ir.assign(syntax.group(is_plain, token), trials[0].fails)
        end = ir.Simple(ast.Expr(syntax.call(syntax.runtime("trials.end_trial"), token, type=NONE)))
        guards = (replace(trials[0], fails=syntax.clone(is_plain)), *_other_guards(site))
        return ir.inherit_comments(site, [start, replace(site, guards=guards, comments=()), end])

    return replace(function, body=ir.transform(function.body, change))


def _trials(site: ir.Guarded) -> list[ir.Guard]:
    return [guard for guard in site.guards if isinstance(guard, TrialGuard)]


def _other_guards(site: ir.Guarded) -> tuple[ir.Guard, ...]:
    return tuple(guard for guard in site.guards if not isinstance(guard, TrialGuard))


def _has_same_bits(function: ir.Function, site: ir.Guarded) -> bool:
    for loop in (x for x in ir.loops(site.body) if isinstance(x, ir.Loop)):
        if loop.mapped and (loop.mapped.regroups or loop.mapped.run in ("must", "pinned")):
            return False
        if any(mark and mark.reassociate for mark in (loop.vectorized, loop.unrolled)):
            return False
    nodes = list(ir.nodes(site.original))
    if not any(syntax.kind_of(node) in ("float", "complex") for node in nodes):
        return True
    # A helper that is still a call may have a `fastmath` of its own.
    callees = (syntax.bound_to(node.func) for node in nodes if isinstance(node, ast.Call))
    is_known = all(is_arithmetic(x) or isinstance(x, syntax.Import) for x in callees)
    return is_known and not function.options.fastmath
