"""This module runs one stage of the pipeline, and restores the invariants that `verify` checks."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ast_tools.compiler.ir import syntax, verify
from ast_tools.compiler.ir.blocks import (
    cache_per_statement,
    clear_cache,
    map_own_leaves,
    nodes,
    transform,
    walk,
)
from ast_tools.compiler.ir.function import Function
from ast_tools.compiler.ir.statements import Block, Partial, Statement
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.ir.typing import infer_type
from ast_tools.errors import TransformError
from ast_tools.host.environment import VERIFYING


def run_stage(stage: Callable[..., Function], function: Function, *arguments: Any) -> Function:
    """Run a stage on a function. Statements that it does not change keep their identity.

    A stage may use one node, such as a loop bound, in several new statements, and may build a name
    without a type. Afterwards each such use gets its own clone, and each name gets its type.
    """
    try:
        result = stage(function, *arguments)
    except TransformError as refusal:
        refusal.span = refusal.span or function.span  # Generated code has no span of its own.
        raise
    if result.body is not function.body or result.definitions is not function.definitions:
        old = _old_statements(function, result)
        result = _clone_shared_nodes(result, old)
        if result.types is not None:
            _infer_types(result, _split_by_age(result, old)[0])
    if VERIFYING:
        verify.verify(result, getattr(stage, "__self__", None) or getattr(stage, "__name__", ""))
    return result


def _old_statements(before: Function, after: Function) -> set[Statement]:
    """Return the statements of `before`, but not those inside a top-level one that `after` kept."""
    old = set(verify.top_level_statements(before))
    old.update(walk(old.difference(verify.top_level_statements(after))))
    return old


def _split_by_age(
    function: Function, old: set[Statement]
) -> tuple[list[Statement], list[Statement]]:
    """Return the new statements, parents first, and the outermost of the old ones."""
    new, kept = [], []
    pending = list(reversed(verify.top_level_statements(function)))
    while pending:
        if (statement := pending.pop()) in old:
            kept.append(statement)
        else:
            new.append(statement)
            pending += reversed(statement.children)
    return new, kept


@cache_per_statement
def _all_nodes(statement: Statement) -> set[ast.AST]:
    return set(verify.own_nodes(statement)).union(*map(_all_nodes, statement.children))


def _clone_shared_nodes(function: Function, old: set[Statement]) -> Function:
    new, kept = _split_by_age(function, old)
    used = set().union(*map(verify.own_nodes, new))
    seen = set().union(*map(used.intersection, map(_all_nodes, kept)))
    repeating: set[Statement] = set()
    for statement in new:
        own = verify.own_nodes(statement)
        if not seen.isdisjoint(own) or len({*own}) < len(own):
            repeating.add(statement)
        else:
            seen.update(own)
    if not repeating:
        return function
    # Find them again by their leaves, since `transform` copies a statement whose children change.
    roots = {
        leaf for statement in repeating for leaf in (*statement.leaves, *statement.mark_leaves)
    }

    def unshare(statement: Statement) -> Block:
        repeats = not roots.isdisjoint((*statement.leaves, *statement.mark_leaves))
        return (map_own_leaves(statement, syntax.clone) if repeats else statement,)

    definitions = (replace(d, body=transform(d.body, unshare, old)) for d in function.definitions)
    body = transform(function.body, unshare, old)
    return replace(function, body=body, definitions=tuple(definitions))


def _infer_types(function: Function, new: list[Statement]) -> None:
    """Give each untyped name the latest type of its variable, and propagate types upwards."""
    pending = {statement for statement in new if verify.find_untyped(statement)}
    if not pending:
        return
    changing = {statement for statement in new if not pending.isdisjoint(walk([statement]))}
    known = {name: type_ for name, (type_, *more) in (function.types or {}).items() if not more}

    def visit(block: Iterable[Statement]) -> None:
        for statement in block:
            if statement not in changing and (types := _final_types(statement)) is not None:
                known.update(types)
                continue
            if statement in pending:
                for leaf in (*statement.leaves, *statement.mark_leaves):
                    _infer_in_node(leaf, known)
            known.update(_types_among(verify.own_nodes(statement)))
            if isinstance(statement, Partial):
                own = variable_types(statement.setup) | known
                known.update({new: own[old] for old, new in statement.results if old in own})
            visit(statement.children)

    for _ in range(2):  # A loop may read a variable above its assignment.
        visit(verify.top_level_statements(function))
        if not (pending := {statement for statement in pending if verify.find_untyped(statement)}):
            break
    for statement in changing:
        clear_cache(statement)


def _infer_in_node(node: ast.AST, known: dict[str, Type]) -> None:
    for child in syntax.children(node):
        _infer_in_node(child, known)
    if isinstance(node, ast.Assign):
        for target, value in (
            x for whole in node.targets for x in syntax.pair_targets(whole, node.value)
        ):
            if isinstance(target, ast.Name) and not syntax.type_of(target):
                syntax.annotate(target, type=syntax.type_of(value))
    elif isinstance(node, ast.expr) and not syntax.type_of(node):
        if not isinstance(node, ast.Name) or syntax.is_bound(node):
            syntax.annotate(node, type=infer_type(node))
        elif not isinstance(node.ctx, ast.Store):
            syntax.annotate(node, type=known.get(node.id))


@cache_per_statement
def _final_types(statement: Statement) -> dict[str, Type] | None:
    """Return each variable's last type, or None if a partial result takes its type from outside."""
    if isinstance(statement, Partial):
        return None
    found = _types_among(verify.own_nodes(statement))
    for inner in statement.children:
        if (types := _final_types(inner)) is None:
            return None
        found.update(types)
    return found


def variable_types(block: Iterable[Statement]) -> dict[str, Type]:
    """Return the type of each variable at its last mention in these statements."""
    return _types_among(nodes(block))


def _types_among(found: Iterable[ast.AST]) -> dict[str, Type]:
    names = (node for node in found if isinstance(node, ast.Name) and syntax.is_local(node))
    return {node.id: type_ for node in names if (type_ := syntax.type_of(node))}
