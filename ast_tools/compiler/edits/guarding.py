"""Placing guards as far out as they can go, and spelling them out once the steps are done."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.types import NONE, OBJECT
from ast_tools.errors import GuardError, UnsupportedError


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
        if not isinstance(
            parent, ir.For | ir.While | ir.Guarded | ir.Versions
        ) or needs & flow.assigned([parent]):
            break
        # Other statements may change what it reads.
        if guard and _reads_memory(guard) and not _holds_only(parent, covered):
            break
        if isinstance(parent, ir.Guarded):
            if parent.is_sealed:
                break
            return function.replacing(
                [parent], [replace(parent, guards=_merged(parent.guards + guards))]
            )
        covered = (parent,)
    wrapper = ir.Guarded(covered, untransformed(covered), guards, line=covered[0].line)
    return function.replacing(covered, [wrapper])


def _reads_memory(guard: ir.Guard) -> bool:
    """The contents of an array, or a field of an object."""
    return guard.inspects or any(
        objects.is_instance(syntax.type_of(x)) for x in ast.walk(guard.fails)
    )


def _holds_only(parent: ir.Statement, statements: ir.Block) -> bool:
    return isinstance(parent, ir.Guarded) and parent.body == statements


def _merged(guards: Sequence[ir.Guard]) -> tuple[ir.Guard, ...]:
    """Without repeats, and without `a and b` beside `a`."""
    by_text = {syntax.key(guard.fails): guard for guard in guards}

    def implied(test: ast.expr) -> bool:
        parts = test.values if isinstance(test, ast.BoolOp) and type(test.op) is ast.And else []
        return any(syntax.key(part) in by_text for part in parts)

    kept = (guard for guard in by_text.values() if not implied(guard.fails))
    return tuple(sorted(kept, key=lambda guard: guard.inspects))  # the cheap ones first


def unwrapped(block: ir.Block) -> Iterator[ir.Statement]:
    """The statements that run when no guard fails."""
    for statement in block:
        yield from unwrapped(statement.body) if isinstance(statement, ir.Guarded) else [statement]


def together(function: ir.Function, loops: Sequence[ir.For], summary: str) -> ir.Function:
    """Bring loops that earlier steps guarded apart into one block, under all of their guards."""
    first, last = (ir.route(function.body, loop) for loop in (loops[0], loops[-1]))
    block = [mine for (_, mine), (_, theirs) in zip(first, last, strict=False) if mine is theirs][
        -1
    ]
    holders = [at for at, s in enumerate(block) if set(unwrapped((s,))) & set(loops)]
    stretch, guards = block[holders[0] : holders[-1] + 1], list[ir.Guard]()
    changed: set[str] = set()

    def gather(statements: ir.Block) -> None:
        for statement in statements:
            if isinstance(statement, ir.Guarded):
                stale = changed and any(map(_reads_memory, statement.guards))
                if stale or syntax.variables(*statement.leaves) & changed:
                    raise UnsupportedError(
                        summary,
                        loops[-1].span,
                        "An earlier step guards this loop with what is only known after the first.",
                        "Put this decorator below that one.",
                    )
                guards.extend(statement.guards)
                gather(statement.body)
            changed.update(flow.assigned([statement]))

    gather(stretch)
    body = tuple(unwrapped(stretch))
    if body == stretch:
        return guarded(function, stretch)
    whole = ir.Guarded(body, untransformed(stretch), _merged(guards), line=stretch[0].line)
    return function.replacing(stretch, [whole])


def untransformed(block: ir.Block) -> ir.Block:
    def plain(statement: ir.Statement) -> ir.Block:
        if isinstance(statement, ir.Guarded) and not statement.is_sealed:
            return statement.original
        if isinstance(statement, ir.Loop):
            return (replace(statement, unrolled=None, vectorized=None, staged=()),)
        return (replace(statement, unrolled=None) if isinstance(statement, ir.For) else statement,)

    return ir.clone(ir.transform(block, plain))


def without_idle_guards(function: ir.Function) -> ir.Function:
    def opened(statement: ir.Statement) -> ir.Block:
        idle = isinstance(statement, ir.Guarded) and not statement.guards
        return statement.blocks[0] if idle else (statement,)

    return replace(function, body=ir.transform(function.body, opened))


def without_shortcuts(function: ir.Function) -> ir.Function:
    """Always take the rewritten path, however little work there is."""

    def change(site: ir.Statement) -> ir.Block:
        if not isinstance(site, ir.Guarded):
            return (site,)
        return (replace(site, guards=tuple(guard for guard in site.guards if not guard.shortcut)),)

    return replace(function, body=ir.transform(function.body, change))


def _any_fails(guards: Sequence[ir.Guard]) -> ast.expr:
    return syntax.joined(ast.Or(), [guard.fails for guard in guards])


def _any_of(names: Iterable[str]) -> str:
    *first, last = (f"`{name}`" for name in names)
    return f"{', '.join(first)} or {last}" if first else last


def _overlapping(guards: Sequence[ir.Guard]) -> list[str]:
    """One clause for all the guards on overlap, whose number grows as the square of the arrays'."""
    tested = [guard.arrays for guard in guards if guard.arrays]
    if len(tested) < 2:
        return [guard.reason for guard in guards if guard.arrays]
    written = dict.fromkeys(arrays[0] for arrays in tested)
    seconds = dict.fromkeys(name for arrays in tested for name in arrays[1:])
    others = ["itself"] if any(len(arrays) == 1 for arrays in tested) else []
    others += ["another of those"] if seconds.keys() & written.keys() else []
    others += [_any_of(read)] if (read := [name for name in seconds if name not in written]) else []
    return [f"{_any_of(written)} overlaps {', or '.join(others)}"]


