"""This pass outlines each guard's fallback, as a function that is compiled when it is first called.

if overlap(a, b):                       @native
    for i in range(n):                  @on_demand
        b[i] = a[i]           ->        def copy_fallback(a, b, n):
else:                                       for i in range(n):
    ...                                         b[i] = a[i]

                                        if overlap(a, b):
                                            copy_fallback(a, b, n)

A fallback stays where it is if ordinary calls take it, as they do below a cutoff, or if moving it
could change what it means. The plain rival in a trial is outlined too, but compiled at once. Left
beside the rewritten nest, its short inner loops would lose registers, and a fifth of their speed.
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects.objects import dispatcher_of
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import NONE, Type
from ast_tools.compiler.lowering.outline import outline_block

_WARNERS = ("guards.guard_failed", "guards.race_found")


def outline_fallbacks(function: ir.Function) -> ir.Function:
    definitions: list[ir.Definition] = []
    for definition in function.definitions:
        # The part is treated as a function of its own, among all the others, to keep names apart.
        others = (*definitions, *function.definitions)
        part = replace(function, body=definition.body, definitions=others)
        part = _outline_all(part, definition.parameters)
        definitions += [*part.definitions[len(others) :], replace(definition, body=part.body)]
    return _outline_all(replace(function, definitions=tuple(definitions)), function.parameters)


def _outline_all(function: ir.Function, parameters: tuple[str, ...] | list[str]) -> ir.Function:
    skipped: set[ir.Statement] = set()
    while True:
        sites = (s for s in ir.walk(function.body) if isinstance(s, ir.FailedGuard))
        if (site := next((s for s in sites if s not in skipped), None)) is None:
            return function
        if outlined := _outline(function, site, {*parameters}):
            function = outlined
        else:
            skipped.add(site)


def _outline(function: ir.Function, site: ir.FailedGuard, bound: set[str]) -> ir.Function | None:
    count = sum(_calls(statement, *_WARNERS) for statement in site.body[:1])
    warning, block = site.body[:count], site.body[count:]
    last = block[-1].leaves[0] if block else None
    returns = isinstance(last, ast.Return)
    allowed_jumps = [last] if returns else []
    if not block or list(flow.jumps(block)) != allowed_jumps or not _is_movable(function, block):
        return None
    known = (function.types or {}).items()  # A function that is only called has no typed node.
    types = {name: type_ for name, (type_, *more) in known if not more} | ir.variable_types(block)
    names = [] if returns else sorted(flow.assigned(block) & flow.live_after(function, site))
    results = syntax.group(*(syntax.name(x, types.get(x)) for x in names)) if names else None
    switches = tuple(s for s in function.body[:1] if _calls(s, "quiet.numpy_errors"))
    body = (*ir.clone(switches), *block)
    if results:
        body += (ir.Simple(ast.Return(syntax.clone(results))),)
    is_rare = not isinstance(site, ir.PlainRival)
    function, callee, free = outline_block(
        function, "fallback" if is_rare else "plain", [], body, site
    )
    kind = syntax.type_of(results) if results else NONE
    call = syntax.call(callee, *(syntax.name(x, types.get(x)) for x in free), type=kind)
    node = ast.Return(call) if returns else ast.Expr(call)
    statement = ir.assign(results, call) if results else ir.Simple(node)
    statement = replace(statement, line=block[0].line)
    plain = ir.If(site.test, (*warning, statement), site.orelse, line=site.line)
    *earlier, definition = function.definitions
    function = replace(function, definitions=(*earlier, replace(definition, is_on_demand=is_rare)))
    function = function.replace_statements([site], ir.inherit_comments(site, [plain]))
    # Numba cannot pass a variable that may have no value, or one whose type is still in doubt.
    unbound = flow.upward_exposed(function.body) - bound
    if unbound.isdisjoint(free) and all(_is_plain(types.get(x)) for x in (*free, *names)):
        return function
    return None


def _is_movable(function: ir.Function, block: ir.Block) -> bool:
    """Return whether a block neither calls its own function, nor defines one."""
    for node in ir.nodes(block):
        if isinstance(node, syntax.FUNCTIONS) or getattr(node, "id", "") == function.node.name:
            return False
    return True


def _is_plain(kind: Type | None) -> bool:
    if kind is None:
        return False
    if kind.kind == "tuple":
        return all(map(_is_plain, kind.items))
    return kind.is_number or kind.kind == "array" or kind == NONE or bool(dispatcher_of(kind))


def _calls(statement: ir.Statement, *names: str) -> bool:
    """Return whether a statement calls one of these functions of the runtime."""
    wanted = [syntax.bound_to(syntax.runtime(name)) for name in names]
    calls = (node for node in ir.nodes([statement]) if isinstance(node, ast.Call))
    found = (syntax.bound_to(call.func) for call in calls)
    return any(isinstance(callee, syntax.Import) and callee in wanted for callee in found)
