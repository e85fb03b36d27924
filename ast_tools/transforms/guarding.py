"""Placing guards as far out as they can go, and spelling them out once the steps are done."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ast_tools import ir, syntax
from ast_tools.analysis import flow
from ast_tools.errors import GuardError
from ast_tools.transforms.names import Names


def guarded(
    function: ir.Function, statements: Sequence[ir.Statement], guards: Iterable[ir.Guard] = ()
) -> ir.Function:
    """Put these adjacent statements under the guards, keeping a copy of them as they are now.

    A step calls this before it replaces them. They keep their identity.
    """
    function = _placed(function, statements, None)
    for guard in guards:
        function = _placed(function, statements, guard)
    return function


def _placed(
    function: ir.Function, statements: Sequence[ir.Statement], guard: ir.Guard | None
) -> ir.Function:
    needs = syntax.variables(guard.fails) if guard else set()
    covered, guards = tuple(statements), (guard,) if guard else ()
    for parent in reversed(function.ancestors(statements[0])):
        if not isinstance(parent, ir.For | ir.While | ir.Guarded) or needs & _changed(parent):
            break
        if isinstance(parent, ir.Guarded):
            return function.replacing(
                [parent], [replace(parent, guards=_merged(parent.guards + guards))]
            )
        covered = (parent,)
    wrapper = ir.Guarded(covered, untransformed(covered), guards, line=covered[0].line)
    return function.replacing(covered, [wrapper])


def _changed(statement: ir.Statement) -> set[str]:
    marks = [s.mapped for s in ir.walk([statement]) if isinstance(s, ir.Loop) and s.mapped]
    made = flow.assigned([s for mark in marks for partial in mark.partials for s in partial.setup])
    return flow.assigned([statement]) | made


def _merged(guards: Sequence[ir.Guard]) -> tuple[ir.Guard, ...]:
    """Without repeats, and without `a and b` beside `a`."""
    by_text = {syntax.key(guard.fails): guard for guard in guards}

    def implied(test: ast.expr) -> bool:
        both = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)
        return both and any(syntax.key(part) in by_text for part in test.values)  # type: ignore[attr-defined]

    return tuple(guard for guard in by_text.values() if not implied(guard.fails))


def joined(function: ir.Function, first: ir.Guarded, second: ir.Guarded) -> ir.Function:
    """Make one of two adjacent guarded stretches, if the second's guards can be tested early."""
    if syntax.variables(*second.leaves) & _changed(first):
        return function
    body, original = first.body + second.body, first.original + second.original
    both = replace(
        first, body=body, original=original, guards=_merged(first.guards + second.guards)
    )
    return function.replacing([first, second], [both])


def untransformed(block: ir.Block) -> ir.Block:
    def plain(statement: ir.Statement) -> ir.Block:
        if isinstance(statement, ir.Guarded):
            return statement.original
        if isinstance(statement, ir.Loop):
            return (replace(statement, unrolled=None, vectorized=None, staged=()),)
        return (
            replace(statement, unrolled=None)
            if isinstance(statement, ir.For)
            else replace(statement),
        )

    return ir.transform(block, plain)


def without_idle_guards(function: ir.Function) -> ir.Function:
    def opened(statement: ir.Statement) -> ir.Block:
        idle = isinstance(statement, ir.Guarded) and not statement.guards
        return statement.blocks[0] if idle else (statement,)

    return replace(function, body=ir.transform(function.body, opened))


def spelt_out(function: ir.Function) -> ir.Function:
    """Turn each guarded stretch into an `if`, and arrange for one warning a call."""
    sites = [s for s in ir.walk(function.body) if isinstance(s, ir.Guarded)]
    looping = any(isinstance(a, ir.For | ir.While) for s in sites for a in function.ancestors(s))
    flag = [Names.anywhere(function).new("warned")] if len(sites) > 1 or looping else []
    for site in sites:
        for guard in site.guards:
            text = f"runs untransformed if {guard.reason}: {syntax.key(guard.fails)}"
            function = function.noting(next(iter(ir.loops(site.original)), None), "guard", text)

    def branch(site: ir.Statement) -> ir.Block:
        if not isinstance(site, ir.Guarded):
            return (site,)
        must = any(
            isinstance(s, ir.Loop) and s.mapped and s.mapped.run == "must"
            for s in ir.walk(site.body)
        )
        fatal = [guard for guard in site.guards if guard.fatal or must]
        mild = [guard for guard in site.guards if guard not in fatal]
        result = site.body
        if mild:
            reasons = " or ".join(dict.fromkeys(guard.reason for guard in mild))
            message = syntax.literal(f"{function.node.name} ran untransformed: {reasons}")
            warn = ir.Simple(
                ast.Expr(syntax.call(syntax.runtime("guards.guard_failed"), message, *flag))
            )
            test = syntax.joined(ast.Or(), [guard.fails for guard in mild])
            result = (
                ir.If(test, (warn, *ir.without_comments(site.original)), site.body, line=site.line),
            )
        for guard in fatal:
            text = syntax.literal(
                f'{function.node.name} cannot run under run="must": {guard.reason}'
            )
            error = ir.code(
                "raise kind(text)", kind=syntax.refer(GuardError, "GuardError"), text=text
            )
            result = (ir.If(guard.fails, (error,), line=site.line), *result)
        return result

    body = ir.transform(function.body, branch)
    if flag:
        first = body[0]
        at = isinstance(first, ir.Simple) and isinstance(
            getattr(first.node, "value", 0), ast.Constant
        )
        at = at and isinstance(first.node, ast.Expr)  # type: ignore[attr-defined]
        token = ir.assign(flag[0], syntax.call(syntax.runtime("guards.warning_flag")))
        body = (*body[:at], token, *body[at:])
    return replace(function, body=body)