def _explained(guards: Sequence[ir.Guard]) -> list[str]:
    rest = (f"{guard.reason}: {syntax.key(guard.fails)}" for guard in guards if not guard.arrays)
    return [*_overlapping(guards), *rest]


def _reasons(guards: Sequence[ir.Guard]) -> list[str]:
    reasons = [guard.reason for guard in guards]
    if sum(bool(guard.arrays) for guard in guards) > 2:
        reasons = [*(guard.reason for guard in guards if not guard.arrays), *_overlapping(guards)]
    return list(dict.fromkeys(reasons))


def _is_heard(function: ir.Function, site: ir.Guarded) -> bool:
    """Numba's user gets what they had before, in silence, unless that was threads."""
    asked = any(isinstance(loop, ir.Loop) and loop.prange for loop in ir.loops(site.original))
    return not function.options.quiet_guards or function.options.honours_prange and asked


def _warning(function: ir.Function, guards: list[ir.Guard], flag: list[str]) -> ir.Block:
    loud = [guard for guard in guards if not guard.silent]
    if not loud or not function.warns:
        return ()
    if function.options.honours_prange and (races := [guard for guard in loud if guard.inspects]):
        others = [guard for guard in guards if not guard.inspects]
        text = f"A prange loop in `{function.node.name}` ran in order, on one thread"
        raced = _issuing("race_found", f"{text}: {' or '.join(_reasons(races))}", flag)
        if not others:
            return (raced,)
        only_cause = syntax.negation(_any_fails(others))
        return (ir.If(only_cause, (raced,), _warning(function, others, flag)),)
    reasons = " or ".join(_reasons(loud))
    warn = _issuing("guard_failed", f"{function.node.name} ran untransformed: {reasons}", flag)
    if loud == guards:
        return (warn,)
    tests = [guard.fails for guard in loud if not guard.inspects]
    if len(tests) < len(loud):  # An inspector is never run for the sake of a warning.
        tests.append(syntax.negation(_any_fails([guard for guard in guards if guard.silent])))
    return (ir.If(syntax.joined(ast.Or(), tests), (warn,)),)


def _issuing(warner: str, message: str, flag: list[str]) -> ir.Statement:
    call = syntax.call(
        syntax.runtime(f"guards.{warner}"), syntax.literal(message), *flag, type=NONE
    )
    return ir.Simple(ast.Expr(call))


def spelt_out(function: ir.Function) -> ir.Function:
    """Turn each guarded stretch into an `if`, and arrange for one warning a call."""
    sites = [s for s in ir.walk(function.body) if isinstance(s, ir.Guarded)]
    heard = [site for site in sites if function.warns and _is_heard(function, site)]
    heard = [site for site in heard if not site.is_sealed]
    looping = any(isinstance(a, ir.For | ir.While) for s in heard for a in function.ancestors(s))
    flag = [Names.anywhere(function).new("warned")] if len(heard) > 1 or looping else []
    for site in sites:
        for text in _explained(site.guards):
            loop = next(iter(ir.loops(site.original)), None)
            function = function.record(decisions.Guarded((loop or function).place, text))

    def branch(site: ir.Statement) -> ir.Block:
        if not isinstance(site, ir.Guarded):
            return (site,)
        must = any(
            isinstance(s, ir.Loop) and s.mapped and s.mapped.run == "must"
            for s in ir.walk(site.body)
        )
        fatal = [guard for guard in site.guards if guard.fatal or must and not guard.shortcut]
        mild = [guard for guard in site.guards if not (guard.fatal or must)]
        result = site.body
        if mild:
            warning = _warning(function, mild, flag) if _is_heard(function, site) else ()
            plain = (*warning, *ir.without_comments(site.original))
            result = (ir.If(_any_fails(mild), plain, site.body, line=site.line),)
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
        at = function.first_statement
        token = ir.assign(flag[0], syntax.call(syntax.runtime("guards.warning_flag"), type=OBJECT))
        body = (*body[:at], token, *body[at:])
    return replace(function, body=body)
