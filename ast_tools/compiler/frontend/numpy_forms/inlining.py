"""These functions put code into the shapes that the translator can inline or repeat."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Collection
from dataclasses import replace
from inspect import Parameter
from typing import Any

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.frontend import parsing
from ast_tools.compiler.frontend.numpy_forms.frames import Helper
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.normalize.inlining import export_globals as export_globals

Read = Callable[[Any], ir.Function | None]  # reads a plain Python function of the user's

_RESULT = "result_"
_NEVER_RAN = "a loop that changes the rank or dtype of an array must run at least once"


def of_function(function: Any, read: Read) -> Helper | None:
    helper = read(function)
    excluded = (ast.Yield, ast.YieldFrom, ast.Try, ast.Global, ast.Nonlocal)
    if helper is None or any(isinstance(node, excluded) for node in ir.nodes(helper.body)):
        return None
    body = with_one_return(export_globals(helper.body))
    return Helper(inspect.signature(function, follow_wrapped=False), body) if body else None


def signature_of(spec: ast.arguments, evaluate: Callable[[ast.expr], object]) -> inspect.Signature:
    names = [*spec.posonlyargs, *spec.args]
    defaults = [Parameter.empty] * (len(names) - len(spec.defaults)) + [
        *map(evaluate, spec.defaults)
    ]
    kind = Parameter.POSITIONAL_OR_KEYWORD
    parameters = [Parameter(x.arg, kind, default=y) for x, y in zip(names, defaults, strict=True)]
    if spec.vararg:
        parameters.append(Parameter(spec.vararg.arg, Parameter.VAR_POSITIONAL))
    for name, node in zip(spec.kwonlyargs, spec.kw_defaults, strict=True):
        default = evaluate(node) if node else Parameter.empty
        parameters.append(Parameter(name.arg, Parameter.KEYWORD_ONLY, default=default))
    return inspect.Signature(parameters)


def without_errstate(block: ir.Block) -> ir.Block:
    """Replace each `with np.errstate(...)` by its body, since compiled code gives no warnings."""

    def unwrap(statement: ir.Statement) -> ir.Block:
        match getattr(statement, "node", None):
            case ast.With(items=[ast.withitem(ast.Call(ast.Attribute(attr="errstate")))]) as node:
                return without_errstate(parsing.parse_nested(node))
        return (statement,)

    return ir.transform(block, unwrap)


def with_one_return(body: ir.Block) -> ir.Block | None:
    """Move every `return` to the end, by way of a variable. Return None if one is in a loop."""

    def returns(statement: ir.Statement) -> bool:
        return any(isinstance(jump, ast.Return) for jump in flow.jumps([statement]))

    def sink(block: ir.Block) -> ir.Block:
        for at, statement in enumerate(block):
            if isinstance(statement, ir.If) and returns(statement):
                rest = block[at + 1 :]
                return (*block[:at], ir.map_blocks(statement, lambda arm: sink(arm + rest)))  # noqa: B023
            if isinstance(node := getattr(statement, "node", None), ast.Return):
                return (*block[:at], ir.assign(_RESULT, node.value or syntax.literal(None)))
        return (*block, ir.assign(_RESULT, syntax.literal(None)))

    body = without_errstate(body)
    if not any(map(returns, body[:-1])) and not (body[-1].blocks and returns(body[-1])):
        return body
    sunk = sink(body)
    return None if any(map(returns, sunk)) else (*sunk, ir.Simple(ast.Return(syntax.name(_RESULT))))


def as_loops(node: ast.ListComp | ast.GeneratorExp, consumer: object) -> ir.Block:
    """Return a body that computes `consumer(node)`, for `list`, `sum`, `any` or `all`."""
    name = {list: "items", sum: "total", any: "some", all: "every"}[consumer]  # type: ignore[index]
    while name in {x.id for x in syntax.walk(node) if isinstance(x, ast.Name)}:
        name += "_"
    result, stop = syntax.name(name), ir.Simple(ast.Break())
    first: ast.expr = syntax.literal(0 if consumer is sum else consumer is all)
    decided: ir.Block = ()
    if consumer is list:
        append = ast.Call(ast.Attribute(result, "append", ast.Load()), [node.elt], [])
        first, body = ast.List([], ast.Load()), (ir.Simple(ast.Expr(append)),)
    elif consumer is sum:
        body = (ir.assign(result, ast.BinOp(result, ast.Add(), node.elt)),)
    else:
        test, found = (x if consumer is any else syntax.negate(x) for x in (node.elt, result))
        body = (ir.If(test, (ir.assign(result, syntax.literal(consumer is any)), stop)),)  # type: ignore[assignment]
        decided = (ir.If(found, (stop,)),)
    block: ir.Block = body
    for part in reversed(node.generators):
        for test in reversed(part.ifs):
            block = (ir.If(test, block),)
        loop = ir.ForEach(part.target, part.iter, body=block, span=syntax.span_of(part.target))
        block = (
            ir.with_iterable(loop, part.iter),
            *(decided if part is not node.generators[0] else ()),
        )
    return (ir.assign(result, first), *block, ir.Simple(ast.Return(result)))


def peel(
    loop: ir.For | ir.While, around: ir.Block, names: Collection[str]
) -> tuple[ir.Block, ir.For | ir.While] | None:
    """Take the first iteration out of a loop that changes the rank of one of these variables.

    Return its statements and the loop that remains, or None if no such variable is needed or the
    loop cannot be peeled.
    """
    live = flow.upward_exposed([loop]) | flow.liveness(around).after.get(loop, frozenset())
    if live.isdisjoint(names) or any(type(x) is not ast.Return for x in flow.jumps(loop.body)):
        return None
    error = syntax.expression("ValueError(text)", text=syntax.literal(_NEVER_RAN))
    fail = (ir.Simple(ast.Raise(error, None), line=loop.line),)
    if isinstance(loop, ir.While):
        return (ir.If(syntax.negate(loop.test), fail, line=loop.line), *loop.body), loop
    items, stop = (syntax.name(f"{loop.name}_{x}") for x in ("values", "stop"))
    if isinstance(loop, ir.Loop):
        if not loop.stride:
            return None
        first: ast.expr = items
        step = loop.step
        rest: ir.For = replace(loop, start=ast.BinOp(items, ast.Add(), step), stop=stop)
        count = syntax.expression("len(range(a, b, c))", a=items, b=stop, c=step)
        head: list[ir.Statement] = [ir.assign(items, loop.start), ir.assign(stop, loop.stop)]
    else:
        assert isinstance(loop, ir.ForEach)
        given, first = loop.iterable, syntax.element(items, 0)
        if isinstance(given, ast.Call):  # An iterator such as `zip` cannot be indexed.
            given = syntax.call(syntax.expression("list"), given)
        rest = replace(loop, iterable=syntax.expression("items[1:]", items=items))
        count, head = syntax.expression("len(items)", items=items), [ir.assign(items, given)]
    head += [ir.If(syntax.expression("n == 0", n=count), fail), ir.assign(loop.target, first)]
    return (*(replace(s, line=loop.line) for s in head), *loop.body), rest
