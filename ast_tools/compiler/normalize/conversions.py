"""These passes make Numba's implicit conversions explicit, so that every rewrite keeps them.

@njit(locals={"s": float32})
    s += x[i]                   ->      s = np.float32(s + x[i])

found = [0]                     ->      found = [0.0]       # since floats are appended to it
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax, typing
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import INT64, Type


def cast_to_signature(
    function: ir.Function, given: Sequence[Type], wanted: Sequence[Type], result: Type | None
) -> ir.Function:
    """Cast numeric arguments from the `given` types to the `wanted` ones, and cast the result."""
    triples = zip(function.parameters, given, wanted, strict=False)
    entry = [
        ir.assign(name, syntax.convert(syntax.name(name, old), new))
        for name, old, new in triples
        if old != new and new.is_number and old.is_number
    ]

    def cast_return(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.Return) and node.value and result and result.is_number:
            return syntax.copy_with(node, value=syntax.convert(node.value, result))
        return node

    at = function.first_statement
    body = (*function.body[:at], *entry, *function.body[at:])
    return replace(function, body=ir.rewrite(body, cast_return) if result else body)


def cast_declared_locals(function: ir.Function, types: Mapping[str, Type]) -> ir.Function:
    """Cast each value that is assigned to a variable whose type `locals=` declares."""
    numbers = {name: type_ for name, type_ in types.items() if type_.is_number}
    if not numbers:
        return function
    names = Names.anywhere(function)

    def cast_walrus(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.NamedExpr) and node.target.id in numbers:
            value = syntax.convert(syntax.rewrite(node.value, cast_walrus), numbers[node.target.id])
            return syntax.copy_with(node, value=value)
        return None

    def change(statement: ir.Statement) -> ir.Block:
        if isinstance(statement, ir.Loop) and statement.variable in numbers:
            return (_separate_counter(statement, numbers[statement.variable], names),)
        if isinstance(statement, ir.ForEach):
            again = _casts_after(statement.target, None, numbers)
            return (replace(statement, body=(*again, *statement.body)),)
        if not isinstance(statement, ir.Simple) or not flow.assigned([statement]) & {*numbers}:
            return (statement,)
        node = statement.node
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            return (replace(statement, node=_cast_update(node, numbers.get(node.target.id))),)
        if not isinstance(node, ast.Assign):
            return (statement,)
        if [type(target) for target in node.targets] == [ast.Name]:
            wanted = numbers.get(syntax.key(node.targets[0]))
            value = syntax.convert(node.value, wanted) if wanted else node.value
            return (replace(statement, node=syntax.copy_with(node, value=value)),)
        given = type_of(node.value)
        return (
            statement,
            *(s for target in node.targets for s in _casts_after(target, given, numbers)),
        )

    body = ir.transform(ir.rewrite(function.body, cast_walrus), change)
    return replace(function, body=body, converted=frozenset(numbers))


def _cast_update(node: ast.AugAssign, wanted: Type | None) -> ast.stmt:
    operand = type_of(node.value)
    if wanted is None or operand is None:
        return node
    result = typing.operator_type(node.op, wanted, operand)
    if result == wanted:
        return node
    value = ast.BinOp(syntax.as_load(node.target), node.op, node.value)
    result = result or typing.unify([wanted, operand])
    return ir.assign(node.target, syntax.cast(syntax.copy_with(value, type=result), wanted)).node


def _casts_after(
    target: ast.expr, given: Type | None, numbers: Mapping[str, Type]
) -> Iterator[ir.Simple]:
    """Yield the casts that must follow a statement which unpacks a value into `target`."""
    if isinstance(target, ast.Name) and (wanted := numbers.get(target.id)) and given != wanted:
        yield ir.assign(target.id, syntax.cast(syntax.name(target.id, given or wanted), wanted))
    parts = target.elts if isinstance(target, ast.Tuple | ast.List) else []
    for at, part in enumerate(parts):
        known = given.items[at] if given and given.kind == "tuple" else None
        yield from _casts_after(part, known, numbers)


def _separate_counter(loop: ir.Loop, wanted: Type, names: Names) -> ir.Loop:
    if all(type_of(part) == INT64 for part in loop.leaves):
        return loop
    counter = ir.index_target(names.new(f"{loop.variable}_index"))
    start, stop, step = (syntax.convert(bound, INT64) for bound in loop.bounds)
    index = ir.assign(loop.target, syntax.convert(syntax.as_load(counter), wanted))
    return replace(
        loop, target=counter, start=start, stop=stop, step=step, body=(index, *loop.body)
    )


def cast_list_literals(function: ir.Function) -> ir.Function:
    """Cast a list literal's items, as outlined code may lack the appends that decide its type."""

    def cast_items(value: ast.expr, element: Type) -> ast.expr:
        old = value.elts if isinstance(value, ast.List) else []
        new = [syntax.convert(item, element) if type_of(item) else item for item in old]
        return value if new == old else syntax.copy_with(value, elts=new)

    def change(statement: ir.Statement) -> ir.Block:
        node = statement.node if isinstance(statement, ir.Simple) else None
        if not isinstance(node, ast.Assign):
            return (statement,)
        new = {
            value: cast_items(value, type_.element)
            for target, value in syntax.pair_targets(node.targets[0], node.value)
            if (type_ := type_of(target)) and type_.kind == "list" and type_.element.is_number
        }
        if all(old is value for old, value in new.items()):
            return (statement,)
        return (replace(statement, node=syntax.rewrite(node, new.get)),)  # type: ignore[call-arg]

    return replace(function, body=ir.transform(function.body, change))


