"""Interprocedural `optimize`: each helper that stays a call, and has loops, is scheduled too.

The rewritten helper becomes a function of the kernel's module, and the calls are redirected to it.
It starts no threads if its caller already runs on them. An `njit` helper has its own schedule for
one thread, so it is scheduled again only if it could get threads.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from numba import NumbaError

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.types import FUNCTION
from ast_tools.compiler.normalize import inlining
from ast_tools.compiler.schedule.optimize import Optimize
from ast_tools.errors import TransformError

# (function, steps, helpers being optimized) -> the function after the steps, and after lowering
Apply = Callable[[ir.Function, list[ir.Step], tuple[object, ...]], tuple[ir.Function, ir.Function]]
_UNMOVABLE = (ast.Yield, ast.YieldFrom, ast.With, ast.Try, *syntax.FUNCTIONS)


@dataclass
class _Use:
    """The calls of one helper with one set of types."""

    line: int
    calls: list[ir.Call] = field(default_factory=list)
    on_threads: bool = False
    in_loop: bool = False


def optimize_helpers(
    function: ir.Function, step: Optimize, apply: Apply, active: tuple[object, ...]
) -> ir.Function:
    """Optimize the helpers of a lowered function, except those in `active`, which call it."""
    redirected: dict[ast.AST, ast.AST] = {}
    for use in _find_uses(function):
        target = use.calls[0].target
        assert function.helpers is not None
        if function.helpers.is_optimized(target) and (use.on_threads or not step.threads):
            continue
        if target in active or not (helper := _read_movable(function, use)):
            continue
        taken = frozenset(Names.anywhere(function).taken | helper.names)
        name = Names(taken).new(f"{helper.node.name.strip('<>')}_optimized")
        copy = replace(
            helper, node=syntax.copy_with(helper.node, name=name), names=taken, warns=False
        )
        if optimized := _optimize(copy, use, step, apply, (*active, target)):
            function = _add_definitions(function, optimized, use.line, helper.node.name)
            redirected.update({call.node: _redirect(call, name) for call in use.calls})
    if not redirected:
        return function

    def change(node: ast.AST) -> ast.AST | None:
        if node not in redirected:
            return None
        return syntax.map_children(redirected[node], lambda child: syntax.rewrite(child, change))

    definitions = tuple(replace(d, body=ir.rewrite(d.body, change)) for d in function.definitions)
    return replace(function, body=ir.rewrite(function.body, change), definitions=definitions)


def _find_uses(function: ir.Function) -> list[_Use]:
    """Group the calls of helpers. After lowering, what runs on threads is in the definitions."""
    found: dict[object, _Use] = {}
    for block in (function.body, *(definition.body for definition in function.definitions)):
        loops = [s for s in ir.walk(block) if isinstance(s, ir.For | ir.While)]
        in_loops = set(ir.walk(loops))
        # The serial copy of a `prange` loop, behind a guard, must start no threads either.
        pranges = [loop for loop in ir.loops(block) if getattr(loop, "prange", False)]
        in_pranges = {s for loop in pranges for s in ir.walk(loop.body)}
        for statement in ir.walk(block):
            for call in (x for leaf in statement.leaves for x in _helper_calls(function, leaf)):
                if call.arguments is None:
                    continue
                types = tuple(syntax.type_of(call.arguments[name]) for name in call.parameters)
                span = syntax.span_of(call.node)
                line = span.line if span and span.file == function.span.file else function.span.line
                use = found.setdefault((call.target, types), _Use(line))
                use.calls.append(call)
                use.on_threads |= block is not function.body or statement in in_pranges
                use.in_loop |= statement in in_loops
    return list(found.values())


def _helper_calls(function: ir.Function, leaf: ast.AST) -> Iterator[ir.Call]:
    if any(isinstance(node, syntax.COMPREHENSIONS + _UNMOVABLE) for node in syntax.walk(leaf)):
        return
    for node in syntax.walk(leaf):
        if isinstance(node, ast.Call) and _is_user_function(syntax.bound_to(node.func)):
            if (call := ir.resolve_call(function, node)) and not call.options.get("parallel"):
                yield call


def _is_user_function(target: object) -> bool:
    function = ir.python_function(target)
    libraries = ("numpy", "numba", "ast_tools")
    return inspect.isfunction(function) and function.__module__.partition(".")[0] not in libraries


def _reaches_a_loop(helpers: ir.Helpers, target: object, seen: set[object]) -> bool:
    """Whether a `for` stands in the helper, or in one that it names. Nothing is typed for this."""
    if not _is_user_function(target) or target in seen:
        return False
    seen.add(target)
    helper = helpers.read_untyped(ir.python_function(target))
    body = helper.body if helper else ()
    if ir.loops(body) or any(isinstance(s.leaves[0], ast.For) for s in ir.walk(body) if s.leaves):
        return True
    names = (node for node in ir.nodes(body) if isinstance(node, ast.Name))
    return any(_reaches_a_loop(helpers, syntax.bound_to(name), seen) for name in names)


def _read_movable(function: ir.Function, use: _Use) -> ir.Function | None:
    """Return the helper's IR if it may hold loops, and can move to the kernel's module."""
    call = use.calls[0]
    assert function.helpers is not None
    takes_arrays = any(type_ and type_.ndim for type_ in call.types.values())
    if not takes_arrays and not _reaches_a_loop(function.helpers, call.target, set()):
        return None
    try:
        helper = call.callee
    except NumbaError:  # Numba types some helpers only for the literal values of their arguments.
        return None
    if helper is None or not helper.is_inlinable or function.node.name in helper.names:
        return None
    if helper.names & function.declared - function.converted:  # The module's `locals=` would apply.
        return None
    if any(isinstance(node, _UNMOVABLE) for node in ir.nodes(helper.body)):
        return None
    return None if any(inlining.may_fix_exponent(x, helper.body) for x in use.calls) else helper


def _optimize(
    helper: ir.Function, use: _Use, step: Optimize, apply: Apply, active: tuple[object, ...]
) -> ir.Function | None:
    """Return the scheduled and lowered helper, or None if nothing was gained."""
    step = replace(step, threads=step.threads and not use.on_threads)
    try:
        stepped, lowered = apply(helper, [step], active)
        # Without cutoffs, a helper that is called often would launch threads for the least work.
        if use.in_loop and step.threads and not _has_cutoffs(stepped):
            stepped, lowered = apply(helper, [replace(step, threads=False)], active)
    except (TransformError, LimitExceeded):
        return None
    scalarized = decisions.select(lowered.decisions, decisions.Scalarized)
    return lowered if stepped.schedule or lowered.definitions or scalarized else None


def _has_cutoffs(function: ir.Function) -> bool:
    mapped = ir.maps(function.body)
    sites = ([s for s in function.ancestors(x) if isinstance(s, ir.Guarded)] for x in mapped)
    return all(any(guard.is_cost_check for site in own for guard in site.guards) for own in sites)


def _add_definitions(
    function: ir.Function, helper: ir.Function, line: int, name: str
) -> ir.Function:
    """Add a lowered helper, and the functions outlined from it, to the kernel's module."""

    def move(definition: ir.Definition) -> ir.Definition:
        body = ir.clone(inlining.export_globals(definition.body))
        if helper.span.file == function.span.file:
            return replace(definition, body=body)
        # A line number of another file would point at the wrong text, so use that of the call.
        body = ir.transform(body, lambda statement: [replace(statement, line=line)])
        return replace(definition, body=body, line=line)

    entry = ir.Definition(helper.node.name, tuple(helper.parameters), helper.body, helper.span.line)
    definitions = (*map(move, (*helper.definitions, entry)), *function.definitions)
    kept = tuple(x for x in function.decisions if not isinstance(x, decisions.NothingFound))
    function = replace(function, definitions=definitions, decisions=kept)
    return function.record(*_summarize(helper, decisions.Place("helper", line, name)))


def _summarize(helper: ir.Function, call: decisions.Place) -> Iterator[decisions.Decision]:
    """Yield those decisions about an optimized helper that its caller's report shows."""
    steps = " ".join(f"@{step}" for step in helper.schedule) or "those of its own helpers"
    if decisions.select(helper.decisions, decisions.Parallelized):
        yield decisions.Parallelized(call, f"gets these steps: {steps}")
    elif helper.schedule or helper.definitions:
        yield decisions.Transformed(call, f"gets these steps: {steps}")
    for decision in helper.decisions:
        if isinstance(decision, decisions.Regrouped | decisions.Vectorized | decisions.Scalarized):
            yield replace(decision, place=call)


def _redirect(call: ir.Call, name: str) -> ast.AST:
    """Return a call of `name`, with the defaults passed, since the new function has none."""
    assert isinstance(call.node, ast.Call)
    defaults = [ast.keyword(key, syntax.literal(value)) for key, value in call.defaults.items()]
    keywords = [*call.node.keywords, *defaults]
    return syntax.copy_with(
        call.node, func=syntax.name(name, FUNCTION), keywords=keywords, source=None
    )
