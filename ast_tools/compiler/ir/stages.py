"""This module runs one stage of the pipeline, and restores the invariants that `verify` checks."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ast_tools.compiler.ir import syntax, verify
from ast_tools.compiler.ir.blocks import cache_per_statement, map_own_leaves, nodes, transform, walk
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
        old = set(walk(verify.top_level_statements(function)))
        result = _clone_shared_nodes(result, old)
        if result.types is not None:
            _infer_types(
                result, [s for s in walk(verify.top_level_statements(result)) if s not in old]
            )
    if VERIFYING:
        verify.verify(result, getattr(stage, "__self__", None) or getattr(stage, "__name__", ""))
    return result


def _clone_shared_nodes(function: Function, old: set[Statement]) -> Function:
    seen: set[ast.AST] = set()
    repeating: set[Statement] = set()
    for statement in sorted(
        walk(verify.top_level_statements(function)), key=lambda s: s not in old
    ):
        own = verify.own_nodes(statement)
        if statement not in old and (not seen.isdisjoint(own) or len({*own}) < len(own)):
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
        return (
            map_own_leaves(statement, syntax.clone)
            if repeats and statement not in old
            else statement,
        )

    definitions = tuple(replace(d, body=transform(d.body, unshare)) for d in function.definitions)
    return replace(function, body=transform(function.body, unshare), definitions=definitions)


def _infer_types(function: Function, new: list[Statement]) -> None:
    """Give each untyped name the latest type of its variable, and propagate types upwards."""
    pending = {statement for statement in new if any(verify.find_untyped(statement))}
    fresh = set(pending)
    if not pending:
        return
    known = {name: type_ for name, (type_, *more) in (function.types or {}).items() if not more}
    for _ in range(2):  # A loop may read a variable above its assignment.
        for statement in walk(verify.top_level_statements(function)):
            if statement in pending:
                for leaf in (*statement.leaves, *statement.mark_leaves):
                    _infer_in_node(leaf, known)
            known.update((_own_types if statement in fresh else _cached_own_types)(statement))
            if isinstance(statement, Partial):
                own = variable_types(statement.setup) | known
                known.update({new: own[old] for old, new in statement.results if old in own})
        pending = {statement for statement in pending if any(verify.find_untyped(statement))}
        if not pending:
            break


def _infer_in_node(node: ast.AST, known: dict[str, Type]) -> None:
    for child in ast.iter_child_nodes(node):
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


def _own_types(statement: Statement) -> dict[str, Type]:
    return _types_among(verify.own_nodes(statement))


_cached_own_types = cache_per_statement(_own_types)


def variable_types(block: Iterable[Statement]) -> dict[str, Type]:
    """Return the type of each variable at its last mention in these statements."""
    return _types_among(nodes(block))


def _types_among(found: Iterable[ast.AST]) -> dict[str, Type]:
    names = (node for node in found if isinstance(node, ast.Name) and syntax.is_local(node))
    return {node.id: type_ for node in names if (type_ := syntax.type_of(node))}
