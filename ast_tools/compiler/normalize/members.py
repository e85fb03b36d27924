"""Scalar replacement of aggregates: arrays inside tuples and objects, and `.flat`, get variables.

for i in range(n):                  state_place = state.place
    state.place[i] += 1      ->     for i in range(n):
                                        state_place[i] += 1

Combinators, vectorization and buffers all work on variables. A nest that also uses the aggregate
whole is left alone, since a part's private copy of a member would not show through the aggregate.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of

_SHAPE_ATTRIBUTES = ("shape", "size", "ndim", "dtype")


def hoist_members(function: ir.Function) -> ir.Function:
    if not any(map(_is_member, ir.nodes(function.body))):
        return function
    if any(isinstance(node, syntax.FUNCTIONS) for node in ir.nodes(function.body)):
        return function  # A closure may use the aggregate whole, unseen.
    names, hoisted = Names.anywhere(function), dict[str, ast.Name]()
    for root in list(_outermost(function.body)):
        function = _hoist_from_nest(function, root, names, hoisted)
    return function


def restore_members(function: ir.Function, unchanged: Collection[ir.Statement]) -> ir.Function:
    """Undo `hoist_members` in the nests that no step has changed."""
    values: dict[str, ast.expr] = {}
    assignments: dict[ir.Statement, str] = {}
    body = []
    for statement in function.body if function.members else ():
        node = statement.node if isinstance(statement, ir.Simple) else None
        if (
            isinstance(node, ast.Assign)
            and (name := syntax.key(node.targets[0])) in function.members
        ):
            if _is_member(node.value):
                values[name], assignments[statement] = node.value, name
        elif statement in unchanged and flow.read([statement]) & values.keys():
            statement = ir.clone(ir.substitute((statement,), values))[0]
        body.append(statement)
    if not assignments:
        return function
    used = flow.read(body)
    kept = (s for s in body if s not in assignments or assignments[s] in used)
    return replace(function, body=tuple(kept))


def _outermost(block: ir.Block) -> Iterator[ir.Statement]:
    for statement in block:
        if isinstance(statement, ir.For | ir.While):
            yield statement
        else:
            yield from (loop for inner in statement.blocks for loop in _outermost(inner))


def _hoist_from_nest(
    function: ir.Function, root: ir.Statement, names: Names, hoisted: dict[str, ast.Name]
) -> ir.Function:
    """Replace the members in one nest. `hoisted` holds the variables that later nests may reuse."""
    uses = [use for statement in ir.walk([root]) for x in statement.leaves for use in _uses(x)]
    whole = flow.assigned([root]) | {_owner(use).id for use in uses if not _is_member(use)}
    members = {syntax.key(use): use for use in uses if _owner(use).id not in whole}
    if function.options.boundscheck:  # `.flat` is never checked, and `ravel()` would be.
        members = {text: use for text, use in members.items() if not _is_flat(use)}
    # Code that the analysis cannot follow, such as `obj.array = ...`, may rebind a jitclass field.
    if any(map(_may_change, members.values())) and effects_of(function, [root]).obstacles:
        members = {text: use for text, use in members.items() if not _may_change(use)}
    if not members:
        return function
    variables, before = {}, list[ir.Statement]()
    for text, use in members.items():
        after = None if _may_change(use) else _definition_point(function, _owner(use).id, root)
        if after is not None and text in hoisted:
            variables[text] = hoisted[text]
            continue
        value = _value(use)
        name = names.new(re.sub(r"\W+", "_", text.replace("-", "minus")).rstrip("_"))
        variable = variables[text] = syntax.name(name, type_of(value))
        function = _declare(function, variable, syntax.key(_owner(use)) if _is_flat(use) else text)
        assignment = ir.assign(syntax.clone(variable), value)
        if after is None:
            before.append(assignment)
        else:
            hoisted[text], body = variable, function.body
            after += sum(_assigns_one_of(s, hoisted) for s in body[after : after + len(hoisted)])
            function = replace(function, body=(*body[:after], assignment, *body[after:]))

    def change(node: ast.AST) -> ast.AST | None:
        variable = variables.get(syntax.key(node)) if _is_member(node) else None
        return variable and syntax.clone(variable)

    return function.replace_statements([root], [*before, *ir.rewrite((root,), change)])


def _assigns_one_of(statement: ir.Statement, hoisted: dict[str, ast.Name]) -> bool:
    return bool(flow.assigned([statement]) & {variable.id for variable in hoisted.values()})


def _declare(function: ir.Function, variable: ast.Name, source_text: str) -> ir.Function:
    types = {**(function.types or {}), variable.id: frozenset(filter(None, [type_of(variable)]))}
    members = {**function.members, variable.id: source_text}
    return replace(function, names=function.names | {variable.id}, types=types, members=members)


def _definition_point(function: ir.Function, owner: str, root: ir.Statement) -> int | None:
    """Return the position in the body from which `owner` has its only value, or None."""
    body = function.body
    sources = [at for at, statement in enumerate(body) if owner in flow.assigned([statement])]
    if not sources:
        return function.first_statement
    nest = next(at for at, statement in enumerate(body) if root in ir.walk([statement]))
    once = len(sources) == 1 and isinstance(body[sources[0]], ir.Simple) and sources[0] < nest
    return sources[0] + 1 if once else None


def _uses(node: ast.AST) -> Iterator[ast.expr]:
    """Yield each mention of a variable that holds memory, with its longest constant member path."""
    inner = node.args[0] if isinstance(node, ast.Call) and syntax.is_call_to(node, len) else None
    if isinstance(node, ast.Attribute) and node.attr in _SHAPE_ATTRIBUTES:
        inner = node.value
    if isinstance(inner, ast.Name) and not objects.is_class_instance(type_of(inner)):
        return
    if isinstance(node, ast.expr) and (_is_path(node) or _is_flat(node)):
        if not ((type_ := type_of(node)) and type_.is_immutable) and not _is_stored_field(node):
            yield node
    elif isinstance(node, syntax.COMPREHENSIONS) and syntax.scope_names(node):
        hidden = syntax.scope_names(node)
        for use in (use for child in syntax.children(node) for use in _uses(child)):
            yield _owner(use) if _owner(use).id in hidden else use
    else:
        for child in syntax.children(node):
            if _is_flat(child) and not _is_indexed(child, node):
                yield _owner(child)
            else:
                yield from _uses(child)


def _is_indexed(flat: ast.AST, parent: ast.AST) -> bool:
    """Whether `.flat` is used at once. If kept, it remembers its progress, unlike `ravel()`."""
    return isinstance(parent, ast.Subscript) or syntax.is_call_to(parent, enumerate, zip)


def _is_stored_field(node: ast.expr) -> bool:
    """Whether it is the target of `obj.field = ...`, which has no type, unlike a target of `+=`."""
    return isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and not type_of(node)


def _is_path(node: ast.AST) -> bool:
    if not isinstance(node, ast.Attribute | ast.Subscript):
        return syntax.is_local(node)
    if (owner := type_of(node.value)) is None or not _is_path(node.value):
        return False
    if isinstance(node, ast.Attribute):
        return node.attr in (*objects.namedtuple_fields(owner), *objects.jitclass_fields(owner))
    return owner.kind == "tuple" and syntax.integer_of(node.slice) is not None


def _is_flat(node: ast.AST) -> bool:
    if not (
        isinstance(node, ast.Attribute) and node.attr == "flat" and syntax.is_local(node.value)
    ):
        return False
    array = type_of(node.value)
    plain = array is not None and array.kind == "array" and array.native and not array.packed
    return bool(array and plain and array.layout == "C" and array.ndim)


def _is_member(node: ast.AST) -> bool:
    if not isinstance(node, ast.Attribute | ast.Subscript) or not isinstance(node.ctx, ast.Load):
        return False
    type_ = type_of(node)
    return (
        _is_flat(node) or type_ is not None and type_.kind in ("array", "list") and _is_path(node)
    )


def _may_change(member: ast.expr) -> bool:
    return any(objects.is_class_instance(type_of(part)) for part in syntax.walk(member))


def _owner(path: ast.AST) -> ast.Name:
    return path if isinstance(path, ast.Name) else _owner(path.value)  # type: ignore[attr-defined]


def _value(member: ast.expr) -> ast.expr:
    if not _is_flat(member):
        return syntax.clone(member)
    array = syntax.clone(_owner(member))
    type_ = type_of(array)
    assert type_ is not None
    native = type_.native.copy(ndim=1)
    flat = replace(type_, name=str(native), ndim=1, native=native)
    return syntax.copy_with(syntax.expression("a.ravel()", a=array), type=flat)
