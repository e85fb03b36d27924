"""Expanding the macros `unroll`, `unroll_by` and `inline`."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ast_tools import ir, limits, macros, syntax
from ast_tools.analysis import flow
from ast_tools.combinators import positive_integer
from ast_tools.errors import UnsupportedError
from ast_tools.facts import Type
from ast_tools.frontend import lower
from ast_tools.transforms import copies, prepare
from ast_tools.transforms.names import Names


def uses(function: ir.Function, *wanted: object) -> bool:
    return any(syntax.bound_to(n) is macro for n in ir.nodes(function.body) for macro in wanted)


def erased(function: ir.Function, keep: bool = False) -> ir.Function:
    """The plain function. With `keep`, its loops remember what their macros asked for."""

    def change(statement: ir.Statement) -> ir.Block:
        if isinstance(statement, ir.If) and syntax.calls(statement.test, macros.inline):
            condition = statement.test.args[0]  # type: ignore[attr-defined]
            if syntax.variables(condition):  # the index of an unrolled loop, at best
                return (replace(statement, test=syntax.noted(condition, inlined=keep)),)
            return _chosen(statement, condition)
        if isinstance(statement, ir.Each) and syntax.calls(statement.iterable, macros.unroll):
            plain = lower.over(statement, statement.iterable.args[0])  # type: ignore[attr-defined]
            return (replace(plain, unrolled=ir.Unrolled(0) if keep else None),)
        if isinstance(statement, ir.Each) and (batched := _batched(statement.iterable)):
            plain = lower.over(statement, batched[0])
            return (replace(plain, unrolled=ir.Unrolled(_factor(batched[1])) if keep else None),)
        return (statement,)

    return replace(function, body=ir.transform(function.body, change))


def expanded(function: ir.Function, arguments: Mapping[str, Type]) -> ir.Function:
    """Expand `unroll` and `inline`, and leave a mark for `unroll_by`."""
    function = erased(function, keep=True)
    while pending := [s for s in ir.walk(function.body) if _is_pending(s)]:
        first = pending[0]
        if isinstance(first, ir.If):
            function = function.replacing([first], _chosen(first, first.test))
        else:
            assert isinstance(first, ir.Loop | ir.Each)
            function = _unrolled(function, first, arguments)
    return function


def _is_pending(statement: ir.Statement) -> bool:
    if isinstance(statement, ir.If):
        return getattr(statement.test, "inlined", False)
    return isinstance(statement, ir.For) and statement.unrolled == ir.Unrolled(0)


def _chosen(branch: ir.If, condition: ast.expr) -> ir.Block:
    arm = branch.body if evaluated(condition, "inline") else branch.orelse
    return ir.in_place_of(branch, arm)


def _batched(node: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    if isinstance(node, ast.Call) and syntax.bound_to(node.func) is macros.unroll_by:
        given = [*node.args, *(word.value for word in node.keywords if word.arg == "factor")]
        if len(given) != 2 or len(node.args) + len(node.keywords) != 2:
            remedy = "Write `for i in unroll_by(iterable, factor):`."
            raise UnsupportedError("unroll_by is misused", syntax.span_of(node), remedy=remedy)
        return given[0], given[1]
    return None


def _factor(node: ast.expr) -> int:
    try:
        return positive_integer(evaluated(node, "unroll_by"), "the factor")
    except (TypeError, ValueError) as error:
        summary = "unroll_by cannot use this factor"
        raise UnsupportedError(summary, syntax.span_of(node), f"{error}.".capitalize()) from None


def evaluated(node: ast.expr, macro: str) -> Any:
    summary = f"{macro} cannot evaluate this before the function runs"
    if unknown := syntax.variables(node):
        remedy = "Use constants, globals and the indices of loops that are unrolled round it."
        cause = f"`{min(unknown)}` has no value yet."
        raise UnsupportedError(summary, syntax.span_of(node), cause, remedy)
    scope: dict[str, Any] = {}

    def linked(part: ast.AST) -> ast.AST | None:
        if not hasattr(part, "bound"):
            return None
        scope[name := f"value__{len(scope)}"] = syntax.bound_to(part)
        return ast.Name(name, ast.Load())

    try:
        return eval(ast.unparse(syntax.rewrite(node, linked)), scope)
    except Exception as error:
        cause = f"It raises {type(error).__name__}: {error}"
        raise UnsupportedError(summary, syntax.span_of(node), cause) from error


def _unrolled(
    function: ir.Function, loop: ir.Loop | ir.Each, arguments: Mapping[str, Type]
) -> ir.Function:
    if function.types is not None:
        mixed = flow.assigned(loop.body)
        at = ir.loops(function.body).index(loop)
        function = replace(function, body=prepare.pinned(function, function.body, mixed))
        loop = ir.loops(function.body)[at]  # type: ignore[assignment]
    names = Names.at(function, loop)
    before, values = _values(function, loop, arguments, names)
    copies.check_size(loop, len(values), f"unroll cannot expand loop `{loop.name}`")
    live = flow.live_after(function, loop)
    target = loop.target
    assign = copies.needs_assignment(loop, target, live)
    bodies = copies.copies(loop.body, target, values, names, assign)
    new = ir.in_place_of(loop, [*before, *copies.whole(loop, bodies, names)])
    function = function.noting(loop, "step", f"unrolled fully, into {len(values)} copies")
    return function.replacing([loop], new)


def _values(
    function: ir.Function, loop: ir.Loop | ir.Each, arguments: Mapping[str, Type], names: Names
) -> tuple[list[ir.Statement], list[ast.expr]]:
    if isinstance(loop, ir.Loop):
        iterable: ast.expr = syntax.call(syntax.expression("range"), *loop.bounds)
    else:
        iterable = loop.iterable
    if syntax.variables(iterable):
        fact = syntax.type_of(iterable)
        if isinstance(iterable, ast.Name) and iterable.id not in flow.assigned(function.body):
            fact = arguments.get(iterable.id)
        items = fact.items if fact and fact.kind == "tuple" else None
        if isinstance(iterable, ast.Tuple | ast.List) and not any(
            isinstance(e, ast.Starred) for e in iterable.elts
        ):
            items, iterable = (
                tuple(map(syntax.type_of, iterable.elts)),
                syntax.tuple_of(*iterable.elts),
            )  # type: ignore[assignment]
        if items is not None:
            held = syntax.name(names.new(f"{loop.name}_items"), fact)
            members = [
                syntax.noted(syntax.element(held, at), fact=item) for at, item in enumerate(items)
            ]
            return [ir.assign(held, iterable)], list(members)
    source = evaluated(iterable, "unroll")
    try:
        found = list(itertools.islice(source, limits.MAX_UNROLLED_STATEMENTS + 1))
    except Exception as error:
        cause = f"It raises {type(error).__name__}: {error}"
        raise UnsupportedError(
            "unroll cannot iterate over this", syntax.span_of(iterable), cause
        ) from error
    fact = syntax.type_of(loop.target)
    return [], [_constant(value, f"{loop.name}_value", fact) for value in found]


def _constant(value: object, name: str, fact: Type | None) -> ast.expr:
    if type(value) is tuple:
        items = fact.items if fact and len(fact.items) == len(value) else [None] * len(value)
        members = (_constant(item, name, own) for item, own in zip(value, items, strict=True))
        return syntax.noted(syntax.tuple_of(*members), fact=fact)
    if fact and fact.is_number:
        return syntax.typed_literal(value, fact)
    if value is None or type(value) in (bool, int, float, str, bytes):
        return syntax.literal(value)
    return syntax.noted(syntax.refer(value, name), fact=fact)
