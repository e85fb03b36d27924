"""The inlining policies say which calls `inlining.py` replaces by their callee's body.

Small helpers and nested functions are inlined where a loop calls them, so that steps see the whole
loop body. A function that holds a `prange` is inlined wherever Numba would inline it:

@njit(inline="always")
def scale(a, k):                        # scale, in line
    for i in prange(len(a)):            k = 2 * gain
        a[i] *= k               ->      for i in prange(len(x)):
                                            x[i] *= k
scale(x, 2 * gain)
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools import limits
from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.effects.raising import is_arithmetic
from ast_tools.compiler.edits import copies
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.normalize import hoisting, inlining
from ast_tools.compiler.normalize.inlining import SideEffects
from ast_tools.declarations import declared_writes


def inline_small_helpers(function: ir.Function) -> ir.Function:
    """One round is enough, because a helper is itself normalized before it is inlined."""
    return inlining.inline_in_loops(function, _is_small_helper, _helper_effects)


def restore_calls(function: ir.Function) -> ir.Function:
    """Undo `inline_small_helpers` in each nest that no step has changed."""
    return replace(function, body=tuple(function.original_nests.get(s, s) for s in function.body))


def _is_small_helper(call: ir.Call) -> bool:
    # An `@effects` declaration describes the call, and would not hold for the inlined statements.
    if is_arithmetic(call.target) or declared_writes(call.target) is not None:
        return False
    types = map(syntax.type_of, call.passed.values())
    if call.arguments is None or not all(
        x and (x.is_immutable or x.kind == "array") for x in types
    ):
        return False
    helper = call.callee
    if helper is None or not helper.is_inlinable or not inlining.can_inline(call, helper):
        return False
    # A `raise` stays in its own function, where a traceback can point at it.
    excluded = (ast.Raise, ast.Assert, *syntax.COMPREHENSIONS)
    statements = ir.walk(helper.body)
    return (
        copies.count_statements(helper.body) <= limits.MAX_INLINED_STATEMENTS
        and not any(isinstance(node, excluded) for node in ir.nodes(helper.body))
        and not any(isinstance(s, ir.Section) or getattr(s, "unrolled", None) for s in statements)
        and flow.upward_exposed(helper.body) <= {*helper.parameters}
        and not inlining.may_fix_exponent(call, helper.body)
    )


def _helper_effects(call: ir.Call) -> SideEffects:
    effects = effects_of(call.caller, [ir.Simple(ast.Expr(call.node))])
    if effects.obstacles or effects.waits or effects.signals:
        return "unknown"
    return "writes" if effects.visible_writes else "none"


def inline_closures(function: ir.Function, retype: ir.Retype) -> ir.Function:
    """Numba inlines every nested function too, so the result only has to be typed again."""
    definitions = ir.sole_definitions(function)
    closures = [name for name, node in definitions.items() if ir.is_nested_function(node)]
    # A closure may call another. Each round is typed again, to learn which operands Numba fuses.
    for _ in closures:
        result = inlining.inline_in_loops(function, _is_inlinable_closure, _closure_effects)
        if result is function:
            break
        function = retype(hoisting.remove_unused(result, reversed(closures)))
    return function


def _is_inlinable_closure(call: ir.Call) -> bool:
    callee = call.untyped_callee if call.is_nested else None
    return callee is not None and inlining.can_inline(call, callee)


def _closure_effects(call: ir.Call) -> SideEffects:
    assert call.untyped_callee is not None
    body = call.untyped_callee.body
    return "writes" if any(_may_write(node, body) for node in ir.nodes(body)) else "none"


def _may_write(node: ast.AST, body: ir.Block) -> bool:
    """Whether a node of an untyped body could change memory."""
    if isinstance(node, ast.AugAssign):  # A target that is not set to a literal may be an array.
        starts = [n for n in ir.nodes(body) if isinstance(n, ast.Assign)]
        starts = [n for n in starts if syntax.key(node.target) in syntax.assigned_names(n)]
        return not starts or not all(isinstance(start.value, ast.Constant) for start in starts)
    if isinstance(node, ast.Call):
        return not (hoisting.is_pure_arithmetic(node) or ir.is_range(node))
    return isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load)


def inline_prange_helpers(function: ir.Function, retype: ir.Retype) -> ir.Function:
    """Inline the nested functions and `inline="always"` helpers that hold a `prange`.

    Numba inlines these before it looks for `prange`, so their loops run on the caller's threads.
    Like Numba, this ignores a helper's signature and options, and reads its globals anew.
    """

    def inline(caller: ir.Function, site: hoisting.CallSite) -> ir.Function | None:
        if not site.is_first or any(map(_is_prange, caller.ancestors(site.statement))):
            return None
        call = ir.resolve_call(caller, site.call)
        callee = call.untyped_callee if call and _is_always_inlined(call) else None
        if call is None or callee is None or not _is_prange_helper(call, callee):
            return None
        result = inlining.inline_at(site, call, callee)
        return result and retype(result)

    return hoisting.expand_calls(function, inline) if function.options.honours_prange else function


def _is_always_inlined(call: ir.Call) -> bool:
    if not call.is_nested:
        return call.options.get("inline") == "always"
    assert isinstance(call.node, ast.Call)
    return isinstance(call.target, ast.FunctionDef) and len(call.node.args) == len(call.parameters)


def _is_prange_helper(call: ir.Call, callee: ir.Function) -> bool:
    nodes = list(ir.nodes(callee.body))
    in_comprehension = any(ir.calls_numba(node, "prange") for node in nodes)
    return (
        (in_comprehension or any(map(_is_prange, ir.walk(callee.body))))
        and inlining.can_inline(call, callee)
        and not callee.node.args.kwonlyargs
        and all(node in callee.body[-1].leaves for node in nodes if isinstance(node, ast.Return))
    )


def _is_prange(statement: ir.Statement) -> bool:
    if isinstance(statement, ir.ForEach):
        return ir.calls_numba(statement.iterable, "pndindex")
    return isinstance(statement, ir.Loop) and statement.prange
