"""Outlining gives the copies of an inlined helper one vector function, which takes their mask.

a = where(mask, x * x + 1, a)           def lift_lanes(mask, x, a):
...                             ->          return where(mask, x * x + 1, a)
b = where(mask2, y * y + 1, b)
                                        a = lift_lanes(mask, x, a)

It runs on the widened code, so that each copy has been specialized to its own constants and private
arrays. Copies are merged where they differ only in their variables and float constants.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import FUNCTION, NONE

_LEAST_SAVING = 300  # nodes; a function costs as much to compile as about this many
_SMALLEST = 60  # nodes; in less code than this, the call would slow the loop


def outline_copies(
    function: ir.Function, body: ir.Block, live_out: Collection[str]
) -> tuple[ir.Function, ir.Block]:
    """Return the function with new definitions, and the vector body that calls them."""
    tried: set[tuple[object, ...]] = set()
    while True:
        groups: dict[tuple[object, ...], list[ir.Block]] = defaultdict(list)
        for call, copy in _find_copies(body):
            if _size(copy) >= _SMALLEST:
                groups[call.name, *_shape(copy)].append(copy)
        savings = {key: (len(x) - 1) * _size(x[0]) for key, x in groups.items() if key not in tried}
        best = max(savings, key=savings.__getitem__, default=None)
        if best is None or savings[best] < _LEAST_SAVING:
            return function, body
        tried.add(best)
        name = Names({*Names.anywhere(function).taken, *flow.assigned(body)}).new(
            f"{best[0]}_lanes"
        )
        if found := _outline(name, body, groups[best], live_out):
            function, body = (
                replace(function, definitions=(*function.definitions, found[0])),
                found[1],
            )


def _find_copies(body: ir.Block) -> Iterator[tuple[ir.InlinedCall, ir.Block]]:
    for block in (body, *(inner for statement in ir.walk(body) for inner in statement.blocks)):
        places: dict[ir.InlinedCall, list[int]] = defaultdict(list)
        for at, statement in enumerate(block):
            for call in sorted(statement.inlined):
                places[call].append(at)
        yield from ((call, block[own[0] : own[-1] + 1]) for call, own in places.items())


def _size(block: ir.Block) -> int:
    return sum(isinstance(node, ast.expr) for node in ir.nodes(block))


def _operands(block: ir.Block) -> list[ast.expr]:
    """Return the nodes that may differ between copies: variables, and floats but for exponents."""
    nodes = list(ir.nodes(block))
    has_power = any(map(elementary.is_power, nodes))

    def is_operand(node: ast.AST) -> bool:
        if isinstance(node, ast.Name) and syntax.is_local(node):
            return type_of(node) != FUNCTION
        is_float = getattr(type_of(node), "kind", "") == "float"
        return is_float and isinstance(node, ast.Name | ast.Constant) and not has_power

    return [node for node in nodes if is_operand(node)]  # type: ignore[misc]


def _shape(block: ir.Block) -> list[object]:
    operands, shape = {*_operands(block)}, list[object]()
    shape += [(type(s), *map(len, s.blocks)) for s in ir.walk(block)]
    for node in ir.nodes(block):
        facts = syntax.info(node)
        own = [repr(getattr(node, field, None)) for field in ("id", "attr", "arg")]
        own += [repr(node.value), str(id(facts.bound))] if isinstance(node, ast.Constant) else []
        kind = type(node), len(syntax.children(node)), facts.error_model, *own
        bound = facts.bound if isinstance(facts.bound, syntax.Import) else id(facts.bound)
        shape.append(
            (facts.type, type(getattr(node, "ctx", None)) is ast.Store)
            if node in operands
            else (kind, bound)
        )
    return shape


def _outline(
    name: str, body: ir.Block, copies: list[ir.Block], live_out: Collection[str]
) -> tuple[ir.Definition, ir.Block] | None:
    """Return the shared function and the new body, or None if the copies differ in data flow."""
    operands = [_operands(copy) for copy in copies]
    # Each place in the code has a column: what stands there in each copy.
    columns = [tuple(map(syntax.key, nodes)) for nodes in zip(*operands, strict=True)]
    places = dict(zip(columns, zip(*operands, strict=True), strict=True))
    names, variables = Names([]), dict[tuple[str, ...], str]()
    for column, nodes in places.items():
        if len({*column}) > 1 or syntax.is_local(nodes[0]):
            variables[column] = names.new(column[0] if syntax.is_local(nodes[0]) else "value")
    written = {
        x
        for x, node in zip(columns, operands[0], strict=True)
        if type(getattr(node, "ctx", None)) is ast.Store
    }
    for column in written:
        if any(a == b for x in variables if x != column for a, b in zip(x, column, strict=True)):
            return None
    renamed = {
        node: syntax.copy_with(
            syntax.name(variables[x], type_of(node)), ctx=getattr(node, "ctx", ast.Load())
        )
        for node, x in zip(operands[0], columns, strict=True)
        if x in variables
    }
    shared = ir.clone(ir.rewrite(copies[0], renamed.get))
    after = flow.liveness(body, live_out).after
    results = [
        x
        for x in variables
        if x in written and any(own in after[copy[-1]] for own, copy in zip(x, copies, strict=True))
    ]
    returned = [syntax.name(variables[x], type_of(places[x][0])) for x in results]
    shared += (ir.Simple(ast.Return(syntax.group(*returned))),) if results else ()
    exposed = flow.upward_exposed(shared)
    parameters = [column for column, variable in variables.items() if variable in exposed]
    new = body
    for at, copy in enumerate(copies):
        targets = syntax.group(*(syntax.clone(places[x][at]) for x in results)) if results else None
        arguments = (_as_argument(places[x][at]) for x in parameters)
        call = syntax.call(
            syntax.name(name, FUNCTION), *arguments, type=type_of(targets) if targets else NONE
        )
        statement = ir.assign(targets, call) if targets else ir.Simple(ast.Expr(call))
        outer = frozenset.intersection(*(s.inlined for s in (copy[0], copy[-1])))
        new = ir.replace_statements(
            new, copy, (replace(statement, line=copy[0].line, inlined=outer),)
        )
    if flow.upward_exposed(new) - {name} - flow.upward_exposed(body):
        return None
    return ir.Definition(
        name, tuple(variables[x] for x in parameters), shared, copies[0][0].line
    ), new


def _as_argument(node: ast.expr) -> ast.expr:
    return syntax.as_load(node) if isinstance(node, ast.Name) else syntax.clone(node)
