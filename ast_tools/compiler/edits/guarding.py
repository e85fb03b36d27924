"""This module does loop versioning: a guard chooses between rewritten and original code.

for i in range(n):      ->      if <a overlaps b>:
    b[i] = a[i]                     ...  # a warning, then the loop as it was written
                                else:
                                    ...  # the rewritten loop

A step wraps what it will rewrite in an `ir.Guarded`, hoisted as far out as its guards allow. Later
steps add to the same one. When all steps are done, `expand_guards` turns each into an `if`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.edits.trip_counts import TrialGuard
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.types import NONE, OBJECT
from ast_tools.errors import GuardError, UnsupportedError

_MAX_TEST_TEXT = 80  # the characters of a guard's tests that a note shows


def add_guards(
    function: ir.Function, statements: Sequence[ir.Statement], guards: Iterable[ir.Guard] = ()
) -> ir.Function:
    """Put adjacent statements under the guards, with a copy of them as the fallback.

    A step calls this before it replaces the statements, which keep their identity.
    """
    function = _place_guard(function, statements, None)
    for guard in guards:
        function = _place_guard(function, statements, guard)
    return function


def _place_guard(
    function: ir.Function, statements: Sequence[ir.Statement], guard: ir.Guard | None
) -> ir.Function:
    """Hoist one guard out of the loops that cannot change its result, and add it there."""
    needs = syntax.names_read(guard.fails) if guard else set()
    covered, guards = tuple(statements), (guard,) if guard else ()
    for parent in reversed(function.ancestors(statements[0])):
        if not isinstance(parent, ir.For | ir.While | ir.Guarded | ir.Versions):
            break
        if needs & flow.assigned([parent]) and not _wraps_only(parent, covered):
            break
        # One small nest must not send the others in the same loop to their plain forms.
        if guard and guard.is_cost_check and isinstance(parent, ir.For | ir.While):
            break
        # Other statements in the parent may change the memory that the guard reads.
        if guard and _reads_memory(guard) and not _wraps_only(parent, covered):
            break
        if isinstance(parent, ir.Guarded):
            if parent.is_barrier:
                break
            return function.replace_statements(
                [parent], [replace(parent, guards=_merge_guards(parent.guards + guards))]
            )
        covered = (parent,)
    wrapper = ir.Guarded(covered, copy_untransformed(covered), guards, line=covered[0].line)
    return function.replace_statements(covered, [wrapper])


def _reads_memory(guard: ir.Guard) -> bool:
    """Whether the guard reads the contents of an array, or a field of an object."""
    return guard.reads_arrays or any(
        objects.is_class_instance(syntax.type_of(x)) for x in ast.walk(guard.fails)
    )


def _wraps_only(parent: ir.Statement, statements: ir.Block) -> bool:
    return isinstance(parent, ir.Guarded) and parent.body == statements


def _merge_guards(guards: Sequence[ir.Guard]) -> tuple[ir.Guard, ...]:
    """Drop repeated guards, and one that fails on `a and b` if another fails on `a`."""
    by_text = {syntax.key(guard.fails): guard for guard in guards}

    def is_implied(test: ast.expr) -> bool:
        parts = test.values if isinstance(test, ast.BoolOp) and type(test.op) is ast.And else []
        return any(syntax.key(part) in by_text for part in parts)

    kept = (guard for guard in by_text.values() if not is_implied(guard.fails))
    # Guards that scan arrays (inspectors and dry runs) are costly, so they go last.
    return tuple(sorted(kept, key=lambda guard: guard.reads_arrays))


def unwrap(block: ir.Block) -> Iterator[ir.Statement]:
    """Yield the statements that run when no guard fails."""
    for statement in block:
        yield from unwrap(statement.body) if isinstance(statement, ir.Guarded) else [statement]


def guard_together(function: ir.Function, loops: Sequence[ir.For], summary: str) -> ir.Function:
    """Bring loops that earlier steps guarded separately into one block, under all their guards."""
    first, last = (ir.path_to(function.body, loop) for loop in (loops[0], loops[-1]))
    shared = [mine for (_, mine), (_, theirs) in zip(first, last, strict=False) if mine is theirs]
    block = shared[-1]
    holders = [at for at, s in enumerate(block) if set(unwrap((s,))) & set(loops)]
    region, guards = block[holders[0] : holders[-1] + 1], list[ir.Guard]()
    changed: set[str] = set()

    def gather(statements: ir.Block) -> None:
        for statement in statements:
            if isinstance(statement, ir.Guarded):
                stale = changed and any(map(_reads_memory, statement.guards))
                if stale or syntax.names_read(*statement.leaves) & changed:
                    raise UnsupportedError(
                        summary,
                        loops[-1].span,
                        "An earlier step guards this loop with what is only known after the first.",
                        "Put this decorator below that one.",
                    )
                guards.extend(statement.guards)
                gather(statement.body)
            changed.update(flow.assigned([statement]))

    gather(region)
    body = tuple(unwrap(region))
    if body == region:
        return add_guards(function, region)
    whole = ir.Guarded(body, copy_untransformed(region), _merge_guards(guards), line=region[0].line)
    return function.replace_statements(region, [whole])


def copy_untransformed(block: ir.Block) -> ir.Block:
    """Return a copy of the block with guarded code replaced by its fallback, and marks removed."""

    def original(statement: ir.Statement) -> ir.Block:
        if isinstance(statement, ir.Guarded) and not statement.is_barrier:
            return statement.original
        if isinstance(statement, ir.Loop):
            return (replace(statement, unrolled=None, vectorized=None, staged=()),)
        return (replace(statement, unrolled=None) if isinstance(statement, ir.For) else statement,)

    return ir.clone(ir.transform(block, original))


def remove_empty_guards(function: ir.Function) -> ir.Function:
    def unwrap_empty(statement: ir.Statement) -> ir.Block:
        is_empty = isinstance(statement, ir.Guarded) and not statement.guards
        return statement.blocks[0] if is_empty else (statement,)

    return replace(function, body=ir.transform(function.body, unwrap_empty))


def remove_shortcuts(function: ir.Function) -> ir.Function:
    """Remove the guards that only save time, so that the rewritten code runs at every size."""

    def change(site: ir.Statement) -> ir.Block:
        if not isinstance(site, ir.Guarded):
            return (site,)
        return (
            replace(site, guards=tuple(guard for guard in site.guards if not guard.is_cost_check)),
        )

    return replace(function, body=ir.transform(function.body, change))


def _any_fails(guards: Sequence[ir.Guard]) -> ast.expr:
    return syntax.bool_op(ast.Or(), [guard.fails for guard in guards])


def _format_names(names: Iterable[str]) -> str:
    *first, last = (f"`{name}`" for name in names)
    return f"{', '.join(first)} or {last}" if first else last


def _describe_overlaps(guards: Sequence[ir.Guard]) -> list[str]:
    """Describe all overlap guards in one clause, since their number is quadratic in the arrays."""
    tested = [guard.arrays for guard in guards if guard.arrays]
    if len(tested) < 2:
        return [guard.reason for guard in guards if guard.arrays]
    written = dict.fromkeys(arrays[0] for arrays in tested)
    seconds = dict.fromkeys(name for arrays in tested for name in arrays[1:])
    others = ["itself"] if any(len(arrays) == 1 for arrays in tested) else []
    if seconds.keys() & written.keys():
        others.append("another of those")
    if read := [name for name in seconds if name not in written]:
        others.append(_format_names(read))
    return [f"{_format_names(written)} overlaps {', or '.join(others)}"]


def describe_guards(guards: Sequence[ir.Guard]) -> list[str]:
    """Return a clause for each reason, with as many of its tests as fit in a line."""
    tests: dict[str, list[ast.expr]] = {}
    for guard in (guard for guard in guards if not guard.arrays):
        is_either = isinstance(guard.fails, ast.BoolOp) and isinstance(guard.fails.op, ast.Or)
        parts = list(syntax.children(guard.fails)) if is_either else [guard.fails]
        own = tests.setdefault(guard.reason, [])
        own += (
            [] if isinstance(guard, TrialGuard) else [x for x in parts if isinstance(x, ast.expr)]
        )
    return [*_describe_overlaps(guards), *(_describe_tests(*pair) for pair in tests.items())]


def _describe_tests(reason: str, tests: list[ast.expr]) -> str:
    texts = list(dict.fromkeys(syntax.brief(test, _MAX_TEST_TEXT) for test in tests))
    lengths = accumulate(len(text) + len(" or ") for text in texts)
    shown = max(sum(length <= _MAX_TEST_TEXT for length in lengths), 1)
    more = f" or {len(texts) - shown} more like it" if texts[shown:] else ""
    return f"{reason}: {' or '.join(texts[:shown])}{more}" if texts else reason


def _reasons(guards: Sequence[ir.Guard]) -> list[str]:
    reasons = [guard.reason for guard in guards]
    if sum(bool(guard.arrays) for guard in guards) > 2:
        reasons = [guard.reason for guard in guards if not guard.arrays]
        reasons += _describe_overlaps(guards)
    return list(dict.fromkeys(reasons))


def _should_warn(function: ir.Function, site: ir.Guarded) -> bool:
    """Whether a failed guard warns. `njit` falls back silently, unless a `prange` loses threads."""
    return not function.options.quiet_guards or function.requests_threads(site.original)


def _build_warning(function: ir.Function, guards: list[ir.Guard], flag: list[str]) -> ir.Block:
    """Return the statements that warn of failed guards. `flag` holds the warn-once flag, if any."""
    reported = [guard for guard in guards if not guard.silent]
    if not reported or not function.warns:
        return ()
    races = [guard for guard in reported if guard.reads_arrays]
    if function.options.honours_prange and races:
        others = [guard for guard in guards if not guard.reads_arrays]
        text = f"A prange loop in `{function.node.name}` ran in order, on one thread"
        raced = _call_warner("race_found", f"{text}: {' or '.join(_reasons(races))}", flag)
        if not others:
            return (raced,)
        only_cause = syntax.negate(_any_fails(others))
        return (ir.If(only_cause, (raced,), _build_warning(function, others, flag)),)
    reasons = " or ".join(_reasons(reported))
    warn = _call_warner("guard_failed", f"{function.node.name} ran untransformed: {reasons}", flag)
    if reported == guards:
        return (warn,)
    tests = [guard.fails for guard in reported if not guard.reads_arrays]
    if len(tests) < len(reported):  # Do not scan the arrays again just for a warning.
        tests.append(syntax.negate(_any_fails([guard for guard in guards if guard.silent])))
    return (ir.If(syntax.bool_op(ast.Or(), tests), (warn,)),)


def _call_warner(warner: str, message: str, flag: list[str]) -> ir.Statement:
    call = syntax.call(
        syntax.runtime(f"guards.{warner}"), syntax.literal(message), *flag, type=NONE
    )
    return ir.Simple(ast.Expr(call))


def _find_edge_guards(function: ir.Function, site: ir.Guarded) -> list[ir.Guard]:
    """Return the guards that can fail at the edge of an array, as for a short last chunk.

    Whether one fails depends on the exact length of an array, so ordinary calls make it fail.
    """
    loops = [s for s in function.ancestors(site) if isinstance(s, ir.Loop)]
    positions = {loop.variable for loop in loops}
    for leaf in (leaf for statement in ir.walk(loops[:1]) for leaf in statement.leaves):
        if isinstance(leaf, ast.Assign) and _reads_outside_indices(leaf.value, positions):
            positions.update(syntax.assigned_names(leaf))
    return [x for x in site.guards if x.is_at_edge or _reads_outside_indices(x.fails, positions)]


def _reads_outside_indices(node: ast.AST, names: set[str]) -> bool:
    if isinstance(node, ast.Name | ast.Subscript):
        return isinstance(node, ast.Name) and node.id in names
    return any(_reads_outside_indices(child, names) for child in ast.iter_child_nodes(node))


def expand_guards(function: ir.Function) -> ir.Function:
    """Turn each `ir.Guarded` into an `if`, and arrange for at most one warning in a call."""
    sites = [s for s in ir.walk(function.body) if isinstance(s, ir.Guarded)]
    loud = (s for s in sites if not s.is_barrier and not all(guard.silent for guard in s.guards))
    warned = [s for s in loud if function.warns and _should_warn(function, s)]
    looping = any(isinstance(a, ir.For | ir.While) for s in warned for a in function.ancestors(s))
    flag = [Names.anywhere(function).new("warned")] if len(warned) > 1 or looping else []
    for site in sites:
        for text in describe_guards(site.guards):
            loop = next(iter(ir.loops(site.original)), None)
            function = function.record(decisions.Guarded((loop or function).place, text))

    at_edges = [guard for site in sites for guard in _find_edge_guards(function, site)]

    def expand(site: ir.Statement) -> ir.Block:
        if not isinstance(site, ir.Guarded):
            return (site,)
        must = any(
            isinstance(s, ir.Loop) and s.mapped and s.mapped.run == "must"
            for s in ir.walk(site.body)
        )
        fatal = [guard for guard in site.guards if guard.fatal or must and not guard.is_cost_check]
        mild = [guard for guard in site.guards if not (guard.fatal or must)]
        result = site.body
        if mild:
            warning = _build_warning(function, mild, flag) if _should_warn(function, site) else ()
            original = (*warning, *ir.clone_uncommented(site.original))
            is_ordinary = any(guard.is_cost_check or guard in at_edges for guard in mild)
            kind = ir.If if is_ordinary else ir.FailedGuard
            if any(isinstance(guard, TrialGuard) for guard in mild) and ir.loops(original)[1:]:
                kind = ir.PlainRival
            result = (kind(_any_fails(mild), original, site.body, line=site.line),)
        for guard in fatal:
            text = syntax.literal(
                f'{function.node.name} cannot run under run="must": {guard.reason}'
            )
            error = ir.from_template(
                "raise kind(text)", kind=syntax.global_name(GuardError, "GuardError"), text=text
            )
            result = (ir.If(guard.fails, (error,), line=site.line), *result)
        return result

    body = ir.transform(function.body, expand)
    if flag:
        at = function.first_statement
        token = ir.assign(flag[0], syntax.call(syntax.runtime("guards.warning_flag"), type=OBJECT))
        body = (*body[:at], token, *body[at:])
    return replace(function, body=body)
