"""Running one stage of the pipeline, so that the next finds the IR as `verify` demands it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ast_tools.compiler.ir import syntax, verify
from ast_tools.compiler.ir.blocks import nodes, remembered, transform, walk, with_leaves
from ast_tools.compiler.ir.function import Function
from ast_tools.compiler.ir.statements import Block, Partial, Statement
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.ir.typing import derived
from ast_tools.errors import TransformError


def applied(stage: Callable[..., Function], function: Function, *arguments: Any) -> Function:
    """What the stage makes of the function. Statements that it left alone keep their identity.

    A stage may use one operand, such as a bound, in several of its new statements, and may name a
    variable without its type. Here each such use gets a clone, and each name its type.
    """
    try:
        result = stage(function, *arguments)
    except TransformError as refusal:
        refusal.span = refusal.span or function.span  # It is about code that a step has made.
        raise
    if result.body is not function.body or result.definitions is not function.definitions:
        old = set(walk(verify.every_block(function)))
        result = _unshared(result, old)
        if result.types is not None:
            _complete(result, [s for s in walk(verify.every_block(result)) if s not in old])
    if verify.ENABLED:
        verify.verify(result, getattr(stage, "__self__", None) or getattr(stage, "__name__", ""))
    return result


def _unshared(function: Function, old: set[Statement]) -> Function:
    seen: set[ast.AST] = set()
    repeating: set[Statement] = set()
    for statement in sorted(walk(verify.every_block(function)), key=lambda s: s not in old):
        own = verify.own_nodes(statement)
        if statement not in old and (not seen.isdisjoint(own) or len({*own}) < len(own)):
            repeating.add(statement)
        else:
            seen.update(own)
    if not repeating:
        return function
    # A statement gets a new identity when one inside it changes, but keeps its nodes.
    roots = {leaf for statement in repeating for leaf in (*statement.leaves, *statement.marks)}

    def own_copy(statement: Statement) -> Block:
        repeats = not roots.isdisjoint((*statement.leaves, *statement.marks))
        return (
            with_leaves(statement, syntax.clone) if repeats and statement not in old else statement,
        )

    definitions = tuple(replace(d, body=transform(d.body, own_copy)) for d in function.definitions)
    return replace(function, body=transform(function.body, own_copy), definitions=definitions)


def _complete(function: Function, new: list[Statement]) -> None:
    """Give a name the type that its variable last had, and each expression what follows."""
    pending = {statement for statement in new if any(verify.untyped(statement))}
    fresh = set(pending)
    if not pending:
        return
    known = {name: type_ for name, (type_, *more) in (function.types or {}).items() if not more}
    for _ in range(2):  # A loop may read a variable above its assignment.
        for statement in walk(verify.every_block(function)) if pending else ():
            if statement in pending:
                for leaf in (*statement.leaves, *statement.marks):
                    _fill(leaf, known)
            known.update(
                variable_types([statement], inside=False)
                if statement in fresh
                else _types_in(statement)
            )
            if isinstance(statement, Partial):
                own = variable_types(statement.setup) | known
                known.update({new: own[old] for old, new in statement.results if old in own})
        pending = {statement for statement in pending if any(verify.untyped(statement))}


def _fill(node: ast.AST, known: dict[str, Type]) -> None:
    for child in ast.iter_child_nodes(node):
        _fill(child, known)
    if isinstance(node, ast.Assign):
        for target, value in (x for whole in node.targets for x in syntax.pairs(whole, node.value)):
            if isinstance(target, ast.Name) and not syntax.type_of(target):
                syntax.annotate(target, type=syntax.type_of(value))
    elif isinstance(node, ast.expr) and not syntax.type_of(node):
        if not isinstance(node, ast.Name) or syntax.is_bound(node):
            syntax.annotate(node, type=derived(node))
        elif not isinstance(node.ctx, ast.Store):
            syntax.annotate(node, type=known.get(node.id))


@remembered
def _types_in(statement: Statement) -> dict[str, Type]:
    return variable_types([statement], inside=False)


def variable_types(block: Iterable[Statement], inside: bool = True) -> dict[str, Type]:
    """The type that each variable last has in the text of these statements."""
    every = nodes(block) if inside else (n for s in block for n in verify.own_nodes(s))
    return {
        node.id: type_
        for node in every
        if isinstance(node, ast.Name) and syntax.is_local(node) and (type_ := syntax.type_of(node))
    }