def repeat_initializers(function: ir.Function, retype: ir.Retype) -> ir.Function:
    """Repeat, before an inner loop that is never empty, the initializers that it overwrites.

    The first 0 below is never read, so the analysis takes `s` to be private to an iteration. But
    Numba allows for an empty `k` loop, so the int64 and the float32 merge into a float64 `s`:

    s = 0                               s = 0
    for i in range(n):                  for i in range(n):
        for k in range(3):       ->         s = 0.0
            s = np.float32(k)               for k in range(3):
        out[i] = s * s                          ...
    """
    reads: dict[ir.Statement, list[ir.Statement]] = {}
    for loop in ir.loops(function.body):
        if isinstance(loop, ir.Loop) and flow.is_never_empty(loop):
            if names := _overwritten(function, loop):
                reads[loop] = [ir.Simple(ast.Expr(syntax.name(name))) for name in sorted(names)]
    if not reads:
        return function
    for loop, probes in reads.items():  # type: ignore[assignment]
        function = function.replace_statements([loop], [*probes, loop])

    def replace_probe(statement: ir.Statement) -> ir.Block:
        node = statement.node if isinstance(statement, ir.Simple) else None
        read = node.value if isinstance(node, ast.Expr) else None
        if not isinstance(read, ast.Name) or syntax.info(read).source:
            return (statement,)
        if (type_ := type_of(read)) and type_.is_number:
            return (ir.assign(read.id, syntax.typed_literal(0, type_)),)
        return ()

    function = retype(function)
    return replace(function, body=ir.transform(function.body, replace_probe))


def _overwritten(function: ir.Function, loop: ir.Loop) -> set[str]:
    """Return the live variables that an inner loop overwrites, if set only outside its block."""
    around = [s for s in function.ancestors(loop) if not isinstance(s, ir.If)]
    if not around:
        return set()
    names = (flow.assigned_first([loop]) - flow.upward_exposed([loop])) & flow.live_after(
        function, loop
    )
    block = ir.path_to(function.body, loop)[-1][1]
    names -= flow.assigned_first(block[: block.index(loop)])
    first = next(at for at, s in enumerate(function.body) if loop in ir.walk([s]))
    earlier = [s for s in ir.walk(function.body[: first + 1]) if s.line < loop.line]
    given = {
        *function.parameters,
        *(n for s in earlier for x in s.leaves for n in flow.rebound_names(x)),
    }
    return names & given
