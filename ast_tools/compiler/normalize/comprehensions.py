"""Comprehension lowering: an array built over `prange` becomes an allocation and a `prange` loop.

y = np.array([f(x[i]) for i in prange(len(x))])     ->      y = np.empty(len(x), np.float64)
                                                            for i in prange(len(x)):
                                                                y[i] = f(x[i])
"""

from __future__ import annotations

import ast
from dataclasses import replace

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import context, integers
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import INT64
from ast_tools.compiler.normalize import hoisting
from ast_tools.compiler.normalize.hoisting import CallSite
from ast_tools.compiler.normalize.inlining import SCOPE_NODES


def expand_comprehensions(function: ir.Function, retype: ir.Retype) -> ir.Function:
    sites: dict[ir.Statement, CallSite] = {}
    for site in hoisting.call_sites(function):
        if site.is_first and isinstance(site.statement, ir.Simple) and _is_prange_array(site.call):
            sites.setdefault(site.statement, site)
    if not sites:
        return function
    names = Names.anywhere(function)
    expansions = {statement: _expand(function, site, names) for statement, site in sites.items()}
    body = ir.transform(function.body, lambda statement: expansions.get(statement, (statement,)))
    return retype(replace(function, body=body))


def _is_prange_array(call: ast.Call) -> bool:
    """Whether the call is `np.array` of one number for each index of a `prange` with step one."""
    if syntax.bound_to(call.func) is not np.array or not call.args:
        return False
    items, *dtype = *call.args, *(keyword.value for keyword in call.keywords)
    type_ = syntax.type_of(call)
    if not isinstance(items, ast.ListComp) or len(items.generators) > 1 or items.generators[0].ifs:
        return False
    if type_ is None or type_.ndim != 1 or not type_.element.is_number:
        return False
    # With a `dtype`, Numba may or may not convert each item to the type of the list first.
    if dtype and (isinstance(items.elt, ast.IfExp) or not all(map(_is_dtype, dtype))):
        return False
    target, iterable = items.generators[0].target, items.generators[0].iter
    if not isinstance(iterable, ast.Call) or not ir.calls_numba(iterable, "prange"):
        return False
    return (
        isinstance(target, ast.Name)
        and len(iterable.args) < 3
        and all(integers.is_integer(x) and flow.is_invariant(x, ()) for x in iterable.args)
        and not any(isinstance(node, SCOPE_NODES) for node in syntax.walk(items))
    )


def _is_dtype(node: ast.expr) -> bool:
    """Whether the node is a dtype that takes no work to find, such as `np.float32` or `x.dtype`."""
    is_attribute = isinstance(node, ast.Attribute) and node.attr == "dtype"
    return flow.is_invariant(node.value if is_attribute else node, ())  # type: ignore[attr-defined]


def _expand(function: ir.Function, site: CallSite, names: Names) -> ir.Block:
    items, type_ = site.call.args[0], syntax.type_of(site.call)
    assert isinstance(items, ast.ListComp) and type_ is not None
    target, iterable = items.generators[0].target, items.generators[0].iter
    assert isinstance(target, ast.Name) and isinstance(iterable, ast.Call)
    start, stop, step = ir.range_bounds(iterable)
    length = integers.evaluate(stop) - integers.evaluate(start)
    # The comprehension's variable keeps its name, unless the function has one of that name.
    inside = set(syntax.walk(items))
    is_free = target.id not in {*function.parameters, *flow.assigned(function.body)}
    is_free &= not any(
        isinstance(node, ast.Name) and node.id == target.id and node not in inside
        for node in ir.nodes(function.body)
    )
    index = syntax.name(target.id if is_free else names.new(target.id))
    result = syntax.name(site.reusable_target(function) or names.new("array_result"))
    position = (integers.evaluate(syntax.name(index.id, INT64)) - integers.evaluate(start)).node()
    item = syntax.substitute(items.elt, {target.id: index})
    store = ir.assign(syntax.element(result, position), item)
    loop = ir.Loop(
        syntax.copy_with(index, ctx=ast.Store()),
        start,
        stop,
        step,
        prange=True,
        body=(store,),
        span=syntax.span_of(target),
    )
    dtype = syntax.number_class(type_.element)
    empty = syntax.expression("np.empty(n, dtype)", n=length.node(), dtype=dtype)
    new = ir.clone(site.replace_call(ir.label_loops([ir.assign(result, empty), loop]), result))
    if context.is_plainly_nonnegative(function, site.statement, length):
        return new
    # A range that ends before it starts keeps the original, as Numba raises only in some contexts.
    is_backwards = syntax.expression("n < 0", n=length.node())
    plain, new = ir.clone_uncommented((site.statement,)), (replace(new[0], comments=()), *new[1:])
    return ir.inherit_comments(site.statement, [ir.If(is_backwards, plain, new)])
