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
from operator import contains, eq

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import FUNCTION, NONE

_Column = tuple[str, ...]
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
                groups[(call.name, *_shape(copy))].append(copy)
        savings = {key: (len(x) - 1) * _size(x[0]) for key, x in groups.items() if key not in tried}
        best = max(savings, key=savings.__getitem__, default=None)
        if best is None or savings[best] < _LEAST_SAVING:
            return function, body
        tried.add(best)
        names = Names({*Names.anywhere(function).taken, *flow.assigned(body)})
        if found := _outline(names.new(f"{best[0]}_lanes"), body, groups[best], live_out):
            definition, body = found
            function = replace(function, definitions=(*function.definitions, definition))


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
    nodes = [node for node in ir.nodes(block) if isinstance(node, ast.expr)]
    has_power = any(map(elementary.is_power, nodes))

    def is_operand(node: ast.AST) -> bool:
        if isinstance(node, ast.Name) and syntax.is_local(node):
            return type_of(node) != FUNCTION
        is_float = syntax.kind_of(node) == "float"
        return is_float and isinstance(node, ast.Name | ast.Constant) and not has_power

    return [node for node in nodes if is_operand(node)]


def _shape(block: ir.Block) -> list[object]:
    operands, shape = {*_operands(block)}, list[object]()
    shape += [(type(s), *map(len, s.blocks)) for s in ir.walk(block)]
    for node in ir.nodes(block):
        facts = syntax.info(node)
        if node in operands:
            shape.append((facts.type, syntax.is_store(node)))
            continue
        words = [repr(getattr(node, field, None)) for field in ("id", "attr", "arg")]
        words += [repr(node.value)] if isinstance(node, ast.Constant) else []
        bound = facts.bound if isinstance(facts.bound, syntax.Import) else id(facts.bound)
        shape.append((type(node), len(syntax.children(node)), facts.error_model, bound, *words))
    return shape


def _outline(
    name: str, body: ir.Block, copies: list[ir.Block], live_out: Collection[str]
) -> tuple[ir.Definition, ir.Block] | None:
    """Return the shared function and the new body, or None if the copies differ in data flow."""
    # Each operand in the code has a column: the text that stands there in each copy.
    operands = list(zip(*map(_operands, copies), strict=True))
    columns = {tuple(map(syntax.key, nodes)): nodes for nodes in operands}
    names, variables = Names([]), dict[_Column, ast.Name]()
    for column, (first, *_) in columns.items():
        if len({*column}) > 1 or syntax.is_local(first):
            wanted = column[0] if syntax.is_local(first) else "value"
            variables[column] = syntax.name(names.new(wanted), type_of(first))
    renamed: dict[ast.AST, ast.AST] = {}
    written: set[_Column] = set()
    for nodes in operands:
        if (column := tuple(map(syntax.key, nodes))) in variables:
            variable = syntax.copy_with(variables[column], type=type_of(nodes[0]))
            renamed[nodes[0]] = syntax.as_store(variable) if syntax.is_store(nodes[0]) else variable
            written |= {column} if syntax.is_store(nodes[0]) else set()
    if any(any(map(eq, a, b)) for a in written for b in variables if a != b):
        return None  # What are two variables in one copy is one variable in another.
    after = flow.liveness(body, live_out).after
    live = [after[copy[-1]] for copy in copies]
    results = [x for x in variables if x in written and any(map(contains, live, x))]
    shared = ir.rewrite(copies[0], lambda node: renamed.get(node))
    if results:
        shared += (ir.Simple(ast.Return(syntax.group(*(variables[x] for x in results)))),)
    exposed = flow.upward_exposed(shared)
    parameters = [column for column, variable in variables.items() if variable.id in exposed]
    new = body
    for at, copy in enumerate(copies):
        arguments, targets = ([columns[x][at] for x in own] for own in (parameters, results))
        new = ir.replace_statements(new, copy, (_build_call(name, arguments, targets, copy),))
    if flow.upward_exposed(new) - {name} - flow.upward_exposed(body):
        return None
    signature = tuple(variables[column].id for column in parameters)
    return ir.Definition(name, signature, ir.clone(shared), copies[0][0].line), new


def _build_call(
    name: str, arguments: list[ast.expr], targets: list[ast.expr], copy: ir.Block
) -> ir.Statement:
    values = (syntax.as_load(x) if isinstance(x, ast.Name) else syntax.clone(x) for x in arguments)
    target = syntax.group(*map(syntax.clone, targets)) if targets else None
    result = type_of(target) if target else NONE
    call = syntax.call(syntax.name(name, FUNCTION), *values, type=result)
    statement = ir.assign(target, call) if target else ir.Simple(ast.Expr(call))
    # Helpers are numbered as they return, so the lowest is the one that this call replaces.
    around = sorted(copy[0].inlined & copy[-1].inlined, key=lambda call: call.number)[1:]
    return replace(statement, line=copy[0].line, inlined=frozenset(around))
