"""In-line expansion of the functions whose `prange` loops belong to their caller.

Numba puts every inner function and every `inline="always"` helper in line before it looks for
`prange`. Under `parallel=True` their loops therefore run on threads, as the caller's own do.

@njit(inline="always")
def scale(a, k):                        # scale, in line
    for i in prange(len(a)):            k = 2 * gain
        a[i] *= k               ->      for i in prange(len(x)):
                                            x[i] *= k
scale(x, 2 * gain)
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from functools import partial

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.normalize import hoisting
from ast_tools.compiler.normalize.frontend import Frontend
from ast_tools.compiler.normalize.hoisting import Body, CallSite
from ast_tools.compiler.normalize.inlining import bound

Retype = Callable[[ir.Function], ir.Function]
Call = tuple[Body, dict[str, ast.expr]]  # the callee, and the argument for each parameter


def inline_prange_helpers(function: ir.Function, frontend: Frontend, retype: Retype) -> ir.Function:
    if not function.options.honours_prange:
        return function
    return hoisting.expand_each(function, partial(_inline, frontend, retype))


def _inline(
    frontend: Frontend, retype: Retype, function: ir.Function, site: CallSite
) -> ir.Function | None:
    callee = site.call.func
    if not site.is_first or any(map(_is_prange, function.ancestors(site.statement))):
        return None
    if syntax.is_bound(callee):
        found = _helper(site.call, frontend)
    else:
        found = _inner_function(function, site.call, frontend)
    if found is None or not _holds_prange(found[0].block):
        return None
    body, arguments = found
    names = Names.anywhere(function)
    entry, values = body.bind(arguments, names)
    *block, last = ir.substitute(body.block, values)
    value: ast.expr = syntax.literal(None)
    if not isinstance(returning := last.leaves[0], ast.Return):
        block.append(last)
    elif returning.value is not None and syntax.is_local(returning.value):
        value = returning.value
    elif returning.value is not None:
        # Numba does not fuse the operators on arrays on the two sides of a `return`.
        value = syntax.name(site.result_name(function, names, body.name))
        block += ir.in_place_of(last, [ir.assign(value, returning.value)])
    if any(flow.jumps(block)):
        return None
    new = hoisting.commented(f"{body.name}, in line", hoisting.labelled([*entry, *block]))
    result = function.replacing([site.statement], site.expanded(new, value))
    inner = [syntax.key(callee)] if syntax.is_local(callee) else []
    return retype(hoisting.without_unused(result, inner))


def _helper(call: ast.Call, frontend: Frontend) -> Call | None:
    """In line, Numba ignores the helper's signature and options, and reads its globals anew."""
    helper = syntax.bound_to(call.func)
    options = getattr(helper, "targetoptions", None)
    if not isinstance(options, dict) or options.get("inline") != "always":
        return None
    function = frontend.untyped(helper.py_func)
    body = function and Body.of_function(function)
    arguments = bound(inspect.signature(helper.py_func, follow_wrapped=False), call)
    return (body, arguments) if body and arguments is not None else None


def _inner_function(function: ir.Function, call: ast.Call, frontend: Frontend) -> Call | None:
    node = hoisting.definition_of(function, call.func)
    if not isinstance(node, ast.FunctionDef) or node.decorator_list:
        return None
    body = Body.of_inner(node, frontend)
    if (
        body is None
        or node.name in syntax.variables(node)
        or len(call.args) != len(body.parameters)
    ):
        return None
    return body, dict(zip(body.parameters, call.args, strict=True))


def _is_prange(statement: ir.Statement) -> bool:
    if isinstance(statement, ir.Each):
        return ir.calls_numba(statement.iterable, "pndindex")
    return isinstance(statement, ir.Loop) and statement.prange


def _holds_prange(block: ir.Block) -> bool:
    in_comprehension = any(ir.calls_numba(node, "prange") for node in ir.nodes(block))
    return in_comprehension or any(map(_is_prange, ir.walk(block)))
